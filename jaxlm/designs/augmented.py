"""Shared controls plus one column of the problem's own."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxlm.designs.base import Linear
from jaxlm.designs.dense import Dense
from jaxlm.numerics.arrays import Array, blocked, concatenated
from jaxlm.numerics.conditioning import Basis, Roles, changes_only


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Augmented(Linear):
    controls: Dense
    candidate: Any  # (problems, rows)

    @property
    def width(self) -> int:
        return self.controls.width + 1

    def predict(self, coef: Array) -> Array:
        return self.controls.predict(coef[:, :-1]) + coef[:, -1:] * self.candidate

    def score(self, rows: Array) -> Array:
        return concatenated([self.controls.score(rows), (rows * self.candidate).sum(axis=1, keepdims=True)])

    def gram(self, weights: Array) -> Array:
        edge = self.score(weights * self.candidate)[:, None]
        return blocked([[self.controls.gram(weights)], [edge[..., :-1], edge[..., -1:]]])

    def matrix(self, length: int) -> Array:
        return concatenated([self.controls.columns, self.candidate[:][..., None]])

    def explicit(self, length: int) -> Dense:
        return Dense(self.matrix(length))

    def shared_basis(self, rows: np.ndarray, roles: Roles, precision: float) -> Basis:
        of_controls = self.controls.shared_basis(rows, roles.of_columns(slice(-1)), precision)
        return Basis.joined([of_controls, Basis.unchanged(1)])

    def rotated(self, transform: np.ndarray, length: int) -> Linear:
        if not changes_only(transform, np.arange(self.controls.width)):
            return super().rotated(transform, length)
        return replace(self, controls=self.controls.rotated(transform[:, :-1, :-1], length))

    def for_batch(self) -> "Augmented":
        return replace(self, controls=self.controls.for_batch())

    def common(self) -> Dense:
        return self.controls
