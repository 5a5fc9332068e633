"""The public methods of every distribution, over its `structure` and its `hooks`."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from posterity.arrays.hidden import PLAIN, Hidden, by_element, expand, frame_of
from posterity.arrays.inverse_links import FOLLOWING
from posterity.arrays.labels import element_name, shown
from posterity.arrays.lifting import lift, require
from posterity.arrays.linked import with_tails
from posterity.arrays.sets import place
from posterity.core.errors import InputError, InputTypeError
from posterity.core.inputs import as_count, as_probability
from posterity.core.streams import Seed, Stream
from posterity.core.types import Array
from posterity.distributions.core import Core, filled, require_room
from posterity.distributions.hooks import Hooks
from posterity.distributions.provenance import provenances_of, record
from posterity.distributions.structure import Shape
from posterity.distributions.support import Integers
from posterity.numerics.sums import total
from posterity.summaries.draws import Draws, DrawsFrame, NumbersOrDraws
from posterity.summaries.intervals import Interval

__all__ = ["Distribution", "Shape", "as_distribution", "total"]

SciPyDistribution: TypeAlias = Any  # SciPy ships no types, and its frozen classes are private

_DEFAULT_DRAWS = 20_000  # the standard error of a mean is then under 1% of the sd

Method = TypeVar("Method", bound=Callable[..., Any])


def _differentiable(method: Method) -> Method:
    """Let a gradient or a proof of independence follow a method that a model's function calls."""

    @wraps(method)
    def recorded(self: "Distribution", *unnamed: Any, **named: Any) -> Any:
        result = method(self, *unnamed, **named)
        if not frame_of(result).records:
            is_link = len(unnamed) == 1 and isinstance(unnamed[0], Hidden)
            if is_link and not self.shape and self.core.frame is PLAIN:
                function = {"function": partial(method, self)}
                return unnamed[0]._made_by_(result, by_element, unnamed, function)
            return result
        from posterity.distributions.traced.densities import call

        return call(self, method, *unnamed, *named.values())

    return cast(Method, recorded)


class Distribution(Hooks):
    """An immutable probability distribution, or an array of independent ones.

    Parameters broadcast, and may be arrays, `po.each` values or Draws. Methods give a number for
    numbers, an array for arrays (led by the data sets under `po.each`) and Draws for Draws.
    """

    @_differentiable
    def logpdf(self, x: Any) -> NumbersOrDraws:
        """The log density at `x`; for a discrete distribution, the log mass."""
        return self.core.evaluate(self._log_density_, x)

    @_differentiable
    def pdf(self, x: Any) -> NumbersOrDraws:
        """The density at `x`; for a discrete distribution, the mass."""
        return self.core.evaluate(lambda raw: np.exp(self._log_density_(raw)), x)

    def logpmf(self, x: Any) -> NumbersOrDraws:
        """log P(X = x), for a discrete distribution."""
        _require_discrete(self, "logpdf")
        return self.logpdf(x)

    def pmf(self, x: Any) -> NumbersOrDraws:
        """P(X = x), for a discrete distribution."""
        _require_discrete(self, "pdf")
        return self.pdf(x)

    @_differentiable
    def cdf(self, x: Any) -> NumbersOrDraws:
        """P(X <= x)."""
        return _tail(self, x, upper=False)

    @_differentiable
    def sf(self, x: Any) -> NumbersOrDraws:
        """P(X > x), without the rounding of 1 - cdf."""
        return _tail(self, x, upper=True)

    @_differentiable
    def logcdf(self, x: Any) -> NumbersOrDraws:
        """log P(X <= x), finite however far out `x` lies in the support."""
        return self.core.evaluate(self._logcdf_, x, elementwise=True)

    @_differentiable
    def logsf(self, x: Any) -> NumbersOrDraws:
        """log P(X > x), finite however far out `x` lies in the support."""
        return self.core.evaluate(self._logsf_, x, elementwise=True)

    @_differentiable
    def quantile(self, prob: Any) -> NumbersOrDraws:
        """The least x with P(X <= x) >= `prob`. 0 and 1 give the ends of the support."""
        p = lift(prob, "prob")
        require((p.raw >= 0) & (p.raw <= 1), p, "prob", "must be a probability, from 0 to 1")
        return self.core.evaluate(
            lambda raw: self._as_values_(self._quantile_or_end_(raw)), p, elementwise=True
        )

    def median(self) -> NumbersOrDraws:
        """The quantile at one half."""
        return self.quantile(0.5)

    @_differentiable
    def mean(self) -> NumbersOrDraws:
        """The mean. It is infinite if one tail is too heavy for it, and an error if both are."""
        return _moment(self, self._mean, "mean")

    @_differentiable
    def var(self) -> NumbersOrDraws:
        """The variance. It is infinite if a tail is too heavy, and an error if there is no mean."""
        return _moment(self, self._var, "variance")

    @_differentiable
    def std(self) -> NumbersOrDraws:
        """The standard deviation: the square root of `var`."""
        return _moment(self, lambda: np.sqrt(self._var()), "standard deviation")

    @_differentiable
    def mode(self) -> NumbersOrDraws:
        """The value of highest density: the lower of two tied peaks, the middle of a flat top."""
        return _value(self, _summarise(self, self._mode))

    @_differentiable
    def interval(self, prob: float = 0.95) -> Interval:
        """The interval that holds `prob` and leaves equal tails. Unpacks as `low, high`."""
        return _ends(self, self._interval_, prob)

    @_differentiable
    def hpd(self, prob: float = 0.95) -> Interval:
        """The shortest interval that holds `prob` (at least `prob`, if discrete).

        Examples:
            >>> po.Beta(4, 1).hpd()
            Interval(low=0.472871, high=1)
        """
        return _ends(self, self._hpd_, prob)

    def hpd_set(self, prob: float = 0.95) -> list[Interval | Any]:
        """The densest region that holds `prob`, as a list of intervals.

        Arrays and `po.each` give nested lists, led by the data sets.

        Examples:
            >>> po.Beta(0.5, 0.5).hpd_set()
            [Interval(low=0, high=0.46077), Interval(low=0.53923, high=1)]
        """
        ends = _summarise(self, self._hpd_set_, as_probability(prob))
        shape = (len(ends[0]), *self.shape, self.core.frame.n_sets, ends[0].shape[-1])
        lows, highs = (np.broadcast_to(end, shape) for end in ends)
        if self.core.frame.rank == PLAIN.rank:
            pieces = np.moveaxis(np.stack([lows, highs], -1)[..., 0, :], (-2, 0), (0, -2))
            nested = _nest(pieces, int if isinstance(self._support, Integers) else float)
            return nested if self.core.frame.sets else nested[0]
        if np.isnan(lows).any():
            raise InputError("The number of intervals differs between draws. Use .hpd().")
        pairs = zip(lows, highs, strict=True)
        return [Interval(*(_value(self, end) for end in pair)) for pair in pairs]

    def sample(self, n: int | None = None, *, rng: Seed = None) -> Draws:
        """`n` independent draws (20,000 by default); with Draws as parameters, one for each."""
        frame = self.core.frame
        if not isinstance(frame, DrawsFrame):
            frame = DrawsFrame(frame.sets, as_count(_DEFAULT_DRAWS if n is None else n, "n"))
        elif n not in (None, frame.count):
            raise InputError(f"n must be {frame.count}, the number of draws of the parameters.")
        stream = Stream.from_rng(rng).child("sample", self.core.fingerprint())
        raw = self.core.draw(stream, (*self.core.batch_shape, frame.n_sets, frame.count))
        return frame.drawn_from(stream).wrap(raw).labelled(shown(self.core.axes))

    def transform(
        self, f: Callable[[Any], Any], *, inverse: Callable[[Any], Any] | None = None
    ) -> "Distribution":
        """The distribution of f(X), with its Jacobian.

        `po.odds`, `po.log_odds`, `po.expit`, `np.log` and `np.exp` need no `inverse`. Any other `f`
        must be monotone and take one number.
        """
        from posterity.distributions.combinators.transformed import transform

        return record(transform(self, f, inverse), *provenances_of(self))

    def to_scipy(self) -> SciPyDistribution:
        """The same distribution, as a frozen one from `scipy.stats`."""
        from scipy import stats

        if self.core.frame.rank > PLAIN.rank:
            raise InputTypeError("SciPy cannot take Draws as parameters. Pass their .values.")
        with np.errstate(all="ignore"):
            return self._scipy_(stats)


def as_distribution(value: Any, name: str = "value") -> Distribution:
    """`value`, which must be one of our distributions or one of SciPy's."""
    if isinstance(value, Distribution):
        return value
    from posterity.distributions.from_scipy import from_scipy

    if (adapted := from_scipy(value, name)) is not None:
        return adapted
    raise InputTypeError(
        f"{name} must be a Distribution, such as po.Normal(0, 1), not {value!r:.80}."
    )


def _tail(distribution: Distribution, x: Any, upper: bool) -> Any:
    """`sf` or `cdf`. In a model or on Draws it keeps its logarithms, as a probit link needs."""
    core, point = distribution.core, lift(x, "x")
    function = core.sf if upper else core.cdf
    if not (core.frame.rank or point.frame.rank) or not FOLLOWING.get():
        return core.evaluate(function, point, elementwise=True)

    def linked(raw: Array) -> Array:
        def log_tail(mask: Array, complement: bool) -> Array:
            method = Core.logsf if upper != complement else Core.logcdf
            if core.event_shape or (few := core.select(mask)) is None:
                return np.broadcast_to(method(core, raw), mask.shape)[mask]
            chosen = expand(raw, mask.shape)[mask][None]
            return np.broadcast_to(method(few.core, chosen), chosen.shape)[0]

        p = function(raw)
        shape = np.broadcast_shapes(p.shape, raw.shape, core.raw_shape)
        return with_tails(expand(p, shape), log_tail)

    return core.evaluate(linked, point, elementwise=True)


def _summarise(distribution: Distribution, hook: Callable[..., Any], *arguments: float) -> Any:
    require_room(distribution.core.frame, distribution.shape)
    with np.errstate(all="ignore"):
        return hook(*arguments)


def _result(distribution: Distribution, raw: Any) -> Any:
    """A raw summary, as users receive it."""
    return distribution.core.frame.result(filled(raw, distribution.shape))


def _value(distribution: Distribution, raw: Array) -> Any:
    """The same for a summary that is one of the distribution's values, and so may be an integer."""
    return _result(distribution, distribution._as_values_(raw))


def _ends(
    distribution: Distribution, hook: Callable[[float], tuple[Array, Array]], prob: float
) -> Interval:
    low, high = _summarise(distribution, hook, as_probability(prob))
    return Interval(_value(distribution, low), _value(distribution, high))


def _moment(distribution: Distribution, hook: Callable[[], Array], name: str) -> Any:
    raw, frame = filled(_summarise(distribution, hook), distribution.shape), distribution.core.frame
    if not frame.tentative and (undefined := np.isnan(raw)).any():
        *index, data_set, _ = np.unravel_index(np.argmax(undefined), undefined.shape)
        where = element_name(" at ", tuple(index), distribution.core.axes) if index else ""
        where += place(frame.sets, data_set)
        raise InputError(
            f"The {name} of {distribution!r} is undefined{where}: both tails are too heavy. "
            "Use .median() and .interval()."
        )
    return frame.result(raw)


def _require_discrete(distribution: Distribution, instead: str) -> None:
    if not distribution.discrete:
        raise InputTypeError(f"{type(distribution).__name__} is continuous. Use .{instead}().")


def _nest(pieces: Array, kind: type) -> list[Any]:
    """Nested lists of the intervals in an array shaped `(..., piece, 2)`."""
    if pieces.ndim > 2:
        return [_nest(row, kind) for row in pieces]
    return [Interval(kind(low), kind(high)) for low, high in pieces.tolist() if low == low]
