"""Per-row options, optimizers and Firth's penalty, against statsmodels and closed forms."""

import numpy as np
import optax
import pytest
from helpers import assert_same, design, draw, glm, maximize, troubled
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxlm


@pytest.mark.parametrize(("family", "link"), [("poisson", None), ("gaussian", None)])
def test_weights_and_offsets_with_gaps_in_each(rng, family, link):
    X, w, offset = design(rng), rng.uniform(0.5, 2, 60), rng.normal(size=60) / 3
    y = draw(rng, family, X)
    y[0], X[1, 1], w[2], offset[3] = [np.nan] * 4
    w[4], y[4] = 0, 1e200
    fit = jaxlm.fit_arrays(X, y, family=family, link=link, weights=w, offset=offset)
    expected = glm(X[5:], y[5:], family, var_weights=w[5:], offset=offset[5:])
    assert_allclose([fit.coef, fit.se], [expected.params, expected.bse], rtol=1e-8)
    assert_allclose([fit.nobs, fit.df_resid, fit.deviance], [55, 52, expected.deviance])


def test_trials_with_some_of_zero(rng):
    X, trials = design(rng), np.r_[0, 0, rng.integers(1, 9, 58)]
    y = rng.binomial(trials, special.expit(X[:, 1]))
    fit = jaxlm.fit_arrays(X, y, family="binomial", trials=trials)
    expected = glm(X[2:], np.c_[y, trials - y][2:], "binomial")
    assert_allclose([fit.coef, fit.se], [expected.params, expected.bse], rtol=1e-8)
    assert_allclose([fit.loglik, fit.deviance, fit.nobs], [expected.llf, expected.deviance, 58])


def test_the_expected_information_is_that_of_irls(rng):
    X = design(rng)
    y = draw(rng, "binomial", X)
    fit = jaxlm.fit_arrays(X, y, family="binomial", link="probit", cov="expected")
    assert_allclose(fit.cov, glm(X, y, "binomial", "Probit").cov_params(), rtol=1e-7)


def test_a_gaussian_with_a_predictor_for_sigma(rng):
    X = design(rng)
    y = rng.normal(X[:, 2], np.exp(X[:, 1]))
    fit = jaxlm.fit_arrays(X, y, designs={"sigma": X[:, :2]})
    coef, value = maximize(
        lambda at: stats.norm.logpdf(y, X @ at[:3], np.exp(X[:, :2] @ at[3:])), np.zeros(5)
    )
    assert_allclose([*fit.coef, fit.loglik, fit.dispersion], [*coef, value, 1], atol=1e-6)


@pytest.mark.parametrize("optimizer", ["lbfgs", optax.adam(0.05)], ids=["lbfgs", "adam"])
def test_optax_reaches_newtons_answer_in_any_units(rng, optimizer):
    X = design(rng)
    y = draw(rng, "poisson", X)
    X = X * [1, 1e4, 1e-4]
    newton = jaxlm.fit_arrays(X, y, family="poisson")
    assert_same(jaxlm.fit_arrays(X, y, family="poisson", optimizer=optimizer), newton)


def test_running_out_of_iterations_is_reported(rng):
    X = design(rng)
    with pytest.warns(jaxlm.FitWarning, match="not_converged"):
        fit = jaxlm.fit_arrays(X, draw(rng, "poisson", X), family="poisson", max_iter=1)
    assert (fit.status, fit.converged, fit.iterations) == ("not_converged", False, 1)


def test_firth_adds_a_half_to_each_cell_of_a_saturated_model():
    X = np.c_[np.ones(9), np.arange(9) >= 4]
    y = np.array([0, 1, 1, 0, 0, 0, 0, 0, 0])
    logistic = jaxlm.fit_arrays(X, y, family="binomial", firth=True)
    assert_allclose(logistic.coef, [0, np.log(0.5 / 5.5)], atol=1e-9)
    assert_allclose(logistic.se, np.sqrt([1, 1 + 144 / 55]), rtol=1e-7)
    poisson = jaxlm.fit_arrays(X, y, family="poisson", firth=True)
    assert_allclose(np.cumsum(poisson.coef), np.log([2.5 / 4, 0.5 / 5]))


def test_firth_is_finite_under_complete_separation_and_ignores_an_aliased_column(rng):
    X = design(rng, 20)
    y = 1.0 * (X[:, 1] > 0)

    def penalized(coef):
        p = special.expit(X @ coef)
        return stats.bernoulli.logpmf(y, p).sum() + np.linalg.slogdet(X.T * (p * (1 - p)) @ X)[1] / 2

    with pytest.warns(jaxlm.FitWarning, match="aliased"):
        fit = jaxlm.fit_arrays(np.c_[X, X[:, 1] - X[:, 2]], y, family="binomial", firth=True)
    assert_allclose(fit.coef, [*maximize(penalized, np.zeros(3))[0], np.nan], atol=1e-5)


@pytest.mark.parametrize(("family", "shape", "power"), [("gamma", 0.05, 2), ("inverse_gaussian", 0.3, 3)])
def test_a_log_link_on_very_skewed_amounts(rng, family, shape, power):
    X = design(rng, 30)
    Y = rng.gamma(shape, np.exp(X[:, 1]), (100, 30))
    with troubled():
        fit = jaxlm.fit_arrays(X, Y, family=family, link="log")
    # The inverse gaussian is not concave, and a few runs end on its plateau at μ = ∞. They must say so.
    assert set(fit.status) <= {"converged", "not_converged"}
    assert fit.converged.mean() >= (1 if family == "gamma" else 0.95)
    Y, mu = Y[fit.converged], np.exp(fit.coef[fit.converged] @ X.T)
    assert_allclose((Y - mu) * mu ** (1 - power) @ X / (mu ** (2 - power) @ np.abs(X)), 0, atol=1e-7)


def test_a_beta_with_hardly_any_noise_converges(rng):
    X = design(rng)
    mu = special.expit(X[:, 1])
    for y in rng.beta(1e7 * mu, 1e7 * (1 - mu), (10, 60)):
        assert_allclose(jaxlm.fit_arrays(X, y, family="beta").coef[:3], [0, 1, 0], atol=1e-3)


def test_firth_and_a_plain_fit_of_one_shape_keep_their_own_programs():
    for firth in False, True, False:
        fit = jaxlm.fit_arrays(np.ones((4, 1)), [2, 0, 5, 1], family="poisson", firth=firth)
        assert_allclose(fit.coef, np.log([(8 + firth / 2) / 4]), rtol=1e-10)
