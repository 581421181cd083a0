"""Penalties on the coefficients."""

from jaxglm.penalties.base import Penalty, Shrinkage
from jaxglm.penalties.elastic_net import ElasticNet
from jaxglm.penalties.firth import Firth
from jaxglm.penalties.lasso import Lasso
from jaxglm.penalties.quadratic import Quadratic, difference_matrix
from jaxglm.penalties.ridge import Ridge

__all__ = ["ElasticNet", "Firth", "Lasso", "Penalty", "Quadratic", "Ridge", "Shrinkage", "difference_matrix"]
