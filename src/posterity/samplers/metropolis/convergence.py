"""What a run must show before its draws are trusted, and why one was not.

The criteria are bulk ESS, tail ESS and rank R-hat (Vehtari, Gelman, Simpson, Carpenter and Bürkner
2021). They look only at the draws, so they serve every kernel.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from posterity.core.limits import blocks
from posterity.core.types import Array
from posterity.numerics.ess import MIN_CHAIN_LENGTH, cautious_diagnostics, rank_diagnostics

BULK_SHARE, TAIL_SHARE = 1 / 4, 1 / 8  # of the draws: the effective sample sizes promised
# How far our estimates may be from ArviZ's, which are the ones promised.
_ESS_MARGIN, _RHAT_MARGIN = 1.06, 0.9
# Fewer draws than this would exceed the usual limit on R-hat by chance alone.
_RHAT_LIMIT, _LENIENT_RHAT_LIMIT, _MANY_DRAWS = 1.01, 1.05, 10_000
# The share of the evidence that one proposal may carry; in a short run, so many draws' worth.
_MAX_WEIGHT_SHARE, _MAX_WEIGHT_IN_DRAWS = 0.003, 30
_MAX_HELD_SHARE = 0.0015  # of the draws; by chance a point can be held for many times its weight
# A point held for this many draws may not by then have added this share to a variance.
_STUCK, _MAX_HELD_VARIANCE, _SPREAD_DRAWS = 6, 0.03, 2000


def rhat_limit(draws: int) -> float:
    return _RHAT_LIMIT if draws >= _MANY_DRAWS else _LENIENT_RHAT_LIMIT


class Cause(Enum):
    NO_DENSITY = auto()
    IMPROPER = auto()
    UNRESOLVED = auto()
    NOT_A_NUMBER = auto()
    ROUNDING = auto()
    TOO_MANY_MODES = auto()
    OVER_BUDGET = auto()
    POOR_MIXING = auto()
    DIVERGENT = auto()
    SEPARATE_MODES = auto()
    UNREACHED = auto()
    NEEDS_GRADIENTS = auto()  # never shown: the data set is handed to the Hamiltonian kernel


@dataclass(frozen=True)
class Refusal:
    """Why one data set's draws cannot be trusted."""

    cause: Cause
    coordinate: int = 0  # the one to blame; for POOR_MIXING, the monitored quantity
    point: Array | None = None  # where the density was not a number, or was changed by rounding


def criteria_ratio(x: Array, chains: int) -> Array:
    """By what factor each series `(..., draws)` misses the criteria; at most 1 if it does not."""
    draws = x.shape[-1]
    if draws < MIN_CHAIN_LENGTH * chains:
        return np.zeros(x.shape[:-1])  # too short for any diagnostic to mean anything
    rhat_room = (rhat_limit(draws) - 1) * _RHAT_MARGIN

    def ratio(bulk: Array, tail: Array, rhat: Array) -> Array:
        size = np.minimum(bulk / BULK_SHARE, tail / TAIL_SHARE) / _ESS_MARGIN
        return np.asarray(np.maximum(draws / size, (rhat - 1) / rhat_room))

    result = ratio(*cautious_diagnostics(x, chains))
    doubtful = np.argwhere(~(result <= 1))
    for block in blocks(len(doubtful), draws):
        index = tuple(doubtful[block].T)
        result[index] = ratio(*rank_diagnostics(x[index].reshape(-1, chains, draws // chains)))
    return np.nan_to_num(result, nan=np.inf, posinf=np.inf)


def moves_ratio(accepted: Array, draws: int) -> Array:
    """The same for the number of moves. The diagnostics overlook chains that never move."""
    return BULK_SHARE * draws / accepted


def weight_ratio(largest_share: Array, draws: int) -> Array:
    """The same for the largest importance weight, which they overlook if it comes late in a run."""
    return largest_share / max(_MAX_WEIGHT_SHARE, _MAX_WEIGHT_IN_DRAWS / draws)


def holding_ratio(z: Array, log_weight: Array) -> Array:
    """2 for the sets in which a chain held one point for long enough to distort a tail, else 0.

    The farther out a point of the draws `z` is, the sooner it distorts a variance.
    """
    draws = log_weight.shape[1]
    lag = max(_MAX_WEIGHT_IN_DRAWS, int(_MAX_HELD_SHARE * draws))
    distorted = (log_weight[:, lag:] == log_weight[:, :-lag]).any(axis=1)
    sets, places = np.nonzero(log_weight[:, _STUCK:] == log_weight[:, :-_STUCK])
    if sets.size:
        some = z[..., :: max(draws // _SPREAD_DRAWS, 1)]
        squares = (z[:, sets, places] - some.mean(axis=-1)[:, sets]) ** 2 / some.var(axis=-1)[
            :, sets
        ]
        distorted[sets[squares.max(axis=0) * _STUCK > _MAX_HELD_VARIANCE * draws]] = True
    return 2.0 * distorted
