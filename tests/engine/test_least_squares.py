"""The optimizer against the closed form, and both against exact arithmetic."""

import mpmath as mp
import numpy as np
import pytest
import statsmodels.api as sm
from helpers import design, draw
from numpy.testing import assert_allclose

import jaxlm


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("designs", "responses"), [((), ()), ((), (6,)), ((6,), (6,))])
def test_the_optimizer_agrees_with_the_closed_form(rng, weighted, designs, responses):
    X = design(rng, batch=designs)
    y, w = draw(rng, "gaussian", X, responses), rng.uniform(0.1, 9, 60) if weighted else None
    fit, exact = jaxlm.fit_arrays(X, y, weights=w), jaxlm.closed_form(X, y, weights=w)
    for name in ("coef", "se", "cov"):
        assert_allclose(getattr(fit, name), getattr(exact, name), rtol=1e-10)


def test_the_closed_form_is_generalized_least_squares_on_the_complete_rows(rng):
    X, sigma = design(rng), 0.7 ** np.abs(np.subtract.outer(range(60), range(60)))
    y = np.r_[np.nan, draw(rng, "gaussian", X)[1:]]
    found, expected = jaxlm.closed_form(X, y, error_cov=sigma), sm.GLS(y[1:], X[1:], sigma[1:, 1:]).fit()
    assert_allclose([found.coef, found.se], [expected.params, expected.bse], rtol=1e-10)


@pytest.mark.parametrize(("dispersion", "divisor"), [("pearson", 57), ("mle", 60)])
def test_both_variance_estimates(rng, dispersion, divisor):
    X = design(rng)
    y = draw(rng, "gaussian", X)
    fit, variance = jaxlm.fit_arrays(X, y, dispersion=dispersion), np.linalg.lstsq(X, y)[1][0] / divisor
    assert_allclose(fit.dispersion, variance, rtol=1e-12)
    assert_allclose(fit.cov, variance * np.linalg.inv(X.T @ X), rtol=1e-10)


def test_the_hat_matrix_is_a_projection_with_the_leverages_on_its_diagonal(rng):
    X = design(rng)
    fit = jaxlm.fit_arrays(X, np.eye(60))
    hat = fit.fitted
    assert_allclose(hat, hat.T, atol=1e-14)
    assert_allclose(hat @ hat, hat, atol=1e-14)
    assert_allclose(np.diag(hat), fit.leverage()[0], rtol=1e-11)
    assert_allclose(np.trace(hat), 3)


@pytest.mark.parametrize("batch", [(), (6,)])
def test_powers_of_years_keep_the_digits_that_the_data_holds(rng, batch):
    X = np.arange(1960.0, 2020)[:, None] ** np.arange(5)
    y = rng.normal(size=(*batch, 60))
    with mp.workdps(80):
        exact = mp.lu_solve(mp.matrix(X), mp.matrix(y.reshape(-1, 60)[0]))
    assert_allclose(jaxlm.fit_arrays(X, y).coef.reshape(-1, 5)[0], [float(c) for c in exact], rtol=1e-11)


@pytest.mark.parametrize("coef", [[0, 0, 0], [7, 0, 0], [1e9, -2, 3]])
def test_a_perfect_fit_converges(rng, coef):
    X = np.round(4 * design(rng))
    fit = jaxlm.fit_arrays(X, X @ coef)
    assert fit.status == "converged"
    assert_allclose([*fit.coef, *fit.se], [*coef, 0, 0, 0], atol=1e-9)


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_a_saturated_fit_has_an_infinite_likelihood(rng, x64, family):
    X, Y = np.array([[1, 0.3], [1, 1.7]]), rng.gamma(2, size=(8, 2))
    assert (jaxlm.fit_arrays(X, Y, family=family).loglik == np.inf).all()
    assert (jaxlm.solve(X, Y, family=family).loglik == np.inf).all()


def test_the_likelihood_of_a_perfect_line_is_large(rng):
    X = np.c_[np.ones(5), rng.normal(size=5)]
    assert (jaxlm.fit_arrays(X, rng.normal(size=(50, 2)) @ X.T).loglik > 150).all()
