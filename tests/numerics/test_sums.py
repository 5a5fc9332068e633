"""Sums over the visible axes, against term-by-term ones."""

import numpy as np
import pytest

from posterity.numerics.sums import log1p_total


@pytest.mark.parametrize("weight", [np.full((1, 1), 2.5), np.ones((37, 1, 1)), np.arange(37.0)])
def test_logarithms_in_bulk(weight):
    weight = weight.reshape(-1, 1, 1)
    terms = np.random.default_rng(0).lognormal(0, 10, (37, 2, 100))
    expected = (weight * np.log1p(terms)).sum(axis=0)
    assert log1p_total(weight, terms, (37,)) == pytest.approx(expected, rel=1e-13)
