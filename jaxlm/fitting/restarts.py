"""Looks for a higher maximum from further starts, as one more batch.

All starts climb roughly. Only those that get above their problem's fit are then fitted in full.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeGuard

import numpy as np

from jaxlm.families.links import FAR
from jaxlm.fitting import plans, starts
from jaxlm.fitting.estimates import Collector, Estimates
from jaxlm.fitting.scatter import scattered
from jaxlm.fitting.status import Status
from jaxlm.fitting.task import Task
from jaxlm.numerics.arrays import Array
from jaxlm.numerics.batches import diagonals, repeated_for, take
from jaxlm.objectives import Objective, Regression
from jaxlm.runtime import Batch

_USUAL = 20  # starts
# The rows up to which simulations show other maxima beside a regular one: from a link, and from a family.
_FEW_ROWS = 200, 80
_ROUGH = 1e-6, 40  # the tolerance and the steps of a climb
_FINISHED = 3  # climbs of a problem that are fitted in full
_HIGHER = 1e-5  # the gain in log-likelihood from which another maximum is kept
_ENTRIES = 2**22  # of the covariances that one batch of climbs returns

Fit = Callable[[Task], Estimates]


def improved(task: Task, estimates: Estimates, fit: Fit) -> Estimates:
    """Return the `estimates` that `fit` has made of `task`, with any better maximum in their place."""
    doubtful, count = _doubtful(task, estimates)
    if not (count and doubtful.any()):
        return estimates
    collector, index = Collector(estimates, task.batch.size), np.flatnonzero(doubtful)
    step = max(1, _ENTRIES // (count * task.batch.objective.width**2))
    for some in np.split(index, range(step, len(index), step)):
        first = take(estimates._replace(inverse=None), some)
        problems, candidates = _candidates(task.select(some), first, count)
        if problems.size:
            again = fit(replace(task.select(some[problems]), start=candidates))
            winners = _winners(task.batch.objective, problems, again, first)
            if winners.size:
                collector.replace(some[problems[winners]], take(again, winners))
    return collector.estimates()


def _doubtful(task: Task, estimates: Estimates) -> tuple[np.ndarray, int]:
    """Return which problems get further starts, and how many."""
    model, status = task.batch.objective, estimates.status
    has_rows = (status != Status.INVALID_DATA) & (estimates.nobs > 0)
    if task.restarts is not None:
        return has_rows, 0 if model.least_squares else task.restarts
    has_rows &= np.isfinite(estimates.value)  # an impossible start is the caller's to know of
    troubled = has_rows & (status != Status.CONVERGED) & (status != Status.NO_FINITE_MLE)
    if task.is_one_run:
        return troubled, 0
    if not isinstance(model, Regression) or model.is_curve:
        return troubled | (has_rows & _near_a_bound(task, estimates)), _USUAL
    if not model.likelihood.builtin or not np.isnan(task.start).all():
        return troubled, 0
    if model.likelihood.is_concave:  # given its further parameters, one of which may wrongly be at its limit
        return (_fit_poorly(task, estimates, troubled), 1) if len(model.designs) > 1 else (troubled, 0)
    is_small = estimates.nobs <= _FEW_ROWS[len(model.designs) > 1]
    return has_rows & (is_small | ~estimates.has_maximum), _USUAL


def _fit_poorly(task: Task, estimates: Estimates, among: np.ndarray) -> np.ndarray:
    """Tell which of some fits leave the deviance that overdispersion needs, to make a second maximum."""
    poor, index = np.zeros_like(among), np.flatnonzero(among)
    if index.size:
        some = take(estimates._replace(inverse=None), index)
        limit = np.where(np.isinf(some.coef), np.sign(some.coef) * FAR, some.finite)
        poor[index] = ~(task.batch.select(index).sum(_deviance, limit) < 0.9 * some.spread)
    return poor


def _deviance(model: Regression, coef: Array) -> Array:
    return model.deviance(model.predictors(coef))


def _near_a_bound(task: Task, estimates: Estimates) -> np.ndarray:
    """Tell which fits have a bound within three standard errors, which is the mark of a flat likelihood."""
    if not task.box.is_bounded:
        return np.zeros(1, bool)
    room = np.minimum(estimates.point - task.box.lower, task.box.upper - estimates.point)
    variances = diagonals(estimates.inverse) * (estimates.spread / estimates.nobs)[:, None]
    return np.asarray((room**2 < 9 * variances).any(axis=1))


def _to_beat(model: Objective, estimates: Estimates) -> np.ndarray:
    """Return the height from which another maximum is better. Any is better than a spike."""
    value, failed = estimates.value, ~estimates.has_maximum
    margin = _HIGHER * estimates.spread / estimates.nobs + 1e-12 * np.abs(value)
    on_spike = failed & _has_spikes(model)
    return np.where(on_spike | np.isnan(value + margin), -np.inf, value + np.where(failed, -margin, margin))


def _candidates(task: Task, first: Estimates, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the problems and the ends `(candidates, p)` of the best few climbs that beat their fit."""
    size = task.batch.size
    if first.null is not None:
        task = replace(task, box=task.box.holding(diagonals(first.null) != 0))
    centre, owners = _centre(task, first), np.arange(size).repeat(count)
    many = task.select(owners)
    start = centre
    if count > 1 or task.restarts is not None:
        start = _possible(many, _starts(task, centre, count), centre[owners])
    ends = plans.maximize(many.batch, start, many.box, task.rules.rough(*_ROUGH))
    to_beat = _to_beat(task.batch.objective, first)[owners]
    height = np.where(ends.value > to_beat, ends.value, -np.inf).reshape(size, count)
    # One that is still rising may be on a spike without a top, so it must not crowd out those that have one.
    order = np.lexsort((-height, ends.failed.reshape(size, count) | np.isinf(height)))
    ranked = np.take_along_axis(height, order, axis=1)
    wanted = np.isfinite(ranked) & ~np.isclose(ranked, np.roll(ranked, 1, axis=1), 1e-7, 0)
    wanted[:, 0] = np.isfinite(ranked[:, 0])
    problems, places = np.nonzero(wanted & (wanted.cumsum(axis=1) <= _FINISHED))
    return problems, ends.coef[problems * count + order[problems, places]]


def _centre(task: Task, first: Estimates) -> np.ndarray:
    """Return the fit where it is a regular maximum, with 0 for what is infinite. Else return the start."""
    start = plans.completed_start(task.batch, task.start, task.box)
    if not task.batch.objective.is_linear:
        return np.where((first.status == Status.CONVERGED)[:, None], first.finite, start)
    centre = np.where(first.has_maximum[:, None] & np.isfinite(first.coef), first.finite, start)
    return np.where(np.isinf(first.coef) & first.has_maximum[:, None], 0, centre).clip(*task.box)


def _starts(task: Task, centre: np.ndarray, count: int) -> np.ndarray:
    """Return `count` starts for each problem, problem by problem: `(starts, p)`."""
    model = task.batch.objective
    points = scattered(centre, _root(task, centre), task.box, count)
    if not model.is_linear:  # other maxima are then often as far away as the parameters are large
        given = repeated_for(np.where(np.isnan(task.start), centre, task.start), len(centre))
        sizes = np.maximum(np.abs(given), np.abs(centre))
        points[:, ::2] = scattered(given, np.where(sizes > 0, sizes, 1) / 6, task.box, count)[:, ::2]
    elif isinstance(model, Regression) and not task.batch.is_tall:
        first, exact = model.slices[0], slice(count // 3, None)
        points[:, exact, first] = _through_few_rows(task, count - exact.start)[..., first]
    if (stride := starts.stride(model, task.batch.sum)) is not None:
        points = points.clip((centre - stride)[:, None], (centre + stride)[:, None])
        # A maximum may also be at the limit of the last further parameter, as that of least squares is.
        points[:, 0], points[:, 0, -1] = centre, centre[:, -1] + 2 * np.nan_to_num(stride[:, -1], posinf=0)
    return points.clip(*(bound[:, None] for bound in task.box)).reshape(-1, model.width)


def _through_few_rows(task: Task, count: int) -> np.ndarray:
    """Return starts `(problems, count, p)` that fit a few rows exactly, and give up on the others."""
    model, points = task.batch.objective, np.empty((task.batch.size, count, task.batch.objective.width))
    for index, some in task.batch.on_host(_ENTRIES // count):
        some, box = some.guarded(), take(task.box, index.repeat(count))
        usable = repeated_for(some.rows.usable, len(index))
        draws = np.random.default_rng(0).random((some.length, count))
        lots = np.where(usable[..., None], draws[usable.cumsum(axis=1) - 1], np.inf).mT.reshape(
            -1, some.length
        )
        chosen = lots.argsort().argsort() < (~box.held[:, model.slices[0]]).sum(axis=1, keepdims=True)
        few = Batch(take(some, np.arange(len(index)).repeat(count)).keeping(chosen), len(chosen))
        start = plans.completed_start(few, np.full((1, model.width), np.nan), box)
        points[index] = start.reshape(len(index), count, -1)
    return points


def _root(task: Task, centre: np.ndarray) -> np.ndarray:
    """Return the root `(problems, p, p)` of what would be the covariance, were `centre` a maximum."""
    at, free = task.batch.sum(type(task.batch.objective).evaluate, centre, repeated=True), ~task.box.held
    sizes = np.sqrt(np.abs(diagonals(at.information)))
    scale = np.where(free & (sizes > 0) & np.isfinite(sizes), 1 / sizes, 0)
    spectrum, axes = np.linalg.eigh(np.nan_to_num(at.information * scale[:, None] * scale[..., None]))
    unit = np.sqrt(at.spread / at.nobs)[:, None, None]
    # The symmetric root does not depend on the signs or the order of the axes.
    return unit * scale[..., None] * (axes / np.sqrt(np.abs(spectrum).clip(1e-6))[:, None] @ axes.mT)


def _possible(task: Task, start: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the starts, each drawn towards its `centre` until the likelihood is finite there."""
    start, index = np.array(start), np.arange(len(start))
    for _ in range(8):
        value = task.batch.select(index).sum(type(task.batch.objective).value, start[index])
        if not (index := index[~np.isfinite(value)]).size:
            break
        start[index] = (start[index] + centre[index]) / 2
    return start


def _winners(model: Objective, problems: np.ndarray, again: Estimates, first: Estimates) -> np.ndarray:
    """Return the best of the full fits `again` for each of their `problems`, if it beats the `first`."""
    is_better = again.has_maximum & (again.value > _to_beat(model, first)[problems])
    if _has_spikes(model):  # rounding can put a top on one
        errors = np.sqrt(again.variances(again.inverse))
        is_better &= ~((errors < 1e-9 * np.abs(again.coef)) & (errors > 0) & np.isfinite(again.coef)).any(
            axis=1
        )
        is_better &= ~np.isneginf(again.coef[:, model.slices[0].stop :]).any(axis=1)
    better = np.flatnonzero(is_better)
    better = better[np.argsort(-again.value[better], kind="stable")]
    return better[np.unique(problems[better], return_index=True)[1]]


def _has_spikes(model: Objective) -> TypeGuard[Regression]:
    return isinstance(model, Regression) and model.likelihood.has_spikes
