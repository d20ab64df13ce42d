"""Any log-likelihood of a vector of parameters and a pytree of data."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.numerics.arrays import Array
from jaxlm.numerics.derivatives import FEW_NUMBERS, as_matrix, derivatives
from jaxlm.numerics.mapping import over_problems
from jaxlm.numerics.programs import Program
from jaxlm.objectives.base import Evaluation, Objective, Penalty


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FreeForm(Objective):
    function: Program  # of (coef, data): one value for each row, or their sum
    data: Any
    size: int = field(metadata={"static": True})
    count: Any = None  # how often each row occurs in a resample
    penalty: Penalty | None = None

    gaps = False

    @property
    def width(self) -> int:
        return self.size

    @property
    def length(self) -> int:
        return self.function.shapes.size

    @property
    def work(self) -> int:
        return self.function.work * (1 + self.size) * min(1 + self.size, 4)

    @property
    def has_rows(self) -> bool:
        return self.function.shapes.ndim > 0

    @staticmethod
    def parameters(coef: Any) -> Any:
        """Return one problem's `coef` as the function takes it: a few numbers apart, and more as a vector."""
        return list(coef) if len(coef) <= FEW_NUMBERS else coef

    def evaluate(self, coef: Array) -> Evaluation:
        nobs = np.full(1, self.length, coef.dtype)
        value, score, information = over_problems(_derivatives, self, coef)
        return Evaluation(value, score, information, nobs, nobs, nobs)

    def loglik_rows(self, coef: Array) -> Array:
        return over_problems(_rows, self, coef)

    def row_scores(self, coef: Array) -> Array:
        """Return each row's score: `(problems, rows, p)`."""
        return over_problems(_row_scores, self, coef)


def _rows(model: FreeForm, coef: Any) -> Array:
    rows = jnp.ravel(model.function((model.parameters(coef), model.data)))
    return rows if model.count is None else jnp.where(model.count > 0, model.count * rows, 0)


def _row_scores(model: FreeForm, coef: Array) -> Array:
    return jax.jacfwd(_rows, argnums=1)(model, coef)


def _derivatives(model: FreeForm, coef: Array) -> tuple[Array, Array, Array]:
    def total(at: Any) -> Array:
        return model.function.total((model.parameters(at), model.data), model.count)

    def slope(at: Array) -> tuple[Array, tuple[Array, Array]]:
        # Few parameters go forwards, which a `where` around a NaN cannot upset.
        if model.size <= FEW_NUMBERS or not model.function.reverses:
            value, score = total(at), jax.jacfwd(total)(at)
        else:
            value, score = jax.value_and_grad(total)(at)
        return score, (value, score)

    if model.function.goes_by_pairs(model.size):
        value, slopes, curvatures = derivatives(total, list(coef))
        return value, jnp.stack(slopes), as_matrix(curvatures)
    hessian, (value, score) = jax.jacfwd(slope, has_aux=True)(coef)
    return value, score, -hessian
