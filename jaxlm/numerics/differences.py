"""Finite differences of a JAX function of a vector, at widths that suit its scale and its noise."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_RUNGS = 16  # widths that are tried for each input
_OFFSETS, _WEIGHTS = np.array([-2, -1, 1, 2]), np.array([1, -8, 8, -1]) / 12  # exact up to quartics


def jacobian(function: Callable[[Array], Array], at: Array, widths: Array) -> Array:
    """Return the Jacobian `(..., p)` at `at` `(p,)`, from four points `widths` `(p,)` apart in each input."""
    values = _shifted(function, at, widths[:, None] * _OFFSETS.astype(at.dtype))
    return (jnp.moveaxis(values, (0, 1), (-2, -1)) * _WEIGHTS.astype(at.dtype)).sum(axis=-1) / widths


def widths(function: Callable[[Array], Array], at: Array) -> Array:
    """Return for each input the width `(p,)` at which differences agree best with all narrower ones."""
    eps, size = float(jnp.finfo(at.dtype).eps), jnp.where(at == 0, 1, jnp.maximum(abs(at), 1e-12))
    # An input near 0 may be on that scale or on the scale of 1. Powers of 2 shift it without rounding.
    widest, narrowest = jnp.log2(jnp.maximum(size, 1) / 16), jnp.log2(size * eps ** (2 / 3))
    ladder = 2 ** jnp.round(jnp.linspace(widest, narrowest, _RUNGS, axis=1))
    centre = function(at).ravel()
    values = _shifted(function, at, jnp.concatenate([ladder, -ladder], axis=1))
    values = jnp.where(jnp.isfinite(centre), values.reshape(len(at), 2, _RUNGS, -1), 0)
    return jax.vmap(_best_width)(ladder, values)


def _best_width(ladder: Array, values: Array) -> Array:
    """Choose among falling widths `(rungs,)`, from the values `(2, rungs, outputs)` on either side."""
    slopes = (values[0] - values[1]) / (2 * ladder[:, None])
    shrinkage = (ladder[1:, None] / ladder[:-1, None]) ** 2
    slopes, ladder = (slopes[1:] - shrinkage * slopes[:-1]) / (1 - shrinkage), ladder[1:]  # Richardson
    gaps = abs(slopes[:, None] - slopes).max(axis=-1)
    neighbours = jnp.diagonal(gaps, 1)
    rounding = jnp.finfo(ladder.dtype).eps * abs(values[:, -1]).max()
    # Noise shows in the narrowest differences, and where a function of coarser numbers stops changing.
    is_flat = jnp.cumprod((slopes == 0).all(axis=1)[::-1])[::-1]
    is_noisy = ladder[1:] <= jnp.maximum(ladder[-3], 1000 * (ladder * is_flat).max())
    noise = jnp.fmax(rounding, jnp.nanmax(jnp.where(is_noisy, neighbours * ladder[1:], 0))) / ladder
    # Wide differences can agree with each other by stepping over a whole peak.
    refuted = jnp.triu(jnp.maximum(gaps - 10 * noise, 0)).max(axis=1)
    errors = neighbours + (noise + refuted)[:-1]
    return ladder[jnp.argmin(jnp.where(jnp.isnan(errors), jnp.inf, errors))]


def _shifted(function: Callable[[Array], Array], at: Array, shifts: Array) -> Array:
    """Return the values `(p, k, ...)` with each input moved by its `shifts` `(p, k)`, one at a time."""
    places = np.repeat(np.arange(len(at)), shifts.shape[1])
    values = jax.lax.map(lambda pair: function(at.at[pair[0]].add(pair[1])), (places, shifts.ravel()))
    return values.reshape(*shifts.shape, *values.shape[1:])
