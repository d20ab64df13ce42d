"""Looks from scattered starts for what a path from the fit cannot reach: other ridges and other maxima.

Only the coefficients in which the likelihood is wavy are scattered. With those held the rest are quick to
fit, so many starts can be ranked, and a few climbed. A problem gets the same scatter in any batch.
"""

from typing import NamedTuple

import numpy as np

from jaxlm.fitting import Task
from jaxlm.fitting.scatter import scattered, shares
from jaxlm.inference import refits, wald
from jaxlm.inference.profile.landscape import Landscape, Points, joined
from jaxlm.numerics.arrays import Array
from jaxlm.numerics.batches import diagonals, put, take
from jaxlm.objectives import Objective

_TESTED = 16  # points at which the curvature is looked at
_NEIGHBOURS = 4
_FEW_ROWS = 500  # up to which chance makes other maxima, even beside a regular one
_SPIKE = 10.0  # the gain in the statistic from which a climb without an end is degenerate


class Effort(NamedTuple):
    starts: int  # that are ranked
    climbs: int  # from the best of them


FREE, THOROUGH = Effort(24, 2), Effort(128, 8)  # for a problem whose profile is regular, and for another
HELD, DENSE = Effort(8, 2), Effort(64, 3)  # likewise for one place on a profile


def suspect(landscape: Landscape, problem: np.ndarray) -> np.ndarray:
    """Tell which of these problems need scouts, however regular their profile looks."""
    estimates = landscape.solution.estimates
    return (estimates.status[problem] != 0) | ~(take(estimates.nobs, problem) > _FEW_ROWS)


def wavy(landscape: Landscape, problem: np.ndarray) -> np.ndarray:
    """Return the free coefficients `(problems, p)` in which the likelihood is not seen to be concave."""
    task, centre = landscape.task, landscape.centre.coef[problem]
    model = task.batch.objective
    if not problem.size or (model.is_linear and landscape.solution.options.family.is_canonical):
        return np.zeros(centre.shape, bool)
    box = take(task.box, problem)
    points = scattered(centre, landscape.scale[problem], box, _TESTED)
    batch = task.batch.select(problem.repeat(_TESTED))
    curvatures = batch.sum(_curvatures, points.reshape(-1, model.width)).reshape(points.shape)
    return ~(curvatures >= 0).all(axis=1) & ~box.held


def scout(
    landscape: Landscape,
    task: Task,
    problem: np.ndarray,
    around: np.ndarray,
    varied: np.ndarray,
    effort: Effort,
) -> tuple[np.ndarray, Points]:
    """Refit each problem of `task` from scattered starts, and let the best few climb freely.

    The starts differ from `around` `(problems, p)` in the coefficients `varied`. Return the problem of `task`
    that each point belongs to, and the points, of which the last are the climbs, problem by problem.
    """
    (size, width), (starts, climbs) = around.shape, effort
    points = scattered(around, landscape.scale[problem], task.box, starts)
    start = np.where(varied[:, None], points, task.box.clip(around)[:, None]).reshape(-1, width)
    owner = np.arange(size).repeat(starts)
    held = refits.holding(task.select(owner), varied[owner], start)
    ranked = landscape.evaluated(held, problem[owner], start)
    ranked = _climbed(landscape, held, problem[owner], ranked)
    heights = np.fmax(ranked.value, -np.inf).reshape(size, starts)
    order = np.lexsort((-heights, ~_peaks(heights, varied)))[:, :climbs]
    best = (order + starts * np.arange(size)[:, None]).ravel()
    climbed = _climbed(landscape, task.select(owner[best]), problem[owner[best]], ranked.select(best))
    return np.r_[owner, owner[best]], joined([ranked, climbed])


def _climbed(landscape: Landscape, task: Task, problem: np.ndarray, points: Points) -> Points:
    """Return rough refits from those `points` that are possible and have a coefficient to move."""
    index = np.flatnonzero(np.isfinite(points.value) & ~task.box.held.all(axis=1))
    if not index.size:
        return points
    climbed = landscape.climb(task.select(index), problem[index], points.start[index], rough=True)
    return put(points, index, climbed, len(problem))


def genuine(landscape: Landscape, problem: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Tell which of the points `start` count against the fit. Record any higher maximum that they lead to.

    A point does not if it leads to a twin of the fit, as when a mixture's components swap, or up a spike.
    """
    if not problem.size:
        return np.zeros(0, bool)
    top = landscape.climb(landscape.task.select(problem), problem, start)
    apart = np.abs(top.coef - landscape.centre.coef[problem]) > 0.1 * landscape.scale[problem]
    twin = top.reached & (np.abs(top.ratio) < 1e-6) & apart.any(axis=1)
    counts = ~twin & (top.reached | (top.ratio > -_SPIKE))
    landscape.record(problem[counts], top.coef[counts], top.ratio[counts])
    return counts


def _peaks(heights: np.ndarray, varied: np.ndarray) -> np.ndarray:
    """Tell which starts `(problems, starts)` beat their neighbours, and so may lead to different maxima."""
    places, peaks = shares(heights.shape[1], varied.shape[1]), np.zeros(heights.shape, bool)
    for index, columns in wald.patterns(varied):
        apart = np.linalg.norm(places[:, None, columns] - places[:, columns], axis=2)
        neighbours = np.argsort(apart, axis=1)[:, : 1 + _NEIGHBOURS]
        peaks[index] = (heights[index][:, :, None] >= heights[index][:, neighbours]).all(axis=2)
    return peaks & np.isfinite(heights)


def _curvatures(model: Objective, coef: Array) -> Array:
    return diagonals(model.evaluate(coef).information)
