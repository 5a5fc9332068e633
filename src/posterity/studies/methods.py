"""The models and rules that `po.performance` compares, and which of the given values each takes."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from posterity.core.errors import InputError, InputTypeError, suggest
from posterity.model import Model
from posterity.problem import Definition
from posterity.problem.options import FIT_OPTIONS
from posterity.studies.arguments import is_distribution
from posterity.studies.assessment import Assessment, name_the_model
from posterity.studies.decisions import DecisionRule
from posterity.studies.scenario import Scenario
from posterity.studies.scoring import Scorer

SUMMARY_OPTIONS = ("prob", "interval_kind", "point_estimate")


def read_named(given: Any, title: str) -> dict[str | None, Any]:
    """A dict of things by name, or else the only one, under None."""
    if not isinstance(given, Mapping):
        return {None: given}
    if not given:
        raise InputError(f"{title} is an empty dict. Give it at least one entry.")
    for name in given:
        if not isinstance(name, str):
            raise InputTypeError(f"The names in {title} must be text, not {name!r}.")
    return dict(given)


def ending(rule: str | None) -> str:
    """How the names of a rule's columns end."""
    return "" if rule is None else f"[{rule}]"


class Methods:
    """What is the same at every condition of a study of performance.

    Args:
        fixed: The values that do not vary, with the options that the grid may replace.
        varied: The names in the grid.
        arguments: The names of the study's own arguments, to suggest for a misspelt name.

    Attributes:
        simulator_names: The names whose values decide the data.
        analysis_names: Those that decide the fit of given data, and its summaries.
        model_names: All but those that only a rule takes.
        rules: By the ending of its columns: the names that it takes, and what makes it from them.
    """

    def __init__(
        self,
        models: Mapping[str | None, Model],
        simulator: Model | None,
        fixed: Mapping[str, Any],
        varied: Collection[str],
        arguments: Collection[str],
        *,
        estimand: Any,
        decide: Any,
        null_holds: Any,
    ) -> None:
        self._models, self._fixed, self._arguments = models, fixed, list(arguments)
        self._simulator, self._from_prior = (
            simulator or next(iter(models.values())),
            bool(simulator),
        )
        self._functions = {"estimand": estimand, "null_holds": null_holds}
        given, source = {*fixed, *varied}, self._simulator._definition
        fitted = [model._definition for model in models.values()]
        options = {*FIT_OPTIONS, *SUMMARY_OPTIONS, "repeats"}
        self._in_models = {name for x in (source, *fitted) for name in _names_in(x)}
        self.model_names = options | self._in_models
        self.analysis_names = options.union(*(x.known_names for x in fitted))
        drawn = [prior for name, prior in source.priors.items() if name not in given]
        self.simulator_names = {"repeats", *source.names, *source.likelihood.names}.union(
            *(getattr(prior, "names", ()) for prior in drawn)
        )

        if null_holds is not None and decide is None:
            raise InputTypeError("null_holds sorts the decisions of decide=. Give that too.")
        self.rules: dict[str, tuple[set[str], Callable[[Mapping[str, Any]], DecisionRule]]] = {}
        for name, function in ({} if decide is None else read_named(decide, "decide")).items():
            title = "decide" if name is None else f"decide[{name!r}]"
            taken = self._taken_by(function, title, given)
            self.rules[ending(name)] = taken, partial(self._rule, function, title, taken)
        self._in_rules = {name for taken, _ in self.rules.values() for name in taken}

    def assessment(self, values: Mapping[str, Any]) -> Assessment:
        given = {**self._fixed, **values}
        options = {name: given.pop(name) for name in SUMMARY_OPTIONS}
        elsewhere = (self._in_models | self._in_rules) - {"repeats", *FIT_OPTIONS}
        scorers = {}
        for name, model in self._models.items():
            own = {*_names_in(model._definition), *_names_in(self._simulator._definition)}
            try:
                scenario = Scenario(
                    model,
                    self._simulator,
                    {key: x for key, x in given.items() if key in own or key not in elsewhere},
                    from_prior=self._from_prior,
                    arguments=[*self._arguments, *elsewhere],
                )
                scorers[name] = Scorer(scenario, **options, **self._functions)
            except (InputError, InputTypeError) as error:
                name_the_model(error, name)
                raise
        return Assessment(scorers)

    def _taken_by(self, function: Any, title: str, given: set[str]) -> set[str]:
        """The arguments after the Posterior. A default is never replaced by a model's value."""
        if not callable(function):
            raise InputTypeError(
                f"{title} must be a function of the Posterior, not {function!r:.80}."
            )
        taken = set()
        try:
            _, *slots = inspect.signature(function).parameters.values()
        except ValueError:  # it takes no argument, or is built in and does not say
            slots = []
        for slot in slots:
            self._arguments.append(slot.name)
            if slot.kind in (slot.VAR_POSITIONAL, slot.VAR_KEYWORD):
                continue
            if slot.default is slot.empty and slot.name not in given:
                raise InputTypeError(
                    f"{title} needs {slot.name!r}. Give it by name or in the grid. "
                    f"{suggest(slot.name, sorted(given - set(SUMMARY_OPTIONS)))}"
                )
            if slot.default is slot.empty or slot.name in given - self.model_names:
                taken.add(slot.name)
        return taken

    def _rule(
        self, function: Callable[..., Any], title: str, taken: set[str], values: Mapping[str, Any]
    ) -> DecisionRule:
        arguments = {name: x for name, x in {**self._fixed, **values}.items() if name in taken}
        for name, value in arguments.items():
            if name in self._in_models and is_distribution(value):
                raise InputTypeError(
                    f"{title} cannot take {name!r}, which is drawn afresh in each replicate. "
                    "Write the trial for po.study instead."
                )
        return DecisionRule(partial(function, **arguments), title)


def _names_in(definition: Definition) -> list[str]:
    return [*definition.names, *definition.known_names]
