"""Calling a model's functions, which return Distributions, on many values at once."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from posterity.core.batch import BATCH
from posterity.core.errors import InputError, InputTypeError
from posterity.core.linked import Array
from posterity.core.vectorize import Vectorized
from posterity.distributions import Distribution, as_distribution
from posterity.distributions.domains import REAL
from posterity.distributions.support import Support
from posterity.problem.design import SOLE_SOURCE

Sources = dict[str, Distribution]


class DistributionFunction(Vectorized):
    """A likelihood or a prior's function. Its result is a Distribution for each source of data."""

    _template: Sources | None = None

    def accept(self, result: Any) -> Sources:
        sources = result if isinstance(result, Mapping) else {SOLE_SOURCE: result}
        return {
            source: as_distribution(value, f"What {self.title[0].lower()}{self.title[1:]} returns")
            for source, value in sources.items()
        }

    def parts(self, result: Sources) -> tuple[Any, list[Array]]:
        structure = [(source, d._structure(), d.shape) for source, d in result.items()]
        return structure, [leaf.raw for d in result.values() for leaf in d._leaves()]

    def gather(self, results: list[Any], hidden: tuple[int, int]) -> Sources:
        accepted = [None if result is None else self.accept(result) for result in results]
        self._template = next((result for result in accepted if result), self._template)
        if self._template is None:
            raise self.failure or InputTypeError(f"{self.title} must return a Distribution.")
        return {
            source: _stack([result and result[source] for result in accepted], template, hidden)
            for source, template in self._template.items()
        }


def _stack(members: list[Any], template: Distribution, hidden: tuple[int, int]) -> Distribution:
    """Plain distributions, or None where there is none, as one with hidden axes."""
    kinds: dict[str, list[int]] = {}
    for position, member in enumerate(members):
        if member is not None:
            key = repr((member._structure(), [leaf.shape for leaf in member._leaves()]))
            kinds.setdefault(key, []).append(position)
    which = np.full(len(members), np.nan)
    components = []
    for number, positions in enumerate(kinds.values()):
        which[positions] = number
        filled = [members[i if which[i] == number else positions[0]] for i in range(len(members))]
        components.append(_stack_alike(filled, hidden))
    if not which.any():
        return components[0]
    return Cases(*components or [template], which=BATCH.wrap(which.reshape(hidden)))


def _stack_alike(members: list[Distribution], hidden: tuple[int, int]) -> Distribution:
    columns = zip(*(member._leaves() for member in members), strict=True)

    def stacked(first: Any) -> Any:
        raw = np.stack([np.asarray(leaf.raw)[..., 0, 0] for leaf in next(columns)], axis=-1)
        raw = raw.reshape(*raw.shape[:-1], *hidden)
        if raw.shape[-1] > 1 and (raw == raw[..., :1]).all():  # it does not use the parameters
            raw = raw[..., :1]
        return BATCH.wrap(raw)

    return members[0]._map(stacked)


class Cases(Distribution):
    """The component numbered `which`, as when a function picks its family with an `if`."""

    domains = {"which": REAL}  # noqa: RUF012

    def __init__(self, *components: Distribution, which: Any) -> None:
        if len({(d._event_shape, d.discrete) for d in components}) > 1:
            raise InputError("A function returns both discrete and continuous distributions.")
        super().__init__(*components, which=which)

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return self._components[0].discrete

    @property
    def proper(self) -> bool:  # type: ignore[override]
        return all(component.proper for component in self._components)

    @property
    def _event_shape(self) -> tuple[int, ...]:
        return self._components[0]._event_shape

    @property
    def _support(self) -> Support:
        return _AnyOf([component._support for component in self._components])

    def _select(self, hook: Callable[[Distribution], Array]) -> Array:
        (which,) = self._arrays
        chosen = [which == number for number in range(len(self._components))]
        return np.select(chosen, [hook(component) for component in self._components], np.nan)

    def _logpdf(self, x: Array) -> Array:
        return self._select(lambda d: d._log_density(x))

    def _cdf(self, x: Array) -> Array:
        return self._select(lambda d: _raw_result(d, "cdf", x))

    def _mean(self) -> Array:
        return self._select(lambda d: d._mean())

    def _var(self) -> Array:
        return self._select(lambda d: d._var())

    def _sample(self, rng: "np.random.Generator", shape: tuple[int, ...]) -> Array:
        values = self._select(lambda d: d._sample(rng, shape))
        return values.astype(np.int64) if self.discrete and not np.isnan(values).any() else values

    def _from_free(self, z: Array) -> tuple[Array, Array]:
        values, log_density = (self._select(lambda d, i=i: d._from_free(z)[i]) for i in (0, 1))  # type: ignore[misc]
        return values, log_density

    def _to_free(self, x: Array, rng: "np.random.Generator | None" = None) -> Array:
        return self._select(lambda d: d._to_free(x, rng))


def _raw_result(distribution: Distribution, method: str, x: Array) -> Array:
    moved = distribution._map(lambda leaf: BATCH.wrap(leaf.raw))
    return getattr(moved, method)(BATCH.wrap(x)).raw


class _AnyOf(Support):
    def __init__(self, supports: list[Support]) -> None:
        self.supports = supports

    def contains(self, x: Array) -> Array:
        return reduce(np.logical_or, (support.contains(x) for support in self.supports))

    def admits(self, x: Array) -> Array:
        return reduce(np.logical_or, (support.admits(x) for support in self.supports))

    def describe(self, where: tuple[int, ...]) -> str:
        return " or ".join(support.describe(where) for support in self.supports)

    def free_shape(self, event_shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.supports[0].free_shape(event_shape)

    def from_free(self, z: Array) -> tuple[Array, Any]:
        return self.supports[0].from_free(z)

    def to_free(self, x: Array, rng: "np.random.Generator | None" = None) -> Array:
        return self.supports[0].to_free(x, rng)
