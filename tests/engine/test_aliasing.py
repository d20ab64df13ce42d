"""A dependence in the design costs its later column. One that arises in a problem costs all it involves."""

import numpy as np
import pytest
from helpers import design, draw
from numpy.testing import assert_allclose, assert_array_equal

import jaxlm

EXTRA = {
    "decimal sum": lambda X: np.round(0.1 * X[:, 1] + 0.3 * X[:, 2], 3),
    "constant": lambda X: np.full(len(X), 0.1),
    "zero": lambda X: np.zeros(len(X)),
    "tiny copy": lambda X: 1e-12 * X[:, 1],
    "timestamp": lambda X: 1.7e9 + X[:, 2],
}


@pytest.mark.parametrize("extra", EXTRA)
@pytest.mark.parametrize(("family", "batch"), [("gaussian", ()), ("poisson", ()), ("poisson", (6,))])
def test_the_later_column_is_aliased(rng, extra, family, batch):
    X = np.round(design(rng), 2)
    y = draw(rng, family, X, batch)
    with pytest.warns(jaxlm.FitWarning, match="aliased.*x3"):
        fit = jaxlm.fit_arrays(np.c_[X, EXTRA[extra](X)], y, family=family)
    plain = jaxlm.fit_arrays(X, y, family=family)
    assert np.all(fit.converged) and np.all(fit.df_resid == 57)
    assert np.isnan([fit.coef[..., 3], fit.se[..., 3]]).all()
    assert_allclose([fit.coef[..., :3], fit.se[..., :3]], [plain.coef, plain.se], rtol=1e-7)


def test_columns_that_agree_to_eight_digits_both_stay(rng):
    X = design(rng)
    y, close = draw(rng, "poisson", X), np.c_[X[:, :2], X[:, 1] + 1e-8 * X[:, 2]]
    fit, plain = jaxlm.fit_arrays(close, y, family="poisson"), jaxlm.fit_arrays(X, y, family="poisson")
    assert_allclose([fit.coef[2] * 1e-8, fit.se[2] * 1e-8], [plain.coef[2], plain.se[2]], rtol=1e-6)


def test_more_columns_than_rows(rng):
    X, y = design(rng, 3, 5), np.array([1.0, 4, 2])
    with pytest.warns(jaxlm.FitWarning, match="x3, x4"):
        fit = jaxlm.fit_arrays(X, y, family="poisson")
    assert_allclose(fit.coef, [*np.linalg.solve(X[:, :3], np.log(y)), np.nan, np.nan])


def test_a_design_of_zeros_is_not_identified():
    with pytest.warns(jaxlm.FitWarning):
        assert jaxlm.fit_arrays(np.zeros((5, 2)), np.arange(5)).status == "not_identified"


def test_each_stacked_design_loses_only_its_own_later_column(rng):
    X = design(rng, batch=(6,))
    X[1, :, 2], X[4, :, 1] = 2 * X[1, :, 1], 3
    Y = draw(rng, "gaussian", X)
    with pytest.warns(jaxlm.FitWarning, match="in 2 of 6"):
        fit = jaxlm.fit_arrays(X, Y)
    assert_array_equal(np.argwhere(np.isnan(fit.coef)), [[1, 2], [4, 1]])
    assert_allclose(fit.coef[4, ::2], np.linalg.lstsq(X[4][:, ::2], Y[4])[0])


@pytest.mark.parametrize("route", ["by", "responses"])
def test_a_problem_without_a_level_loses_every_coefficient_involved(rng, route):
    level, x = np.tile(["a", "b", "c"], 20), rng.normal(size=60)
    Y = rng.normal(size=(3, 60))
    Y[1, level == "a"] = Y[2, level == "c"] = np.nan
    with pytest.warns(jaxlm.FitWarning, match="in 2 of 3"):
        if route == "by":
            table = {"y": Y.ravel(), "f": np.tile(level, 3), "x": np.tile(x, 3), "g": np.repeat(range(3), 60)}
            fit = jaxlm.fit("y ~ f + x", table, by="g")
        else:
            fit = jaxlm.fit("~ f + x", {"f": level, "x": x}, responses=Y)
    assert_array_equal(np.isnan(fit.coef), [[0, 0, 0, 0], [1, 1, 1, 0], [0, 0, 1, 0]])
    assert_array_equal(fit.df_resid, [56, 37, 37])
    assert fit.converged.all()
    X, rows = np.c_[level == "b", level == "c", x], level != "a"
    expected = jaxlm.closed_form(X[rows], Y[1, rows])
    assert_allclose([fit.coef[1, 3], fit.se[1, 3]], [expected.coef[2], expected.se[2]])
    assert_allclose(fit.fitted.reshape(3, 60)[1, rows], X[rows] @ expected.coef)


def test_a_fixed_column_is_never_the_aliased_one(rng):
    X = design(rng)
    y = draw(rng, "gaussian", X)
    fit = jaxlm.fit_arrays(np.c_[X, X[:, 1]], y, fixed={"x3": 2})
    assert_allclose(fit.coef, [*jaxlm.closed_form(X, y - 2 * X[:, 1]).coef, 2])
