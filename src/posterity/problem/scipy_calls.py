"""Letting `scipy.stats.norm.cdf(x)` and its like take a Batch, within a model's own functions.

SciPy converts its arguments to plain arrays, so such a function would be called value by value, and
a probit would round to 1. A batched call therefore runs a copy of the function, in which the names
that lead to SciPy's families lead to stand-ins. SciPy and the user's module are not changed, and
plain calls, with which the result is compared, still run the original.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from posterity.arrays.hidden import Hidden
from posterity.arrays.inverse_links import FOLLOWING
from posterity.arrays.vectorize import PlainCallsOnlyError
from posterity.distributions import as_distribution

_METHODS = {name: name for name in ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")}
_METHODS |= {"pmf": "pdf", "logpmf": "logpdf"}


def with_batched_scipy(value: Any, callers: tuple[FunctionType, ...] = ()) -> Any:
    """`value` itself, unless it leads to one of SciPy's families. Helper functions are followed."""
    if (stats := sys.modules.get("scipy.stats")) is None:
        return value
    if isinstance(value, ModuleType):
        return _StandIn(value) if value.__name__ in ("scipy", "scipy.stats") else value
    if isinstance(value, stats.rv_continuous | stats.rv_discrete | stats.distributions.rv_frozen):
        return _StandIn(value)
    if isinstance(value, MethodType) and value.__name__ in _METHODS:
        owner = with_batched_scipy(value.__self__)
        return getattr(owner, value.__name__) if isinstance(owner, _StandIn) else value
    if isinstance(value, FunctionType) and value not in callers:
        is_users = not callers or value.__globals__ is callers[0].__globals__
        return _rebound(value, (*callers, value)) if is_users else value
    return value


@dataclass(frozen=True)
class _StandIn:
    """For one of SciPy's modules, families or frozen distributions."""

    _original: Any

    def __getattr__(self, name: str) -> Any:
        if isinstance(self._original, ModuleType):
            return with_batched_scipy(getattr(self._original, name))
        return partial(self._evaluate, name) if name in _METHODS else getattr(self._original, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _any_batched(*args, *kwargs.values()):
            return _StandIn(_Unchecked(self._original, args, kwargs))
        return _StandIn(self._original(*args, **kwargs))

    def _evaluate(self, method: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        own = self._original
        if not (isinstance(own, _Unchecked) or _any_batched(x, *args, *kwargs.values())):
            return getattr(own, method)(x, *args, **kwargs)
        frozen = own if hasattr(own, "dist") else _Unchecked(own, args, kwargs)
        return getattr(as_distribution(frozen), _METHODS[method])(x)


@dataclass(frozen=True)
class _Unchecked:
    """All that `as_distribution` reads of a frozen distribution, without SciPy's own checks."""

    dist: Any
    args: tuple[Any, ...]
    kwds: dict[str, Any]


def _any_batched(*values: Any) -> bool:
    batched = any(isinstance(value, Hidden) for value in values)
    if batched and not FOLLOWING.get():  # checkpoints hash SciPy's own results, to the last digit
        raise PlainCallsOnlyError
    return batched


def _rebound(function: FunctionType, callers: tuple[FunctionType, ...]) -> Callable[..., Any]:
    names, cells = function.__globals__, function.__closure__ or ()
    changed = {
        name: new
        for name in names.keys() & _names_in(function.__code__)
        if (new := with_batched_scipy(names[name], callers)) is not names[name]
    }
    closure = tuple(_rebound_cell(cell, callers) for cell in cells)
    if not changed and all(new is old for new, old in zip(closure, cells, strict=True)):
        return function
    copy = FunctionType(function.__code__, names | changed, None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _rebound_cell(cell: CellType, callers: tuple[FunctionType, ...]) -> CellType:
    try:
        old = cell.cell_contents
    except ValueError:  # a variable that is not yet assigned
        return cell
    return cell if (new := with_batched_scipy(old, callers)) is old else CellType(new)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
