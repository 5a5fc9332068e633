"""Set-up shared by the tests and the doctests."""

import os
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import posterity as po

matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(np=np, po=po)


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets, which are not ours to distribute."""
    if "POSTERITY_DATA" not in os.environ:
        pytest.skip("POSTERITY_DATA does not name a folder of reference data")
    return Path(os.environ["POSTERITY_DATA"])
