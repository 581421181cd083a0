"""Design matrices, seen only through products."""

from jaxglm.designs.base import Design, Frame
from jaxglm.designs.dense import Dense

__all__ = ["Dense", "Design", "Frame"]
