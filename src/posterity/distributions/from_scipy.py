"""Taking in distributions from `scipy.stats`: as one of our families if possible, else wrapped."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from posterity import distributions as families
from posterity.arrays.hidden import Hidden
from posterity.core.errors import InputError, InputTypeError
from posterity.core.types import Array
from posterity.distributions.base import Distribution, Shape
from posterity.distributions.combinators.opaque import TRACE, Opaque
from posterity.distributions.domains import LIMIT, WHOLE, Domain
from posterity.distributions.structure import show
from posterity.distributions.support import Integers, Reals
from posterity.numerics.roots import along_first
from posterity.numerics.special import patch
from posterity.numerics.variates import as_integers

Make = Callable[..., Distribution]

# Each takes SciPy's shape parameters and then, as far as it can, loc and scale.
_ANYWHERE: dict[str, Make] = {
    "norm": families.Normal,
    "t": families.StudentT,
    "cauchy": families.Cauchy,
    "logistic": families.Logistic,
    "laplace": families.Laplace,
    "uniform": lambda loc, scale: families.Uniform(loc, loc + scale),
    "truncnorm": lambda a, b, loc, scale: families.Truncated(
        families.Normal(loc, scale), loc + a * scale, loc + b * scale
    ),
    "randint": lambda low, high, loc, _: families.DiscreteUniform(low + loc, high + loc - 1),
}
_UNSHIFTED: dict[str, Make] = {
    "gamma": lambda a, scale: families.Gamma(a, scale=scale),
    "erlang": lambda a, scale: families.Gamma(a, scale=scale),
    "chi2": lambda df, scale: families.Gamma(df / 2, scale=2 * scale),
    "expon": lambda scale: families.Exponential(scale=scale),
    "invgamma": lambda a, scale: families.InverseGamma(a, scale=scale),
    "lognorm": lambda s, scale: families.LogNormal(np.log(scale), s),
    "halfnorm": families.HalfNormal,
    "halfcauchy": families.HalfCauchy,
    "pareto": families.Pareto,
    "lomax": families.Lomax,
    "weibull_min": families.Weibull,
    "betaprime": families.BetaPrime,
}
_STANDARD: dict[str, Make] = {
    "beta": families.Beta,
    "bernoulli": families.Bernoulli,
    "binom": families.Binomial,
    "poisson": families.Poisson,
    "nbinom": families.NegativeBinomial,
    "betabinom": families.BetaBinomial,
    "betanbinom": families.BetaNegativeBinomial,
    "hypergeom": families.Hypergeometric,
}
_MULTIVARIATE: dict[str, Make] = {
    "multivariate_normal": lambda d: families.MultivariateNormal(d.mean, cov=d.cov),
    "multivariate_t": lambda d: families.MultivariateStudentT(d.df, d.loc, d.shape),
    "dirichlet": lambda d: families.Dirichlet(d.alpha),
    "multinomial": lambda d: families.Multinomial(d.n, d.p),
    "wishart": lambda d: families.Wishart(d.df, d.scale),
    "invwishart": lambda d: families.InverseWishart(d.df, d.scale),
}
# The new style has no public family name, so these go by its repr and are then checked.
_NEW_STYLE: dict[str, Make] = {
    "Normal": lambda d: families.Normal(d.mu, d.sigma),
    "StandardNormal": lambda d: families.Normal(0, 1),
    "Uniform": lambda d: families.Uniform(d.a, d.b),
    "Binomial": lambda d: families.Binomial(d.n, d.p),
    "Beta": lambda d: families.Beta(d.a, d.b),
    "Gamma": lambda d: families.Gamma(d.a, rate=1),
    "Poisson": lambda d: families.Poisson(d.mu),
}
_LEVELS = [0.1, 0.45, 0.8]
# A density that has fallen faster than this power, this many widths out, surely has a variance.
_LIGHT_POWER, _FAR = 5, 1e9
_LEAST_NCT_DF = 1e-15  # below it, SciPy 1.17 aborts the process from C++


def from_scipy(value: Any, name: str) -> Distribution | None:
    """`value` as one of our distributions, or None if it is not one of SciPy's."""
    if (stats := sys.modules.get("scipy.stats")) is None:
        return None
    generic = stats.rv_continuous | stats.rv_discrete
    if isinstance(value, generic):
        if value.numargs:
            raise InputTypeError(
                f"{name} is the family scipy.stats.{value.name}. Give its parameters: "
                f"{value.name}({value.shapes})."
            )
        return _from_frozen(stats, value, (), {})
    if isinstance(getattr(value, "dist", None), generic):
        return _from_frozen(stats, value.dist, value.args, value.kwds)
    make = _MULTIVARIATE.get(type(value).__name__.removesuffix("_frozen"))
    if make and type(value).__module__.startswith("scipy.stats"):
        return make(value)
    if hasattr(value, "iccdf") and not isinstance(value, type):
        return _from_new_style(value)
    if type(value).__module__ == "scipy.stats._multivariate":
        raise InputTypeError(
            f"{name} cannot be wrapped. Of SciPy's multivariate distributions, these can, when "
            f"given their parameters: {', '.join(_MULTIVARIATE)}."
        )
    return None


def _from_frozen(stats: Any, family: Any, args: Any, kwds: Any) -> Distribution:
    if family.name == "poisson_binom":
        raise InputTypeError("scipy.stats.poisson_binom cannot be wrapped: its p is a vector.")
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0, "scale": 1, **dict(zip(names, args, strict=False)), **kwds}
    values = {key: LIMIT.admit(given[key], f"{family.name}'s {key}") for key in names}
    *shapes, loc, scale = values.values()
    if hasattr(family, "xk"):  # from rv_discrete(values=...)
        return families.Finite(loc + family.xk, family.pk)
    if isinstance(family, stats.rv_discrete):
        values["loc"] = loc = WHOLE.admit(loc, f"{family.name}'s loc")
    built_in = type(getattr(stats, str(family.name), None)) is type(family)
    if built_in:
        if make := _ANYWHERE.get(family.name):
            return make(*shapes, loc, scale)
        if _is(loc, 0) and (make := _UNSHIFTED.get(family.name)):
            return make(*shapes, scale)
        if _is(loc, 0) and _is(scale, 1) and (make := _STANDARD.get(family.name)):
            return make(*shapes)
        if family.name == "geom" and _is(loc, -1):
            return families.Geometric(*shapes)
        if family.name == "vonmises":  # SciPy's repeats for ever, and so cannot be wrapped
            if not _is(scale, 1):
                raise InputError("vonmises must have scale 1. Use vonmises_line, or radians.")
            return families.VonMises(loc, *shapes)
    if isinstance(family, stats.rv_discrete):
        del values["scale"]
    return _Frozen(_Outside(family, isinstance(family, stats.rv_discrete)), values)


def _from_new_style(value: Any) -> Distribution:
    kinds = {kind.__name__ for kind in type(value).__mro__}
    wrapped = _NewStyle(_Outside(value, "DiscreteDistribution" in kinds))
    if "TransformedDistribution" in kinds:  # its repr and parameters can be the original's
        return wrapped
    try:
        ours = _NEW_STYLE[repr(value).partition("(")[0]](value)
    except (KeyError, AttributeError):
        return wrapped
    x = value.icdf(along_first(_LEVELS, len(wrapped.shape)))
    return ours if np.allclose(ours.cdf(x), value.cdf(x)) else wrapped


def _is(value: Hidden, number: float) -> bool:
    return not value.frame.rank and bool((value.raw == number).all())


@dataclass(frozen=True)
class _Outside:
    """One of SciPy's objects, with a name that is the same in every process."""

    value: Any
    discrete: bool

    @property
    def __name__(self) -> str:
        return str(getattr(self.value, "name", type(self.value).__name__))


class _Wrapped(Opaque):
    """A distribution whose formulas are SciPy's, under the method names of the frozen kind."""

    complaint = (
        "A scipy.stats object of this kind cannot depend on a parameter. "
        "Use one of posterity's families, or a frozen one such as scipy.stats.gumbel_r(loc, scale)."
    )

    def _call(self, method: str, *x: Array) -> Any:
        raise NotImplementedError

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return self.core.options[0].discrete

    def _require_valid(self) -> None:
        if not self.core.frame.tentative and np.isnan(self._support.low).any():
            raise InputError(f"{self!r} has parameters that SciPy rejects. See its documentation.")

    @cached_property
    def _support(self) -> Reals:
        low, high = (np.asarray(end, dtype=float) for end in self._call("support"))
        # Ends that are the same for every value of a parameter do not move with it.
        low, high = (x[..., :1] if (x == x[..., :1]).all() else x for x in (low, high))
        return (Integers if self.discrete else Reals)(low, high)

    def _logpdf(self, x: Array) -> Array:
        return self._call("logpmf" if self.discrete else "logpdf", x)

    def _log_tail(self, x: Array, upper: bool) -> Array:
        return self._call("logsf" if upper else "logcdf", x)

    def _mean(self) -> Array:
        return self._moment("mean", super()._mean)

    def _var(self) -> Array:
        return self._moment("var", super()._var)

    def _moment(self, name: str, ours: Callable[[], Array]) -> Array:
        """SciPy's, unless a tail is heavy: it gives finite numbers for some that diverge."""
        low, centre, high = self.core.quantile(along_first(_LEVELS, len(self.core.raw_shape)))
        width = np.maximum(high - low, self.discrete)
        far = centre + width * along_first([-_FAR, _FAR], centre.ndim)
        if (self.core.log_density(far) + np.log(width) > -_LIGHT_POWER * np.log(_FAR)).any():
            return ours()
        theirs = self._call(name)
        return theirs if np.isfinite(theirs).all() else ours()

    def _inverse_tail(self, p: Array, upper: bool) -> Array:
        try:
            found = self._call("isf" if upper else "ppf", p)
        except (ArithmeticError, RuntimeError, TypeError, ValueError):  # its solvers fail far out
            return super()._inverse_tail(p, upper)
        return np.clip(found, self._support.low, self._support.high)


class _Frozen(_Wrapped):
    def __init__(self, family: _Outside, arguments: dict[str, Hidden]) -> None:
        # A family without shape parameters, such as a histogram, may hold data of its own.
        trace = [0] if family.value.numargs else family.value.ppf(_LEVELS)
        self._assemble_({**arguments, "trace": TRACE.admit(trace, "trace")}, (), (family,), ())
        self._require_valid()

    class _Domains(dict[str, Domain]):
        def __missing__(self, name: str) -> Domain:
            return LIMIT

    domains: ClassVar = _Domains(trace=TRACE)

    def _call(self, method: str, *x: Array) -> Any:
        family = self.core.options[0].value
        arrays = list(self._arrays[:-1])
        if family.name == "nct":
            arrays[0] = np.where(arrays[0] < _LEAST_NCT_DF, np.nan, arrays[0])
        # Some of SciPy's formulas fail unless every argument has the full shape.
        full = np.broadcast_arrays(*x, *arrays)
        result = getattr(family, method)(*full)
        if method == "logpdf":
            # Many are the logarithm of a density, which underflows far later in a longer float.
            with suppress(TypeError, ValueError):  # SciPy's special functions refuse one
                return patch(result, result == -np.inf, partial(_in_longer_floats, family), *full)
        return result

    def _sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        if np.isnan(self._support.low).any():
            return super()._sample(rng, shape)
        family = self.core.options[0].value
        arrays = [np.asarray(x) for x in self._arrays[:-1]]
        shapes, (loc, *scale) = arrays[: family.numargs], arrays[family.numargs :]
        # Shifted here, as vonmises_line would wrap its own shifted draws around the circle.
        standard = family.rvs(*shapes, size=shape, random_state=rng)
        return as_integers(loc + standard) if self.discrete else loc + scale[0] * standard

    def _scipy_(self, stats: Any) -> Any:
        return self.core.options[0].value(**self.params)

    def __repr__(self) -> str:
        shown = (f"{name}={show(x)}" for name, x in self.core.arguments.items() if name != "trace")
        return f"scipy.stats.{self.core.options[0].__name__}({', '.join(shown)})"


def _in_longer_floats(family: Any, *arguments: Array) -> Array:
    return np.asarray(family.logpdf(*(np.asarray(x, np.longdouble) for x in arguments)), float)


class _NewStyle(_Wrapped):
    domains: ClassVar = {"trace": TRACE}
    _METHODS: ClassVar = {"logsf": "logccdf", "ppf": "icdf", "isf": "iccdf", "var": "variance"}

    def __init__(self, outside: _Outside) -> None:
        shape = np.shape(outside.value.support()[0])
        try:
            trace = np.nan_to_num(outside.value.icdf(along_first(_LEVELS, len(shape)))).ravel()
        except TypeError as error:  # as when a reflected family has a parameter named p
            raise InputError(f"SciPy cannot find quantiles of {outside.value}: {error}") from error
        super().__init__(options=(outside,), size=shape or None, trace=trace)
        self._require_valid()

    def _call(self, method: str, *x: Array) -> Any:
        function = getattr(self.core.options[0].value, self._METHODS.get(method, method))
        if not x:
            return np.asarray(function())[..., None, None]
        # Its own parameters broadcast from the right, so the hidden axes go to the front.
        padded = np.asarray(x[0])[(None,) * (len(self.shape) + 2 - x[0].ndim)]
        return np.moveaxis(function(np.moveaxis(padded, (-2, -1), (0, 1))), (0, 1), (-2, -1))

    def _scipy_(self, stats: Any) -> Any:
        return self.core.options[0].value

    def __repr__(self) -> str:
        return f"scipy.stats.{self.core.options[0].value}"
