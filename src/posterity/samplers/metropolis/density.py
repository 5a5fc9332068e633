"""What the sampler samples, and the one place where it is evaluated.

A `Density` follows the package's convention, with the hidden axes last. Inside the sampler, points
are shaped `(sets, dim, n)` instead, so that a stack of matrices applies with one `@`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Protocol, Self

import numpy as np

from posterity.core.limits import blocks
from posterity.core.threads import Item, Result, map_blocks
from posterity.core.types import Array

_TILE_ELEMENTS = 2**19  # touched by one call of the density, so that its arrays stay in cache
_MIN_TILE_POINTS = 32  # NumPy is slow on a short last axis
_MIN_THREADED_TILES = 4  # fewer do not repay handing them to threads
_NS_PER_ELEMENT, _NS_PER_COORDINATE = 2, 25  # to score an element, and to propose a coordinate
_COST_PER_COORDINATE, _COST_OF_PLAIN_CALL = 30, 4000
MAX_THREADED_NS = 2**27  # a thread cannot be interrupted, so its job lasts at most about 0.1 s


class Density(Protocol):
    """Unnormalised posterior densities on `dim` real coordinates, one for each data set."""

    dim: int
    n_sets: int
    cost: int  # array elements touched per point, to size blocks
    least_tile: int = 0  # points to a call, for a density that cuts its own blocks
    has_integers: bool  # so the density has steps, and may have small modes anywhere
    proper: bool  # every prior is proper, so the evidence is defined

    @property
    def vectorized(self) -> bool:
        """False if user code is called value by value, and so from one thread only."""

    def log_density(self, z: Array, sets: Array) -> Array:
        """The log density, `(len(sets), n)`, at `z` shaped `(dim, len(sets), n)`.

        `sets` may repeat. Outside the support it is -inf, and where arithmetic failed, NaN.
        """

    def tempered(self, z: Array, sets: Array, prior_power: Array) -> Array:
        """`log_density` with the prior of each of `sets` raised to a power."""

    def sample_prior(self, rng: "np.random.Generator", sets: Array, n: int) -> Array:
        """Points `(dim, len(sets), n)` from the prior; dispersed ones where it is improper."""

    def monitor(self, z: Array, sets: Array) -> Array:
        """The quantities that must converge, `(count, len(sets), n)`. Only their ranks matter."""

    def leaves_the_floats(self, z: Array, sets: Array) -> Array:
        """Whether something overflows or underflows between two points, `(dim, len(sets), 2)`."""

    def raise_error_at(self, z: Array, index: int) -> None:
        """Raise whatever the user's functions do at one point `(dim,)`, unless it is arithmetic."""


class Reparameterisation(Protocol):
    """A bijector for each data set, from new coordinates to the old."""

    def take(self, rows: Array | slice) -> Self: ...

    def forward(self, x: Array) -> tuple[Array, Array]:
        """The old coordinates at the new ones, and the log of the Jacobian determinant."""

    def backward(self, z: Array) -> Array: ...


@dataclass(frozen=True)
class TransformedDensity:
    """Some data sets of a Density, in the sampler's coordinates and layout."""

    density: Density
    sets: Array
    bijectors: tuple[Reparameterisation, ...] = ()  # the first is nearest to the sampler
    prior_power: Array | None = None  # (sets,): weakens the prior, to search where the data point

    def take(self, rows: Array | slice) -> "TransformedDensity":
        bijectors = tuple(bijector.take(rows) for bijector in self.bijectors)
        power = None if self.prior_power is None else self.prior_power[rows]
        return TransformedDensity(self.density, self.sets[rows], bijectors, power)

    def transformed(self, bijector: Reparameterisation) -> "TransformedDensity":
        return TransformedDensity(self.density, self.sets, (bijector, *self.bijectors))

    def work(self, n: int) -> int:
        """About how many nanoseconds `n` points take to propose and score."""
        return n * (_NS_PER_ELEMENT * self.density.cost + _NS_PER_COORDINATE * self.density.dim)

    def untransform(self, x: Array) -> tuple[Array, list[Array]]:
        """Points in the Density's coordinates and layout, and each bijector's log Jacobian."""
        log_jacobians = []
        for bijector in self.bijectors:
            x, log_jacobian = bijector.forward(x)
            log_jacobians.append(log_jacobian)
        return x.swapaxes(0, 1), log_jacobians

    def __call__(self, x: Array) -> Array:
        """The log density, with failures scored -inf."""
        return self.score(x)[0]

    def score(self, x: Array) -> tuple[Array, Array]:
        """The log density with failures scored -inf, and where they were."""
        z, log_jacobians = self.untransform(x)
        n_sets, n = z.shape[1:]
        value = np.empty((n_sets, n))

        def fill(tile: tuple[slice, slice]) -> None:
            rows, columns = tile
            part, sets = z[:, rows, columns], self.sets[rows]
            if self.prior_power is None:
                value[tile] = self.density.log_density(part, sets)
            else:
                value[tile] = self.density.tempered(part, sets, self.prior_power[rows])

        cost = self.density.cost
        points = max(_TILE_ELEMENTS // cost, _MIN_TILE_POINTS, self.density.least_tile)
        tiles = list(product(blocks(n_sets, n, points), blocks(n, 1, points)))
        map_interruptibly(fill, tiles, points * cost, at_least=_MIN_THREADED_TILES)
        for log_jacobian in log_jacobians:
            value += log_jacobian
        return as_score(value)


def point_cost(elements: int, dim: int, vectorized: bool) -> int:
    """About how long a search spends on one point that touches some `elements`, in that unit."""
    return max(elements + _COST_PER_COORDINATE * dim, 0 if vectorized else _COST_OF_PLAIN_CALL)


def as_score(log_density: Array) -> tuple[Array, Array]:
    """Log densities with the failures of arithmetic, NaN and +inf, at -inf; and where those are."""
    failed = ~(log_density < np.inf)
    return np.where(failed, -np.inf, log_density) if failed.any() else log_density, failed


def map_interruptibly(
    function: Callable[[Item], Result], items: list[Item], work: int, at_least: int = 2
) -> list[Result]:
    """`function` of each item; on threads, unless an item's `work` would hold up Ctrl-C."""
    if len(items) < at_least or work > MAX_THREADED_NS:
        return [function(item) for item in items]
    return map_blocks(function, items)
