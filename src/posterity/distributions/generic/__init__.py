"""Numerical defaults for the hooks of a distribution of single numbers."""

from posterity.distributions.generic.line import Line, landmarks
from posterity.distributions.generic.moments import mean_and_var, mode
from posterity.distributions.generic.quantiles import inverse_tail, whole_values
from posterity.distributions.generic.regions import densest_set
from posterity.distributions.generic.shortest import complete_interval, shortest_interval
from posterity.distributions.generic.table import Table

__all__ = [
    "Line",
    "Table",
    "complete_interval",
    "densest_set",
    "inverse_tail",
    "landmarks",
    "mean_and_var",
    "mode",
    "shortest_interval",
    "whole_values",
]
