"""Design matrices, seen only through products."""

from jaxglm.designs.base import Design, Scaling
from jaxglm.designs.categorical import Categorical
from jaxglm.designs.dense import Dense
from jaxglm.designs.sparse import Sparse

__all__ = ["Categorical", "Dense", "Design", "Scaling", "Sparse"]
