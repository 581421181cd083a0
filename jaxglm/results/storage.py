"""Saved results: plain arrays and public names under a format number, so that moving code breaks no saved model.

A user's own functions and classes are saved as pickle saves them, by their importable names.
"""

import importlib
from typing import Any

import jax

from jaxglm.basics.pytree import Function
from jaxglm.data.encoding import Encoding
from jaxglm.data.labels import ModelLabels
from jaxglm.families import Family
from jaxglm.inference.estimates import Estimates, Spec
from jaxglm.links import LINKS, BaseLink, Link
from jaxglm.results import migrations

FORMAT = len(migrations.STEPS) + 1


def flatten(result: Estimates) -> dict[str, Any]:
    fields = dict(vars(jax.device_get(result)))
    spec, family, encoding, _ = (fields.pop(name) for name in ("spec", "family", "encoding", "model_labels"))
    return {
        "format": FORMAT,
        "spec": spec._asdict(),
        "family": _flatten_family(family),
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
    return {"spec": Spec(**state["spec"]), "family": family, **names, **state["arrays"]}


def _flatten_family(family: Family) -> dict[str, Any]:
    settings, kind = dict(vars(family)), type(family)
    link: BaseLink | None = settings.get("link")
    if isinstance(link, Link):
        settings["link"] = link.inverse.function, link.inverse.captured
    elif link is not None:
        settings["link"] = link.name
    if "functions" in settings:
        settings["functions"] = {name: (f.function, f.captured) for name, f in settings["functions"].items()}
    return {"class": kind.__name__ if kind.__module__.startswith("jaxglm.") else kind, "settings": settings}


def _restore_family(state: dict[str, Any]) -> Family:
    kind, settings = state["class"], dict(state["settings"])
    if isinstance(link := settings.get("link"), str):
        settings["link"] = LINKS[link]()
    elif link is not None:
        settings["link"] = Link(link[0])._replace(inverse=Function(*link))
    if "functions" in settings:
        settings["functions"] = {name: Function(*parts) for name, parts in settings["functions"].items()}
    # Not through the constructor, whose checks would refuse the numbers of a model that was invalid.
    family = object.__new__(getattr(importlib.import_module("jaxglm"), kind) if isinstance(kind, str) else kind)
    vars(family).update(settings)
    return family
