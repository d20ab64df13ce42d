"""For every family and link: the score vanishes, and the information is `jax.hessian` of the sum."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import design
from jax.scipy import special, stats
from numpy.testing import assert_allclose

import jaxlm

MEANS = {
    "identity": lambda eta: eta,
    "log": jnp.exp,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: 1 - jnp.exp(-jnp.exp(eta)),
    "inverse": lambda eta: 1 / eta,
    "inverse_squared": lambda eta: eta**-0.5,
    "sqrt": lambda eta: eta**2,
}


def negative_binomial(y, mu, log_theta):
    return stats.nbinom.logpmf(y, jnp.exp(log_theta), 1 / (1 + mu / jnp.exp(log_theta)))


def zero_inflated(y, mu, logit):
    zero = special.expit(logit)
    return jnp.log(zero * (y == 0) + (1 - zero) * jnp.exp(y * jnp.log(mu) - mu - special.gammaln(y + 1)))


COUNTS = (lambda y, mu: y * jnp.log(mu) - mu, lambda rng, x: rng.poisson(6 + 2 * x))
BINARY = (
    lambda y, mu: y * jnp.log(mu) + (1 - y) * jnp.log(1 - mu),
    lambda rng, x: rng.binomial(1, 0.35 + 0.1 * x),
)


def amounts(rng, x):
    return rng.gamma(9, (3 + x) / 9)


FAMILIES = {  # the log-likelihood at dispersion 1, a sampler, and the links with the default first
    "gaussian": (lambda y, mu: -((y - mu) ** 2) / 2, amounts, "identity log inverse"),
    "poisson": (*COUNTS, "log identity sqrt"),
    "quasipoisson": (*COUNTS, "log"),
    "binomial": (*BINARY, "logit probit cloglog log"),
    "quasibinomial": (*BINARY, "logit"),
    "gamma": (lambda y, mu: -y / mu - jnp.log(mu), amounts, "inverse log identity"),
    "inverse_gaussian": (lambda y, mu: -((y / mu - 1) ** 2) / (2 * y), amounts, "inverse_squared log"),
    "tweedie": (lambda y, mu: -2 * y / mu**0.5 - 2 * mu**0.5, lambda rng, x: rng.poisson(2 + x) * 0.7, "log"),
    "negative_binomial": (negative_binomial, lambda rng, x: rng.poisson(rng.gamma(2, 3 + x)), "log"),
    "student_t": (
        lambda y, mu, sigma, df: stats.t.logpdf(y, jnp.exp(df), mu, jnp.exp(sigma)),
        lambda rng, x: x + rng.standard_t(3, len(x)),
        "identity",
    ),
    "beta": (
        lambda y, mu, phi: stats.beta.logpdf(y, mu * jnp.exp(phi), (1 - mu) * jnp.exp(phi)),
        lambda rng, x: rng.beta(3 + x, 4),
        "logit",
    ),
    "zero_inflated_poisson": (
        zero_inflated,
        lambda rng, x: rng.poisson(4 + x) * (rng.random(len(x)) < 0.7),
        "log",
    ),
}
CASES = [(family, link) for family, (*_, links) in FAMILIES.items() for link in links.split()]


@pytest.mark.parametrize(("family", "link"), CASES)
def test_information_is_the_hessian_at_a_stationary_point(family, link, rng, x64):
    row, sample, links = FAMILIES[family]
    X = np.tanh(design(rng, 200))
    y = sample(rng, X[:, 1]).astype(float)
    options = {"power": 1.5} if family == "tweedie" else {}
    fit = jaxlm.fit_arrays(X, y, family=family, link=None if link == links.split()[0] else link, **options)

    def total(coef):
        return row(y, MEANS[link](X @ coef[:3]), *coef[3:]).sum()

    quickly = {"xla_backend_optimization_level": 0}
    derive = jax.jit(lambda c: (jax.grad(total)(c), jax.hessian(total)(c)), compiler_options=quickly)
    score, hessian = map(np.asarray, derive(fit.coef))
    assert fit.status == "converged"
    assert_allclose(np.linalg.solve(hessian, score) / fit.se, 0, atol=1e-8)
    assert_allclose(
        fit.cov, np.linalg.inv(-hessian) * fit.dispersion, rtol=1e-7, atol=1e-8 * fit.se.min() ** 2
    )
