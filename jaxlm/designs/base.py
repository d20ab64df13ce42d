"""What every design offers.

Designs are pytrees of batched arrays, whose second axis is the rows. Coefficients are `(problems, p)`, and
values for each row `(problems, rows)`. Products take NumPy's arrays or JAX's. The rest is for the host.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import numpy as np

from jaxlm.numerics.arrays import Array, finite, namespace, stacked_map
from jaxlm.numerics.conditioning import Basis, Roles


class Design(ABC):
    """A map from coefficients to one predictor."""

    is_linear: ClassVar[bool] = False
    is_constant: ClassVar[bool] = False  # whether it is an intercept alone
    is_cheap: ClassVar[bool] = False  # whether computing η again costs less than storing it

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of coefficients."""

    @property
    def work(self) -> int:
        """The number of entries that `predict` computes for one problem, outside matrix products."""
        return 0

    @property
    def couples_rows(self) -> bool:
        """Whether it holds a table of groups, in which a row's η may depend on the group's other rows."""
        return False

    @abstractmethod
    def predict(self, coef: Array) -> Array:
        """Return η: `(problems, rows)`, or `(problems, 1)` if it is the same in all rows."""

    @abstractmethod
    def tangent(self, coef: Array, usable: Array) -> "Linear":
        """Return the derivative of η at `coef`, which is finite in every row."""

    def bend(self, coef: Array, slopes: Array, usable: Array) -> Array | None:
        """Return Σ slopeᵢ · ∇²ηᵢ, the part of the Hessian that Gauss-Newton leaves out, if there is one."""
        return None

    def with_bend(self, wanted: bool) -> "Design":
        """Return the same design, for the exact Hessian or for Gauss-Newton's."""
        return self

    def for_batch(self) -> "Design":
        """Return the same design, prepared for the products of many problems at once."""
        return self

    def cleaned(self) -> Self:
        """Return a design whose products are finite wherever the rows with a missing value have no weight."""
        return self.map_numbers(finite)

    def common(self) -> "Design":
        """Return the leading columns, if only the others differ between problems. Else return them all."""
        return self

    def arrays(self) -> list[Any]:
        """Return the per-row arrays."""
        return jax.tree_util.tree_leaves(self)

    def map_rows(self, function: Callable[[Any], Any]) -> Self:
        """Apply `function` to every per-row array."""
        return jax.tree.map(function, self)

    def map_numbers(self, function: Callable[[Any], Any]) -> Self:
        """Apply `function` to every per-row array but those of level codes."""
        return self.map_rows(function)

    def flattened(self, flatten: Callable[[Any, int], Any]) -> Self:
        """Give each array its batch axis by `flatten(array, the number of its own axes)`."""
        return jax.tree.map(
            lambda part: part.flattened(flatten) if isinstance(part, Design) else flatten(part, 1),
            self,
            is_leaf=lambda part: isinstance(part, Design) and part is not self,
        )


class Linear(Design):
    """η = X · coef."""

    is_linear = True
    is_dense: ClassVar[bool] = True  # whether X is about as large as what is stored, and so cheap to build

    def tangent(self, coef: Array, usable: Array) -> "Linear":
        return self

    @abstractmethod
    def score(self, rows: Array) -> Array:
        """Return Xᵀ · rows: `(problems, p)`."""

    @abstractmethod
    def gram(self, weights: Array) -> Array:
        """Return Xᵀ · diag(weights) · X: `(problems, p, p)`."""

    @abstractmethod
    def matrix(self, length: int) -> Array:
        """Return X itself: `(problems, length, p)`."""

    @abstractmethod
    def explicit(self, length: int) -> "Linear":
        """Return the same X in a form that can take coordinates of its own in each problem."""

    def quadratic(self, middle: Array, length: int) -> Array:
        """Return xᵀ · middle · x for each row x."""
        matrix = self.matrix(length)
        return (matrix @ middle * matrix).sum(axis=-1)

    def reach(self, length: int) -> Array:
        """Return the largest magnitude in each column: `(problems, p)`."""
        matrix = self.matrix(length)
        return namespace(matrix).abs(matrix).max(axis=1)

    def basis(
        self, rows: np.ndarray, roles: Roles, precision: float, weights: np.ndarray | None = None
    ) -> Basis:
        """Return each problem's aliased columns on its `rows`, and coordinates orthogonal under `weights`.

        `precision` is that of the numbers in X, as they were given.
        """
        return self.explicit(rows.shape[1]).basis(rows, roles, precision, weights)

    def shared_basis(self, rows: np.ndarray, roles: Roles, precision: float) -> Basis:
        """Return one basis for all problems, which changes only the shared columns that need it."""
        return Basis.unchanged(self.width)

    def rotated(self, transform: np.ndarray, length: int) -> "Linear":
        """Return the design X · transform."""
        return self.explicit(length).rotated(transform, length)

    def cleared(self, rows: np.ndarray, columns: np.ndarray) -> "Linear":
        """Return the design with zeros in these rows, and in those of these columns that it stores."""
        return self.explicit(rows.shape[1]).cleared(rows, columns)


def cross(left: Linear, right: Linear, weights: Array) -> Array:
    """Return Lᵀ · diag(weights) · R, from one score for each column of the narrower design."""
    if left.width < right.width:
        return cross(right, left, weights).mT
    if right.is_constant:
        return left.score(weights)[..., None]
    xp = namespace(weights)
    columns = xp.moveaxis(right.matrix(weights.shape[1]), -1, 0)
    return xp.moveaxis(stacked_map(lambda column: left.score(column * weights), columns), 0, -1)
