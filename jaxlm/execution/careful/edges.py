"""Links that can leave the mean's support: a feasible start, and maxima on the edge itself.

A log-barrier leads to the maximum from inside. Rows whose distance from the edge shrinks with the
barrier are on it, and the last fit holds them there.
"""

from dataclasses import replace

import numpy as np

from jaxlm.designs import Dense
from jaxlm.execution import conditioning, coordinates
from jaxlm.execution.arrays import apply
from jaxlm.execution.careful.case import Attempt, Case, on_some
from jaxlm.objectives import Box
from jaxlm.solvers import Status

_BARRIERS = 10.0 ** np.arange(-1, -10, -2)


def along_barrier(case: Case, attempt: Attempt) -> Attempt:
    like = np.ones((1, case.model.rows.count.shape[1]))
    designs = tuple(Dense(design.matrix(like)) for design in case.model.designs)  # type: ignore[attr-defined]
    case = replace(case, model=replace(case.model, designs=designs))
    rules, found = case.task.rules.patient(), attempt.found
    unit = np.where(found.spread > 0, found.spread, case.weights.sum(axis=1)) / case.model.rows.count.sum(
        axis=1
    )
    walls = [replace(case, model=replace(case.model, barrier=size * unit)) for size in _BARRIERS]
    attempt = walls[0].refit(attempt, np.full_like(case.start, np.nan), rules)
    attempt = on_some(~np.isfinite(attempt.found.value), _from_inside, walls[0], attempt)
    for walled in walls[1:]:
        etas = case.predictors(attempt)
        attempt = walled.refit(attempt, attempt.coef, rules, walled.curvature_weights(etas))
    distance, before = (case.model.clearance(eta[0]) for eta in (case.predictors(attempt), etas))
    on_edge = distance < before / 5
    attempt = on_some(on_edge.any(axis=1), _on_edge, case, attempt, on_edge)
    return on_some(~on_edge.any(axis=1), lambda some, last: some.refit(last, last.coef, rules), case, attempt)


def _from_inside(case: Case, attempt: Attempt) -> Attempt:
    """Start at the point of a linear program that stays farthest from the edges."""
    from scipy.optimize import linprog

    (model, basis), part = case.working(attempt), case.model.slices[0]
    low, high = model.likelihood.domain
    box, start = (
        coordinates.holding(case.box, basis.aliased | case.dropped),
        np.zeros((case.size, model.width)),
    )
    for i, rows in enumerate(model.rows.usable):
        Z, offset = model.designs[0].matrix(rows)[i, rows], model.rows.offsets[0][i, rows]  # type: ignore[attr-defined]
        walls = [
            (side * Z, side * (edge - offset)) for edge, side in ((low, -1), (high, 1)) if np.isfinite(edge)
        ]
        left, right = map(np.concatenate, zip(*walls, strict=True))
        bounds = [*zip(box.lower[i, part], box.upper[i, part], strict=True), (None, 1)]
        result = linprog(
            np.r_[np.zeros(Z.shape[1]), -1], np.c_[left, np.ones(len(left))], right, bounds=bounds
        )
        if result.success:
            start[i, part] = result.x[:-1]
    return case.refit(attempt, apply(basis.transform, start), case.task.rules.patient())


def _on_edge(case: Case, attempt: Attempt, on_edge: np.ndarray) -> Attempt:
    """Refit with these rows exactly on the edge, in the directions that leave them there."""
    (model, basis), part = case.working(attempt), case.model.slices[0]
    near = coordinates.to_working(basis, attempt.coef)
    box = coordinates.holding(case.box, basis.aliased | case.dropped)
    Z, offset = model.designs[0].matrix(on_edge), model.rows.offsets[0]  # type: ignore[attr-defined]
    eta, (low, high) = apply(Z, near[:, part]) + offset, model.likelihood.domain
    edge = np.where(eta - low < high - eta, low, high)
    held = ((near <= box.lower) | (near >= box.upper))[:, part]
    # Entries that are rounding beside the rest of their row must not count as a direction.
    tips = Z * (np.abs(Z) > 1e-12 * np.abs(Z).max(axis=2, keepdims=True))
    tied = conditioning.analyse(tips, on_edge, conditioning.Roles(held, held, held & False), 1e-11)

    # Land on the edge by least squares, then move only within the null space of its rows.
    reach = tied.transform * ~(tied.aliased | held)[:, None]
    origin = np.zeros_like(near)
    origin[:, part] = near[:, part] + apply(reach @ reach.mT, apply(Z.mT, np.where(on_edge, edge - eta, 0)))
    further = coordinates.unchanged(model.width - part.stop)
    span = coordinates.join([tied._replace(transform=tied.null), further]).transform
    offset = np.where(on_edge, edge, apply(Z, origin[:, part]) + offset)
    face = replace(
        model,
        designs=(Dense(Z @ tied.null * ~on_edge[..., None]), *model.designs[1:]),
        rows=model.rows._replace(offsets=(offset, *model.rows.offsets[1:])),
    )
    free = coordinates.holding(Box(box.lower - origin, box.upper - origin), ~span.any(axis=1))
    found = case.optimize(face, near * (np.arange(model.width) >= part.stop), free, case.task.rules.patient())
    # A face that is flat has many maxima, of which the barrier has found the middle one.
    converged = found.status == Status.CONVERGED
    exact = origin + apply(span, np.where(converged[:, None], found.coef, 0))
    found = found._replace(
        coef=np.where(converged[:, None], exact + 1e-4 * (near - exact), near),  # rounding must not cross it
        cov=span @ found.cov @ span.mT,
        status=np.where(converged | ~attempt.converged, found.status, Status.NOT_IDENTIFIED),
        steps=found.steps + attempt.found.steps,
    )
    verdict = np.where(attempt.verdict == Status.CONVERGED, Status.BOUNDARY, attempt.verdict)
    # Where bounds hold the same directions as the edge does, the fit is simply one at those bounds.
    bounded = np.isclose(origin, box.lower, 1e-12, 1e-12) | np.isclose(origin, box.upper, 1e-12, 1e-12)
    by_bounds = (bounded & ~span.any(axis=2))[:, part] & ~held
    by_edge = reach.any(axis=1).sum(axis=1) > by_bounds.sum(axis=1)
    return attempt._replace(found=found, basis=basis, verdict=verdict, on_edge=by_edge)
