"""`by=`: ragged groups in any order of rows."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, design, draw, troubled
from numpy.testing import assert_allclose, assert_array_equal

import jaxlm


@pytest.fixture
def table(rng):
    g = rng.permutation(np.repeat(np.arange(6), [9, 16, 17, 40, 64, 30]))
    X = design(rng, len(g))
    return pd.DataFrame({"g": g, "x": X[:, 1], "z": X[:, 2], "y": draw(rng, "poisson", X)})


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_groups_equal_single_fits(table, rng, family):
    table["w"] = rng.choice([0, 1, 2.5], len(table), p=[0.05, 0.5, 0.45])
    table.loc[::25, "x"] = np.nan
    table.loc[table.g == 2, "z"] += 1e6
    table.loc[table.g == 3, "y"] *= family == "gaussian"
    with troubled():
        fit = jaxlm.fit("y ~ x + z", table, by="g", family=family, weights="w")
        singles = [jaxlm.fit("y ~ x + z", part, family=family, weights="w") for _, part in table.groupby("g")]
    assert_array_equal(fit.groups, range(6))
    assert_same(fit, singles)


def test_very_ragged_groups_of_two_keys(rng):
    sizes = np.r_[rng.integers(2, 12, 200), 3000]
    g = rng.permutation(np.repeat(np.arange(201), sizes))
    y = rng.poisson(3, len(g)) + 1
    fit = jaxlm.fit("y ~ 1", {"y": y, "a": g // 10, "b": g % 10}, by=["a", "b"], family="poisson")
    assert list(fit.groups) == [divmod(i, 10) for i in range(201)]
    assert_array_equal(fit.nobs, sizes)
    assert_allclose(np.exp(fit.coef[:, 0]), np.bincount(g, y) / sizes, rtol=1e-10)


def test_empty_and_invalid_groups_leave_the_others_alone(table):
    clean = jaxlm.fit("y ~ x + z", table, by="g", family="poisson")
    table.loc[table.g == 0, "y"] = np.nan
    table.loc[table.index[table.g == 1][0], "y"] = -1
    table.loc[table.index[table.g == 2][0], "x"] = np.inf
    with pytest.warns(jaxlm.FitWarning):
        fit = jaxlm.fit("y ~ x + z", table, by="g", family="poisson", on_invalid="status")
    assert_array_equal(fit.status[:3], ["not_identified", "invalid_data", "invalid_data"])
    assert_same(fit[3:], clean[3:])


def test_a_value_fixed_for_each_group(table):
    slopes = np.linspace(-1, 1, 6)
    fit = jaxlm.fit("y ~ x + z", table, by="g", family="poisson", fixed={"x": slopes, "z": 0})
    exposure = np.bincount(table.g, np.exp(slopes[table.g] * table.x))
    assert_allclose(fit.coef, np.c_[np.log(np.bincount(table.g, table.y) / exposure), slopes, 0 * slopes])
