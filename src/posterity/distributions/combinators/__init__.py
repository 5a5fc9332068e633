"""Distributions built from others, and the two limiting ones: `Flat` and `Fixed`."""

from posterity.distributions.combinators.fixed import Fixed
from posterity.distributions.combinators.flat import Flat
from posterity.distributions.combinators.limited import Censored, Truncated
from posterity.distributions.combinators.mixture import Mixture
from posterity.distributions.combinators.over_draws import MixtureOverDraws

__all__ = ["Censored", "Fixed", "Flat", "Mixture", "MixtureOverDraws", "Truncated"]
