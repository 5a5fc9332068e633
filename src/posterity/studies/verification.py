"""Rerunning a little of a checkpoint's work, to notice a change that its fingerprint cannot see.

The same software must repeat the saved numbers. Other software may give a fit other draws, so its
saved numbers are compared with the spread of reruns that differ only in the fits' random numbers.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import ceil

import numpy as np

from posterity.core.types import Array
from posterity.studies.tasks import BlockResult, ReplicateBlock, Task

# Takes blocks and a salt for the fits' random numbers, and gives their results in any order.
Rerun = Callable[[list[ReplicateBlock], int], Iterable[BlockResult]]

_SINGLE_REPLICATES = 8  # to rerun in all if they are quick, and at least one for each condition
# The first and last conditions are always rerun. So is more, within the largest of these limits.
_SECONDS, _SHARE_OF_SAVED, _FEWEST_REPLICATES = 2.0, 0.05, 3
# Rounding and numerical integrals may differ: relative to a column, and to all the columns.
_TOLERANCE, _ROUNDING = 1e-6, 1e-12
_REPEATABLE = 1e-15  # within one process; a clock's readings differ by little more
_REPEATS = 5  # that must agree before a column is taken to depend on the seed alone
_SALTED_RERUNS = 8
# How many times the reruns' range a saved number lies outside it. Three is about ten standard
# errors, which allows for a much noisier sampler. Even a borderline True or False is that far out
# in under 5% of replicates, so chance puts eight of fifteen there once in ten million times.
_FAR, _FEWEST_FAR, _VERY_FAR = 3, 8, 30


class Verification:
    """Keeps each condition's oldest successes as a checkpoint is loaded, and then reruns them."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._tasks, self._wanted = tasks, ceil(_SINGLE_REPLICATES / len(tasks))
        self._kept: dict[int, list[BlockResult]] = {}
        self._saved = 0

    def consider(self, result: BlockResult) -> None:
        condition, start, size = result.block
        self._saved += size
        kept, successes = self._kept.get(condition, []), np.flatnonzero(result.succeeded).tolist()
        if self._tasks[condition].block_size:
            kept = kept or [result][: len(successes)]
        else:
            for i in successes[: self._wanted - len(kept)]:
                values = {name: x[[i]] for name, x in result.values.items()}
                block = ReplicateBlock(condition, start + i, 1)
                kept.append(replace(result, block=block, values=values, failures={}))
        if kept:
            self._kept[condition] = kept

    def find_change(self, rerun: Rerun) -> tuple[int, str] | None:
        """The first condition that now gives other results, and how they differ."""
        if not self._kept:
            return None
        saved, again = self._first_rerun(rerun)
        blocks, table = [x.block for x in saved], _Table(saved)
        first = table.like_saved(again)
        differs = ~table.agree(table.values, first)
        if differs.any() and any(
            new.noisy and new.software != old.software
            for old, new in zip(saved, again, strict=True)
        ):
            stepped = {name for task in self._tasks for name in task.stepped}
            differs[[name in stepped for name in table.names]] = False
            differs = _beyond_noise(table, differs, first, lambda salt: rerun(blocks, salt))
        for _ in range(_REPEATS):
            if not differs.any():
                return None
            # A column that the seed does not decide, such as a timing, says nothing.
            repeated = table.like_saved(rerun(blocks, 0))
            same = np.isclose(first, repeated, rtol=_REPEATABLE, atol=0, equal_nan=True)
            differs[~same.all(axis=1)] = False
        if not differs.any():
            return None
        entry, column = np.argwhere(differs.T)[0]
        (number, position), name = table.places[entry], table.names[column]
        old, new = saved[number], again[number]
        now = new.values[name].item(position) if name in new.values else None
        outcome = f"fails ({new.failures[position]})" if position in new.failures else f"is {now!r}"
        return old.block.condition, (
            f"replicate {old.block.start + position} gave {name!r} as "
            f"{old.values[name].item(position)!r}, and now it {outcome}"
        )

    def _first_rerun(self, rerun: Rerun) -> tuple[list[BlockResult], list[BlockResult]]:
        """The saved results that there is time for, and their reruns."""
        oldest = [kept[0] for kept in self._kept.values()]
        later = [result for kept in self._kept.values() for result in kept[1:]]
        saved, middle = [oldest[0], *oldest[1:][-1:]], oldest[1:-1]
        again = list(rerun([x.block for x in saved], 0))
        size = sum(x.block.size for x in saved)
        allowed = max(
            size * _SECONDS / max(sum(x.seconds for x in again), 1e-9),
            _SHARE_OF_SAVED * self._saved,
            _FEWEST_REPLICATES,
        )
        if (count := int((allowed - size) * len(saved) / size)) > 0:
            more = [*middle[:: max(ceil(len(middle) / count), 1)], *later][:count]
            saved += more
            again += rerun([x.block for x in more], 0) if more else []
        return sorted(saved, key=lambda x: x.block), sorted(again, key=lambda x: x.block)


class _Table:
    """The saved successes as numbers, with a row for each name. Text is replaced by codes."""

    def __init__(self, saved: list[BlockResult]) -> None:
        self.names = list(dict.fromkeys(name for result in saved for name in result.values))
        self._positions = [np.flatnonzero(result.succeeded) for result in saved]
        self.places = [(i, int(j)) for i, kept in enumerate(self._positions) for j in kept]
        self.conditions = np.array([saved[i].block.condition for i, _ in self.places])
        self._codes: dict[str | None, float] = {None: np.nan}
        self.values = self.like_saved(saved)
        self._stored = np.array([[name in x.values for x in saved] for name in self.names]).repeat(
            [len(kept) for kept in self._positions], axis=1
        )
        sizes = np.abs(np.nan_to_num(self.values, posinf=0, neginf=0))
        self.tolerance = _TOLERANCE * sizes.max(axis=1, keepdims=True)
        self.tolerance += _ROUNDING * sizes.max(initial=1, where=sizes % 1 != 0)

    def like_saved(self, results: Iterable[BlockResult]) -> Array:
        """The same entries of other results; NaN where they failed."""
        parts = []
        ordered = sorted(results, key=lambda x: x.block)
        for result, positions in zip(ordered, self._positions, strict=True):
            absent = np.full(result.block.size, np.nan)
            rows = np.array([self._numbers(result.values.get(x, absent)) for x in self.names])
            parts.append(np.where(result.succeeded, rows, np.nan)[:, positions])
        return np.hstack(parts)

    def agree(self, first: Array, second: Array) -> Array:
        with np.errstate(all="ignore"):
            close = (first == second) | (np.abs(first - second) <= self.tolerance)
        return close | (np.isnan(first) & np.isnan(second)) | ~self._stored

    def _numbers(self, column: Array) -> Array:
        if column.dtype == object:
            column = np.array([self._codes.setdefault(x, len(self._codes)) for x in column])
        return column.astype(float)


def _beyond_noise(
    table: _Table, differs: Array, first: Array, rerun: Callable[[int], Iterable[BlockResult]]
) -> Array:
    """Those of the entries that differ which Monte Carlo noise cannot explain."""
    saved, low, high = table.values, first, first
    for salt in range(1, _SALTED_RERUNS + 1):
        values = table.like_saved(rerun(salt))
        low, high = np.fmin(low, values), np.fmax(high, values)
        differs = differs & ~table.agree(saved, values)
        with np.errstate(all="ignore"):
            gap, spread = np.maximum(low - saved, saved - high) - table.tolerance, high - low
            step = (saved % 1 == 0) | (low % 1 == 0)  # noise can move a whole number by one
            far = differs & ~(gap <= _FAR * spread)
            very_far = differs & ~(gap <= _VERY_FAR * spread + step)
        changed = very_far.mean(axis=1) > 1 / 2
        for part in (far, *(far[:, table.conditions == x] for x in np.unique(table.conditions))):
            changed |= (part.mean(axis=1) > 1 / 2) & (part.sum(axis=1) >= _FEWEST_FAR)
        if not changed.any():  # more reruns could only widen the range
            break
    return far & changed[:, None]
