"""Probability distributions: families, and ways to build more from them."""

from posterity.distributions.base import Distribution, as_distribution

__all__ = ["Distribution", "as_distribution"]
