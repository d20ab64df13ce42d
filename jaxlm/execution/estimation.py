"""Fits a batch: every problem takes the fast route, and the few that look doubtful the careful one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxlm.execution import careful
from jaxlm.execution.arrays import take
from jaxlm.execution.batch import Batch
from jaxlm.execution.conditioning import EPS, WELL_CONDITIONED, Basis, Roles
from jaxlm.execution.coordinates import holding, roles_of, rotate, shared_basis, to_working, unchanged
from jaxlm.execution.driving import optimize
from jaxlm.execution.estimates import Collector, Estimates
from jaxlm.execution.nonlinear import estimate_nonlinear
from jaxlm.execution.streams import Stream
from jaxlm.execution.witnesses import estimate_stream
from jaxlm.objectives import Box, Firth, Regression
from jaxlm.solvers import Outcome, Rules, Status

_CAREFUL_ENTRIES = 2**21  # of the dense designs that the careful route holds at once
_REFINED_ENTRIES = 2**18  # least squares on a job up to this size gets every digit that its data holds


@dataclass(frozen=True, eq=False)
class Task:
    """A batch, and how to fit it. Arrays have a leading axis: one entry for each problem, or one for all."""

    batch: Batch
    start: np.ndarray  # NaN leaves an entry to the objective
    box: Box
    rules: Rules
    optimizer: Any = "newton"
    precision: float = EPS  # of the numbers in the designs, as they were given
    design_rows: np.ndarray | None = None  # the rows that decide which shared columns are aliased; else all
    invalid: np.ndarray | None = None  # problems that hold bad values

    def select(self, index: np.ndarray) -> "Task":
        start, box, invalid = take((self.start, self.box, self.invalid), index)
        return replace(self, batch=self.batch.select(index), start=start, box=box, invalid=invalid)


def estimate(task: Task) -> Estimates:
    batch = task.batch
    if isinstance(batch, Stream):
        return estimate_stream(task, estimate)
    if not batch.pads_rows:
        return _mark_invalid(estimate_nonlinear(task), task)

    refines = batch.objective.least_squares and _entries(batch) <= _REFINED_ENTRIES
    # Looking at the shared designs first pays for a large batch. A small one is quicker to try as it is.
    basis = None if batch.is_small else _shared_basis(task)
    found = _fast_route(task, basis)
    suspects = _suspects(found, task, refines, basis)
    if batch.is_small and suspects.size and (basis := _shared_basis(task)) is not None:
        found = _fast_route(task, basis)
        suspects = _suspects(found, task, refines, basis)
    estimates = Estimates.of(found, task.box, basis)
    if suspects.size:
        collector, basis = Collector(estimates, batch.size), basis or unchanged(batch.objective.width)
        for index, model in batch.select(suspects).parts(
            1 if careful.stays_coded(batch) else _CAREFUL_ENTRIES
        ):
            index = suspects[index]
            case = careful.Case.of(task, model, index, basis, suspects.size)
            collector.replace(index, careful.settle(case, take(found, index), basis, refines))
        estimates = collector.estimates()
    if isinstance(batch.objective, Firth) and estimates.transform is not None:
        # Jeffreys' penalty was taken in working coordinates.
        estimates = estimates._replace(value=estimates.value - np.linalg.slogdet(estimates.transform)[1])
    return _mark_invalid(estimates, task)


def _entries(batch: Batch) -> int:
    return (1 if batch.groups else batch.problems) * batch.length * batch.objective.width


def _shared_basis(task: Task) -> Basis | None:
    """None for one problem, whose design the careful route examines if need be."""
    batch = task.batch
    if batch.size == 1 and not batch.groups and task.design_rows is None:
        return None
    each = roles_of(task.box, task.start, np.zeros_like(task.box.held))
    roles = Roles(
        each.dropped[:1], each.fixed.all(axis=0, keepdims=True), each.kept.any(axis=0, keepdims=True)
    )
    rows = np.ones((1, batch.length), bool) if task.design_rows is None else task.design_rows
    return shared_basis(batch, rows, roles, task.precision)


def _fast_route(task: Task, basis: Basis | None) -> Outcome:
    batch, start, box, rules = task.batch, task.start, task.box, task.rules
    if basis is not None:
        batch = replace(batch, objective=rotate(batch.objective, basis.transform * ~basis.aliased[:, None]))
        start, box = to_working(basis, start), holding(box, basis.aliased)
    if batch.objective.likelihood.usually_concave:  # so a weak pivot means trouble with the design
        rules = rules._replace(fragile=np.float64(0.01 / WELL_CONDITIONED))
    found = optimize(batch, start, box, rules, task.optimizer)
    if batch.objective.likelihood.reaches_edges:  # where the slope happens to vanish on one, Newton converges
        found = found._replace(
            inflation=np.where(batch.map(_touches_edge, found.coef), np.inf, found.inflation)
        )
    return found


def _touches_edge(model: Regression, coef: Any) -> Any:
    return model.touches_edge(model.predictors(coef)[0])


def _suspects(found: Outcome, task: Task, refines: bool, basis: Basis | None) -> np.ndarray:
    trusted = (found.status == Status.CONVERGED.value) & (found.inflation <= WELL_CONDITIONED)
    if refines:  # the error of a coefficient grows with the conditioning and with its t statistic
        precision = np.abs(found.coef) / np.sqrt(np.diagonal(found.cov, axis1=1, axis2=2))
        sharpness = np.nan_to_num(precision).max(axis=1, initial=0) / np.sqrt(found.spread)
        trusted &= (basis is None) & (found.inflation <= 1e3) & (sharpness * np.sqrt(found.inflation) <= 100)
    if task.invalid is not None:
        trusted |= task.invalid
    return (~trusted).nonzero()[0]


def _mark_invalid(estimates: Estimates, task: Task) -> Estimates:
    if task.invalid is None:
        return estimates
    return estimates._replace(
        status=np.where(task.invalid, Status.INVALID_DATA, estimates.status).astype(np.int8),
        coef=np.where(task.invalid[:, None], np.nan, estimates.coef),
        point=np.where(task.invalid[:, None], np.nan, estimates.point),
        spread=np.where(task.invalid, np.nan, estimates.spread),
        value=np.where(task.invalid, np.nan, estimates.value),
    )
