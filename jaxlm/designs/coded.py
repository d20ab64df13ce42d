"""Factors kept as level codes, so that their dummy columns are never built."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm.designs.base import Linear
from jaxlm.designs.dense import Dense


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Term:
    """Adjacent columns with at most one non-zero entry in each row."""

    codes: Any  # that entry's column; `width` in a row without one
    values: Any  # that entry, or None for 1
    width: int = field(metadata={"static": True})

    def scaled(self, rows: Array) -> Array:
        if self.values is None:
            return rows
        return rows * self.values.reshape(-1, *[1] * (rows.ndim - 1))

    def pick(self, table: Array) -> Array:
        """X · table."""
        padded = jnp.concatenate([table, jnp.zeros_like(table[:1])])
        return self.scaled(padded.at[self.codes].get(mode="promise_in_bounds", wrap_negative_indices=False))

    def totals(self, rows: Array) -> Array:
        """Xᵀ · rows."""
        return _add_up(self.scaled(rows), self.codes, self.width + 1)[:-1]

    def cross(self, other: "Term", weights: Array) -> Array:
        shape = (self.width + 1, other.width + 1)
        cells = _add_up(
            self.scaled(other.scaled(weights)), self.codes * shape[1] + other.codes, np.prod(shape)
        )
        return cells.reshape(shape)[:-1, :-1]


def _add_up(rows: Array, codes: Array, size: Any) -> Array:
    totals = jnp.zeros((size, *rows.shape[1:]), rows.dtype)
    return totals.at[codes].add(rows, mode="promise_in_bounds", wrap_negative_indices=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Coded(Linear):
    dense: Dense
    terms: tuple[Term, ...]
    # The model's column for each stored one: first the dense columns, then each term's.
    positions: tuple[int, ...] = field(metadata={"static": True})

    @property
    def width(self) -> int:
        return len(self.positions)

    @property
    def parts(self) -> list[np.ndarray]:
        """The model's columns in the dense block and in each term."""
        ends = np.cumsum([self.dense.width, *(term.width for term in self.terms)])
        return np.split(np.array(self.positions), ends[:-1])

    def predict(self, coef: Array) -> Array:
        first, *rest = self.parts
        picked = (term.pick(coef[part]) for term, part in zip(self.terms, rest, strict=True))
        return sum(picked, self.dense.predict(coef[first]))

    def score(self, rows: Array) -> Array:
        stored = jnp.concatenate([self.dense.score(rows), *(term.totals(rows) for term in self.terms)])
        return stored[np.argsort(self.positions)]

    def gram(self, weights: Array) -> Array:
        weighted = self.dense.columns * weights[:, None]
        lower = [[self.dense.gram(weights)]]
        for index, term in enumerate(self.terms):
            earlier = [term.cross(other, weights) for other in self.terms[:index]]
            lower.append([term.totals(weighted), *earlier, jnp.diag(term.totals(term.scaled(weights)))])
        blocks = [[*row, *(below[i].T for below in lower[i + 1 :])] for i, row in enumerate(lower)]
        order = np.argsort(self.positions)
        return jnp.block(blocks)[order][:, order]

    def matrix(self, like: Any) -> Any:
        xp = like.__array_namespace__()
        blocks = [self.dense.columns]
        for term in self.terms:
            dummies = term.codes[..., None] == xp.arange(term.width)
            blocks.append(dummies if term.values is None else dummies * term.values[..., None])
        return xp.concat(blocks, axis=-1)[..., np.argsort(self.positions)]

    def map_numbers(self, function: Callable[[Any], Any]) -> Self:
        terms = tuple(replace(term, values=jax.tree.map(function, term.values)) for term in self.terms)
        return replace(self, dense=self.dense.map_rows(function), terms=terms)

    def quadratic(self, middle: Array, like: Array) -> Array:
        first, *rest = self.parts
        total = self.dense.quadratic(middle[first][:, first], like)
        for index, (term, part) in enumerate(zip(self.terms, rest, strict=True)):
            total += 2 * jnp.sum(term.pick(middle[part][:, first]) * self.dense.columns, axis=1)
            total += term.scaled(term.pick(jnp.diag(middle)[part]))
            for other, other_part in zip(self.terms[:index], rest, strict=False):
                cells = jnp.pad(middle[part][:, other_part], (0, 1))[term.codes, other.codes]
                total += 2 * term.scaled(other.scaled(cells))
        return total
