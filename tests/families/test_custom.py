"""Families that users write."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same, design, draw, glm, maximize, troubled
from jax.scipy.special import gammaln, log_ndtr
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxlm

SHIFT = 0.0


def counts(y, mu):
    return y * jnp.log(mu) - mu - gammaln(y + 1)


poisson = jaxlm.family(mu="log")(counts)


@jaxlm.family(mu="identity", scale="log")
def logistic(y, mu, scale):
    z = (y - mu) / scale
    return -z - 2 * jnp.logaddexp(0, -z) - jnp.log(scale)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jit"])
def test_a_written_poisson_is_poisson_constants_included(rng, wrap):
    X, w = design(rng), rng.uniform(0.5, 2, 60)
    y = draw(rng, "poisson", X)
    fit = jaxlm.fit_arrays(X, y, family=jaxlm.family(mu="log")(wrap(counts)), weights=w)
    expected = glm(X, y, "poisson", var_weights=w)
    assert_allclose([fit.coef, fit.se], [expected.params, expected.bse], rtol=1e-8)
    assert_allclose(fit.loglik, w @ stats.poisson.logpmf(y, expected.mu), rtol=1e-12)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jit"])
def test_a_changed_global_gives_the_new_answer(rng, monkeypatch, wrap):
    family = jaxlm.family(mu="identity")(wrap(lambda y, mu: -((y - mu - SHIFT) ** 2) / 2))
    y = rng.normal(size=20)
    for shift in (1.0, 2.5):
        monkeypatch.setitem(globals(), "SHIFT", shift)
        assert_allclose(jaxlm.fit_arrays(np.ones((20, 1)), y, family=family).coef, [y.mean() - shift])


def test_a_captured_array_is_read_at_each_call_and_kept_for_that_fit(rng):
    table, y = np.array([1.0, 2.0]), rng.normal(size=20)
    family = jaxlm.family(mu="identity")(lambda y, mu: -((y - mu - jnp.sum(table)) ** 2) / 2)
    first = jaxlm.fit_arrays(np.ones((20, 1)), y, family=family)
    table[0] = 5
    second = jaxlm.fit_arrays(np.ones((20, 1)), y, family=family)
    assert_allclose([first.coef[0], second.coef[0]], y.mean() - np.array([3, 7]))
    assert_allclose([first.loglik, second.loglik], -10 * y.var())


def test_terms_that_only_look_constant_are_kept(rng):
    @jaxlm.family(mu="identity")
    def tangled(y, mu):
        residual = y - mu  # a sum with a constant, used twice
        return 3 + (jnp.where(y > 0, 1 - residual * residual, y - 2 * (residual**2 + y)) - y) / (2 + y * y)

    y = rng.normal(size=20)
    fit = jaxlm.fit_arrays(np.ones((20, 1)), y, family=tangled)
    mu = np.average(y, weights=np.where(y > 0, 1, 2) / (2 + y * y))
    assert_allclose(fit.coef, [mu], rtol=1e-10)
    assert_allclose(fit.loglik, np.sum(tangled(y, mu)), rtol=1e-6)


def test_a_censoring_column_with_missing_flags(rng):
    @jaxlm.family(mu="identity", sigma="log")
    def tobit(y, mu, sigma, seen):
        z = (y - mu) / sigma
        return jnp.where(seen == 1, -z * z / 2 - jnp.log(sigma * math.sqrt(2 * math.pi)), log_ndtr(z))

    X = design(rng)
    y = np.maximum(draw(rng, "gaussian", X), 0)
    fit = jaxlm.fit_arrays(X, y, family=tobit, columns={"seen": np.r_[np.nan, y[1:] > 0]})

    def loglik(at):
        normal = stats.norm(X @ at[:3], np.exp(at[3]))
        return np.where(y > 0, normal.logpdf(y), normal.logcdf(y))[1:]

    coef, value = maximize(loglik, np.zeros(4))
    assert (fit.names[-1], fit.nobs) == ("sigma~Intercept", 59)
    assert_allclose([*fit.coef, fit.loglik], [*coef, value], atol=1e-6)


def test_a_family_that_takes_weights_is_not_multiplied_by_them(rng):
    @jaxlm.family(mu="identity", sigma="log")
    def normal(y, mu, sigma, weights):
        return jax.scipy.stats.norm.logpdf(y, mu, sigma / jnp.sqrt(weights))

    X, w = design(rng), 1e6 * rng.uniform(0.1, 5, 60)
    y = draw(rng, "gaussian", X)
    fit, coef = jaxlm.fit_arrays(X, y, family=normal, weights=w), jaxlm.closed_form(X, y, weights=w).coef
    assert_allclose(fit.coef, [*coef, np.log(np.mean(w * (y - X @ coef) ** 2)) / 2], rtol=1e-8)


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e9, 0), (1e-9, 0), (1, 1e7)])
def test_location_and_scale_in_any_units(rng, unit, origin):
    X = design(rng)
    y = X @ [1, 2, -1] + rng.logistic(size=60)
    coef, value = maximize(lambda at: stats.logistic.logpdf(y, X @ at[:3], np.exp(at[3])), np.zeros(4))
    fit = jaxlm.fit_arrays(X, y * unit + origin, family=logistic)
    assert_allclose([*(fit.coef[:3] - [origin, 0, 0]) / unit, fit.coef[3] - np.log(unit)], coef, atol=1e-6)
    assert_allclose(fit.loglik + 60 * np.log(unit), value, atol=1e-6)


def test_a_predictor_for_the_scale(rng):
    X = design(rng)
    y = X @ [1, 2, -1] + rng.logistic(size=60) * np.exp(X[:, 1])
    fit = jaxlm.fit(
        "y ~ x + z", {"y": y, "x": X[:, 1], "z": X[:, 2]}, family=logistic, formulas={"scale": "~ x"}
    )
    coef, _ = maximize(
        lambda at: stats.logistic.logpdf(y, X @ at[:3], np.exp(X[:, :2] @ at[3:])), np.zeros(5)
    )
    assert fit.names == ["Intercept", "x", "z", "scale~Intercept", "scale~x"]
    assert_allclose(fit.coef, coef, atol=1e-6)
    assert_same(jaxlm.fit_arrays(X, y, family=logistic, designs={"scale": X[:, :2]}), fit)


def test_cauchy_is_not_concave_but_reaches_its_maximum(rng):
    family = jaxlm.family(mu="identity", s="log")(lambda y, mu, s: jax.scipy.stats.cauchy.logpdf(y, mu, s))
    X = design(rng)
    Y = X @ [1, 2, -1] + rng.standard_cauchy((8, 60)) ** 3
    for y in Y:
        _, value = maximize(lambda at, y=y: stats.cauchy.logpdf(y, X @ at[:3], np.exp(at[3])), [1, 2, -1, 0])
        assert jaxlm.fit_arrays(X, y, family=family).loglik >= value - 1e-6


def test_a_start_that_is_not_finite_ends_right_or_says_so(rng):
    family = jaxlm.family(mu="identity")(lambda y, mu: jnp.log(y - mu) - (y - mu))
    y = rng.gamma(2, size=20) - 5
    best = optimize.brentq(lambda mu: np.sum(1 - 1 / (y - mu)), -50, y.min() - 1e-9)
    with troubled():
        fit = jaxlm.fit_arrays(np.ones((20, 1)), y, family=family)
    assert fit.status == "not_converged" or np.allclose(fit.coef, best)
    assert_allclose(jaxlm.fit_arrays(np.ones((20, 1)), y, family=family, start={"x0": -9}).coef, [best])


def test_laplace_is_never_confidently_wrong(rng):
    family = jaxlm.family(mu="identity", b="log")(lambda y, mu, b: -jnp.abs(y - mu) / b - jnp.log(2 * b))
    Y = rng.laplace(size=(16, 21))
    with troubled():
        fit = jaxlm.fit_arrays(np.ones((21, 1)), Y, family=family)
    assert set(fit.status) <= {"converged", "not_converged", "not_identified"}
    assert_allclose(fit.coef[fit.converged, 0], np.median(Y, axis=1)[fit.converged], atol=1e-8)


def test_a_written_family_has_its_separation_found():
    X = np.c_[np.ones(6), [0, 0, 0, 1, 1, 1]]
    with pytest.warns(jaxlm.FitWarning, match="no_finite_mle"):
        fit = jaxlm.fit_arrays(X, [1, 2, 6, 0, 0, 0], family=poisson, weights=np.ones(6))
    assert_allclose(fit.coef, [np.log(3), -np.inf])
    assert_allclose(fit.loglik, stats.poisson.logpmf([1, 2, 6], 3).sum())


@pytest.mark.parametrize(
    ("loglik", "advice"),
    [
        (lambda y, mu: y * np.log(mu) - mu, "jax.numpy"),
        (lambda y, mu: y * math.log(mu) - mu, "jax.numpy"),
        (lambda y, mu: stats.poisson.logpmf(y, mu), "jax.scipy"),
        (lambda y, mu: -mu if y == 0 else y * jnp.log(mu) - mu, "jnp.where"),
        (lambda y, mu: -max(y, mu), "jnp.maximum"),
        (lambda y, mu: jnp.ones(3) * mu, "one number for one row"),
        (lambda y, mu, event: event * mu, "columns="),
        (lambda x, mu: mu, "`y`"),
        (lambda y, rate: rate, "'mu'"),
    ],
)
def test_a_function_that_cannot_serve_is_told_what_to_write(loglik, advice):
    with pytest.raises(ValueError, match=advice):
        jaxlm.fit_arrays(np.ones((3, 1)), [1, 2, 3], family=jaxlm.family(mu="log")(loglik))


@pytest.mark.parametrize("support", [(0, None), lambda y: y >= 0])
def test_support_refuses_a_response_before_fitting(support):
    with pytest.raises(ValueError, match="-2 in row 1"):
        jaxlm.fit_arrays(np.ones((3, 1)), [1, -2, 3], family=poisson.with_(support=support))
    assert poisson.support is None


def test_a_parameter_may_be_named_dispersion(rng):
    @jaxlm.family(mu="identity", dispersion="log")
    def normal(y, mu, dispersion):
        return -((y - mu) ** 2 / dispersion + jnp.log(2 * jnp.pi * dispersion)) / 2

    X = design(rng)
    y = draw(rng, "gaussian", X)
    fit, expected = jaxlm.fit_arrays(X, y, family=normal), glm(X, y, "gaussian")
    variance = expected.deviance / 60
    assert_allclose(fit.coef, [*expected.params, np.log(variance)], rtol=1e-8)
    assert_allclose(fit.se[-1], np.sqrt(2 / 60), rtol=1e-7)
    assert_allclose(fit.aic, 8 - 2 * stats.norm.logpdf(y, expected.mu, np.sqrt(variance)).sum())
    assert_allclose(fit.predict(X[:1], parameter="dispersion"), variance, rtol=1e-8)


def test_names_with_a_meaning_of_their_own_are_not_mistaken():
    with pytest.raises(ValueError, match="Rename the parameter"):
        jaxlm.family(mu="identity", weights="logit")
    shifted = jaxlm.family(mu="identity")(lambda y, mu, offset=1.0: -((y - mu * offset) ** 2))
    with pytest.raises(ValueError, match="'offset' is an option"):
        jaxlm.fit_arrays(np.ones((3, 1)), np.ones(3), family=shifted, columns={"offset": np.ones(3)})


def test_a_corrected_derivative_rule_takes_effect():
    y = np.array([2.0, 0.0, 5.0, 1.0])

    def fit(factor):
        exp = jax.custom_jvp(lambda z: jnp.exp(z))
        exp.defjvps(lambda change, value, _: factor * value * change)
        poisson = jaxlm.family(mu="log")(lambda y, log_mu: y * log_mu - exp(log_mu))
        return jaxlm.fit_arrays(np.ones((4, 1)), y, family=poisson)

    with troubled():
        fit(2.0)
    assert_allclose(fit(1.0).coef, np.log([y.mean()]))
