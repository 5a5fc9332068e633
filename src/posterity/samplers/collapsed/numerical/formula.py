"""A recorded distribution, restated as one elementwise formula over its rows.

Indexing, broadcasting and joining are pushed back to the inputs, and a short sum is written out.
What is left shows which elements of a layer each row depends on, and can be computed for any rows.

A step's value is shaped `(*event, rows, nodes, samples)`, where any of the last three may be 1.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import prod
from operator import getitem
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from posterity.arrays import operations
from posterity.arrays.batch import BATCH
from posterity.arrays.hidden import Hidden, frame_of, raw_of
from posterity.arrays.linked import rearrange
from posterity.arrays.weights import split
from posterity.core.errors import NotConjugateError
from posterity.core.types import Array
from posterity.distributions import Distribution
from posterity.distributions.domains import Domain
from posterity.samplers.collapsed.numerical.recording import MAX_STEPS, Recorded, is_elementwise

UNUSED = -1  # the position of an entry that a row does not use

_MAX_TERMS = 16  # a longer sum over a layer's elements is taken to mix its groups
_MAX_POSITIONS = 2**25  # 270 MB
_REDUCTIONS: dict[Any, np.ufunc] = {
    **dict.fromkeys([np.sum, np.mean], np.add),
    **dict.fromkeys([np.max, np.amax], np.maximum),
    **dict.fromkeys([np.min, np.amin], np.minimum),
    np.prod: np.multiply,
    np.any: np.logical_or,
    np.all: np.logical_and,
}


@dataclass(frozen=True, eq=False)
class Input:
    """Entries of a value that does not depend on the layers. Equal positions hold equal values."""

    source: Hidden
    positions: Array  # flat, `(*event, rows or 1)`


@dataclass(frozen=True, eq=False)
class LayerInput:
    name: str
    positions: Array  # flat, `(*event, rows)`


@dataclass(frozen=True, eq=False)
class RowOperation:
    function: Callable[..., Hidden]
    operands: tuple[int, ...]  # the numbers of earlier steps


Step = Input | LayerInput | RowOperation


class Formula:
    """The distribution of each row of an array of `shape`, without the axes of one value.

    Attributes:
        steps: Each after its operands.
        varies: Whether each step depends on the layers.
        arguments: The step for each of the distribution's leaves, with its name and domain.
        weights: The step for the weight of each row, if the data have weights.
    """

    def __init__(
        self, distribution: Distribution, shape: tuple[int, ...], layers: Collection[str]
    ) -> None:
        self._layers, self.shape = frozenset(layers), shape
        self.steps: list[Step] = []
        self.varies: list[bool] = []
        self.weights: int | None = None
        self._known: dict[tuple[Any, ...], tuple[int, Any]] = {}
        self.arguments = list(self._arguments(distribution))
        self.template = _one_row(distribution)
        self._known.clear()

    def add_data(self, data: Hidden) -> int:
        """The step for the value of each row."""
        event = len(self.template.core.event_shape)
        values, weights = split(data, event)
        if weights is not None:
            self.weights = self._constant(weights, self._by_row(self.shape, 0))
        return self._constant(values, self._by_row(data.shape, event))

    def _arguments(self, distribution: Distribution) -> Iterator[tuple[int, str, Domain]]:
        core = distribution.core
        for name, value in core.arguments.items():
            domain = distribution.domains[name]
            yield self._entries(value, self._by_row(value.shape, domain.ndim)), name, domain
        for component in core.components:
            if component.core.event_shape != core.event_shape:
                _refuse(type(distribution).__name__)
            yield from self._arguments(component)

    def _by_row(self, shape: tuple[int, ...], event_ndim: int) -> Array:
        event = shape[len(shape) - event_ndim :]
        spread = np.broadcast_to(_numbers(shape), (*self.shape, *event))
        return np.moveaxis(spread.reshape(prod(self.shape), *event), 0, -1)

    def _add(self, step: Step) -> int:
        if len(self.steps) >= MAX_STEPS:
            _refuse("so long a formula")
        self.steps.append(step)
        operands = step.operands if isinstance(step, RowOperation) else ()
        self.varies.append(isinstance(step, LayerInput) or any(self.varies[i] for i in operands))
        return len(self.steps) - 1

    def _entries(self, value: Any, positions: Array) -> int:
        """The step for some flat `positions` of a value."""
        key = id(value), positions.shape, positions.tobytes()
        if key not in self._known:  # the value is kept, so that no other takes its id
            self._known[key] = self._restate(value, positions), value
        return self._known[key][0]

    def _restate(self, value: Any, positions: Array) -> int:
        if isinstance(value, list | tuple) and frame_of(value).rank:
            value = np.stack(value)
        if not isinstance(value, Recorded):
            return self._constant(raw_of(value), positions)
        if value.parameter in self._layers:
            return self._add(LayerInput(value.parameter, positions))
        if not value.names:
            _refuse("an operation that is not recorded")
        if value.call is not None and (step := self._operation(value, positions)) is not None:
            return step
        if mixed := value.names & self._layers:
            assert value.call is not None
            _refuse(f"{value.call.function.__name__} of {min(mixed)}")
        return self._add(Input(value, shared(_first_equal_product(value)[positions])))

    def _constant(self, raw: Array, positions: Array) -> int:
        if raw.shape[-1] != 1:
            _refuse("an operation that is not recorded")
        first = first_equal(np.asarray(raw).reshape(-1, raw.shape[-2]))
        return self._add(Input(BATCH.wrap(raw), shared(first[positions])))

    def _operation(self, value: Recorded, positions: Array) -> int | None:
        """The step for the result of a call, or None if its entries cannot be traced."""
        assert value.call is not None
        function, args, kwargs = value.call
        if function is getitem and isinstance(args[1], Recorded):
            return self._lookup(args[0], args[1], positions)
        if function is np.where and not frame_of(args[0]).rank:
            mask = np.asarray(args[0])
            return self._moved(lambda parts: np.where(mask, *parts), args[1:], positions)
        if is_elementwise(function):
            return self._elementwise(value, positions)
        if frame_of([*args[1:], *kwargs.values()]).rank == 0:
            if function in operations.JOINS:
                return self._moved(lambda x: function(x, *args[1:], **kwargs), args[0], positions)
            if function in (getitem, *operations.MOVES):
                return self._moved(
                    lambda x: function(x[0], *args[1:], **kwargs), args[:1], positions
                )
        if value.names.isdisjoint(self._layers):
            return None
        if function in _REDUCTIONS:
            return self._reduced(function, positions, *args, **kwargs)
        return self._product(positions, *args) if function in (np.matmul, np.dot) else None

    def _elementwise(self, value: Recorded, positions: Array) -> int:
        assert value.call is not None
        function, args, kwargs = value.call
        given: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])
        arrays = {
            key: x for key, x in given.items() if isinstance(x, Hidden | np.ndarray | list | tuple)
        }
        operands = []
        for x in arrays.values():
            spread = np.broadcast_to(_numbers(raw_of(x).shape[:-2]), value.shape)
            operands.append(self._entries(x, _follow(spread, positions)))
        settings = {key: None if key in arrays else x for key, x in given.items()}
        return self._add(
            RowOperation(partial(_call, function, settings, [*arrays]), tuple(operands))
        )

    def _moved(
        self, function: Callable[[list[Array]], Array], parts: Sequence[Any], positions: Array
    ) -> int:
        """Any function that only moves elements, by seeing where it moves their numbers."""
        parts = list(parts)
        shapes = [raw_of(part).shape[:-2] for part in parts]
        starts = np.cumsum([0, *map(prod, shapes)])
        numbered = [start + _numbers(shape) for start, shape in zip(starts, shapes, strict=False)]
        moved = _follow(np.asarray(function(numbered)), positions)
        which = np.maximum(np.searchsorted(starts, moved, side="right") - 1, 0)
        chosen = None
        for number in np.unique(which):
            own = (which == number) & (moved != UNUSED)
            step = self._entries(parts[number], np.where(own, moved - starts[number], UNUSED))
            if chosen is not None:
                mask = self._constant(np.array([False, True])[:, None, None], 1 * own)
                step = self._add(RowOperation(np.where, (mask, step, chosen)))  # type: ignore[arg-type]
            chosen = step
        assert chosen is not None
        return chosen

    def _lookup(self, table: Recorded, key: Recorded, positions: Array) -> int | None:
        """`table[key]`, where the index depends on parameters."""
        if (table.names | key.names).isdisjoint(self._layers):
            return None
        if len(table) * positions.size > _MAX_POSITIONS:
            _refuse("so large a table")
        width, used = table.size // len(table), positions != UNUSED
        offsets = width * np.arange(len(table)).reshape(-1, *[1] * positions.ndim)
        choices = self._entries(table, np.where(used, offsets + positions % width, UNUSED))
        index = self._entries(key, np.where(used, positions // width, UNUSED))
        return self._add(RowOperation(_pick, (choices, index)))

    def _reduced(
        self, function: Any, positions: Array, a: Any, axis: Any = None, keepdims: bool = False
    ) -> int | None:
        numbers = _numbers(raw_of(a).shape[:-2])
        axes = normalize_axis_tuple(range(numbers.ndim) if axis is None else axis, numbers.ndim)
        count = prod(numbers.shape[i] for i in axes)
        if not 0 < count <= _MAX_TERMS:
            return None
        terms = np.moveaxis(numbers, axes, range(len(axes))).reshape(count, -1)
        operands = tuple(self._entries(a, _follow(term, positions)) for term in terms)
        return self._add(RowOperation(partial(_reduce, function), operands))

    def _product(self, positions: Array, x: Any, y: Any) -> int | None:
        """A product of vectors and matrices. A known matrix counts only where it is not zero."""
        x, y = (value if isinstance(value, Hidden) else np.asarray(value) for value in (x, y))
        if isinstance(x, np.ndarray) and (x.ndim, y.ndim) == (2, 1):
            count = max(np.count_nonzero(x, axis=1).max(), 1)
            if count > _MAX_TERMS or (count == len(y) and y.parameter is not None):
                return None
            columns = np.argsort(x == 0, axis=1, kind="stable")[:, :count]
            weights = np.take_along_axis(x, columns, axis=1)
            terms = weights * y[np.where(weights == 0, columns[:, :1], columns)]
        elif 0 in (x.ndim, y.ndim):
            return self._entries(x * y, positions)
        elif max(x.ndim, y.ndim) <= 2:
            terms = x * y if y.ndim == 1 else x[..., None, :] * y.T
        else:
            return None
        return self._reduced(np.sum, positions, terms, -1)


def first_equal(table: Array) -> Array:
    """For each row of a matrix, the number of the first row that is the same, bit for bit."""
    table = np.ascontiguousarray(table)
    whole_rows = table.view(f"{'u' if table.shape[1] == 1 else 'V'}{table[0].nbytes}")
    _, first, inverse = np.unique(whole_rows[:, 0], return_index=True, return_inverse=True)
    return first[inverse]


def _first_equal_product(value: Recorded) -> Array:
    """For each entry, the first that is proved equal: those of `X @ beta` at equal rows of X."""
    if value.call is not None and value.call.function in (np.matmul, np.dot):
        matrix, vector = value.call.args
        if isinstance(matrix, np.ndarray) and (matrix.ndim, np.ndim(vector)) == (2, 1):
            return first_equal(matrix)
    return np.arange(value.size)


def _one_row(distribution: Distribution) -> Distribution:
    """The family and its options, without a size or a record."""
    core = distribution.core
    arguments = {}
    for name, x in core.arguments.items():
        event = x.shape[x.ndim - distribution.domains[name].ndim :]
        arguments[name] = BATCH.wrap(np.ones((*event, 1, 1)))
    return core.rebuilt(arguments, tuple(map(_one_row, core.components)))


def _numbers(shape: tuple[int, ...]) -> Array:
    return np.arange(prod(shape)).reshape(shape)


def _follow(origins: Array, positions: Array) -> Array:
    return np.where(positions == UNUSED, UNUSED, origins.ravel()[positions])


def shared(positions: Array) -> Array:
    """`positions`, for one row only if all the rows have the same."""
    return positions[..., :1] if (positions == positions[..., :1]).all() else positions


def _call(function: Any, settings: dict[Any, Any], keys: list[Any], *operands: Hidden) -> Any:
    given = settings | dict(zip(keys, operands, strict=True))
    args = [given.pop(key) for key in settings if isinstance(key, int)]
    return function(*args, **given)


def _reduce(function: Any, *terms: Any) -> Any:
    if terms[0].dtype == bool and function in (np.sum, np.mean, np.prod):
        terms = tuple(term.astype(int) for term in terms)
    result = reduce(_REDUCTIONS[function], terms)
    if function in (np.any, np.all):
        return result.astype(bool)
    return result / len(terms) if function is np.mean else result


def _pick(choices: Hidden, index: Hidden) -> Hidden:
    rows = np.asarray(index.raw).astype(np.intp, copy=False)[None]
    picked: Hidden = BATCH.wrap(rearrange(choices.raw, lambda x: np.take_along_axis(x, rows, 0)[0]))
    return picked


def _refuse(what: str) -> NoReturn:
    raise NotConjugateError(f"The groups cannot be proved independent through {what}.")
