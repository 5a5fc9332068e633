"""Sums over the visible axes of raw arrays, in as few passes as their shapes allow."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from posterity.core.types import Array
from posterity.numerics.gamma import log_gamma_ratio
from posterity.numerics.special import times

Shape = tuple[int, ...]

_SAFE = 1e-100  # scales beyond this could overflow or underflow when squared
_BULK = 2**12  # elements: with fewer, the calls cost more than the logarithms
_MAX_ROUNDED_WEIGHT = 1e3  # 1 + x is off by 1e-16, so a term is then off by at most 1e-13
_FACTORS = 8  # in a product: it overflows only if they average over 1e38


def total(term: Any, shape: Shape) -> Array:
    """The sum of a raw term over the visible `shape`, without broadcasting it there first."""
    term = np.asarray(term)
    summed = _hidden(term) if is_shared(term) else term.sum(axis=tuple(range(term.ndim - 2)))
    if (count := prod(shape)) == 0:
        return np.zeros(summed.shape)
    copies = count // prod(term.shape[:-2])
    return summed if copies == 1 else summed * copies


def is_shared(raw: Array) -> bool:
    """Whether all the observations share one value of `raw`."""
    return prod(raw.shape[:-2]) == 1


def weighted_total(weight: Array, term: Array, shape: Shape) -> Array:
    """`total(weight * term)`, where a weight of zero cancels an infinite term."""
    summed = _product_total(np.asarray(weight), np.asarray(term), shape)
    if np.isnan(summed).any() and not weight.all():
        return total(times(weight, term), shape)
    return summed


def squares_total(values: Array, scale: Array, shape: Shape) -> Array:
    """`total((values / scale)**2)`."""
    if not is_shared(values) and _SAFE < scale.min() <= scale.max() < 1 / _SAFE:
        if is_shared(scale):
            return _product_total(values, values, shape) / np.square(_hidden(scale))
        if scale.size < values.size:
            return _product_total(1 / np.square(scale), np.square(values), shape)
    values = np.asarray(values / scale)
    return _product_total(values, values, shape)


def log1p_total(weight: Array, terms: Array, shape: Shape) -> Array:
    """`total(weight * log1p(terms))`, which overwrites `terms`, and may overflow before they do.

    In bulk, terms of equal weight are multiplied together, so that several share one logarithm.
    """
    if terms.size < _BULK or not weight.max() < _MAX_ROUNDED_WEIGHT:
        return _product_total(weight, np.log1p(terms, out=terms), shape)
    terms += 1
    if weight.shape[-2:] == (1, 1) and weight.min() == weight.max():
        weight = weight.reshape(-1, 1, 1)[0]
    if not (is_shared(weight) and terms.shape[:-2] == shape):
        return _product_total(weight, np.log(terms, out=terms), shape)
    rows = terms.reshape(-1, *terms.shape[-2:])
    spare = len(rows) % _FACTORS
    products = rows[spare:].reshape(_FACTORS, -1, *rows.shape[1:]).prod(axis=0)
    summed = np.log(products, out=products).sum(axis=0) + np.log(rows[:spare].prod(axis=0))
    return np.asarray(_hidden(weight) * summed)


def log_odds_total(successes: Array, failures: Array, log_odds: Array, shape: Shape) -> Array:
    """`total(successes * log(p) + failures * log(1 - p))`, from the log-odds of p."""

    def careful(successes: Array, failures: Array, log_odds: Array) -> Array:
        below, above = np.minimum(log_odds, 0), np.maximum(log_odds, 0)
        linear = weighted_total(successes, below, shape) - weighted_total(failures, above, shape)
        return linear - log1p_total(successes + failures, np.exp(below - above), shape)

    summed = log1p_total(np.asarray(successes + failures), np.exp(log_odds), shape)
    summed = _product_total(successes, log_odds, shape) - summed
    return redo_overflows(summed, careful, successes, failures, log_odds)


def redo_overflows(summed: Array, careful: Callable[..., Array], *raws: Array) -> Array:
    """`summed`, with `careful(*raws)` for the few samples where a quick formula was not finite."""
    if (finite := np.isfinite(summed)).all():
        return summed
    again = np.flatnonzero(~finite.all(axis=0))
    summed[:, again] = careful(*(x if x.shape[-1] == 1 else x[..., again] for x in raws))
    return summed


def log_gamma_ratio_total(a: Array, counts: Array, shape: Shape) -> Array:
    """`total(log Γ(a + counts) - log Γ(a))`. With a shared `a`, equal counts are done once."""
    if not (is_shared(a) and counts.shape[-2:] == (1, 1) and 0 not in shape):
        return total(log_gamma_ratio(a, counts), shape)
    counts = np.broadcast_to(counts, (*shape, 1, 1))
    distinct, repeats = (x[:, None, None] for x in np.unique(counts, return_counts=True))
    return _product_total(1.0 * repeats, log_gamma_ratio(_hidden(a), distinct), (len(distinct),))


def _hidden(shared: Array) -> Array:
    return np.asarray(shared).reshape(shared.shape[-2:] or (1, 1))


def _product_total(first: Array, second: Array, shape: Shape) -> Array:
    if is_shared(first):
        return _hidden(first) * total(second, shape)
    if is_shared(second):
        return _hidden(second) * total(first, shape)
    if not (first.shape[:-2] == second.shape[:-2] == shape and 0 not in shape):
        return total(first * second, shape)
    if first.size > second.size:
        first, second = second, first
    if first.shape[-2:] == (1, 1):
        return (first.ravel() @ second.reshape(first.size, -1)).reshape(second.shape[-2:])
    rows = (x.reshape(-1, *x.shape[-2:]) for x in (first, second))
    return np.einsum("i...,i...->...", *rows)
