"""What every design offers. Arrays in a design have rows as their first axis after the batch's."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array


class Design(ABC):
    """A map from coefficients to one predictor."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of coefficients."""

    @abstractmethod
    def predict(self, coef: Array) -> Array:
        """η, for each row or as one scalar for all."""

    @abstractmethod
    def tangent(self, coef: Array, usable: Array) -> "Linear":
        """The derivative of η at `coef`, finite in every row."""

    def for_batch(self) -> "Design":
        """The same design, prepared for many problems at once. Its arrays still have a batch axis."""
        return self

    def arrays(self) -> list[Any]:
        """The per-row arrays."""
        return jax.tree.leaves(self)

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

    def tangent(self, coef: Array, usable: Array) -> "Linear":
        return self

    @abstractmethod
    def score(self, rows: Array) -> Array:
        """Xᵀ · rows."""

    @abstractmethod
    def gram(self, weights: Array) -> Array:
        """Xᵀ · diag(weights) · X."""

    @abstractmethod
    def matrix(self, like: Any) -> Any:
        """X itself, in the array library of the per-row array `like`, whose leading axes it may lack."""

    def quadratic(self, middle: Array, like: Array) -> Array:
        """xᵀ · middle · x for each row x."""
        matrix = self.matrix(like)
        return jnp.sum(matrix @ middle * matrix, axis=-1)

    def reach(self, like: Array) -> Array:
        """The largest magnitude in each column."""
        return jnp.abs(self.matrix(like)).max(axis=0)


def cross(left: Linear, right: Linear, weights: Array) -> Array:
    """Lᵀ · diag(weights) · R, from one score for each column of the narrower design."""
    if left.width < right.width:
        return cross(right, left, weights).T
    columns = right.matrix(weights) * weights[:, None]
    if right.width == 1:
        return left.score(columns[:, 0])[:, None]
    return jax.vmap(left.score, 1, 1)(columns)
