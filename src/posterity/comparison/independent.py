"""Comparisons of independent distributions, each by the quickest route that is accurate.

A mixture is compared by component, and smooth families by `collocation`. Whatever is left goes to
the `adaptive` quadrature. Results are raw arrays, with any columns along leading axes.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod

import numpy as np

from posterity.arrays.hidden import PLAIN, Frame, join
from posterity.comparison import adaptive, collocation
from posterity.comparison.adaptive import raw_shape
from posterity.core.limits import blocks, require_memory
from posterity.core.threads import map_blocks
from posterity.core.types import Array
from posterity.distributions import Distribution, Mixture
from posterity.distributions.support import Circle
from posterity.numerics.rows import distinct_rows

Arms = Sequence[Distribution]
Comparison = Callable[[Arms], Array]

# Array elements for each comparison: at the most, and in one typical evaluation.
_PEAK_ELEMENTS, _TYPICAL_ELEMENTS = 5000, 256
_COLLOCATED_AT_ONCE = 1024  # enough to outweigh the cost of the calls, and few enough for the cache
_MOST_COMBINATIONS = 32  # of components; beyond that, whole mixtures are quicker


def prob_greater(a: Distribution, b: Distribution, margin: Distribution) -> Array:
    """P(a > b + margin), where the margin is `Fixed`."""

    def in_general(arms: Arms) -> Array:
        return adaptive.prob_best(arms[0], arms[1:2], False, arms[2].core.mean())

    def if_smooth(arms: Arms, count: int) -> Array:
        gaps = np.broadcast_to(arms[2].core.mean(), (1, count)).astype(float)
        return collocation.prob_greater(arms[:2], gaps)

    def of_components(arms: Arms) -> Array:
        is_smooth = all(map(collocation.applies_to, arms[:2]))
        return _rows(arms, [in_general], if_smooth if is_smooth else None)[0]

    return np.minimum(_by_component(of_components, [a, b, margin]), 1)


def compare(arms: Arms) -> Array:
    """For each arm, its probability of being best and its expected loss."""

    def prob_best(i: int, arms: Arms) -> Array:
        return adaptive.prob_best(arms[i], [*arms[:i], *arms[i + 1 :]], True)

    def of_components(arms: Arms) -> Array:
        in_general: list[Comparison] = [partial(prob_best, i) for i in range(len(arms))]
        in_general.append(adaptive.least_loss)
        is_smooth = all(map(collocation.applies_to, arms))
        rows = _rows(arms, in_general, collocation.compare if is_smooth else None)
        return np.stack([rows[:-1], _losses(adaptive.means_of(arms), rows[-1])], axis=1)

    best, losses = np.moveaxis(_by_component(of_components, arms), 1, 0)
    return np.stack([np.minimum(best, 1), losses], axis=1)


def _losses(means: Array, least: Array) -> Array:
    """The other arms lose more than the favourite by the gaps between their means and its own."""
    top = means.max(axis=0)
    # Every loss is infinite if two means are, or if one is NaN, which takes two infinite tails.
    bounded = (top > -np.inf) & ((means == np.inf).sum(axis=0) < 2)
    return np.where(bounded, least + np.where(means == top, 0, top - means), np.inf)


def _by_component(comparison: Comparison, arms: Arms) -> Array:
    """An expectation over the arms, as the weighted sum of those over any mixtures' components."""
    shape = raw_shape(arms)
    require_memory(
        _PEAK_ELEMENTS * prod(shape[:-2]), "This comparison", "Mark the long axis with po.each"
    )

    def expectation(arms: Arms) -> Array:
        if (i := next((i for i, arm in enumerate(arms) if _parts(arm) > 1), None)) is None:
            return whole(arms)
        weights = np.moveaxis(arms[i].core.arguments["weights"].raw, -3, 0)
        terms = (expectation([*arms[:i], x, *arms[i + 1 :]]) for x in arms[i].core.components)
        return reduce(np.add, map(_weighted, weights, terms))

    def whole(arms: Arms) -> Array:
        found = comparison(arms)
        own = raw_shape(arms)  # components may have fewer axes than their mixture
        columns = found.shape[: -len(own)]
        padded = found.reshape(*columns, *[1] * (len(shape) - len(own)), *own)
        return np.broadcast_to(padded, (*columns, *shape))

    with np.errstate(all="ignore"):
        return expectation(arms) if prod(map(_parts, arms)) <= _MOST_COMBINATIONS else whole(arms)


def _parts(arm: Distribution) -> int:
    """How many components it has. A mixture of angles stays whole, as each has its own turn."""
    if type(arm) is not Mixture or isinstance(arm.core.support, Circle):
        return 1
    return sum(map(_parts, arm.core.components))


def _weighted(weight: Array, term: Array) -> Array:
    """A weight that has only underflowed leaves an infinite loss infinite."""
    product = np.where(np.isinf(term), term, np.asarray(weight) * term)
    return np.where(np.log(weight) == -np.inf, 0, product)


def _rows(
    arms: Arms, in_general: Sequence[Comparison], if_smooth: Callable[[Arms, int], Array] | None
) -> Array:
    """A row for each function `in_general`, which is called only where `if_smooth` gives NaN."""
    shape = raw_shape(arms)
    if if_smooth is None:
        return _by_data_sets(lambda arms: np.stack([row(arms) for row in in_general]), arms)
    flat = [collocation.selected(arm, np.ones(shape, dtype=bool)) for arm in arms]
    positions = np.arange(prod(shape))
    places: Array | slice = slice(None)
    leaves = [x.raw[0] for arm in flat for x in arm.core.leaves() if x.raw.size > 1]
    # Posteriors from counts repeat. Linked values may differ only in their logarithms.
    if leaves and all(type(x) is np.ndarray for x in leaves) and (found := distinct_rows(leaves)):
        chosen, places = found
        flat, positions = [_take(arm, chosen, False) for arm in flat], np.arange(len(chosen))

    def collocate(block: slice) -> Array:
        with np.errstate(all="ignore"):
            return if_smooth([_take(arm, block, False) for arm in flat], len(positions[block]))

    def integrate(row: Comparison, chosen: Array) -> Array:
        with np.errstate(all="ignore"):
            found = row([_take(arm, chosen, True) for arm in flat])
        return np.broadcast_to(found.ravel(), chosen.shape)

    parts = blocks(len(positions), len(arms) // 2, _COLLOCATED_AT_ONCE)
    rows = np.concatenate(map_blocks(collocate, parts), axis=-1)
    for values, row in zip(rows, in_general, strict=True):
        if (left := positions[np.isnan(values)]).size:
            parts_left = [left[part] for part in blocks(len(left), _TYPICAL_ELEMENTS)]
            values[left] = np.concatenate(map_blocks(partial(integrate, row), parts_left))
    return rows[:, places].reshape(-1, *shape)


def _take(arm: Distribution, key: slice | Array, visible: bool) -> Distribution:
    """Some of the elements that lie along the last axis: still there, or on a `visible` axis."""
    if prod(arm.core.raw_shape) == 1:
        return arm
    if visible:
        return arm.core.map(lambda x: PLAIN.wrap(x.raw[0, key][:, None, None]))
    return arm.core.map(lambda x: x.frame.wrap(x.raw[:, key]))


def _by_data_sets(comparison: Comparison, arms: Arms) -> Array:
    """The comparison for some data sets at a time, so that a hard one slows only its block."""
    sets, shape = join(arm.core.frame for arm in arms).sets, raw_shape(arms)[:-2]

    def run(block: slice) -> Array:
        frame = Frame(sets and sets.take(block))
        with np.errstate(all="ignore"):
            return comparison([arm.core.map(lambda x: x.take_sets(block, frame)) for arm in arms])

    parts = blocks(len(sets or [0]), _TYPICAL_ELEMENTS * prod(shape))
    return np.concatenate(map_blocks(run, parts), axis=-2)
