"""Recording the operations that a model's functions apply to its parameters.

A `Recorded` value is a Batch of no values at all, so that nothing learnt from it can depend on a
value. It remembers the call that made it.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import getitem
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from posterity.arrays.batch import BATCH, Batch, BatchFrame
from posterity.arrays.hidden import Hidden, by_element, take_sets
from posterity.arrays.operations import ELEMENTWISE
from posterity.core.errors import InputTypeError, NotConjugateError
from posterity.core.types import Array
from posterity.distributions import Distribution
from posterity.problem import Problem
from posterity.problem.definition import Statement

MAX_STEPS = 400  # far more than a formula that is written out has; a recursion over rows has more


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True, eq=False)
class RecordingFrame(BatchFrame):
    """`faults` lists why the record is incomplete, even if the function caught the error."""

    faults: list[str] = field(default_factory=list)

    rank: ClassVar[int] = 3

    def wrap(self, raw: Array) -> "Recorded":
        return Recorded(raw, self)


class Recorded(Batch):
    """A parameter, or the result of a `call` on the parameters `names`; else of unknown origin."""

    frame: RecordingFrame
    parameter: str | None = None
    call: Call | None = None
    names: frozenset[str] = frozenset()
    depth = 0

    def _fault(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.frame.faults.append("looks at a parameter's value")
        raise InputTypeError("A parameter cannot be turned into one number or array.")

    __array__ = __float__ = __int__ = __index__ = __bool__ = _fault

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        result = super().__array_ufunc__(ufunc, method, *inputs, **kwargs)
        kwargs.pop("out", None)
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self._made_by_(result, function, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        return self._made_by_(result, function, args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self._made_by_(super().__getitem__(key), getitem, (self, key), {})

    def astype(self, dtype: Any) -> Any:
        return self._made_by_(super().astype(dtype), as_type, (self, dtype), {})

    def _made_by_(self, result: Any, function: Any, args: Any, kwargs: Any) -> Any:
        if isinstance(result, Recorded):
            operands = list(_recorded_in([*args, *kwargs.values()]))
            result.depth = 1 + max(x.depth for x in operands)
            if result.depth > MAX_STEPS // 4:
                self.frame.faults.append("has too long a chain of operations")
                raise InputTypeError("The record is too long.")
            if all(x.names for x in operands):
                result.names = frozenset().union(*(x.names for x in operands))
                result.call = Call(function, _mapped(_copied, args), _mapped(_copied, kwargs))
        return result


def as_type(value: Hidden, dtype: Any) -> Hidden:
    return value.astype(dtype)


def is_elementwise(function: Any) -> bool:
    is_ufunc = isinstance(function, np.ufunc) and function.signature is None
    return is_ufunc or function in (np.where, as_type, by_element, *ELEMENTWISE)


def record(
    problem: Problem, statement: Statement, known: Mapping[str, Hidden]
) -> dict[str, Distribution]:
    """What a likelihood or a prior's function returns for recorded parameters."""
    frame, values = RecordingFrame(), {}
    for name, parameter in problem.parameters.items():
        value = frame.wrap(np.empty((*parameter.shape, 1, 0), int if parameter.integer else float))
        value.parameter, value.names = name, frozenset([name])
        values[name] = value
    function = problem._functions[statement]
    try:
        result = function.accept(statement.function(**problem.arguments(statement, known, values)))
    except Exception:  # a real fault will recur, and be reported, in an ordinary call
        frame.faults.append("cannot be called for many values at once")
    if frame.faults or not function.vectorized:
        fault = (*frame.faults, "cannot be called for many values at once")[0]
        raise NotConjugateError(f"{statement.title} {fault}, so its structure cannot be proved.")
    return dict(result)


class Recomputation:
    """Recorded values, computed at raw `values` of the parameters for the data sets `sets`."""

    def __init__(self, values: Mapping[str, Array], sets: Array | None) -> None:
        self._values, self._sets = values, sets
        self._done: dict[int, Hidden] = {}

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, Recorded):
            is_hidden = isinstance(value, Hidden)
            return BATCH.wrap(take_sets(value.raw, self._sets)) if is_hidden else value
        if id(value) not in self._done:
            self._done[id(value)] = self._computed(value)
        return self._done[id(value)]

    def _computed(self, value: Recorded) -> Any:
        if value.parameter is not None:
            given = BATCH.wrap(self._values[value.parameter])
            return given if given.dtype == value.dtype else given.astype(value.dtype)
        assert value.call is not None
        function, args, kwargs = value.call
        return function(*_mapped(self, args), **_mapped(self, kwargs))


def _recorded_in(value: Any) -> Iterator[Recorded]:
    if isinstance(value, Recorded):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _recorded_in(item)


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` of every item in nested lists, tuples and dicts."""
    if isinstance(value, dict):
        return {key: _mapped(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_mapped(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value)


def _copied(value: Any) -> Any:
    """An array may be one that the user goes on to edit."""
    is_array = not isinstance(value, Hidden | np.generic | type) and hasattr(value, "__array__")
    return np.array(value) if is_array else value
