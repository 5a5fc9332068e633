"""The options of a fit, and the rule for a model that uses an option's name."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from posterity.core.errors import InputTypeError
from posterity.core.inputs import as_count

# Enough chains for R-hat to compare (Vehtari et al. 2021). Exact draws are split into as many.
DEFAULT_CHAINS = 4
# 20,000 independent draws give a mean an error of 0.7% of the sd. Where there are many data sets,
# a parameter has many elements or the density is costly, memory and time matter more.
DEFAULT_DRAWS, FEWER_DRAWS = 20_000, 4_000

_MINIMUM = {"draws": 4, "chains": 1, "warmup": 0, "thin": 1, "budget": 1}


@dataclass(frozen=True)
class Options:
    """What the user asked of a fit. None leaves the choice to the sampler.

    Attributes:
        draws: 0 if none were asked for. A sampler gets a multiple of the number of chains.
        stated: The keywords as the user's call gave them, which `update` repeats.
    """

    draws: int = 0
    chains: int | None = None
    start: Mapping[str, Any] | None = None
    proposal: Any = None
    warmup: int | None = None
    thin: int | None = None
    budget: int | None = None
    progress: bool | None = None
    method: str = "auto"
    strict: bool = True
    stated: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def read(cls, **stated: Any) -> Self:
        """Check the keywords of a user's call."""
        checked = dict(stated)
        for name, minimum in _MINIMUM.items():
            if (count := checked.pop(name, None)) is not None:
                checked[name] = as_count(count, name, minimum)
        return cls(**checked, stated=stated)

    def for_update(self, **changes: Any) -> Self:
        """The options for a fit to more data, which the old starting point may not suit."""
        kept = {name: value for name, value in self.stated.items() if name != "start"}
        return self.read(**kept | changes)

    def with_default_draws(self, default: int) -> Self:
        """The same options, with a number of draws that fills the chains evenly."""
        draws = self.draws or default
        draws += -draws % (self.chains or DEFAULT_CHAINS)
        changed: dict[str, Any] = {**vars(self), "draws": draws}
        return type(self)(**changed)  # quicker than `dataclasses.replace`, and every fit pays it


FIT_OPTIONS = tuple(option.name for option in fields(Options) if option.name != "stated")


def pop_fit_options(keywords: dict[str, Any]) -> dict[str, Any]:
    """Take the options of a fit out of a call's keywords, which leaves the model's own names."""
    return {name: keywords.pop(name) for name in FIT_OPTIONS if name in keywords}


def refuse_collisions(call: str, names: Collection[str], /, **options: Any) -> None:
    """Refuse a keyword that could mean either an option or something of the model's.

    Args:
        names: The parameters and known values that `call` takes by keyword.
        **options: Its own arguments. One that is None was not given, and collides with nothing.
    """
    for name in names:
        if options.get(name) is not None:
            raise InputTypeError(
                f"{name!r} is both an argument of {call} and a name in the model, so {name}= "
                f"could mean either. Rename it in the model, for example to '{name}_'."
            )
