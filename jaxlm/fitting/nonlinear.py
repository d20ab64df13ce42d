"""Curves, free-form models and streams. With no design to examine, the solver's verdict mostly stands."""

import numpy as np

from jaxlm.families.links import FAR, PLATEAU
from jaxlm.fitting.plans import maximize
from jaxlm.fitting.task import Task
from jaxlm.numerics.batches import put, take
from jaxlm.objectives import Regression
from jaxlm.solvers import Outcome


def settle(task: Task) -> tuple[Outcome, np.ndarray]:
    """Return the outcome, and for each coefficient the sign of the infinity that it is at, or 0."""
    model = task.batch.objective
    outcome = maximize(task.batch, task.start, task.box, task.rules.patient(), task.optimizer)
    sides = np.zeros(outcome.coef.shape)
    if isinstance(model, Regression):
        outcome = _try_short_steps(task, outcome)
        for part, link in zip(model.slices[1:], model.likelihood.links[1:], strict=True):
            if link.saturates:
                outcome, sides = _try_limit(task, outcome, sides, part.start)
    return outcome, sides


def _try_short_steps(task: Task, outcome: Outcome) -> Outcome:
    """A long first step can strand a curve on a plateau, so those that failed begin again more warily."""
    index = np.flatnonzero(outcome.failed)
    if not index.size or task.optimizer != "newton" or not task.batch.objective.is_curve:
        return outcome
    some = task.select(index)
    again = maximize(some.batch, some.start, some.box, task.rules.patient()._replace(reach=1.0))
    keep = np.flatnonzero(again.converged | (again.value > outcome.value[index]))
    return put(outcome, index[keep], take(again, keep), task.batch.size) if keep.size else outcome


def _try_limit(task: Task, outcome: Outcome, sides: np.ndarray, j: int) -> tuple[Outcome, np.ndarray]:
    """Where coefficient j drifts, as log θ does, hold it at its limit if that fit is no worse."""
    coef, step = outcome.coef[:, j], outcome.newton[:, j]
    drifts = (outcome.drifting & (coef * step > 0.1 * np.abs(coef))) | (np.abs(coef) > PLATEAU)
    unbounded = np.isinf(np.where(coef > 0, task.box.upper[:, j], task.box.lower[:, j]))
    index = np.flatnonzero(drifts & unbounded & ~outcome.converged)
    if not index.size:
        return outcome, sides
    some, before, tried = task.select(index), take(outcome, index), sides[index]
    tried[:, j] = np.sign(coef[index])
    box = some.box.holding(tried != 0, tried * FAR)
    after = maximize(some.batch, before.coef, box, task.rules.patient(), task.optimizer)
    keep = np.flatnonzero(after.value >= before.value - 1e-7 * (np.abs(before.value) + before.spread))
    better = take((after._replace(steps=after.steps + before.steps), tried), keep)
    return put((outcome, sides), index[keep], better, task.batch.size) if keep.size else (outcome, sides)
