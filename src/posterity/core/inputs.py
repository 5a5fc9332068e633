"""Turning what users hold into clean arrays, or into an error that says what is wrong and where."""

import sys
from collections.abc import Mapping
from numbers import Number, Real
from typing import Any, cast

import numpy as np

from posterity.core.errors import DomainError, InputError, InputTypeError
from posterity.core.hidden import PLAIN, Each, Frame, Hidden, frame_of
from posterity.core.linked import Array
from posterity.core.sets import Sets, first_difference, place

_NUMBERS = (int, float, np.int64, np.float64)


def each(values: Any) -> Each:
    """Mark the first axis of an array as separate data sets.

    Use it for data, known values and the parameters of priors. A pandas index, or the first
    coordinate of an xarray object, labels the data sets.

    Examples:
        >>> model = po.Model(lambda theta, n: po.Binomial(n, theta), theta=po.Beta(1, 1))
        >>> model.fit(po.each([1, 4, 7]), n=8).marginal("theta").mean()
        array([0.2, 0.5, 0.8])
    """
    if isinstance(values, Each):
        return values
    array = _to_numbers(values, "the argument of po.each")
    if array.ndim == 0 or len(array) == 0:
        raise InputError("po.each needs an array with one or more data sets along its first axis.")
    labels = _labels(values)
    sets = Sets(range(len(array))) if labels is None else Sets(labels, named=True)
    return Each(np.ascontiguousarray(np.moveaxis(array, 0, -1))[..., None], Frame(sets))


def lift(value: Any, name: str, *, finite: bool = False) -> Hidden:
    """A private copy of a user's value, with hidden axes. Missing entries are refused."""
    if type(value) in _NUMBERS and abs(value) < 2**63:  # false for NaN and infinity
        return Each(np.array(value, ndmin=2), PLAIN)
    lifted: Hidden
    if isinstance(value, Hidden):
        lifted = value
    elif frame_of(value) is not PLAIN:
        lifted = cast(Hidden, np.stack([lift(item, name) for item in value]))
    else:
        lifted = Each(_to_numbers(value, name)[..., None, None], PLAIN)
    if lifted.dtype.kind == "f" and not lifted.frame.tentative:
        require(~np.isnan(lifted.raw), lifted, name, "is missing. Drop or fill missing entries")
        if finite:
            require(np.isfinite(lifted.raw), lifted, name, "must be finite")
    return lifted


def require(ok: Any, value: Hidden, name: str, complaint: str) -> None:
    """Raise at the first place where the raw mask `ok` is false: "name[2] = -1 <complaint>."."""
    if ok is True or ok.all():
        return
    failed, raw = np.broadcast_arrays(~ok, np.asarray(value.raw))
    where = np.unravel_index(np.argmax(failed), failed.shape)
    count = np.count_nonzero(failed)
    others = f" {count - 1} more like it follow." if count > 1 else ""
    shown = f"{name}{_subscript(where[:-2])} = {raw[where]:.15g}"
    raise DomainError(f"{shown}{place(value.frame.sets, where[-2])} {complaint}.{others}")


def require_aligned(values: Mapping[str, Any]) -> None:
    """Refuse pandas or xarray inputs of one length whose indexes disagree."""
    seen: dict[int, tuple[str, Any]] = {}
    for name, value in values.items():
        if type(value) not in _NUMBERS and (index := _index(value)) is not None:
            first, expected = seen.setdefault(len(index), (name, index))
            if not index.equals(expected):
                raise InputError(
                    f"The indexes of {first} and {name} disagree"
                    f"{first_difference(expected, index)}. Align them with .reindex(), "
                    "or pass .to_numpy() to match them by position."
                )


def as_probability(prob: Any, name: str = "prob") -> float:
    """One number strictly between 0 and 1, such as the mass of an interval."""
    value = as_number(prob, name)
    if not 0 < value < 1:
        hint = f" For {value:g}%, write {value / 100:g}." if 1 < value < 100 else ""
        raise InputError(f"{name} must lie between 0 and 1, not {value:g}.{hint}")
    return value


def as_count(count: Any, name: str, minimum: int = 1) -> int:
    value = as_number(count, name)
    if not (value >= minimum and value.is_integer()):
        raise InputError(f"{name} must be a whole number from {minimum}, not {count!r}.")
    return int(value)


def as_shape(size: Any, name: str) -> tuple[int, ...]:
    lengths = size if isinstance(size, tuple | list) else [size]
    return tuple(as_count(length, name, minimum=0) for length in lengths)


def as_number(value: Any, name: str) -> float:
    if type(value) is float:
        return value
    array = _to_numbers(value, name)
    if array.ndim:
        raise InputTypeError(f"{name} must be one number, not an array of shape {array.shape}.")
    return float(array)


def _index(value: Any) -> Any:
    """The pandas Index along the first axis of a pandas or xarray object, else None."""
    if hasattr(value, "iloc"):
        return value.index
    if getattr(value, "dims", None):
        return value.indexes.get(value.dims[0])
    return None


def _labels(value: Any) -> Any:
    index = _index(value)
    return None if index is None else index.copy()


def _to_numbers(value: Any, name: str) -> Array:
    """A copy as bool, int64 or float64, with NaN for every kind of missing entry."""
    if isinstance(value, Hidden):
        raise InputTypeError(f"{name} must be plain numbers, not {type(value).__name__}.")
    if "numpy.ma" in sys.modules:
        value = _unmask(value)
    try:
        array = np.array(value)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length. Make it rectangular.") from None
    if array.dtype.kind in "mM":
        raise InputTypeError(f"{name} holds dates or durations. Give numbers, in a unit of time.")
    if array.dtype.kind not in "biuf":
        array = _from_objects(np.array(value, dtype=object), name)
    if array.dtype.kind == "f" or (array.dtype == np.uint64 and (array >= 2**63).any()):
        return array.astype(np.float64, copy=False)
    return array if array.dtype == bool else array.astype(np.int64, copy=False)


def _unmask(value: Any) -> Any:
    if isinstance(value, list | tuple) and any(np.ma.isMaskedArray(item) for item in value):
        return [_unmask(item) for item in value]
    return value.astype(float).filled(np.nan) if np.ma.is_masked(value) else value


def _from_objects(objects: Array, name: str) -> Array:
    missing = getattr(sys.modules.get("pandas"), "NA", None)
    numbers: list[Any] = []
    for where, item in np.ndenumerate(objects):
        if item is None or item is missing:
            numbers.append(np.nan)
        elif isinstance(item, bool | np.bool_ | np.integer) or (
            isinstance(item, int) and abs(item) < 2**63
        ):
            numbers.append(item)
        elif isinstance(item, Real) or (isinstance(item, Number) and not isinstance(item, complex)):
            numbers.append(float(item))  # type: ignore[arg-type]
        else:
            kind = "text" if isinstance(item, str | bytes) else f"a {type(item).__name__}"
            raise InputTypeError(
                f"{name}{_subscript(where)} is {kind} ({item!r:.60}), not a number. "
                "Convert it to a number or an array of numbers."
            )
    return np.array(numbers).reshape(objects.shape)


def element_names(name: object, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """The index of each element of an array, by a name such as "beta[0, 1]"."""
    return {f"{name}{_subscript(where)}": where for where in np.ndindex(shape)}


def _subscript(where: tuple[Any, ...]) -> str:
    return f"[{', '.join(str(i) for i in where)}]" if where else ""
