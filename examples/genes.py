"""Test 10,000 genes for a treatment effect in one call, each with its own overdispersion. The counts are simulated."""

import warnings

import numpy as np

import jaxglm

rng = np.random.default_rng(0)
genes, treated = 10_000, np.arange(16) % 2
depth = rng.normal(0, 0.3, len(treated))  # each sample's log library size
effects = np.where(rng.random(genes) < 0.1, rng.normal(0, 1.5, genes), 0)
eta = rng.normal(3, 2, (genes, 1)) + effects[:, None] * treated + depth
counts = jaxglm.NegativeBinomial(0.1).sample(0, eta)

# A gene with no reads in one group has an infinite effect. Its status says so, and the likelihood ratio still holds.
warnings.simplefilter("ignore", jaxglm.FitWarning)
larger = jaxglm.fit_many(treated, counts, jaxglm.NegativeBinomial(), offset=depth)
smaller = jaxglm.fit_many(np.empty((len(treated), 0)), counts, jaxglm.NegativeBinomial(), offset=depth)
print(larger.summary())

found = jaxglm.adjust_pvalues(jaxglm.likelihood_ratio_test(smaller, larger).pvalue) < 0.05
print(
    f"\n{found.sum()} genes pass at a false discovery rate of 5%. {np.mean(effects[found] == 0):.1%} of them are false."
)
