"""Generalised linear models on JAX: fast, checked and differentiable."""

import importlib
from types import ModuleType

from jaxglm.basics import Estimate, FitWarning, Status
from jaxglm.batch.many import fit_many
from jaxglm.families import (
    Beta,
    Binomial,
    CustomFamily,
    ExponentialFamily,
    Family,
    Gamma,
    Gaussian,
    InverseGaussian,
    Multinomial,
    NegativeBinomial,
    Ordinal,
    Poisson,
    QuasiBinomial,
    QuasiPoisson,
    Tweedie,
)
from jaxglm.fitting.cross_validation import CrossValidation, fit_cv
from jaxglm.fitting.loss import loss
from jaxglm.fitting.path import fit_path
from jaxglm.fitting.single import fit, fit_formula
from jaxglm.genomics.overdispersion import Overdispersion, estimate_overdispersion
from jaxglm.genomics.scan import fit_scan
from jaxglm.genomics.score_test import score_test
from jaxglm.genomics.size_factors import size_factors
from jaxglm.inference import (
    Contrast,
    Test,
    adjust_pvalues,
    contrast,
    cooks_distance,
    delta_method,
    design_matrix,
    deviance,
    leverage,
    likelihood_ratio_test,
    residuals,
    wald_test,
)
from jaxglm.links import Link
from jaxglm.penalties import Differences, ElasticNet, Firth, Lasso, Penalty, Quadratic, Ridge, difference_matrix
from jaxglm.results.result import FitResult, restore
from jaxglm.solvers import LBFGS, GradientDescent, Newton, Solver, StochasticGradient
from jaxglm.terms.effects import effect
from jaxglm.terms.margins import margins
from jaxglm.terms.profiles import profile_interval
from jaxglm.terms.table import TermTests
from jaxglm.terms.term_tests import anova, drop1

__all__ = [
    "LBFGS",
    "Beta",
    "Binomial",
    "Contrast",
    "CrossValidation",
    "CustomFamily",
    "Differences",
    "ElasticNet",
    "Estimate",
    "ExponentialFamily",
    "Family",
    "Firth",
    "FitResult",
    "FitWarning",
    "Gamma",
    "Gaussian",
    "GradientDescent",
    "InverseGaussian",
    "Lasso",
    "Link",
    "Multinomial",
    "NegativeBinomial",
    "Newton",
    "Ordinal",
    "Overdispersion",
    "Penalty",
    "Poisson",
    "Quadratic",
    "QuasiBinomial",
    "QuasiPoisson",
    "Ridge",
    "Solver",
    "Status",
    "StochasticGradient",
    "TermTests",
    "Test",
    "Tweedie",
    "adjust_pvalues",
    "anova",
    "contrast",
    "cooks_distance",
    "delta_method",
    "design_matrix",
    "deviance",
    "difference_matrix",
    "drop1",
    "effect",
    "estimate_overdispersion",
    "fit",
    "fit_cv",
    "fit_formula",
    "fit_many",
    "fit_path",
    "fit_scan",
    "leverage",
    "likelihood_ratio_test",
    "loss",
    "margins",
    "profile_interval",
    "residuals",
    "restore",
    "score_test",
    "size_factors",
    "wald_test",
]


def __getattr__(name: str) -> ModuleType:
    """The modules that need an extra load on first use."""
    if name in ("plot", "sklearn"):
        return importlib.import_module(f"jaxglm.{name}")
    raise AttributeError(f"module 'jaxglm' has no attribute {name!r}")
