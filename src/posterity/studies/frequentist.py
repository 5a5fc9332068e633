"""The long-run performance of a model's estimates, intervals and decisions."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

from posterity.core.errors import InputError, InputTypeError
from posterity.core.streams import Seed
from posterity.model import Model
from posterity.problem.options import FIT_OPTIONS, pop_fit_options, refuse_collisions
from posterity.studies.arguments import definitions
from posterity.studies.failures import read_policy
from posterity.studies.grid import read_grid
from posterity.studies.measures import MEASURES, tabulate
from posterity.studies.methods import Methods, read_named
from posterity.studies.plan import Planner
from posterity.studies.results import Study
from posterity.studies.runner import Runner

if TYPE_CHECKING:
    import pandas as pd

Models = Model | Mapping[str, Model]
Decide = Callable[..., Any] | Mapping[str, Callable[..., Any]]

_DEFAULT_PROB = 0.95


@overload
def performance(
    model: Models,
    /,
    grid: Any = ...,
    *,
    prob: float | None = ...,
    replicates: int = ...,
    repeats: Any = ...,
    rng: Seed = ...,
    estimand: Any = ...,
    decide: Decide | None = ...,
    null_holds: Callable[..., Any] | None = ...,
    simulator: Model | None = ...,
    interval_kind: str = ...,
    point_estimate: str = ...,
    exhaustive: bool | None = ...,
    on_failure: str = ...,
    per_replicate: Literal[False] = ...,
    workers: int | None = ...,
    checkpoint: str | os.PathLike[str] | None = ...,
    progress: bool | None = ...,
    **fixed: Any,
) -> "pd.DataFrame": ...


@overload
def performance(
    model: Models, /, grid: Any = ..., *, per_replicate: Literal[True], **others: Any
) -> Study: ...


@overload
def performance(
    model: Models, /, grid: Any = ..., *, per_replicate: bool, **others: Any
) -> "pd.DataFrame | Study": ...


def performance(
    model: Models,
    /,
    grid: Any = None,
    *,
    prob: float | None = None,
    replicates: int = 1000,
    repeats: Any = None,
    rng: Seed = None,
    estimand: Any = None,
    decide: Decide | None = None,
    null_holds: Callable[..., Any] | None = None,
    simulator: Model | None = None,
    interval_kind: str = "eti",
    point_estimate: str = "mean",
    exhaustive: bool | None = None,
    on_failure: str = "raise",
    per_replicate: bool = False,
    workers: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **fixed: Any,
) -> "pd.DataFrame | Study":
    """Bias, RMSE, coverage and width over repeated experiments.

    `replicates`, `rng`, `workers`, `checkpoint` and `progress` are as in `po.study`.

    Args:
        model: The model that is fitted, or a dict of them, which are all fitted to the same data
            sets. Each measure then also has its `_difference` from the first model.
        grid: Lists to cross, or a DataFrame of conditions: true values, known values, `repeats`,
            `prob`, `interval_kind`, `point_estimate`, and arguments of `Model.fit` or `decide`.
        prob: The mass of the intervals. By default 0.95.
        repeats: The number of observations in one data set, or a dict of them by source.
        estimand: What to score in place of every parameter: a function of the parameters, a
            parameter's name, or a dict of those.
        decide: A function of the Posterior that gives True or False. Adds `power`, the share of
            True, which is the type I error at a condition where the null hypothesis holds. Its
            other arguments are taken by name from the grid. A dict of rules gives each a row.
        null_holds: A function of the true values. Splits that share into `power` and
            `type_1_error`, each NaN at a condition that has no replicates of its kind.
        simulator: The model that makes the data; by default the first. If it is given, its priors
            supply any true values left out.
        interval_kind: "eti" for equal tails, or "hpd".
        point_estimate: The posterior "mean" or "median".
        exhaustive: Whether to sum over all possible data instead of simulating. By default it does
            when they are few.
        on_failure: "drop" averages the replicates that succeeded.
        per_replicate: Simulate, and return a Study with each replicate's estimates and intervals.
        **fixed: What is the same at every condition. A true or known value is a number, an array,
            or a Distribution to draw it from in each replicate.

    Returns:
        A DataFrame with a row for each condition, `model`, `estimand` and `rule`. Each measure has
        an `_mcse`.

    Raises:
        ReplicateError: Some replicates failed, and `on_failure` is "raise".

    Examples:
        >>> model = po.Model(lambda theta, n: po.Binomial(n, theta), theta=po.Beta(0.5, 0.5))
        >>> table = po.performance(model, {"theta": [0.05, 0.3]}, n=10)
        >>> table[["theta", "coverage", "coverage_mcse"]]
           theta  coverage  coverage_mcse
        0   0.05  0.988496            0.0
        1   0.30  0.924403            0.0
    """
    models = read_named(model, "model")
    defined = [definition for x in models.values() for definition in definitions(x, simulator)]
    names = [name for definition in defined for name in definition.all_names]
    summaries = {"prob": prob, "interval_kind": interval_kind, "point_estimate": point_estimate}
    functions = {"estimand": estimand, "decide": decide, "null_holds": null_holds}
    arguments = {
        "grid": None if isinstance(grid, Mapping) else grid,  # no value of the model's is a dict
        "replicates": replicates,
        "repeats": repeats,
        "rng": rng,
        "simulator": simulator,
        "exhaustive": exhaustive,
        "on_failure": on_failure,
        "per_replicate": per_replicate,
        "workers": workers,
        "checkpoint": checkpoint,
        "progress": progress,
        **summaries,
        **functions,
    }
    refuse_collisions("po.performance", names, **arguments, **pop_fit_options(dict(fixed)))
    summaries["prob"] = _DEFAULT_PROB if prob is None else prob

    drop = read_policy(on_failure, "on_failure")
    if not isinstance(exhaustive, bool | None):
        raise InputTypeError(f"exhaustive must be True, False or None, not {exhaustive!r}.")
    if exhaustive and per_replicate:
        raise InputError("An exhaustive sum has no replicates. Leave out one of the two options.")
    conditions = read_grid(grid)
    conditions.require_free(_own_columns(model, decide))
    fixed |= {} if repeats is None else {"repeats": repeats}
    for name in fixed.keys() & conditions.names:
        raise InputTypeError(f"{name!r} is both in the grid and fixed. Give it in one place.")
    varied = {*FIT_OPTIONS, *summaries, "repeats"} & set(conditions.names)
    refuse_collisions("po.performance", names, **dict.fromkeys(varied, True))
    choices: dict[str, Any] = {"exhaustive": exhaustive, "drop": drop, "detail": per_replicate}
    choices |= {"exhaustive": False} if per_replicate else {}

    identity = (model, simulator, sorted(fixed.items()), summaries, functions, choices)
    runner = Runner(
        identity,
        conditions,
        replicates,
        rng=rng,
        workers=workers,
        checkpoint=checkpoint,
        progress=progress,
    )
    methods = Methods(
        models, simulator, summaries | fixed, conditions.names, arguments, **functions
    )
    planner = Planner(methods, runner, **choices)
    planned = [planner.condition(number) for number in range(len(conditions))]
    if per_replicate:
        return Study._run(runner, [condition.task for condition in planned])
    rules = [] if decide is None else list(read_named(decide, "decide"))
    return tabulate(runner, planned, rules, sorts_decisions=null_holds is not None, drop=drop)


def _own_columns(model: Any, decide: Any) -> set[str]:
    measures = [*MEASURES, *(f"{name}_difference" for name in MEASURES)]
    named = {"model": model, "rule": decide}
    return {
        *("estimand", "failures", *measures, *(f"{name}_mcse" for name in measures)),
        *(column for column, given in named.items() if isinstance(given, Mapping)),
    }
