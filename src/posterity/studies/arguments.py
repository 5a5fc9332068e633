"""Reading what a study of a model is given: models, distributions, known values and repeats."""

from collections.abc import Collection, Mapping
from typing import Any

from posterity.arrays.hidden import PLAIN, Frame, Hidden
from posterity.arrays.labels import Axes
from posterity.core.errors import (
    InputError,
    InputTypeError,
    suggest,
)
from posterity.core.inputs import as_shape
from posterity.distributions import Distribution, as_distribution
from posterity.model import Model
from posterity.problem import Definition
from posterity.problem.data import Shape, read_known
from posterity.problem.options import (
    refuse_collisions,
)


def definitions(model: Model, simulator: Model | None) -> tuple[Definition, Definition]:
    """That of the model which is fitted, and that of the one which makes the data."""
    fitted = _definition_of(model, "model")
    if not isinstance(simulator, Model):
        refuse_collisions("the study", fitted.all_names, simulator=simulator)
    return fitted, fitted if simulator is None else _definition_of(simulator, "simulator")


def _definition_of(model: Any, name: str) -> Definition:
    if not isinstance(model, Model):
        raise InputTypeError(f"{name} must be a po.Model, not {model!r:.80}.")
    return model._definition


def is_distribution(value: Any) -> bool:
    return hasattr(value, "cdf") and not isinstance(value, Hidden)


def read_distribution(value: Any, title: str) -> Distribution:
    distribution = as_distribution(value, title)
    require_one_set(distribution.core.frame, title)
    if not distribution.proper:
        raise InputError(f"{title} cannot be drawn from an improper distribution.")
    return distribution


def require_labels_as_in(axes: Axes, expected: Axes, title: str, other: str) -> None:
    if any(a.differs_from(b) for a, b in zip(axes, expected, strict=False)):
        raise InputError(
            f"{title} has other labels than in {other}, or another order. Make them the same."
        )


def read_repeats(repeats: Any) -> Shape | dict[str, Shape]:
    if isinstance(repeats, Mapping):
        return {source: as_shape(x, f"repeats[{source!r}]") for source, x in repeats.items()}
    return () if repeats is None else as_shape(repeats, "repeats")


def by_source(repeats: Shape | dict[str, Shape], sources: Collection[str]) -> dict[str, Shape]:
    if isinstance(repeats, tuple):
        return dict.fromkeys(sources, repeats)
    for name in repeats:
        if name not in sources:
            raise InputError(
                f"repeats names {name!r}, which is not a source. {suggest(name, sources)}"
            )
    return {name: repeats.get(name, ()) for name in sources}


def known_to(definition: Definition, given: Mapping[str, Any]) -> dict[str, Hidden]:
    values = {name: given[name] for name in definition.known_names if name in given}
    definition.require_known(values, [definition.likelihood, *definition.prior_statements])
    known = read_known(values)
    for name, value in known.items():
        require_one_set(value.frame, name)
    return known


def require_one_set(frame: Frame, title: str) -> None:
    if frame is not PLAIN and (frame.rank or frame.sets):
        raise InputTypeError(
            f"{title} cannot use po.each or Draws here, where each replicate is a data set. "
            "Use plain numbers, and list the values to try in a grid."
        )
