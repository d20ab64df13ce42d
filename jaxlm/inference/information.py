"""Expected information, where a family has one, and the leverages that follow from it."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm.execution.arrays import diagonals
from jaxlm.families import Family, Likelihood
from jaxlm.families.likelihood import Etas, derivatives, precision
from jaxlm.inference import matrices
from jaxlm.inference.refits import reached
from jaxlm.objectives import Regression
from jaxlm.objectives.regression import Curvatures

if TYPE_CHECKING:
    from jaxlm.inference.solution import Solution


def has_linear_score(family: Family, likelihood: Likelihood) -> bool:
    """Whether the first predictor's score is a multiple of y − E[y], as in an exponential family.

    Its expected information is then the observed one at y = E[y].
    """
    if family.linear_score is not None or not likelihood.knows("mean"):
        return bool(family.linear_score)
    y, eta, column = np.meshgrid([0, 0.2, 0.7, 1, 2, 5], [-0.7, 0.35], [0, 1, 6], indexing="ij")
    values = {"y": y, "weights": 1 + 0 * y, "dispersion": 1 + 0 * y} | dict.fromkeys(family.columns, column)
    ratios = np.asarray(_score_ratios(likelihood, *jax.tree.map(np.ravel, (values, eta)))).reshape(len(y), -1)
    ratios = np.where(np.isfinite(ratios), ratios, np.nan)
    low, high = np.fmin.reduce(ratios), np.fmax.reduce(ratios)
    return bool(np.isfinite(low).any() and not (high - low > 1e-8 * np.abs(high)).any())


@jax.jit
def _score_ratios(likelihood: Likelihood, values: dict[str, Array], eta: Array) -> Array:
    likelihood = jax.tree.map(lambda leaf: leaf[0], likelihood)
    etas = [eta] * len(likelihood.links)
    slope = derivatives(lambda at: likelihood.kernel(values, at), etas)[1][0]
    return slope / (values["y"] - likelihood.call("mean", values, etas) * values.get("trials", 1))


def _curvatures(model: Regression, etas: Etas, expected: bool) -> Curvatures:
    """Expected wherever the first predictor is involved. The blocks of further ones stay observed."""
    observed = model.row_terms(etas)[2]
    if not expected or model.likelihood.least_squares:
        return observed
    return observed | {pair: rows for pair, rows in model.expected_curvatures(etas).items() if pair[1] == 0}


def _information(model: Regression, point: Array) -> Array:
    return model.information(model.tangents(point), _curvatures(model, model.predictors(point), True))


def _is_observed(solution: "Solution") -> bool:
    """Whether the fit has already inverted the expected information."""
    return solution.options.family.is_canonical and not solution.data.model.is_curve


def free(solution: "Solution") -> np.ndarray:
    """The working coordinates that were estimated."""
    return diagonals(solution.estimates.inverse) != 0


def bread(solution: "Solution") -> np.ndarray:
    """The inverse of the expected information if there is one, else of the observed."""
    if not solution.has_expected or _is_observed(solution):
        return solution.estimates.inverse
    return matrices.inverse(solution.data.sum(_information), free(solution))


def _working_weights(model: Regression, etas: Etas, expected: bool) -> Array:
    """Return each row's information about its first predictor: the expected one, if that is known."""
    likelihood, values = model.likelihood, model.rows.values()
    if not likelihood.knows("information"):
        return _curvatures(model, etas, expected)[0, 0]
    _, slope = jax.jvp(likelihood.links[0].value, (etas[0],), (jnp.ones_like(etas[0]),))
    weights = precision(values) * likelihood.call("information", values, etas) * slope**2
    return jnp.where(slope**2 == 0, 0, weights)  # ∞ · 0 in a row that is at a limit


def _first_information(model: Regression, point: Array, expected: bool) -> tuple[Array, Array, Array]:
    """Return XᵀWX, and the totals of the positive and of the negative weights."""
    weights = model.rows.counted(_working_weights(model, model.predictors(point), expected))
    positive, negative = jnp.maximum(weights, 0), jnp.maximum(-weights, 0)
    return model.tangents(point)[0].gram(positive), positive.sum(), negative.sum()


def first_inverse(solution: "Solution") -> np.ndarray:
    """Return (XᵀWX)⁻¹ of the first predictor, with the others taken as known."""
    if _is_observed(solution):
        return solution.estimates.inverse
    information, positive, negative = solution.data.sum(_first_information, expected=solution.has_expected)
    sound = ~solution.on_edge  # a row on the edge has an infinite weight
    is_hat = ~(negative > 1e-8 * positive)
    if (sound & reached(solution.estimates) & ~is_hat).any():
        raise ValueError(
            f"For leverages, the family {solution.options.family.name} needs with_(information=...), "
            "since the observed information of some rows is negative."
        )
    inverse = matrices.inverse(information, free(solution)[:, solution.slices[0]])
    return np.where((sound & is_hat)[:, None, None], inverse, np.nan)


def variances(model: Regression, point: Array, inverse: Array | np.ndarray) -> Array:
    """Return the variance of each row's first predictor at a dispersion of 1, given `first_inverse`."""
    return model.tangents(point)[0].quadratic(jnp.asarray(inverse), model.rows.count)


def leverages(model: Regression, point: Array, inverse: Array | np.ndarray, expected: bool) -> Array:
    """Return the leverage of one copy of each row, given `first_inverse`."""
    weights = _working_weights(model, model.predictors(point), expected)
    hat = jnp.maximum(weights * variances(model, point, inverse), 0)
    return jnp.where(jnp.abs(hat - 1) < 1e-11, 1, hat)  # so that 1 − h is never mere rounding
