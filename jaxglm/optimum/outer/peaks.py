"""The search for a family whose likelihood has `SeveralPeaks`: how to leave a bound, and to look for a higher peak."""

from typing import NamedTuple

import numpy as np

from jaxglm.backend import Array, dot, may_be_true, select, xp
from jaxglm.basics import Status
from jaxglm.objective import Objective
from jaxglm.optimum.outer.state import OuterState
from jaxglm.optimum.outer.steps import Box


class Peak(NamedTuple):
    """The first that was found. Until then its values are NaN."""

    values: Array
    value: Array
    probing: Array
    """Whether the trial is a probe for another."""


def leave_bound(outer: OuterState, box: Box, objective: Objective, eta: Array, count: int, first: Array) -> OuterState:
    """The state after the `first` round, for a family with `count` parameters."""
    values, rows = outer.point.values, objective.rows
    leaving = first & (outer.point.step.free & (values <= box.low))[:count].any()
    if not (count and may_be_true(leaving)):
        return outer
    guess = objective.family.off_bound(eta, rows.y, xp.where(rows.live, rows.weights, 0))
    better = xp.minimum(xp.concatenate([guess, values[count:]]), box.high)
    return select(leaving & (guess > values[:count]).all(), outer.to(better, np.False_), outer)


def look_around(outer: OuterState, peak: Peak, box: Box, objective: Objective, eta: Array) -> tuple[OuterState, Peak]:
    """After one peak the probes go on until one shows the way to another. The search ends at the better of the two."""
    (values, _, _, local, _), found = outer.point, (outer.status == Status.CONVERGED) & ~peak.probing
    if not may_be_true(found | peak.probing):
        return outer, peak
    first = found & xp.isnan(peak.values).any()
    best = select(first, Peak(values, local.value, np.False_), peak)
    last = xp.where(first, xp.nan, values)
    probe = objective.family.next_probe(last, best.values, eta, objective.rows.y, objective.rows.live)
    fruitless = peak.probing & (dot(local.gradient, values - best.values) >= 0)
    probing = (first | fruitless) & ~xp.isnan(probe).any() & ~(xp.minimum(probe, box.high) == best.values).all()
    beaten = found & (values != best.values).any() & (local.value > best.value)
    onward = outer.to(xp.where(probing, xp.minimum(probe, box.high), best.values), ~probing)
    return select(probing | fruitless | beaten, onward, outer), best._replace(probing=probing)
