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
    slope = score / metric

    def improve(search: _Search) -> _Search:
        scaled = information / (metric[:, None] * metric[None, :])
        inverse = linalg.inverse(scaled + search.damping * linalg.identity_like(scaled))
        step = linalg.times(inverse, slope)
        size = length(step)
        short = size < radius  # false too where the matrix is not definite
        low, high = (
            jnp.where(short, search.low, search.damping),
            jnp.where(short, search.damping, search.high),
        )
        damping = search.damping + size**2 / linalg.dot(step, linalg.times(inverse, step)) * (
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
