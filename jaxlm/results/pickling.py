"""Carries a fit to another process. Traced code cannot travel, so its functions do, and are traced again."""

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import update_wrapper
from typing import Any

import cloudpickle
import jax
import numpy as np

from jaxlm.families import Family, bind, find_family
from jaxlm.numerics.programs import Program, Remedy
from jaxlm.results.base import Base
from jaxlm.runtime import Batch, precise

_JITTED: Any = type(jax.jit(abs))


def dumps(fit: Base) -> bytes:
    """Pickle a fit with its rows and its functions."""
    file = io.BytesIO()
    with precise():
        _Pickler(file, fit).dump((type(fit), fit._solution, fit.shape, fit._origin))
    return file.getvalue()


def loads(state: bytes) -> Base:
    """Rebuild the fit that `dumps` pickled."""
    with precise():
        kind, *arguments = pickle.loads(state)
        return kind(*arguments)


@dataclass(frozen=True)
class _Recipe:
    """All that a fit's programs were traced from. It is unpickled as their code."""

    family: Family | None
    columns: tuple[str, ...]
    retrace: Callable[[], Any] | None

    def __reduce__(self) -> tuple[Any, ...]:
        return _traced, (self.family, self.columns, self.retrace)


def _traced(family: Family | None, columns: tuple[str, ...], retrace: Callable[[], Any] | None) -> list[Any]:
    return _codes((family and bind(family, columns, np.float64), retrace and retrace()))


def _codes(tree: Any) -> list[Any]:
    leaves = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Program))
    return [leaf.code for leaf in leaves if isinstance(leaf, Program)]


def _program(captured: tuple[Any, ...], codes: list[Any], place: int, remedy: Remedy) -> Program:
    return Program(captured, codes[place], remedy)


def _rewrap(jitted: Any, state: tuple[Any, Any]) -> None:
    """Restore the function inside a `jit`, which is what was traced and JAX's own pickle forgets."""
    jitted.__setstate__(state[0])
    update_wrapper(jitted, state[1])


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, fit: Base) -> None:
        super().__init__(file)
        solution, retrace = fit._solution, fit._origin.retrace
        family = solution.options.family if solution.likelihood else None
        parts = family, tuple(solution.options.further_columns), retrace
        self.recipe = _Recipe(*parts)
        self.codes = _codes(solution.data.task.batch.objective if retrace else solution.likelihood)
        # Some functions never trace to equal code twice, which says nothing about their globals.
        if (now := _traced(*parts)) != self.codes and now == _traced(*parts):
            raise pickle.PicklingError(
                "The fit's function reads a global that has changed since, so it would compute something "
                "else once unpickled. Restore the global, or fit again."
            )

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Program):
            return _program, (value.captured, self.recipe, self.codes.index(value.code), value.remedy)
        if isinstance(value, Family) and value.builtin:
            link = value.links[value.parameters[0]].name
            return find_family, (value.name, link, value.power, "sigma" in value.parameters)
        if isinstance(value, _JITTED) and hasattr(value, "__wrapped__"):
            make, arguments, state, *_ = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
            return make, arguments, (state, value.__wrapped__), None, None, _rewrap
        if type(value) is Batch:  # the other process may not have its devices
            return Batch, (value.objective, value.size, value.groups)
        if isinstance(value, jax.sharding.Mesh):
            return type(None), ()
        return super().reducer_override(value)
