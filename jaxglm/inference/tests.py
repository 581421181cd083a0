"""What the Wald, likelihood-ratio and score tests share."""

from typing import Any, NamedTuple

from jaxglm.backend import Array, xp
from jaxglm.inference.record import FitRecord
from jaxglm.inference.tails import log_tail


class Test(NamedTuple):
    """The outcome of a test. It is NaN for a model where the test does not hold.

    Attributes:
        statistic: χ² on `df`, or F where a dispersion was estimated or the rows were clustered.
        df: The number of restrictions.
        pvalue: The upper tail.
        log_pvalue: Its natural logarithm, which stays accurate where `pvalue` underflows.
    """

    statistic: Any
    df: Any
    pvalue: Any
    log_pvalue: Any


def model_df(result: FitRecord) -> Array | None:
    """The denominator's degrees of freedom in t and F under the model, or `None` where the normal and χ² apply."""
    return result.df_resid if result.family.estimates_dispersion or result._apart else result.family.dispersion_df


def wald_df(result: FitRecord) -> Array | None:
    """The same for the fit's own covariance."""
    return model_df(result) if result._df_clusters is None else result._df_clusters


def refer(chi_squared: Array, df: Any, df_resid: Array | None) -> Test:
    df = xp.full(chi_squared.shape, df, chi_squared)
    log_pvalue = log_tail(chi_squared, df, xp.inf if df_resid is None else df_resid)
    return Test(chi_squared if df_resid is None else chi_squared / df, df, xp.exp(log_pvalue), log_pvalue)


def refuse_constrained(result: FitRecord, test: str) -> None:
    if result._spec.constrained:
        raise ValueError(
            f"The {test} does not hold under bounds or monotone, since χ² is then not its distribution. Fit without "
            "them, or use wald_test and conf_int, which take the active constraints as given."
        )


def refuse_penalised(result: FitRecord, test: str, takes_firth: bool = False) -> None:
    if result._spec.shrunk or (result._spec.penalty and not takes_firth):
        raise ValueError(
            f"The {test} does not hold under a {result._spec.penalty} penalty, since the estimates do not "
            "maximise the likelihood. Fit without the penalty."
        )


def require_likelihood(result: FitRecord, test: str, instead: str, takes_firth: bool = False) -> None:
    """Raise unless a test that rests on the model's likelihood holds. `instead` is its robust counterpart."""
    refuse_penalised(result, test, takes_firth)
    refuse_constrained(result, test)
    if result._spec.robust:
        raise ValueError(
            f"The {test} rests on the model's own variance, so it can't honour cov={result._spec.cov!r}. "
            f"Use {instead}, or if the model holds, fit with cov='model'."
        )
