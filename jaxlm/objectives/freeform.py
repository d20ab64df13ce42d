"""Any log-likelihood of a vector of parameters and a pytree of data."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlm.numerics.programs import Program
from jaxlm.objectives.base import Evaluation, Objective


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FreeForm(Objective):
    function: Program  # of (coef, data): one value for each row, or their sum
    data: Any
    size: int = field(metadata={"static": True})

    @property
    def width(self) -> int:
        return self.size

    @property
    def has_rows(self) -> bool:
        return self.function.shapes.ndim > 0

    def loglik_rows(self, coef: Array) -> Array:
        return self.function((coef, self.data))

    def evaluate(self, coef: Array) -> Evaluation:
        def total(at: Array) -> Array:
            return self.loglik_rows(at).sum()

        def slope(at: Array) -> tuple[Array, tuple[Array, Array]]:
            # Few parameters go forwards, which a `where` around a NaN or a `while_loop` cannot upset.
            value, score = (
                (total(at), jax.jacfwd(total)(at)) if self.size <= 4 else jax.value_and_grad(total)(at)
            )
            return score, (value, score)

        hessian, (value, score) = jax.jacfwd(slope, has_aux=True)(coef)
        nobs = jnp.asarray(self.function.shapes.size, coef.dtype)
        return Evaluation(value, score, -hessian, nobs, nobs, nobs)
