"""Factors kept as level codes, so that their dummy columns are never built."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from jaxlm.designs.base import Linear
from jaxlm.designs.dense import Dense
from jaxlm.numerics import conditioning
from jaxlm.numerics.arrays import Array, blocked, concatenated, namespace, totals_by_code
from jaxlm.numerics.batches import diagonals
from jaxlm.numerics.conditioning import Basis, Roles


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dummies:
    """Adjacent columns with at most one non-zero entry in each row. All problems share the codes."""

    codes: Any  # that entry's column; `width` in a row without one
    values: Any  # that entry, or None for 1
    width: int = field(metadata={"static": True})

    def scaled(self, rows: Array) -> Array:
        return rows if self.values is None else rows * self.values

    def predict(self, coef: Array) -> Array:
        xp = namespace(coef, self.codes)
        padded = xp.concatenate([coef, xp.zeros_like(coef[:, :1])], axis=1)
        return self.scaled(padded.take(self.codes[0], axis=1, mode="clip"))

    def score(self, rows: Array) -> Array:
        return totals_by_code(self.scaled(rows), self.codes, self.width + 1)[:, :-1]

    def cells(self, other: "Dummies") -> Array:
        """Return each row's place in the table of both sets of codes."""
        return self.codes * (other.width + 1) + other.codes

    def cross(self, other: "Dummies", weights: Array) -> Array:
        shape = (self.width + 1, other.width + 1)
        table = totals_by_code(self.scaled(other.scaled(weights)), self.cells(other), shape[0] * shape[1])
        return table.reshape(-1, *shape)[:, :-1, :-1]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Coded(Linear):
    """Dense columns and factors. It finds a basis for one problem at a time."""

    dense: Dense
    factors: tuple[Dummies, ...]
    # The model's column for each stored one: first the dense columns, then each factor's.
    positions: tuple[int, ...] = field(metadata={"static": True})

    is_dense = False

    @property
    def width(self) -> int:
        return len(self.positions)

    @cached_property
    def _parts(self) -> list[np.ndarray]:
        """The model's columns in the dense block and in each factor."""
        ends = np.cumsum([self.dense.width, *(factor.width for factor in self.factors)])
        return np.split(np.array(self.positions), ends[:-1])

    @cached_property
    def _order(self) -> np.ndarray:
        """The stored column for each of the model's."""
        return np.argsort(self.positions)

    def predict(self, coef: Array) -> Array:
        first, *rest = self._parts
        picked = (factor.predict(coef[:, part]) for factor, part in zip(self.factors, rest, strict=True))
        return sum(picked, self.dense.predict(coef[:, first]))

    def score(self, rows: Array) -> Array:
        return concatenated([self.dense.score(rows), *(factor.score(rows) for factor in self.factors)])[
            :, self._order
        ]

    def gram(self, weights: Array) -> Array:
        xp, lower = namespace(weights), [[self.dense.gram(weights)]]
        weighted = [self.dense.columns[..., j] * weights for j in range(self.dense.width)]
        for index, factor in enumerate(self.factors):
            own = factor.score(factor.scaled(weights))[..., None]
            with_dense = xp.concatenate(
                [own[..., :0], *(factor.score(w)[..., None] for w in weighted)], axis=-1
            )
            with_earlier = [factor.cross(other, weights) for other in self.factors[:index]]
            lower.append([with_dense, *with_earlier, xp.where(np.eye(factor.width, dtype=bool), own, 0)])
        return blocked(lower)[:, self._order][:, :, self._order]

    def matrix(self, length: int) -> Array:
        blocks = [self.dense.columns]
        for factor in self.factors:
            dummies = factor.codes[..., None] == np.arange(factor.width)
            blocks.append(dummies if factor.values is None else dummies * factor.values[..., None])
        return concatenated(blocks)[..., self._order]

    def explicit(self, length: int) -> "Coded":
        return self

    def quadratic(self, middle: Array, length: int) -> Array:
        xp, (first, *rest) = namespace(middle), self._parts
        total = self.dense.quadratic(middle[:, first][:, :, first], length)
        for index, (factor, part) in enumerate(zip(self.factors, rest, strict=True)):
            total = total + factor.scaled(factor.predict(diagonals(middle)[:, part]))
            for j, column in enumerate(first):
                total = total + 2 * factor.predict(middle[:, part, column]) * self.dense.columns[..., j]
            for other, other_part in zip(self.factors[:index], rest, strict=False):
                table = xp.pad(middle[:, part][:, :, other_part], ((0, 0), (0, 1), (0, 1)))
                cells = table.reshape(len(table), -1)[:, factor.cells(other)[0]]
                total = total + 2 * factor.scaled(other.scaled(cells))
        return total

    def reach(self, length: int) -> Array:
        ones = [np.ones((1, factor.width)) for factor in self.factors]
        return concatenated([self.dense.reach(length), *ones])[:, self._order]

    def basis(
        self, rows: np.ndarray, roles: Roles, precision: float, weights: np.ndarray | None = None
    ) -> Basis:
        """Orthogonalize the dense columns among themselves, and let the Gram matrix show the rank.

        The dummies are built only if a column is neither clearly independent nor exactly aliased.
        """
        first = self._dense_basis(rows, roles)
        working = self.rotated(first.transform, rows.shape[1])
        gram = np.asarray(working.gram(rows * 1.0))[0]
        vectors = conditioning.null_vectors(gram, ~(roles.dropped | roles.fixed | first.aliased)[0])
        sizes = np.sqrt(np.diag(gram))
        if vectors is None or any(
            np.linalg.norm(working.predict(v[None]) * rows) > 1e-10 * np.abs(v) @ sizes
            for v in vectors.T
            if np.abs(v) @ sizes > 0
        ):
            return conditioning.analyse(np.asarray(self.matrix(rows.shape[1])), rows, roles)
        null = first.null[0] + first.transform[0] @ vectors
        aliased = diagonals(null) != 0
        null[:, aliased] = np.linalg.solve(null[aliased][:, aliased].T, null[:, aliased].T).T
        scale = np.linalg.norm(np.linalg.inv(first.transform[0]) * np.maximum(sizes, 1e-300)[:, None], axis=0)
        shares = np.abs(null) * scale[:, None]
        null[(shares < 1e-9 * shares.max(axis=0)) & ~np.eye(len(null), dtype=bool)] = 0
        return Basis(
            self._dense_basis(rows, roles._replace(dropped=roles.dropped | aliased)).transform, null[None]
        )

    def _dense_basis(self, rows: np.ndarray, roles: Roles) -> Basis:
        first, whole = self._parts[0], Basis.unchanged(self.width)
        block = conditioning.analyse(self.dense.columns, rows, roles.of_columns(first))
        for matrix, values in zip(whole, block, strict=True):
            matrix[:, first[:, None], first] = values
        return whole

    def shared_basis(self, rows: np.ndarray, roles: Roles, precision: float) -> Basis:
        return self.basis(rows, roles, precision)

    def rotated(self, transform: np.ndarray, length: int) -> Linear:
        first = self._parts[0]
        if not conditioning.changes_only(transform, first):
            return Dense(self.matrix(length)).rotated(transform, length)
        return replace(self, dense=self.dense.rotated(transform[:, first][:, :, first], length))

    def cleared(self, rows: np.ndarray, columns: np.ndarray) -> "Coded":
        factors = tuple(replace(f, codes=np.where(rows, np.int32(f.width), f.codes)) for f in self.factors)
        return replace(self, dense=self.dense.cleared(rows, columns[:, self._parts[0]]), factors=factors)

    def map_numbers(self, function: Callable[[Any], Any]) -> Self:
        factors = tuple(replace(f, values=jax.tree.map(function, f.values)) for f in self.factors)
        return replace(self, dense=self.dense.map_rows(function), factors=factors)
