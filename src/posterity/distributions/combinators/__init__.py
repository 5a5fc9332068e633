"""Distributions built from others, and the two limiting ones: `Flat` and `Fixed`."""

from posterity.distributions.combinators.fixed import Fixed
from posterity.distributions.combinators.flat import Flat

__all__ = ["Fixed", "Flat"]
