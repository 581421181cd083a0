"""Penalties on the coefficients."""

from jaxglm.penalties.base import Penalty
from jaxglm.penalties.firth import Firth
from jaxglm.penalties.ridge import Ridge

__all__ = ["Firth", "Penalty", "Ridge"]
