"""The self-tuning proposal: a mixture of normals, each with a defensive component.

The defensive component is a Cauchy of the same centre and shape. It keeps the importance weights,
posterior over proposal, bounded in the tails, so that what the normals miss is still visited and
noticed (Hesterberg 1995, Weighted average importance sampling and defensive mixture distributions).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import lgamma, log, pi

import numpy as np

from posterity.core.limits import blocks
from posterity.core.types import Array
from posterity.samplers.metropolis.points import (
    WeightedPoints,
    apply_matrices,
    invert,
    pick,
    squared_length,
)

LogDensity = Callable[[Array], Array]

_MIN_LOG_RATIO = -100.0  # of a normal to its defensive component: negligible, and underflow is slow
_TINY = 1e-100  # keeps a divisor from zero
# A block of points fits in cache, yet is long enough to hide NumPy's cost per call.
_BLOCK_ELEMENTS, _MIN_BLOCK_POINTS, _MAX_BLOCK_POINTS = 2**20, 256, 2**18


@dataclass(frozen=True)
class MixtureProposal:
    """One proposal for each data set."""

    weight: Array  # (sets, components)
    centre: Array  # (sets, components, dim, 1)
    factor: Array  # (sets, components, dim, dim): times its transpose, the covariance
    defensive_share: Array  # (sets, 1): the probability of the defensive components

    @property
    def size(self) -> int:
        return int(self.weight.shape[1])

    @property
    def dim(self) -> int:
        return int(self.factor.shape[-1])

    @property
    def centres(self) -> Array:
        """As points, `(sets, dim, components)`."""
        return self.centre[..., 0].swapaxes(1, 2)

    @property
    def block_size(self) -> int:
        """How many points to draw and score at a time."""
        points = _BLOCK_ELEMENTS // (self.dim * self.size)
        return max(_MIN_BLOCK_POINTS, min(_MAX_BLOCK_POINTS, points))

    @cached_property
    def inverse(self) -> Array:
        return invert(self.factor)

    @cached_property
    def _defensive_in_256(self) -> Array:
        """The defensive share, rounded so that one random byte picks them."""
        return np.round(256 * self.defensive_share).astype(np.uint8)

    @cached_property
    def _log_peaks(self) -> tuple[Array, Array]:
        """The log densities of the normals and of the Cauchys, each at its centre."""
        shared = (np.log(self.weight) - np.linalg.slogdet(self.factor)[1])[..., None]
        power, defensive_share = (self.dim + 1) / 2, self._defensive_in_256[..., None] / 256
        normal = np.log1p(-defensive_share) - self.dim / 2 * log(2 * pi)
        cauchy = np.log(defensive_share) + (lgamma(power) - power * log(pi))
        return shared + normal, shared + cauchy

    def take(self, rows: Array | slice) -> "MixtureProposal":
        return MixtureProposal(
            self.weight[rows], self.centre[rows], self.factor[rows], self.defensive_share[rows]
        )

    def weigh(self, target: LogDensity, x: Array) -> WeightedPoints:
        """The points `x` with their importance weights for `target`."""
        log_weight = target(x)
        for columns in blocks(x.shape[-1], len(x), self.block_size):
            log_weight[:, columns] -= self.log_density(x[..., columns])
        return WeightedPoints(x, np.fmax(log_weight, -np.inf))

    def whiten(self, x: Array) -> Array:
        """Points in each component's standard coordinates: `(sets, components, dim, n)`."""
        return apply_matrices(self.inverse, x[:, None] - self.centre)

    def component_densities(self, distance: Array) -> tuple[Array, Array, Array]:
        """The densities of the normals and of the Cauchys at squared whitened distances.

        Returns:
            Both, relative to a common level that prevents underflow; and the log of that level.
        """
        normal_peak, cauchy_peak = self._log_peaks
        cauchy = np.log(1 + distance)
        cauchy *= -(self.dim + 1) / 2
        cauchy += cauchy_peak
        level = cauchy.max(axis=1, keepdims=True)
        cauchy -= level
        normal = distance * -0.5
        normal += normal_peak
        normal -= level
        np.maximum(normal, _MIN_LOG_RATIO, out=normal)
        return np.exp(normal, out=normal), np.exp(cauchy, out=cauchy), level[:, 0]

    def log_density(self, x: Array) -> Array:
        normal, cauchy, level = self.component_densities(squared_length(self.whiten(x)))
        normal += cauchy
        return level + np.log(normal.sum(axis=1))

    def _sole_log_density(self, distance: Array) -> Array:
        """`log_density` with one component, the commonest case, in fewer passes over memory."""
        normal_peak, cauchy_peak = (peak[:, 0] for peak in self._log_peaks)
        cauchy = np.log(1 + distance)
        cauchy *= -(self.dim + 1) / 2
        ratio = np.multiply(distance, -0.5, out=distance)
        ratio -= cauchy
        np.exp(np.maximum(ratio, _MIN_LOG_RATIO, out=ratio), out=ratio)
        ratio += np.exp(cauchy_peak - normal_peak)
        cauchy += np.log(ratio, out=ratio)
        return np.add(cauchy, normal_peak, out=cauchy)

    def draw(self, n: int, rng: "np.random.Generator") -> tuple[Array, Array]:
        """`n` independent points for each data set, and their log densities."""
        if self.size == 1:
            noise = self._noise(n, rng)
            x = apply_matrices(self.factor[:, 0], noise)
            x += self.centre[:, 0]
            return x, self._sole_log_density(squared_length(noise))

        # Make as many points from each component as any set needs, then shuffle each set's own.
        counts = rng.multinomial(n, self.weight / self.weight.sum(axis=1, keepdims=True))
        edges = np.r_[0, counts.max(axis=0).cumsum()]
        pool = self._noise(edges[-1], rng)
        for k in range(self.size):
            part = pool[..., edges[k] : edges[k + 1]]
            np.add(apply_matrices(self.factor[:, k], part), self.centre[:, k], out=part)
        skipped = edges[:-1] - (counts.cumsum(axis=1) - counts)
        own = np.repeat(skipped.ravel(), counts.ravel()).reshape(-1, n) + np.arange(n)
        x = pick(pool, rng.permuted(own, axis=1, out=own))
        return x, self.log_density(x)

    def _noise(self, n: int, rng: "np.random.Generator") -> Array:
        """Standard normal points, of which the defensive share are made Cauchy."""
        n_sets, dim = len(self.defensive_share), self.dim
        noise = rng.standard_normal((n_sets, dim, n))
        random_bytes = rng.bit_generator.random_raw((n_sets, -(-n // 8))).view(np.uint8)[:, :n]
        defensive = np.flatnonzero(random_bytes < self._defensive_in_256)
        places = defensive + defensive // n * ((dim - 1) * n) + np.arange(0, dim * n, n)[:, None]
        noise.reshape(-1)[places] /= np.abs(rng.standard_normal(defensive.size)) + _TINY
        return noise
