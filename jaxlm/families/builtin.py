"""The built-in families, each made as a user would make one."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import digamma, polygamma

from jaxlm.families import sampling
from jaxlm.families.definition import Family, family, first_parameter
from jaxlm.families.links import POSITIVE, PROBABILITY
from jaxlm.numerics.logarithm import log1p, reciprocal
from jaxlm.numerics.special import log_factorial, log_gamma, log_rising, times

_LOG_2PI = math.log(2 * math.pi)
_MEAN: dict[str, Any] = {"mean": first_parameter, "saturated": "response"}
_COUNTS: dict[str, Any] = {**_MEAN, "limits": POSITIVE, "support": lambda y: y >= 0}
_AMOUNTS: dict[str, Any] = {**_MEAN, "limits": POSITIVE, "support": lambda y: y > 0, "start": lambda y: y}


@family(mu="identity")
def gaussian(y: Array, mu: Array, weights: Array, dispersion: Array) -> Array:
    precision = weights / dispersion
    return (jnp.log(precision) - _LOG_2PI) / 2 - precision / 2 * (y - mu) ** 2


@family(mu="identity", sigma="log")
def normal(y: Array, mu: Array, log_sigma: Array, weights: Array) -> Array:
    z = (y - mu) * jnp.exp(-log_sigma)
    return (jnp.log(weights) - _LOG_2PI - weights * z**2) / 2 - log_sigma


@family(mu="log")
def poisson(y: Array, mu: Array, log_mu: Array) -> Array:
    return times(y, log_mu) - mu - log_factorial(y)


@family(mu="logit")
def binomial(y: Array, log_mu: Array, log1m_mu: Array, weights: Array, trials: Array) -> Array:
    # As in R, a proportion without trials takes its weight as the number of trials.
    merged = jnp.where(trials == 1, weights, 1)
    total, successes = merged * trials, merged * y
    ways = log_factorial(total) - log_factorial(successes) - log_factorial(total - successes)
    return weights * (times(y, log_mu) + times(trials - y, log1m_mu)) + weights / merged * ways


@family(mu="log")
def quasipoisson(y: Array, mu: Array, log_mu: Array, dispersion: Array) -> Array:
    return poisson(y, mu, log_mu) / dispersion


@family(mu="logit")
def quasibinomial(y: Array, log_mu: Array, log1m_mu: Array, trials: Array, dispersion: Array) -> Array:
    return binomial(y, log_mu, log1m_mu, 1.0, trials) / dispersion


@family(mu="inverse")
def gamma(y: Array, log_mu: Array, dispersion: Array) -> Array:
    shape = 1 / dispersion
    constant = shape * jnp.log(shape * y) - jnp.log(y) - log_gamma(shape)
    return constant - shape * (y * jnp.exp(-log_mu) + log_mu)


@family(mu="inverse_squared")
def inverse_gaussian(y: Array, log_mu: Array, dispersion: Array) -> Array:
    misfit = (y * jnp.exp(-log_mu) - 1) ** 2 / (dispersion * y)
    return -(misfit + jnp.log(dispersion) + 3 * jnp.log(y) + _LOG_2PI) / 2


@family(mu="log", theta="log")
def negative_binomial(y: Array, mu: Array, log_mu: Array, theta: Array) -> Array:
    spread = log_rising(theta, y) - (theta + y) * log1p(mu * reciprocal(theta))
    return times(y, log_mu) + spread - log_factorial(y)


@family(mu="identity", sigma="log", df="log")
def student_t(y: Array, mu: Array, log_sigma: Array, df: Array, weights: Array) -> Array:
    z = (y - mu) * jnp.exp(-log_sigma)
    constant = log_rising(df / 2, 0.5) + (jnp.log(weights) - _LOG_2PI) / 2
    return constant - log_sigma - (df + 1) / 2 * log1p(weights * z**2 * reciprocal(df))


@family(mu="logit", phi="log")
def beta(y: Array, log_mu: Array, log1m_mu: Array, phi: Array) -> Array:
    return _log_beta(phi * jnp.exp(log_mu), phi * jnp.exp(log1m_mu), phi, jnp.log(y), jnp.log1p(-y))


def _log_beta(a: Array, b: Array, phi: Array, log_y: Array, log1m_y: Array) -> Array:
    return log_gamma(phi) - log_gamma(a) - log_gamma(b) + (a - 1) * log_y + (b - 1) * log1m_y


def _beta_saturated(y: Array, phi: Array) -> Array:
    """Return the log-density at its best mean, which is not y: there ψ(a) − ψ(b) = logit(y)."""
    logs = jnp.log(y), jnp.log1p(-y)
    low, high = jnp.minimum(*logs), jnp.maximum(*logs)  # by symmetry, `a` is the smaller shape

    # This start is below the root by a factor of about 2 at most. The equation is concave there, so
    # Newton's steps rise to the root without passing it.
    a = 1 / jnp.logaddexp(0, high - low - digamma(phi / 2))
    for _ in range(7):
        a -= (digamma(a) - digamma(phi - a) - (low - high)) / (polygamma(1, a) + polygamma(1, phi - a))
    return _log_beta(a, phi - a, phi, low, high)


def _beta_information(log_mu: Array, log1m_mu: Array, phi: Array) -> Array:
    return phi**2 * (polygamma(1, phi * jnp.exp(log_mu)) + polygamma(1, phi * jnp.exp(log1m_mu)))


@family(mu="log", zero="logit")
def zero_inflated_poisson(y: Array, mu: Array, log_mu: Array, log_zero: Array, log1m_zero: Array) -> Array:
    none = jnp.logaddexp(log_zero, log1m_zero - mu)
    return jnp.where(y == 0, none, log1m_zero + poisson(y, mu, log_mu))


def _zero_inflated_information(mu: Array, log_zero: Array, log1m_zero: Array) -> Array:
    extra = jax.nn.sigmoid(log_zero - log1m_zero + mu)  # the chance that a zero is an extra one
    return jnp.exp(log1m_zero) * (1 / mu - extra * jnp.exp(-mu))


def _tweedie(power: float) -> Family:
    if not 1 <= power < math.inf:
        raise ValueError(f"The tweedie power must be at least 1, not {power}.")

    def integral(log_mu: Array, exponent: float) -> Array:
        return jnp.exp(exponent * log_mu) / exponent if exponent else log_mu

    @family(mu="log")
    def tweedie(y: Array, log_mu: Array, dispersion: Array) -> Array:
        return (times(y, integral(log_mu, 1 - power)) - integral(log_mu, 2 - power)) / dispersion

    return replace(
        tweedie,
        variance=lambda mu: mu**power,
        linear_score=True,
        concave_links=("log",) * (power <= 2),
        has_density=False,
        power=power,
        **(_COUNTS if power < 2 else _AMOUNTS),
        **sampling.tweedie(power),
    )


def _scatter(y: Array, mu: Array, weights: Array) -> Array:
    return jnp.abs(y - mu) * jnp.sqrt(weights)


_POISSON: dict[str, Any] = {
    **_COUNTS,
    "variance": lambda mu: mu,
    "linear_score": True,
    "canonical_link": "log",
    "concave_links": ("log", "identity", "sqrt"),
}
_BINOMIAL: dict[str, Any] = {
    **_MEAN,
    "limits": PROBABILITY,
    "variance": lambda log_mu, log1m_mu: jnp.exp(log_mu + log1m_mu),
    "support": lambda y, trials: (y >= 0) & (y <= trials),
    "start": lambda y, trials: (y + 0.5) / (trials + 1),
    "linear_score": True,
    "canonical_link": "logit",
    "concave_links": ("logit", "probit", "cloglog", "log", "identity"),
}
_FAMILIES = {
    "gaussian": replace(
        gaussian,
        variance=lambda: 1.0,
        linear_score=True,
        canonical_link="identity",
        concave_links=("identity",),
        is_normal=True,
        **_MEAN,
        **sampling.GAUSSIAN,
    ),
    "poisson": replace(poisson, allows_firth=True, **_POISSON, **sampling.POISSON),
    "quasipoisson": replace(quasipoisson, has_density=False, **_POISSON),
    "binomial": replace(binomial, allows_firth=True, **_BINOMIAL, **sampling.BINOMIAL),
    "quasibinomial": replace(quasibinomial, has_density=False, **_BINOMIAL),
    "gamma": replace(
        gamma,
        variance=lambda mu: mu**2,
        linear_score=True,
        canonical_link="inverse",
        concave_links=("inverse", "log"),
        **_AMOUNTS,
        **sampling.GAMMA,
    ),
    "inverse_gaussian": replace(
        inverse_gaussian,
        variance=lambda mu: mu**3,
        linear_score=True,
        canonical_link="inverse_squared",
        concave_links=("inverse_squared", "inverse"),
        **_AMOUNTS,
        **sampling.INVERSE_GAUSSIAN,
    ),
    "negative_binomial": replace(
        negative_binomial,
        variance=lambda mu, theta: mu + mu**2 / theta,
        start={"theta": lambda y, mu: (mu**2, (y - mu) ** 2 - mu)},
        linear_score=True,
        concave_links=("log",),
        **_COUNTS,
        **sampling.NEGATIVE_BINOMIAL,
    ),
    "student_t": replace(
        student_t,
        variance=lambda sigma, df: jnp.where(df > 2, sigma**2 / (1 - 2 / df), jnp.inf),
        information=lambda sigma, df: (1 - 2 / (df + 3)) / sigma**2,
        start={"sigma": _scatter, "df": 4.0},
        has_spikes=True,
        linear_score=False,
        **_MEAN,
        **sampling.STUDENT_T,
    ),
    "beta": replace(
        beta,
        mean=first_parameter,
        variance=lambda mu, phi: mu * (1 - mu) / (1 + phi),
        information=_beta_information,
        saturated=_beta_saturated,
        support=lambda y: (y > 0) & (y < 1),
        start={"mu": lambda y: 0.9 * y + 0.05, "phi": lambda y, mu: (mu * (1 - mu), (y - mu) ** 2)},
        limits=PROBABILITY,
        linear_score=False,
        **sampling.BETA,
    ),
    "zero_inflated_poisson": replace(
        zero_inflated_poisson,
        variance=lambda mu, zero: (1 - zero) * mu * (1 + zero * mu),
        information=_zero_inflated_information,
        start={"zero": lambda y: 0.05 + 0.7 * (y == 0)},
        linear_score=False,
        **{**_COUNTS, "mean": lambda mu, zero: (1 - zero) * mu},
        **sampling.ZERO_INFLATED_POISSON,
    ),
}
_NORMAL = replace(
    normal,
    name="gaussian",
    variance=lambda sigma: sigma**2,
    start={"sigma": _scatter},
    linear_score=True,
    is_normal=True,
    **_MEAN,
    **sampling.NORMAL,
)


def find_family(
    wanted: str | Family, link: str | None = None, power: float | None = None, with_sigma: bool = False
) -> Family:
    """The family that the options name. `with_sigma` gives the gaussian a predictor for σ."""
    if (wanted == "tweedie") != (power is not None):
        raise ValueError('family="tweedie" and the option `power` go together, as in power=1.5.')
    if isinstance(wanted, Family):
        return wanted if link is None else wanted.with_link(link)
    if callable(wanted):
        raise ValueError('Decorate a log-likelihood to use it as a family, as in @jaxlm.family(mu="log").')
    if not isinstance(wanted, str) or wanted not in (*_FAMILIES, "tweedie"):
        raise ValueError(f"Unknown family {wanted!r}. The families are: {', '.join(_FAMILIES)}, tweedie.")
    return _builtin(wanted, link, power, with_sigma and wanted == "gaussian")


@cache
def _builtin(name: str, link: str | None, power: float | None, with_sigma: bool) -> Family:
    chosen = _NORMAL if with_sigma else _FAMILIES[name] if power is None else _tweedie(float(power))
    return replace(chosen if link is None else chosen.with_link(link), builtin=True)
