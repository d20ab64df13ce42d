"""General optimizers on a likelihood or a curve of the user's."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .. import data
from ..workload import Answer, Call


def logistic_rows(params: Any, X: Any, y: Any, xp: Any = np) -> Any:
    """Logistic errors: the coefficients, then the log of the scale."""
    z = (y - X @ params[:-1]) * xp.exp(-params[-1])
    return -z - 2 * xp.logaddexp(0, -z) - params[-1]


@cache
def _bfgs() -> Callable[..., Answer]:
    import jax
    import jax.numpy as jnp
    import optimistix as optx

    def loss(params: jax.Array, rows: tuple) -> jax.Array:
        return -logistic_rows(params, *rows, xp=jnp).sum()

    def fit(X: jax.Array, y: jax.Array) -> Answer:
        start = jnp.zeros(X.shape[1] + 1)
        best = optx.minimise(loss, optx.BFGS(1e-8, 1e-8), start, args=(X, y), throw=False).value
        return Answer(best, jnp.sqrt(jnp.diag(jnp.linalg.inv(jax.hessian(loss)(best, (X, y))))))

    return jax.vmap(fit, (None, 0))


def optimistix(X: np.ndarray, Y: np.ndarray) -> Call:
    from .irls import compiled

    return compiled(_bfgs(), X, Y)


def iminuit(X: np.ndarray, Y: np.ndarray) -> Call:
    from iminuit import Minuit

    def fit(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        minuit = Minuit(lambda params: -logistic_rows(params, X, y).sum(), np.zeros(X.shape[1] + 1))
        minuit.errordef, minuit.strategy = Minuit.LIKELIHOOD, 0  # the fast strategy, as Hesse follows
        minuit.migrad().hesse()
        return np.array(minuit.values), np.array(minuit.errors)

    return lambda: Answer(*np.stack([fit(y) for y in Y], 1))


def peaks(*samples: np.ndarray) -> Call:
    """Migrad, Hesse and Minos on `data.peak`, as `ours.peaks` does."""
    from iminuit import Minuit

    def fit(x: np.ndarray) -> Answer:
        start = data.PEAK_START
        minuit = Minuit(lambda params: -np.log(data.peak(x, *params)).sum(), [*start.values()], name=start)
        minuit.errordef = Minuit.LIKELIHOOD
        for name, bounds in data.PEAK_BOUNDS.items():
            minuit.limits[name] = bounds
        str(minuit.migrad().hesse().minos(cl=0.95))
        coef = np.array(minuit.values)
        limits = coef[:, None] + [(error.lower, error.upper) for error in minuit.merrors.values()]
        return Answer(coef, np.array(minuit.errors), np.r_[limits.ravel(), data.peak(data.PEAK_GRID, *coef)])

    return lambda: Answer(*map(np.concatenate, zip(*map(fit, samples), strict=True)))


def curve_fit(x: np.ndarray, Y: np.ndarray) -> Call:
    from scipy import optimize

    def decay(x: np.ndarray, height: float, rate: float, base: float) -> np.ndarray:
        return height * np.exp(-rate * x) + base

    def jacobian(x: np.ndarray, height: float, rate: float, base: float) -> np.ndarray:
        shape = np.exp(-rate * x)
        return np.array([shape, -height * x * shape, np.ones_like(x)]).T

    def fit(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        coef, cov = optimize.curve_fit(
            decay, x, y, list(data.DECAY_START.values()), jac=jacobian, check_finite=False
        )
        return coef, np.sqrt(np.diag(cov))

    return lambda: Answer(*np.stack([fit(y) for y in Y], 1))
