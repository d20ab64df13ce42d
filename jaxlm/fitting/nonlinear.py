"""Curves, free-form models and streams. With no design to examine, each remedy is judged by its refits."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxlm.families.links import FAR, PLATEAU
from jaxlm.fitting import plans
from jaxlm.fitting.careful.edges import BARRIERS, clearances, touches_edge
from jaxlm.fitting.estimates import Estimates
from jaxlm.fitting.task import Task
from jaxlm.numerics.batches import diagonals, put, take
from jaxlm.objectives import Box, Regression
from jaxlm.solvers import Outcome, Stop

_MOST_DOUBLINGS = 12  # in one problem
_STEPS_OF_A_REFIT = 60
_RUNNING = 1e-3  # the share of itself by which a coefficient that runs away still grows in a step
_FAR_OUT = 1e9, 1e3


class Settled(NamedTuple):
    outcome: Outcome
    sides: np.ndarray  # the sign of the infinity that each coefficient is at, or 0; NaN if one drags it along
    held: np.ndarray  # which of these are held there
    on_edge: np.ndarray  # which problems have a mean on the edge of its range


def settle(task: Task) -> Settled:
    model, size = task.batch.objective, task.batch.size
    outcome = _maximize(task, task.start, task.box)
    sides = np.zeros(outcome.coef.shape)
    settled = Settled(outcome, sides, sides != 0, np.zeros(size, bool))
    may_go_on = not task.is_one_run
    if may_go_on and model.is_curve:
        settled = _on_some(outcome.failed, _with_short_steps, task, settled)
    if isinstance(model, Regression):
        for part, link in zip(model.slices[1:], model.likelihood.links[1:], strict=True):
            drifts = _drifts(task, settled.outcome, part.start) & link.saturates
            settled = _on_some(drifts, _at_limit, task, settled, part.start)
    if may_go_on and not model.is_linear:
        unfinished = ~settled.outcome.converged & np.isfinite(settled.outcome.value)
        settled = _on_some(unfinished, _at_infinity, task, settled)
    has_edges = isinstance(model, Regression) and model.likelihood.reaches_edges
    if may_go_on and has_edges and model.penalty is None:
        touches = touches_edge(task.batch.sum(clearances, settled.outcome.coef, join=np.maximum))
        stuck = settled.outcome.failed | (touches & ~((settled.sides != 0) & ~task.has_limits).any(axis=1))
        settled = _on_some(stuck & np.isfinite(settled.outcome.value), _along_barrier, task, settled)
    return settled


def with_signs_as_started(task: Task, estimates: Estimates) -> Estimates:
    """Of two twins that differ in a coefficient's sign, as those of a width do, return the start's."""
    model, point = task.batch.objective, estimates.point
    crossed = (point * task.start < 0) & (task.box.clip(-point) == -point) & np.isfinite(estimates.coef)
    for j in np.flatnonzero(crossed.any(axis=0)) if model.penalty is None else ():
        index, signs = np.flatnonzero(crossed[:, j]), np.where(np.arange(model.width) == j, -1, 1)
        value = partial(task.batch.select(index).sum, type(model).value)
        if (index := index[value(estimates.point[index] * signs) == value(estimates.point[index])]).size:
            coef, point, inverse = take(own := (estimates.coef, estimates.point, estimates.inverse), index)
            twins = coef * signs, point * signs, inverse * np.outer(signs, signs)
            coef, point, inverse = put(own, index, twins, task.batch.size)
            estimates = estimates._replace(coef=coef, point=point, inverse=inverse)
    return estimates


def _maximize(task: Task, start: np.ndarray, box: Box) -> Outcome:
    return plans.maximize(task.batch, start, box, task.rules.patient(), task.optimizer)


def _on_some(
    mask: np.ndarray,
    remedy: Callable[..., tuple[Settled, np.ndarray]],
    task: Task,
    settled: Settled,
    *more: float,
) -> Settled:
    """Try a remedy on the problems in `mask`, and keep it for those that it says are better."""
    if not (index := np.flatnonzero(mask)).size:
        return settled
    tried, is_better = remedy(task.select(index), take(settled, index), *more)
    keep = np.flatnonzero(is_better)
    return put(settled, index[keep], take(tried, keep), task.batch.size) if keep.size else settled


def _after(settled: Settled, outcome: Outcome) -> Settled:
    return settled._replace(outcome=outcome._replace(steps=outcome.steps + settled.outcome.steps))


def _slack(outcome: Outcome) -> np.ndarray:
    """Return the change in the value within which a limit is as good as the point that drifted to it."""
    return 1e-7 * (np.abs(outcome.value) + outcome.spread)


def _with_short_steps(task: Task, settled: Settled) -> tuple[Settled, np.ndarray]:
    """A long first step can strand a curve on a plateau, so begin again more warily."""
    again = _maximize(replace(task, rules=task.rules._replace(reach=1.0)), task.start, task.box)
    return settled._replace(outcome=again), again.converged | (again.value > settled.outcome.value)


def _along_barrier(task: Task, settled: Settled) -> tuple[Settled, np.ndarray]:
    """Follow a barrier from the start. If the least distance from the edge shrinks with it, stop there."""
    before, start, distances = settled.outcome, task.start, []
    task = replace(task, box=task.box.holding(settled.held, before.coef))
    for weight in BARRIERS:
        walled = replace(task, batch=task.batch.with_(barrier=weight * before.spread / before.nobs))
        settled = _after(settled, last := _maximize(walled, start, task.box))
        start = np.where(last.failed[:, None], task.start, last.coef)
        distances.append(-task.batch.sum(clearances, last.coef, join=np.maximum)[0])
    on_edge = distances[-1] < distances[-2] / 5
    value = task.batch.sum(Regression.value, last.coef)
    # The barrier's curvature says nothing of whether the coefficients are identified.
    outcome = settled.outcome._replace(value=value, inflation=np.ones(len(value)))
    settled = _on_some(~on_edge, _go_on, task, settled._replace(outcome=outcome, on_edge=on_edge))
    return settled, settled.outcome.value >= before.value - _slack(before)


def _go_on(task: Task, settled: Settled) -> tuple[Settled, np.ndarray]:
    return _after(settled, _maximize(task, settled.outcome.coef, task.box)), np.ones(task.batch.size, bool)


def _drifts(task: Task, outcome: Outcome, j: int) -> np.ndarray:
    """Tell where coefficient j of a further predictor drifts, as log θ does."""
    coef, step = outcome.coef[:, j], outcome.newton[:, j]
    drifts = (outcome.drifting & (coef * step > 0.1 * np.abs(coef))) | (np.abs(coef) > PLATEAU)
    return drifts & _is_open(task.box, outcome.coef)[:, j] & ~outcome.converged


def _is_open(box: Box, coef: np.ndarray) -> np.ndarray:
    """Tell which coefficients have no bound on their own side of 0."""
    return np.isinf(np.where(coef > 0, box.upper, box.lower))


def _at_limit(task: Task, settled: Settled, j: int) -> tuple[Settled, np.ndarray]:
    """Hold coefficient j at its limit, which is better if that fit is no worse."""
    before, sides = settled.outcome, np.array(settled.sides)
    sides[:, j] = np.sign(before.coef[:, j])
    after = _maximize(task, before.coef, task.box.holding(sides != 0, sides * FAR))
    tried = _after(settled, after)._replace(sides=sides, held=sides != 0)
    return tried, after.value >= before.value - _slack(before)


def _at_infinity(task: Task, settled: Settled) -> tuple[Settled, np.ndarray]:
    """Hold coefficients that run away, one at a time, until the others converge."""
    waiting = np.ones(task.batch.size, bool)
    task = replace(task, rules=task.rules.rough(0, _STEPS_OF_A_REFIT))
    for _ in range(_MOST_DOUBLINGS):
        before, own = settled, replace(task, box=task.box.holding(settled.held, settled.outcome.coef))
        settled = _on_some(waiting, _twice_as_far, own, settled)
        waiting = (settled.outcome.steps > before.outcome.steps) & ~settled.outcome.converged
    waiting = settled.outcome.converged
    for factor in _FAR_OUT:
        before, settled = settled, _on_some(waiting, _far_out, task, settled, factor)
        waiting = waiting & (settled.outcome.steps == before.outcome.steps)
    return settled, settled.outcome.converged


def _far_out(task: Task, settled: Settled, factor: float) -> tuple[Settled, np.ndarray]:
    """Move what is infinite much further, if that can be computed, so that new rows get their limits too."""
    before, runs = settled.outcome, (np.abs(settled.sides) == 1) & ~task.has_limits
    start = np.where(runs, factor * before.coef, before.coef)
    after = _maximize(task, start, task.box.holding(settled.held, start))
    return _after(settled, after), after.converged & (np.abs(after.value - before.value) <= _slack(before))


def _twice_as_far(task: Task, settled: Settled) -> tuple[Settled, np.ndarray]:
    """Hold the coefficient that runs fastest at twice its value. It is at infinity if the fit stays level."""
    before = settled.outcome
    coef, start = before.coef, np.nan_to_num(task.start)
    # Once a slope has underflowed, only the way that a coefficient has come tells where it was heading.
    pace = np.fmax(before.newton / coef, 1e-6 * (np.abs(coef) / np.where(start == 0, 1, np.abs(start)) - 2))
    pace = np.where(_is_open(task.box, coef) & np.isfinite(pace), pace, 0)
    runs = (np.arange(coef.shape[1]) == pace.argmax(axis=1, keepdims=True)) & (pace > 0)
    after = _maximize(task, coef, task.box.holding(runs, 2 * coef))
    is_level = runs.any(axis=1) & (np.abs(after.value - before.value) <= _slack(before))
    if (unsure := np.flatnonzero(is_level & ~before.drifting)).size:  # a ridge may be level all the way
        some = task.select(unsure)
        back = _maximize(some, coef[unsure], some.box.holding(runs[unsure], take(start, unsure) / 100))
        is_level[unsure] = ~(back.value >= (before.value - _slack(before))[unsure])
    if (together := is_level & ~after.converged & ((pace > _RUNNING) | task.box.held).all(axis=1)).any():
        runs |= together[:, None] & (pace > 0)  # all of them run, so none is left to converge
        after = _maximize(task, after.coef, task.box.holding(runs, after.coef))
    # If the fit still rises, this is a quicker way along its ridge, and the coefficient is free again.
    rises = runs.any(axis=1) & (after.value > before.value + _slack(before))
    after = after._replace(
        stop=np.where(rises, Stop.STALLED, after.stop), newton=after.newton + runs * coef * rises[:, None]
    )
    # Others may be dragged along: to infinity too, or to a limit that their errors would say nothing of.
    error = np.sqrt(diagonals(after.cov) * (after.spread / after.nobs)[:, None])
    moved = runs | (np.abs(after.coef - coef) > np.maximum(0.1 * np.abs(coef), error * (pace <= _RUNNING)))
    sides = np.where(np.abs(after.coef) > np.abs(coef), np.sign(after.coef), np.nan)
    tried = _after(settled, after)._replace(sides=np.where(moved & is_level[:, None], sides, settled.sides))
    return tried._replace(held=settled.held | (runs & is_level[:, None])), is_level | rises
