"""Maxima at a limit of a further parameter, or with a mean on the edge of its support."""

import mpmath as mp
import numpy as np
import pytest
from helpers import design, glm, maximize, troubled
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jaxlm


@pytest.mark.parametrize(
    ("family", "limit"), [("negative_binomial", np.inf), ("zero_inflated_poisson", -np.inf)]
)
def test_underdispersed_counts_end_at_poisson(rng, family, limit):
    X = design(rng)
    y = rng.binomial(4, special.expit(X[:, 1] / 2))
    with pytest.warns(jaxlm.FitWarning, match="boundary"):
        fit = jaxlm.fit_arrays(X, y, family=family)
    poisson = glm(X, y, "poisson")
    assert_allclose([fit.coef, fit.se], [[*poisson.params, limit], [*poisson.bse, np.nan]], rtol=1e-7)
    assert_allclose(fit.loglik, poisson.llf, rtol=1e-11)
    assert_array_equal(fit.at_bound, [0, 0, 0, 1])


def test_light_tails_end_at_the_gaussian(rng):
    X = design(rng)
    y = X[:, 1] + rng.uniform(-1, 1, 60)
    with pytest.warns(jaxlm.FitWarning, match="boundary"):
        fit = jaxlm.fit_arrays(X, y, family="student_t")
    coef, (squares,), *_ = np.linalg.lstsq(X, y)
    assert_allclose(fit.coef, [*coef, np.log(squares / 60) / 2, np.inf], rtol=1e-8)
    assert_allclose(fit.loglik, stats.norm.logpdf(y, X @ coef, np.sqrt(squares / 60)).sum())


def test_theta_is_finite_exactly_when_the_variance_exceeds_the_mean(rng):
    Y = rng.poisson(rng.choice([2, 30, 1000], (1000, 1)), (1000, 60))
    excess = 60 * (Y * Y).sum(axis=1) - Y.sum(axis=1) ** 2 - 60 * Y.sum(axis=1)
    Y, excess = Y[excess != 0], excess[excess != 0]
    with troubled():
        fit = jaxlm.fit_arrays(np.ones((60, 1)), Y, family="negative_binomial")
    assert_array_equal(fit.status, np.where(excess > 0, "converged", "boundary"))
    largest = np.argmax(np.where(excess > 0, fit.coef[:, 1], 0))
    y, theta = Y[largest].tolist(), np.exp(fit.coef[largest, 1])

    def score(theta):
        gain = sum(mp.digamma(count + theta) - mp.digamma(theta) for count in y)
        return gain - 60 * mp.log1p(sum(y) / (60 * theta))

    with mp.workdps(50):
        assert theta > 1e4 and score(mp.mpf(0.999 * theta)) > 0 > score(mp.mpf(1.001 * theta))


EDGES = {  # the mean, the side of 0 that η must be on, and a feasible intercept
    ("poisson", "identity"): (lambda eta: eta, 1),
    ("poisson", "sqrt"): (np.square, 1),
    ("binomial", "log"): (np.exp, -1),
}


@pytest.mark.parametrize(("family", "link"), EDGES)
def test_means_on_the_edge_agree_with_a_constrained_optimizer(rng, family, link):
    (mean, side), X = EDGES[family, link], np.c_[np.ones(30), np.linspace(0, 1, 30), rng.random(30)]
    Y = (
        rng.poisson(4 * X[:, 1] ** 2 + 0.1, (16, 30))
        if side > 0
        else rng.random((16, 30)) < 0.3 + 0.6 * X[:, 1]
    )
    with troubled():
        fit = jaxlm.fit_arrays(X, Y, family=family, link=link)
    assert set(fit.status) == {"converged", "boundary"}
    for y, status, coef, value in zip(1.0 * Y, fit.status, fit.coef, fit.loglik, strict=True):

        def loglik(at, y=y):
            mu = np.maximum(mean(X @ at), 1e-300)
            rest = (
                -mu - special.gammaln(y + 1) if side > 0 else special.xlogy(1 - y, np.maximum(1 - mu, 1e-300))
            )
            return y * np.log(mu) + rest

        best, most = maximize(
            loglik, [side, 0, 0], constraints={"type": "ineq", "fun": lambda at: side * X @ at}
        )
        assert_allclose([*coef, value], [*best, most], atol=2e-5)
        assert status == ("boundary" if (side * X @ best).min() < 1e-7 else "converged")


def test_rows_on_the_edge_beside_an_all_zero_level():
    g = np.repeat([0, 1, 2], 4)
    X, y = np.c_[np.ones(12), g == 1, g == 2], [1, 0, 1, 0] + [1] * 4 + [0] * 4
    with pytest.warns(jaxlm.FitWarning, match="no_finite_mle"):
        fit = jaxlm.fit_arrays(X, y, family="binomial", link="log")
    assert_allclose([*fit.coef, fit.loglik], [-np.log(2), np.log(2), -np.inf, -4 * np.log(2)], rtol=1e-7)


@pytest.mark.parametrize("link", ["identity", "sqrt"])
def test_a_level_of_zeros_is_on_the_edge(rng, link):
    g = np.arange(30) % 3
    Y = (rng.poisson(3, (16, 30)) + 1) * (g != np.arange(16)[:, None] % 3)
    with troubled():
        fit = jaxlm.fit_arrays(np.c_[np.ones(30), g == 1, g == 2], Y, family="poisson", link=link)
    means = Y.reshape(16, 10, 3).mean(axis=1)
    assert_allclose(fit.loglik, stats.poisson.logpmf(Y, means[:, g]).sum(axis=1), rtol=1e-9)
    assert_array_equal(fit.status, "boundary")
