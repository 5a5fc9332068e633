"""Changes of single coordinates that bring a posterior nearer to normal.

No mixture of ellipses can cover power-law tails along several axes, or a little skew in each of
fifty. Both belong to one coordinate at a time, so both are cheaply removed that way. Each bijector
gives the old coordinates z from the new x, and leaves the neighbourhood of its centre alone.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from posterity.core.types import Array
from posterity.samplers.metropolis.proposal import MixtureProposal

_KNEE = 2.0  # in standard deviations: where a bijector turns from its centre to its tails
_MAX_AMOUNT = 0.85  # of skew; at 1 the short side would be flattened altogether
_MAX_STANDARD_SCORE = 4  # farther points are clipped, so that no few decide the skewness
_MIN_SKEWNESS, _SKEWNESS_ERRORS = 0.1, 3  # to be removed, it exceeds this and this many errors
_SKEWNESS_PER_AMOUNT = 2.3  # over the knee: 3 for a small amount, and less once scores are clipped


@dataclass(frozen=True)
class CoordinateBijector(ABC):
    """Every array is `(sets, dim, 1)`. Where `amount` is 0 the coordinate is unchanged."""

    amount: Array
    centre: Array
    sd: Array

    def take(self, rows: Array | slice) -> Self:
        return replace(self, amount=self.amount[rows], centre=self.centre[rows], sd=self.sd[rows])

    def forward(self, x: Array) -> tuple[Array, Array]:
        chosen = np.flatnonzero(self.amount.any(axis=(0, 2)))
        centre, unit = self.centre[:, chosen], _KNEE * self.sd[:, chosen]
        moved, slope = self._forward((x[:, chosen] - centre) / unit, self.amount[:, chosen])
        z = x.copy()
        z[:, chosen] = centre + unit * moved
        return z, np.log(slope).sum(axis=1)

    def backward(self, z: Array) -> Array:
        return self.backward_with_slope(z)[0]

    def backward_with_slope(self, z: Array) -> tuple[Array, Array]:
        """x, and its slope in each coordinate."""
        unit = _KNEE * self.sd
        moved = self._backward((z - self.centre) / unit, self.amount)
        x = np.where(self.amount == 0, z, self.centre + unit * moved)
        return x, 1 / self._forward(moved, self.amount)[1]

    def pull_back(self, proposal: MixtureProposal) -> MixtureProposal:
        """About the same proposal, in the new coordinates."""
        parts = self.backward_with_slope(proposal.centres)
        centre, slope = (part.swapaxes(1, 2)[..., None] for part in parts)
        return replace(proposal, centre=centre, factor=proposal.factor * slope)

    @abstractmethod
    def _forward(self, x: Array, amount: Array) -> tuple[Array, Array]:
        """The map in standard units, and its slope."""

    @abstractmethod
    def _backward(self, z: Array, amount: Array) -> Array: ...


class SinhTransform(CoordinateBijector):
    """Turns a power-law tail in z into an exponential tail in x, as in Johnson's (1949) S_U."""

    def _forward(self, x: Array, amount: Array) -> tuple[Array, Array]:
        z = np.where(amount, np.sinh(amount * x) / (amount + (amount == 0)), x)
        return z, np.cosh(amount * x)

    def _backward(self, z: Array, amount: Array) -> Array:
        return np.where(amount, np.arcsinh(amount * z) / (amount + (amount == 0)), z)


class SkewTransform(CoordinateBijector):
    """A map that skews a normal towards the side that `amount` points to.

    On that side it is a parabola, which makes the tail exponential, like that of the logarithm of
    a scale. On the other it is a hyperbola, whose slope falls only to 1 - |amount|.
    """

    def _forward(self, x: Array, amount: Array) -> tuple[Array, Array]:
        pull = amount * x
        root = np.sqrt(1 + x * x * (pull < 0))
        return x + x * pull / (1 + root), 1 + pull / root

    def _backward(self, z: Array, amount: Array) -> Array:
        shifted, rest = z + amount, 1 - amount**2
        short = (shifted - amount * np.sqrt(shifted**2 + rest)) / rest
        return np.where(amount * z < 0, short, 2 * z / (1 + np.sqrt(1 + 2 * np.abs(amount * z))))

    @classmethod
    def fit(cls, z: Array, weight: Array) -> Self:
        """The map that removes whatever skew is clear in points worth `weight` draws each."""
        total = weight.sum(axis=1)[:, None, None]
        share = weight[..., None] / total
        mean = z @ share
        sd = np.sqrt((z - mean) ** 2 @ share)
        standard = np.clip((z - mean) / sd, -_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)
        hermite = standard * (standard * standard - 3)
        skew = hermite @ share
        error = np.sqrt((hermite * hermite) @ share / total)
        clear = np.abs(skew) > np.maximum(_MIN_SKEWNESS, _SKEWNESS_ERRORS * error)
        amount = np.clip(skew * _KNEE / _SKEWNESS_PER_AMOUNT, -_MAX_AMOUNT, _MAX_AMOUNT)
        amount = np.where(clear, amount, 0)
        return cls(amount, mean - amount * sd / (2 * _KNEE), np.where(sd > 0, sd, 1))
