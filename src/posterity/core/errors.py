"""The errors that posterity raises."""

from collections.abc import Iterable
from typing import Any


class PosterityError(Exception):
    """The base of every error raised by posterity."""


class InputError(PosterityError, ValueError):
    """An argument has a value that cannot be used."""


class InputTypeError(PosterityError, TypeError):
    """An argument is of the wrong kind, missing or unexpected."""


class DomainError(InputError):
    """An entry of an array is missing or out of range."""


class NotConjugateError(InputError):
    """A model has no exact solution. The message says why."""


class UnknownNameError(InputError, KeyError):
    """A name is not one of a result's."""

    __str__ = InputError.__str__  # KeyError would show the message in quotes


class SizeError(InputError):
    """A result would need more memory than `po.settings.memory_limit` allows."""


class ConvergenceError(PosterityError, RuntimeError):
    """A run cannot be trusted.

    Attributes:
        posterior: The untrusted result, for inspection; None if there were no draws at all.
    """

    def __init__(self, message: str, posterior: Any = None) -> None:
        super().__init__(message)
        self.posterior = posterior


def suggest(name: object, choices: Iterable[object]) -> str:
    """A sentence that offers the choice nearest to a misspelt name, or else all of them."""
    import difflib

    options = [str(choice) for choice in choices]
    if nearest := difflib.get_close_matches(str(name), options, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from {', '.join(map(repr, options))}." if options else "Leave it out."
