"""Testing an answer derived by hand against the model, or against draws."""

from posterity.checking.claims import check
from posterity.checking.report import CheckReport

__all__ = ["CheckReport", "check"]
