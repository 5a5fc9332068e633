"""Probability distributions: families, and ways to build more from them."""

from posterity.distributions.base import Distribution, as_distribution
from posterity.distributions.combinators import Fixed, Flat
from posterity.distributions.multivariate import (
    Categorical,
    Dirichlet,
    DirichletMultinomial,
    InverseWishart,
    Multinomial,
    MultivariateNormal,
    MultivariateStudentT,
    Wishart,
)

__all__ = [
    "Categorical",
    "Dirichlet",
    "DirichletMultinomial",
    "Distribution",
    "Fixed",
    "Flat",
    "InverseWishart",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateStudentT",
    "Wishart",
    "as_distribution",
]
