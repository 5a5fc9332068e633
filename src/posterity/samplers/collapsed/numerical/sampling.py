"""Sampling the parameters that are left, and checking the numerical error over their draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from posterity.core.errors import NotConjugateError
from posterity.core.streams import Stream
from posterity.core.threads import bulk_work
from posterity.core.types import Array
from posterity.problem.options import DEFAULT_CHAINS, Options
from posterity.samplers import metropolis
from posterity.samplers.collapsed.numerical.likelihood import (
    NEGLIGIBLE_DEPTH,
    NumericalLikelihood,
    Values,
    tolerance_for,
)
from posterity.samplers.collapsed.numerical.surrogate import Surrogate, repays_interpolation
from posterity.samplers.collapsed.numerical.tuned import INTEGRATION_SHARE, TunedLikelihood
from posterity.samplers.solution import Solution

_MAX_ATTEMPTS = 4  # each follows a check that found more groups at fault, or a short cut wrong
_DRAWS_PER_NODE = 2  # an interpolant with more nodes would save little

# What the sampler is told that a point costs, in its own array elements. A node takes several.
_INTERPOLATED_COST, _COST_PER_NODE = 128, 24

# The check's points cost about this many array elements, at the usual rule's cost for each.
_CHECK_BUDGET, _CHECKED_POINTS = 2**15, (4, 64)
_OVERREACH = 1.5  # an error could be what keeps the draws in, so extreme ones are moved outwards


@dataclass(frozen=True)
class _SampledLikelihood:
    """A log likelihood as the sampler calls it. It cuts its own blocks, so takes large ones."""

    likelihood: NumericalLikelihood
    function: Callable[[Values, Array], Array]
    cost: int

    least_tile: ClassVar[int] = 2**14

    def __call__(self, values: Values, sets: Array | None = None, *, check: bool = False) -> Array:
        sets = np.arange(self.likelihood.problem.n_sets) if sets is None else sets
        with np.errstate(all="ignore"):
            if check:
                self.likelihood.check_vectorized(values, sets)
            return self.function(values, sets)


@dataclass
class _NothingLeft(Solution):
    """With every free parameter integrated out, the likelihood is the evidence."""

    draws: int
    chains: int
    fixed: Values
    log_evidence: Array

    def values(self, name: str) -> Array:
        value = self.fixed[name]
        return np.broadcast_to(value, (*value.shape[:-2], len(self.log_evidence), self.draws))

    def evidence(self) -> tuple[Array, Array]:
        return self.log_evidence, np.zeros(len(self.log_evidence))


def sample(likelihood: NumericalLikelihood, options: Options, stream: Stream) -> Solution:
    """Sample the parameters that are not integrated out.

    Raises:
        NotConjugateError: The integrals cannot be made accurate enough.
    """
    problem, tolerance = likelihood.problem, tolerance_for(options.draws)
    left = [name for name in problem.priors if name not in likelihood.names]
    if not any(np.prod(problem.parameters[name].free_shape) for name in left):
        return _evaluate_once(likelihood, left, options)
    rng, short_cuts = stream.child("numerical").generator(), True
    for _ in range(_MAX_ATTEMPTS):
        with np.errstate(all="ignore"), bulk_work():
            tuned = TunedLikelihood(likelihood, tolerance, rng)
            if not tuned.confirm(tuned.centre, tuned.sets):
                continue
            used = _for_sampler(tuned, options.draws, short_cuts=short_cuts)
            started = _starting_at_mode(tuned, options)
        sampled = metropolis.solve(
            problem, started, stream, names=left, log_likelihood=used, cost=used.cost
        )
        if sampled.failures and likelihood.has_failed:
            break
        if not (trusted := np.setdiff1d(tuned.sets, list(sampled.failures))).size:
            return sampled
        with np.errstate(all="ignore"), bulk_work():
            z = tuned.target.unconstrain({name: sampled.values(name) for name in left})
            z = _points_to_check(z.swapaxes(0, 1)[trusted], likelihood.cost)
            if tuned.confirm(z, trusted):
                if not short_cuts or _agrees(used, tuned, z, trusted):
                    return sampled
                short_cuts = False
    layers = " and ".join(likelihood.names)
    raise NotConjugateError(f"{layers} cannot be integrated out accurately.")


def _evaluate_once(likelihood: NumericalLikelihood, left: list[str], options: Options) -> Solution:
    fixed = {name: likelihood.problem.probe[name][..., :1] for name in left}
    tolerance = tolerance_for(options.draws)
    while not likelihood.confirm(fixed, None, tolerance):
        continue
    with np.errstate(all="ignore"):
        evidence = likelihood.evaluate(fixed, None, INTEGRATION_SHARE * tolerance)[0, :, 0]
    if not np.isfinite(evidence).all():
        raise NotConjugateError("The data are impossible, or their likelihood is not a number.")
    return _NothingLeft(options.draws, options.chains or DEFAULT_CHAINS, fixed, evidence)


def _starting_at_mode(tuned: TunedLikelihood, options: Options) -> Options:
    """Far from the mode the likelihood is rough, so the sampler is not left to find it again."""
    values = {n: np.asarray(x) for n, x in tuned.constrain(tuned.centre, tuned.sets)[0].items()}
    is_inside = np.isfinite(tuned.target.unconstrain(values)).all()
    if options.start is not None or options.proposal is not None or not is_inside:
        return options
    frame = tuned.target.problem.frame
    return replace(options, start={name: frame.wrap(x) for name, x in values.items()})


def _for_sampler(tuned: TunedLikelihood, draws: int, *, short_cuts: bool) -> _SampledLikelihood:
    likelihood = tuned.likelihood
    cost = _COST_PER_NODE * likelihood.cost
    if short_cuts and repays_interpolation(tuned):
        surrogate = Surrogate(tuned, draws // _DRAWS_PER_NODE)
        cost = int(_INTERPOLATED_COST + surrogate.missed * cost)
        return _SampledLikelihood(likelihood, surrogate, cost)
    return _SampledLikelihood(likelihood, tuned.quick if short_cuts else tuned.accurate, cost)


def _points_to_check(z: Array, cost: int) -> Array:
    """From draws `(sets, dim, n)`: the extremes moved outwards, those extremes, and some others."""
    count = int(np.clip(_CHECK_BUDGET // (cost * len(z)), *_CHECKED_POINTS))
    middle = z.mean(axis=2, keepdims=True)
    ends = np.concatenate([z.argmin(axis=2), z.argmax(axis=2)], axis=1)[:, None]
    ends = np.take_along_axis(z, ends, axis=2)
    others = z[..., np.linspace(0, z.shape[2] - 1, count // 2).astype(int)]
    far = [middle + _OVERREACH * (ends - middle), ends[..., : max(count // 2 - ends.shape[2], 0)]]
    return np.concatenate([*far, others], axis=2)


def _agrees(used: _SampledLikelihood, tuned: TunedLikelihood, z: Array, sets: Array) -> bool:
    """Whether interpolated and hasty values are as near to careful ones as each point needs."""
    values, log_prior = tuned.constrain(z, sets)
    careful = tuned.likelihood.evaluate(values, sets, INTEGRATION_SHARE * tuned.tolerance)[0]
    quick = used(values, sets)
    fall = tuned.top[sets] - log_prior - np.fmax(careful, quick)
    matters = fall < NEGLIGIBLE_DEPTH + tuned.target.dim
    return not (matters & (np.abs(quick - careful) > tuned.allowed(fall))).any()
