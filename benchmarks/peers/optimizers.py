"""General optimizers on a likelihood or a curve of the user's."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..data import DECAY_START
from ..workload import Answer, Call
from .irls import compiled


def logistic_rows(params: Any, X: Any, y: Any, xp: Any = np) -> Any:
    """Logistic errors: the coefficients, then the log of the scale."""
    z = (y - X @ params[:-1]) * xp.exp(-params[-1])
    return -z - 2 * xp.logaddexp(0, -z) - params[-1]


def optimistix(X: np.ndarray, Y: np.ndarray) -> Call:
    import optimistix as optx

    def loss(params: jax.Array, data: tuple) -> jax.Array:
        return -logistic_rows(params, *data, xp=jnp).sum()

    def fit(X: jax.Array, y: jax.Array) -> Answer:
        start = jnp.zeros(X.shape[1] + 1)
        best = optx.minimise(loss, optx.BFGS(1e-8, 1e-8), start, args=(X, y), throw=False).value
        return Answer(best, jnp.sqrt(jnp.diag(jnp.linalg.inv(jax.hessian(loss)(best, (X, y))))))

    return compiled(jax.vmap(fit, (None, 0)), X, Y)


def iminuit(X: np.ndarray, Y: np.ndarray) -> Call:
    from iminuit import Minuit

    def fit(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        minuit = Minuit(lambda params: -logistic_rows(params, X, y).sum(), np.zeros(X.shape[1] + 1))
        minuit.errordef, minuit.strategy = Minuit.LIKELIHOOD, 0  # the fast strategy, as Hesse follows
        minuit.migrad().hesse()
        return np.array(minuit.values), np.array(minuit.errors)

    return lambda: Answer(*np.stack([fit(y) for y in Y], 1))


def curve_fit(x: np.ndarray, Y: np.ndarray) -> Call:
    from scipy import optimize

    def decay(x: np.ndarray, height: float, rate: float, base: float) -> np.ndarray:
        return height * np.exp(-rate * x) + base

    def jacobian(x: np.ndarray, height: float, rate: float, base: float) -> np.ndarray:
        shape = np.exp(-rate * x)
        return np.array([shape, -height * x * shape, np.ones_like(x)]).T

    def fit(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        coef, cov = optimize.curve_fit(
            decay, x, y, list(DECAY_START.values()), jac=jacobian, check_finite=False
        )
        return coef, np.sqrt(np.diag(cov))

    return lambda: Answer(*np.stack([fit(y) for y in Y], 1))
