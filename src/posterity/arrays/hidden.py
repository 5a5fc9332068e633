"""Arrays with hidden axes, which let code written for one value work on thousands.

A `Hidden` stores `raw`, shaped `(*shape, sets, samples)`, and acts as an array of `shape`. The
hidden axes come last so that visible axes broadcast as usual and NumPy's inner loop is the long
one. Either hidden axis has length 1 when the value does not vary along it.

Its `Frame` says what the hidden axes mean, and so which type results have.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, ClassVar, NoReturn, Self, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from posterity.arrays import operations
from posterity.arrays.inverse_links import LinearFractional, follow
from posterity.arrays.labels import Axes
from posterity.arrays.linked import rearrange
from posterity.arrays.sets import Sets, join_sets
from posterity.core.errors import InputError, InputTypeError, PosterityError
from posterity.core.inputs import ManyValued
from posterity.core.types import Array

_BAD_ARGUMENTS = (TypeError, ValueError, IndexError)


@dataclass(frozen=True, eq=False)
class Frame:
    """Plain values or, with `sets`, one plain value for each data set."""

    sets: Sets | None = None

    rank: ClassVar[int] = 0  # where frames meet, the higher rank gives the result its type
    tentative: ClassVar[bool] = False  # proposed values, of which some may be invalid
    records: ClassVar[bool] = False  # its values must see every operation, for a gradient

    @property
    def n_sets(self) -> int:
        return 1 if self.sets is None else len(self.sets)

    def wrap(self, raw: Array) -> Any:
        """`raw` as a Hidden in this frame."""
        return Each(raw, self)

    def result(self, raw: Array) -> Any:
        """`raw` as users receive it: here a number or an array, led by the axis of data sets."""
        values = np.asarray(raw)[..., 0]
        if self.sets is None:
            return values[..., 0].copy() if values.ndim > 1 else values.item()
        values = np.broadcast_to(values, (*values.shape[:-1], len(self.sets)))
        return np.moveaxis(values, -1, 0).copy()

    def absorb(self, other: "Frame") -> "Frame":
        """The frame of a result computed from this frame and one of no higher rank."""
        sets = join_sets(self.sets, other.sets)
        return self if sets is self.sets else replace(self, sets=sets)


PLAIN = Frame()


def join(frames: Iterable[Frame]) -> Frame:
    joined = PLAIN
    for frame in frames:
        if joined is PLAIN:
            joined = frame
        elif frame is not joined and frame is not PLAIN:
            joined = frame.absorb(joined) if frame.rank > joined.rank else joined.absorb(frame)
    return joined


def frame_of(value: Any) -> Frame:
    """The frame of a value, or of all those in nested lists."""
    if isinstance(value, Hidden):
        return value.frame
    if isinstance(value, list | tuple):
        return join(frame_of(item) for item in value if isinstance(item, Hidden | list | tuple))
    return PLAIN


def raw_of(value: Any) -> Array:
    """Any operand with the two hidden axes."""
    if isinstance(value, Hidden):
        return value.raw
    if isinstance(value, list | tuple) and frame_of(value) is not PLAIN:
        return operations.combine(np.stack, [raw_of(item) for item in value])
    return np.asarray(value)[..., None, None]


def by_element(x: "Hidden", function: Callable[["Hidden"], Any]) -> Any:
    """`function(x)`, in a record that must show it to treat each element alone."""
    return function(x)


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


class Hidden(NDArrayOperatorsMixin, ManyValued):
    """The array behaviour that `Draws`, `Batch` and `Each` share. Immutable."""

    __pandas_priority__ = 5000  # so that `series * hidden` is computed here

    axes: Axes = ()  # their names and labels, which most operations drop
    _form: LinearFractional | None = None  # if it may be on the way to an inverse link function
    _remedy: ClassVar[str] = ""  # what to do about a NumPy function that cannot act on it

    def __init__(self, raw: Array, frame: Frame) -> None:
        self.raw = raw
        self.frame = frame

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one value."""
        return self.raw.shape[:-2]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.raw.dtype

    @property
    def T(self) -> Self:  # noqa: N802
        return cast(Self, np.transpose(self))

    def __len__(self) -> int:
        if not self.shape:
            raise InputTypeError("A scalar has no length, and cannot be iterated over.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Self:
        if isinstance(key, Hidden):
            frame = join([self.frame, key.frame])
            return frame.wrap(operations.take_varying(self.raw, key.raw))
        return self.frame.wrap(operations.index(self.raw, key))

    def _made_by_(self, result: Any, function: Any, args: Any, kwargs: Any) -> Any:
        """`result`, which a call made from this value. A value that keeps a record notes that."""
        return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if "out" in kwargs:
            raise InputTypeError("An array cannot be updated in place here. Write x = x + y.")
        frame = frame_of(inputs)
        if frame.records:
            return NotImplemented
        if method == "__call__" and ufunc.signature is None and not kwargs:
            # Python numbers stay as they are, for NumPy's fast paths.
            operands = [x if isinstance(x, int | float) else raw_of(x) for x in inputs]
            try:
                raw = operations.call_ufunc(ufunc, operands)
            except ValueError:
                broadcast_shapes({f"operand {i}": np.shape(x) for i, x in enumerate(inputs, 1)})
                raise
            if ufunc.nout > 1:
                return tuple(map(frame.wrap, raw))
            raw, form = follow(ufunc, operands, [getattr(x, "_form", None) for x in inputs], raw)
            result = frame.wrap(raw)
            result._form = form
            return result
        try:
            raw = operations.ufunc_method(ufunc, method, *map(raw_of, inputs), **kwargs)
        except _BAD_ARGUMENTS as error:
            self._refuse_call(f"{ufunc.__name__}.{method}", error)
        return frame.wrap(raw)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.shape, np.ndim, np.size):
            kwargs.pop("a", None)
            return function(np.broadcast_to(0, self.shape), *args[1:], **kwargs)
        if function not in operations.FUNCTIONS:
            raise InputTypeError(
                f"np.{function.__name__} cannot act on many values at once.{self._remedy}"
            )
        frame = frame_of([*args, *kwargs.values()])
        if frame.records:
            return NotImplemented
        try:
            raw = operations.FUNCTIONS[function](raw_of, *args, **kwargs)
        except _BAD_ARGUMENTS as error:
            self._refuse_call(function.__name__, error)
        return tuple(map(frame.wrap, raw)) if isinstance(raw, tuple) else frame.wrap(raw)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        raise InputTypeError("Many values cannot be used as one array here. Try their .values.")

    def __bool__(self) -> bool:
        raise InputTypeError(f"A {type(self).__name__} holds many values, not one truth value.")

    def __float__(self) -> NoReturn:
        raise InputTypeError(f"Many values cannot be turned into one number.{self._remedy}")

    __int__ = __index__ = __float__

    def _rebind(self, other: Any) -> Any:
        return NotImplemented  # so that `x += y` rebinds x, as it does for a float

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = __ipow__ = _rebind
    __imatmul__ = __iand__ = __ior__ = __ixor__ = __ilshift__ = __irshift__ = _rebind

    def _refuse_call(self, name: str, error: Exception) -> NoReturn:
        if isinstance(error, PosterityError):
            raise error
        kind = InputTypeError if isinstance(error, TypeError) else InputError
        raise kind(
            f"np.{name} cannot act on many values with these arguments ({error}).{self._remedy}"
        ) from error

    def reshape(self, *shape: Any) -> Self:
        return cast(Self, np.reshape(self, shape[0] if len(shape) == 1 else shape))

    def astype(self, dtype: Any) -> Self:
        return self.frame.wrap(np.asarray(self.raw).astype(dtype, copy=False)).labelled(self.axes)

    def labelled(self, axes: Axes) -> Self:
        """The same values, with these names and labels for their axes."""
        if not any(axes) and not self.axes:
            return self
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), axes=axes if any(axes) else ())
        return twin

    ravel: Callable[..., Self] = _method(np.ravel)
    flatten: Callable[..., Self] = _method(np.ravel)
    squeeze: Callable[..., Self] = _method(np.squeeze)
    clip: Callable[..., Self] = _method(np.clip)
    round: Callable[..., Self] = _method(np.round)
    dot: Callable[..., Self] = _method(np.dot)

    def take_sets(self, positions: Any, frame: Frame) -> "Hidden":
        """Some of the data sets, in a new frame."""
        return frame.wrap(take_sets(self.raw, positions)).labelled(self.axes)


class Reductions:
    """NumPy's reductions, as methods."""

    sum = _method(np.sum)
    prod = _method(np.prod)
    mean = _method(np.mean)
    var = _method(np.var)
    std = _method(np.std)
    min = _method(np.min)
    max = _method(np.max)
    any = _method(np.any)
    all = _method(np.all)
    argmin = _method(np.argmin)
    argmax = _method(np.argmax)
    cumsum = _method(np.cumsum)
    cumprod = _method(np.cumprod)


class Each(Hidden, Reductions):
    """One value for each of many data sets. Made by `po.each`."""

    @property
    def values(self) -> Array:
        """The array, with the data sets along its first axis."""
        return self.frame.result(self.raw)

    def __repr__(self) -> str:
        return f"each({np.array2string(np.asarray(self.values), threshold=6, separator=', ')})"


def take_sets(raw: Array, positions: Any) -> Array:
    """Some data sets of a raw array, or all for None. One that they share stays as it is."""
    return raw if positions is None or raw.shape[-2] == 1 else raw[..., positions, :]


def expand(raw: Array, shape: tuple[int, ...]) -> Array:
    """`np.broadcast_to`, keeping any logarithms."""
    return raw if raw.shape == shape else rearrange(raw, lambda x: np.broadcast_to(x, shape))


def broadcast_shapes(shapes: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    """The common shape of some named things, or an error that names them."""
    if len(distinct := set(shapes.values()) - {()}) <= 1:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        listed = " and ".join(f"{name} has shape {shape}" for name, shape in shapes.items())
        raise InputError(
            f"The shapes do not broadcast together: {listed}. Make their lengths agree or, "
            "to give each data set its own value, wrap the array in po.each."
        ) from None
