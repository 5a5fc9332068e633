"""Scoring repeated rows once: the distinct rows, weighted by how often each occurs.

The likelihood is recorded twice, for all the rows and for the distinct ones. If the two records
apply the same operations row by row, to constants that agree, then each row has the distribution
of its distinct row at every value of the parameters. Otherwise nothing is merged.
"""

from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from operator import getitem
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from posterity.arrays import operations
from posterity.arrays.hidden import Hidden, raw_of
from posterity.arrays.weights import Weighted, split, with_weights
from posterity.core.errors import InputError
from posterity.core.types import Array
from posterity.distributions import Distribution
from posterity.numerics.rows import distinct_rows
from posterity.problem import Experiment, Problem
from posterity.problem.rows import close
from posterity.problem.weighting import log_likelihood_of
from posterity.samplers.collapsed.numerical.recording import Recorded, is_elementwise, record

_MIN_ROWS = 1000  # with fewer, a fit's time goes on calls and not on rows
_MOST_DISTINCT = 0.1  # share of the rows: a weighted row costs two to ten times a plain one
_MAX_COLUMNS = 200  # wider rows seldom repeat, and are slow to compare
_COMPARED_BY_VALUE = (int, float, str, slice, np.generic, np.dtype)


class _Match(Enum):
    """How a value for all the rows relates to the same value for the distinct ones."""

    EQUAL = "it is the same"
    BY_ROW = "each entry along its first axis is that of the row's distinct row"
    NEITHER = "nothing is proved"


def without_repeats(problem: Problem) -> Problem:
    """A problem with the same likelihood, in fewer rows if that can be proved."""
    if problem.n_observations < _MIN_ROWS or not problem.vectorized:
        return problem
    experiments = list(problem.experiments)
    with np.errstate(all="ignore"), suppress(InputError):
        for number, experiment in enumerate(experiments):
            for length in sorted({len(x) for x in experiment.data.values() if x.shape}):
                experiments[number] = _merged(problem, experiments[number], length)
        if any(ours is not old for ours, old in zip(experiments, problem.experiments, strict=True)):
            fewer = Problem(
                problem.definition, problem.known, experiments, position=problem.position
            )
            # A family of the user's could keep more than its arguments, which no record shows.
            if fewer.vectorized and close(_at_probe(fewer), _at_probe(problem)).all():
                return fewer
    return problem


def _at_probe(problem: Problem) -> Array:
    """The log likelihood there."""
    terms = (
        log_likelihood_of(made[source], data, weights)
        for experiment, made in zip(problem.experiments, problem.probed_likelihoods, strict=True)
        for source, data, weights in experiment.observed(made)
    )
    return sum(terms, np.zeros((1, 1)))


def _merged(problem: Problem, experiment: Experiment, length: int) -> Experiment:
    """The experiment with its inputs of this `length` cut to their distinct rows, or as it is."""
    statement = problem.definition.likelihood
    data = {source: x for source, x in experiment.data.items() if x.shape[:1] == (length,)}
    known = {
        name: x
        for name, x in experiment.known.items()
        if name in statement.names and x.shape[:1] == (length,)
    }
    raws = [split(x)[0] for x in (*data.values(), *known.values())]
    if length < _MIN_ROWS or not 0 < sum(raw.size for raw in raws) <= _MAX_COLUMNS * length:
        return experiment
    found = distinct_rows([column for raw in raws for column in raw.reshape(length, -1).T])
    if found is None or len(found[0]) > _MOST_DISTINCT * length:
        return experiment
    rows, kinds = found
    fewer = Experiment.of(
        {**experiment.known, **{name: x[rows] for name, x in known.items()}},
        {**experiment.data, **{s: _tallied(x, rows, kinds) for s, x in data.items()}},
    )
    whole, part = (record(problem, statement, x.known) for x in (experiment, fewer))
    proof = _RowProof(kinds, len(rows))
    holds = all(
        source in part and proof.holds(whole[source], part[source], x.ndim, source in data)
        for source, x in experiment.data.items()
    )
    return fewer if holds else experiment


def _tallied(data: Hidden, rows: Array, kinds: Array) -> Weighted:
    """The distinct rows of data, each with the total weight of its copies."""
    data = with_weights(data)
    weights = data.weights.raw
    totals = [np.bincount(kinds, column) for column in weights.reshape(len(kinds), -1).T]
    raw = np.stack(totals, axis=-1).reshape(len(rows), *weights.shape[1:])
    return Weighted(data.data[rows], data.frame.wrap(raw))


class _RowProof:
    """Compares two records, where `kinds` gives each row's place among `count` distinct ones."""

    def __init__(self, kinds: Array, count: int) -> None:
        self._kinds, self._lengths = kinds, ((len(kinds),), (count,))
        self._done: dict[tuple[int, int], _Match] = {}

    def holds(self, whole: Distribution, part: Distribution, ndim: int, merged: bool) -> bool:
        """Whether the two agree as distributions of data with `ndim` axes, `merged` or not."""
        ours, theirs = whole.core, part.core
        batch = ndim - len(ours.event_shape)
        forms = [
            (type(x.distribution), [*x.arguments], x.event_shape, len(x.components))
            for x in (ours, theirs)
        ]
        if forms[0] != forms[1] or (merged and not batch):
            return False
        for name, x in ours.arguments.items():
            match = self._match(x, theirs.arguments[name])
            by_row = merged and x.ndim - whole.domains[name].ndim == batch
            if match is not _Match.EQUAL and not (match is _Match.BY_ROW and by_row):
                return False
        return self._match(ours.options, theirs.options) is _Match.EQUAL and all(
            x.core.event_shape == ours.event_shape and self.holds(x, y, ndim, merged)
            for x, y in zip(ours.components, theirs.components, strict=True)
        )

    def _match(self, whole: Any, part: Any) -> _Match:
        if isinstance(whole, Recorded) and isinstance(part, Recorded):
            if (key := (id(whole), id(part))) not in self._done:
                self._done[key] = self._match_calls(whole, part)
            return self._done[key]
        if isinstance(whole, Recorded) or type(whole) is not type(part):
            return _Match.NEITHER
        if isinstance(whole, Hidden | np.ndarray):
            return self._match_constants(raw_of(whole), raw_of(part))
        if isinstance(whole, Mapping):
            return self._match([*whole.items()], [*part.items()])
        if isinstance(whole, list | tuple):
            alike = len(whole) == len(part) and {*map(self._match, whole, part)} <= {_Match.EQUAL}
        else:
            alike = whole is part or (isinstance(whole, _COMPARED_BY_VALUE) and whole == part)
        return _Match.EQUAL if alike else _Match.NEITHER

    def _match_constants(self, whole: Array, part: Array) -> _Match:
        if whole.dtype != part.dtype or 0 in (whole.shape[-1], part.shape[-1]):
            return _Match.NEITHER
        if whole.ndim > 2 and (whole.shape[:1], part.shape[:1]) == self._lengths:
            stretched = np.take(part, self._kinds, axis=0)
            return _Match.BY_ROW if np.array_equal(whole, stretched) else _Match.NEITHER
        return _Match.EQUAL if np.array_equal(whole, part) else _Match.NEITHER

    def _match_calls(self, whole: Recorded, part: Recorded) -> _Match:
        if whole.call is None or part.call is None:
            is_parameter = whole.parameter is not None and whole.parameter == part.parameter
            return _Match.EQUAL if is_parameter else _Match.NEITHER
        (function, args, kwargs), (other, others, keywords) = whole.call, part.call
        if function != other or self._match(kwargs, keywords) is not _Match.EQUAL:
            return _Match.NEITHER
        if self._match(args, others) is _Match.EQUAL:
            return _Match.EQUAL
        ours, theirs = _operands(function, args), _operands(function, others)
        if len(ours) != len(theirs) or (whole.shape[:1], part.shape[:1]) != self._lengths:
            return _Match.NEITHER
        matches = list(map(self._match, ours, theirs))
        by_row = [match is _Match.BY_ROW for match in matches]
        keeps = _Match.NEITHER not in matches and _keeps_rows(whole, ours, by_row)
        return _Match.BY_ROW if keeps else _Match.NEITHER


def _operands(function: Any, args: tuple[Any, ...]) -> list[Any]:
    """The arguments of a call, with the parts of an index or of a join each on its own."""
    if function is getitem and isinstance(args[1], tuple):
        return [args[0], *args[1]]
    return [*args[0], *args[1:]] if function in operations.JOINS else list(args)


def _keeps_rows(result: Recorded, operands: list[Any], by_row: list[bool]) -> bool:
    """Whether each row of a result comes from that row alone of the operands that have rows."""
    assert result.call is not None
    function, args, kwargs = result.call
    ndims = [_ndim(x) for x in operands]
    with_rows = {ndim for ndim, has_rows in zip(ndims, by_row, strict=True) if has_rows}
    if is_elementwise(function):
        return with_rows == {result.ndim}
    if function in (np.matmul, np.dot):
        return by_row == [True, False] and ndims[0] == 2 and ndims[1] <= 2
    if function is getitem and by_row[0]:  # as in x[:, 0]
        first, *rest = operands[1:]
        return isinstance(first, slice) and first == slice(None) and not any(map(_ndim, rest))
    if function is getitem:  # as in theta[group]
        integers = all(raw_of(x).dtype.kind in "iu" for x in operands[1:] if _ndim(x))
        return by_row[1] and integers and with_rows == {max(ndims[1:])}
    axis = kwargs.get("axis", args[1] if len(args) > 1 else None)
    if function in (np.stack, np.concatenate):
        return with_rows == {*ndims[: len(args[0])]} and (axis or 0) % result.ndim > 0
    if function in operations.REDUCTIONS and axis is not None:
        return not any(by_row[1:]) and 0 not in normalize_axis_tuple(axis, ndims[0])
    return False


def _ndim(operand: Any) -> int:
    is_array = isinstance(operand, Hidden | np.ndarray | list | tuple)
    return raw_of(operand).ndim - 2 if is_array else 0
