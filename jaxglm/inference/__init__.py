"""Tests, intervals and diagnostics. Each takes one result or a batch, and runs under `jit` and `vmap`."""

from jaxglm.inference.delta import delta_method
from jaxglm.inference.diagnostics import cooks_distance, deviance, leverage, residuals
from jaxglm.inference.likelihood_ratio import likelihood_ratio_test
from jaxglm.inference.multiple import adjust_pvalues
from jaxglm.inference.predicting import design_matrix
from jaxglm.inference.tests import Test
from jaxglm.inference.wald import Contrast, contrast, wald_test
