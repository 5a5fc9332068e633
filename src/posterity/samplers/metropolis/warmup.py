"""Improving the proposal in stages, for no longer than each data set needs.

A stage draws a pilot sample and judges the proposal by how uneven the weights are. Data sets whose
proposal is good enough go on to sample; the rest refit it and meet the next, costlier stage. What
counts as good enough relaxes as the cost of improving rises.

Weights only speak of where the proposal goes. So after the quick stages a population of walkers,
which also take local steps, explores beyond it. They follow the posterior tilted towards its
unusually low and high densities, which lie in its tails and in the necks of its funnels. The
proposal is fitted to them, so it comes to cover far more than a run is likely to need.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from posterity.core.limits import blocks
from posterity.core.linked import Array
from posterity.samplers.metropolis.density import Target, pick
from posterity.samplers.metropolis.fitting import refit, split, straighten
from posterity.samplers.metropolis.mixture import Mixture
from posterity.samplers.metropolis.moves import (
    Points,
    Proposals,
    jump,
    probe_axes,
    propose,
    resample,
    step_locally,
    weigh,
)

_COMPONENTS = (1, 1, 2, 4, 6, 8, 12, 16, 16, 24, 24, 32)  # by stage
_GOALS = (1.1, 1.25, 1.45, 1.7)  # the stickiness that ends each quick stage
LAST_QUICK_STAGE, _LAST_STAGE = len(_GOALS) - 1, 32
_SNAPSHOTS, _STEPS_PER_SNAPSHOT = 4, 5
_WALK_STEPS = 1 + _SNAPSHOTS * (1 + _STEPS_PER_SNAPSHOT)
_LOCAL_ACCEPTANCE = 0.3
_HOPELESS = 1e4
_MOST_LURE = 5.0
_SPREADING, _CALM_STAGES = 0.06, 2
_OUTSKIRTS, _OUTSKIRTS_TILT = 0.005, 3.0
_TILT, _MOST_TILT = 0.5, 5.0  # for each sd of the log density, and in all


@dataclass(frozen=True)
class Cohort:
    """Data sets that have come the same way, and so are worked on together."""

    target: Target
    mixture: Mixture
    step: Array  # (sets, 1): the size of local steps
    reach: Array  # (sets, 2, dim): the farthest that walkers have spread, down (negated) and up
    calm: Array  # (sets,): for how many stages in a row the walkers have found nothing new
    walkers: Array | None = None  # (sets, dim, n)
    stage: int = 0
    effort: int = 1  # by how much to lengthen a run, because earlier ones fell short
    unbent: "Cohort | None" = None  # what to go back to if bending the coordinates leads nowhere
    may_bend: bool = True
    sliced: bool = False
    spent: int = 0  # density evaluations for each set

    @classmethod
    def begin(cls, target: Target, mixture: Mixture) -> "Cohort":
        n_sets = len(target.sets)
        nowhere = np.full((n_sets, 2, mixture.dim), -np.inf)
        return cls(target, mixture, np.full((n_sets, 1), 0.4), nowhere, np.zeros(n_sets, int))

    def take(self, rows: Array | slice) -> "Cohort":
        return replace(
            self,
            target=self.target.take(rows),
            mixture=self.mixture.take(rows),
            step=self.step[rows],
            reach=self.reach[rows],
            calm=self.calm[rows],
            unbent=self.unbent and self.unbent.take(rows),
            walkers=None if self.walkers is None else self.walkers[rows],
        )

    @property
    def walks(self) -> bool:
        return self.stage > LAST_QUICK_STAGE

    @property
    def n_walkers(self) -> int:
        return min(2048, 512 * self.mixture.dim)

    def is_ready(self, pilot: "Pilot", draws: int) -> Array:
        """Which sets should now sample. In the end, those for which it costs what warm-up has."""
        if not self.walks:
            smooth = self.mixture.dim == 1 or not self.target.density.rough
            return (pilot.stickiness <= _GOALS[self.stage] * self.effort) & smooth
        affordable = pilot.stickiness <= 1.5 + self.spent / max(2 * draws, 40_000)
        hopeless = (pilot.stickiness > _HOPELESS) & (self.stage >= _LAST_STAGE / 2)
        return (affordable & (self.calm >= _CALM_STAGES)) | hopeless | (self.stage >= _LAST_STAGE)

    def next_cost(self, draws: int) -> int:
        """At least the density evaluations of the next stage."""
        following = replace(self, stage=self.stage + 1)
        return 2 * following.pilot_size(draws) + following.walks * self.n_walkers * _WALK_STEPS

    def pilot_size(self, draws: int) -> int:
        """Enough points to fit the next proposal, and more when a long run will repay them."""
        dim = self.mixture.dim
        size = max(draws // 32, 384) + (40 * dim + 6 * dim**2) * self.mixture.size
        if self.walks:
            return self.n_walkers * _SNAPSHOTS * min(8, 2 + size // (2 * self.n_walkers))
        return size * (2 if self.stage > 1 else 1)


@dataclass(frozen=True)
class Pilot:
    """A trial of the proposal."""

    points: Points
    count: Array  # (sets, n): how many independent draws of the posterior each point is worth
    lessons: Array  # (sets, dim, m): the points to fit the next proposal to
    lesson_count: Array  # (sets, m)
    level: Array  # (sets, 1): about the log evidence
    stickiness: Array  # (sets,): about how long a chain stays put; 1 for a perfect proposal

    def starts(self, rows: Array, n: int, rng: "np.random.Generator") -> Points:
        return self.points.take(rows).pick(resample(self.count[rows], n, rng))


def try_out(cohort: Cohort, draws: int, rng: "np.random.Generator") -> tuple[Cohort, Pilot]:
    """Draw a pilot from the cohort's proposal, and move its walkers if it has come that far."""
    n = cohort.pilot_size(draws)
    proposals = propose(cohort.target, cohort.mixture, n, rng)
    cohort = replace(cohort, spent=cohort.spent + n)
    pilot = _judge(Points(proposals.x, proposals.weight))
    if cohort.walks:
        return _walk(cohort, proposals, pilot, rng)
    if cohort.stage:  # the centre is fitted by now, so lean towards what is still short of draws
        lean = np.exp(np.clip(proposals.weight - pilot.level, 0, 4) / 2)
        pilot = replace(pilot, lesson_count=pilot.count * lean)
    return cohort, pilot


def _judge(points: Points) -> Pilot:
    n = points.weight.shape[1]
    top = np.maximum(points.weight.max(axis=1, keepdims=True), -1e308)
    weight = np.exp(np.maximum(points.weight - top, -200))
    mean = weight.mean(axis=1, keepdims=True)
    weight /= mean
    # The root mean square weight under the posterior, which stresses the places that hold a chain.
    stickiness = np.sqrt(np.einsum("sn,sn,sn->s", weight, weight, weight) / n)
    stickiness[top[:, 0] == -1e308] = n

    # Level off the largest weights where they are extreme, so that no handful decides a fit.
    if (uneven := np.flatnonzero(weight.max(axis=1) > np.sqrt(n))).size:
        log_weight, rank = points.weight[uneven], n - int(np.sqrt(n) / 2)
        ceiling = np.maximum(np.partition(log_weight, rank, axis=1)[:, rank, None], -1e308)
        weight[uneven] = np.exp(np.clip(log_weight - ceiling, -200, 0))
    count = weight * (weight.sum(axis=1) / np.einsum("sn,sn->s", weight, weight))[:, None]
    return Pilot(points, count, points.x, count, top + np.log(mean), stickiness)


def _walk(
    cohort: Cohort, proposals: Proposals, pilot: Pilot, rng: "np.random.Generator"
) -> tuple[Cohort, Pilot]:
    """Offer the pilot's points to the walkers, between local steps, and learn where they went."""
    mixture, step, n = cohort.mixture, cohort.step, cohort.n_walkers
    height = proposals.weight + proposals.log_proposal
    typical = resample(pilot.count, 4 * n, rng)
    tilt = _tilt(pick(proposals.x, typical), np.nan_to_num(pick(height, typical)))

    def tilted(x: Array) -> Array:
        height = cohort.target(x)
        return height + tilt(x, height)

    trial = _judge(Points(proposals.x, proposals.weight + tilt(proposals.x, height)))

    def lure(weight: Array) -> Array:
        return weight + 2 * np.clip(weight - trial.level - 0.5, 0, _MOST_LURE)

    if cohort.walkers is None:
        walkers = trial.points.pick(resample(trial.count, n, rng))
    else:
        walkers = weigh(tilted, mixture, cohort.walkers)
    snapshots, offers = [], height.shape[1] // _SNAPSHOTS
    for part in blocks(height.shape[1], 1, offers):
        offered = Points(proposals.x[..., part], trial.points.weight[:, part])
        walkers, _ = jump(walkers, offered, offers // n, rng)
        walkers = probe_axes(tilted, mixture, walkers, rng)
        for _ in range(_STEPS_PER_SNAPSHOT):
            walkers, moved = step_locally(tilted, mixture, walkers, step, rng, lure)
            step = np.clip(step * np.exp(moved[:, None] / n - _LOCAL_ACCEPTANCE), 1e-3, 0.6)
        snapshots.append(walkers)

    weight = np.concatenate([snapshot.weight for snapshot in snapshots], axis=-1)
    excess = np.exp(np.minimum(weight - trial.level, 20))
    # Unless slices have shown where the posterior ends, heed even a very few stuck walkers.
    stuck = np.quantile(excess, 0.9 if cohort.sliced else 0.995, axis=1)
    stickiness = np.maximum(pilot.stickiness, stuck / 8)
    pilot = replace(
        pilot,
        lessons=np.concatenate([proposals.x, *(snapshot.x for snapshot in snapshots)], axis=-1),
        lesson_count=np.concatenate([trial.count / 4, emphasis(excess, mixture.dim)], axis=-1),
        stickiness=stickiness,
    )
    spent = cohort.spent + n * _WALK_STEPS
    # Walkers that reach clearly farther than ever before have not yet found the ends.
    reach = np.maximum(
        cohort.reach, np.quantile([-walkers.x, walkers.x], 0.98, axis=-1).swapaxes(0, 1)
    )
    spreading = (reach - cohort.reach > _SPREADING * reach.sum(axis=1, keepdims=True)).any(
        axis=(1, 2)
    )
    calm = np.where(spreading, 0, cohort.calm + 1)
    return replace(cohort, walkers=walkers.x, step=step, reach=reach, calm=calm, spent=spent), pilot


def _tilt(x: Array, height: Array) -> Callable[[Array, Array], Array]:
    """A bonus in log density for being unusual, in place or in height, beside these draws."""
    mean, sd = height.mean(axis=1, keepdims=True), np.fmax(height.std(axis=1, keepdims=True), 1)
    share = _OUTSKIRTS / x.shape[1]
    low, high = np.quantile(x, [share, 1 - share], axis=-1, keepdims=True)

    def tilt(x: Array, height: Array) -> Array:
        outside = ((x < low) | (x > high)).any(axis=1)
        return np.fmin(_TILT * np.abs(height - mean) / sd + _OUTSKIRTS_TILT * outside, _MOST_TILT)

    return tilt


def emphasis(excess: Array, dim: int) -> Array:
    """Counts for draws of the posterior that favour those whose weight is in excess of the mean.

    Uneven counts waste draws, which a fit in more dimensions can less afford.
    """
    count = np.clip(excess, 1, max(8, 800 / max(dim, 2) ** 3))
    return count / count.mean(axis=1, keepdims=True)


def improve(cohort: Cohort, x: Array, count: Array, rng: "np.random.Generator") -> list[Cohort]:
    """The data sets at their next stage, with proposals refitted to points worth `count` each."""
    cohort = replace(cohort, stage=cohort.stage + 1)
    mixture, dim = cohort.mixture, cohort.mixture.dim
    # In many dimensions another component costs much and gains little.
    size = min(_COMPONENTS[min(cohort.stage, len(_COMPONENTS) - 1)], 200_000 // dim**3)
    size = max(size, mixture.size)
    if x.shape[-1] > 1.5 * (n := 2000 + size * dim * (20 + 4 * dim // size)):
        worth = np.minimum(count.sum(axis=1, keepdims=True) / n, 1)
        x, count = pick(x, resample(count, n, rng)), worth * np.ones(n)

    following = []
    if mixture.size == 1 and dim > 1 and cohort.may_bend and not cohort.walks:
        gained, bend, straight = straighten(mixture, x, count)
        if gained.any():
            unbent = cohort.unbent or replace(cohort, may_bend=False)
            bent = replace(
                cohort, target=cohort.target.warped(bend), mixture=straight, unbent=unbent
            )
            following.append(bent.take(gained))
            cohort, x, count = cohort.take(~gained), x[~gained], count[~gained]
    if len(x):
        mixture = cohort.mixture
        if size > mixture.size or cohort.walks:
            mixture = split(mixture, size, x, count, spare=mixture.size // 4 * cohort.walks)
        following.append(replace(cohort, mixture=refit(mixture, x, count, 2 if size == 1 else 6)))
    return following
