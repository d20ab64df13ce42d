"""Shared controls plus one column of the problem's own."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlm.designs.base import Linear
from jaxlm.designs.dense import Dense


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Augmented(Linear):
    controls: Dense
    candidate: Any

    @property
    def width(self) -> int:
        return self.controls.width + 1

    def predict(self, coef: Array) -> Array:
        return self.controls.predict(coef[:-1]) + coef[-1] * self.candidate

    def score(self, rows: Array) -> Array:
        return jnp.append(self.controls.score(rows), jnp.sum(rows * self.candidate))

    def gram(self, weights: Array) -> Array:
        edge = self.score(weights * self.candidate)
        return jnp.block([[self.controls.gram(weights), edge[:-1, None]], [edge[None, :]]])

    def matrix(self, like: Any) -> Any:
        xp = like.__array_namespace__()
        controls = xp.broadcast_to(self.controls.columns, (*self.candidate.shape, self.controls.width))
        return xp.concat([controls, self.candidate[..., None]], axis=-1)

    def for_batch(self) -> "Augmented":
        return Augmented(self.controls.for_batch(), self.candidate)
