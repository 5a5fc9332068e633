"""One condition of a study of a model: how its data arise, and how they are fitted."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from difflib import get_close_matches
from math import ceil, prod
from typing import Any

import numpy as np

from posterity.arrays.alignment import in_order_of
from posterity.arrays.batch import BATCH
from posterity.arrays.hidden import Frame, Hidden, expand
from posterity.arrays.labels import UNLABELLED, Axes, element_names
from posterity.arrays.lifting import lift
from posterity.arrays.linked import rearrange
from posterity.arrays.sets import Sets
from posterity.core.errors import (
    ConvergenceError,
    DomainError,
    InputError,
    InputTypeError,
    SizeError,
    suggest,
)
from posterity.core.limits import require_memory
from posterity.core.streams import Stream
from posterity.core.types import Array
from posterity.distributions import Distribution, Fixed
from posterity.distributions.domains import is_whole
from posterity.model import Model
from posterity.posterior import Posterior
from posterity.problem import Design, simulation
from posterity.problem.binding import bind
from posterity.problem.data import as_given
from posterity.problem.options import (
    FEWER_DRAWS,
    FIT_OPTIONS,
    Options,
    pop_fit_options,
    refuse_collisions,
)
from posterity.studies.arguments import (
    by_source,
    definitions,
    is_distribution,
    known_to,
    read_distribution,
    read_repeats,
    require_labels_as_in,
    require_one_set,
)
from posterity.studies.failures import convergence_errors

# Raw arrays with the replicates along the samples axis: `(*shape, 1, replicates)`.
Replicates = dict[str, Array]
# Takes the fit of some data sets and their positions, and gives named arrays of one number each.
Measure = Callable[[Posterior, Array], dict[str, Array]]

_DRAWS_IN_A_BLOCK = 2**21  # 16 MB of floats. Changing it changes a seeded study's results.
_PILOT_SIZES = (2, 25)  # replicates; the second pilot runs only if the first fails


class NoRoomForDraws(Exception):  # noqa: N818
    """A measure may need draws, and was given more data sets than a block of draws can hold."""


class Scenario:
    """True values, known values and the options of a fit, checked against the models.

    Args:
        given: All of those by name, and `repeats`.
        from_prior: Whether a parameter that is given no true value is drawn from its prior. If
            not, only one that is `Fixed` or depends on other parameters may be left out.
        arguments: The names of the study's own arguments, to suggest for a misspelt name.

    Attributes:
        drawn: The model's known values that are drawn afresh in each replicate.
        repeats_of: The shape of each source's repeats.
        with_truths: The parameters of either model that have true values.
        sources: The distribution of one repeat of the data; None if it varies between replicates.
        parameters: The shape of each of the model's parameters that has a true value and varies.
        cost: How many numbers one replicate holds.
        simulator_cost: How many of them the simulator makes.
    """

    def __init__(
        self,
        model: Model,
        simulator: Model | None,
        given: Mapping[str, Any],
        *,
        from_prior: bool,
        arguments: Collection[str],
    ) -> None:
        self.model = model
        fitted, source = definitions(model, simulator)
        given = dict(given)
        repeats = given.pop("repeats", None)
        self.repeats = read_repeats(repeats)
        self.options = Options.read(**pop_fit_options(given))
        if "strict" in self.options.stated:
            raise InputTypeError("strict is not an option here. Pass on_failure='drop' instead.")

        used = [*fitted.names, *source.names, *fitted.known_names, *source.known_names]
        for name in given:
            if name not in used:
                options = get_close_matches(name, {*FIT_OPTIONS, *arguments})
                hint = suggest(name, [*dict.fromkeys(used), *options])
                raise InputTypeError(f"The model does not use {name!r}. {hint}")
        self._known_distributions = {
            name: read_distribution(given[name], name)
            for name in dict.fromkeys([*source.known_names, *fitted.known_names])
            if is_distribution(given.get(name))
        }
        self.drawn = [name for name in fitted.known_names if name in self._known_distributions]
        examples = given | {n: _example(x) for n, x in self._known_distributions.items()}
        known = known_to(fitted, examples)  # which may be a parameter of the simulator
        refuse_collisions("Model.fit", known, data=True, rng=True)  # `analyse` passes both
        self._source = bind(source, known_to(source, examples))
        self._fitted = self._source if source is fitted else bind(fitted, known)
        self.known = dict(self._fitted.known)
        for problem in (self._source, self._fitted):
            require_one_set(problem.frame, "A prior")

        shapes = {**self._fitted.parameters, **self._source.parameters}
        self._shapes = {name: parameter.shape for name, parameter in shapes.items()}
        self._truths = {n: self._read_truth(n, given[n]) for n in self._shapes if n in given}
        for name in source.priors:
            if name not in self._truths:
                self._require_drawable(name, from_prior)
        self.with_truths = list(dict.fromkeys([*source.priors, *self._truths]))
        self.parameters = {
            name: self._fitted.parameters[name].shape
            for name in fitted.names
            if name in self.with_truths and not isinstance(fitted.priors[name], Fixed)
        }
        for name, shape in self.parameters.items():
            if shape != self._shapes[name]:
                raise InputError(
                    f"{name} has shape {shape} in the model and {self._shapes[name]} in the "
                    "simulator. Give them different names."
                )
            if name in self._source.parameters:
                ours, theirs = (x.parameters[name].axes for x in (self._fitted, self._source))
                require_labels_as_in(ours, theirs, f"{name} in the simulator", "the model")

        design = Design(self._source.known, {})
        self.sources = self._constant_sources()
        sources = self.sources or self._source.likelihood(design, self._source.probe)
        self.repeats_of = by_source(self.repeats, sources)
        self.shapes = {name: (*self.repeats_of[name], *d.shape) for name, d in sources.items()}
        drawn = {name: d.shape for name, d in self._known_distributions.items()}
        self.cost = sum(map(prod, [*self.shapes.values(), *(drawn | self._shapes).values()]))
        simulated = [parameter.shape for parameter in self._source.parameters.values()]
        simulated += [drawn[name] for name in source.known_names if name in drawn]
        self.simulator_cost = sum(map(prod, [*self.shapes.values(), *simulated]))
        require_memory(self.cost, "The data of one replicate", "Ask for fewer repeats")

    @property
    def block_size(self) -> int:
        """How many replicates to fit at once, if each keeps its draws."""
        draws = self.options.draws or FEWER_DRAWS
        size = draws * sum(prod(p.shape) for p in self._fitted.parameters.values()) + self.cost
        return max(1, _DRAWS_IN_A_BLOCK // size)

    def axes_of(self, name: object) -> Axes:
        """The labels that name a parameter's elements; none for any other quantity.

        A vector's own axis stays numbered, as it is in the columns that checkpoints have saved.
        """
        if name not in self._fitted.parameters:
            return ()
        axes = self._fitted.parameters[str(name)].axes
        count = len(self._fitted.probed_priors[str(name)].core.batch_shape)
        return tuple(axis if i < count else UNLABELLED for i, axis in enumerate(axes))

    def truths(self, size: int, rng_for: Callable[[str], "np.random.Generator"]) -> Replicates:
        """Every true value, and every known value that is drawn, in each of `size` replicates."""
        values: Replicates = {}

        def draw(name: str, distribution: Distribution, shape: tuple[int, ...]) -> Array:
            with np.errstate(all="ignore"):
                return simulation.sample(distribution, shape, (1, size), rng_for(name))

        for name, distribution in self._known_distributions.items():
            if name not in self._source.parameters:
                values[name] = draw(name, distribution, distribution.shape)
        for name in self.with_truths:
            truth, shape = self._truths.get(name), self._shapes[name]
            if isinstance(truth, Hidden) or name in values:
                raw = truth.raw if isinstance(truth, Hidden) else values[name]
                values[name] = expand(raw, (*shape, 1, size))
            elif truth is None:
                prior = self._source.prior(name, self._for_simulator(values), check=True)
                values[name] = draw(name, prior, shape)
            else:
                values[name] = draw(name, truth, shape)
        return values

    def simulate(self, truths: Replicates, size: int, rng: "np.random.Generator") -> Replicates:
        design, values = Design(self._source.known, self.shapes), self._for_simulator(truths)
        if self.sources is None and not self._simulator_draws_known_values:
            seed = Stream.from_rng(rng)
            return simulation.simulate(self._source, design, values, (1, size), seed)
        sources = self.sources or self._source.likelihood(design, values, check=True)
        with np.errstate(all="ignore"):
            return {
                name: simulation.sample(sources[name], shape, (1, size), rng)
                for name, shape in self.shapes.items()
            }

    def analyse(
        self, data: Replicates, truths: Replicates, measure: Measure, rng: "np.random.Generator"
    ) -> tuple[dict[str, Array], dict[int, Exception]]:
        """`measure` of the fit of each data set, and the errors of those that fail, by position.

        Of `truths`, the fits see only the known values that are `drawn`.
        """
        count = next(iter(data.values())).shape[-1]
        values: dict[str, Array] = {}
        errors: dict[int, Exception] = {}
        keywords: dict[str, Any] = {**self.options.stated, **self.known}
        waiting = [slice(0, count)]
        while waiting:
            part = waiting.pop()
            positions = np.arange(part.start, part.stop)
            marked = as_given({source: as_sets(raw[..., part]) for source, raw in data.items()})
            keywords |= {name: as_sets(truths[name][..., part]) for name in self.drawn}
            try:
                post = self.model.fit(marked, rng=rng, strict=False, progress=False, **keywords)
                measured = measure(post, positions)
            except (InputTypeError, MemoryError, SizeError):  # which no data can cause
                raise
            except NoRoomForDraws:
                waiting += _pieces(part, self.block_size)
                continue
            except Exception as error:  # halve the data sets, to find those to blame
                if len(positions) == 1:
                    errors[part.start] = error
                else:
                    waiting += _pieces(part, ceil(len(positions) / 2))
                continue
            errors.update({part.start + i: e for i, e in convergence_errors(post).items()})
            if len(positions) == count:
                return measured, errors
            for name, found in measured.items():
                values.setdefault(name, np.zeros(count, found.dtype))[part] = found
        return values, errors

    def pilot(self, measure: Measure) -> dict[str, Array]:
        """The measures of a few replicates. Faults in the code raise here."""
        rng = Stream(b"pilot").generator()
        for size in _PILOT_SIZES:
            truths = self.truths(size, lambda _: rng)
            measured, errors = self.analyse(self.simulate(truths, size, rng), truths, measure, rng)
            if measured or isinstance(errors[0], ConvergenceError | DomainError):
                return measured
        raise errors[0]

    @property
    def _simulator_draws_known_values(self) -> bool:
        return not self._known_distributions.keys().isdisjoint(self._source.known)

    def _for_simulator(self, truths: Replicates) -> dict[str, Any]:
        """Its parameters' true values, and those of its known values that vary."""
        drawn = self._known_distributions.keys() & self._source.known
        return {
            name: BATCH.wrap(raw) if name in drawn else raw
            for name, raw in truths.items()
            if name in drawn or name in self._source.parameters
        }

    def _constant_sources(self) -> dict[str, Distribution] | None:
        if self._simulator_draws_known_values:
            return None
        values = {}
        for name in self._source.parameters:
            truth = self._truths.get(name, self._source.priors[name])
            if isinstance(truth, Fixed):
                truth = truth.core.arguments["value"]
            if not isinstance(truth, Hidden):
                return None
            values[name] = np.broadcast_to(truth.raw[..., 0, 0], self._shapes[name])[()]
        known = {**self._source.known, **{name: lift(x, name) for name, x in values.items()}}
        return self._source.likelihood(Design(known, {}), {})

    @property
    def is_fixed(self) -> bool:
        """Whether nothing but the data varies between replicates."""
        varies = any(not isinstance(x, Hidden | Fixed) for x in self._truths.values())
        return self.sources is not None and not (varies or self._known_distributions)

    def _read_truth(self, name: str, value: Any) -> Hidden | Distribution:
        title, shape = f"The true value of {name}", self._shapes[name]
        parameter = self._source.parameters.get(name) or self._fitted.parameters[name]
        if name in self._source.parameters:  # a truth may lie between the prior's integers
            self._source.parameters[name] = replace(parameter, integer=False)
        truth: Hidden | Distribution
        if is_distribution(value):
            truth = read_distribution(value, title)
            require_labels_as_in(truth.core.axes, parameter.axes, title, "the parameter")
        else:
            truth = in_order_of(parameter.axes, lift(value, name, finite=True), name)
            require_one_set(truth.frame, title)
            integer = parameter.integer and is_whole(truth.raw).all()
            truth = truth.astype(np.int64 if integer else float)
        if truth.shape not in ((), shape):
            raise InputError(
                f"{title} has shape {truth.shape}, and the parameter has shape {shape}. "
                f"To try several values, put them in the grid: grid={{{name!r}: [...]}}."
            )
        return truth

    def _require_drawable(self, name: str, from_prior: bool) -> None:
        definition = self._source.definition
        prior = definition.priors[name]
        follows = any(other in definition.priors for other in getattr(prior, "names", ()))
        if not (from_prior or follows or isinstance(prior, Fixed)):
            raise InputTypeError(
                f"Give a true value for the parameter {name!r}: a number, a Distribution to draw "
                "it from, or a list of those in the grid."
            )
        extra = definition.log_prior is not None and name in definition.log_prior.names
        if extra or not self._source.parameters[name].proper:
            raise InputError(
                f"True values of {name} cannot be drawn from its prior, which "
                f"{'has a log_prior term' if extra else 'is improper'}. Give it a proper prior of "
                "its own, in the model or in another passed as simulator=."
            )


def as_sets(raw: Array) -> Hidden:
    """Replicates as the data sets of `po.each`."""
    frame = Frame(Sets(range(raw.shape[-1])))
    return frame.wrap(rearrange(raw, lambda x: x.swapaxes(-1, -2)))


def by_element(name: str, values: Array, axes: Axes = ()) -> dict[str, Array]:
    """An array `(*shape, replicates)` as a column for each element, named like "beta[0]"."""
    return {label: values[i] for label, i in element_names(name, values.shape[:-1], axes).items()}


def _example(distribution: Distribution) -> Array:
    """One draw, to stand for a known value while the models are checked."""
    with np.errstate(all="ignore"):
        rng = Stream(b"pilot").generator()
        return np.asarray(simulation.sample(distribution, distribution.shape, (1, 1), rng))[
            ..., 0, 0
        ]


def _pieces(part: slice, size: int) -> list[slice]:
    """The last first, so that they are popped in order."""
    starts = reversed(range(part.start, part.stop, size))
    return [slice(start, min(start + size, part.stop)) for start in starts]
