"""From each saved format to the next. A saved result goes on predicting what it did."""

from functools import partial
from typing import Any

import numpy as np

from jaxglm.algebra import probes

State = dict[str, Any]


def _from_1(state: State) -> State:
    """Format 1 knew no tables."""
    return state | {"encoding": None}


def _from_2(state: State) -> State:
    """Format 2 had no probes. Those made here refuse no row, and deny an error to all that use a diverging column."""
    arrays, spec = state["arrays"], state["spec"]
    shape, like = arrays["centred_params"].shape, arrays["deviance"]
    error_probes, has_errors = None, None
    if spec["cov"] is not None:
        aliased, diverging = (arrays[name].reshape(shape) for name in ("aliased", "diverging"))
        has_errors = ~(np.isnan(arrays["standard_errors"]).reshape(shape) & ~aliased & ~diverging).any((-2, -1))
        shares = np.random.default_rng(0).uniform(1, 2, (*shape[-2:], probes.COUNT)) / probes.slack(like)
        error_probes = (diverging[..., None] * shares).astype(like.dtype)
        error_probes[..., 0, :, :] += (arrays["centre"].sum(-2)[..., None, None] * error_probes).sum(-3)
    added = {
        "span_probes": np.zeros((*shape[:-1], probes.COUNT), like.dtype),
        "error_probes": error_probes,
        "has_errors": has_errors,
        "at_bound": np.zeros_like(arrays["aliased"]),
        "df_clusters": None,
        "remainder": np.zeros_like(like),
        "fractional": np.zeros(like.shape, bool),
        "checksum": np.concatenate([arrays["checksum"], np.full((*like.shape, 3), np.nan, like.dtype)], -1),
    }
    encoding = state["encoding"] and _encoding_from_2(state["encoding"])
    return state | {"arrays": arrays | added, "encoding": encoding, "labels": None}


def _encoding_from_2(encoding: State) -> State:
    """Its columns are taken as they come, `exp10(x)` is x¹⁰, `cr` extends, and a lag looks at each new table."""
    variables = [*encoding["predictors"], *encoding["offsets"], *filter(None, encoding["arguments"].values())]
    context = encoding["context"]
    for variable in (variable for variable in variables if variable["code"] is not None):
        own, code = variable["state"], variable["code"]
        own.update(aggregates={}, reach="table" if "lag(" in code and own["digest"] is None else "row")
        for learnt in own["transforms"].values():
            if "cyclic" in learnt:
                learnt["extrapolation"] = "extend"
        if "exp10" in code:
            context = {"exp10": partial(pow, exp=10)} | context
    blocks = encoding.pop("terms")
    labels = tuple(":".join(part["variable"] for part in block) for block in blocks)
    return encoding | {"blocks": blocks, "labels": labels, "trials": None, "dtypes": {}, "context": context}


def _from_3(state: State) -> State:
    """Format 3 could estimate only the negative binomial's overdispersion, and kept no error for it."""
    spec, like = dict(state["spec"]), state["arrays"]["deviance"]
    spec["estimated"] = ("overdispersion",) * spec.pop("estimated_overdispersion")
    names = "limits", "aliased", "at_bound", "diverging", "errors", "information_root", "sandwich_root"
    added: State = dict.fromkeys(f"family_{name}" for name in names)
    if spec["estimated"]:
        own = np.asarray(state["family"]["settings"]["overdispersion"])[..., None]
        added |= {"family_aliased": own < 0, "family_at_bound": own == 0, "family_diverging": own < 0}
        added["family_limits"] = np.broadcast_to(np.array([np.nan, 0, np.inf], like.dtype), (*own.shape, 3))
        added["family_errors"] = None if spec["cov"] is None else own * np.nan
    return state | {"spec": spec, "arrays": state["arrays"] | added, "penalty": None}


def _from_4(state: State) -> State:
    """Format 4 kept no scales, so only what touches an aliased parameter is outside the span. A Tweedie simulated with
    Pearson's dispersion. The penalty was kept only under REML.
    """
    arrays, names = state["arrays"], (state["spec"].get("penalty") or "").split()
    firth = {"class": "Firth", "settings": {}} if names == ["Firth"] else None
    spec = state["spec"] | {"selects": "Lasso" in names or "ElasticNet" in names, "shrunk": bool(names) and not firth}
    added = {"scale": np.full_like(arrays["span_probes"][..., 0], np.inf), "undetermined": None, "ml_dispersion": None}
    return state | {"spec": spec, "arrays": arrays | added, "penalty": state["penalty"] or firth}


#: The first takes format 1 to format 2, and so on.
STEPS = _from_1, _from_2, _from_3, _from_4
