"""Design matrices, seen only through products."""

from jaxglm.algebra.designs.base import Design, Scaling
from jaxglm.algebra.designs.bordered import Bordered
from jaxglm.algebra.designs.categorical import Categorical
from jaxglm.algebra.designs.compact import Compact
from jaxglm.algebra.designs.dense import Dense
from jaxglm.algebra.designs.host_compact import HostCategorical, HostSparse
from jaxglm.algebra.designs.host_dense import HostDense
from jaxglm.algebra.designs.sparse import Sparse
from jaxglm.backend import Array, xp
from jaxglm.backend.arrays import on_host


def for_host(design: Design) -> Design:
    """The user's design with the host's products. It shares a dense design's memory."""
    if isinstance(design, Bordered):
        return design._replace(base=for_host(design.base))
    if not isinstance(design, Compact):
        return HostDense(design.rows)
    twin = HostSparse if isinstance(design, Sparse | HostSparse) else HostCategorical
    return twin.twin_of(design._replace(dense=for_host(design.dense)))


def no_columns(n: int, like: Array) -> Design:
    """A design of n rows without any columns."""
    return (HostDense if on_host(like) else Dense)(xp.zeros((n, 0), like))
