"""The penalties."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from jaxlm.families.likelihood import Likelihood, Values
from jaxlm.numerics import linalg
from jaxlm.numerics.arrays import Array, namespace, stacked_map
from jaxlm.numerics.batches import apply, diagonals
from jaxlm.numerics.derivatives import derivatives
from jaxlm.objectives.base import Penalty, Total
from jaxlm.objectives.regression import Regression

_MOST_ENTRIES = 2**23  # of the information's derivatives that are held at once


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Quadratic(Penalty):
    """−½ · coefᵀ · matrix · coef, as in ridge regression."""

    matrix: Array  # (problems, p, p)

    def terms(self, coef: Array, total: Total) -> tuple[Array, Array, Array]:
        pull = apply(self.matrix, coef)
        return -(coef * pull).sum(axis=1) / 2, -pull, self.matrix

    def rotated(self, transform: Array) -> "Quadratic":
        return Quadratic(transform.mT @ self.matrix @ transform)

    def determines(self) -> np.ndarray:
        return diagonals(self.matrix) > 0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sum(Penalty):
    """Two penalties as one. The curvature of both counts in the covariance."""

    first: Penalty
    second: Penalty

    def terms(self, coef: Array, total: Total) -> tuple[Array, Array, Array]:
        return jax.tree.map(operator.add, self.first.terms(coef, total), self.second.terms(coef, total))

    def rotated(self, transform: Array) -> "Sum":
        return Sum(self.first.rotated(transform), self.second.rotated(transform))

    def determines(self) -> np.ndarray:
        return self.first.determines() | self.second.determines()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Jeffreys(Penalty):
    """½ · log det(I), where I = XᵀWX is the expected information. This is Firth's penalty.

    It has the same form in any coordinates but for a constant, so it is taken in the model's own.
    """

    constant: Array  # (problems,)

    in_covariance = False

    def terms(self, coef: Array, total: Total) -> tuple[Array, Array, Array]:
        xp, (problems, width) = namespace(coef), coef.shape
        information = total(_information, coef).T
        present = linalg.diagonal(information) != 0  # aliased columns hold zeros
        root, pivots = linalg.inverse_root(linalg.restrict(information, present))
        inverse, axes = linalg.inverse(information, present).T, xp.moveaxis(root, -1, 0)
        score, curvature = total(_leverage_terms, coef, inverse)
        # The rest of the curvature is ½ tr(I⁻¹ ∂ⱼI I⁻¹ ∂ₖI), which is a sum over the axes of the root.
        step = max(1, _MOST_ENTRIES // (problems * width**2))
        for first in range(0, width, step):
            changes = total(_changes, coef, axes[:, first : first + step])
            curvature = curvature + (changes @ inverse[:, None] @ changes).sum(axis=1) / 2
        return xp.log(pivots).sum(axis=0) / 2 + self.constant, score, curvature

    def rotated(self, transform: Array) -> "Jeffreys":
        cleared = np.eye(transform.shape[-1], dtype=transform.dtype) * ~transform.any(axis=1, keepdims=True)
        return Jeffreys(self.constant - namespace(transform).linalg.slogdet(transform + cleared)[1])


def _weight(likelihood: Likelihood, values: Values, etas: list[jax.Array]) -> list[jax.Array]:
    """Return one row's expected information, its slope in η, and minus its second derivative."""

    def expected(at: Sequence[jax.Array]) -> jax.Array:
        return likelihood.expected_curvatures(values, at)[0, 0]

    weight, (slope,), curvatures = derivatives(expected, etas)
    return [weight, slope, curvatures[0, 0]]


def _weights(model: Regression, coef: Array) -> list[Array]:
    return [*map(model.rows.counted, model.per_row(_weight, model.predictors(coef)))]


def _information(model: Regression, coef: Array) -> Array:
    return model.tangents(coef)[0].gram(_weights(model, coef)[0])


def _leverage_terms(model: Regression, coef: Array, inverse: Array) -> tuple[Array, Array]:
    (design,), (_, slope, curvature) = model.tangents(coef), _weights(model, coef)
    half = design.quadratic(inverse, model.length) / 2
    return design.score(half * slope), design.gram(half * curvature)


def _changes(model: Regression, coef: Array, axes: Array) -> Array:
    """Return the information's derivative along each of `axes`: `(problems, axes, p, p)`."""
    (design,), slope = model.tangents(coef), _weights(model, coef)[1]
    changes = stacked_map(lambda axis: design.gram(slope * design.predict(axis)), axes.swapaxes(0, 1))
    return changes.swapaxes(0, 1)
