"""`fit_curve`."""

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pytest
from helpers import assert_same, design, draw, glm, troubled
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import curve_fit

import jaxlm

x = np.linspace(0, 4, 40)
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "method": "trf", "jac": "3-point"}


def decay(x, size, rate, xp=jnp):
    return size * xp.exp(-rate * x)


def least_squares(y, start=(3, 1), **options):
    return curve_fit(lambda x, *at: decay(x, *at, np), x, y, start, nan_policy="omit", **TIGHT, **options)[0]


@pytest.fixture
def Y(rng):
    return decay(x, 3, 1, np) + rng.normal(0, 0.1, (6, 40))


@pytest.mark.parametrize("unit", [1, 1e9, 1e-9])
def test_least_squares_with_the_exact_hessian(Y, unit):
    fit = jaxlm.fit_curve(jax.jit(decay, static_argnames="xp"), x, Y[0] * unit, {"size": unit, "rate": 3})
    size, rate = least_squares(Y[0])
    shape = np.exp(-rate * x)
    J, r = np.c_[shape, -size * x * shape], Y[0] - size * shape
    bend = [[0, -r @ (x * shape)], [-r @ (x * shape), size * r @ (x * x * shape)]]
    assert_allclose([fit.params["size"] / unit, fit.params["rate"]], [size, rate], rtol=1e-7)
    assert_allclose(
        fit.se / [unit, 1], np.sqrt(np.diag(np.linalg.inv(J.T @ J - bend)) * (r @ r) / 38), rtol=1e-6
    )


def test_a_batch_with_its_own_starts_and_missing_rows(Y):
    Y[1, 5:15] = np.nan
    fit = jaxlm.fit_curve(decay, x, Y, {"rate": np.geomspace(0.01, 10, 6), "size": 1})
    assert fit.names == ["rate", "size"]
    assert_allclose(fit.coef[:, ::-1], [least_squares(y) for y in Y], rtol=1e-6)
    assert_array_equal(fit.nobs, [40, 30, 40, 40, 40, 40])


def test_fixed_and_bounded_for_each_curve(Y):
    rates, start = np.linspace(0.5, 0.9, 6), {"size": 1, "rate": 0.1}
    shapes = np.exp(-rates[:, None] * x)
    expected = np.c_[(shapes * Y).sum(axis=1) / (shapes**2).sum(axis=1), rates]
    assert_allclose(jaxlm.fit_curve(decay, x, Y, start, fixed={"rate": rates}).coef, expected, rtol=1e-9)
    with pytest.warns(jaxlm.FitWarning, match="6 ended as boundary"):
        assert_allclose(
            jaxlm.fit_curve(decay, x, Y, start, bounds={"rate": (0, rates)}).coef, expected, rtol=1e-9
        )


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_a_log_linear_curve_of_a_dict_is_the_regression(rng, family):
    def mean(x, a, b, c):
        return jnp.exp(a + b * x["u"] + c * x["v"])

    X = design(rng)
    y, X[4, 1] = draw(rng, family, X), np.nan
    fit = jaxlm.fit_curve(mean, {"u": X[:, 1], "v": X[:, 2]}, y, {"a": 0, "b": 0, "c": 0}, family=family)
    assert_same(fit, jaxlm.fit_arrays(X, y, family=family))


def test_a_power_law_through_the_origin(rng):
    y = 2 * x**1.5 + rng.normal(0, 0.1, 40)
    fit = jaxlm.fit_curve(lambda x, a, b: a * x**b, x, y, {"a": 1, "b": 1})
    expected = glm(np.c_[np.ones(39), np.log(x[1:])], y[1:], "gaussian", "Log").params
    assert_allclose(fit.coef, [np.exp(expected[0]), expected[1]], rtol=1e-8)


def test_a_curve_without_noise_converges():
    fit = jaxlm.fit_curve(decay, x, decay(x, 3, 1, np), {"size": 1, "rate": 3})
    assert_allclose(fit.coef, [3, 1], rtol=1e-12)


def test_a_product_of_parameters_is_not_identified(Y):
    with pytest.warns(jaxlm.FitWarning):
        fit = jaxlm.fit_curve(lambda x, a, b: a * b * jnp.exp(-x), x, Y, {"a": np.arange(1, 7), "b": 0.7})
    assert_array_equal(fit.status, "not_identified")


def test_curves_without_a_maximum_never_converge():
    Y = np.array([0 * x, x == 0] * 3)
    with troubled():
        fit = jaxlm.fit_curve(decay, x, Y, {"size": [1, 1, 0.1, 0.1, 5, 5], "rate": 1})
    assert not fit.converged.any()


def test_new_rows_need_only_the_columns_of_the_fit(Y, tmp_path):
    def curve(x, size, rate):
        return decay(x["t"], size, rate)

    fit = jaxlm.fit_curve(curve, pa.table({"t": x}), Y[0], {"size": 1}, fixed={"rate": 1})
    shape = np.exp(-x)
    new = {"t": x[:2], "note": ["a", "b"], "other": [np.nan, 1]}
    fit.save(tmp_path / "curve")
    for one in (fit, jaxlm.load(tmp_path / "curve", curve=curve)):
        assert_allclose(one.predict(new), shape[:2] * (shape @ Y[0]) / (shape @ shape))
        with pytest.raises(ValueError, match="the fit's x: 't'"):
            one.predict(x)
