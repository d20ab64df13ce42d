"""Refits with some coefficients held at each point of a grid."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from jaxlm.fitting import Task, estimate
from jaxlm.inference import refits
from jaxlm.inference.profile import scouts
from jaxlm.inference.profile.landscape import Landscape, Points
from jaxlm.inference.solution import Solution
from jaxlm.inputs.constraints import constraints
from jaxlm.inputs.problem import Problem
from jaxlm.numerics.batches import apply, put, repeated_for, take

_MOST_GIB = 16  # that the covariances of all refits may hold
_MOST_STAGES = 40
_GAIN = 1e-6  # in the log-likelihood, from which another start has done better


def read_grids(solution: Solution, grids: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    """Return each name's value at every point, as arrays with an axis for each grid."""
    wanted = 'profile takes a dict with a sequence of values for each name, as {"a": [0, 1, 2]}'
    if not isinstance(grids, Mapping) or not grids:
        raise ValueError(f"{wanted}, not {grids!r}.")
    try:
        axes = [np.asarray(grid, float) for grid in grids.values()]
    except (TypeError, ValueError) as error:
        raise ValueError(f"{wanted}: {error}.") from None
    for name, axis in zip(grids, axes, strict=True):
        if axis.ndim != 1 or not axis.size:
            raise ValueError(f"{wanted}, but that of {name!r} has the shape {axis.shape}.")
    count = solution.size * math.prod(map(len, axes))
    if 8 * count * (len(solution.names) + 4) ** 2 > _MOST_GIB * 2**30:
        raise ValueError(f"The {count:,} refits of this profile would hold more than {_MOST_GIB} GiB.")
    return dict(zip(grids, np.meshgrid(*axes, indexing="ij"), strict=True))


def on_grid(landscape: Landscape, held: Mapping[str, np.ndarray]) -> Solution:
    """Refit each problem at every point of `held`, whose arrays have one shape. The points vary fastest."""
    solution, shape = landscape.solution, np.shape(next(iter(held.values())))
    columns, values = _coefficients(landscape, held, shape)
    if not solution.size:
        return solution
    problem, point = np.divmod(np.arange(solution.size * len(values)), len(values))
    task = refits.holding(landscape.task.select(problem), columns, values[point])
    if (varied := scouts.wavy(landscape, np.arange(solution.size))).any():
        best = _best(landscape, task, problem, (solution.size, *shape), columns, (varied & ~columns)[problem])
        landscape.record(problem, best.coef, best.ratio)
        task = replace(task, start=best.start)
    estimates, null = solution.estimates, take(solution.estimates.null, problem)
    if null is None:
        refit = estimate(task)
    else:  # what was aliased has been held at 0, and still has no estimate
        unknown = null.any(axis=2) & np.isnan(estimates.coef[problem])
        invalid = (unknown & columns).any(axis=1) | (task.invalid if task.invalid is not None else False)
        refit = estimate(task := replace(task, invalid=invalid if invalid.any() else None))
        refit = refit._replace(coef=np.where(unknown, np.nan, refit.coef), null=null)
    options = replace(solution.options, fixed={**solution.options.fixed, **held})
    # Copies of a group share its rows of the table, as resamples do.
    context = solution.data.context.select(problem)
    context = context._replace(redrawn=context.redrawn or bool(task.batch.groups))
    return Solution.of(Problem(task, solution.names, options, context), refit)


def _coefficients(
    landscape: Landscape, held: Mapping[str, np.ndarray], shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask `(1, p)` of the coefficients that `held` names, and their values `(points, p)`."""
    solution, box = landscape.solution, landscape.solution.data.task.box
    options = replace(solution.options, fixed=held, bounds={}, start={})
    further = dict(list(options.family.links.items())[1:]) if solution.likelihood else {}
    points = constraints(options, solution.names, further, shape)[1]
    columns, values = points.held[:1], points.lower
    if columns.sum() < len(held):
        raise ValueError(f"profile names one coefficient twice: {', '.join(held)}.")
    for j in np.flatnonzero(columns):
        name = solution.names[j]
        if box.held[:, j].any():
            raise ValueError(f"{name!r} is fixed, so it has no profile.")
        if solution.size and not solution.estimates.counted[:, j].any():
            raise ValueError(f"{name!r} is aliased, so it has no profile.")
        if (values[:, j].min() < box.lower[:, j]).any() or (values[:, j].max() > box.upper[:, j]).any():
            raise ValueError(f"The grid of {name!r} goes outside its bounds.")
    return columns, values


def _approached(landscape: Landscape, task: Task, problem: np.ndarray, columns: np.ndarray) -> Points:
    """Return refits that start from the fit, and go in shorter stages where that start is impossible."""
    centre, scatter, (held,) = landscape.centre.select(problem), landscape.scatter, columns
    way = np.where(columns, task.box.lower - centre.coef, 0)
    # To first order the other coefficients follow their regression on those that are held.
    trace = scatter[:, :, held] @ np.linalg.pinv(scatter[:, held][:, :, held], hermitian=True)
    start, slope = centre.start, apply(take(trace, problem), way[:, held])
    best = landscape.climb(task, problem, start + slope)
    index, done, stage = np.flatnonzero(~np.isfinite(best.value)), np.zeros(len(way)), np.full(len(way), 0.5)
    for _ in range(_MOST_STAGES):
        if not index.size:
            break
        share = np.minimum(done[index] + stage[index], 1)
        step = (share - done[index])[:, None]
        values = task.box.lower[index] - (1 - share[:, None]) * way[index]
        staged = refits.holding(task.select(index), columns, values)
        points = landscape.climb(staged, problem[index], start[index] + step * slope[index])
        possible = np.isfinite(points.value)
        moved, arrived = index[possible], np.flatnonzero(possible & (share == 1))
        slope[moved] = np.nan_to_num((points.start - start[index]) / step)[possible]
        start[moved], done[moved] = points.start[possible], share[possible]
        stage[index] *= np.where(possible, 2, 0.25)
        best = put(best, index[arrived], points.select(arrived), len(way))
        index = index[(done[index] < 1) & (stage[index] > 1e-4)]
    return best


def _best(
    landscape: Landscape,
    task: Task,
    problem: np.ndarray,
    shape: tuple[int, ...],
    columns: np.ndarray,
    varied: np.ndarray,
) -> Points:
    """Return the best refits from several starts, of which the last are their neighbours' best."""

    def improved(best: Points, index: np.ndarray, start: np.ndarray) -> tuple[Points, np.ndarray]:
        """Try a start for each of the refits `index`, and tell which of them it has helped."""
        if not index.size:
            return best, index
        new = landscape.climb(task.select(index), problem[index], start)
        gains = new.value > best.value[index] + enough[index]
        better = np.flatnonzero(gains & (new.settled | ~best.settled[index]))
        return put(best, index[better], new.select(better), len(problem)), index[better]

    centre, every = landscape.centre, np.arange(len(problem))
    enough = _GAIN * np.fmax(repeated_for(landscape.solution.dispersion, shape[0]), 0)[problem]
    best = _approached(landscape, task, problem, columns)
    given = take(landscape.solution.data.task.start, problem)
    best, changed = improved(best, every, repeated_for(given, len(every)))

    doubtful = scouts.suspect(landscape, problem) | ~best.settled
    if (index := np.flatnonzero(doubtful & varied.any(axis=1))).size:
        around = np.where(np.isfinite(best.value[index, None]), best.coef[index], centre.coef[problem[index]])
        some = task.select(index)
        points = scouts.scout(landscape, some, problem[index], around, varied[index], scouts.HELD)[1]
        climbed = points.select(np.arange(len(index) * scouts.HELD.starts, len(points.ratio)))
        for turn in range(scouts.HELD.climbs):
            own = slice(turn, None, scouts.HELD.climbs)
            hopeful = climbed.value[own] > best.value[index] + enough[index]
            best, helped = improved(best, index[hopeful], climbed.start[own][hopeful])
            changed = np.r_[changed, helped]

    places, is_new = every.reshape(shape), np.isin(every, changed)
    for _ in range(sum(shape[1:])):
        changed = changed[:0]
        for axis in range(1, len(shape)):
            before, after = (np.delete(places, end, axis).ravel() for end in (-1, 0))
            for source, index in (before, after), (after, before):
                useful = (is_new[source] | doubtful[index]) & np.isfinite(best.value[source])
                best, helped = improved(best, index[useful], best.start[source[useful]])
                changed = np.r_[changed, helped]
        if not changed.size:
            break
        is_new, doubtful = np.isin(every, changed), np.zeros_like(doubtful)
    return best
