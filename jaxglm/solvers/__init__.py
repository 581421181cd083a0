"""The public solvers, each a way to step from a Newton model, and their line search."""

from jaxglm.solvers.base import Solver
from jaxglm.solvers.gradient_descent import GradientDescent
from jaxglm.solvers.lbfgs import LBFGS
from jaxglm.solvers.newton import Newton
from jaxglm.solvers.stochastic_gradient import StochasticGradient
