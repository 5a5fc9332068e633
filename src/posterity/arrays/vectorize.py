"""Calling a function written for one value on many values at once.

The function first gets a `Batch`. Its result is compared with plain calls at a few points. If it
cannot take a Batch, or the two disagree, it is called value by value: slower, with the same answer.

Samplers and optimisers try values that are invalid or absurd. An exception there only rejects that
value. If the values matter, the caller evaluates them again under `given_values`, which raises it.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import numpy as np

from posterity.arrays.batch import BATCH
from posterity.arrays.hidden import Hidden, frame_of, raw_of
from posterity.arrays.linked import LINKING
from posterity.core.context import set_to
from posterity.core.errors import DomainError, InputError, InputTypeError, PosterityError
from posterity.core.types import Array

Arguments = Mapping[str, Any]  # each a Batch or a plain value

CHECKED_POINTS = 4  # the first, the last and two between; each costs a plain call

# A batched call may sum in another order. These allow for that, relative to a value and to the
# largest value.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-7, 1e-12

# What arithmetic raises, and what any library may raise at a value that it cannot use. The other
# kinds, such as NameError and TypeError, are faults whatever the value.
_ARITHMETIC = (ArithmeticError, DomainError, np.linalg.LinAlgError)
REJECTIONS = (
    *_ARITHMETIC,
    ValueError,
    IndexError,
    RuntimeError,
    AssertionError,
    MemoryError,
    Warning,
)
_tolerated: ContextVar[tuple[type[Exception], ...]] = ContextVar("tolerated", default=REJECTIONS)


class PlainCallsOnlyError(Exception):
    """This call must be made value by value, though later ones need not be."""


def given_values() -> AbstractContextManager[None]:
    """The values are not mere trials, so any exception is raised unless it is arithmetic."""
    return set_to(_tolerated, _ARITHMETIC)


def rejecting(log_density: Callable[[Array, Array], Array], z: Array, sets: Array) -> Array:
    """`log_density(z, sets)` for `z` shaped `(dim, sets, n)`, and NaN at points where it raises.

    A family's own formula, such as SciPy's, may raise for a whole array because of one element.
    Halving the array finds which.
    """
    try:
        return log_density(z, sets)
    except _tolerated.get() as error:
        if isinstance(error, PosterityError):
            raise
        if len(sets) * z.shape[-1] == 1:
            return np.full((1, 1), np.nan)
        axis, parts = int(len(sets) == 1), []
        for half in np.array_split(np.arange(z.shape[1 + axis]), 2):
            part = z.take(half, axis=1 + axis)
            found = rejecting(log_density, part, sets if axis else sets[half])
            parts.append(np.broadcast_to(found, part.shape[1:]))
        return np.concatenate(parts, axis=axis)


class Vectorized:
    """A user's function that returns numbers. Subclasses handle other kinds of result."""

    def __init__(self, function: Callable[..., Any], title: str) -> None:
        self.function = function
        self.title = title
        self.vectorized = True
        self.failure: Exception | None = None  # the latest that rejected a value
        self._checked = False

    def __call__(self, arguments: Arguments, *, check: bool | None = None) -> Any:
        """The results at all the values. By default, only the first call is checked."""
        check = not self._checked if check is None else check
        with np.errstate(all="ignore"):
            if not any(isinstance(value, Hidden) for value in arguments.values()):
                return self.accept(self.function(**arguments))
            if self.vectorized:
                try:
                    result = self.accept(self.function(**arguments))
                except DomainError:  # only known values raise it, and no parameter can mend them
                    raise
                except PlainCallsOnlyError:
                    return self._one_by_one(arguments)
                except Exception:  # a real fault will recur in a plain call, with its values
                    result = None
                if result is not None:
                    agrees = self._confirm(result, arguments) if check else None
                    if agrees is not False:
                        self._checked |= bool(agrees)
                        return result
            result = self._one_by_one(arguments)
            self.vectorized = False
            return result

    def accept(self, result: Any) -> Any:
        """Check the kind of a result."""
        raw = raw_of(result)
        if raw.dtype.kind not in "biuf":
            raise InputTypeError(f"{self.title} must return numbers, not {result!r:.80}.")
        return frame_of(result).wrap(raw)

    def call(self, arguments: Arguments) -> Any:
        """A plain result, as `gather` takes it."""
        return self.function(**arguments)

    def parts(self, result: Any) -> tuple[Any, list[Array]]:
        """The structure of an accepted result, and its raw arrays."""
        return result.shape, [result.raw]

    def gather(self, results: list[Any], hidden: tuple[int, int]) -> Any:
        """Plain results, None where they were rejected, as one result with hidden axes."""
        sample = next((result for result in results if result is not None), np.nan)
        failed = np.full(np.shape(sample), np.nan)
        try:
            values = np.array([failed if result is None else result for result in results])
        except ValueError:
            raise InputError(f"{self.title} must return the same shape every time.") from None
        self.accept(values[0] if values.dtype.kind in "biuf" else sample)
        return BATCH.wrap(np.moveaxis(values, 0, -1).reshape(*values.shape[1:], *hidden))

    def plain(self, arguments: dict[str, Any], varying: Collection[str]) -> Any:
        """One call with plain values; None if it rejects them."""
        try:
            result = self.call(arguments)
        except Exception as error:
            shown = ", ".join(f"{name}={np.asarray(arguments[name]).tolist()}" for name in varying)
            error.add_note(f"{self.title} raised this when called with {shown:.500}.")
            if not isinstance(error, _tolerated.get()):
                raise
            self.failure = error
            return None
        return self.accept(None) if result is None else result  # which refuses it

    def _one_by_one(self, arguments: Arguments) -> Any:
        hidden = _hidden_shape(arguments)
        return self.gather(list(self._plain_calls(arguments, hidden, slice(None))), hidden)

    def _confirm(self, result: Any, arguments: Arguments) -> bool | None:
        """Whether plain calls agree with a batched result; None if they all reject their values."""
        if (verdict := self._agrees(result, arguments)) is not False:
            return verdict
        # Plain calls round where linked values do not, so compare again with the same rounding.
        unlinked = {
            name: x.frame.wrap(np.asarray(x.raw)) if isinstance(x, Hidden) else x
            for name, x in arguments.items()
        }
        with set_to(LINKING, False):
            return self._agrees(self.accept(self.function(**unlinked)), unlinked)

    def _agrees(self, result: Any, arguments: Arguments) -> bool | None:
        hidden = _hidden_shape(arguments)
        count = hidden[0] * hidden[1]
        steps = min(count, CHECKED_POINTS)
        chosen = np.array([i * (count - 1) // max(steps - 1, 1) for i in range(steps)], dtype=int)
        structure, arrays = self.parts(result)
        agrees = None
        for flat, plain in zip(chosen, self._plain_calls(arguments, hidden, chosen), strict=True):
            if plain is None:
                continue
            expected_structure, expected = self.parts(self.accept(plain))
            position = divmod(int(flat), hidden[1])
            if structure != expected_structure or not all(
                _close(_at(found, position), np.asarray(wanted)[..., 0, 0])
                for found, wanted in zip(arrays, expected, strict=True)
            ):
                return False
            agrees = True
        return agrees

    def _plain_calls(
        self, arguments: Arguments, hidden: tuple[int, int], chosen: Any
    ) -> Iterator[Any]:
        sets, samples = np.divmod(np.arange(hidden[0] * hidden[1])[chosen], hidden[1])
        # Copies, one row to a call, so that a function which edits its argument harms nothing.
        rows = {
            name: np.ascontiguousarray(
                _at(value.raw, (sets, samples)).transpose(-1, *range(value.ndim))
            )
            for name, value in arguments.items()
            if isinstance(value, Hidden)
        }
        for values in zip(*rows.values(), strict=True):
            yield self.plain({**arguments, **dict(zip(rows, values, strict=True))}, rows)


def _hidden_shape(arguments: Arguments) -> tuple[int, int]:
    shapes = (value.raw.shape[-2:] for value in arguments.values() if isinstance(value, Hidden))
    sets, samples = np.broadcast_shapes(*shapes)
    return sets, samples


def _at(raw: Array, position: tuple[Any, Any]) -> Array:
    return np.asarray(raw)[..., position[0] % raw.shape[-2], position[1] % raw.shape[-1]]


def _close(found: Array, expected: Array) -> bool:
    """Whether two results agree wherever the plain one is finite: a Batch overflows later."""
    if found.shape != expected.shape:
        return False
    if (found == expected).all():
        return True
    finite = np.isfinite(expected)
    found, expected = found[finite].astype(float), expected[finite].astype(float)
    scale = np.abs(expected)
    tolerance = _RELATIVE_TOLERANCE * scale + _ABSOLUTE_TOLERANCE * scale.max(initial=0)
    return bool((np.abs(found - expected) <= tolerance).all())
