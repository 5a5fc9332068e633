"""From a Density to trusted draws or a refusal, for each of its data sets.

The numbered steps are those of docs/metropolis.md. Data sets that have come the same way share a
`WarmupState`. At every stage it divides: those whose proposal is ready are sampled and checked, and
the rest go on in a smaller state.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from posterity.core.limits import blocks
from posterity.core.threads import bulk_work, single_threaded
from posterity.core.types import Array
from posterity.samplers.metropolis.adaptation import tails
from posterity.samplers.metropolis.adaptation.modes import count_maxima
from posterity.samplers.metropolis.adaptation.pilot import Pilot, weigh_draws
from posterity.samplers.metropolis.adaptation.reparameterisation import reparameterise
from posterity.samplers.metropolis.adaptation.search import MAX_RIDGE_DIMENSION, find_modes
from posterity.samplers.metropolis.adaptation.state import (
    FEW_DIMENSIONS,
    LAST_QUICK_STAGE,
    WarmupState,
)
from posterity.samplers.metropolis.adaptation.step_size import (
    TUNING_CHAINS,
    TUNING_STEPS,
    tune_crank_nicolson,
)
from posterity.samplers.metropolis.adaptation.warmup import refit_proposal, run_pilot
from posterity.samplers.metropolis.chains import ChainRun, run_chains
from posterity.samplers.metropolis.convergence import (
    Cause,
    criteria_ratio,
    holding_ratio,
    moves_ratio,
    weight_ratio,
)
from posterity.samplers.metropolis.density import (
    MAX_THREADED_NS,
    Density,
    TransformedDensity,
    map_interruptibly,
)
from posterity.samplers.metropolis.kernels.independence import IndependenceKernel
from posterity.samplers.metropolis.points import pick
from posterity.samplers.metropolis.result import SamplingResult
from posterity.samplers.metropolis.rounding import arithmetic_refusals
from posterity.samplers.metropolis.tuning import (
    RunPlan,
    SamplingRequest,
    count_chains,
    next_effort,
    plan_run,
    steps_needed,
)

_TRUSTED_UNFINISHED = 3.0  # the inefficiency up to which a warm-up cut short may still be trusted
# In more dimensions than this, gradients are quicker than step 4, or than mending so poor a fit.
_MANY_DIMENSIONS, _POOR_FIT = 10, 30
_MENDED_EFFORT = 2  # a held point calls for a refit twice at most; a heavy tail always has some
_HINTS = 4  # the heaviest points of a pilot, towards which the tails are probed

# How many data sets are worked on at once.
_POINTS_PER_DRAW, _POINTS_PER_COVARIANCE = 2, 100  # about what an easy fit evaluates
_MIN_SET_NS = 2**19  # what even the cheapest data set costs
_QUICK_ELEMENTS = 2**18  # of a pilot: it stays in cache
_SLOW_ELEMENTS, _LOCKSTEP_ELEMENTS = 2**21, 2**22  # these make many calls, which more sets share


def sample(
    density: Density,
    request: SamplingRequest,
    rng: "np.random.Generator",
    tick: Callable[[float], None],
    has_gradient: Callable[[], bool] = lambda: False,
    sets: Array | None = None,
) -> SamplingResult:
    """Sample the data `sets` of `density`, by default all, telling `tick` of the draws made.

    If it `has_gradient`, those that would need the slow stages are refused as NEEDS_GRADIENTS.
    """
    sets = np.arange(density.n_sets) if sets is None else sets
    threads = nullcontext() if density.vectorized else single_threaded()
    with np.errstate(all="ignore"), bulk_work(), threads:
        return _Driver(density, request, tick, has_gradient).run(sets, rng)


def _rises_from_centre(state: WarmupState) -> Array:
    """Whether moving some coordinate by its sd multiplies the density by more than e."""
    centre, factor = state.proposal.centre[:, 0], state.proposal.factor[:, 0]
    steps = np.linalg.norm(factor, axis=-1, keepdims=True) * np.eye(state.proposal.dim)
    log_density = state.target(np.concatenate([centre, centre + steps, centre - steps], axis=-1))
    return np.asarray(log_density[:, 1:].max(axis=1) > log_density[:, 0] + 1)


class _Driver:
    """Each step takes some data sets, and returns the states of those that must go on."""

    def __init__(
        self,
        density: Density,
        request: SamplingRequest,
        tick: Callable[[float], None],
        has_gradient: Callable[[], bool],
    ) -> None:
        self.density, self.request, self.tick = density, request, tick
        self.has_gradient = has_gradient
        self.n_maxima = np.zeros(density.n_sets, int)
        chains = count_chains(request, density.n_sets, lockstep=False)
        self.result = SamplingResult.empty(density.dim, density.n_sets, request.draws, chains)

    def run(self, sets: Array, rng: "np.random.Generator") -> SamplingResult:
        everything = TransformedDensity(self.density, sets)

        def quick_stages(job: tuple[slice, "np.random.Generator"]) -> list[WarmupState]:
            group, rng = job
            found = self._find_modes(everything.take(group), rng)
            states = [probed for state in found for probed in self._probe_tails(state)]
            return self._run_stages(states, rng, to_the_end=False)

        work = everything.work(
            _POINTS_PER_DRAW * self.request.draws + _POINTS_PER_COVARIANCE * self.density.dim**2
        )
        groups = blocks(len(sets), max(work, _MIN_SET_NS), MAX_THREADED_NS)
        jobs = list(zip(groups, rng.spawn(len(groups)), strict=True))
        # Threads share the quick stages. The slow ones stay here, where Ctrl-C reaches them.
        left = map_interruptibly(quick_stages, jobs, work)
        self._run_stages([state for states in left for state in states], rng, to_the_end=True)
        return self.result

    def _find_modes(
        self, target: TransformedDensity, rng: "np.random.Generator"
    ) -> list[WarmupState]:
        """Step 1: a first proposal, with a component at each mode."""
        start = self.request.start
        found = find_modes(target, None if start is None else start[target.sets], rng)
        self.n_maxima[target.sets] = count_maxima(found.modes)
        self.result.refuse(target.sets[found.too_many], Cause.TOO_MANY_MODES)
        if (empty := target.sets[found.count == 0]).size:
            self.result.refuse(empty, Cause.NO_DENSITY)
            self.result.z[:, empty] = self.density.sample_prior(rng, empty, self.request.draws)
            self.density.raise_error_at(self.result.z[:, empty[0], 0], int(empty[0]))
        states = []
        for size in set(found.count.tolist()) - {0}:
            rows = np.flatnonzero(found.count == size)
            proposal, modes = found.proposal(rows, size), found.to_cover(rows, size)
            states.append(WarmupState.begin(target.take(rows), proposal, modes))
        return states

    def _probe_tails(self, state: WarmupState) -> list[WarmupState]:
        """Step 2: transform the coordinates that have heavy tails."""
        target, proposal = state.target, state.proposal
        sinh = tails.fit_sinh_transform(target, proposal)
        heavy = np.asarray(sinh.amount.any(axis=(1, 2)))
        if heavy.any() and not self.density.proper:  # the transform would hide an improper tail
            heavy &= tails.improper_direction(target, proposal, proposal.centre[:, 0]) < 0
        if not heavy.any():
            return [state]
        modes = sinh.pull_back(state.modes)
        transformed = WarmupState.begin(target.transformed(sinh), sinh.pull_back(proposal), modes)
        return [state.take(~heavy), transformed.take(heavy)]

    def _run_stages(
        self, queue: list[WarmupState], rng: "np.random.Generator", *, to_the_end: bool
    ) -> list[WarmupState]:
        """Repeat steps 3 to 7 on blocks of data sets. Returns those left for the slow stages."""
        left = []
        while queue:
            state = queue.pop()
            size = state.pilot_size(self.request.draws) * state.proposal.dim * state.proposal.size
            slow = state.stage >= LAST_QUICK_STAGE
            parts = blocks(
                len(state.target.sets), size, _SLOW_ELEMENTS if slow else _QUICK_ELEMENTS
            )
            if slow and not to_the_end:
                left.append(state)
            elif state.exploring and self._suits_gradients(state, FEW_DIMENSIONS):
                self.result.refuse(state.target.sets, Cause.NEEDS_GRADIENTS)
            elif len(parts) == 1:
                queue += self._fit_proposal(state, rng)
            else:
                queue += [state.take(part) for part in parts]
        return left

    def _suits_gradients(self, state: WarmupState, fewer_dimensions: int) -> bool:
        """Hamiltonian chains cannot weigh separate modes or enter thin arms, as a mixture can."""
        n_maxima = self.n_maxima[state.target.sets]
        has_arms = state.modes.size > 1 and self.density.dim <= MAX_RIDGE_DIMENSION
        if state.conditioned or (n_maxima + has_arms > 1).any():
            return False
        return self.density.dim > fewer_dimensions and self.has_gradient()

    def _fit_proposal(self, state: WarmupState, rng: "np.random.Generator") -> list[WarmupState]:
        """Steps 3 and 5, one stage: sample where the proposal is ready, and refit it elsewhere."""
        draws = self.request.draws
        state, pilot, training_weights = run_pilot(state, draws, rng)
        refused = self._refuse_improper(state, pilot)
        ready = refused | state.is_ready(pilot.inefficiency, draws)
        steps = np.where(refused, 0, steps_needed(pilot.inefficiency))
        if not state.can_go_on(draws, self.request.budget):
            self._sample(state, pilot, np.arange(len(ready)), steps, rng)
            unfinished = ~ready & (pilot.inefficiency > _TRUSTED_UNFINISHED)
            self.result.refuse(state.target.sets[unfinished], Cause.OVER_BUDGET)
            return []

        following = self._sample(state, pilot, np.flatnonzero(ready), steps, rng)
        rest = np.flatnonzero(~ready)
        poor = (pilot.inefficiency[rest] > _POOR_FIT) & (state.stage > 0)
        poor |= state.stage == LAST_QUICK_STAGE
        if poor.any() and self._suits_gradients(state, _MANY_DIMENSIONS):
            # A funnel has no maximum, and suits step 4. None is found at a kink either.
            poor &= (self.n_maxima[state.target.sets] > 0)[rest] | ~_rises_from_centre(state)[rest]
            self.result.refuse(state.target.sets[rest[poor]], Cause.NEEDS_GRADIENTS)
            rest = rest[~poor]
        if rest.size and state.stage == LAST_QUICK_STAGE:
            fresh, rest = self._change_coordinates(state, pilot, rest, rng)
            following += fresh
        if rest.size:
            x, weight = pilot.points.x[rest], training_weights[rest]
            following += refit_proposal(state.take(rest), x, weight, rng)
        return following

    def _refuse_improper(self, state: WarmupState, pilot: Pilot) -> Array:
        """Refuse the sets that no amount of sampling could help, and say which are refused."""
        sets = state.target.sets
        if not self.density.proper:
            heaviest = np.argpartition(-pilot.points.log_weight, _HINTS, axis=1)[:, :_HINTS]
            hints = pick(pilot.points.x, heaviest)
            axis = tails.improper_direction(state.target, state.proposal, hints)
            self.result.refuse(sets[axis >= 0], Cause.IMPROPER, axis[axis >= 0])
        axis = tails.unresolved_direction(state.proposal)
        self.result.refuse(sets[axis >= 0], Cause.UNRESOLVED, axis[axis >= 0])
        return np.array([index in self.result.refusals for index in sets.tolist()])

    def _change_coordinates(
        self, state: WarmupState, pilot: Pilot, rows: Array, rng: "np.random.Generator"
    ) -> tuple[list[WarmupState], Array]:
        """Step 4: restart the sets that other coordinates suit. Also returns the rows left."""
        fresh, rest, unbounded = reparameterise(state, pilot, rows, self.request.draws, rng)
        cause = Cause.UNRESOLVED if self.density.proper else Cause.IMPROPER
        self.result.refuse(np.array([*unbounded]), cause, np.array([*unbounded.values()]))
        return fresh, rest

    def _sample(
        self,
        state: WarmupState,
        pilot: Pilot,
        rows: Array,
        steps: Array,
        rng: "np.random.Generator",
    ) -> list[WarmupState]:
        """Steps 6 and 7 for the sets `rows`, in blocks that share a plan."""
        following = []
        for wanted in set(steps[rows].tolist()):
            plan, alike = plan_run(self.request, state, wanted), rows[steps[rows] == wanted]
            if plan.local_steps:
                parts = blocks(alike.size, plan.draws * self.density.dim, _LOCKSTEP_ELEMENTS)
            else:
                parts = blocks(alike.size, plan.evaluations, state.proposal.block_size)
            for part in parts:
                sampled, run = self._run_chains(state, pilot, alike[part], plan, rng)
                following += self._retry(sampled, run, self._check(sampled, run), rng)
        return following

    def _run_chains(
        self,
        state: WarmupState,
        pilot: Pilot,
        rows: Array,
        plan: RunPlan,
        rng: "np.random.Generator",
    ) -> tuple[WarmupState, ChainRun]:
        """Step 6: fix the kernels, and run chains that start from the pilot."""
        state = state.take(rows).spend(plan.evaluations)
        start = pilot.sample(rows, plan.chains, rng)
        independence = IndependenceKernel(state.target, state.proposal, plan.independence_steps)
        local = None
        if plan.local_steps:
            trial = pilot.sample(rows, TUNING_CHAINS, rng)
            local = tune_crank_nicolson(state.target, state.proposal, trial, rng)
            state = state.spend(TUNING_CHAINS * TUNING_STEPS)
        log_unit = pilot.log_evidence[rows]
        return state, run_chains(independence, local, plan, start, log_unit, rng, self.tick)

    def _check(self, state: WarmupState, run: ChainRun) -> Array:
        """Step 7: record a run, and give the criteria ratio of each set that can try again."""
        target, plan, totals, result = state.target, run.plan, run.totals, self.result
        sets, z, failures = target.sets, target.untransform(run.draws.x)[0], run.totals.failures
        result.z[:, sets], result.chains, result.evidence[:, sets] = z, plan.chains, run.evidence()
        result.note(
            sets,
            kernel="independence",
            acceptance_rate=totals.accepted / plan.evaluations,
            thin=plan.thin,
            evaluations=state.evaluations,
            arithmetic_failures=failures.count,
        )

        ratios = criteria_ratio(self.density.monitor(z, sets), plan.chains)
        ratio = np.maximum(ratios.max(axis=0), moves_ratio(totals.accepted, plan.draws))
        ratio = np.maximum(ratio, weight_ratio(totals.weights.largest_share, plan.draws))
        if self.density.dim <= FEW_DIMENSIONS and state.effort <= _MENDED_EFFORT and not plan.final:
            ratio = np.maximum(ratio, holding_ratio(z, run.draws.log_weight))  # cheap to mend
        if 1 < self.density.dim <= FEW_DIMENSIONS and not state.exploring:
            uncovered = tails.uncovered_arm(target, state.proposal, z, run.log_unit)
            ratio = np.maximum(ratio, 2.0 * uncovered)
        ratio = np.nan_to_num(ratio, nan=np.inf)

        nearest = failures.nearest, totals.impossible.nearest
        faults = arithmetic_refusals(target, run.draws.x, z, failures.count > 0, *nearest)
        for row, refusal in faults.items():
            result.refusals.setdefault(int(sets[row]), refusal)
            ratio[row] = 0
        if plan.final:
            result.refuse(sets[ratio > 1], Cause.POOR_MIXING, ratios.argmax(axis=0)[ratio > 1])
        if state.evaluations > self.request.budget:
            result.refuse(sets, Cause.OVER_BUDGET)
        return 0 * ratio if plan.final else ratio

    def _retry(
        self, state: WarmupState, run: ChainRun, ratio: Array, rng: "np.random.Generator"
    ) -> list[WarmupState]:
        """The sets that fell short, refitted to their draws and due for a longer run."""
        if not (short := np.flatnonzero(ratio > 1)).size:
            return []
        self.tick(-short.size * run.plan.draws)
        # A first failure gets another quick stage, before the far costlier exploring.
        again = state.stage == LAST_QUICK_STAGE and state.effort == 1
        effort = next_effort(state.effort, run.plan, ratio[short])
        state = replace(state.take(short), stage=state.stage - again, effort=effort)
        found = run.draws.take(short)
        weight = weigh_draws(found.log_weight - run.log_unit[short], self.density.dim)
        return refit_proposal(state, found.x, weight, rng)
