"""The damped step: the best one within a radius, whether or not the information is definite."""

from typing import NamedTuple

import numpy as np

from jaxlm.numerics import linalg
from jaxlm.numerics.arrays import Array, namespace, repeat_while, where_needed
from jaxlm.numerics.linalg import dot, length


class _Search(NamedTuple):
    damping: Array
    low: Array
    high: Array
    step: Array
    tries_left: Array


def damped_step(information: Array, score: Array, metric: Array, radius: Array) -> Array:
    """Solve (information + λ · metric²) · step = score for a λ that makes ‖metric · step‖ ≈ radius.

    This is Moré and Sorensen's safeguarded search. An infinite radius needs none, and gives no step.
    """
    xp, slope = namespace(score), score / metric
    scaled = information / linalg.outer_like(information, metric)
    # The metric bounds the diagonal, so this exceeds every eigenvalue unless the matrix is far from definite.
    high = length(slope) / radius + 10 * len(score)
    steepest = slope * (radius / length(slope))
    first = _Search(1e-4 * high, xp.zeros_like(high), high, steepest, xp.where(radius < np.inf, 20, 0))

    def improved(search: _Search) -> _Search:
        return where_needed(search.tries_left > 0, _improved, (search, scaled, slope, radius), search)

    return repeat_while(lambda search: xp.any(search.tries_left > 0), improved, first).step / metric


def _improved(search: _Search, scaled: Array, slope: Array, radius: Array) -> _Search:
    xp, damped = namespace(slope), scaled + search.damping * linalg.identity_like(scaled)
    step, pivots = linalg.solve(damped, slope)
    step = xp.where((pivots > 0).all(axis=0), step, np.nan)
    size = length(step)
    short = size < radius  # false too where the matrix is not definite
    low, high = xp.where(short, search.low, search.damping), xp.where(short, search.damping, search.high)
    damping = search.damping + size**2 / dot(step, linalg.solve(damped, step)[0]) * (size / radius - 1)
    between = xp.maximum(xp.sqrt(low * high), 1e-3 * high)
    done = ((size < 1.1 * radius) & (size > 0.8 * radius)) | (short & (high - low <= 0.1 * high + 1e-15))
    return _Search(
        xp.where((damping > low) & (damping < high), damping, between),
        low,
        high,
        xp.where(short | done, step, search.step),
        xp.where(done, 0, search.tries_left - 1),
    )
