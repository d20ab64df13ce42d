"""Any log-likelihood of a vector of parameters and a pytree of data."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.numerics.arrays import Array
from jaxlm.numerics.derivatives import FEW_NUMBERS, as_matrix, derivatives
from jaxlm.numerics.lengths import AnyLength
from jaxlm.numerics.mapping import over_problems
from jaxlm.numerics.programs import Program
from jaxlm.objectives.base import Evaluation, Objective, Penalty


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FreeForm(Objective):
    function: Program  # of (coef, data): one value for each row, or their sum
    data: Any
    size: int = field(metadata={"static": True})
    count: Any = None  # how often each row occurs in a resample; 0 for padding
    penalty: Penalty | None = None
    labels: Any = None  # each row's cluster or time
    has_extra: bool = field(default=False, metadata={"static": True})  # a term that the rows share out
    # For a table of groups: which arrays of `data` have its rows, and until it is cut, their programs.
    by_row: tuple[bool, ...] = field(default=(), metadata={"static": True})
    programs: AnyLength | None = None

    gaps = False

    @property
    def width(self) -> int:
        return self.size

    @property
    def length(self) -> int:
        return self.arrays()[0].shape[1] if self.by_row else self.function.shapes.size

    @property
    def work(self) -> int:
        once = self.function.work if self.programs is None else self.programs.work(self.length)
        return once * (1 + self.size) * min(1 + self.size, 4)

    @property
    def has_rows(self) -> bool:
        return self.function.shapes.ndim > 0

    @property
    def couples_rows(self) -> bool:
        return self.programs is not None and self.programs.couples_rows

    def require_rows(self, purpose: str) -> None:
        """Refuse a `purpose` that takes the rows' values for all of the likelihood, if they are not."""
        if self.has_extra:
            raise ValueError(
                f"{purpose}, the log-likelihood must not return (rows, extra): the rows do not show how "
                "the extra term varies from sample to sample. Use the default covariance, or a profile."
            )
        if not self.has_rows or (self.programs is not None and not self.programs.has_a_value_for_each_row):
            other = " of by=" if self.has_rows else ", not their sum"
            raise ValueError(f"{purpose}, the log-likelihood must return one value for each row{other}.")

    @staticmethod
    def parameters(coef: Any) -> Any:
        """Return one problem's `coef` as the function takes it: a few numbers apart, and more as a vector."""
        return list(coef) if len(coef) <= FEW_NUMBERS else coef

    def evaluate(self, coef: Array) -> Evaluation:
        nobs = np.full(1, self.function.shapes.size, coef.dtype)
        if self.count is not None:
            nobs = self.count.sum(axis=1, dtype=coef.dtype)
        value, score, information = over_problems(_derivatives, self, coef)
        return Evaluation(value, score, information, nobs, nobs, nobs)

    def loglik_rows(self, coef: Array) -> Array:
        return over_problems(_rows, self, coef)

    def row_scores(self, coef: Array) -> Array:
        """Return each row's score: `(problems, rows, p)`."""
        return over_problems(_row_scores, self, coef)

    def keeping(self, rows: np.ndarray) -> Self:
        # Only coupled rows have no counts, and they are never padded.
        return self if self.count is None else replace(self, count=self.count * rows)

    def arrays(self) -> list[Any]:
        given = [*compress(self.data, self.by_row), self.count, self.labels] if self.by_row else []
        return [array for array in given if array is not None]

    def map_rows(self, function: Callable[[Any], Any]) -> Self:
        if not self.by_row:
            return self
        data = [function(a) if has_rows else a for a, has_rows in zip(self.data, self.by_row, strict=True)]
        count, labels = (None if a is None else function(a) for a in (self.count, self.labels))
        mapped = replace(self, data=data, count=count, labels=labels)
        if self.programs is None or mapped.length == self.length:
            return mapped
        return replace(mapped, function=self.programs.at(mapped.length), programs=None)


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
