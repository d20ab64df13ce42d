"""Expected information, where a family has one, and the leverages that follow from it."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm.execution.arrays import diagonals
from jaxlm.families import Family, Likelihood
from jaxlm.families.likelihood import Etas, derivatives
from jaxlm.inference import matrices
from jaxlm.objectives import Regression
from jaxlm.objectives.regression import Curvatures

if TYPE_CHECKING:
    from jaxlm.inference.solution import Solution

_NOT_LINEAR = ("student_t", "beta", "zero_inflated_poisson")
_CANONICAL = {
    "gaussian": "identity",
    "poisson": "log",
    "quasipoisson": "log",
    "binomial": "logit",
    "quasibinomial": "logit",
    "gamma": "inverse",
    "inverse_gaussian": "inverse_squared",
}


def has_linear_score(family: Family, likelihood: Likelihood) -> bool:
    """Whether the first predictor's score is a multiple of y − E[y], as in an exponential family.

    Its expected information is then the observed one at y = E[y].
    """
    if family.builtin or not likelihood.knows("mean"):
        return family.builtin and family.name not in _NOT_LINEAR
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


def _information(model: Regression, point: Array, expected: bool) -> Array:
    return model.information(model.tangents(point), _curvatures(model, model.predictors(point), expected))


def _is_observed(solution: "Solution") -> bool:
    """Whether the fit has already inverted the information that `_information` would give."""
    family = solution.options.family
    canonical = family.builtin and [_CANONICAL.get(family.name)] == [
        one.name for one in family.links.values()
    ]
    return canonical and not solution.data.model.is_curve


def free(solution: "Solution") -> np.ndarray:
    """The working coordinates that were estimated."""
    return diagonals(solution.estimates.inverse) != 0


def bread(solution: "Solution") -> np.ndarray:
    """The inverse of the expected information if there is one, else of the observed."""
    if not solution.has_expected or _is_observed(solution):
        return solution.estimates.inverse
    return matrices.inverse(solution.data.sum(_information, expected=True), free(solution))


def first_inverse(solution: "Solution") -> np.ndarray:
    """(XᵀWX)⁻¹ of the first predictor, with the others taken as known."""
    if _is_observed(solution):
        return solution.estimates.inverse
    first, information = solution.slices[0], solution.data.sum(_information, expected=solution.has_expected)
    return matrices.inverse(information[:, first, first], free(solution)[:, first])


def leverages(model: Regression, point: Array, inverse: Any, expected: bool) -> Array:
    """Of one copy of each row, given `first_inverse`."""
    weights = _curvatures(model, model.predictors(point), expected)[0, 0]
    found = weights * model.tangents(point)[0].quadratic(inverse, model.rows.count)
    return jnp.where(jnp.abs(found - 1) < 1e-11, 1, found)  # so that 1 − h is never mere rounding
