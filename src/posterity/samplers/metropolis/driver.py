"""From a Density to trusted draws or a refusal, for each of its data sets.

Data sets travel in cohorts. At every stage a cohort divides: those whose proposal is ready are
sampled and checked, and the rest go on as a smaller cohort. A run that falls short is never just
repeated: the proposal is refitted to what the run found, and the next run is longer.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import numpy as np

from posterity.core.limits import blocks
from posterity.core.linked import Array
from posterity.core.threads import single_threaded
from posterity.samplers.metropolis import tails
from posterity.samplers.metropolis.contract import BULK_SHARE, Cause, Refusal, shortfall
from posterity.samplers.metropolis.density import Density, Target, pick, spread
from posterity.samplers.metropolis.modes import survey
from posterity.samplers.metropolis.moves import Points, block_size
from posterity.samplers.metropolis.reshape import reshape
from posterity.samplers.metropolis.run import Plan, Run, run_chains
from posterity.samplers.metropolis.warmup import (
    LAST_QUICK_STAGE,
    Cohort,
    Pilot,
    emphasis,
    improve,
    try_out,
)

_THINNINGS = np.array(
    [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48]
)  # few, so that data sets can share a plan
_MAX_EFFORT = 64
_BURN_IN = 16
_WORKING_BYTES = 30 * 2**20


@dataclass(frozen=True)
class Request:
    """What to sample. None leaves the choice to the sampler."""

    draws: int
    budget: int
    chains: int | None = None
    warmup: int | None = None
    thin: int | None = None
    start: Array | None = None  # (sets, dim, n)


@dataclass
class Outcome:
    """The draws of every data set, and what is known of them."""

    z: Array  # (dim, sets, draws), with the chains end to end
    chains: int
    refusals: dict[int, Refusal] = field(default_factory=dict)

    def __post_init__(self) -> None:
        (
            self.log_evidence,
            self.log_evidence_error,
            self.acceptance_rate,
            self.thin,
            self.evaluations,
            self.arithmetic_failures,
        ) = np.full((6, self.z.shape[1]), np.nan)


def many_chains(draws: int) -> int:
    """The most chains that share the draws evenly, and are long enough not to inflate R-hat."""
    most = draws // (600 if draws >= 10_000 else 250)
    return max(n for n in range(4, 33, 4) if n == 4 or (n <= most and draws % n == 0))


def sample(
    density: Density,
    request: Request,
    rng: "np.random.Generator",
    tick: Callable[[float], None] = lambda draws: None,
) -> Outcome:
    """Sample every data set of `density`, telling `tick` of the draws made."""
    # Freeing one large, untouched array teaches the C allocator to keep memory for reuse. Otherwise
    # every block's temporaries are fresh pages from the system, which can double the time.
    np.empty(_WORKING_BYTES, np.uint8)
    with np.errstate(all="ignore"), nullcontext() if density.vectorized else single_threaded():
        return _Driver(density, request, tick).solve(rng)


class _Driver:
    def __init__(self, density: Density, request: Request, tick: Callable[[float], None]) -> None:
        self.density, self.request, self.tick = density, request, tick
        # Local steps are taken by all chains at once, so they are cheaper with many.
        self.local_chains = request.chains or many_chains(request.draws)
        z = np.empty((density.dim, density.n_sets, request.draws))
        self.outcome = Outcome(
            z, request.chains or (4 if density.n_sets == 1 else self.local_chains)
        )

    def solve(self, rng: "np.random.Generator") -> Outcome:
        everything = Target(self.density, np.arange(self.density.n_sets))
        work = everything.work(2 * self.request.draws + 100 * self.density.dim**2)
        groups = blocks(self.density.n_sets, max(work, 2**19), 2**27)
        jobs = list(zip(groups, rng.spawn(len(groups)), strict=True))
        # Threads share the quick stages. The slow ones stay here, where Ctrl-C reaches them.
        left = spread(lambda job: self._begin(everything.take(job[0]), job[1]), jobs, work)
        self._advance([cohort for cohorts in left for cohort in cohorts], rng, to_the_end=True)
        return self.outcome

    def _begin(self, target: Target, rng: "np.random.Generator") -> list[Cohort]:
        start = self.request.start
        found = survey(target, None if start is None else start[target.sets], rng)
        self._refuse(target.sets[found.crowded], Cause.TOO_MANY_MODES)
        self._refuse(target.sets[found.count == 0], Cause.NO_DENSITY)
        if (lost := target.sets[found.count == 0]).size:
            self.outcome.z[:, lost] = self.density.draw_prior(rng, lost, self.request.draws)

        cohorts = []
        for size in set(found.count.tolist()) - {0}:
            rows = np.flatnonzero(found.count == size)
            cohort = Cohort.begin(target.take(rows), found.mixture(rows, size))
            heavy = tails.heavy_coordinates(cohort.target, cohort.mixture)
            light = ~heavy.any(axis=(1, 2))
            cohorts.append(cohort.take(light))
            if not light.all():
                cohort = cohort.take(~light)
                bent, mixture = tails.stretched(cohort.target, cohort.mixture, heavy[~light])
                cohorts.append(replace(cohort, target=bent, mixture=mixture))
        return self._advance(cohorts, rng, to_the_end=False)

    def _advance(
        self, queue: list[Cohort], rng: "np.random.Generator", *, to_the_end: bool
    ) -> list[Cohort]:
        """Take cohorts through the stages. Returns those left for the slow ones."""
        left = []
        while queue:
            cohort = queue.pop()
            size = cohort.pilot_size(self.request.draws) * cohort.mixture.dim * cohort.mixture.size
            parts = blocks(len(cohort.step), size, 2**21 if cohort.walks else 2**18)
            if cohort.walks and not to_the_end:
                left.append(cohort)
            elif len(parts) == 1:
                queue += self._stage(cohort, rng)
            else:
                queue += [cohort.take(part) for part in parts]
        return left

    def _stage(self, cohort: Cohort, rng: "np.random.Generator") -> list[Cohort]:
        """Try the proposal and sample with it where it is ready. Returns whatever must go on."""
        cohort, pilot = try_out(cohort, self.request.draws, rng)
        refused = self._inspect(cohort, pilot)
        ready = refused | cohort.is_ready(pilot, self.request.draws)
        ready |= 2 * (cohort.spent + cohort.next_cost(self.request.draws)) > self.request.budget

        following: list[Cohort] = []
        rest = np.flatnonzero(~ready)
        if rest.size and cohort.stage == LAST_QUICK_STAGE:
            following, rest, endless = reshape(cohort, pilot, rest, self.request.draws, rng)
            cause = Cause.UNRESOLVED if self.density.proper else Cause.IMPROPER
            self._refuse(np.array([*endless]), cause, np.array([*endless.values()]))
        if rest.size:
            following += improve(
                cohort.take(rest), pilot.lessons[rest], pilot.lesson_count[rest], rng
            )
        rung = np.searchsorted(_THINNINGS[:-1], 0.75 * pilot.stickiness - 0.3)
        jumps = np.where(refused, 0, _THINNINGS[rung])
        for wanted in set(jumps[ready].tolist()):
            plan, last = self._plan(cohort, wanted)
            rows = np.flatnonzero(ready & (jumps == wanted))
            block = 2**22 // cohort.mixture.dim if plan.local else block_size(cohort.mixture)
            for part in blocks(rows.size, plan.draws if plan.local else plan.evaluations, block):
                chosen = rows[part]
                start, level = pilot.starts(chosen, plan.chains, rng), pilot.level[chosen]
                following += self._run(cohort.take(chosen), start, level, plan, last, rng)
        return following

    def _inspect(self, cohort: Cohort, pilot: Pilot) -> Array:
        """Refuse the sets that no amount of sampling could help, and say which are refused."""
        sets = cohort.target.sets
        if not self.density.proper:
            hints = pick(pilot.points.x, np.argpartition(-pilot.points.weight, 4, axis=1)[:, :4])
            lead = tails.endless_direction(cohort.target, cohort.mixture, hints)
            self._refuse(sets[lead >= 0], Cause.IMPROPER, lead[lead >= 0])
        lead = tails.unresolved_direction(cohort.mixture)
        self._refuse(sets[lead >= 0], Cause.UNRESOLVED, lead[lead >= 0])
        return np.array([index in self.outcome.refusals for index in sets.tolist()])

    def _plan(self, cohort: Cohort, jumps: int) -> tuple[Plan, bool]:
        """A plan within the budget, and whether it is the last. No jumps asks for a token run."""
        request = self.request
        walks = cohort.walks and jumps > 0 and (jumps > 12 or cohort.effort > 2)
        chains = self.local_chains if walks else self.outcome.chains
        plan = Plan(request.draws, chains, max(jumps, 1), int(walks), _BURN_IN)
        affordable = (request.budget - cohort.spent) // plan.evaluations
        last = jumps == 0 or cohort.effort >= _MAX_EFFORT or affordable < 3 * cohort.effort
        last |= 2 * (cohort.spent + cohort.next_cost(request.draws)) > request.budget
        if request.thin:
            local = request.thin // 2 * walks
            plan = replace(plan, jumps=request.thin - local, local=local)
            last |= cohort.effort > 8
        elif affordable < 1:
            plan = replace(plan, jumps=1, local=0)
        elif jumps:
            effort = min(cohort.effort, affordable)
            plan = replace(plan, jumps=plan.jumps * effort, local=plan.local * effort)
        if request.warmup is not None:
            plan = replace(plan, burn_in=-(-request.warmup // plan.thin))
        return plan, last

    def _run(
        self,
        cohort: Cohort,
        start: Points,
        level: Array,
        plan: Plan,
        last: bool,
        rng: "np.random.Generator",
    ) -> list[Cohort]:
        """Sample, record and judge. Returns the sets that fell short and can try again."""
        target = cohort.target
        run = run_chains(target, cohort.mixture, start, level, cohort.step, plan, rng, self.tick)
        cohort = replace(cohort, spent=cohort.spent + plan.evaluations)
        z = target.unwarp(run.draws.x)[0]
        self._record(cohort, run, z)

        broken = tails.broken_edges(target, run.draws.x, run.tally.failure, run.n_failed > 0)
        for row, point in broken.items():
            refusal = Refusal(Cause.NOT_A_NUMBER, point=point)
            self.outcome.refusals.setdefault(int(target.sets[row]), refusal)

        misses = shortfall(self.density.monitor(z, target.sets), plan.chains)
        # Diagnostics overlook a large weight met late in a run, and chains that never move.
        miss = np.maximum(misses.max(axis=0), BULK_SHARE * plan.draws / run.accepted)
        miss = np.maximum(miss, run.dominance / max(0.003, 30 / plan.draws))
        miss[list(broken)] = 0
        short = np.flatnonzero(~(miss <= 1))
        if cohort.spent > self.request.budget:
            self._refuse(target.sets, Cause.OVER_BUDGET)
        if last or not short.size:
            for row in short:
                refusal = Refusal(Cause.POOR_MIXING, worst=int(misses[:, row].argmax()))
                self.outcome.refusals.setdefault(int(target.sets[row]), refusal)
            return []

        self.tick(-short.size * plan.draws)
        found, cohort = run.draws.take(short), cohort.take(short)
        factor = int(np.clip(np.ceil(1.3 * np.median(miss[short])), 2, 4 if plan.local else 2))
        walkers = pick(found.x, rng.integers(plan.draws, size=(short.size, cohort.n_walkers)))
        cohort = replace(cohort, effort=min(cohort.effort * factor, _MAX_EFFORT), walkers=walkers)
        count = emphasis(np.exp(found.weight - run.level[short]), self.density.dim) * BULK_SHARE
        return improve(cohort, found.x, count, rng)

    def _record(self, cohort: Cohort, run: Run, z: Array) -> None:
        outcome, sets = self.outcome, cohort.target.sets
        outcome.z[:, sets], outcome.chains = z, run.plan.chains
        outcome.log_evidence[sets], outcome.log_evidence_error[sets] = run.evidence()
        outcome.acceptance_rate[sets] = run.accepted / run.plan.evaluations
        outcome.thin[sets], outcome.evaluations[sets] = run.plan.thin, cohort.spent
        outcome.arithmetic_failures[sets] = run.n_failed

    def _refuse(self, sets: Array, cause: Cause, coordinates: Array | None = None) -> None:
        """Record a refusal, unless a set already has one."""
        for position, index in enumerate(sets.tolist()):
            coordinate = 0 if coordinates is None else int(coordinates[position])
            self.outcome.refusals.setdefault(index, Refusal(cause, coordinate))
