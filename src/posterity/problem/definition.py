"""A model as its author stated it: the functions, the names they take, and their order."""

import inspect
from collections.abc import Callable, Collection, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from posterity.arrays.hidden import Hidden
from posterity.core.errors import InputError, InputTypeError, suggest
from posterity.core.types import Array
from posterity.distributions import Distribution, as_distribution
from posterity.problem.options import FIT_OPTIONS, refuse_collisions
from posterity.problem.scipy_calls import with_batched_scipy

_LARGEST_EXACT_INTEGER = 2**53  # in a float
_MISSPELLING_SIMILARITY = 0.75  # above difflib's 0.6, which finds an option for most short names


class Statement:
    """One of a model's functions, and the names that it takes."""

    def __init__(self, function: Callable[..., Any], title: str, parameters: Collection[str]):
        if not callable(function):
            raise InputTypeError(
                f"{title} must be a function, such as lambda theta, n: po.Binomial(n, theta), "
                f"not {function!r:.80}."
            )
        self._function, self.title, self._parameters = function, title, list(parameters)
        self.names: list[str] = []
        self.required: list[str] = []
        for name, slot in inspect.signature(function).parameters.items():
            if slot.kind in (slot.POSITIONAL_ONLY, slot.VAR_POSITIONAL):
                raise InputTypeError(f"{title} must take its arguments by name, {name!r} too.")
            if slot.kind is slot.VAR_KEYWORD:
                self.names += [other for other in parameters if other not in self.names]
            else:
                self.names.append(name)
                self.required += [name] if slot.default is slot.empty else []

    def function(self, /, **arguments: Any) -> Any:
        """Call it. Integers that were stored as floats may still index or count."""
        batched = any(isinstance(value, Hidden) for value in arguments.values())
        function = with_batched_scipy(self._function) if batched else self._function
        try:
            return function(**arguments)
        except (IndexError, TypeError):
            integers = {
                name: value.astype(np.int64)
                for name, value in arguments.items()
                if name not in self._parameters and _holds_integer_floats(value)
            }
            if not integers:
                raise
        return function(**arguments | integers)


class Definition:
    """A likelihood and its priors.

    Attributes:
        names: The parameters, in the order in which they were stated.
        priors: By parameter, each after those that it depends on.
        takes_data: False for `po.metropolis`, whose function returns the log likelihood itself.
        remembered: What a Problem learnt that holds for any data, to spare later fits the work.
    """

    def __init__(
        self,
        likelihood: Callable[..., Any],
        priors: Mapping[str, Any],
        log_prior: Callable[..., Any] | None = None,
        *,
        takes_data: bool = True,
    ) -> None:
        self.takes_data = takes_data
        self.names = list(priors)
        self.remembered: dict[Any, Any] = {}
        self.likelihood = Statement(likelihood, "The likelihood", priors)
        self.priors = _in_order({name: _as_prior(name, priors) for name in priors})
        for statement in (self.likelihood, *self.priors.values()):
            if isinstance(statement, Statement):
                refuse_collisions("po.Model", statement.names, log_prior=log_prior)
        self.log_prior = None if log_prior is None else Statement(log_prior, "log_prior", priors)

        self.prior_statements = [
            prior
            for prior in (*self.priors.values(), self.log_prior)
            if isinstance(prior, Statement)
        ]
        used = [name for s in (self.likelihood, *self.prior_statements) for name in s.names]
        self.known_names = [name for name in dict.fromkeys(used) if name not in priors]
        self._check_names(used)

    @property
    def all_names(self) -> list[str]:
        """The parameters, and then the known values."""
        return [*self.names, *self.known_names]

    def require_known(self, given: Collection[str], statements: Collection[Statement]) -> None:
        """Refuse known values that no function takes, or that one of `statements` lacks."""
        for name in given:
            if name in self.priors:
                raise InputTypeError(
                    f"{name!r} is a parameter, not a known value. To hold it fixed, "
                    "give it the prior po.Fixed(value)."
                )
            if name not in self.known_names:
                others = [*self.priors, *FIT_OPTIONS, "data", "repeats", "rng"]
                choices = self.known_names + _nearly(name, others)
                raise InputTypeError(f"The model does not use {name!r}. {suggest(name, choices)}")
        for statement in statements:
            for name in statement.required:
                if name not in given and name not in self.priors:
                    raise InputTypeError(
                        f"{statement.title} needs {name!r}. Pass {name}= as a known value, "
                        "or give it a prior."
                    )

    def _check_names(self, used: list[str]) -> None:
        if not self.priors:
            raise InputTypeError(
                "The model has no priors. Give one by name: theta=po.Beta(1, 1) or, for a point "
                "null, theta=po.Fixed(0.5)."
            )
        for name in self.priors:
            if name not in used:
                raise InputTypeError(
                    f"{name!r} has a prior, but no function of the model takes it. "
                    f"{suggest(name, self.known_names)}"
                )


def _as_prior(name: str, priors: Mapping[str, Any]) -> Distribution | Statement:
    prior, title = priors[name], f"The prior of {name}"
    if isinstance(prior, type):
        raise InputTypeError(f"{title} is a family. Give its parameters: po.{prior.__name__}(...).")
    if callable(prior) and not hasattr(prior, "cdf"):
        return Statement(prior, title, [other for other in priors if other != name])
    distribution = as_distribution(prior, title)
    if distribution.core.frame.rank:
        raise InputTypeError(f"{title} has Draws as parameters. Give those priors of their own.")
    return distribution


def _in_order(priors: dict[str, Any]) -> dict[str, Distribution | Statement]:
    parents = {
        name: [n for n in prior.names if n in priors] if isinstance(prior, Statement) else []
        for name, prior in priors.items()
    }
    try:
        return {name: priors[name] for name in TopologicalSorter(parents).static_order()}
    except CycleError as error:
        raise InputError(
            f"The priors depend on each other in a cycle: {' -> '.join(error.args[1])}. "
            "Give one of them a prior that does not use the others."
        ) from None


def holds_integers(array: Array) -> bool:
    """Whether every entry is a whole number, and could be turned into an integer exactly."""
    return bool(((array == np.floor(array)) & (abs(array) < _LARGEST_EXACT_INTEGER)).all())


def _holds_integer_floats(value: Any) -> bool:
    array = np.asarray(value.raw if isinstance(value, Hidden) else value)
    return array.dtype.kind == "f" and holds_integers(array)


def _nearly(name: str, choices: Collection[str]) -> list[str]:
    import difflib

    return difflib.get_close_matches(name, choices, n=1, cutoff=_MISSPELLING_SIMILARITY)
