"""Fit doctor visits in the RAND Health Insurance Experiment, then bootstrap the fit with `vmap`.

The data are public domain, and ship with statsmodels.
"""

import jax
import numpy as np
from statsmodels.datasets import randhie

import jaxglm

data = randhie.load_pandas()
X, visits = data.exog, data.endog.to_numpy()

result = jaxglm.fit(X, visits, jaxglm.Poisson())
print(result.summary())


def refit(key):
    """One bootstrap sample, as a count for each row. All the samples share one X."""
    counts = jax.numpy.bincount(jax.random.randint(key, visits.shape, 0, len(visits)), length=len(visits))
    return jaxglm.fit(X, visits, jaxglm.Poisson(), freq_weights=counts)


samples = jax.jit(jax.vmap(refit))(jax.random.split(jax.random.key(0), 500)).check()

print("\nVisits vary far more than Poisson counts do, so the model's standard errors are too small:\n")
print(f"{'':10}{'estimate':>10}{'model':>10}{'bootstrap':>11}")
for name, estimate, se, spread in zip(result.names, result.params, result.se, np.std(samples.params, 0)):
    print(f"{name:10}{estimate:10.4f}{se:10.4f}{spread:11.4f}")
