"""Generalised linear models on JAX: fast, checked and differentiable."""

from jaxglm.cost import loss
from jaxglm.families import (
    Binomial,
    CustomFamily,
    ExponentialFamily,
    Family,
    Gamma,
    Gaussian,
    InverseGaussian,
    Multinomial,
    NegativeBinomial,
    Poisson,
    QuasiBinomial,
    QuasiPoisson,
    Tweedie,
)
from jaxglm.fitting import fit
from jaxglm.links import Link
from jaxglm.many import fit_many
from jaxglm.penalties import Penalty, Ridge
from jaxglm.result import FitResult
from jaxglm.solvers import LBFGS, GradientDescent, Newton, Solver, StochasticGradient
from jaxglm.status import FitWarning, Status
from jaxglm.storage import restore
