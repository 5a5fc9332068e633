"""Sample the parameters that are left, and draw the integrated ones given those."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from posterity.core.errors import NotConjugateError
from posterity.core.streams import Stream
from posterity.core.threads import single_threaded
from posterity.core.types import Array
from posterity.distributions import Distribution
from posterity.numerics.ess import ess
from posterity.problem import Problem
from posterity.problem.options import Options
from posterity.samplers import metropolis
from posterity.samplers.collapsed.choice import collapse
from posterity.samplers.collapsed.layer import Layer
from posterity.samplers.collapsed.likelihood import MarginalLikelihood
from posterity.samplers.collapsed.numerical import sampling
from posterity.samplers.collapsed.numerical.choice import integrate_if_quicker, integrate_out
from posterity.samplers.collapsed.numerical.draws import LayerDraws
from posterity.samplers.collapsed.numerical.likelihood import NumericalLikelihood
from posterity.samplers.conjugate.block import ConjugateBlock
from posterity.samplers.conjugate.draws import ExactDraws
from posterity.samplers.conjugate.enumeration import Enumeration, is_finite
from posterity.samplers.conjugate.observations import parents_of
from posterity.samplers.solution import Solution

_LARGE_LAYER = 200  # ArviZ takes over a second to diagnose more elements than this


class CollapsedSolution(Solution):
    """The `sampled` parameters, and the draws of those `names` that were integrated out."""

    method = "collapsed"

    def __init__(self, problem: Problem, names: Collection[str], sampled: Solution) -> None:
        self._problem, self._sampled = problem, sampled
        self.draws, self.chains = sampled.draws, sampled.chains
        self._others = [name for name in problem.priors if name not in names]
        self._draws: dict[str, ExactDraws | LayerDraws] = {}
        self.integrated = [n for n in names if prod(problem.parameters[n].shape) > _LARGE_LAYER]

    @property
    def failures(self) -> Mapping[int, str]:
        return self._sampled.failures

    @property
    def statistics(self) -> Mapping[str, Array]:
        return self._sampled.statistics

    def evidence(self) -> tuple[Array, Array]:
        return self._sampled.evidence()

    def values(self, name: str) -> Array:
        if name not in self._draws:
            return self._values[name]
        with self._model_context():
            return self._draws[name].values(name)

    def elements(self, name: str, positions: Array) -> Array:
        if name not in self._draws:
            return super().elements(name, positions)
        with self._model_context():
            return self._draws[name].elements(name, positions)

    def marginal(self, name: str) -> Distribution | None:
        return None if name in self._draws else self._sampled.marginal(name)

    @cached_property
    def _values(self) -> dict[str, Array]:
        return {name: self._sampled.values(name) for name in self._others}

    def _least_ess(self) -> Array:
        """Among the sampled parameters, for each data set."""
        shape = (-1, self._problem.n_sets, self.chains, self.draws // self.chains)
        sizes = [ess(np.asarray(x, float).reshape(shape)) for x in self._values.values()]
        return np.concatenate(sizes).min(axis=0) if sizes else np.full(shape[1], self.draws)

    def _model_context(self) -> AbstractContextManager[None]:
        """The setting for work that calls the model's functions again."""
        self._problem.require_unchanged()
        return nullcontext() if self._problem.vectorized else single_threaded()


class NumericalSolution(CollapsedSolution):
    def __init__(self, likelihood: NumericalLikelihood, sampled: Solution, stream: Stream) -> None:
        super().__init__(likelihood.problem, likelihood.names, sampled)
        self._likelihood = likelihood
        self._layers = LayerDraws(likelihood, self._values, self.draws, stream)
        self._draws |= dict.fromkeys(likelihood.names, self._layers)

    def redrawn(self, picks: Array, rng: "np.random.Generator") -> Mapping[str, Array]:
        given = {name: x[..., picks] for name, x in self._values.items()}
        draws = LayerDraws(self._likelihood, given, len(picks), Stream.from_rng(rng))
        with self._model_context():
            return {name: draws.values(name) for name in self._draws}

    def summary(self, name: str, prob: float) -> Mapping[str, Array] | None:
        if name not in self.integrated:
            return None
        with self._model_context(), np.errstate(all="ignore"):
            return self._layers.summary(name, prob, np.fmin(self._least_ess(), self.draws))


class ConjugateLayerSolution(CollapsedSolution):
    def __init__(self, likelihood: MarginalLikelihood, sampled: Solution, stream: Stream) -> None:
        super().__init__(likelihood.problem, likelihood.names, sampled)
        self._likelihood = likelihood
        self._layers: dict[str, Layer] = {}
        for block in likelihood.probed.blocks:
            block_at, cost = partial(self._block_at, block.names[0]), likelihood.setup_cost
            draws = ExactDraws(self._problem, self.draws, stream, block, block_at, cost)
            self._draws |= dict.fromkeys(block.names, draws)
            for name in block.layers:
                shape = (*self._problem.parameters[name].shape, self._problem.n_sets, self.draws)
                self._layers[name] = Layer(
                    partial(self._posterior_at, name),
                    partial(self.elements, name),
                    shape,
                    likelihood.cost,
                )

    def marginal(self, name: str) -> Distribution | None:
        if name not in self._layers or name not in self.integrated:
            return super().marginal(name)
        with self._model_context(), np.errstate(all="ignore"):
            return self._layers[name].marginal(self._problem.frame)

    def redrawn(self, picks: Array, rng: "np.random.Generator") -> Mapping[str, Array]:
        given = {name: x[..., picks] for name, x in self._values.items()}
        with self._model_context(), np.errstate(all="ignore"):
            conditional = self._likelihood.conditional(given)
            return conditional.sample(rng, (self._problem.n_sets, len(picks)))

    def summary(self, name: str, prob: float) -> Mapping[str, Array] | None:
        if name not in self._layers:
            return None
        with self._model_context(), np.errstate(all="ignore"):
            return self._layers[name].summary(prob, self._least_ess())

    def _block_at(self, name: str, samples: slice | Array) -> ConjugateBlock:
        values = {key: x[..., samples] for key, x in self._values.items()}
        return self._likelihood.conditional(values).block_of(name)

    def _posterior_at(self, name: str, samples: Array) -> Distribution:
        return self._block_at(name, samples).marginal_by_element(name)


def solve(problem: Problem, options: Options, stream: Stream, *, insist: bool = True) -> Solution:
    """Solve a problem with parameters integrated out: in closed form, unless that leaves many.

    Args:
        insist: If false, refuse a model that is much quicker to sample whole.

    Raises:
        NotConjugateError: No parameter can be integrated out.
    """
    try:
        conjugate = collapse(problem)
    except NotConjugateError as first:
        try:
            return _solve_numerically(problem, (), options, stream, insist=insist)
        except NotConjugateError as second:
            raise NotConjugateError(f"{first} {second}") from None
    priors = {n: p for n, p in problem.probed_priors.items() if n not in conjugate.names}
    left: dict[str, Any] = {"names": list(priors), "cost": conjugate.cost}
    left["log_likelihood"] = conjugate.log_likelihood
    if all(map(is_finite, priors.values())):
        with suppress(NotConjugateError), np.errstate(all="ignore"):
            listed = Enumeration(problem, options, stream, **left)
            return ConjugateLayerSolution(conjugate, listed, stream)
    if options.proposal is None:  # a user's proposal is for the parameters that this leaves
        with suppress(NotConjugateError):
            return _solve_numerically(problem, conjugate.names, options, stream, insist=False)
    if not insist and (conjugate.is_wasteful or metropolis.is_quicker_whole(problem, priors)):
        raise NotConjugateError("Integrating out these parameters would cost more than it saves.")
    sampled = metropolis.solve(problem, options, stream, **left)
    return ConjugateLayerSolution(conjugate, sampled, stream)


def _solve_numerically(
    problem: Problem, conjugate: Collection[str], options: Options, stream: Stream, *, insist: bool
) -> Solution:
    likelihood = integrate_out(problem) if insist else integrate_if_quicker(problem, conjugate)
    sampled = sampling.sample(likelihood, options, stream)
    likelihood.allowance = None
    return NumericalSolution(likelihood, sampled, stream)


def integrate_layers(problem: Problem) -> MarginalLikelihood | NumericalLikelihood:
    """The likelihood with its layers integrated out: the parameters whose priors take others.

    Raises:
        NotConjugateError: No layer can be integrated out.
    """
    try:
        return collapse(problem, layers_only=True)
    except NotConjugateError as first:
        try:
            return integrate_out(problem, lambda names: all(parents_of(problem, n) for n in names))
        except NotConjugateError as second:
            raise NotConjugateError(f"{first} {second}") from None
