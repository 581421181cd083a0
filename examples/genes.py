"""Test 10,000 genes for a treatment effect in eight samples. The counts are simulated, and a picture is saved."""

import warnings

import numpy as np
import pandas as pd

import jaxglm

rng = np.random.default_rng(0)
genes, treated = 10_000, np.arange(8) % 2
depth = rng.normal(0, 0.3, len(treated))
level, effects = rng.normal(4.5, 2, (genes, 1)), np.where(rng.random(genes) < 0.1, rng.normal(0, 1, genes), 0)
size = 1 / ((0.03 + np.exp(-level)) * rng.lognormal(0, 0.5, (genes, 1)))
counts = rng.negative_binomial(size, size / (size + np.exp(level + effects[:, None] * treated + depth)))
counts = pd.DataFrame(counts, [f"gene{i}" for i in range(genes)])
expressed = (counts >= 5).sum(axis=1) >= 4
counts, effects = counts[expressed], effects[expressed]

offset = np.log(jaxglm.size_factors(counts))

# Eight samples say little about one gene's overdispersion, so the genes lend each other strength.
estimate = jaxglm.estimate_overdispersion(treated, counts, offset=offset)
jaxglm.plot.overdispersion(estimate).savefig("overdispersion.png")
print(estimate, "\n")

# A gene with no reads in one group has an infinite effect. Its status says so, and the F test still holds.
warnings.simplefilter("ignore", jaxglm.FitWarning)
larger = jaxglm.fit_many(treated, counts, estimate.family, offset=offset)
smaller = jaxglm.fit_many(np.empty((len(treated), 0)), counts, estimate.family, offset=offset)
test = jaxglm.likelihood_ratio_test(smaller, larger)

strongest = larger[np.argsort(test.log_pvalue)[:5]].to_frame(exponentiate=True)
print(strongest.query("term == 'x0'")[["model", "estimate", "lower", "upper"]], "\n")
found = jaxglm.adjust_pvalues(test.pvalue) < 0.05
print(
    f"{found.sum()} genes pass at a false discovery rate of 5%. {np.mean(effects[found] == 0):.1%} of them are false."
)
