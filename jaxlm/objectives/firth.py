"""A regression with Jeffreys' penalty, ½ · log det(expected information)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxlm.numerics import linalg
from jaxlm.objectives.base import Evaluation
from jaxlm.objectives.regression import Regression

_MOST_ENTRIES = 2**24  # of the penalty's tangents held at once


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Firth(Regression):
    def penalty(self, coef: Array) -> Array:
        etas = [jnp.where(self.rows.usable, eta, -1) for eta in self.predictors(coef)]
        information = self.information(self.tangents(coef), self.expected_curvatures(etas))
        present = linalg.diagonal(information) != 0  # aliased and padded columns hold zeros
        return linalg.log_determinant(linalg.restrict(information, present)) / 2

    def evaluate(self, coef: Array, gauss_newton: bool = False) -> Evaluation:
        plain = super().evaluate(coef)
        (value, score), along = jax.linearize(jax.value_and_grad(self.penalty), coef)
        at_once = max(1, _MOST_ENTRIES // (self.rows.count.size * self.width))
        axes = jnp.eye(self.width, dtype=coef.dtype)
        hessian = jax.lax.map(lambda axis: along(axis)[1], axes, batch_size=min(at_once, self.width))
        return plain._replace(
            value=plain.value + value, score=plain.score + score, information=plain.information - hessian
        )

    def reported(self, evaluation: Evaluation, coef: Array) -> Array:
        return super().evaluate(coef).information
