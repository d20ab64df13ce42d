"""Links that can leave the mean's support: a feasible start, and maxima on the edge itself.

A log-barrier leads to the maximum from inside. Rows whose distance from the edge shrinks with the
barrier are on it, and the last fit holds them there.
"""

from dataclasses import replace

import numpy as np

from jaxlm.designs import Dense
from jaxlm.execution import conditioning, coordinates
from jaxlm.execution.arrays import apply, put, take
from jaxlm.execution.careful.case import Attempt, Case
from jaxlm.execution.driving import optimize
from jaxlm.solvers import Status

_BARRIERS = 10.0 ** np.arange(-1, -10, -2)


def gaps(case: Case, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's distance inside the nearer edge, and that edge."""
    low, high = case.model.likelihood.domain
    edge = np.where(eta - low < high - eta, low, high)
    return np.where(case.model.rows.usable, np.minimum(eta - low, high - eta), np.inf), edge


def along_barrier(case: Case, attempt: Attempt) -> Attempt:
    like = np.ones((1, case.model.rows.count.shape[1]))
    case = replace(
        case, model=replace(case.model, designs=tuple(Dense(d.matrix(like)) for d in case.model.designs))
    )
    rules, rows = case.task.rules.patient(), case.model.rows
    unit = np.sum(rows.count * (1 if rows.weights is None else rows.weights), axis=1) / rows.count.sum(axis=1)
    if case.model.likelihood.has_dispersion:
        unit = np.where(attempt.found.spread > 0, attempt.found.spread / attempt.found.nobs, unit)
    start, weights, distances = _inside(case, attempt), None, []
    for barrier in _BARRIERS:
        walled = replace(case, model=replace(case.model, barrier=barrier * unit))
        attempt = walled.refit(attempt, start, rules, weights)
        etas = case.predictors(attempt)
        start, weights = attempt.coef, curvature_weights(walled, etas)
        distances.append(gaps(case, etas[0])[0])
    on_edge = distances[-1] < distances[-2] / 5
    inside = np.flatnonzero(~on_edge.any(axis=1))
    ended = _on_edge(case, attempt, on_edge)
    if inside.size:
        some, before = take((case, attempt), inside)
        ended = put(ended, inside, some.refit(before, before.coef, rules), case.size)
    return ended


def curvature_weights(case: Case, etas: list[np.ndarray]) -> list[np.ndarray]:
    """Row weights under which orthogonal columns have a well-conditioned information."""
    sizes = [np.nan_to_num(np.abs(curvature), posinf=0) for curvature in case.row_terms(etas)[2]]
    return [np.maximum(size / np.maximum(size.max(axis=1, keepdims=True), 1e-300), 1e-24) for size in sizes]


def _inside(case: Case, attempt: Attempt) -> np.ndarray:
    """A start well inside the domain: the point of a linear program that stays farthest from the edges."""
    from scipy.optimize import linprog

    part, (low, high) = case.model.slices[0], case.model.likelihood.domain
    start, offsets = np.nan_to_num(attempt.coef), case.model.rows.offsets[0]
    distance = gaps(case, case.predictors(attempt)[0])[0]
    for i in np.flatnonzero(~(distance.min(axis=1) > 0)):
        one, rows = take(case, [i]), case.model.rows.usable[i]
        transform = attempt.basis.transform[i, part, part]
        Z = one.model.designs[0].columns[0, rows] @ transform  # type: ignore[attr-defined]
        offset = np.zeros(len(Z)) if offsets is None else take(offsets, [i])[0, rows]
        walls = [
            (side * Z, side * (edge - offset)) for edge, side in ((low, -1), (high, 1)) if np.isfinite(edge)
        ]
        left, right = map(np.concatenate, zip(*walls, strict=True))
        box = coordinates.holding(one.box, attempt.basis.aliased[[i]] | one.dropped)
        bounds = [*zip(box.lower[0, part], box.upper[0, part], strict=True), (None, 1)]
        cost = np.r_[np.zeros(Z.shape[1]), -1]
        result = linprog(cost, np.c_[left, np.ones(len(left))], right, bounds=bounds)
        if result.success:
            start[i, part] = transform @ result.x[:-1]
    return start


def _on_edge(case: Case, attempt: Attempt, on_edge: np.ndarray) -> Attempt:
    """Refit with these rows exactly on the edge, in the directions that leave them there."""
    model, part = case.model, case.model.slices[0]
    basis = case.analyse([model.rows.usable] * len(model.designs))
    idle, near = basis.aliased | case.dropped, coordinates.to_working(basis, attempt.coef)
    working = replace(case, model=coordinates.rotate(model, basis.transform * ~idle[:, None]))
    Z, eta = working.model.designs[0].columns, case.predictors(attempt)[0]  # type: ignore[attr-defined]
    edge, box = gaps(case, eta)[1], coordinates.holding(case.box, idle)
    held = (box.held | (near <= box.lower) | (near >= box.upper))[:, part]
    tied = conditioning.analyse(
        Z * ~held[:, None], on_edge, conditioning.Roles(held, held, held & False), 1e-12
    )
    # Land on the edge by least squares, then move only within the null space of its rows.
    reach = tied.transform * ~(tied.aliased | held)[:, None]
    origin = np.zeros_like(near)
    origin[:, part] = near[:, part] + apply(reach @ reach.mT, apply(Z.mT, np.where(on_edge, edge - eta, 0)))
    span = coordinates.join(
        [tied._replace(transform=tied.null), coordinates.unchanged(model.width - part.stop)]
    )
    moves = span.transform.any(axis=1) & ~idle
    shift = 0 if model.rows.offsets[0] is None else model.rows.offsets[0]
    offset = np.where(on_edge, edge, working.times(0, origin) + shift)
    face = replace(
        working.model,
        designs=(Dense(Z @ tied.null * ~on_edge[..., None]), *working.model.designs[1:]),
        rows=model.rows._replace(offsets=(offset, *model.rows.offsets[1:])),
    )
    first = np.arange(model.width) < part.stop
    free = coordinates.holding(
        box._replace(lower=box.lower - origin, upper=box.upper - origin), ~moves & first
    )
    found = optimize(case.batch(face), near * ~first, free, case.task.rules.patient(), "newton")
    exact = origin + apply(span.transform, found.coef)
    found = found._replace(
        coef=exact + 1e-5 * (near - exact),  # a hair inside, so that rounding cannot cross the edge
        cov=span.transform @ found.cov @ span.transform.mT,
        steps=found.steps + attempt.found.steps,
    )
    return attempt._replace(found=found, basis=basis, verdict=np.full(case.size, Status.BOUNDARY))
