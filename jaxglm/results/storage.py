"""Saved results: plain arrays and public names under a format number, so that moving code breaks no saved model.

A user's own functions and classes are saved as pickle saves them, by their importable names.
"""

import importlib
from typing import Any

import jax

from jaxglm.basics.pytree import Function, Setting
from jaxglm.data.encoding import Encoding
from jaxglm.data.labels import ModelLabels
from jaxglm.families import Family
from jaxglm.inference.record import FitRecord, Spec
from jaxglm.links import LINKS, BaseLink, Link
from jaxglm.penalties import Penalty
from jaxglm.penalties.by_term import ByTerm
from jaxglm.results import migrations

FORMAT = len(migrations.STEPS) + 1


def flatten(result: FitRecord) -> dict[str, Any]:
    fields = dict(vars(jax.device_get(result)))
    spec, family, encoding, penalty, _ = map(
        fields.pop, ("spec", "family", "encoding", "tuned_penalty", "model_labels")
    )
    return {
        "format": FORMAT,
        "spec": spec._asdict(),
        "family": _flatten_family(family),
        "penalty": penalty and _flatten_penalty(penalty),
        "encoding": encoding and encoding.flatten(),
        "labels": result.labels,
        "arrays": fields,
    }


def fields_of(state: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`, for this format and every earlier one."""
    if state["format"] > FORMAT:
        raise ValueError(f"This result was saved in format {state['format']}, by a newer jaxglm. Upgrade to open it.")
    for step in migrations.STEPS[state["format"] - 1 :]:
        state = step(state)
    family, encoding = _restore_family(state["family"]), state["encoding"] and Encoding.restore(state["encoding"])
    names = {"encoding": encoding, "model_labels": ModelLabels.of(state["labels"])}
    names["tuned_penalty"] = state["penalty"] and _restore_penalty(state["penalty"])
    return {"spec": Spec(**state["spec"]), "family": family, **names, **state["arrays"]}


def _flatten_family(family: Family) -> dict[str, Any]:
    settings = dict(vars(family))
    link: BaseLink | None = settings.get("link")
    if isinstance(link, Link):
        settings["link"] = link.inverse.function, link.inverse.captured
    elif link is not None:
        settings["link"] = link.name
    if "functions" in settings:
        settings["functions"] = {name: (f.function, f.captured) for name, f in settings["functions"].items()}
    return _saved(family, settings)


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
    return _saved(penalty, dict(vars(penalty)))


def _restore_penalty(state: Any) -> Penalty:
    if isinstance(state, list):
        return ByTerm({key: _restore_penalty(part) for key, part in state})
    return _rebuilt(state["class"], state["settings"])


def _saved(setting: Setting, settings: dict[str, Any]) -> dict[str, Any]:
    kind = type(setting)
    return {"class": kind.__name__ if kind.__module__.startswith("jaxglm.") else kind, "settings": settings}


def _rebuilt(kind: Any, settings: dict[str, Any]) -> Any:
    # Not through the constructor, whose checks would refuse the numbers of a model that was invalid.
    setting = object.__new__(getattr(importlib.import_module("jaxglm"), kind) if isinstance(kind, str) else kind)
    vars(setting).update(settings)
    return setting
