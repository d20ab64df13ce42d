"""Curves and free-form models. They have no design to examine, so the solver's verdict mostly stands."""

from typing import TYPE_CHECKING

import numpy as np

from jaxlm.execution.arrays import never_alone, put, take
from jaxlm.execution.conditioning import SINGULAR
from jaxlm.execution.driving import optimize
from jaxlm.execution.estimates import Estimates
from jaxlm.families.links import FAR, PLATEAU
from jaxlm.objectives import Box, Regression
from jaxlm.solvers import DRIFTING, Outcome, Status

if TYPE_CHECKING:
    from jaxlm.execution.estimation import Task


def estimate_nonlinear(task: "Task") -> Estimates:
    model = task.batch.objective
    found = optimize(task.batch, task.start, task.box, task.rules.patient(), task.optimizer)
    sides = np.zeros(found.coef.shape)
    if isinstance(model, Regression):
        found = _try_short_steps(task, found)
        for part, link in zip(model.slices[1:], model.likelihood.links[1:], strict=True):
            if link.saturates:
                found, sides = _try_limit(task, found, sides, part.start)
    flat = (found.status == Status.CONVERGED) & ~(found.inflation < SINGULAR)
    estimates = Estimates.of(
        found._replace(status=np.where(flat, Status.NOT_IDENTIFIED, found.status)), task.box
    )
    at_limit = (sides != 0).any(axis=1) & (estimates.status == Status.CONVERGED)
    return estimates._replace(
        coef=np.where(sides != 0, sides * np.inf, estimates.coef),
        at_bound=estimates.at_bound | (sides != 0),
        status=np.where(at_limit, np.int8(Status.BOUNDARY), estimates.status),
    )


def _try_short_steps(task: "Task", found: Outcome) -> Outcome:
    """A long first step can strand a curve on a plateau, so those that failed begin again more warily."""
    index = np.flatnonzero(found.status > Status.CONVERGED)
    if not index.size or task.optimizer != "newton":
        return found
    some = task.select(never_alone(index, task.batch.size))
    rules = task.rules.patient()._replace(reach=np.float64(1))
    again = take(optimize(some.batch, some.start, some.box, rules, "newton"), slice(index.size))
    keep = np.flatnonzero((again.status == Status.CONVERGED) | (again.value > found.value[index]))
    return put(found, index[keep], take(again, keep), task.batch.size) if keep.size else found


def _try_limit(task: "Task", found: Outcome, sides: np.ndarray, j: int) -> tuple[Outcome, np.ndarray]:
    """Where coefficient j drifts, as log θ does, hold it at its limit if that fit is no worse."""
    coef, step = found.coef[:, j], found.newton[:, j]
    drifts = ((found.status == DRIFTING) & (coef * step > 0.1 * np.abs(coef))) | (np.abs(coef) > PLATEAU)
    unbounded = np.isinf(np.where(coef > 0, task.box.upper[:, j], task.box.lower[:, j]))
    index = np.flatnonzero(drifts & unbounded & (found.status != Status.CONVERGED))
    if not index.size:
        return found, sides
    some, before, tried = task.select(index), take(found, index), sides[index]
    tried[:, j] = np.sign(coef[index])
    box = Box(*(np.where(tried != 0, tried * FAR, bound) for bound in some.box))
    after = optimize(some.batch, before.coef, box, task.rules.patient(), task.optimizer)
    keep = np.flatnonzero(after.value >= before.value - 1e-7 * (np.abs(before.value) + before.spread))
    better = take((after._replace(steps=after.steps + before.steps), tried), keep)
    return put((found, sides), index[keep], better, task.batch.size) if keep.size else (found, sides)
