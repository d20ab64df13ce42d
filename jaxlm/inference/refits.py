"""Tasks that fit a solution's problems again, with other rows or with some coefficients held."""

from dataclasses import replace

import numpy as np

from jaxlm.fitting import Estimates, Status, Task
from jaxlm.inference.fitted import Fitted
from jaxlm.numerics.arrays import Array
from jaxlm.numerics.batches import diagonals
from jaxlm.objectives import Regression
from jaxlm.runtime.streams import Stream


def reached(estimates: Estimates) -> np.ndarray:
    """Return which problems are at their maximum, be it at a bound or at infinity."""
    at_maximum = estimates.has_maximum
    if estimates.null is None:
        return at_maximum
    # A group without the baseline level can have a maximum and yet no coefficient that keeps its name.
    nameless = (estimates.status == Status.NOT_IDENTIFIED) & (estimates.nobs > 0)
    return at_maximum | nameless & ~(estimates.counted & np.isfinite(estimates.coef)).any(axis=1)


def again(fitted: Fitted) -> Task:
    """Return the task of `fitted`, starting where it ended."""
    task, estimates = fitted.data.task, fitted.estimates
    if isinstance(task.batch, Stream):
        task.batch.refuse("A profile or a bootstrap")
    # What was aliased in one fit is so in its copies.
    if task.batch.objective.is_linear and task.design_rows is None:
        model = task.batch.objective
        task = replace(task, design_rows=task.batch.rows(_usable) == 1 if model.gaps else model.rows.usable)
    if fitted.is_linear_model:  # its own start is the answer
        return task
    warm = (estimates.status == Status.CONVERGED)[:, None]
    return replace(task, start=np.where(warm, estimates.finite, task.start))


def _usable(model: Regression) -> Array:
    return model.rows.usable


def holding(task: Task, columns: np.ndarray, values: np.ndarray | float = 0.0) -> Task:
    """Return `task` with the coefficients in the mask `columns` `(problems, p)` fixed at `values`."""
    return replace(task, box=task.box.holding(columns, values))


def without_aliased(fitted: Fitted) -> Task:
    """Return the task of `again`, in which an aliased column cannot step in for one that is held."""
    task, null = again(fitted), fitted.estimates.null
    if null is None:
        return task
    aliased = diagonals(null) != 0
    if task.batch.objective.penalty is not None:  # Jeffreys' counts every column that is not zero
        cleared = np.eye(aliased.shape[1]) * ~aliased[:, None]
        task = replace(task, batch=task.batch.changed(lambda model: model.rotated(cleared)))
    return holding(task, aliased)
