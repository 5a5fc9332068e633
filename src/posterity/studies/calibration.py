"""Simulation-based calibration: is the truth just one more draw from the posterior?

The method is that of Talts et al. (2018). Ranking the log likelihood too, and breaking ties at
random, follow Modrák et al. (2023).
"""

import os
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from posterity.arrays.hidden import expand
from posterity.arrays.linked import merge
from posterity.core.errors import InputError
from posterity.core.inputs import as_count, as_probability
from posterity.core.streams import Seed
from posterity.core.types import Array
from posterity.distributions import Fixed
from posterity.model import Model
from posterity.posterior import Posterior
from posterity.problem.options import pop_fit_options, refuse_collisions
from posterity.problem.simulation import in_blocks
from posterity.studies.arguments import definitions
from posterity.studies.failures import read_policy, report_failures
from posterity.studies.grid import read_grid
from posterity.studies.results import Study
from posterity.studies.runner import Runner
from posterity.studies.scenario import Replicates, Scenario, as_sets, by_element
from posterity.studies.tasks import Task
from posterity.studies.uniformity import Uniformity

if TYPE_CHECKING:
    import pandas as pd

LOG_LIKELIHOOD = "log likelihood"  # which no parameter can be called

# A converged fit has an autocorrelation time of at most 4 draws, so every tenth is independent.
_THIN = 10
_LEVELS = 100  # the most possible ranks: those of the truth among 99 draws
_FEWEST_LEVELS = 10  # with fewer, the ranks say little about their distribution
_TIE_TOLERANCE = 1e-13  # log likelihoods this close, relatively, differ only by rounding


class Calibration:
    """The result of `po.calibrate`.

    Attributes:
        ranks: A row for each replicate and a column for each quantity: how many thinned draws lie
            below the truth, from 0 to `levels` - 1. They are uniform if the fits are right.
        levels: How many ranks are possible.
        prob: The least share of correct models that pass.
        failures: How many replicates failed and were dropped.
        study: The replicates, for `replay`.
    """

    def __init__(self, study: Study, levels: int, prob: float) -> None:
        results = study.results
        ranks = results[results["failure"].isna()].drop(columns=["replicate", "failure"])
        self.ranks: pd.DataFrame = ranks.astype(np.int64)
        self.levels, self.prob, self.study = levels, prob, study
        self.failures = len(results) - len(ranks)
        self._test = Uniformity(len(ranks), levels)
        self._statistics = {
            name: self._test.statistic(x.to_numpy()) for name, x in self.ranks.items()
        }

    @cached_property
    def p_value(self) -> float:
        """The smallest of `p_values`, times their number: one test of all the quantities."""
        smallest = self._test.p_value(min(self._statistics.values()))
        return min(smallest * len(self._statistics), 1.0)

    @cached_property
    def p_values(self) -> "pd.Series[float]":
        """For each quantity alone, the chance that uniform ranks stray as far as its own."""
        import pandas as pd

        found = {x: self._test.p_value(x) for x in set(self._statistics.values())}
        return pd.Series({name: found[x] for name, x in self._statistics.items()}, name="p_value")

    @property
    def ok(self) -> bool:
        """Whether `p_value` is above 1 - `prob`."""
        return self.p_value > 1 - self.prob

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        dropped = f", {self.failures:,} more dropped" if self.failures else ""
        verdict = (
            f"Calibration {'passed' if self.ok else 'failed'}: p = {self.p_value:.3g} for "
            f"{len(self._statistics):,} quantities in {len(self.ranks):,} replicates{dropped}."
        )
        if self.ok:
            return verdict
        worst = self._worst_first()[0]
        return f"{verdict}\nThe worst is {worst}: {self._explain(worst)}."

    def _worst_first(self) -> list[Any]:
        return sorted(self._statistics, key=self._statistics.__getitem__)

    def _explain(self, name: str) -> str:
        position = (self.ranks[name].to_numpy() + 0.5) / self.levels - 0.5
        # The first two Legendre polynomials, scaled so that they are equally noisy.
        tilt, spread = (
            np.sqrt(12) * position.mean(),
            np.sqrt(180) * (position @ position / len(position) - 1 / 12),
        )
        if abs(tilt) < abs(spread):
            return f"its posteriors are too {'narrow' if spread > 0 else 'wide'}"
        if name == LOG_LIKELIHOOD:
            return f"the draws fit the data {'worse' if tilt > 0 else 'better'} than the truths do"
        return f"its posteriors lie too {'low' if tilt > 0 else 'high'}"


def calibrate(
    model: Model,
    /,
    *,
    replicates: int = 1000,
    rng: Seed = None,
    repeats: Any = None,
    simulator: Model | None = None,
    prob: float = 0.99,
    draws: int = 1000,
    on_failure: str = "raise",
    workers: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **known: Any,
) -> Calibration:
    """Draw true values from the prior, simulate and fit, and test the truths' posterior ranks.

    The log likelihood is ranked beside the parameters, since a fit that ignored the data would
    otherwise pass. `rng`, `workers`, `checkpoint` and `progress` are as in `po.study`.

    Args:
        model: The model that is fitted.
        replicates: How many data sets. More of them find smaller faults.
        repeats: The number of observations in one data set.
        simulator: Another model, to draw the true values and the data from.
        prob: The least share of correct models that pass.
        draws: The draws of each fit. Up to 99 of them, at least ten apart, rank the truth.
        on_failure: "drop" tests the replicates that succeeded.
        **known: Known values, and options of `Model.fit`.

    Raises:
        ReplicateError: Some replicates failed, and `on_failure` is "raise".

    Examples:
        >>> model = po.Model(lambda theta, n: po.Binomial(n, theta), theta=po.Beta(2, 2))
        >>> po.calibrate(model, n=10, rng=1).ok
        True
    """
    fitted, source = definitions(model, simulator)
    ranked = [name for name, prior in fitted.priors.items() if not isinstance(prior, Fixed)]
    settable = [name for name in (*fitted.all_names, *source.all_names) if name not in ranked]
    arguments = {
        "replicates": replicates,
        "rng": rng,
        "repeats": repeats,
        "simulator": simulator,
        "prob": prob,
        "draws": draws,
        "on_failure": on_failure,
        "workers": workers,
        "checkpoint": checkpoint,
        "progress": progress,
    }
    values = dict(known)
    refuse_collisions("po.calibrate", settable, **arguments, **pop_fit_options(values))
    drop, prob = read_policy(on_failure, "on_failure"), as_probability(prob)
    draws = as_count(draws, "draws", minimum=_FEWEST_LEVELS * _THIN)
    given = {**known, "repeats": repeats, "draws": draws}
    scenario = Scenario(model, simulator, given, from_prior=True, arguments=arguments)
    for name in values.keys() & scenario.parameters:
        raise InputError(
            f"{name!r} is a parameter, and calibration draws it from the prior. "
            "To study given true values, use po.performance."
        )
    if not scenario.parameters:
        raise InputError("There is nothing to rank: the simulator has none of the free parameters.")
    runner = Runner(
        (model, simulator, sorted(given.items())),
        read_grid(None),
        replicates,
        rng=rng,
        workers=workers,
        checkpoint=checkpoint,
        progress=progress,
    )
    scenario.pilot(lambda post, positions: {"fitted": positions})
    levels = min(_LEVELS, draws // _THIN)
    trial, (stream,) = partial(_ranks, scenario, levels), runner.streams
    task = Task(trial, stream, runner.replicates, scenario.block_size)
    study = Study._run(runner, [task])
    study._require_success(drop, "To test them all the same, pass on_failure='drop'.")
    return Calibration(study, levels, prob)


def _ranks(
    scenario: Scenario, levels: int, replicates: int, rng: "np.random.Generator"
) -> dict[str, Array]:
    truths = scenario.truths(replicates, lambda _: rng)
    data = scenario.simulate(truths, replicates, rng)

    def measure(post: Posterior, positions: Array) -> dict[str, Array]:
        quantities = _truth_then_draws(scenario, post, truths, positions, levels)
        ranks: dict[str, Array] = {}
        for name, x in quantities.items():
            below, above = (np.sum(f(x[..., 1:], x[..., :1]), -1) for f in (np.less, np.greater))
            drawn = rng.integers(below, levels - above)  # ties fall at random
            ranks |= by_element(name, drawn, scenario.axes_of(name))
        return ranks

    ranks, errors = scenario.analyse(data, truths, measure, rng)
    report_failures(errors)
    if not ranks:
        raise errors[0]
    return ranks


def _truth_then_draws(
    scenario: Scenario, post: Posterior, truths: Replicates, positions: Array, levels: int
) -> dict[str, Array]:
    """Each quantity, raw, at `levels` samples: the truth and then the thinned draws."""
    step = post._frame.count // levels
    values = {}
    for name, raw in post._values(list(post)).items():
        values[name] = thinned = raw[..., : step * levels : step]
        if name in scenario.parameters:
            truth = expand(as_sets(truths[name][..., positions]).raw, (*thinned.shape[:-1], 1))
            values[name] = merge([truth, thinned[..., 1:]], partial(np.concatenate, axis=-1))
    quantities = {name: values[name] for name in scenario.parameters}

    problem = post._problem
    needed = [name for name in problem.definition.likelihood.names if name in values]
    if all(name in quantities or 0 in problem.parameters[name].free_shape for name in needed):

        def score(values: Any, block: slice) -> dict[str, Array]:
            return {"total": problem.log_likelihood(values, check=block.start == 0)}

        hidden = (len(positions), levels)
        total = in_blocks(problem, score, values, hidden, problem.n_observations)["total"]
        # The truth of another model may lie where this one's likelihood is undefined.
        total = np.where(np.isnan(total), -np.inf, total)
        tied = np.isclose(total, total[:, :1], rtol=_TIE_TOLERANCE, atol=0)
        quantities[LOG_LIKELIHOOD] = np.where(tied, total[:, :1], total)
    return quantities
