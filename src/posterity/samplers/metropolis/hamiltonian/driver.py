"""From one data set of a Density to trusted draws or a refusal, by Hamiltonian Monte Carlo.

A divergence shows a region that the chains cannot enter. They knock at a region of mass p about p
times for each effective draw, so a run is refused unless its divergences are too few for that mass
to matter beside the Monte Carlo error. Before that, shorter steps are tried.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import sqrt

import numpy as np

from posterity.core.limits import blocks
from posterity.core.threads import map_blocks
from posterity.core.types import Array
from posterity.problem.options import FEWER_DRAWS
from posterity.samplers.metropolis.convergence import (
    BULK_SHARE,
    Cause,
    Refusal,
    criteria_ratio,
    moves_ratio,
)
from posterity.samplers.metropolis.hamiltonian.annealing import Annealing
from posterity.samplers.metropolis.hamiltonian.density import CentredDensity, Hierarchy
from posterity.samplers.metropolis.hamiltonian.metric import points_wanted
from posterity.samplers.metropolis.hamiltonian.probes import arithmetic_refusal, improper_refusal
from posterity.samplers.metropolis.hamiltonian.run import HamiltonianRun
from posterity.samplers.metropolis.hamiltonian.sections import Ridge, unreached_refusal
from posterity.samplers.metropolis.hamiltonian.start import find_start
from posterity.samplers.metropolis.hamiltonian.warmup import (
    Chains,
    Window,
    first_window,
    refit,
    run_window,
)
from posterity.samplers.metropolis.kernels.hamiltonian import MAX_STEPS
from posterity.samplers.metropolis.kernels.protocol import advance
from posterity.samplers.metropolis.tuning import MAX_CHAINS, MIN_CHAINS, SamplingRequest

# A model of the time, since timing it would make a seed's draws depend on the machine's load.
_NS_PER_CALL, _NS_PER_ELEMENT, _STEPS_PER_DENSITY = 50_000, 1.0, 4
_COSTLY_NS = 1.2e9

_FEW_CHAINS, _MIN_CHAIN_LENGTH = 16, 100  # NumPy is slow on a shorter last axis; R-hat is inflated
_CALL_ELEMENTS = 1_200_000  # for all chains: a call's overhead is then a small part of its time
_BLOCK_ELEMENTS = 2**19

_SEARCHES, _SEARCHES_SHARE = 3, 0.15  # for a start, and the part of the budget that they may follow
_MAX_WINDOW, _MODES_WINDOW = 700, 80  # chains still apart after the second are in separate modes
_STIFF = 2 * MAX_STEPS  # steps that a trajectory would need
_SHORT_STEPS = 128  # needing more, unmixed chains are held back by some sharp curvature
_SLOW = 20  # an autocorrelation time
_SEPARATED = 4  # the variance between chains, over that within
_TIME_PER_DRAW = 5.0  # a hopeful autocorrelation time: the last refit helps, and a run can go on
_TOKEN_STEPS = 4
_MAX_THIN = 32
_USUAL_BUDGET = 10_000_000  # a larger one raises those limits in proportion
_WORTH_REFITTING, _MAX_REFITS = 2.5, 2  # a miss that a longer run alone is a poor answer to

_MISSED_MASS = 0.25  # in units of 1 / sqrt(ESS): at 4 sd out, it moves a mean by one MCSE
_EARLY = 1 / 3  # of a run: too many divergences by then call for a much shorter step
_SHORTER_STEP, _MUCH_SHORTER_STEP, _SHORTEST_STEP = 0.7, 0.5, 1 / 16


@dataclass(frozen=True)
class HamiltonianResult:
    """One data set's draws on the Target's coordinates, with the chains end to end."""

    z: Array  # (dim, draws)
    chains: int
    refusal: Refusal | None
    statistics: dict[str, Array | float] = field(default_factory=dict)  # by draw, or of the run
    annealing: Annealing | None = None
    ridges: list[Ridge] = field(default_factory=list)


def lockstep_chains(request: SamplingRequest, cost: int) -> int:
    """As many as share a call's overhead to good effect, and divide the draws evenly."""
    most = min(max(_CALL_ELEMENTS // cost, _FEW_CHAINS), MAX_CHAINS)
    most = min(most, request.draws // _MIN_CHAIN_LENGTH)
    counts = range(MIN_CHAINS, most + 1, MIN_CHAINS)
    return request.chains or max((n for n in counts if request.draws % n == 0), default=MIN_CHAINS)


def sample_set(
    hierarchy: Hierarchy,
    index: int,
    request: SamplingRequest,
    rng: "np.random.Generator",
    tick: Callable[[float], None],
    *,
    hasty: bool,
) -> HamiltonianResult:
    """Sample one data set, telling `tick` of the share of `request.draws` made, in draws.

    If `hasty`, give up as soon as warm-up shows that the chains mix slowly.
    """
    target = CentredDensity(hierarchy, np.array([index]), hierarchy.non_centred())
    given = None if request.start is None else request.start[index]
    searches = 1 if hasty else _SEARCHES
    while start := find_start(target, given, rng):
        count = max(lockstep_chains(request, target.cost), _FEW_CHAINS, start.modes.shape[1])
        sampler = _Sampler(Chains.begin(start, count, rng), request, rng, tick)
        if refusal := improper_refusal(start.target, start.modes[:, :1], start.metric):
            return sampler.token_run(refusal)
        if start.sections.too_many:
            return sampler.token_run(Refusal(Cause.TOO_MANY_MODES))
        window, refusal = sampler.warm_up(several_modes=start.modes.shape[1] > 1, hasty=hasty)
        ridges = start.sections.ridges
        if refusal is None:
            result = sampler.run(window)
            refusal = result.refusal or unreached_refusal(ridges, result.z)
            return replace(result, refusal=refusal, ridges=ridges)
        searches -= 1
        spent = target.meter.evaluations / request.budget
        if not searches or refusal.cause is Cause.SEPARATE_MODES or spent > _SEARCHES_SHARE:
            return replace(sampler.token_run(refusal), ridges=ridges)
        # Chains that began at a minor mode may since have found the slopes of a larger one.
        given = sampler.chains.target.untransform(sampler.chains.state.x)
    z = target.density.sample_prior(rng, target.sets, request.draws)[:, 0]
    target.density.raise_error_at(z[:, 0], index)
    return HamiltonianResult(z, lockstep_chains(request, target.cost), Refusal(Cause.NO_DENSITY))


class _Sampler:
    """Warms up and samples, and decides when to try again and when to refuse."""

    def __init__(
        self,
        chains: Chains,
        request: SamplingRequest,
        rng: "np.random.Generator",
        tick: Callable[[float], None],
    ) -> None:
        self.chains, self.request, self.rng, self._tick = chains, request, rng, tick
        self.draws, self.ticked = request.draws, 0.0
        self.patience = max(1, request.budget / _USUAL_BUDGET)

    def run(self, window: Window) -> HamiltonianResult:
        thin = self.request.thin or int(np.clip(window.time / _TIME_PER_DRAW, 1, _MAX_THIN))
        self._shorten(thin)
        if not self._affords(self.draws * thin):
            thin = self.request.thin or 1
        if not self._affords(self.draws * thin):
            return self.token_run(Refusal(Cause.OVER_BUDGET))
        return self._sample(thin)

    def warm_up(self, *, several_modes: bool, hasty: bool) -> tuple[Window, Refusal | None]:
        length = first_window(self.chains)
        while True:
            self.chains, window = run_window(self.chains, length, self.rng)
            self.tick(0)  # so that the progress bar appears
            if several_modes and length >= _MODES_WINDOW and window.separation > _SEPARATED:
                return window, Refusal(Cause.SEPARATE_MODES)
            if hasty and length > first_window(self.chains) and window.time > _SLOW:
                return window, Refusal(Cause.POOR_MIXING)
            target, self.chains = self.chains.target, refit(self.chains, window.x, self.rng)
            length *= 2
            if window.converged:
                return window, None
            steps = self.chains.kernel.duration / self.chains.kernel.step_size
            stiff = length >= _MODES_WINDOW and steps > _STIFF
            affordable = self._affords(length * self.chains.count + FEWER_DRAWS)
            if stiff or not affordable or length > _MAX_WINDOW * self.patience:
                if steps <= _SHORT_STEPS:
                    return window, Refusal(Cause.POOR_MIXING, window.slowest)
                return window, Refusal(Cause.DIVERGENT, window.stiffest(target.gradient(window.x)))

    def _sample(self, thin: int) -> HamiltonianResult:
        """Run until the criteria are met, with shorter steps, a refit or more steps as needed."""
        allowed = _MISSED_MASS * sqrt(BULK_SHARE * max(self.draws, FEWER_DRAWS))
        shrunk, refits, run = 1.0, 0, self._begin(thin)
        while True:
            if not run.fill(allowed, self.rng, self.tick):
                factor = _MUCH_SHORTER_STEP if run.filled < _EARLY * len(run.x) else _SHORTER_STEP
                shrunk *= factor
                self.chains = _with_step(run.chains, factor)
                if shrunk < _SHORTEST_STEP or not self._affords(self.draws * run.thin):
                    self.chains = run.chains
                    return self.token_run(Refusal(Cause.DIVERGENT, run.most_divergent_coordinate()))
                run = self._begin(run.thin)
                continue
            self.chains, z = run.chains, run.untransformed()
            ratios = self._criteria_ratios(z, run)
            ratio = max(ratios.max(), moves_ratio(np.array(run.accepted), self.draws))
            if ratio <= 1:
                return self._result(run, z, None)
            del z
            if self._keep_fewer(run):
                continue
            may_thin = self.request.thin is None and run.thin < _MAX_THIN * self.patience
            may_refit = refits < _MAX_REFITS and (ratio > _WORTH_REFITTING or not may_thin)
            if not (may_thin or may_refit) or not self._affords(self.draws * run.thin):
                refusal = Refusal(Cause.POOR_MIXING, int(ratios.argmax()))
                return self._result(run, run.untransformed(), refusal)
            if may_refit:
                refits += 1
                x = run.some(2 * points_wanted(run.x.shape[1]))
                self.chains = _with_step(refit(self.chains, x, self.rng), shrunk)
                run = self._begin(run.thin * (2 if may_thin else 1))
            else:
                run.thin_by(2)
                self.tick(-self.draws // 2)

    def _keep_fewer(self, run: HamiltonianRun) -> bool:
        """Thin a run to the smaller default, if that is allowed, rather than lengthen it."""
        factor, spare = divmod(self.draws, FEWER_DRAWS)
        if not self.request.may_shorten or self.request.thin or factor < 2 or spare:
            return False
        if FEWER_DRAWS % run.chains.count:
            return False
        run.thin_by(factor)
        run.close()
        self.draws = self.ticked = FEWER_DRAWS
        return True

    def _begin(self, thin: int) -> HamiltonianRun:
        self.tick(-self.ticked)
        self._shorten(thin)
        chains = self.chains
        count = lockstep_chains(replace(self.request, draws=self.draws), chains.target.cost)
        state = chains.state.pick(np.arange(count) % chains.count)
        state = advance(chains.kernel, state, self.request.warmup or 0, self.rng)[0]
        return HamiltonianRun(replace(chains, state=state), self.draws, thin)

    def token_run(self, refusal: Refusal) -> HamiltonianResult:
        """A cheap run, to have some draws to show."""
        self._shorten(np.inf)
        kernel = self.chains.kernel
        kernel = replace(kernel, duration=min(kernel.duration, _TOKEN_STEPS * kernel.step_size))
        self.chains = replace(self.chains, kernel=kernel)
        run = self._begin(1)
        run.fill(np.inf, self.rng, self.tick)
        z = run.untransformed()
        if refusal.cause in (Cause.POOR_MIXING, Cause.SEPARATE_MODES):
            refusal = replace(refusal, coordinate=int(self._criteria_ratios(z, run).argmax()))
        return self._result(run, z, refusal)

    def _criteria_ratios(self, z: Array, run: HamiltonianRun) -> Array:
        target = run.chains.target
        monitored = target.density.monitor(z[:, None], target.sets)[:, 0]
        parts = blocks(len(monitored), self.draws, _BLOCK_ELEMENTS)
        return np.concatenate(
            map_blocks(lambda part: criteria_ratio(monitored[part], run.chains.count), parts)
        )

    def _result(self, run: HamiltonianRun, z: Array, refusal: Refusal | None) -> HamiltonianResult:
        target, kernel = run.chains.target, run.chains.kernel
        if refusal is None or refusal.cause is not Cause.IMPROPER:
            x = run.some()
            found = improper_refusal(target, x[:, :1], kernel.metric)
            refusal = found or arithmetic_refusal(target, x, run.failure, run.impossible) or refusal
        statistics: dict[str, Array | float] = {
            "acceptance_rate": run.accepted / run.trajectories,
            "thin": run.thin,
            "evaluations": target.meter.evaluations,
            "arithmetic_failures": run.failures,
            "step_size": kernel.step_size,
            "diverging": run.by_draw["diverging"].reshape(1, -1) > 0,
            "n_steps": run.by_draw["n_steps"].reshape(1, -1).astype(int),
            "energy": run.by_draw["energy"].reshape(1, -1),
        }
        annealing = None
        if refusal is None and target.density.proper:
            annealing = Annealing.after(target, kernel, run.x, self.request.budget, self.rng)
        return HamiltonianResult(z, run.chains.count, refusal, statistics, annealing)

    def _shorten(self, thin: float) -> None:
        """Lower the default number of draws, if they would be costly at this thinning."""
        per_point = _NS_PER_CALL / self.chains.count + _NS_PER_ELEMENT * self.chains.target.cost
        steps = self.draws * thin * (self.chains.kernel.mean_steps + _STEPS_PER_DENSITY)
        if self.request.may_shorten and steps * per_point > _COSTLY_NS:
            spare = -FEWER_DRAWS % (self.request.chains or 1)
            self.draws = min(self.draws, FEWER_DRAWS + spare)

    def tick(self, draws: float) -> None:
        self.ticked += draws
        self._tick(draws * self.request.draws / self.draws)

    def _affords(self, trajectories: int) -> bool:
        cost = trajectories * (self.chains.kernel.mean_steps + 1)
        return self.chains.target.meter.evaluations + cost <= self.request.budget


def _with_step(chains: Chains, factor: float) -> Chains:
    return replace(
        chains, kernel=replace(chains.kernel, step_size=factor * chains.kernel.step_size)
    )
