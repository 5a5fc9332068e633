"""The values that a family's parameters may take, declared once for checks and for tests."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from posterity.arrays.hidden import PLAIN, Each, Hidden
from posterity.arrays.inverse_links import exponent_of
from posterity.arrays.lifting import lift, require
from posterity.core.types import Array
from posterity.distributions.float_limits import HUGE


@dataclass(frozen=True)
class Domain:
    """A set of valid values, each with `ndim` axes (0 for a number, 1 for a vector)."""

    description: str
    test: Callable[[Any], Array]  # raw values to a mask that broadcasts with them
    ndim: int = 0

    def admit(self, value: Any, name: str) -> Hidden:
        """`value` as floats with hidden axes.

        An invalid value is an error, unless a sampler proposed it: then it becomes NaN.
        """
        is_number = type(value) in (int, float) and abs(value) < HUGE
        if is_number and self.ndim == 0 and self.test(float(value)):
            return Each(np.array(float(value), ndmin=2), PLAIN)
        lifted = lift(value, name)
        if lifted.dtype.kind != "f":
            lifted = lifted.astype(float)
        if self is REAL and lifted.frame.tentative:
            return lifted
        return keep_valid(self.test(lifted.raw), lifted, name, f"must be {self.description}")


def keep_valid(ok: Array, value: Hidden, name: str, complaint: str) -> Hidden:
    """`value` where the raw mask `ok` holds; elsewhere NaN for proposals, or else an error."""
    if value.frame.records or ok.all():  # a gradient is wanted only where values are valid
        return value
    if not value.frame.tentative:
        require(ok, value, name, complaint)
    # Through np.where, so that a symbolic stand-in keeps its form.
    kept = cast(Hidden, np.where(value.frame.wrap(ok), value, np.nan))
    if exponent_of(value._form) is not None:
        kept._form = value._form
    return kept


def is_whole(x: Array) -> Array:
    """The test of `WHOLE`. Checkpoints hash its name."""
    return np.asarray((np.floor(x) == x) & np.isfinite(x))


REAL = Domain("finite", np.isfinite)
LIMIT = Domain("a number or infinite", lambda x: x == x)
LOGARITHM = Domain("finite or -inf", lambda x: x < np.inf)
POSITIVE = Domain("positive and finite", lambda x: (x > 0) & (x < np.inf))
NON_NEGATIVE = Domain("finite and not negative", lambda x: (x >= 0) & (x < np.inf))
PROBABILITY = Domain("a probability, from 0 to 1", lambda x: (x >= 0) & (x <= 1))
NONZERO_PROBABILITY = Domain("above 0 and at most 1", lambda x: (x > 0) & (x <= 1))
WHOLE = Domain("a whole number", is_whole)
INDICATOR = Domain("true or false (1 or 0)", lambda x: (x == 0) | (x == 1))
COUNT = Domain("a whole number from 0", lambda x: is_whole(x) & (x >= 0))
