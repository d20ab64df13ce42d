"""Seeded inputs, and the likelihoods that a user would write."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd


def design(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """An intercept, then standard normal columns."""
    X = rng.standard_normal(shape)
    X[..., 0] = 1
    return X


def predictor(rng: np.random.Generator, X: np.ndarray, *batch: int, intercept: float = 1.5) -> np.ndarray:
    """Each problem has its own coefficients, shrunk with p to keep the spread near one half."""
    p = X.shape[-1]
    coef = 0.55 / np.sqrt(p) * rng.standard_normal((*batch, p))
    coef[..., 0] += intercept
    return coef @ X.T if X.ndim == 2 else (X @ coef[..., None])[..., 0]


def response(rng: np.random.Generator, family: str, eta: np.ndarray) -> np.ndarray:
    """Draws around a predictor that is centred on 1.5."""
    mean = np.exp(eta)
    chance = mean / (mean + np.exp(1.5))
    draws = {
        "gaussian": lambda: rng.normal(eta),
        "student_t": lambda: eta + rng.standard_t(4, eta.shape),
        "logistic": lambda: rng.logistic(eta),
        "poisson": lambda: rng.poisson(mean),
        "negative_binomial": lambda: rng.negative_binomial(4, 4 / (4 + mean)),
        "zero_inflated_poisson": lambda: rng.poisson(mean) * (rng.random(eta.shape) > 0.25),
        "binomial": lambda: rng.binomial(1, chance),
        "beta": lambda: rng.beta(20 * chance, 20 * (1 - chance)),
        # The default links of these two are 1/μ and 1/μ², which must stay positive.
        "gamma": lambda: rng.gamma(4, 1 / (4 * (eta + 5))),
        "inverse_gaussian": lambda: rng.wald((eta + 5) ** -0.5, 4),
        "tweedie": lambda: rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean)),
    }
    return draws[family.removeprefix("quasi")]().astype(float)


def regression(
    family: str, n: int, p: int, *batch: int, stacked: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = design(rng, *(batch if stacked else ()), n, p)
    return X, response(rng, family, predictor(rng, X, *batch))


def candidates(count: int, n: int) -> np.ndarray:
    return np.random.default_rng(1).standard_normal((count, n))


def table(family: str, n: int, p: int) -> tuple[str, pd.DataFrame]:
    """A formula and its table: `y`, and `x1` onwards for the columns after the intercept."""
    X, y = regression(family, n, p)
    names = [f"x{j}" for j in range(1, p)]
    return f"y ~ {' + '.join(names) or 1}", pd.DataFrame(X[:, 1:], columns=names).assign(y=y)


def decays(count: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = np.linspace(0, 5, n)
    height, rate, base = rng.uniform([1, 0.6, 0], [3, 1.6, 1], (count, 3)).T[..., None]
    return x, rng.normal(height * np.exp(-rate * x) + base, 0.05)


DECAY_START = {"height": 1.0, "rate": 1.0, "base": 0.0}


def decay(x: Any, height: Any, rate: Any, base: Any) -> Any:
    return height * jnp.exp(-rate * x) + base


def logistic(y: Any, mu: Any, scale: Any) -> Any:
    """One row's log-likelihood under logistic errors."""
    z = (y - mu) / scale
    return -z - 2 * jnp.logaddexp(0, -z) - jnp.log(scale)


def logistic_regression(params: dict[str, Any], data: tuple[Any, Any]) -> Any:
    X, y = data
    return logistic(y, X @ params["beta"], jnp.exp(params["log_scale"]))


def logistic_start(p: int) -> dict[str, Any]:
    return {"beta": np.zeros(p), "log_scale": 0.0}
