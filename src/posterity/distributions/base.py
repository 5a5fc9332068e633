"""What every distribution shares: its arguments, its shape and its public methods.

A family declares `domains` and `_support`, and writes its formulas in the hooks that start with an
underscore. Hooks see raw arrays, `(*shape, sets, samples)`, so plain elementwise NumPy serves for
numbers, arrays, `po.each`, Draws and a sampler's proposals alike. They run with NumPy's
floating-point warnings off, and must turn a NaN parameter into a NaN result.
"""

from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import Any, ClassVar, Self

import numpy as np

from posterity.core.errors import InputError, InputTypeError
from posterity.core.hidden import Frame, Hidden, broadcast_shapes, expand, join
from posterity.core.inputs import as_count, as_shape, lift, require_aligned
from posterity.core.limits import require_memory
from posterity.core.linked import Array
from posterity.core.streams import Seed, Stream, digest
from posterity.distributions.domains import Domain
from posterity.distributions.support import Support
from posterity.summaries.draws import Draws, DrawsFrame

Shape = tuple[int, ...]


class Distribution:
    """An immutable probability distribution, or an array of independent ones."""

    domains: ClassVar[Mapping[str, Domain]] = {}
    discrete: bool = False
    proper: bool = True

    def __init__(
        self,
        *components: "Distribution",
        size: Any = None,
        options: tuple[Any, ...] = (),
        **arguments: Any,
    ) -> None:
        """Check `arguments` against `domains`.

        `components` are the distributions that this one is built on; `options` are settings that
        are not arrays. With `size`, these are the whole state: derive the rest in cached properties.
        """
        require_aligned(arguments)
        family = type(self).__name__
        admitted = {
            name: self.domains[name].admit(value, f"{family}'s {name}")
            for name, value in arguments.items()
        }
        self._assemble(
            admitted, components, options, () if size is None else as_shape(size, "size")
        )

    def _assemble(
        self,
        arguments: dict[str, Hidden],
        components: tuple["Distribution", ...],
        options: tuple[Any, ...],
        size: Shape,
    ) -> None:
        self._arguments, self._components, self._options = arguments, components, options
        self._size = size
        self._frame = join(
            [*(x.frame for x in arguments.values()), *(d._frame for d in components)]
        )
        shapes = {
            name: x.shape[: x.ndim - self.domains[name].ndim] for name, x in arguments.items()
        }
        shapes.update({f"component {i}": d._batch_shape for i, d in enumerate(components)})
        self._batch_shape = broadcast_shapes({**shapes, "size": size})
        if size and self._batch_shape != size:
            raise InputError(f"size is {size}, but the parameters have shape {self._batch_shape}.")

    def _map(self, function: Callable[[Hidden], Hidden]) -> Self:
        """The same distribution with each argument, at any depth, moved to new hidden axes."""
        mapped = object.__new__(type(self))
        arguments = {name: function(value) for name, value in self._arguments.items()}
        components = tuple(component._map(function) for component in self._components)
        mapped._assemble(arguments, components, self._options, self._size)
        return mapped

    def _leaves(self) -> Iterator[Hidden]:
        """Every argument, at any depth."""
        yield from self._arguments.values()
        for component in self._components:
            yield from component._leaves()

    def _structure(self) -> tuple[Any, ...]:
        """All but the leaves, with a `repr` that is the same in every process."""
        options = [getattr(option, "__name__", option) for option in self._options]
        parts = [component._structure() for component in self._components]
        return type(self).__name__, list(self._arguments), options, self._size, parts

    def _fingerprint(self) -> bytes:
        return digest(repr(self._structure()), [leaf.raw for leaf in self._leaves()])

    @property
    def _arrays(self) -> tuple[Array, ...]:
        """The raw arguments, in the order in which they were passed to `__init__`."""
        return tuple(value.raw for value in self._arguments.values())

    @property
    def _event_shape(self) -> Shape:
        """The shape of one value of one distribution: `()` for a scalar family."""
        return ()

    @property
    def shape(self) -> Shape:
        """The shape of one draw."""
        return (*self._batch_shape, *self._event_shape)

    @property
    def params(self) -> dict[str, Any]:
        """The parameters, by the names with which they were given."""
        return {name: x.frame.result(x.raw) for name, x in self._arguments.items()}

    # Hooks.

    @property
    def _support(self) -> Support:
        raise NotImplementedError

    def _logpdf(self, x: Array) -> Array:
        """The log density or mass of each value in the support."""
        raise NotImplementedError

    def _summed_logpdf(self, x: Array) -> Array:
        """`_logpdf` summed to `(sets, samples)`. Override it where a sum has a short cut."""
        return total(self._logpdf(x), self._summed_shape(x))

    def _sample(self, rng: "np.random.Generator", shape: Shape) -> Array:
        """Random values for a raw `shape`; any event axes go just before the hidden ones."""
        raise NotImplementedError

    # What samplers call.

    def _summed_shape(self, x: Array) -> Shape:
        values = x.shape[: x.ndim - 2 - len(self._event_shape)]
        return broadcast_shapes({"x": values, "the distribution": self._batch_shape})

    def _log_density(self, x: Array) -> Array:
        """`_logpdf`, and -inf outside the support."""
        inside = self._support.contains(x)
        return self._logpdf(x) if inside.all() else np.where(inside, self._logpdf(x), -np.inf)

    def _total_log_density(self, x: Array) -> Array:
        """The joint log density of all of `x`, shaped `(sets or 1, samples or 1)`."""
        if self._support.contains(x).all():
            return self._summed_logpdf(x)
        return total(self._log_density(x), self._summed_shape(x))

    @property
    def _free_shape(self) -> Shape:
        """The shape of the unconstrained coordinates of one draw."""
        return (*self._batch_shape, *self._support.free_shape(self._event_shape))

    def _from_free(self, z: Array) -> tuple[Array, Array]:
        """The values at unconstrained coordinates, and the total log density of the coordinates."""
        x, log_jacobian = self._support.from_free(z)
        return x, self._summed_logpdf(x) + total(log_jacobian, self._batch_shape)

    def _to_free(self, x: Array, rng: "np.random.Generator | None" = None) -> Array:
        return self._support.to_free(x, rng)

    def _sample_free(self, rng: "np.random.Generator", hidden: Shape) -> Array:
        """Random unconstrained coordinates; merely dispersed ones for an improper distribution."""
        return self._to_free(self._sample(rng, (*self._batch_shape, *hidden)), rng)

    # Public methods.

    def logpdf(self, x: Any) -> Any:
        """The log density at `x`."""
        return self._evaluate(self._log_density, x)

    def sample(self, n: int | None = None, *, rng: Seed = None) -> Draws:
        """`n` independent draws; with Draws as parameters, one for each of theirs."""
        frame = self._frame
        if not isinstance(frame, DrawsFrame):
            frame = DrawsFrame(frame.sets, as_count(20_000 if n is None else n, "n"))
        elif n not in (None, frame.count):
            raise InputError(f"n must be {frame.count}, the number of draws of the parameters.")
        require_memory(frame.count * frame.n_sets * prod(self.shape), "These draws")
        stream = Stream.from_rng(rng).child("sample", self._fingerprint())
        with np.errstate(all="ignore"):
            raw = self._sample(stream.generator(), (*self._batch_shape, frame.n_sets, frame.count))
        draws: Draws = frame.drawn_from(stream).wrap(raw)
        return draws

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self.params.items())
        return f"{type(self).__name__}({shown})"

    def _evaluate(self, hook: Callable[[Array], Array], x: Any, name: str = "x") -> Any:
        point = lift(x, name)
        raw = point.raw if point.dtype.kind == "f" else point.raw.astype(float)
        shape = self._summed_shape(raw)
        with np.errstate(all="ignore"):
            result = hook(raw)
        return join([self._frame, point.frame]).result(expand(result, (*shape, *result.shape[-2:])))


def total(term: Any, shape: Shape) -> Array:
    """The sum of a raw term over the visible `shape`, without broadcasting it there first."""
    term = np.asarray(term)
    if term.ndim <= 2:
        summed = term.reshape(1, 1) if term.ndim == 0 else term
    else:
        summed = term.sum(axis=tuple(range(term.ndim - 2)))
    if (count := prod(shape)) == 0:
        return np.zeros(summed.shape)
    copies = count // prod(term.shape[:-2])
    return summed if copies == 1 else summed * copies


def as_distribution(value: Any, name: str) -> Distribution:
    """`value`, which must be one of our distributions or one of SciPy's."""
    if isinstance(value, Distribution):
        return value
    raise InputTypeError(
        f"{name} must be a Distribution, such as po.Normal(0, 1), not {value!r:.80}."
    )
