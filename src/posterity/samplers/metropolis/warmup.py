"""Improving the proposal in stages, for no longer than each data set needs.

A stage draws a pilot sample and judges the proposal by how uneven the weights are. Data sets whose
proposal is good enough go on to sample; the rest refit it and meet the next, costlier stage. What
counts as good enough relaxes as the cost of improving rises.

Weights only speak of where the proposal goes. So from the fifth stage a population of walkers,
which also take local steps, explores beyond it. They linger wherever the proposal is too thin,
and the next fit follows them there.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from posterity.core.limits import blocks
from posterity.core.linked import Array
from posterity.samplers.metropolis.density import Target, pick
from posterity.samplers.metropolis.fitting import refit, split
from posterity.samplers.metropolis.mixture import Mixture
from posterity.samplers.metropolis.moves import (
    Points,
    jump,
    propose,
    resample,
    step_locally,
    weigh,
)


class Stage(NamedTuple):
    components: int
    goal: float  # the stickiness at which to stop improving
    walks: bool = False


STAGES = (
    Stage(1, 1.2),
    Stage(1, 1.3),
    Stage(2, 1.5),
    Stage(4, 1.9),
    Stage(4, 2.4),
    Stage(6, 2, walks=True),
    Stage(8, 2.5, walks=True),
    Stage(12, 3, walks=True),
    Stage(16, 4, walks=True),
    Stage(16, 5, walks=True),
    *(Stage(24, goal, walks=True) for goal in (6, 8)),
    *(Stage(32, goal, walks=True) for goal in (10, 12, 15, 20, 30, 50, np.inf)),
)
FIRST_WALK = next(index for index, stage in enumerate(STAGES) if stage.walks)
_SNAPSHOTS, _STEPS_PER_SNAPSHOT = 4, 3
_LOCAL_ACCEPTANCE = 0.3


@dataclass(frozen=True)
class Cohort:
    """Data sets that have come the same way, and so are worked on together."""

    target: Target
    mixture: Mixture
    step: Array  # (sets, 1): the size of local steps
    walkers: Array | None = None  # (sets, dim, n)
    index: int = 0  # of the stage
    effort: int = 1  # by how much to lengthen a run, because earlier ones fell short
    spent: int = 0  # density evaluations for each set

    @property
    def stage(self) -> Stage:
        return STAGES[min(self.index, len(STAGES) - 1)]

    def take(self, rows: Array | slice) -> "Cohort":
        return replace(
            self,
            target=self.target.take(rows),
            mixture=self.mixture.take(rows),
            step=self.step[rows],
            walkers=None if self.walkers is None else self.walkers[rows],
        )

    @property
    def n_walkers(self) -> int:
        return min(2048, 256 * self.mixture.dim)

    def pilot_size(self, draws: int) -> int:
        """Enough points to fit the next proposal, and more when a long run will repay them."""
        dim = self.mixture.dim
        size = max(draws // 32, 384) + (40 * dim + 6 * dim**2) * self.mixture.size
        if self.stage.walks:
            return self.n_walkers * _SNAPSHOTS * min(8, 1 + size // (2 * self.n_walkers))
        return size * (2 if self.index > 1 else 1)


@dataclass(frozen=True)
class Pilot:
    """A trial of the proposal: weighted points that stand for the posterior."""

    points: Points
    count: Array  # (sets, n): how many independent draws each point is worth
    level: Array  # (sets, 1): about the log evidence
    stickiness: Array  # (sets,): about how long a chain stays put; 1 for a perfect proposal

    def take(self, rows: Array | slice) -> "Pilot":
        return Pilot(
            self.points.take(rows), self.count[rows], self.level[rows], self.stickiness[rows]
        )

    def sample(self, n: int, rng: "np.random.Generator") -> Points:
        return self.points.pick(resample(self.count, n, rng))


def try_out(cohort: Cohort, draws: int, rng: "np.random.Generator") -> tuple[Cohort, Pilot]:
    """Draw a pilot from the cohort's proposal, and move its walkers if it has come that far."""
    target, n = cohort.target, cohort.pilot_size(draws)
    proposals = propose(target, cohort.mixture, n, rng)
    cohort = replace(cohort, spent=cohort.spent + n)

    top = np.maximum(proposals.weight.max(axis=1, keepdims=True), -1e308)
    weight = np.exp(np.maximum(proposals.weight - top, -200))
    mean = weight.mean(axis=1, keepdims=True)
    weight /= mean
    # The root mean square weight under the posterior, which stresses the places that hold a chain.
    stickiness = np.sqrt(np.einsum("sn,sn,sn->s", weight, weight, weight) / n)
    stickiness[top[:, 0] == -1e308] = n
    weight = _flattened(weight, proposals.weight)
    count = weight * (weight.sum(axis=1) / np.einsum("sn,sn->s", weight, weight))[:, None]
    pilot = Pilot(Points(proposals.x, proposals.weight), count, top + np.log(mean), stickiness)
    return _walk(cohort, pilot, rng) if cohort.stage.walks else (cohort, pilot)


def _flattened(weight: Array, log_weight: Array) -> Array:
    """Weights with the largest few levelled off, so that no handful of points decides a fit."""
    n = weight.shape[1]
    uneven = np.flatnonzero(weight.max(axis=1) > np.sqrt(n))
    if uneven.size:
        log_weight = log_weight[uneven]
        rank = n - int(np.sqrt(n) / 2)
        ceiling = np.maximum(np.partition(log_weight, rank, axis=1)[:, rank, None], -1e308)
        weight[uneven] = np.exp(np.clip(log_weight - ceiling, -200, 0))
    return weight


def _walk(cohort: Cohort, pilot: Pilot, rng: "np.random.Generator") -> tuple[Cohort, Pilot]:
    """Offer the pilot's points to the walkers, between local steps, and add where they went."""
    target, mixture, step, n = cohort.target, cohort.mixture, cohort.step, cohort.n_walkers
    if cohort.walkers is None:
        walkers = pilot.sample(n, rng)
    else:
        walkers = weigh(target, mixture, cohort.walkers)
    snapshots = []
    offers = pilot.count.shape[1] // _SNAPSHOTS
    for part in blocks(pilot.count.shape[1], 1, offers):
        offered = Points(pilot.points.x[..., part], pilot.points.weight[:, part])
        walkers, _ = jump(walkers, offered, offers // n, rng)
        for _ in range(_STEPS_PER_SNAPSHOT):
            walkers, moved = step_locally(target, mixture, walkers, step, rng)
            step = np.clip(step * np.exp(moved[:, None] / n - _LOCAL_ACCEPTANCE), 1e-3, 0.6)
        snapshots.append(walkers)

    x = np.concatenate([pilot.points.x, *(s.x for s in snapshots)], axis=-1)
    weight = np.concatenate([pilot.points.weight, *(s.weight for s in snapshots)], axis=-1)
    excess = np.exp(np.minimum(weight[:, -n * _SNAPSHOTS :] - pilot.level, 20))
    count = np.concatenate([pilot.count, emphasis(excess) / 2], axis=-1)
    stickiness = np.maximum(pilot.stickiness, np.quantile(excess, 0.99, axis=1) / 4)
    spent = cohort.spent + n * (1 + _SNAPSHOTS * _STEPS_PER_SNAPSHOT)
    cohort = replace(cohort, walkers=walkers.x, step=step, spent=spent)
    return cohort, Pilot(Points(x, weight), count, pilot.level, stickiness)


def emphasis(excess: Array) -> Array:
    """Counts for draws of the posterior that favour those whose weight is in excess of the mean."""
    count = np.sqrt(np.clip(excess, 1, 25))
    return np.asarray(count / count.mean(axis=1, keepdims=True))


def improve(cohort: Cohort, x: Array, count: Array, rng: "np.random.Generator") -> Cohort:
    """The cohort at its next stage, with the proposal refitted to weighted points."""
    cohort = replace(cohort, index=cohort.index + 1)
    mixture, total = cohort.mixture, count.sum(axis=1, keepdims=True)
    size = max(mixture.size, min(cohort.stage.components, 8000 // mixture.dim**2))
    if x.shape[-1] > 1.5 * (n := 2000 + size * mixture.dim * (20 + mixture.dim)):
        x, count = pick(x, resample(count, n, rng)), np.minimum(total / n, 1) * np.ones(n)
    if size > mixture.size or cohort.stage.walks:
        mixture = split(mixture, size, x, count)
    return replace(cohort, mixture=refit(mixture, x, count, 2 if size == 1 else 6))
