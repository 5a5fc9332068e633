"""All the probability on one value."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from posterity.core.hidden import expand
from posterity.core.linked import Array
from posterity.distributions.base import Distribution, Shape
from posterity.distributions.domains import REAL
from posterity.distributions.support import Reals, Support


class _Point(Reals):
    """One number, which needs no coordinates."""

    def free_shape(self, event_shape: Shape) -> Shape:
        return (0,)

    def from_free(self, z: Array) -> tuple[Array, Any]:
        return expand(self.low, np.broadcast_shapes(self.low.shape, z.sum(axis=-3).shape)), 0.0

    def to_free(self, x: Array, rng: "np.random.Generator | None" = None) -> Array:
        return np.empty((*x.shape[:-2], 0, *x.shape[-2:]))


class Fixed(Distribution):
    """All the probability on `value`: a point null, or a spike in a Mixture."""

    domains: ClassVar = {"value": REAL}
    discrete = True

    def __init__(self, value: Any, *, size: Any = None) -> None:
        super().__init__(size=size, value=value)

    @cached_property
    def _support(self) -> Support:
        return _Point(self._arrays[0], self._arrays[0])

    def _logpdf(self, x: Array) -> Array:
        return 0.0 * np.asarray(self._arrays[0])

    def _sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        return expand(self._arrays[0], shape)
