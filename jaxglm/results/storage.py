"""Saved results: plain arrays and public names under a format number, so that moving code breaks no saved model.

A user's own functions and classes are saved as pickle saves them, by their importable names.
"""

import importlib
from typing import Any

import jax

from jaxglm.basics import Function, Setting
from jaxglm.data.encoding import Encoding
from jaxglm.data.labels import ModelLabels
from jaxglm.families import Family
from jaxglm.inference.record import FitRecord, Spec
from jaxglm.links import LINKS, BaseLink, Link
from jaxglm.penalties import Penalty
from jaxglm.penalties.by_term import ByTerm
from jaxglm.penalties.quadratic import with_matrices, without_matrices
from jaxglm.results import migrations

FORMAT = len(migrations.STEPS) + 1

#: The arrays that are saved. A private one is saved without its underscore. A change here makes a new format.
ARRAYS = """
    params status n_iter aliased at_bound diverging undetermined deviance null_deviance log_likelihood aic bic
    dispersion ml_dispersion n_obs df_resid alphas family_aliased family_at_bound family_diverging
    _standard_errors _centre _scale _centred_params _information_root _sandwich_root _span_probes _error_probes
    _has_errors _df_clusters _remainder _fractional _checksum
    _family_limits _family_errors _family_information_root _family_sandwich_root
""".split()  # noqa: SIM905
#: The same for the library's families and penalties, each of which has a few of these.
SETTINGS = """
    link dispersion dispersion_df overdispersion power precision thresholds n_classes scheme
    functions args with_args eta_shape y_shape alpha l1_ratio factors labels standardize matrix order
""".split()  # noqa: SIM905


def flatten(result: FitRecord) -> dict[str, Any]:
    result = jax.device_get(result)
    return {
        "format": FORMAT,
        "spec": result._spec._asdict(),
        "family": _flatten_family(result.family),
        "penalty": result._penalty and _flatten_penalty(with_matrices(result._penalty, result._matrices)),
        "encoding": result._encoding and result._encoding.flatten(),
        "labels": result.labels,
        "arrays": {name.lstrip("_"): getattr(result, name) for name in ARRAYS},
    }


def fields_of(state: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`, for this format and every earlier one."""
    if state["format"] > FORMAT:
        raise ValueError(f"This result was saved in format {state['format']}, by a newer jaxglm. Upgrade to open it.")
    for step in migrations.STEPS[state["format"] - 1 :]:
        state = step(state)
    penalty, matrices = without_matrices(_restore_penalty(state["penalty"])) if state["penalty"] else (None, ())
    return {name: state["arrays"][name.lstrip("_")] for name in ARRAYS} | {
        "family": _restore_family(state["family"]),
        "_spec": Spec(**state["spec"]),
        "_encoding": state["encoding"] and Encoding.restore(state["encoding"]),
        "_model_labels": ModelLabels.of(state["labels"]),
        "_penalty": penalty,
        "_matrices": matrices,
    }


def _flatten_family(family: Family) -> dict[str, Any]:
    state = _saved(family)
    settings = state["settings"]
    link: BaseLink | None = settings.get("link")
    if isinstance(link, Link):
        settings["link"] = link.inverse.function, link.inverse.captured
    elif link is not None:
        settings["link"] = link.name
    if "functions" in settings:
        settings["functions"] = {name: (f.function, f.captured) for name, f in settings["functions"].items()}
    return state


def _restore_family(state: dict[str, Any]) -> Family:
    settings = dict(state["settings"])
    if isinstance(link := settings.get("link"), str):
        settings["link"] = LINKS[link]()
    elif link is not None:
        settings["link"] = Link(link[0])._replace(inverse=Function(*link))
    if "functions" in settings:
        settings["functions"] = {name: Function(*parts) for name, parts in settings["functions"].items()}
    return _rebuilt(state["class"], settings)


def _flatten_penalty(penalty: Penalty) -> Any:
    if isinstance(penalty, ByTerm):
        return [(key, _flatten_penalty(part)) for key, part in zip(penalty.keys, penalty.summands)]
    return _saved(penalty)


def _restore_penalty(state: Any) -> Penalty:
    if isinstance(state, list):
        return ByTerm({key: _restore_penalty(part) for key, part in state})
    return _rebuilt(state["class"], state["settings"])


def _saved(setting: Setting) -> dict[str, Any]:
    kind, own = type(setting), vars(setting)
    if not kind.__module__.startswith("jaxglm."):
        return {"class": kind, "settings": dict(own)}
    return {"class": kind.__name__, "settings": {name: own[name] for name in SETTINGS if name in own}}


def _rebuilt(kind: Any, settings: dict[str, Any]) -> Any:
    # Not through the constructor, whose checks would refuse the numbers of a model that was invalid.
    setting = object.__new__(getattr(importlib.import_module("jaxglm"), kind) if isinstance(kind, str) else kind)
    vars(setting).update(settings)
    return setting
