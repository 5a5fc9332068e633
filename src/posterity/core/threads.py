"""Running blocks of array work on several threads."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

from posterity.core.settings import settings

Item = TypeVar("Item")
Result = TypeVar("Result")

_serial = ContextVar("serial", default=False)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Make `map_blocks` use only the calling thread, as inside a worker."""
    token = _serial.set(True)
    try:
        yield
    finally:
        _serial.reset(token)


def map_blocks(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`function` of each item, in order. An error or Ctrl-C cancels the items not yet begun."""
    items = list(items)
    threads = 1 if _serial.get() else min(settings.threads, len(items))
    if threads <= 1:
        return [function(item) for item in items]

    from concurrent.futures import ThreadPoolExecutor

    with single_threaded():
        context = copy_context()  # also carries NumPy's error state to the threads
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda item: context.copy().run(function, item), items))
