"""A motor tariff from start to finish, on generated policies. It saves its pictures in the working folder."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import jaxglm

rng, n = np.random.default_rng(1), 60_000
policies = pd.DataFrame(
    {
        "age": rng.integers(18, 86, n),
        "scale": np.minimum(rng.geometric(0.25, n), 18),
        "fuel": rng.choice(["diesel", "petrol"], n),
        "colour": rng.choice(["blue", "red", "white"], n),
        "district": rng.integers(100, 220, n),
        "exposure": rng.uniform(0.2, 1, n),
    }
)
risk = -2.2 + np.exp((18 - policies.age) / 10) + 0.07 * policies.scale + 0.15 * (policies.fuel == "diesel")
policies["claims"] = rng.poisson(policies.exposure * np.exp(risk + rng.normal(0, 0.2, 220)[policies.district]))
poisson = jaxglm.Poisson()

# Which rating factors matter?
rating = "claims ~ offset(log(exposure)) + bs(age, df=6) + C(scale) + fuel"
first = jaxglm.fit_formula(f"{rating} + colour", policies, poisson)
print(jaxglm.drop1(first, policies), "\n")
low, high = np.exp(jaxglm.profile_interval(first, policies, terms="fuel")[first.terms["fuel"][0]])
print(f"Petrol cars have {low:.3f} to {high:.3f} times the claims of diesels.")
print(f"A year of age changes a policy's claims by {jaxglm.margins(first, policies, 'age').estimate[0]:.5f}.\n")

# Colour goes. The bonus-malus scale must not turn back, and each district gets the credibility that it has earned.
cv = jaxglm.fit_cv(
    f"{rating} + C(district)",
    policies,
    poisson,
    penalty={"C(district)": jaxglm.Ridge(), "C(scale)": jaxglm.Differences(30, order=2)},
    monotone={"C(scale)": "increasing"},
    alphas=np.geomspace(1e-2, 1e-5, 10),
    cov="model",
)
print(cv, "\n")
print(
    jaxglm.effect(cv.best, policies, "scale").to_frame(exponentiate=True)[["term", "estimate", "lower", "upper"]], "\n"
)

figure, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
for ax, result, variable, title in zip(
    axes, (cv.best, first, cv.best), ("age", "scale", "scale"), ("Age", "The scale, free", "Smooth and monotone")
):
    jaxglm.plot.effect(result, policies, variable, exponentiate=True, ax=ax)
    ax.set_title(title)
figure.savefig("tariff.png")

# The saved tariff needs nothing but the new policy.
tariff = pickle.loads(pickle.dumps(cv.best))
quote = {"age": 24, "scale": 6, "fuel": "diesel", "district": 117, "exposure": 1}
print(f"A new policy can expect {tariff.predict(quote)[0]:.3f} claims a year.")
