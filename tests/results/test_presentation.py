import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import simulate

import jaxglm

plt.switch_backend("agg")
X, Y = simulate("Poisson")


def test_a_summary_is_the_usual_table_and_marks_what_is_not_estimated():
    with pytest.warns(jaxglm.FitWarning, match=r"Firth\(\)"):
        result = jaxglm.fit(np.c_[X[:, 0], X[:, 0], Y == 0], Y, jaxglm.Poisson())
    rows = {line.split()[0]: line.split()[1:] for line in str(result.summary()).splitlines() if line}
    expected = [
        result.params[1],
        result.se[1],
        result.params[1] / result.se[1],
        result.pvalues[1],
        *result.conf_int()[1],
    ]
    assert_allclose(np.array(rows["x0"], float), expected, rtol=5e-3)
    assert rows["x1"][-1] == "aliased" and rows["x2"][-1] == "diverging"
    assert "P(&gt;|z|)" in result.summary()._repr_html_()
    assert len(repr(result).splitlines()) <= 4


def test_a_batch_is_summarised_in_a_few_lines():
    batch = jaxglm.fit_many(X, np.random.default_rng(0).poisson(2, (64, len(X))), jaxglm.Poisson())
    text = str(batch.summary())
    assert "64 CONVERGED" in text and len(text.splitlines()) < 12 and f"{np.median(batch.intercept):.5g}" in text
    assert len(repr(batch).splitlines()) == 1


def test_the_plots_draw_the_fits_own_numbers():
    result = jaxglm.fit(X, Y, jaxglm.Poisson())
    panels = jaxglm.plot.diagnostics(result, X, Y).axes
    mean = result.predict(X)
    assert_allclose(panels[0].lines[0].get_xydata(), np.c_[np.log(mean), (Y - mean) / np.sqrt(mean)], atol=1e-12)
    (ax,) = jaxglm.plot.coefficients(result, level=0.8).axes
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x0", "x1", "x2"]
    assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 0], result.conf_int(0.8)[1:])
    plt.close("all")
