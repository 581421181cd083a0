"""How η follows from the coordinates that are fitted. They are fewer where only η's differences matter."""

from functools import cache
from typing import Any

import numpy as np
import scipy.linalg

from jaxglm.backend import Array, dot, xp


class Coding:
    """η (K′,) is C times the free coordinates (K,). In this one they are η itself."""

    #: C, unless it is the identity.
    matrix: Any = None

    def decode(self, free: Array) -> Array:
        """η from its free coordinates: (..., K) to (..., K′)."""
        return free

    def encode(self, eta: Array) -> Array:
        """The inverse of `decode`, which drops what is common to all classes."""
        return self.restrict(eta)

    def restrict(self, gradient: Array) -> Array:
        """A gradient in η as one in the free coordinates: (..., K′) to (..., K)."""
        return gradient


class Reference(Coding):
    """The first class has η = 0."""

    def __init__(self, size: int) -> None:
        self.matrix = np.eye(size)[:, 1:]

    def decode(self, free: Array) -> Array:
        return xp.pad(free, 1, 0, axis=free.ndim - 1)

    def encode(self, eta: Array) -> Array:
        return eta[..., 1:] - eta[..., :1]

    def restrict(self, gradient: Array) -> Array:
        return gradient[..., 1:]


class Centred(Coding):
    """The classes' η sum to zero. C is orthonormal."""

    def __init__(self, size: int) -> None:
        self.matrix = scipy.linalg.helmert(size).T

    def decode(self, free: Array) -> Array:
        return dot(free, self.matrix.T.astype(free.dtype))

    def restrict(self, gradient: Array) -> Array:
        return dot(gradient, self.matrix.astype(gradient.dtype))


@cache
def coding_of(scheme: str, size: int) -> Coding:
    return Coding() if scheme == "free" else {"reference": Reference, "centred": Centred}[scheme](size)


def coded(family: Any, scheme: str) -> Any:
    """The family with a redundant η fixed by a `"reference"`, or `"centred"`, or left `"free"`."""
    return family._replace(scheme=scheme) if family.redundant else family
