"""Summaries of a layer that was integrated out, without holding all its draws.

Means, spreads and tail probabilities are averages of exact conditional ones. When a layer is large
its hyperparameters are well known, so that a few of their draws do as well as all.
"""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from math import prod

import numpy as np

from posterity.core.limits import blocks, require_memory
from posterity.core.linked import Array
from posterity.core.threads import map_blocks
from posterity.distributions import Distribution
from posterity.samplers.conjugate.draws import ExactDraws
from posterity.summaries import intervals
from posterity.summaries.tables import COLUMNS

_PILOT = 32
_MARGIN = 4  # thinning may add this fraction of the variance of a plain mean of all the draws
_HELD = 2**22  # the most draws in memory at once


class Layer:
    """Args:
    posterior_at: The conditional posterior at some positions among the hyperparameters' draws.
    shape: The raw shape of all the layer's draws.
    """

    def __init__(self, posterior_at: Callable[[Array], Distribution], shape: tuple[int, ...]):
        self._posterior_at, self._shape = posterior_at, shape
        self._rows, self._count = prod(shape[:-1]), shape[-1]

    def conditionals(self) -> Distribution:
        """The posterior at each of enough draws, along the samples axis."""
        require_memory(4 * self._rows * self._needed, "This marginal", "Use its draws, by element")
        return self._posterior_at(self._picks(self._needed))

    def summary(self, name: str, draws: ExactDraws, prob: float, ess: Array) -> Mapping[str, Array]:
        """`ess` is the least among the hyperparameters, for each data set."""
        count = min(max(self._needed, _HELD // self._rows), self._count)
        mean, between, within, _ = self._moments(count)
        ends = np.empty((5, prod(self._shape[:-2]), self._shape[-2], 1))

        def measure(drawn: Array, first: int, rows: slice) -> None:
            ordered = np.sort(drawn[rows], axis=-1)
            tails, shortest = (
                intervals.equal_tails(ordered, prob),
                intervals.shortest(ordered, prob),
            )
            median = intervals.quantile(ordered, np.array(0.5))
            ends[:, first + rows.start : first + rows.stop] = median, *tails, *shortest

        per_element = prod(self._shape[-2:])
        for part in blocks(ends.shape[1], per_element, _HELD):
            drawn = np.asarray(draws.elements(name, np.arange(part.start, part.stop)))
            map_blocks(partial(measure, drawn, part.start), blocks(len(drawn), per_element))
        error = np.sqrt(between / np.minimum(ess[:, None], count))
        columns = (mean, np.sqrt(between + within), *ends.reshape(5, *self._shape[:-1], 1), error)
        return dict(zip(COLUMNS, columns, strict=True))

    @cached_property
    def _needed(self) -> int:
        """How many draws to average over, from the share of the variation that they explain."""
        _, between, within, wobble = self._moments(min(2 * _PILOT, self._count))
        share = np.nan_to_num(between / (between + within) + wobble, nan=0, posinf=1).max()
        return min(max(int(_MARGIN * share * self._count), _PILOT), self._count)

    def _picks(self, count: int) -> Array:
        return np.arange(count) * self._count // count

    def _moments(self, count: int) -> tuple[Array, Array, Array, Array]:
        """The mean and variance of the conditional means; the mean of the conditional variances,
        and the relative variance of their roots."""
        picks, sums, first = self._picks(count), np.zeros((4, *self._shape[:-1], 1)), None
        for block in blocks(count, self._rows, _HELD // 8):
            posterior = self._posterior_at(picks[block])
            mean, var = np.asarray(posterior._mean()), np.asarray(posterior._var())
            first = np.nan_to_num(mean[..., :1], posinf=0, neginf=0) if first is None else first
            for total, term in zip(
                sums, (mean - first, (mean - first) ** 2, var, np.sqrt(var)), strict=True
            ):
                total += term.mean(axis=-1, keepdims=True) * (len(picks[block]) / count)
        gap, square, within, root = sums
        between = np.where(np.isinf(gap), np.inf, np.maximum(square - gap**2, 0))
        return first + gap, between, within, 1 - root**2 / within
