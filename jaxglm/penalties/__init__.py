"""Penalties and constraints on the coefficients."""

from jaxglm.penalties.base import Penalty, Shrinkage
from jaxglm.penalties.by_term import read_penalty
from jaxglm.penalties.constraints import Constraints
from jaxglm.penalties.differences import Differences
from jaxglm.penalties.elastic_net import ElasticNet
from jaxglm.penalties.firth import Firth
from jaxglm.penalties.lasso import Lasso
from jaxglm.penalties.quadratic import Quadratic, difference_matrix
from jaxglm.penalties.ridge import Ridge
