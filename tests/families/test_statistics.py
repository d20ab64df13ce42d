"""Deviances, residuals and influence of every family, from SciPy's distributions and numerical maxima."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from helpers import troubled
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxlm
from jaxlm.families import find_family

N = 40
LINKS = {  # the mean, and an interval of η that holds every row's best
    "identity": (lambda eta: eta, (-60, 60)),
    "log": (np.exp, (-30, 6)),
    "logit": (special.expit, (-30, 30)),
    "cloglog": (lambda eta: -np.expm1(-np.exp(eta)), (-30, 3.4)),
    "inverse": (lambda eta: 1 / eta, (1e-3, 100)),
    "sqrt": (np.square, (1e-9, 10)),
}


class ZeroInflated:
    def __init__(self, mu, zero):
        self.mu, self.zero = mu, zero

    def logpmf(self, y):
        return np.log(self.zero * (y == 0) + (1 - self.zero) * stats.poisson.pmf(y, self.mu) + 1e-300)

    def cdf(self, y):
        return self.zero * (y >= 0) + (1 - self.zero) * stats.poisson.cdf(y, self.mu)

    def rvs(self, random_state):
        return random_state.poisson(self.mu) * (random_state.random(N) > self.zero)

    def mean(self):
        return (1 - self.zero) * self.mu

    def var(self):
        return (1 - self.zero) * (self.mu + self.mu**2) - self.mean() ** 2


class Model(NamedTuple):
    link: str
    distribution: Callable  # of the mean, the weight and the further predictors, at a dispersion of 1
    further: tuple[str, ...] = ()  # the first of these gets a predictor
    truth: tuple[float, ...] = ()
    scales: bool = False  # whether weights are precisions, and not factors of the log-likelihood


MODELS = {
    "gaussian": Model(
        "log", lambda mu, w, s: stats.norm(mu, np.exp(s) / np.sqrt(w)), ("sigma",), (-1,), scales=True
    ),
    "student_t": Model(
        "identity",
        lambda mu, w, s, df: stats.t(np.exp(df), mu, np.exp(s) / np.sqrt(w)),
        ("sigma", "df"),
        (-1, 1),
        scales=True,
    ),
    "poisson": Model("sqrt", lambda mu, w: stats.poisson(mu)),
    "binomial": Model("cloglog", lambda mu, w: stats.bernoulli(mu)),
    "gamma": Model("inverse", lambda mu, w: stats.expon(scale=mu)),
    "inverse_gaussian": Model("log", lambda mu, w: stats.invgauss(mu)),
    "negative_binomial": Model(
        "log", lambda mu, w, t: stats.nbinom(np.exp(t), 1 / (1 + mu / np.exp(t))), ("theta",), (0,)
    ),
    "beta": Model(
        "logit", lambda mu, w, p: stats.beta(mu * np.exp(p), (1 - mu) * np.exp(p)), ("phi",), (1.5,)
    ),
    "zero_inflated_poisson": Model(
        "log", lambda mu, w, z: ZeroInflated(mu, special.expit(z)), ("zero",), (-0.5,)
    ),
}


def log_density(distribution, y):
    is_discrete = hasattr(getattr(distribution, "dist", distribution), "logpmf")
    return distribution.logpmf(y) if is_discrete else distribution.logpdf(y)


def largest(function, low, high):
    """The maximum of each of `function`'s values, over ever finer grids."""
    for _ in range(7):
        grid = np.linspace(np.atleast_1d(low), np.atleast_1d(high), 101)
        values = function(grid)
        best = np.take_along_axis(np.broadcast_to(grid, values.shape), values.argmax(axis=0)[None], axis=0)[0]
        low, high = np.maximum(best - (grid[1] - grid[0]), low), np.minimum(best + (grid[1] - grid[0]), high)
    return values.max(axis=0)


def outcomes(distribution):
    """Responses `(points, rows)` and their probabilities, for expectations."""
    if hasattr(getattr(distribution, "dist", distribution), "logpmf"):
        y = np.arange(300.0)[:, None]
        return y, np.exp(distribution.logpmf(y))
    z = np.linspace(-6, 6, 61)[:, None]
    return distribution.ppf(special.ndtr(z)), stats.norm.pdf(z) * 0.2


@pytest.mark.parametrize("family", MODELS)
def test_statistics_follow_from_the_distribution(family):
    rng, model = np.random.default_rng(3), MODELS[family]
    mean_of, reach = LINKS[model.link]
    X = np.c_[np.ones(N), rng.uniform(-1, 1, N)]
    weights, offset = rng.uniform(0.5, 2, N), rng.uniform(0, 0.2, N)
    eta = X @ [-0.5 if family in ("binomial", "beta") else 1.2, 0.6] + offset
    y = model.distribution(mean_of(eta), weights, *model.truth).rvs(random_state=rng)
    designs = {"designs": {model.further[0]: X}} if model.further else {}
    fit = jaxlm.fit_arrays(X, y, family=family, link=model.link, weights=weights, offset=offset, **designs)
    eta, further = X @ fit.coef[:2] + offset, [X @ fit.coef[2:4], *fit.coef[4:]] if model.further else []
    factor = 1 if model.scales else weights

    def at(eta):
        return model.distribution(mean_of(eta), weights, *further)

    def loglik(eta, y=y):
        with np.errstate(all="ignore"):
            return factor * np.nan_to_num(log_density(at(eta), y), nan=-1e300, neginf=-1e300)

    def score(y):
        return (loglik(eta + 1e-5, y) - loglik(eta - 1e-5, y)) / 2e-5

    best = largest(loglik, *reach)
    rows = 2 * (best - loglik(eta))
    null = largest(lambda b: loglik(b + offset).sum(axis=1, keepdims=True), *reach)[0]
    null = 2 * (best.sum() - null)
    assert_allclose(
        [fit.deviance, fit.null_deviance, fit.r2], [rows.sum(), null, 1 - rows.sum() / null], 1e-7
    )
    assert_allclose(fit.evaluate(X, y, weights=weights, offset=offset, **designs).deviance, rows.sum(), 1e-7)

    gap = y - at(eta).mean()
    assert_allclose(fit.residuals(), gap, atol=1e-9)
    assert_allclose(fit.residuals("pearson"), gap * np.sqrt(factor / at(eta).var()), atol=1e-9)
    assert_allclose(fit.residuals("deviance"), np.sign(gap) * np.sqrt(rows), atol=1e-6)

    responses, chances = outcomes(at(eta))
    information = (chances * score(responses) ** 2).sum(axis=0) / factor
    variances = np.einsum("ij,jk,ik->i", X, np.linalg.inv(X.T * information @ X), X)
    hat, pull = information * variances, score(y) ** 2 * variances
    assert_allclose(fit.leverage(), hat, 1e-4)
    assert_allclose(fit.cooks_distance(), pull / (1 - hat) ** 2 / (2 * fit.dispersion), 1e-4)
    without = (rows.sum() - rows / (1 - hat)) / (N - 3) if fit.dispersion != 1 else 1
    studentized = np.sign(gap) * np.sqrt((rows + pull / (1 - hat)) / without)
    assert_allclose(fit.residuals("studentized"), studentized, 1e-4)


@pytest.mark.parametrize("phi", [1e-3, 0.5, 4, 300, 1e6])
def test_the_saturated_beta_is_the_maximum_over_the_mean(phi, x64):
    y = np.array([1e-200, 1e-8, 0.03, 0.5, 0.8, 1 - 1e-12])

    def maximum(y):
        def loglik(a):
            return (a - 1) * mp.log(y) + (phi - a - 1) * mp.log1p(-y) - mp.log(mp.beta(a, phi - a))

        low, high = mp.mpf(0), mp.mpf(phi)
        for _ in range(80):
            a = (low + high) / 2
            rises = mp.log(y / (1 - y)) > mp.digamma(a) - mp.digamma(phi - a)
            low, high = (a, high) if rises else (low, a)
        return float(loglik(a))

    with mp.workdps(30):
        expected = [maximum(mp.mpf(one)) for one in y]
    assert_allclose(find_family("beta").saturated(y, np.full(6, phi)), expected, rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_the_null_deviance_of_heavy_tails_is_at_the_best_of_many_maxima(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(N), np.arange(N) % 3 == 0]
    y = X @ [0, 50] + rng.standard_t(2, N)
    fit = jaxlm.fit_arrays(X, y, family="student_t")
    errors = stats.t(np.exp(fit.coef[3]), scale=np.exp(fit.coef[2]))
    null = largest(lambda centre: errors.logpdf(y - centre).sum(axis=1, keepdims=True), -10, 60)[0]
    assert_allclose(fit.null_deviance, 2 * (N * errors.logpdf(0) - null), rtol=1e-7)


def test_an_infinite_variance_has_no_pearson_residuals(rng):
    X = np.c_[np.ones(N), rng.random(N)]
    fit = jaxlm.fit_arrays(X, rng.standard_cauchy(N), family="student_t", fixed={"df": 1.5})
    assert np.isnan(fit.residuals("pearson")).all()
    assert (fit.cooks_distance() > 0).all() and np.isfinite(fit.residuals("studentized")).all()


def test_a_null_mean_that_the_link_cannot_give_is_at_its_limit():
    x = np.arange(8.0)
    y = np.array([-3, -4, -3, -2, -1, 1, 2, 6.0])
    fit = jaxlm.fit("y ~ x", {"x": x, "y": y}, link="log")
    assert_allclose(fit.null_deviance, y @ y, rtol=1e-8)


@jaxlm.family(mu="identity")
def cauchy(y, mu):
    return -jnp.log1p((y - mu) ** 2)


def test_leverages_of_a_users_family_are_a_hat_matrix_or_refused(rng):
    X = np.c_[np.ones(N), rng.random(N)]
    y = rng.standard_cauchy(N)
    with pytest.raises(ValueError, match=r"leverages.*information="):
        jaxlm.fit_arrays(X, y, family=cauchy).leverage()
    fit = jaxlm.fit_arrays(X, y, family=cauchy.with_(information=lambda: 0.5))
    assert_allclose(fit.leverage(), np.diag(X @ np.linalg.pinv(X)))


def test_a_saturated_value_that_some_row_exceeds_gives_no_deviance(rng):
    X, y = np.c_[np.ones(N), rng.random(N)], rng.standard_cauchy(N)
    assert np.isnan(jaxlm.fit_arrays(X, y, family=cauchy.with_(saturated=lambda: -0.5)).deviance)


def test_a_fit_that_fails_at_its_start_has_no_statistics(rng, tmp_path):
    x = np.linspace(1, 5, N)
    with troubled():
        fits = jaxlm.fit_curve(
            lambda x, a: jnp.sqrt(x - a), x, np.sqrt(x) + rng.normal(0, 0.1, N), {"a": np.array([0.5, 3])}
        )
        free = jaxlm.mle(lambda p, x: jnp.log(x - p["a"]) + p["a"], {"a": 3.0}, x)
    fits.save(tmp_path / "fits")
    for batch in fits, jaxlm.load(tmp_path / "fits"):
        for name in "loglik", "aic", "bic", "deviance", "null_deviance", "r2", "adj_r2", "dispersion":
            assert np.isnan(getattr(batch, name)).tolist() == [False, True], name
    for rows in fits.fitted, fits.residuals("quantile"), fits.leverage(), fits.cooks_distance():
        assert np.isfinite(rows[0]).all() and np.isnan(rows[1]).all()
    assert np.isnan([free.loglik, free.aic, free.bic]).all()
    assert "not_converged" in str(fits[1])
