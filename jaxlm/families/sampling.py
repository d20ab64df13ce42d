"""The distributions of the built-in families, in NumPy.

A row of weight w has 1/w of the variance: it is distributed as the mean of w responses. Where the
weighted likelihood is not that of such a mean, the functions take no `weights`, and weights are refused.
"""

from types import ModuleType
from typing import NotRequired, TypedDict

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from jaxlm.families.definition import Hook

_POISSON_LIKE = 1e15  # a θ beyond which the negative binomial is Poisson's to rounding


class Distribution(TypedDict):
    """The arguments of `Family.with_` that describe a response's distribution."""

    sample: Hook | None
    cdf: NotRequired[Hook]
    sf: NotRequired[Hook]
    step: NotRequired[Hook]


def _special() -> ModuleType:
    from scipy import special

    return special


def _poisson_cdf(y: ndarray, mu: ndarray) -> ndarray:
    return np.where(y < 0, 0, _special().pdtr(np.floor(y), mu))


def _poisson_sf(y: ndarray, mu: ndarray) -> ndarray:
    return np.where(y < 0, 1, _special().pdtrc(np.floor(y), mu))


def _binomial_total(weights: ndarray, trials: ndarray) -> ndarray:
    """Return the number of trials that each row stands for."""
    total = weights * trials
    if (fractional := np.abs(total - np.round(total)) > 1e-6 * total).any():
        raise ValueError(
            "A binomial distribution needs a whole number of trials, but weights × trials is "
            f"{total[fractional][0]:g} in some row."
        )
    return np.round(total).astype(int)


def _binomial_cdf(y: ndarray, mu: ndarray, weights: ndarray, trials: ndarray) -> ndarray:
    total = _binomial_total(weights, trials)
    return np.where(y < 0, 0, _special().bdtr(np.minimum(np.floor(y * weights), total), total, mu))


def _inverse_gaussian_cdf(y: ndarray, mu: ndarray, weights: ndarray, dispersion: ndarray) -> ndarray:
    shape, special = weights / dispersion, _special()
    root = np.sqrt(shape / y)
    return special.ndtr(root * (y / mu - 1)) + np.exp(2 * shape / mu + special.log_ndtr(-root * (y / mu + 1)))


def _inverse_gaussian_sf(y: ndarray, mu: ndarray, weights: ndarray, dispersion: ndarray) -> ndarray:
    shape, special = weights / dispersion, _special()
    root = np.sqrt(shape / y)
    return special.ndtr(root * (1 - y / mu)) - np.exp(2 * shape / mu + special.log_ndtr(-root * (y / mu + 1)))


def _negative_binomial_sample(rng: Generator, mu: ndarray, theta: ndarray) -> ndarray:
    theta = np.minimum(theta, _POISSON_LIKE)
    return rng.poisson(rng.gamma(theta, mu / theta))


def _negative_binomial_cdf(y: ndarray, mu: ndarray, theta: ndarray) -> ndarray:
    y, mu, theta = np.broadcast_arrays(y, mu, theta)
    below = np.asarray(_special().betainc(theta, np.floor(y) + 1, theta / (mu + theta)))
    # Near Poisson's, that last ratio rounds towards 1. Its complement keeps the digits, but is far slower.
    near = (theta > 1e5 * mu) & (theta <= _POISSON_LIKE)
    below[near] = _special().betaincc(np.floor(y[near]) + 1, theta[near], (mu / (mu + theta))[near])
    limit = theta > _POISSON_LIKE
    below[limit] = _poisson_cdf(y[limit], mu[limit])
    return np.where(y < 0, 0, below)


def _negative_binomial_sf(y: ndarray, mu: ndarray, theta: ndarray) -> ndarray:
    theta = np.minimum(theta, _POISSON_LIKE)
    return np.where(y < 0, 1, _special().betainc(np.floor(y) + 1, theta, mu / (mu + theta)))


def tweedie(power: float) -> Distribution:
    """Between the powers 1 and 2, the response is a Poisson number of gamma amounts."""

    def sample(rng: Generator, mu: ndarray, weights: ndarray, dispersion: ndarray) -> ndarray:
        scale = dispersion / weights * mu ** (power - 1)
        events = rng.poisson(mu ** (2 - power) * weights / (dispersion * (2 - power)))
        return rng.gamma(events * (2 - power) / (power - 1), scale * (power - 1))

    return Distribution(sample=sample if 1 < power < 2 else None)


GAUSSIAN = Distribution(
    sample=lambda rng, mu, weights, dispersion: rng.normal(mu, np.sqrt(dispersion / weights)),
    cdf=lambda y, mu, weights, dispersion: _special().ndtr((y - mu) * np.sqrt(weights / dispersion)),
)
NORMAL = Distribution(
    sample=lambda rng, mu, sigma, weights: rng.normal(mu, sigma / np.sqrt(weights)),
    cdf=lambda y, mu, sigma, weights: _special().ndtr((y - mu) * np.sqrt(weights) / sigma),
)
POISSON = Distribution(
    sample=lambda rng, mu, weights: rng.poisson(mu * weights) / weights,
    cdf=lambda y, mu, weights: _poisson_cdf(y * weights, mu * weights),
    sf=lambda y, mu, weights: _poisson_sf(y * weights, mu * weights),
    step=lambda weights: 1 / weights,
)
BINOMIAL = Distribution(
    sample=lambda rng, mu, weights, trials: np.minimum(
        rng.binomial(_binomial_total(weights, trials), mu.clip(0, 1)) / weights, trials
    ),
    cdf=_binomial_cdf,
    sf=lambda y, mu, weights, trials: _special().bdtrc(
        np.floor(y * weights), _binomial_total(weights, trials), mu
    ),
    step=lambda weights: 1 / weights,
)
GAMMA = Distribution(
    sample=lambda rng, mu, weights, dispersion: rng.gamma(weights / dispersion, mu * dispersion / weights),
    cdf=lambda y, mu, weights, dispersion: _special().gammainc(
        weights / dispersion, y * weights / (mu * dispersion)
    ),
    sf=lambda y, mu, weights, dispersion: _special().gammaincc(
        weights / dispersion, y * weights / (mu * dispersion)
    ),
)
INVERSE_GAUSSIAN = Distribution(
    sample=lambda rng, mu, weights, dispersion: rng.wald(mu, weights / dispersion),
    cdf=_inverse_gaussian_cdf,
    sf=_inverse_gaussian_sf,
)
NEGATIVE_BINOMIAL = Distribution(
    sample=_negative_binomial_sample, cdf=_negative_binomial_cdf, sf=_negative_binomial_sf, step=lambda: 1.0
)
STUDENT_T = Distribution(
    sample=lambda rng, mu, sigma, df, weights: (
        mu + sigma / np.sqrt(weights) * rng.standard_t(np.minimum(df, 1e15))
    ),
    cdf=lambda y, mu, sigma, df, weights: _special().stdtr(df, (y - mu) * np.sqrt(weights) / sigma),
    sf=lambda y, mu, sigma, df, weights: _special().stdtr(df, (mu - y) * np.sqrt(weights) / sigma),
)
BETA = Distribution(
    # A draw can round to an end, where the density is not defined.
    sample=lambda rng, mu, phi: rng.beta(mu * phi, (1 - mu) * phi).clip(1e-300, 1 - 2**-53),
    cdf=lambda y, mu, phi: _special().betainc(mu * phi, (1 - mu) * phi, y),
    sf=lambda y, mu, phi: _special().betainc((1 - mu) * phi, mu * phi, 1 - y),
)
ZERO_INFLATED_POISSON = Distribution(
    sample=lambda rng, mu, zero: rng.poisson(mu) * (rng.random(mu.shape) >= zero),
    cdf=lambda y, mu, zero: zero * (y >= 0) + (1 - zero) * _poisson_cdf(y, mu),
    sf=lambda y, mu, zero: zero * (y < 0) + (1 - zero) * _poisson_sf(y, mu),
    step=lambda: 1.0,
)
