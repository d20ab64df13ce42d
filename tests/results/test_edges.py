"""Results where a mean is on the edge of its range or beyond it, or no coefficient has a name."""

import numpy as np
import pytest
from helpers import troubled
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxlm
from jaxlm.sklearn import Regressor

RISKS = {"x": np.arange(6.0), "y": [2, 3, 5, 7, 9, 10], "g": list("aaaaaa")}
LOG_BINOMIAL = {"family": "binomial", "link": "log", "trials": 10}


@pytest.fixture(scope="module")
def on_edge():
    with troubled():
        return jaxlm.fit("y ~ x", RISKS, **LOG_BINOMIAL)


def test_a_maximum_on_an_edge_has_no_wald_inference(on_edge, tmp_path):
    on_edge.save(tmp_path / "fit")
    for fit in on_edge, jaxlm.load(tmp_path / "fit"):
        assert fit.status == "boundary" and "Wald errors do not hold" in " ".join(str(fit).split())
        for values in (
            fit.se,
            fit.cov,
            fit.confint(),
            fit.wald_test("x = 0").pvalue,
            fit.derived(lambda b: b["x"] ** 2).se,
            fit.predict_interval(RISKS),
            fit.predict_interval(RISKS, kind="observation", trials=10),
        ):
            assert np.isnan(values).all()
    assert np.isfinite(on_edge.confint(method="profile")).all()


def test_a_row_on_the_edge_is_certain(on_edge):
    assert on_edge.predict({"x": [5]}) == 1
    assert_array_equal(on_edge.evaluate({"x": [5], "y": [10]}, trials=10), [0, 0, 1])
    assert_array_equal(on_edge.evaluate({"x": [5], "y": [9]}, trials=10), [-np.inf, np.inf, 1])


def test_only_the_problems_on_an_edge_lose_their_errors():
    X = np.c_[np.ones(9), np.repeat(np.eye(3), 3, axis=0)[:, 1:]]
    Y = [[2, 5, 4, 6, 7, 5, 3, 4, 2], [2, 5, 4, 10, 10, 10, 3, 4, 2], [2, 5, 4, 10, 10, 10, 0, 0, 0]]
    with troubled():
        fits = jaxlm.fit_arrays(X, Y, **LOG_BINOMIAL)
    assert_array_equal(fits.status, ["converged", "boundary", "no_finite_mle"])
    assert_allclose(fits.se[0, 0], np.sqrt(1 / 11 - 1 / 30))
    assert np.isnan(fits.se[1:]).all() and np.isnan(fits[2].se).all()


def test_errors_remain_only_if_bounds_explain_the_boundary():
    table = {"x": np.arange(6), "z": [0, 0, 1, 0, 0, 1], "y": [0, 1, 1, 4, 6, 9]}
    bounds = {"Intercept": (np.array([0, -np.inf]), None), "z": (-0.5, None)}
    with troubled():
        fits = jaxlm.fit(
            "y + w ~ x + z", table | {"w": table["y"]}, family="poisson", link="identity", bounds=bounds
        )
    x, y = table["x"][1:], np.array(table["y"][1:])
    information = (y * (x / fits.fitted[0, 1:]) ** 2).sum()
    assert_allclose(fits.se, [[np.nan, information**-0.5, np.nan], [np.nan] * 3], rtol=1e-6)


def test_a_mean_out_of_range_is_nan_with_a_warning():
    fit = jaxlm.fit("y ~ x", RISKS | {"y": [2, 3, 3, 5, 6, 7]}, **LOG_BINOMIAL)
    new = {"x": np.array([2, 20.0]), "y": [3, 10]}
    eta = fit.coef[0] + fit.coef[1] * new["x"]
    assert_allclose(fit.predict(new, scale="link"), eta)
    with pytest.warns(jaxlm.FitWarning, match="1 of 2 predicted means .* row 1") as caught:
        assert_allclose(fit.predict(new), [np.exp(eta[0]), np.nan])
    assert caught[0].filename == __file__
    for kind in "mean", "observation":
        with pytest.warns(jaxlm.FitWarning):
            assert np.isnan(fit.predict_interval(new, kind=kind, trials=10)).tolist() == [[0, 0], [1, 1]]
    with pytest.warns(jaxlm.FitWarning):
        assert np.isnan(fit.evaluate(new, trials=10)[:2]).all()
    unused = fit.evaluate(new | {"y": [3, np.nan]}, trials=10)
    assert_allclose(unused.loglik, stats.binom.logpmf(3, 10, np.exp(eta[0])))


def test_curves_and_the_regressor_keep_to_the_range():
    x, y = np.arange(6.0), 12 - 2 * np.arange(6.0)
    curve = jaxlm.fit_curve(lambda x, a, b: a + b * x, x, y, {"a": 9, "b": -1}, family="poisson")
    regressor = Regressor("poisson", link="identity").fit(x[:, None], y)
    for model, new in (curve, [1, 9.0]), (regressor, [[1], [9.0]]):
        with pytest.warns(jaxlm.FitWarning):
            assert_allclose(model.predict(new), [10, np.nan])


def test_a_square_is_in_range_whatever_the_sign_of_its_root():
    x = np.arange(1.0, 7)
    fit = jaxlm.fit("y ~ x", {"x": x, "y": x**2}, family="poisson", link="sqrt")
    assert_allclose(fit.predict({"x": [-3]}), 9)
    assert_allclose(fit.evaluate({"x": [-3], "y": [7]}).loglik, stats.poisson.logpmf(7, 9))


@pytest.mark.parametrize(
    ("options", "possible", "impossible"),
    [
        ({"family": "poisson"}, 0, 1e-3),
        ({"family": "poisson", "link": "identity"}, 0, 1),
        ({"family": "negative_binomial"}, 0, 2),
        ({"family": "tweedie", "power": 1.5}, 0, 2),
        ({"family": "binomial", "link": "probit", "trials": 9}, 0, 1),
    ],
)
def test_an_impossible_row_has_no_likelihood(options, possible, impossible):
    table = {"g": list("aaaabbbb"), "y": [1, 9, 0, 3, 0, 0, 0, 0]}
    given = {name: options[name] for name in options.keys() & {"trials"}}
    with troubled():
        fit = jaxlm.fit("y ~ g", table, **options)
    certain, never = (fit.evaluate({"g": ["b"], "y": [y]}, **given) for y in (possible, impossible))
    assert_allclose([certain.deviance, never.deviance], [0, np.inf], atol=1e-12)
    if "power" not in options:
        assert_allclose([certain.loglik, never.loglik], [0, -np.inf], atol=1e-12)


def test_a_group_without_named_coefficients_predicts_its_own_rows():
    table = {
        "g": list("aaaabbbb"),
        "x": [0.1, 0.2, 0.5, 0.7, 0.3, 0.3, 0.3, 0.3],
        "level": list("uvwuvwvw"),
        "y": [1.0, 2, 4, 3, 5, 9, 6, 8],
    }
    with troubled():
        constant, no_baseline = (jaxlm.fit(f"y ~ {term}", table, by="g") for term in ("x", "level"))
    assert np.isnan([constant.coef[1], no_baseline.coef[1, :2]]).all()
    new = {"g": list("bbb"), "x": [0.3, 0.3, 0.4], "level": list("vwu")}
    assert_allclose(constant.predict(new), [7, 7, np.nan])
    assert_allclose(no_baseline.predict(new), [5.5, 8.5, np.nan])
    assert_allclose(
        constant.predict_interval(new)[0], stats.t.interval(0.95, 3, 7, stats.sem(table["y"][4:]))
    )
    assert_allclose(constant.evaluate(table).deviance[1], 10)


def test_a_response_that_is_missing_wherever_x_differs_predicts_the_rest():
    X = np.c_[np.ones(5), [2, 2, 2, 3, 4]]
    Y = [[1, 2, 3, 4, 6], [3, 4, 8, np.nan, np.nan], [0, 0, 0, np.nan, np.nan]]
    with troubled():
        fits = jaxlm.fit_arrays(X, Y, family="poisson")
        stopped = jaxlm.fit_arrays(X, Y, family="poisson", max_iter=1)
    assert_allclose(fits.predict(X[2:4])[1:], [[5, np.nan], [0, np.nan]])
    assert np.isnan(stopped.predict(X)[1]).all()
