import jax
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jaxglm.backend.threads import host_scope
from jaxglm.inference import tails

on_host = host_scope()
each_route = pytest.mark.parametrize("run", [on_host, jax.jit], ids=["host", "compiled"])
GRID = np.array(
    [
        (f * df, df, resid)
        for f in (1e-6, 0.3, 1, 1.3, 4, 40, 3000)
        for df in (1, 2, 7, 300)
        for resid in (1, 5, 200, 1e7, np.inf)
    ]
)


def exact_log_tail(chi_squared, df, df_resid):
    with mp.workdps(40):
        if df_resid == np.inf:
            return float(mp.log(mp.gammainc(df / 2, chi_squared / 2, regularized=True)))
        a, b = mp.mpf(df_resid) / 2, mp.mpf(df) / 2
        if stats.f.sf(chi_squared / df, df, df_resid) > 1e-250:
            return stats.f.logsf(chi_squared / df, df, df_resid)
        # The density, integrated outwards from the statistic in units of its own rate of decay.
        x = mp.mpf(chi_squared) / df_resid

        def log_density(u):
            return (b - 1) * mp.log(u) - (a + b) * mp.log1p(u)

        rate = (a + b) / (1 + x) - (b - 1) / x
        area = mp.quad(lambda t: mp.exp(log_density(x + t / rate) - log_density(x)), [0, 1, 10, mp.inf])
        return float(log_density(x) + mp.log(area / rate) - mp.log(mp.beta(a, b)))


@pytest.mark.parametrize(
    "run, dtype, rtol", [(on_host, np.float64, 1e-9), (jax.jit, np.float64, 1e-9), (jax.jit, np.float32, 1e-4)]
)
def test_log_tails_are_accurate_from_the_centre_to_far_past_underflow(run, dtype, rtol):
    with jax.enable_x64(dtype == np.float64):
        ours = np.asarray(run(tails.log_tail)(*GRID.astype(dtype).T))
    assert_allclose(ours, [exact_log_tail(*row) for row in GRID], rtol=rtol, atol=rtol / 100)


@each_route
def test_the_ends_and_the_undefined(run, x64):
    ours = run(tails.log_tail)(*np.array([[0, np.inf, np.nan, 1, 1], [1, 1, 1, 0, 1], [5, 5, 5, 5, 0]]))
    assert_allclose(ours, [0, -np.inf, np.nan, np.nan, np.nan])


@each_route
def test_critical_values(run, x64):
    level, df = (array.ravel() for array in np.meshgrid([0.01, 0.5, 0.95, 1 - 1e-9], [1, 2.5, 30, 1e8]))
    assert_allclose(run(tails.critical_value)(level, df), stats.t.isf((1 - level) / 2, df), rtol=1e-9)
