"""Compiles a function of one problem for a chunk of them."""

from collections.abc import Callable
from enum import Enum, auto
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlm.execution.parcels import Parcel
from jaxlm.numerics.mapping import in_chunks, per_problem
from jaxlm.objectives import Objective, Regression

_SERIAL = {"xla_cpu_multi_thread_eigen": False, "xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


class Level(Enum):
    """How hard to compile. Each takes half as long as the next, and its program runs up to 4× as long."""

    NONE = auto()
    QUICK = auto()
    FULL = auto()


class Effort(NamedTuple):
    """How to compile for a CPU."""

    level: Level
    serial: bool  # chunks run side by side, so XLA's own threads would only get in each other's way
    piece: int | None = None  # how many problems to work on at once, if not the whole chunk

    def options(self) -> dict[str, Any]:
        wanted: dict[str, Any] = {
            "xla_cpu_prefer_vector_width": 512,
            "xla_backend_optimization_level": int(self.level != Level.NONE),  # above 1 nothing runs faster
            "xla_cpu_use_fusion_emitters": self.level == Level.FULL,
            **(_SERIAL if self.serial else {}),
        }
        return {name: value for name, value in wanted.items() if _is_known(name, value)}


@cache
def _is_known(option: str, value: Any) -> bool:
    """XLA's options come and go between releases, and only a compilation tells which it has."""
    try:
        jax.jit(lambda: None, compiler_options={option: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


@lru_cache(512)
def kernel(
    function: Callable[..., Any],
    static: tuple[tuple[str, Any], ...],
    structure: Any,
    effort: Effort | None,
    out_axes: Any,
) -> Callable[..., Parcel]:
    """`function(objective, *arguments, **static)` for each problem.

    It takes the leaves of `structure`, which is that of a tuple of the first inputs and a parcel of the rest.
    """

    def on_chunk(*leaves: Any) -> Parcel:
        loose, parcel = structure.unflatten(leaves)
        objective, *arguments = loose + parcel.opened()
        if isinstance(objective, Regression):  # numbers may have travelled in a narrow type
            objective = objective.map_numbers(lambda leaf: leaf.astype(jnp.float64))
        size, each = max(map(len, leaves)), partial(function, **dict(static))
        lanes = effort.piece if effort and effort.piece else size
        found = in_chunks(partial(on_batch, each, out_axes=out_axes), (objective, *arguments), size, lanes)
        return Parcel.of(found, size, jnp)

    on_chunk.__name__ = function.__name__
    return jax.jit(on_chunk, compiler_options=effort and effort.options())


def on_batch(function: Callable[..., Any], objective: Objective, *arguments: Any, out_axes: Any = 0) -> Any:
    objective = objective.guarded()
    if any(leaf.shape[0] > 1 for leaf in jax.tree.leaves((objective, arguments))):
        objective = objective.for_batch()
    return per_problem(function, objective, *arguments, out_axes=out_axes)


def in_pieces(model: Regression, *arguments: Any, each: Callable[..., Any], rows: int, **static: Any) -> Any:
    """The sum of `each` over pieces of so many `rows`."""
    if len(model.rows.count) <= rows:
        return each(model, *arguments, **static)

    def of_piece(first: Any) -> Any:
        piece = model.map_rows(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, first, rows))
        return each(piece, *arguments, **static)

    found = jax.lax.map(of_piece, jnp.arange(0, len(model.rows.count), rows))
    return jax.tree.map(lambda leaf: leaf.sum(axis=0), found)
