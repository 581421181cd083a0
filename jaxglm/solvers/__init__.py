"""Solvers, and everything between an objective and its checked optimum."""

from jaxglm.solvers.base import Solver
from jaxglm.solvers.gradient_descent import GradientDescent
from jaxglm.solvers.lbfgs import LBFGS
from jaxglm.solvers.newton import Newton
from jaxglm.solvers.stochastic_gradient import StochasticGradient

__all__ = ["LBFGS", "GradientDescent", "Newton", "Solver", "StochasticGradient"]
