"""From the last attempt to estimates: which coefficients are known, infinite or at a bound, and why."""

import numpy as np

from jaxlm.fitting.careful.case import Attempt, Case
from jaxlm.fitting.estimates import Estimates
from jaxlm.fitting.status import classify
from jaxlm.numerics import exact
from jaxlm.numerics.arrays import concatenated
from jaxlm.numerics.batches import diagonals
from jaxlm.numerics.conditioning import SINGULAR


def estimates_of(case: Case, attempt: Attempt, local: np.ndarray, refines: bool) -> Estimates:
    """Return the estimates. `local` holds each problem's own null vectors, before any row was at a limit."""
    outcome, (transform, unbounded), box = attempt.outcome, attempt.basis, case.box
    coef, spread, direction = attempt.coef, outcome.spread, attempt.direction
    if refines and case.model.linear_designs[0].is_dense:
        coef, spread = _refined(case, attempt)

    # A dependence in the design as given costs only its later column. Any other costs all that it involves.
    later = case.dropped | (diagonals(local) != 0)
    unknown = later if case.alone else later | local.any(axis=2)
    no_limit = unbounded.any(axis=2) & ~local.any(axis=2)
    sizes = np.abs(direction) * concatenated([d.reach(case.model.length) for d in case.model.linear_designs])
    runs = (sizes > 1e-6 * sizes.max(axis=1, keepdims=True, initial=0)) & ~unknown
    coef = np.where(runs, np.sign(direction) * np.inf, np.where(no_limit | unknown, np.nan, coef))

    counted = ~later & ~box.held
    variances = (transform @ outcome.cov * transform).sum(axis=2)
    stuck = variances <= 1e-20 * (transform**2).sum(axis=2) * np.abs(outcome.cov).max(axis=(1, 2))[:, None]
    at_bound = counted & ((coef <= box.lower) | (coef >= box.upper)) & np.isfinite(coef)
    only_bounded = attempt.bounded & ~attempt.separated
    at_bound |= only_bounded[:, None] & counted & (runs | (stuck & np.isfinite(coef)))
    nameless = (unknown | box.held).all(axis=1) & ~box.held.all(axis=1) & attempt.converged
    status = classify(
        outcome.stop,
        empty=(outcome.nobs == 0) | nameless,
        singular=~(outcome.inflation < SINGULAR),
        bounded=attempt.bounded | at_bound.any(axis=1),
        separated=attempt.separated,
    )
    known = coef, status, outcome.steps, outcome.nobs, spread, outcome.value, counted, at_bound
    estimates = Estimates(*known, outcome.coef, outcome.cov, transform, own=np.ones(case.size, bool))
    if (null := case.given + local).any():
        estimates = estimates._replace(null=null)
    if direction.any():
        estimates = estimates._replace(unbounded=unbounded, direction=direction, depth=attempt.depth)
    return estimates._replace(on_edge=attempt.on_edge) if attempt.on_edge.any() else estimates


def _refined(case: Case, attempt: Attempt) -> tuple[np.ndarray, np.ndarray]:
    rows, outcome = case.model.rows, attempt.outcome
    spectrum, axes = np.linalg.eigh(np.nan_to_num(outcome.cov, posinf=0, neginf=0))
    moves = (diagonals(outcome.cov) > 0)[:, :, None]
    root = attempt.basis.transform @ (moves * axes * np.sqrt(np.maximum(spectrum, 0))[:, None])
    y = np.where(rows.usable, rows.y if rows.offsets[0] is None else rows.y - rows.offsets[0], 0)
    X = np.asarray(case.model.linear_designs[0].matrix(case.model.length)) * rows.usable[..., None]
    coef, squares = exact.refine(X, y, case.weights, attempt.coef, root)
    converged = attempt.converged
    return np.where(converged[:, None], coef, attempt.coef), np.where(converged, squares, outcome.spread)
