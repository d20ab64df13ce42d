"""From the last attempt to estimates: which coefficients are known, infinite or at a bound, and why."""

import numpy as np

from jaxlm.designs import Dense
from jaxlm.execution import exact
from jaxlm.execution.arrays import diagonals
from jaxlm.execution.careful.case import Attempt, Case
from jaxlm.execution.conditioning import SINGULAR
from jaxlm.execution.estimates import Estimates
from jaxlm.solvers import Status


def estimates_of(case: Case, attempt: Attempt, local: np.ndarray, refines: bool) -> Estimates:
    """`local` holds the null vectors of each problem's own rows, before any went to a limit."""
    found, (transform, unbounded), box = attempt.found, attempt.basis, case.box
    coef, spread, direction = attempt.coef, found.spread, attempt.direction
    if refines and isinstance(case.model.designs[0], Dense):
        coef, spread = _refined(case, attempt)

    # A dependence in the design as given costs only its later column. Any other costs all that it involves.
    later = case.dropped | (diagonals(local) != 0)
    unknown = later if case.alone else later | local.any(axis=2)
    no_limit = unbounded.any(axis=2) & ~local.any(axis=2)
    sizes = np.abs(direction) * _column_sizes(case)
    runs = (sizes > 1e-6 * sizes.max(axis=1, keepdims=True, initial=0)) & ~unknown
    coef = np.where(runs, np.sign(direction) * np.inf, np.where(no_limit | unknown, np.nan, coef))

    counted = ~later & ~box.held
    variances = (transform @ found.cov * transform).sum(axis=2)
    stuck = variances <= 1e-20 * (transform**2).sum(axis=2) * np.abs(found.cov).max(axis=(1, 2))[:, None]
    at_bound = counted & ((coef <= box.lower) | (coef >= box.upper)) & np.isfinite(coef)
    at_bound |= (attempt.verdict == Status.BOUNDARY)[:, None] & counted & (runs | (stuck & np.isfinite(coef)))
    status = np.select(
        [
            (found.nobs == 0) | (unknown | box.held).all(axis=1) & ~box.held.all(axis=1) & attempt.converged,
            (attempt.verdict == Status.NO_FINITE_MLE) & attempt.converged,
            attempt.converged & ~(found.inflation < SINGULAR),
            attempt.converged & at_bound.any(axis=1),
            attempt.converged,
            found.status == Status.NOT_IDENTIFIED,
        ],
        [
            Status.NOT_IDENTIFIED,
            Status.NO_FINITE_MLE,
            Status.NOT_IDENTIFIED,
            Status.BOUNDARY,
            attempt.verdict,
            Status.NOT_IDENTIFIED,
        ],
        Status.NOT_CONVERGED,
    )
    null = case.given + local
    estimates = Estimates(
        coef,
        status.astype(np.int8),
        found.steps,
        found.nobs,
        spread,
        found.value,
        counted,
        at_bound,
        found.coef,
        found.cov,
        transform,
        np.ones(case.size, bool),
        null if null.any() else None,
        *((unbounded, direction, attempt.depth) if direction.any() else ()),
    )
    return estimates._replace(on_edge=attempt.on_edge) if attempt.on_edge.any() else estimates


def _column_sizes(case: Case) -> np.ndarray:
    sizes = np.ones((case.size, case.model.width))
    for design, part in zip(case.model.designs, case.model.slices, strict=True):
        dense, columns = (design, part) if isinstance(design, Dense) else (design.dense, design.parts[0])  # type: ignore[attr-defined]
        sizes[:, columns] = np.abs(dense.columns).max(axis=1)
    return sizes


def _refined(case: Case, attempt: Attempt) -> tuple[np.ndarray, np.ndarray]:
    rows, found = case.model.rows, attempt.found
    spectrum, axes = np.linalg.eigh(np.nan_to_num(found.cov, posinf=0, neginf=0))
    moves = (diagonals(found.cov) > 0)[:, :, None]
    root = attempt.basis.transform @ (moves * axes * np.sqrt(np.maximum(spectrum, 0))[:, None])
    y = np.where(rows.usable, rows.y if rows.offsets[0] is None else rows.y - rows.offsets[0], 0)
    X = case.model.designs[0].columns * rows.usable[..., None]  # type: ignore[attr-defined]
    coef, squares = exact.refine(X, y, case.weights, attempt.coef, root)
    return np.where(attempt.converged[:, None], coef, attempt.coef), np.where(
        attempt.converged, squares, found.spread
    )
