"""A batch inside a trace, where all rows are at hand and JAX does the running."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.numerics.arrays import Array, Tree, unfused
from jaxlm.numerics.batches import take
from jaxlm.numerics.platforms import for_accelerator
from jaxlm.objectives import Objective
from jaxlm.runtime import sizes

_FOR_THE_HOST = ("among", "repeated", "join", "compiled")  # options that mean nothing in a trace


@dataclass(frozen=True)
class Whole:
    """It stands for both a `Batch` and its one `Chunk`.

    A CPU prepares the data once. An accelerator widens and masks it as each function reads it, which
    costs less than a copy would.
    """

    objective: Objective
    size: int
    dtype: np.dtype

    is_dear = False

    @classmethod
    def of(cls, model: Objective, size: int, dtype: np.dtype) -> "Whole":
        """Return the `size` problems of `model`, to be computed in this `dtype`."""
        if for_accelerator():
            return cls(model.without_incomplete_designs(), size, dtype)
        model = model.map_numbers(lambda leaf: leaf.astype(dtype)).guarded()
        return cls(model.for_batch() if size > 1 else model, size, dtype)

    @property
    def index(self) -> np.ndarray:
        return np.arange(self.size)

    @property
    def length(self) -> int:
        return self.objective.length

    @property
    def is_tall(self) -> bool:
        """Whether a start from a sample repays the further loops that it compiles."""
        return self.size == 1 and sizes.borrows_curvature(self.length, self.objective.width)

    @property
    def lanes(self) -> int:
        """How many of its problems step together."""
        return sizes.stepping_together(self.objective, self.size) if for_accelerator() else self.size

    def select(self, places: Array) -> "Whole":
        return replace(
            self, objective=jax.lax.optimization_barrier(take(self.objective, places)), size=len(places)
        )

    def sample(self) -> "Whole":
        rows = sizes.sample_of(self.objective)
        return replace(self, objective=self.objective.map_rows(lambda leaf: unfused(leaf[:, rows])))

    def chunks(self) -> list["Whole"]:
        return [self]

    def each(self, function: Callable[["Whole"], Tree], chunks: list["Whole"]) -> list[Tree]:
        return [function(self)]

    def total(self, function: Callable[..., Any], *arguments: Any, **options: Hashable) -> Any:
        static = {name: value for name, value in options.items() if name not in _FOR_THE_HOST}
        arguments = jax.tree.map(jnp.asarray, arguments)
        model = self.objective
        if for_accelerator():
            model = model.map_numbers(lambda leaf: leaf.astype(self.dtype)).fused(self.size > 1).masked()
            model = model.for_batch() if self.size > 1 else model
        return function(model, *arguments, **static)

    sum = map = total


def in_chunks(function: Callable[..., Tree], model: Objective, *arguments: Any) -> Tree:
    """Return `function(model, *arguments)` of batched trees, in chunks that suit the device."""
    size = max(len(leaf) for leaf in jax.tree.leaves((model, arguments)))
    lanes = sizes.traced_together(model, for_accelerator())
    if (count := -(-size // lanes)) == 1:
        return function(model, *arguments)

    def run(first: jax.Array) -> Tree:
        def part(leaf: jax.Array) -> jax.Array:
            return leaf if len(leaf) == 1 else jax.lax.dynamic_slice_in_dim(leaf, first, lanes)

        return function(*jax.tree.map(part, (model, *arguments)))

    def joined(parts: jax.Array) -> jax.Array:
        # The last chunk was moved back to end with the batch, so it overlaps the one before.
        return jnp.concatenate([parts[:-1].reshape(-1, *parts.shape[2:]), parts[-1, count * lanes - size :]])

    return jax.tree.map(joined, jax.lax.map(run, lanes * jnp.arange(count)))
