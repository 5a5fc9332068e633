"""Recognising inverse link functions that are written out, so that their tails do not round.

`1 / (1 + np.exp(-x))`, `0.5 * (1 + erf(x))` and `1 - np.exp(-np.exp(x))` are each a linear
fractional function, (a u + b) / (c u + d), of some odds u whose logarithm never rounds away.
Arithmetic with constants changes only the four coefficients, so following it costs no pass over
the values. When the result is a probability, its elements near 0 or 1 are recomputed from log u,
and linked.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from posterity.arrays.linked import LINKING, NEAR_ONE_LOGIT, Linked, with_tails
from posterity.core.types import Array

# While this is off, inverse link functions round as they are written.
FOLLOWING: ContextVar[bool] = ContextVar("following", default=True)

_LARGEST = 1e6  # a constant beyond this, or below its reciprocal, is no part of a link function
_LINEAR_BELOW = -37.0  # here 1 - exp(-exp(x)) is exp(x), to the last digit

Coefficients = tuple[float, float, float, float]


class LinearFractional(NamedTuple):
    """(a u + b) / (c u + d), where log u is `log_odds(source)`."""

    log_odds: Callable[[Array], Array]
    source: Array
    coefficients: Coefficients

    def with_coefficients(self, a: float, b: float, c: float, d: float) -> "LinearFractional":
        if c < 0 or (c == 0 and d < 0):
            a, b, c, d = -a, -b, -c, -d
        return LinearFractional(self.log_odds, self.source, (a, b, c, d))

    def affine(self, scale: float, shift: float) -> "LinearFractional":
        a, b, c, d = self.coefficients
        return self.with_coefficients(scale * a + shift * c, scale * b + shift * d, c, d)

    def reciprocal(self) -> "LinearFractional":
        a, b, c, d = self.coefficients
        return self.with_coefficients(c, d, a, b)

    @property
    def is_probability(self) -> bool:
        """Whether it runs to 0 or 1 and stays between them, or is 1 less a multiple of u."""
        a, b, c, d = self.coefficients
        if c == 0:
            return a < 0 and b == d
        return d > 0 and 0 <= a <= c and 0 <= b <= d and (a in (0, c) or b in (0, d))

    def log(self, mask: Array, complement: bool = False) -> Array:
        """The logarithm of some of the values, or of 1 less them."""
        a, b, c, d = self.coefficients
        log_u = self.log_odds(self.source[mask])
        numerator = (c - a, d - b) if complement else (a, b)
        return _log_linear(*numerator, log_u) - _log_linear(c, d, log_u)


def follow(
    ufunc: np.ufunc, operands: Sequence[Any], forms: Sequence[LinearFractional | None], raw: Array
) -> tuple[Array, LinearFractional | None]:
    """The result `raw` of a ufunc with its tails mended, and its form, if it has one."""
    name = ufunc.__name__
    if name not in _FOLLOWED or raw.dtype != float or not (FOLLOWING.get() and LINKING.get()):
        return raw, None
    if name in ("log", "log1p"):
        form = forms[0]
        if form is not None and not isinstance(operands[0], Linked):
            _mend_logarithm(raw, form.affine(1, name == "log1p"))
        return raw, None
    if name in _FUNCTIONS:
        form = _of_function(name, operands[0], forms[0])
    elif name == "negative":
        form = forms[0] and forms[0].affine(-1, 0)
    elif name == "reciprocal":
        form = forms[0] and forms[0].reciprocal()
    else:
        form = _of_arithmetic(name, operands, forms)
    if form is None or form.source.shape != raw.shape:
        return raw, None
    has_tails = isinstance(raw, Linked) and raw.log is not None and raw.log1m is not None
    return with_tails(raw, form.log) if form.is_probability and not has_tails else raw, form


def exponent_of(form: LinearFractional | None) -> Array | None:
    """x, if the form is that of exp(x)."""
    is_exp = form and form.log_odds is _logistic and form.coefficients == (1, 0, 0, 1)
    return form.source if form and is_exp else None


def _of_function(name: str, x: Array, inner: LinearFractional | None) -> LinearFractional:
    is_minus_exp = inner and inner.log_odds is _logistic and inner.coefficients == (-1, 0, 0, 1)
    if inner and is_minus_exp and name in _OF_MINUS_EXP:
        return LinearFractional(_gumbel, inner.source, _OF_MINUS_EXP[name])
    log_odds, coefficients = _FUNCTIONS[name]
    return LinearFractional(log_odds, np.asarray(x), coefficients)


def _of_arithmetic(
    name: str, operands: Sequence[Any], forms: Sequence[LinearFractional | None]
) -> LinearFractional | None:
    forms = [form or _of_probability(x) for x, form in zip(operands, forms, strict=True)]
    if name != "add" and forms[0] is forms[1] is None:
        return None
    left, right = (None if form else _constant(x) for x, form in zip(operands, forms, strict=True))
    if left is None and right is None:
        return _quotient(operands, forms) if name == "divide" and forms[1] else None
    varying = int(right is None)
    constant, form = left or right or 0.0, forms[varying]
    if form is None:  # 1 + y, as in 1 / (1 + y)
        is_start = name == "add" and constant == 1
        return _of_odds(operands[varying]).affine(1, 1) if is_start else None
    if name == "add":
        return form.affine(1, constant)
    if name == "subtract":
        return form.affine(-1, constant) if varying else form.affine(1, -constant)
    if name == "multiply":
        return form.affine(constant, 0)
    if name == "divide":
        return form.reciprocal().affine(constant, 0) if varying else form.affine(1 / constant, 0)
    return form.reciprocal() if right == -1 else None


def _of_probability(p: Any) -> LinearFractional | None:
    """A probability that has both its logarithms, as in `0.25 + 0.75 * po.expit(x)`."""
    if isinstance(p, Linked) and p.log is not None and p.log1m is not None:
        return LinearFractional(_logit, p, (1, 0, 1, 1))
    return None


def _logit(p: Array) -> Array:
    return np.asarray(np.log(p) - np.log1p(-p))


def _of_odds(y: Any) -> LinearFractional:
    return LinearFractional(np.log, np.asanyarray(y), (1, 0, 0, 1))


def _quotient(
    operands: Sequence[Any], forms: Sequence[LinearFractional | None]
) -> LinearFractional | None:
    """The ratio of two functions of the same odds, whose denominators cancel."""
    top, bottom = forms[0] or _of_odds(operands[0]), forms[1]
    assert bottom is not None
    if top.log_odds is not bottom.log_odds or top.coefficients[2:] != bottom.coefficients[2:]:
        return None
    if top.source is not bottom.source:  # the same predictor may be written out twice
        first, second = np.asarray(top.source), np.asarray(bottom.source)
        is_linked = isinstance(top.source, Linked) or isinstance(bottom.source, Linked)
        if is_linked or first.shape != second.shape:
            return None
        if (differ := first != second).any() and not np.isnan(first[differ]).all():
            return None
    return top.with_coefficients(*top.coefficients[:2], *bottom.coefficients[:2])


def _constant(operand: Any) -> float | None:
    if isinstance(operand, np.ndarray):
        if operand.shape != (1, 1) or type(operand) is Linked or operand.dtype.kind not in "iuf":
            return None
        operand = operand.item()
    return float(operand) if 1 / _LARGEST < abs(operand) < _LARGEST else None


def _mend_logarithm(log: Array, form: LinearFractional) -> None:
    """In place, where the value that it was taken of had cancelled, underflowed or overflowed."""
    if log.size and not -NEAR_ONE_LOGIT < log.min() <= log.max() < np.inf:
        with np.errstate(all="ignore"):
            mask = ~((log > -NEAR_ONE_LOGIT) & (log < np.inf))
            mended = form.log(mask)
        log[mask] = np.where(np.isnan(mended), log[mask], mended)


def _log_linear(a: float, b: float, log_u: Array) -> Array:
    """log((a u + b) / max(u, 1))."""
    if a == 0 or b == 0:
        return np.asarray(np.log(a + b) + np.minimum(log_u if a else -log_u, 0))
    large, small = np.where(log_u > 0, a, b), np.where(log_u > 0, b, a)
    gap = -np.abs(log_u)
    total = a + b + small * np.expm1(gap) if a * b < 0 else large + small * np.exp(gap)
    return np.log(total)


def _logistic(x: Array) -> Array:
    return x


def _normal(x: Array) -> Array:
    from scipy.special import log_ndtr

    tail = log_ndtr(-np.abs(x))
    return np.asarray(np.sign(x) * (np.log1p(-np.exp(tail)) - tail))


def _error_function(x: Array) -> Array:
    return _normal(sqrt(2) * x)


def _hyperbolic(x: Array) -> Array:
    return 2 * x


def _gumbel(x: Array) -> Array:
    """The log odds of exp(-exp(x))."""
    log = -np.exp(x)
    return np.where(x < _LINEAR_BELOW, -x, log - np.log(-np.expm1(log)))


_FUNCTIONS: dict[str, tuple[Callable[[Array], Array], Coefficients]] = {
    "exp": (_logistic, (1, 0, 0, 1)),
    "expm1": (_logistic, (1, -1, 0, 1)),
    "expit": (_logistic, (1, 0, 1, 1)),
    "tanh": (_hyperbolic, (1, -1, 1, 1)),
    "ndtr": (_normal, (1, 0, 1, 1)),
    "erf": (_error_function, (1, -1, 1, 1)),
    "erfc": (_error_function, (0, 2, 1, 1)),
}
_OF_MINUS_EXP: dict[str, Coefficients] = {"exp": (1, 0, 1, 1), "expm1": (0, -1, 1, 1)}
_ARITHMETIC = ("add", "subtract", "multiply", "divide", "power", "negative", "reciprocal")
_FOLLOWED = frozenset([*_FUNCTIONS, *_ARITHMETIC, "log", "log1p"])
