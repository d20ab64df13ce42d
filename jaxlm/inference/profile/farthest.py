"""The farthest point of each ray that a likelihood-ratio test accepts, whether or not a path leads there.

A scout's point that is inside, and yet past the end of a ray, refutes that end. The search goes on from it.
"""

import numpy as np

from jaxlm.inference.profile import scouts
from jaxlm.inference.profile.landscape import HIGHER, Landscape, Points, joined
from jaxlm.inference.profile.rays import CoefficientRays, Rays
from jaxlm.inference.profile.search import Ends, follow
from jaxlm.numerics.batches import put

_REGULAR = 1.25  # the factor within which a limit agrees with Wald's
_JUST_PAST, _FAR_PAST = 1e-5, 30.0  # where scouts look beyond a limit, as multiples of the way to it
_ROUNDS = 4  # of looking past a limit that has just moved
_MARGIN = 1e-6  # by which a point must be inside, and past an end


def farthest(rays: Rays) -> Ends:
    """Return the end of each ray. The rays are in the order of their problems."""
    landscape, problem, every = rays.landscape, rays.problem, np.arange(len(rays.problem))
    ends = follow(rays, every, np.zeros(len(every)), landscape.centre.select(problem))
    irregular = ~(np.abs(np.log(ends.distance / rays.from_units(rays.target))) < np.log(_REGULAR))
    doubtful = (irregular | scouts.suspect(landscape, problem)) & ~landscape.beaten[problem]
    if not doubtful.any():
        return ends

    scouted, place = np.unique(problem[doubtful], return_inverse=True)
    wavy, (varied, read, bent) = scouts.wavy(landscape, scouted), np.zeros((3, *ends.coef.shape), bool)
    varied[doubtful], (read[doubtful], bent[doubtful]) = wavy[place], rays.inputs(every[doubtful])
    # With linear predictors there are few maxima, and far starts are dear.
    hard = irregular & (not landscape.task.batch.objective.is_linear)
    is_thorough = np.isin(scouted, problem[hard])
    for chosen, effort in (~is_thorough, scouts.FREE), (is_thorough, scouts.THOROUGH):
        if (chosen := chosen & wavy.any(axis=1)).any():
            ends = _explored(rays, ends, scouted[chosen], wavy[chosen], effort)
    if (read := read & (varied | bent).any(axis=1, keepdims=True)).any():
        ends = _from_corners(rays, ends, read)

    waiting = varied.any(axis=1)
    for _ in range(_ROUNDS):
        waiting &= ~np.isinf(ends.distance) & ~landscape.beaten[problem]
        if not waiting.any():
            break
        before, ends = ends, _probed(rays, ends, waiting, hard, varied)
        waiting &= (ends.coef != before.coef).any(axis=1)
    return ends


def _explored(rays: Rays, ends: Ends, problem: np.ndarray, wavy: np.ndarray, effort: scouts.Effort) -> Ends:
    """Scout these problems with nothing held."""
    landscape = rays.landscape
    task, centre = landscape.task.select(problem), landscape.centre.coef[problem]
    owner, points = scouts.scout(landscape, task, problem, centre, wavy, effort)
    inside = np.flatnonzero(points.ratio < rays.target.max() ** 2)
    return _extended(rays, ends, points.select(inside), *_pairs(rays, problem[owner[inside]]))


def _from_corners(rays: Rays, ends: Ends, read: np.ndarray) -> Ends:
    """Try the limits of the coefficients `(rays, p)` that a function reads: as points, and then as starts.

    They show that a ratio's denominator can change its sign, or that either factor can make a product small.
    """
    landscape, (ray, column) = rays.landscape, np.nonzero(read)
    distinct = np.unique(rays.problem[ray] * read.shape[1] + column, return_index=True)[1].repeat(2)
    problem, target = rays.problem[ray[distinct]], rays.target[ray[distinct]] * (1 - _MARGIN)
    corners = _corners(landscape, problem, column[distinct], target)
    ray, corner = _pairs(rays, problem)
    ends = _extended(rays, ends, corners, ray, corner)
    wanted = read[ray, column[distinct[corner]]] & ~np.isinf(ends.distance[ray])
    if not wanted.any():
        return ends
    ray, start = ray[wanted], corners.start[corner[wanted]]
    points = landscape.climb(
        rays.held(ray, _past(rays, ends, ray, _JUST_PAST)), rays.problem[ray], start, rough=True
    )
    return _extended(rays, ends, rays.measured(ray, points), ray, np.arange(len(ray)))


def _corners(landscape: Landscape, problem: np.ndarray, column: np.ndarray, target: np.ndarray) -> Points:
    """Return the points at the limits of coefficients. Lower and upper ones alternate."""
    axes = CoefficientRays.along(landscape, problem, column, np.resize([-1.0, 1.0], len(problem)), target)
    ends, every = farthest(axes), np.arange(len(problem))
    distance = np.where(np.isfinite(ends.distance), ends.distance, axes.distance(every, ends.coef))
    return landscape.climb(axes.held(every, distance), problem, ends.coef)


def _probed(rays: Rays, ends: Ends, waiting: np.ndarray, hard: np.ndarray, varied: np.ndarray) -> Ends:
    """Scout the `waiting` rays with their quantity held just past its limit, and `hard` ones far past too."""
    owners, found = [], []
    for chosen, multiple, effort in (
        (~hard, _JUST_PAST, scouts.HELD),
        (hard, _JUST_PAST, scouts.DENSE),
        (hard, _FAR_PAST, scouts.HELD),
    ):
        if (ray := np.flatnonzero(waiting & chosen)).size:
            task, problem = rays.held(ray, _past(rays, ends, ray, multiple)), rays.problem[ray]
            owner, points = scouts.scout(rays.landscape, task, problem, ends.coef[ray], varied[ray], effort)
            owners.append(ray[owner])
            found.append(rays.measured(ray[owner], points))
    ray = np.concatenate(owners)
    return _extended(rays, ends, joined(found), ray, np.arange(len(ray)))


def _past(rays: Rays, ends: Ends, ray: np.ndarray, multiple: float) -> np.ndarray:
    """Return the distance to ask for, to get past the end of each `ray` by a multiple of the way there."""
    units = rays.to_units(np.fmax(ends.distance[ray], rays.distance(ray, ends.coef[ray])))
    distance = rays.from_units(units + (units + 1) * multiple) + 1.1 * np.fmax(ends.lag[ray], 0)
    return np.minimum(distance, rays.reach[ray])


def _pairs(rays: Rays, problem: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every pair of a ray and a point that are of one problem, given each point's `problem`."""
    first, last = (rays.problem.searchsorted(problem, side) for side in ("left", "right"))
    point = np.arange(len(problem)).repeat(last - first)
    return np.arange(len(point)) + (last - np.cumsum(last - first))[point], point


def _extended(rays: Rays, ends: Ends, points: Points, ray: np.ndarray, point: np.ndarray) -> Ends:
    """Go on from the farthest `point` of each `ray` that refutes its end. Record any that beats the fit."""
    if not ray.size:
        return ends
    landscape, problem, ratio = rays.landscape, rays.problem[ray], points.ratio[point]
    distance, end = rays.distance(ray, points.coef[point]), np.fmax(ends.distance[ray], 0)
    refutes = (ratio < rays.target[ray] ** 2 - _MARGIN) & (distance > end + _MARGIN)
    news = np.flatnonzero(refutes | (ratio < -HIGHER))
    checked, first = np.unique(point[news], return_index=True)
    counts = np.zeros(len(points.ratio), bool)
    counts[checked] = scouts.genuine(landscape, problem[news[first]], points.start[checked])

    news = np.flatnonzero(refutes & counts[point] & ~landscape.beaten[problem])
    news = news[np.argsort(-distance[news])]
    moved, first = np.unique(ray[news], return_index=True)
    if not moved.size:
        return ends
    farther = follow(rays, moved, distance[news[first]], points.select(point[news[first]]))
    return put(ends, moved, farther, len(rays.problem))
