"""The `sample` and `cdf` hooks of the built-in families, in NumPy.

As in R, prior weights sharpen a distribution that has a dispersion, and leave that of counts alone.
"""

from typing import Any

import numpy as np
from numpy import ndarray
from numpy.random import Generator

_POISSON_LIKE = 1e15  # a θ beyond which the negative binomial is Poisson's to rounding


def _special() -> Any:
    from scipy import special

    return special


def _poisson_cdf(y: ndarray, mu: ndarray) -> ndarray:
    return np.where(y < 0, 0, _special().pdtr(np.floor(y), mu))


def _binomial_parts(weights: ndarray, trials: ndarray) -> tuple[ndarray, ndarray]:
    """The number of trials, and the successes that a response of 1 stands for."""
    merged = np.where(trials == 1, np.maximum(np.round(weights), 1), 1)
    return np.round(trials * merged).astype(int), merged


def _binomial_sample(rng: Generator, mu: ndarray, weights: ndarray, trials: ndarray) -> ndarray:
    total, merged = _binomial_parts(weights, trials)
    return rng.binomial(total, mu.clip(0, 1)) / merged


def _binomial_cdf(y: ndarray, mu: ndarray, weights: ndarray, trials: ndarray) -> ndarray:
    total, merged = _binomial_parts(weights, trials)
    nearest = np.round(y * merged)
    successes = nearest - (y < nearest / merged)
    return np.where(successes < 0, 0, _special().bdtr(successes, total, mu))


def _inverse_gaussian_cdf(y: ndarray, mu: ndarray, weights: ndarray, dispersion: ndarray) -> ndarray:
    shape, special = weights / dispersion, _special()
    root = np.sqrt(shape / y)
    return special.ndtr(root * (y / mu - 1)) + np.exp(2 * shape / mu + special.log_ndtr(-root * (y / mu + 1)))


def _negative_binomial_sample(rng: Generator, mu: ndarray, theta: ndarray) -> ndarray:
    theta = np.minimum(theta, _POISSON_LIKE)
    return rng.poisson(rng.gamma(theta, mu / theta))


def _negative_binomial_cdf(y: ndarray, mu: ndarray, theta: ndarray) -> ndarray:
    y, mu, theta = np.broadcast_arrays(y, mu, theta)
    spread = np.asarray(_special().betainc(theta, np.floor(y) + 1, theta / (mu + theta)))
    # Near Poisson's, that last ratio rounds towards 1. Its complement keeps the digits, but is far slower.
    near = (theta > 1e5 * mu) & (theta <= _POISSON_LIKE)
    spread[near] = _special().betaincc(np.floor(y[near]) + 1, theta[near], (mu / (mu + theta))[near])
    limit = theta > _POISSON_LIKE
    spread[limit] = _poisson_cdf(y[limit], mu[limit])
    return np.where(y < 0, 0, spread)


def tweedie_hooks(power: float) -> dict[str, Any]:
    """Between 1 and 2, the response is a Poisson number of gamma amounts."""

    def sample(rng: Generator, mu: ndarray, weights: ndarray, dispersion: ndarray) -> ndarray:
        scale = dispersion / weights * mu ** (power - 1)
        events = rng.poisson(mu ** (2 - power) * weights / (dispersion * (2 - power)))
        return rng.gamma(events * (2 - power) / (power - 1), scale * (power - 1))

    return {"sample": sample} if 1 < power < 2 else {}


def _hooks(sample: Any, cdf: Any) -> dict[str, Any]:
    return {"sample": sample, "cdf": cdf}


HOOKS = {
    "gaussian": _hooks(
        lambda rng, mu, weights, dispersion: rng.normal(mu, np.sqrt(dispersion / weights)),
        lambda y, mu, weights, dispersion: _special().ndtr((y - mu) * np.sqrt(weights / dispersion)),
    ),
    "normal": _hooks(
        lambda rng, mu, sigma, weights: rng.normal(mu, sigma / np.sqrt(weights)),
        lambda y, mu, sigma, weights: _special().ndtr((y - mu) * np.sqrt(weights) / sigma),
    ),
    "poisson": _hooks(lambda rng, mu: rng.poisson(mu), _poisson_cdf),
    "binomial": _hooks(_binomial_sample, _binomial_cdf),
    "gamma": _hooks(
        lambda rng, mu, weights, dispersion: rng.gamma(weights / dispersion, mu * dispersion / weights),
        lambda y, mu, weights, dispersion: _special().gammainc(
            weights / dispersion, y * weights / (mu * dispersion)
        ),
    ),
    "inverse_gaussian": _hooks(
        lambda rng, mu, weights, dispersion: rng.wald(mu, weights / dispersion), _inverse_gaussian_cdf
    ),
    "negative_binomial": _hooks(_negative_binomial_sample, _negative_binomial_cdf),
    "student_t": _hooks(
        lambda rng, mu, sigma, df, weights: (
            mu + sigma / np.sqrt(weights) * rng.standard_t(np.minimum(df, 1e15))
        ),
        lambda y, mu, sigma, df, weights: _special().stdtr(df, (y - mu) * np.sqrt(weights) / sigma),
    ),
    "beta": _hooks(
        # A draw can round to an end, where the density is not defined.
        lambda rng, mu, phi: rng.beta(mu * phi, (1 - mu) * phi).clip(1e-300, 1 - 2**-53),
        lambda y, mu, phi: _special().betainc(mu * phi, (1 - mu) * phi, y),
    ),
    "zero_inflated_poisson": _hooks(
        lambda rng, mu, zero: rng.poisson(mu) * (rng.random(mu.shape) >= zero),
        lambda y, mu, zero: zero * (y >= 0) + (1 - zero) * _poisson_cdf(y, mu),
    ),
}
