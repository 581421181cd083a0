"""Penalties on the coefficients."""

from jaxglm.penalties.base import Penalty
from jaxglm.penalties.ridge import Ridge

__all__ = ["Penalty", "Ridge"]
