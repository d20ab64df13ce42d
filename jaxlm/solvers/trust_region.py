"""The damped step: the best one within a radius, whether or not the information is definite."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlm.numerics import linalg


class _Search(NamedTuple):
    damping: Array
    low: Array
    high: Array
    step: Array
    tries_left: Array


def length(vector: Array) -> Array:
    return jnp.sqrt(linalg.dot(vector, vector))


def damped_step(information: Array, score: Array, metric: Array, radius: Array, needed: Array) -> Array:
    """Solve (information + λ · metric²) · step = score for a λ that makes ‖metric · step‖ ≈ radius.

    This is Moré and Sorensen's safeguarded search. It costs nothing where it is not `needed`.
    """
    if score.ndim > 1 and not linalg.is_small(information) and jax.default_backend() == "cpu":
        # Large matrices are factored one at a time anyway, so only those that need it pay.
        problems = [jnp.moveaxis(a, -1, 0) for a in (information, score, metric, radius, needed)]
        return jax.lax.map(lambda one: damped_step(*one), problems).T
    slope = score / metric

    def improve(search: _Search) -> _Search:
        scaled = information / (metric[:, None] * metric[None, :])
        damped = scaled + search.damping * linalg.identity_like(scaled)
        step, pivots = linalg.solve(damped, slope)
        step = jnp.where(jnp.all(pivots > 0, axis=0), step, jnp.nan)
        size = length(step)
        short = size < radius  # false too where the matrix is not definite
        low, high = (
            jnp.where(short, search.low, search.damping),
            jnp.where(short, search.damping, search.high),
        )
        damping = search.damping + size**2 / linalg.dot(step, linalg.solve(damped, step)[0]) * (
            size / radius - 1
        )
        between = jnp.maximum(jnp.sqrt(low * high), 1e-3 * high)
        done = ((size < 1.1 * radius) & (size > 0.8 * radius)) | (short & (high - low <= 0.1 * high + 1e-15))
        return _Search(
            jnp.where((damping > low) & (damping < high), damping, between),
            low,
            high,
            jnp.where((short | done) & (search.tries_left > 0), step, search.step),
            jnp.where(done, 0, search.tries_left - 1),
        )

    # The metric bounds the diagonal, so this exceeds every eigenvalue unless the matrix is far from definite.
    high = length(slope) / radius + 10 * len(score)
    steepest = slope * (radius / length(slope))
    first = _Search(1e-4 * high, jnp.zeros_like(high), high, steepest, jnp.where(needed, 20, 0))
    return jax.lax.while_loop(lambda search: jnp.any(search.tries_left > 0), improve, first).step / metric
