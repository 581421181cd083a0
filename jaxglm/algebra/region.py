"""The coefficients that constraints allow: a box, within which some runs of neighbours must be in order."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxglm.algebra.whitening import Whitening, whiten
from jaxglm.backend import Array, dot, epsilon, may_be_true, xp
from jaxglm.backend.autodiff import ratio


class Face(NamedTuple):
    """The directions in which the active constraints stay so. Coefficients that are tied follow one leader."""

    free: Array
    """(Q,): the leaders that can move."""
    columns: Array | None = None
    """(C,): the coefficients that may be tied."""
    members: Array | None = None
    """(C, C): how each of those moves with each leader."""

    def extend(self, vectors: Array) -> Array:
        """Vectors (Q, ...) from their leaders' entries."""
        if self.members is None:
            return vectors
        return xp.set_at(vectors, self.columns, dot(self.members, vectors[self.columns]))

    def fold(self, gradients: Array) -> Array:
        """The transpose of `extend`."""
        return gradients if self.members is None else self._replace(members=self.members.T).extend(gradients)

    def square(self) -> "Face":
        """The face whose `fold` restricts a diagonal matrix."""
        return self if self.members is None else self._replace(members=self.members**2)

    def restrict(self, matrix: Array) -> Array:
        """A symmetric matrix (Q, Q), as one of the leaders."""
        return matrix if self.members is None else self.fold(self.fold(matrix).T)

    def contains(self, move: Array) -> Array:
        return (self.extend(xp.where(self.free, move, 0)) == move).all()

    def whiten(self, gram: Array, gram_in: Callable[[Array], Array] | None, rounding: Array | None) -> Whitening:
        """`whiten`, within the face."""
        within = gram_in and (lambda vectors: gram_in(self.extend(vectors)))
        folded = None if rounding is None else self.fold(rounding)
        vectors, kept = whiten(self.restrict(gram), within, self.free, folded)
        return Whitening(self.extend(vectors), kept)


class Chains(NamedTuple):
    """Runs of coefficients that, times their units, must not fall."""

    columns: Array
    """(C,), in increasing order."""
    units: Array
    """(C,): signed powers of two, which keep ties exact."""
    linked: Array
    """(C,): whether each is in one run with the one before."""

    def values(self, x: Array) -> Array:
        return x[..., self.columns] * self.units

    def before(self, values: Array) -> Array:
        """For each of some values (..., C), its left neighbour."""
        return values[..., np.maximum(np.arange(len(self.linked)) - 1, 0)]

    def gaps(self, x: Array) -> Array:
        return (values := self.values(x)) - self.before(values)

    def tied(self, x: Array) -> Array:
        return self.linked & (self.gaps(x) <= 0)

    def together(self, joined: Array) -> Array:
        """(C, C): which pairs are connected by the links that are `joined`."""
        runs = (~joined).cumsum()
        return runs[:, None] == runs

    def ordered(self, x: Array, weights: Array, joined: Array) -> Array:
        """The weighted isotonic regression of x (..., Q), by the max-min formula (Ayer and others 1955)."""
        if not may_be_true((joined & (self.gaps(x) < 0)).any()):
            return x
        values, spans = self.values(x), self.together(joined) & np.tri(len(joined), dtype=bool).T
        weights = xp.where(spans, weights[self.columns] / self.units**2, 0)
        # The mean from a to b is taken about the value at a, so that equal values stay exactly as they are.
        sums = (weights * (values[..., None, :] - values[..., None])).cumsum(-1)
        means = xp.where(spans, values[..., None] + ratio(sums, weights.cumsum(-1)), xp.inf)
        least = xp.cummin(means[..., ::-1], means.ndim - 1)[..., ::-1]
        return xp.set_at(x, (..., self.columns), xp.where(spans, least, -xp.inf).max(-2) / self.units)


class Region(NamedTuple):
    """Vectors are (Q,). The bounds are `tightened`."""

    low: Array
    high: Array
    chains: Chains
    spare: Array = None
    """The aliased coefficients. They stay at zero unless a constraint on another makes it worth their moving."""

    def tightened(self) -> "Region":
        """The same region, with each bound also on the coefficients that its run passes it to."""
        chains, rising = self.chains, self.chains.units > 0
        low, high, together = chains.values(self.low), chains.values(self.high), chains.together(chains.linked)
        earlier = np.tri(len(rising), dtype=bool)
        floor = xp.where(together & earlier, xp.where(rising, low, high), -xp.inf).max(1) / chains.units
        ceiling = xp.where(together & earlier.T, xp.where(rising, high, low), xp.inf).min(1) / chains.units
        low, high = xp.where(rising, floor, ceiling), xp.where(rising, ceiling, floor)
        low, high = xp.set_at(self.low, chains.columns, low), xp.set_at(self.high, chains.columns, high)
        return self._replace(low=low, high=high)

    def holding(self, marked: Array, x: Array) -> "Region":
        """The part in which the marked coefficients have their values in x."""
        return self._replace(low=xp.where(marked, x, self.low), high=xp.where(marked, x, self.high)).tightened()

    @property
    def chained(self) -> Array:
        return xp.set_at(xp.zeros(len(self.low), self.low, bool), self.chains.columns, True)

    def take(self, index: Array) -> "Region":
        """The region of some coefficients, in increasing order, among which are all that are `chained`."""
        chains = self.chains._replace(columns=(index[:, None] < self.chains.columns).sum(0))
        return Region(self.low[index], self.high[index], chains, None if self.spare is None else self.spare[index])

    def project(self, x: Array, weights: Array | None = None) -> Array:
        """A point of the region near x (..., Q), and x itself if that is inside."""
        weights = xp.ones_like(self.low) if weights is None else weights
        return xp.clip(self.chains.ordered(x, weights, self.chains.linked), self.low, self.high)

    def crossings(self, x: Array, move: Array) -> Array:
        """For each constraint, the multiple of a move at which `project` is sure to land on it: 0 if x is on it."""
        chains = self.chains
        gaps = xp.concatenate([x - self.low, self.high - x, xp.where(chains.linked, chains.gaps(x), xp.inf)])
        rates = xp.concatenate([-move, move, -chains.gaps(move)])
        sizes = xp.abs(chains.values(x)) + xp.abs(chains.values(move)) * ratio(gaps, xp.abs(rates))[2 * len(x) :]
        margins = 8 * epsilon(x) * (gaps + xp.abs(xp.concatenate([x, x, sizes])))
        return xp.where((rates > 0) & (gaps < xp.inf), xp.where(gaps > 0, ratio(gaps + margins, rates), 0), xp.inf)

    def allows(self, x: Array, moves: Array, slack: Array) -> Array:
        """Whether x stays inside for a short way along each of the moves (R, Q), which may be off by `slack`."""
        chains = self.chains
        leaves = ((x <= self.low) & (moves < -slack)) | ((x >= self.high) & (moves > slack))
        return ~leaves.any(1) & ~(chains.tied(x) & (chains.gaps(moves) < -slack * xp.abs(chains.units))).any(1)

    def excess(self, x: Array, gradient: Array, l1: Array, weights: Array) -> Array:
        """What the constraints and an ℓ₁ term leave of a gradient: the steepest descent, times minus the weights."""
        chains = self.chains

        def heading(sign: int, open_: Array) -> Array:
            slope, own = gradient + l1 * xp.where(x == 0, sign, xp.sign(x)), open_[chains.columns]
            wanted = chains.ordered(-slope / weights, weights, chains.tied(x) & own & chains.before(own))
            return xp.where(open_ & ~(sign * wanted <= 0), wanted, 0)

        return -weights * (heading(1, x < self.high) + heading(-1, x > self.low))

    def face(self, x: Array, fixed: Array, heading: Array | None = None, urgent: Array | None = None) -> Face:
        """That of x, less the `fixed` coefficients. Those marked `urgent` are let go along the steepest `heading`."""
        chains, held = self.chains, fixed | (x <= self.low) | (x >= self.high)
        own, tied = chains.columns, chains.tied(x)
        if heading is None or urgent is None:
            urgent = xp.zeros_like(held)
        else:
            parting = chains.gaps(heading) > 8 * epsilon(x) * xp.abs(chains.values(heading))
            tied = tied & ~(parting & (urgent[own] | chains.before(urgent[own])))
        together, every = chains.together(tied), xp.arange(len(tied), x)
        leaders = xp.where(together, 2 if self.spare is None else 2 - self.spare[own], 0).argmax(1)
        members = xp.where(leaders[:, None] == every, chains.units / chains.units[:, None], 0)
        moving = ~(together & held[own]).any(1) | (together & urgent[own]).any(1)
        return Face(xp.set_at(~held | urgent, own, moving & (leaders == every)), own, members)

    def drag(self, x: Array) -> Array:
        """Zeros, whose derivatives are those of the coefficients that the bounds hold at x."""
        chains, bound = self.chains, xp.where(x <= self.low, self.low, xp.where(x >= self.high, self.high, x))
        holders = chains.together(chains.tied(x)) & ((x <= self.low) | (x >= self.high))[chains.columns]
        shared = ratio(xp.where(holders, chains.values(bound - x), 0).sum(1), holders.sum(1, dtype=x.dtype))
        return xp.set_at(bound - x, chains.columns, shared / chains.units)

    def walls(self) -> tuple[Array, Array]:
        """Three constraints aᵀx ≥ b for each coefficient, (3Q, Q) and (3Q,). Those that it lacks have b = −∞."""
        chains, identity = self.chains, xp.eye(len(self.low), self.low)
        gaps = chains.gaps(identity).T / xp.abs(chains.units)[:, None]
        links = xp.set_at(xp.zeros_like(identity), chains.columns, gaps)
        zeros = xp.set_at(xp.full_like(self.low, -xp.inf), chains.columns, xp.where(chains.linked, 0, -xp.inf))
        normals, levels = xp.stack([identity, -identity, links], 1), xp.stack([self.low, -self.high, zeros], 1)
        return normals.reshape(-1, len(identity)), levels.ravel()

    def without(self, freed: Array) -> "Region":
        """The region without the `walls` that are marked, (Q, 3)."""
        low, high = xp.where(freed[:, 0], -xp.inf, self.low), xp.where(freed[:, 1], xp.inf, self.high)
        chains = self.chains._replace(linked=self.chains.linked & ~freed[self.chains.columns, 2])
        return self._replace(low=low, high=high, chains=chains)
