"""The order of the remedies."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np

from jaxlm.fitting.careful import edges, limits
from jaxlm.fitting.careful.case import Attempt, Case, on_some
from jaxlm.fitting.careful.conclusions import estimates_of
from jaxlm.fitting.estimates import Estimates
from jaxlm.numerics.batches import put, take
from jaxlm.numerics.conditioning import WELL_CONDITIONED, Basis
from jaxlm.solvers import Outcome, Rules, Stop


def settle(case: Case, outcome: Outcome, shared: Basis, refines: bool) -> Estimates:
    """Take over from the fast route, which ended with `outcome` in the `shared` basis."""
    size, width, count = case.size, case.model.width, len(case.model.designs)
    basis, no = shared._replace(null=np.zeros_like(shared.null)), np.zeros(1, bool)
    attempt = Attempt(outcome, basis, np.zeros((1, width)), np.zeros((1, count)), no, no, no)
    attempt = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (size, *leaf.shape[1:])), attempt)
    # A problem that drifts with a sound information has full rank, and needs no second look at it.
    attempt = on_some(~(attempt.outcome.drifting & _sound(attempt)), _afresh, case, attempt)
    local = attempt.basis.null
    if count > 1 and case.model.linear_designs[0].is_dense and case.model.penalty is None:
        attempt = on_some(limits.is_constant(case) & ~attempt.converged, limits.all_at_once, case, attempt)
    attempt = _seek_limits(case, attempt, attempt.outcome.drifting, exhaustive=False)

    started = np.isfinite(np.where(case.box.held, np.nan, case.start)).any(axis=1)
    attempt = on_some(started & _may_go_on(case, attempt) & ~attempt.converged, _own_start, case, attempt)
    waiting = _may_go_on(case, attempt)
    if case.model.likelihood.has_edges and case.model.penalty is None:
        clearances = edges.extreme_clearances(case.model, case.predictors(attempt)[0])
        stuck = waiting & (~attempt.converged | edges.touches_edge(clearances))
        # A barrier would push separated rows out for ever.
        if case.model.likelihood.links[0].name in ("log", "inverse", "inverse_squared"):
            attempt = on_some(stuck, partial(limits.separated, exhaustive=True), case, attempt)
        attempt = on_some(stuck, edges.along_barrier, case, attempt)
        waiting &= ~stuck | attempt.outcome.drifting
    unsettled = waiting
    for _ in range(3):  # each limit found may uncover another
        waiting = waiting & ~(attempt.converged & _sound(attempt))
        before = attempt = on_some(waiting, partial(_go_on, rules=case.task.rules.patient()), case, attempt)
        attempt = _seek_limits(case, attempt, waiting & ~attempt.converged, exhaustive=True)
        waiting &= attempt.outcome.steps > before.outcome.steps
    # The way to a limit can leave the other coefficients stranded.
    stranded = unsettled & attempt.direction.any(axis=1) & attempt.outcome.failed
    attempt = on_some(stranded, _afresh, case, attempt)
    # What has no limit has a maximum, however far it is and however little is left to gain.
    attempt = on_some(unsettled & attempt.outcome.drifting, _to_far_maximum, case, attempt)
    return estimates_of(case, attempt, local, refines)


def _sound(attempt: Attempt) -> np.ndarray:
    return attempt.outcome.inflation <= WELL_CONDITIONED


def _may_go_on(case: Case, attempt: Attempt) -> np.ndarray:
    """Tell whether there are rows to fit, and the caller has not asked for a run that has now ended."""
    return (attempt.outcome.nobs > 0) & ~(case.task.is_one_run & (attempt.outcome.stop == Stop.STALLED))


def _afresh(case: Case, attempt: Attempt) -> Attempt:
    weights = None if case.model.rows.weights is None else [case.weights] * len(case.model.designs)
    attempt = attempt.with_outcome(steps=0 * attempt.outcome.steps)
    return case.refit(attempt, case.start, case.task.rules, weights)


def _own_start(case: Case, attempt: Attempt) -> Attempt:
    """From a given start that lies far out, a run can stall, or seem to be on its way to a limit."""
    again = _afresh(replace(case, start=np.full_like(case.start, np.nan)), attempt)
    better = np.flatnonzero(again.converged & ~(again.outcome.value < attempt.outcome.value))
    return put(attempt, better, take(again, better), case.size)


def _go_on(case: Case, attempt: Attempt, rules: Rules) -> Attempt:
    """Continue from the last point, or from zero if the start was not finite."""
    stranded = ~np.isfinite(attempt.outcome.value)[:, None]
    attempt = attempt.with_outcome(coef=np.where(stranded, 0, attempt.outcome.coef))
    return case.refit(attempt, attempt.coef, rules, case.curvature_weights(case.predictors(attempt)))


def _to_far_maximum(case: Case, attempt: Attempt) -> Attempt:
    """Go on while the curvature fades, as it does between two of a probit's tails."""
    tireless, far = partial(_go_on, rules=case.task.rules._replace(drift=-1.0)), attempt
    for _ in range(3):  # each run ends where its coordinates have become ill conditioned
        far = on_some(~far.converged, tireless, case, far)
    if not (case.model.likelihood.is_concave and len(case.model.designs) == 1 and case.model.penalty is None):
        return far
    # If rounding hides the maximum, the first point is a tiny share of a standard error from it.
    hidden = np.flatnonzero(~far.converged)
    level = take(attempt, hidden).with_outcome(stop=np.full(len(hidden), Stop.CONVERGED))
    return put(far, hidden, level, case.size) if hidden.size else far


def _seek_limits(case: Case, attempt: Attempt, waiting: np.ndarray, exhaustive: bool) -> Attempt:
    if case.model.penalty is not None:  # the rows alone cannot show that it has no maximum
        return attempt
    likelihood = case.model.likelihood
    drifters = [k for k, link in enumerate(likelihood.links) if link.saturates and k]
    if exhaustive and (likelihood.has_dispersion or not likelihood.usually_concave):
        drifters.append(0)  # rows that are not open one by one can be so together: a negative gaussian level
    remedies = [partial(limits.separated, exhaustive=exhaustive)]
    remedies += [partial(limits.at_boundary, k=k, exhaustive=exhaustive) for k in drifters]
    waiting = waiting & np.isfinite(attempt.outcome.value)
    for _ in range(case.model.width):  # each round lowers the rank that is left
        before = attempt.outcome.steps
        for remedy in remedies:
            attempt = on_some(waiting & (attempt.outcome.steps == before), remedy, case, attempt)
        waiting = (attempt.outcome.steps > before) & attempt.outcome.drifting
        if not waiting.any():
            break
    return attempt
