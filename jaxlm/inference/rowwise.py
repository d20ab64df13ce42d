"""A family's functions on host arrays of any shape, through programs of a few fixed lengths."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm.execution.arrays import bucket
from jaxlm.families import Likelihood, Link
from jaxlm.families.definition import forms_of
from jaxlm.families.likelihood import Etas, Values

_SHORTEST, _LONGEST = 2**8, 2**16
# These need no compilation, which would be most of the time that a first summary or prediction takes.
_ON_HOST: dict[str, Callable[..., Any]] = {"identity": np.asarray, "log": np.exp}


def apply_link(link: Link, eta: np.ndarray, form: str = "value") -> np.ndarray:
    """A parameter from its predictor, or its "log" or "log1m"."""
    if form == "value" and link.name in _ON_HOST:
        return _ON_HOST[link.name](eta)
    return on_rows(_mapped, None, getattr(link, form), {}, [eta])


def needs(likelihood: Likelihood, hook: str) -> tuple[list[int], list[str]]:
    """The predictors and the per-row inputs that one of the family's functions takes."""
    taken = set(likelihood.programs[hook].arguments)
    forms = [forms_of(name) for name in likelihood.parameters]
    inputs = taken.difference(["dispersion"], *forms)
    return [k for k, names in enumerate(forms) if taken.intersection(names)], sorted(inputs)


def on_rows(
    function: Callable[..., Any], likelihood: Likelihood | None, static: Any, values: Any, etas: Sequence[Any]
) -> Any:
    """`function(likelihood, static, values, etas)`, which works row by row, on arrays that broadcast."""
    given, structure = jax.tree.flatten((values, list(etas)))
    leaves = np.broadcast_arrays(*(np.asarray(leaf, np.float64) for leaf in given))
    shape, size = leaves[0].shape, leaves[0].size
    length, flat = min(max(bucket(size, 0.25), _SHORTEST), _LONGEST), [leaf.ravel() for leaf in leaves]
    likelihood, parts = jax.tree.map(lambda leaf: leaf[0], likelihood), []
    for first in range(0, max(size, 1), length):
        chunk = jax.tree.unflatten(
            structure, [np.resize(leaf[first : first + length], length) for leaf in flat]
        )
        parts.append(_compiled(function, likelihood, static, *chunk))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:size].reshape(shape), *parts)


def _run(function: Callable[..., Any], likelihood: Any, static: Any, values: Values, etas: Etas) -> Any:
    rows = function(likelihood, static, values, etas)
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, etas[0].shape), rows)


_compiled = jax.jit(_run, static_argnums=(0, 2))


def _mapped(_: None, convert: Callable[[Array], Array], values: Values, etas: Etas) -> Array:
    return convert(etas[0])


def hook(likelihood: Likelihood, name: str, values: Values, etas: Etas) -> Array:
    return likelihood.call(name, values, etas)


def slopes(likelihood: Likelihood, name: str, values: Values, etas: Etas) -> list[Array]:
    """A hook's derivative in each predictor."""
    return jax.grad(lambda at: likelihood.call(name, values, at).sum())(etas)


def method(likelihood: Likelihood, name: str, values: Values, etas: Etas) -> Array:
    return getattr(likelihood, name)(values, etas)
