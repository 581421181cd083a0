"""Tests of a model's terms: by the likelihood ratio, or under a robust covariance by Wald's test."""

from typing import Any

import numpy as np

from jaxglm.algebra import DenseFactorisation
from jaxglm.backend import Array, dot, map_first, xp
from jaxglm.basics import has_interior_optimum
from jaxglm.inference.fitted import Fitted
from jaxglm.inference.likelihood_ratio import chi_squared, extra_parameters, gain
from jaxglm.inference.predicting import read_rows
from jaxglm.inference.record import FitRecord
from jaxglm.inference.tests import Test, model_df, refer, refuse_constrained, refuse_penalised
from jaxglm.inference.wald import partial_wald_test
from jaxglm.terms.refits import Refitter, on_own_rows, reproduces
from jaxglm.terms.table import Models, TermTests


def drop1(
    result: FitRecord, X: Any, y: Any = None, *, weights: Any = None, freq_weights: Any = None, offset: Any = None
) -> TermTests:
    """Test each term by fitting the model without it, as R's `drop1` does. A term within an interaction is not tested.

    Under a robust covariance the tests are Wald's, with that covariance.

    Args:
        result: A fit without a penalty or constraints, or a batch of them.
        X: The rows that it was fitted to. A table supplies the other arguments as for `residuals`.

    Raises:
        ValueError: For one eager model, if the rows are not the fit's. Otherwise that gives NaN.

    Examples:
        >>> import jaxglm
        >>> data = {"claims": [1, 3, 5, 7], "area": ["rural", "rural", "urban", "urban"]}
        >>> tests = jaxglm.drop1(jaxglm.fit_formula("claims ~ area", data, jaxglm.Poisson()), data)
        >>> tests.names, tests.pvalue.round(4)
        (('area',), array([0.0408]))
    """
    terms = result._layout.by_label
    crossed = [set(term.variables) for term in terms.values() if len(term.variables) > 1]
    names = [label for label, term in terms.items() if not any(set(term.variables) < other for other in crossed)]
    arguments = {"y": y, "weights": weights, "freq_weights": freq_weights, "offset": offset}
    return _test_terms(result, X, arguments, names, sequential=False)


def anova(
    result: FitRecord, X: Any, y: Any = None, *, weights: Any = None, freq_weights: Any = None, offset: Any = None
) -> TermTests:
    """Test each term as it is added to those before it, as R's `anova` does. The arguments are those of `drop1`."""
    arguments = {"y": y, "weights": weights, "freq_weights": freq_weights, "offset": offset}
    return _test_terms(result, X, arguments, list(result.terms), sequential=True)


def _test_terms(result: FitRecord, X: Any, arguments: dict[str, Any], names: list[str], sequential: bool) -> TermTests:
    if isinstance(X, FitRecord):
        raise TypeError("The second argument is the data. To compare two fits, use likelihood_ratio_test.")
    refuse_penalised(result, "test of terms")
    refuse_constrained(result, "test of terms")
    if not names:
        raise ValueError("The model has no term to test.")
    terms, kept = result.terms, np.ones((len(names), len(result.names)), bool)
    for own, name in zip(kept, names):
        own[terms[name]] = False
    kept = np.logical_and.accumulate(kept[::-1])[::-1] if sequential else kept
    tests = _sequential_tests if sequential else _deletion_tests
    test, models = on_own_rows(tests, result, read_rows(result, X, **arguments), (kept, 0))
    return TermTests(result, tuple(names), test, models, sequential)


def _smaller_fits(fitted: Fitted, kept: Array) -> tuple[Any, ...]:
    """The full model, and for each of the masks (T, P) a model, its χ² and its df. Last, whether the rows are right."""
    refitter = Refitter.of(fitted)
    full, solution = refitter.run(refitter.start_from(fitted.result))
    theta, covariance = solution.theta.ravel(), solution.hessian.inverse()
    right = reproduces(full, fitted.result)

    def without(kept: Array) -> tuple[Models, Array, Array]:
        # The minimum of the full model's quadratic approximation, with these coefficients at zero.
        marked = xp.broadcast_to(full._spec.with_level(kept, True)[:, None], solution.theta.shape)
        gone = ~marked.ravel() & (covariance.diagonal() > 0)
        start = theta - dot(covariance, DenseFactorisation.of(covariance, gone).solve(theta))
        own = refitter.run(start.reshape(marked.shape), marked).result
        sound = right & has_interior_optimum(own.status)
        statistic = xp.where(sound, chi_squared(full, gain(full, own)), xp.nan)
        return Models.of(own, sound), statistic, extra_parameters(full, own)

    return full, *map_first(without, kept), right


def _deletion_tests(fitted: Fitted, kept: Array) -> tuple[Any, Array]:
    full, models, statistics, df, right = _smaller_fits(fitted, kept)
    rows = Models(*map(xp.append, Models.of(full, right), models))
    if fitted.result._spec.robust:
        return (_wald_tests(fitted.result, ~kept, xp.zeros_like(kept), df, right), rows), right
    return (refer(statistics, df, model_df(full)), rows), right


def _sequential_tests(fitted: Fitted, kept: Array) -> tuple[Any, Array]:
    full, models, *against_full, right = _smaller_fits(fitted, kept)
    statistics, df = (own - xp.pad(own[1:], 0, 1) for own in against_full)
    rows = Models(*map(xp.append, models, Models.of(full, right)))
    if fitted.result._spec.robust:
        later = xp.pad(~kept[1:], 0, 1, False)
        return (_wald_tests(fitted.result, ~kept & ~later, later, df, right), rows), right
    return (refer(xp.maximum(statistics, 0), df, model_df(full)), rows), right


def _wald_tests(result: FitRecord, tested: Array, absent: Array, df: Array, right: Array) -> Test:
    """For each of the masks (T, P). `df` is what each term adds, which is less if aliased columns can replace it."""
    test = map_first(lambda masks: partial_wald_test(result, *masks), xp.stack([tested, absent], 1))
    return Test(*(xp.where(right & (test.df == df), values, xp.nan) for values in test))._replace(df=df)
