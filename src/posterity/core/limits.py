"""Keeping memory bounded: refuse what is too large, and cut the rest into blocks."""

from posterity.core.errors import SizeError
from posterity.core.settings import settings

# Large enough to hide Python's overhead and let threads overlap, small enough to stay in cache.
BLOCK_ELEMENTS = 2**17


def require_memory(n_values: float, what: str, remedy: str = "Ask for fewer") -> None:
    """Refuse `what` if its `n_values` eight-byte numbers would pass the memory limit."""
    if (needed := 8 * n_values) > settings.memory_limit:
        raise SizeError(
            f"{what} would need {needed / 1e9:,.3g} GB, past the limit of "
            f"{settings.memory_limit / 1e9:,.3g} GB. {remedy}, or raise po.settings.memory_limit."
        )


def blocks(count: int, cost: int = 1, elements: int = BLOCK_ELEMENTS) -> list[slice]:
    """Slices over `count` items of `cost` array elements each, about `elements` to a slice."""
    step = max(1, elements // max(cost, 1))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
