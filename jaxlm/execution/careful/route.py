"""The order of the remedies, and the estimates that they leave."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np

from jaxlm.designs import Dense
from jaxlm.execution import exact
from jaxlm.execution.arrays import diagonals, put, take
from jaxlm.execution.careful import edges, limits
from jaxlm.execution.careful.case import Attempt, Case
from jaxlm.execution.conditioning import SINGULAR, WELL_CONDITIONED, Basis
from jaxlm.execution.estimates import Estimates
from jaxlm.objectives import Firth
from jaxlm.solvers import DRIFTING, Outcome, Status

Remedy = Callable[[Case, Attempt], Attempt]


def settle(case: Case, found: Outcome, shared: Basis, refines: bool) -> Estimates:
    """Take over from the fast route, which ended with `found` in the `shared` basis."""
    size, width, count = case.size, case.model.width, len(case.model.designs)
    attempt = Attempt(
        found,
        shared._replace(null=np.zeros_like(shared.null)),
        np.zeros((1, width)),
        np.zeros((1, count)),
        np.array([Status.CONVERGED]),
    )
    attempt = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (size, *leaf.shape[1:])), attempt)
    # A problem that drifts with a sound information has full rank, and needs no second look at it.
    attempt = _on(~((attempt.found.status == DRIFTING) & _sound(attempt)), _afresh, case, attempt)
    local = attempt.basis.null

    attempt = _seek_limits(case, attempt, attempt.found.status == DRIFTING, exhaustive=False)
    if case.model.likelihood.has_edges and not isinstance(case.model, Firth):
        attempt = _on(
            _near_edge(case, attempt) & _may_go_on(case, attempt), edges.along_barrier, case, attempt
        )
    waiting = np.ones(size, bool)
    for _ in range(3):  # each limit found may uncover another
        waiting &= ~(attempt.converged & _sound(attempt)) & _may_go_on(case, attempt)
        before = attempt = _on(waiting, _patiently, case, attempt)
        attempt = _seek_limits(case, attempt, waiting & ~attempt.converged, exhaustive=True)
        waiting &= (attempt.direction != before.direction).any(axis=1)
    return _estimates(case, attempt, local, refines)


def _on(mask: np.ndarray, remedy: Remedy, case: Case, attempt: Attempt) -> Attempt:
    index = np.flatnonzero(mask)
    if not index.size:
        return attempt
    some = (case, attempt) if index.size == case.size else take((case, attempt), index)
    return put(attempt, index, remedy(*some), case.size)


def _sound(attempt: Attempt) -> np.ndarray:
    return attempt.found.inflation <= WELL_CONDITIONED


def _may_go_on(case: Case, attempt: Attempt) -> np.ndarray:
    """Whether there are rows to fit, and the caller has not asked for a run that has now ended."""
    limited = case.task.rules.max_iter < 50 or case.task.optimizer != "newton"
    return (attempt.found.nobs > 0) & ~(limited & (attempt.found.status == Status.NOT_CONVERGED))


def _afresh(case: Case, attempt: Attempt) -> Attempt:
    rows = case.model.rows
    weights = None if rows.weights is None else [rows.count * rows.weights] * len(case.model.designs)
    attempt = attempt._replace(found=attempt.found._replace(steps=0 * attempt.found.steps))
    return case.refit(attempt, case.start, case.task.rules, weights)


def _patiently(case: Case, attempt: Attempt) -> Attempt:
    """Go on from the last point, or from zero if the start was not finite."""
    stranded = ~np.isfinite(attempt.found.value)[:, None]
    attempt = attempt._replace(found=attempt.found._replace(coef=np.where(stranded, 0, attempt.found.coef)))
    weights = edges.curvature_weights(case, case.predictors(attempt))
    return case.refit(attempt, attempt.coef, case.task.rules.patient(), weights)


def _seek_limits(case: Case, attempt: Attempt, waiting: np.ndarray, exhaustive: bool) -> Attempt:
    if isinstance(case.model, Firth):
        return attempt
    links = case.model.likelihood.links
    further = [k for k, link in enumerate(links) if link.saturates and k] + [0] * exhaustive
    remedies: list[Remedy] = [partial(limits.at_boundary, k=k, exhaustive=exhaustive) for k in further]
    remedies.insert(0, partial(limits.separated, exhaustive=exhaustive))
    waiting = waiting & np.isfinite(attempt.found.value)
    while waiting.any():  # each round puts more rows at a limit, which lowers the rank that is left
        before = attempt
        for remedy in remedies:
            unchanged = (attempt.direction == before.direction).all(axis=1)
            attempt = _on(waiting & unchanged, remedy, case, attempt)
        waiting = (attempt.direction != before.direction).any(axis=1) & (attempt.found.status == DRIFTING)
    return attempt


def _near_edge(case: Case, attempt: Attempt) -> np.ndarray:
    distance = edges.gaps(case, case.predictors(attempt)[0])[0]
    farthest = np.where(np.isfinite(distance), distance, 0).max(axis=1)
    return ~attempt.converged | ~(distance.min(axis=1) > 1e-7 * farthest)


def _estimates(case: Case, attempt: Attempt, local: np.ndarray, refines: bool) -> Estimates:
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
            (found.nobs == 0) | (unknown | box.held).all(axis=1) & ~box.held.all(axis=1),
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
    return Estimates(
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
    weights = rows.count if rows.weights is None else rows.count * rows.weights
    y = np.where(rows.usable, rows.y if rows.offsets[0] is None else rows.y - rows.offsets[0], 0)
    X = case.model.designs[0].columns * rows.usable[..., None]  # type: ignore[attr-defined]
    coef, squares = exact.refine(X, y, weights, attempt.coef, root)
    return np.where(attempt.converged[:, None], coef, attempt.coef), np.where(
        attempt.converged, squares, found.spread
    )
