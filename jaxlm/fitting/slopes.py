"""Fits users' functions whose derivatives need help: those that are NaN, and those that are differences.

A fit that succeeds with exact derivatives costs nothing more. One that fails is examined where it ended.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlm.families import Likelihood
from jaxlm.fitting.estimates import Collector, Estimates
from jaxlm.fitting.status import Status
from jaxlm.fitting.task import Task
from jaxlm.numerics.batches import apply, diagonals, repeated_for
from jaxlm.numerics.modes import Mode
from jaxlm.numerics.programs import Program, Remedy
from jaxlm.objectives import Evaluation, Objective, Regression

Fitter = Callable[[Task], Estimates]

_WORST_ERROR = 1e-2  # of differences. With more, the function is not smooth there
_NUDGE = 1e-3  # of a step uphill


def with_remedies(task: Task, fit: Fitter) -> Estimates:
    """Return `fit(task)`, with any remedy that its functions need, and the error of any differences."""
    if not (programs := _users_programs(task.batch.objective)):
        return fit(task)
    task = _measurable(task)
    estimates, tried = to_their_error(task, fit), min(program.remedy for program in programs)
    for remedy in _remedies(task.batch.objective, tried):
        failed = np.flatnonzero(estimates.status == Status.NOT_CONVERGED)
        if not failed.size:
            break
        points = _points(estimates, task, failed)
        broken, points = _broken(_some(task, failed), points)
        if not broken.any():
            break
        index, remedied = failed[broken], _measurable(_with_fields(task, remedy=remedy))
        if (index := index[_is_sound(_at(_some(remedied, index), points[broken]))]).size:
            again = to_their_error(_some(remedied, index), fit)
            again = again._replace(remedy=np.full(1, remedy, np.int8))
            task, estimates = remedied, _replaced(estimates, index, again, task)
    return estimates


def _users_programs(model: Objective) -> list[Program]:
    return [leaf for leaf in jax.tree.leaves(model, is_leaf=_is_whole) if isinstance(leaf, Program)]


def as_fitted(task: Task, estimates: Estimates) -> Task:
    """Return the task with the remedy that gave its `estimates`, which later derivatives need too."""
    task = task if estimates.remedy is None else _with_fields(task, remedy=Remedy(estimates.remedy.max()))
    return task if estimates.differenced is None else _measurable(task)


def _differenced_order(model: Objective) -> int:
    """Return the lowest order of derivative that is taken by differences, or 0 if the fit needs none."""
    programs = _users_programs(model)
    if isinstance(model, Regression) and not model.likelihood.builtin:  # its other functions only give values
        programs = [model.likelihood.programs["kernel"], *_users_programs(replace(model, likelihood=None))]  # type: ignore[arg-type]
    return min(
        (p.modes.index(Mode.DIFFERENCES) + 1 for p in programs if Mode.DIFFERENCES in p.modes), default=0
    )


def _is_whole(node: object) -> bool:
    return isinstance(node, Program) or (isinstance(node, Likelihood) and node.builtin)


def _with_fields(task: Task, **fields: Any) -> Task:
    def changed(leaf: Any) -> Any:
        return replace(leaf, **fields) if isinstance(leaf, Program) else leaf

    return replace(task, batch=task.batch.changed(partial(jax.tree.map, changed, is_leaf=_is_whole)))


def _measurable(task: Task) -> Task:
    """Return the task with the widths of any differences as an argument, so that one program serves."""
    return _with_fields(task, stretch=np.ones(1)) if _differenced_order(task.batch.objective) else task


def _remedies(model: Objective, tried: Remedy) -> list[Remedy]:
    goes_forwards = isinstance(model, Regression)
    return [one for one in Remedy if one > tried and not (goes_forwards and one is Remedy.FORWARD_GUARDS)]


def _some(task: Task, index: np.ndarray) -> Task:
    return task if len(index) == task.batch.size else task.select(index)


def _points(estimates: Estimates, task: Task, index: np.ndarray) -> np.ndarray:
    return repeated_for(estimates.finite, task.batch.size)[index]


def _replaced(estimates: Estimates, index: np.ndarray, part: Estimates, task: Task) -> Estimates:
    if len(index) == task.batch.size:
        return part
    collector = Collector(estimates, task.batch.size)
    collector.replace(index, part)
    return collector.estimates()


def _at(task: Task, points: np.ndarray) -> Evaluation:
    batch = task.batch
    if batch.objective.is_curve:  # as its last steps were, so that their program serves
        batch = batch.changed(lambda model: model.with_bend(True))
    return batch.sum(type(batch.objective).evaluate, points, repeated=True)


def _is_sound(at: Evaluation) -> np.ndarray:
    return np.isfinite(at.value + (at.score + diagonals(at.information)).sum(axis=1))


def _broken(task: Task, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tell which problems have a value without derivatives at or just past their `points`, and say where.

    Newton rejects such a point, so a run that meets one on its way ends just short of it.
    """
    at = _at(task, points)
    if (sound := _is_sound(at)).any():
        step = np.nan_to_num(_NUDGE * at.score / np.abs(diagonals(at.information)), posinf=0, neginf=0)
        points = np.where(sound[:, None], task.box.clip(points + step), points)
        at = _at(task, points)
    return np.isfinite(at.value) & ~_is_sound(at), points


def to_their_error(task: Task, fit: Fitter) -> Estimates:
    """Fit. If that takes differences, measure their error, and ask for no more digits than it leaves."""
    if not (order := _differenced_order(task.batch.objective)):
        return fit(task)
    task = _measurable(task)
    estimates = fit(task)
    error, floor = _errors(task, estimates)
    blurred = (estimates.status == Status.NOT_CONVERGED) & (floor > task.rules.tol) & (error < _WORST_ERROR)
    if (index := np.flatnonzero(blurred)).size:
        rules = task.rules._replace(tol=float(floor[index].max()))
        some = replace(_some(task, index), start=_points(estimates, task, index), rules=rules)
        estimates = _replaced(estimates, index, fit(some), task)
        error = _errors(task, estimates)[0]
    is_rough = (estimates.status == Status.CONVERGED) & ~(error < _WORST_ERROR)
    status = np.where(is_rough, Status.NOT_CONVERGED.value, estimates.status).astype(estimates.status.dtype)
    return estimates._replace(status=status, differenced=np.full(1, order, np.int8), difference_error=error)


def _errors(task: Task, estimates: Estimates) -> tuple[np.ndarray, np.ndarray]:
    """Return how far halving the widths moves each problem's results, and the tolerance that this allows.

    The first is relative to the standard errors, and is the worse of their change and that of the estimates.
    """
    points = _points(estimates, task, np.arange(task.batch.size))
    wide, narrow = _at(task, points), _at(_with_fields(task, stretch=np.full(1, 0.5)), points)
    cov = estimates.to_coefficients(np.asarray(estimates.inverse))
    shift = wide.score - narrow.score
    decrement = np.abs((shift * apply(cov, shift)).sum(axis=1)) * wide.nobs / wide.spread
    variances = diagonals(cov @ (wide.information - narrow.information) @ cov)
    spread = np.abs(variances / np.where(diagonals(cov) == 0, 1, diagonals(cov))).max(axis=1)
    error = np.maximum(np.sqrt(decrement), spread)
    return error, (10 * error) ** 2
