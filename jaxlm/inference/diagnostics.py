"""Fitted values, residuals and influence, as R defines them: NaN where a row is left out."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.families.likelihood import Etas, Likelihood, Values, observed, precision
from jaxlm.inference import information, simulation
from jaxlm.inference.data import Data
from jaxlm.inference.solution import Solution
from jaxlm.numerics.arrays import Array, namespace
from jaxlm.objectives import Regression

_FAR = 4.0  # a normal score above which a probability so near 1 begins to lose digits
_RESIDUALS = {
    "response": ("mean",),
    "pearson": ("mean", "variance"),
    "deviance": ("mean", "saturated"),
    "studentized": ("mean", "saturated"),
    "quantile": ("cdf",),
}


def _residual(likelihood: Likelihood, values: Values, etas: Etas, kind: str) -> jax.Array:
    mean = likelihood.call("mean", values, etas)
    gap = observed(values) - mean
    if kind == "pearson":
        variance = likelihood.call("variance", values, etas)
        scaled = jnp.where(gap == 0, 0, gap * jnp.sqrt(precision(values) / variance))  # 0 / 0 at a limit
        return jnp.where(jnp.isinf(variance), jnp.nan, scaled)
    if kind == "deviance":
        return jnp.where(gap < 0, -1, 1) * jnp.sqrt(jnp.maximum(likelihood.deviance(values, etas), 0))
    return mean if kind == "fitted" else gap


def _plain(model: Regression, point: Array, started: Array, kind: str) -> Array:
    residuals = model.per_row(_residual, model.predictors(point), kind=kind)
    return namespace(point).where(model.rows.usable & started[:, None], residuals, np.nan)


def _influence(
    model: Regression,
    point: Array,
    started: Array,
    hat: information.Hat,
    given: Any,
    kind: str,
    expected: bool,
) -> Array:
    xp = namespace(point)
    h = xp.where(
        model.rows.usable & started[:, None], information.leverages(model, point, hat, expected), np.nan
    )
    if kind == "leverage":
        return h
    # In an exponential family this is h times the squared Pearson residual. In any other, it is the
    # score that moves the estimates: an outlier of Student's t has a large residual and little pull.
    score = model.row_terms(model.predictors(point))[1][0]
    pull, rest = score**2 * information.variances(model, point, hat.inverse), xp.where(h < 1, 1 - h, np.nan)
    if kind == "cook":
        return pull / rest**2 / given[:, None]
    deviance, (total, shrinks, df) = _plain(model, point, started, "deviance"), (a[:, None] for a in given)
    dispersion = (total - shrinks * deviance**2 / rest) / df  # without this row, if it is estimated
    return xp.copysign(xp.sqrt((deviance**2 + pull / rest) / dispersion), deviance)


def rows_of(solution: Solution, what: str, *hooks: str) -> Data:
    """Return the data, if it can give `what` for each row."""
    solution.require(what, *hooks)
    data = solution.data
    if data.context.redrawn and (data.batch.groups or data.context.whitening):
        raise ValueError(f"The resamples of a fit with by= or error_cov, and a profile by=, have no {what}.")
    return data


def _with_leverage(solution: Solution, data: Data, kind: str, given: Any = None) -> np.ndarray:
    return data.rows(
        _influence,
        solution.started,
        information.hat_of(solution),
        given,
        kind=kind,
        expected=solution.has_expected,
    )


def fitted(solution: Solution) -> np.ndarray:
    """Return each row's mean: `(problems, rows)`."""
    return rows_of(solution, "fitted values", "mean").original.rows(_plain, solution.started, kind="fitted")


def leverage(solution: Solution) -> np.ndarray:
    """Return the diagonal of the first predictor's hat matrix: `(problems, rows)`."""
    return _with_leverage(solution, rows_of(solution, "leverages"), "leverage")


def cooks_distance(solution: Solution) -> np.ndarray:
    """Return each row's influence on the first predictor's coefficients: `(problems, rows)`."""
    data = rows_of(solution, "Cook's distances")
    return _with_leverage(solution, data, "cook", solution.dispersion * solution.rank)


def residuals(solution: Solution, kind: str, rng: np.random.Generator) -> np.ndarray:
    """Return residuals `(problems, rows)`. Only the quantile ones draw from `rng`."""
    if not isinstance(kind, str) or kind not in _RESIDUALS:
        raise ValueError(f"The kinds of residuals are {', '.join(_RESIDUALS)}, not {kind!r}.")
    data = rows_of(solution, f"{kind} residuals", *_RESIDUALS[kind])
    if kind == "quantile":
        return _quantile(solution, rng)
    if kind != "studentized":
        return (data.original if kind == "response" else data).rows(_plain, solution.started, kind=kind)
    one = np.ones(1)
    given = (solution.dispersion, 0 * one, one)
    if isinstance(solution.options.dispersion, str):
        given = (solution.deviance, one, np.where(solution.df_resid > 1, solution.df_resid - 1, np.nan))
    return _with_leverage(solution, data, kind, given)


def _normal(model: Regression, point: Array, started: Array, dispersion: Array) -> Array:
    return _plain(model, point, started, "pearson") / dispersion[:, None] ** 0.5


def _quantile(solution: Solution, rng: np.random.Generator) -> np.ndarray:
    """Return Dunn and Smyth's residuals. Where the cdf jumps at y, a uniform draw picks a point."""
    from scipy.special import ndtri

    family = solution.options.family
    if family.is_normal:  # exact beyond where Φ rounds to 1
        return solution.data.rows(_normal, solution.started, solution.dispersion)
    values, usable = simulation.arguments(solution, "cdf", "sf", "step")
    above = values["y"]
    below = np.nextafter(above, -np.inf)
    if family.step is not None:  # rounding must not put a rate on the wrong side of its jump
        step = family.call("step", values)
        below, above = ((np.round(above / step) + side) * step for side in (-0.5, 0.5))
    place = rng.random(len(above))

    def within_jump(hook: str, rows: np.ndarray | slice) -> np.ndarray:
        given = {name: column[rows] for name, column in values.items()}
        before, after = (family.call(hook, given | {"y": y[rows]}) for y in (below, above))
        return before + (after - before) * place[rows]

    scores = ndtri(within_jump("cdf", slice(None)))
    if family.sf is not None and (far := scores > _FAR).any():
        scores[far] = -ndtri(within_jump("sf", far))
    residuals = np.full(usable.shape, np.nan)
    residuals[usable] = scores
    return residuals


def simulate(solution: Solution, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Draw new responses `(draws, problems, rows)`, which are correlated as `error_cov` says."""
    whitening = rows_of(solution, "simulation", "sample").context.whitening
    if whitening is None:
        return simulation.responses(solution, draws, rng)
    mean, root = fitted(solution), np.linalg.cholesky(whitening.error_cov[:])
    errors = rng.standard_normal((len(mean), draws, mean.shape[1])) @ root.mT
    return mean + errors.swapaxes(0, 1) * np.sqrt(solution.dispersion)[:, None]
