"""The improper prior with a constant density."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from posterity.core.errors import InputError
from posterity.core.linked import Array
from posterity.distributions.base import Distribution, Shape
from posterity.distributions.domains import LIMIT
from posterity.distributions.support import Reals, Support


class Flat(Distribution):
    """An improper prior: density 1 from `low` to `high`."""

    domains: ClassVar = {"low": LIMIT, "high": LIMIT}
    proper = False

    def __init__(self, low: Any = -np.inf, high: Any = np.inf, *, size: Any = None) -> None:
        super().__init__(size=size, low=low, high=high)

    @cached_property
    def _support(self) -> Support:
        return Reals(*self._arrays)

    def _logpdf(self, x: Array) -> Array:
        low, high = self._arrays
        return np.where(low < high, 0.0, np.nan)

    def _sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        raise InputError("Flat is improper, so it has no draws. Use a proper distribution.")

    def _sample_free(self, rng: "np.random.Generator", hidden: Shape) -> Array:
        return 2 * rng.standard_normal((*self._batch_shape, *hidden))
