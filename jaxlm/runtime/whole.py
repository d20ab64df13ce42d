"""A batch inside the caller's own trace, where all rows are at hand and JAX does the running."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.numerics.arrays import Tree
from jaxlm.objectives import Objective
from jaxlm.runtime import sizes
from jaxlm.runtime.devices import default_device

_FOR_THE_HOST = ("among", "repeated", "join", "compiled")  # options that mean nothing in a trace


@dataclass(frozen=True)
class Whole:
    """It stands for both a `Batch` and its one `Chunk`."""

    objective: Objective
    size: int

    is_dear = False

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

    def sample(self) -> "Whole":
        rows = sizes.sample_of(self.objective)
        return replace(self, objective=self.objective.map_rows(lambda leaf: leaf[:, rows]))

    def chunks(self) -> list["Whole"]:
        return [self]

    def each(self, function: Callable[["Whole"], Tree], chunks: list["Whole"]) -> list[Tree]:
        return [function(self)]

    def total(self, function: Callable[..., Any], *arguments: Any, **options: Hashable) -> Any:
        static = {name: value for name, value in options.items() if name not in _FOR_THE_HOST}
        return function(self.objective, *jax.tree.map(jnp.asarray, arguments), **static)

    sum = map = total


def in_chunks(function: Callable[..., Tree], model: Objective, *arguments: Any) -> Tree:
    """Return `function(model, *arguments)` of batched trees, in chunks that suit the device."""
    size = max(len(leaf) for leaf in jax.tree.leaves((model, arguments)))
    device = default_device()
    budget = 4 * sizes.CPU.piece if device.platform == "cpu" else sizes.of_accelerator(device).chunk
    entries = model.length * (4 + sizes.row_entries(model, own=True)) + 3 * model.width**2
    lanes = max(sizes.power_of_two(budget // entries), 16 if entries < 2**17 else 2)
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
