"""Fits a batch: every problem takes the fast route, and the few that look doubtful the careful one."""

from contextlib import nullcontext
from functools import partial

import numpy as np

from jaxlm.fitting import careful, links, nonlinear, restarts, slopes, streams
from jaxlm.fitting.careful.edges import clearances, touches_edge
from jaxlm.fitting.estimates import Collector, Estimates
from jaxlm.fitting.plans import maximize
from jaxlm.fitting.task import Task, roles_of
from jaxlm.numerics.batches import diagonals, take
from jaxlm.numerics.conditioning import WELL_CONDITIONED, Basis, Roles
from jaxlm.objectives import Regression
from jaxlm.runtime.progress import Progress
from jaxlm.runtime.streams import Stream
from jaxlm.runtime.threads import in_parallel, refuse_if_forked, serial_blas
from jaxlm.solvers import Outcome

_CAREFUL_ENTRIES = 2**21  # of the dense designs that the careful route holds at once
_REFINED_ENTRIES = 2**18  # least squares on a job up to this size gets every digit that its data holds


def estimate(task: Task) -> Estimates:
    """Fit every problem of `task`."""
    if task.links is not None:
        return links.estimate(task, estimate)
    refuse_if_forked()
    # A wide lone problem is one large product after another, which the library's own threads do best.
    is_wide = task.batch.size == 1 and task.batch.objective.width >= 256
    with Progress(task.progress), nullcontext() if is_wide else serial_blas:
        if isinstance(task.batch, Stream):
            return slopes.with_remedies(task, partial(streams.estimate, in_memory=_estimate_linear))
        first = slopes.with_remedies(task, _from_one_start)
        task, again = slopes.as_fitted(task, first), partial(slopes.to_their_error, fit=_from_one_start)
        estimates = restarts.improved(task, first, again)._replace(remedy=first.remedy)
        if task.batch.objective.is_linear:
            return estimates
        return nonlinear.with_signs_as_started(task, estimates)


def _from_one_start(task: Task) -> Estimates:
    if task.batch.objective.is_linear:
        return _estimate_linear(task)
    outcome, sides, _, on_edge = nonlinear.settle(task)
    return Estimates.of(outcome, task, sides=sides, on_edge=on_edge)


def _estimate_linear(task: Task) -> Estimates:
    batch, model = task.batch, task.batch.objective
    entries = (1 if batch.groups else batch.size) * batch.length * model.width
    refines = model.least_squares and entries <= _REFINED_ENTRIES
    basis = _shared_basis(task)
    outcome = _fast_route(task, basis)
    estimates, suspects = Estimates.of(outcome, task, basis), _suspects(outcome, task, refines, basis)
    if not suspects.size:
        return estimates
    if batch.is_scattered and batch.size == 1 and model.penalty is None:  # no process could examine it alone
        return streams.estimate(task, _estimate_linear)
    collector, basis = Collector(estimates, batch.size), basis or Basis.unchanged(model.width)

    def settle(some: tuple[np.ndarray, Regression]) -> tuple[np.ndarray, Estimates]:
        index = suspects[some[0]]
        case = careful.Case.of(task, some[1], index, basis)
        return index, careful.settle(case, take(outcome, index), basis, refines)

    runs = batch.select(suspects).on_host(_CAREFUL_ENTRIES if model.designs[0].is_dense else 1)
    for index, settled in in_parallel(settle, runs):
        collector.replace(index, settled)
    return collector.estimates()


def _shared_basis(task: Task) -> Basis | None:
    """Return a basis for the designs that all problems share, or None if they need none.

    One problem gets none, since the careful route examines its design if need be.
    """
    batch, model = task.batch, task.batch.objective
    if batch.size == 1 and not batch.groups and task.design_rows is None:
        return None
    each = roles_of(task.box, task.start, model.penalty, np.zeros((1, model.width), bool))
    roles = Roles(each.dropped, np.atleast_2d(each.fixed.all(axis=0)), np.atleast_2d(each.kept.any(axis=0)))
    rows = np.ones((1, batch.length), bool) if task.design_rows is None else task.design_rows
    parts = zip(model.designs, model.slices, strict=True)
    basis = Basis.joined(
        [design.shared_basis(rows, roles.of_columns(part), task.precision) for design, part in parts]
    )
    return basis if basis.null.any() or (basis.transform != np.eye(model.width)).any() else None


def _fast_route(task: Task, basis: Basis | None) -> Outcome:
    batch, start, box, rules = task.batch, task.start, task.box, task.rules
    if basis is not None:
        batch = batch.changed(lambda model: model.rotated(basis.transform * ~basis.aliased[:, None]))
        start, box = basis.to_working(start), box.holding(basis.aliased)
    if batch.objective.likelihood.usually_concave:  # so a weak pivot means trouble with the design
        rules = rules._replace(fragile=0.01 / WELL_CONDITIONED)
    outcome = maximize(batch, start, box, rules, task.optimizer)
    if not batch.objective.likelihood.reaches_edges:
        return outcome
    # Where the slope happens to vanish on an edge, Newton converges there.
    on_edge = touches_edge(batch.sum(clearances, outcome.coef, join=np.maximum))
    return outcome._replace(inflation=np.where(on_edge, np.inf, outcome.inflation))


def _suspects(outcome: Outcome, task: Task, refines: bool, basis: Basis | None) -> np.ndarray:
    inflation = outcome.inflation
    trusted = outcome.converged & (inflation <= WELL_CONDITIONED)
    if refines:  # the error of a coefficient grows with the conditioning and with its t statistic
        precision = np.abs(outcome.coef) / np.sqrt(diagonals(outcome.cov))
        sharpness = np.nan_to_num(precision).max(axis=1, initial=0) / np.sqrt(outcome.spread)
        trusted &= (basis is None) & (inflation <= 1e3) & (sharpness * np.sqrt(inflation) <= 100)
    return np.flatnonzero(~trusted if task.invalid is None else ~(trusted | task.invalid))
