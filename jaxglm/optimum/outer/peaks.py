"""A family's own advice on the search for its numbers: how to leave a bound, and where to look for a higher peak."""

from typing import NamedTuple

import numpy as np

from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.control import possibly, select
from jaxglm.basics.precision import dot
from jaxglm.basics.status import Status
from jaxglm.objective.passes import Objective
from jaxglm.optimum.outer.course import Course
from jaxglm.optimum.outer.steps import Box


class Peak(NamedTuple):
    """The first that was found. Until then its values are NaN."""

    values: Array
    value: Array
    probing: Array
    """Whether the trial is a probe for another."""


def leave_bound(course: Course, box: Box, objective: Objective, eta: Array, count: int, first: Array) -> Course:
    """The course after the `first` round, for a family with `count` numbers."""
    values, rows = course.point.values, objective.rows
    leaving = first & (course.point.step.free & (values <= box.low))[:count].any()
    if not (count and possibly(leaving)):
        return course
    if (guess := objective.family.off_bound(eta, rows.y, xp.where(rows.live, rows.weights, 0))) is None:
        return course
    better = xp.minimum(xp.concatenate([guess, values[count:]]), box.high)
    return select(leaving & (guess > values[:count]).all(), course.to(better, np.False_), course)


def look_around(course: Course, peak: Peak, box: Box, objective: Objective, eta: Array) -> tuple[Course, Peak]:
    """After one peak the probes go on until one shows the way to another. The search ends at the better of the two."""
    (values, _, _, local, _), found = course.point, (course.status == Status.CONVERGED) & ~peak.probing
    if not possibly(found | peak.probing):
        return course, peak
    first = found & xp.isnan(peak.values).any()
    best = select(first, Peak(values, local.value, np.False_), peak)
    last = xp.where(first, xp.nan, values)
    if (probe := objective.family.next_probe(last, best.values, eta, objective.rows.y, objective.rows.live)) is None:
        return course, peak
    fruitless = peak.probing & (dot(local.gradient, values - best.values) >= 0)
    probing = (first | fruitless) & ~xp.isnan(probe).any() & ~(xp.minimum(probe, box.high) == best.values).all()
    beaten = found & (values != best.values).any() & (local.value > best.value)
    onward = course.to(xp.where(probing, xp.minimum(probe, box.high), best.values), ~probing)
    return select(probing | fruitless | beaten, onward, course), best._replace(probing=probing)
