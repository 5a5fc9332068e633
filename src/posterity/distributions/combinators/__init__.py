"""Distributions built from others, and the two limiting ones: `Flat` and `Fixed`."""

from posterity.distributions.combinators.censored import Censored
from posterity.distributions.combinators.fixed import Fixed
from posterity.distributions.combinators.flat import Flat
from posterity.distributions.combinators.mixture import Mixture
from posterity.distributions.combinators.over_draws import MixtureOverDraws
from posterity.distributions.combinators.truncated import Truncated

__all__ = ["Censored", "Fixed", "Flat", "Mixture", "MixtureOverDraws", "Truncated"]
