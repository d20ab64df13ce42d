"""The built-in families, each made as a user would make one."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlm.families.definition import Family, family
from jaxlm.families.links import POSITIVE, PROBABILITY
from jaxlm.families.sampling import HOOKS, tweedie_hooks
from jaxlm.numerics.logarithm import log1p, reciprocal
from jaxlm.numerics.special import log_factorial, log_gamma, log_rising, times

_LOG_2PI = math.log(2 * math.pi)
_MEAN: dict[str, Any] = {"mean": lambda mu: mu, "saturated": "response"}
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
    a, b = phi * jnp.exp(log_mu), phi * jnp.exp(log1m_mu)
    return log_gamma(phi) - log_gamma(a) - log_gamma(b) + (a - 1) * jnp.log(y) + (b - 1) * jnp.log1p(-y)


@family(mu="log", zero="logit")
def zero_inflated_poisson(y: Array, mu: Array, log_mu: Array, log_zero: Array, log1m_zero: Array) -> Array:
    none = jnp.logaddexp(log_zero, log1m_zero - mu)
    return jnp.where(y == 0, none, log1m_zero + poisson(y, mu, log_mu))


def _tweedie(power: float) -> Family:
    if not 1 <= power < math.inf:
        raise ValueError(f"The tweedie power must be at least 1, not {power}.")

    def integral(log_mu: Array, exponent: float) -> Array:
        return jnp.exp(exponent * log_mu) / exponent if exponent else log_mu

    @family(mu="log")
    def tweedie(y: Array, log_mu: Array, dispersion: Array) -> Array:
        return (times(y, integral(log_mu, 1 - power)) - integral(log_mu, 2 - power)) / dispersion

    known = tweedie.with_(variance=lambda mu: mu**power, **(_COUNTS if power < 2 else _AMOUNTS))
    return replace(known, has_density=False, power=power, **tweedie_hooks(power))


def _scatter(y: Array, mu: Array, weights: Array) -> Array:
    return jnp.abs(y - mu) * jnp.sqrt(weights)


_BINOMIAL: dict[str, Any] = {
    **_MEAN,
    "limits": PROBABILITY,
    "variance": lambda log_mu, log1m_mu: jnp.exp(log_mu + log1m_mu),
    "support": lambda y, trials: (y >= 0) & (y <= trials),
    "start": lambda y, trials: (y + 0.5) / (trials + 1),
}
_FAMILIES = {
    "gaussian": gaussian.with_(variance=lambda: 1.0, **_MEAN),
    "poisson": poisson.with_(variance=lambda mu: mu, **_COUNTS),
    "quasipoisson": replace(quasipoisson.with_(variance=lambda mu: mu, **_COUNTS), has_density=False),
    "binomial": binomial.with_(**_BINOMIAL),
    "quasibinomial": replace(quasibinomial.with_(**_BINOMIAL), has_density=False),
    "gamma": gamma.with_(variance=lambda mu: mu**2, **_AMOUNTS),
    "inverse_gaussian": inverse_gaussian.with_(variance=lambda mu: mu**3, **_AMOUNTS),
    "negative_binomial": negative_binomial.with_(
        variance=lambda mu, theta: mu + mu**2 / theta,
        start={"theta": lambda y, mu: (mu**2, (y - mu) ** 2 - mu)},
        **_COUNTS,
    ),
    "student_t": student_t.with_(
        variance=lambda sigma, df: jnp.where(df > 2, sigma**2 / (1 - 2 / df), jnp.inf),
        start={"sigma": _scatter, "df": 4.0},
        **_MEAN,
    ),
    "beta": beta.with_(
        variance=lambda mu, phi: mu * (1 - mu) / (1 + phi),
        support=lambda y: (y > 0) & (y < 1),
        start={"mu": lambda y: 0.9 * y + 0.05, "phi": lambda y, mu: (mu * (1 - mu), (y - mu) ** 2)},
        limits=PROBABILITY,
        **_MEAN,
    ),
    "zero_inflated_poisson": zero_inflated_poisson.with_(
        variance=lambda mu, zero: (1 - zero) * mu * (1 + zero * mu),
        start={"zero": lambda y: 0.05 + 0.7 * (y == 0)},
        **{**_COUNTS, "mean": lambda mu, zero: (1 - zero) * mu},
    ),
}
_NORMAL = replace(
    normal.with_(variance=lambda sigma: sigma**2, start={"sigma": _scatter}, **_MEAN), name="gaussian"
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
    found = _NORMAL if with_sigma else _FAMILIES[name] if power is None else _tweedie(float(power))
    hooks = HOOKS.get("normal" if with_sigma else name, {})
    return replace(found if link is None else found.with_link(link), builtin=True, **hooks)
