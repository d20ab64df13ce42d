"""Links that can leave the mean's support: a feasible start, and maxima on the edge itself.

A log-barrier leads to the maximum from inside. Rows whose distance from the edge shrinks with the
barrier are on it, and the last fit holds them there.
"""

from dataclasses import replace

import numpy as np

from jaxlm.designs import Dense
from jaxlm.fitting.careful.case import Attempt, Case, on_some
from jaxlm.numerics import conditioning
from jaxlm.numerics.arrays import Array, namespace
from jaxlm.numerics.batches import apply
from jaxlm.numerics.conditioning import Basis
from jaxlm.objectives import Box, Regression
from jaxlm.solvers import Stop

BARRIERS = 10.0 ** np.arange(-1, -10, -2)


def extreme_clearances(model: Regression, eta: Array) -> tuple[Array, Array]:
    """Return minus the least distance of a row from the edge, and the greatest. Both are maxima over rows."""
    distance = model.clearance(eta)
    return -distance.min(axis=1), namespace(eta).where(model.rows.usable, distance, 0).max(axis=1)


def clearances(model: Regression, coef: Array) -> tuple[Array, Array]:
    """Return the same at the coefficients `coef`."""
    return extreme_clearances(model, model.predictors(coef)[0])


def touches_edge(extremes: tuple[Array, Array]) -> Array:
    """Return which problems have a row on the edge, up to rounding."""
    return ~(-extremes[0] > 1e-9 * extremes[1])


def along_barrier(case: Case, attempt: Attempt) -> Attempt:
    designs = tuple(Dense(design.matrix(case.model.length)) for design in case.model.linear_designs)
    case = replace(case, model=replace(case.model, designs=designs))
    rules, outcome = case.task.rules.patient(), attempt.outcome
    spread = np.where(outcome.spread > 0, outcome.spread, case.weights.sum(axis=1))
    unit = spread / case.model.rows.count.sum(axis=1)
    walls = [replace(case, model=replace(case.model, barrier=size * unit)) for size in BARRIERS]
    attempt = _from_start(walls[0], attempt)
    for walled in walls[1:]:
        # Where the likelihood falls only slowly, a heavy barrier pushes the means to infinity.
        attempt = on_some(attempt.outcome.failed, _from_start, walled, attempt)
        etas = case.predictors(attempt)
        attempt = walled.refit(attempt, attempt.coef, rules, walled.curvature_weights(etas))
    distance, before = (case.model.clearance(eta[0]) for eta in (case.predictors(attempt), etas))
    on_edge = distance < before / 5
    attempt = on_some(on_edge.any(axis=1), _on_edge, case, attempt, on_edge)
    return on_some(~on_edge.any(axis=1), lambda some, last: some.refit(last, last.coef, rules), case, attempt)


def _from_start(case: Case, attempt: Attempt) -> Attempt:
    attempt = case.refit(attempt, np.full_like(case.start, np.nan), case.task.rules.patient())
    return on_some(~np.isfinite(attempt.outcome.value), _from_inside, case, attempt)


def _from_inside(case: Case, attempt: Attempt) -> Attempt:
    """Start at the point of a linear program that stays farthest from the edges."""
    from scipy.optimize import linprog

    (model, basis), part = case.working(attempt), case.model.slices[0]
    design, (low, high) = model.linear_designs[0].matrix(model.length), model.likelihood.domain
    box, start = case.box.holding(basis.aliased | case.dropped), np.zeros((case.size, model.width))
    edges = [(edge, side) for edge, side in ((low, -1), (high, 1)) if np.isfinite(edge)]
    for i, rows in enumerate(model.rows.usable):
        Z, offset = design[i % len(design), rows], model.rows.offsets[0][i, rows]
        left = np.concatenate([side * Z for _, side in edges])
        right = np.concatenate([side * (edge - offset) for edge, side in edges])
        bounds = [*zip(box.lower[i, part], box.upper[i, part], strict=True), (None, 1)]
        cost = np.r_[np.zeros(Z.shape[1]), -1]
        result = linprog(cost, np.c_[left, np.ones(len(left))], right, bounds=bounds)
        if result.success:
            start[i, part] = result.x[:-1]
    return case.refit(attempt, apply(basis.transform, start), case.task.rules.patient())


def _on_edge(case: Case, attempt: Attempt, on_edge: np.ndarray) -> Attempt:
    """Refit with these rows exactly on the edge, in the directions that leave them there."""
    (model, basis), part = case.working(attempt), case.model.slices[0]
    near = basis.to_working(attempt.coef)
    box = case.box.holding(basis.aliased | case.dropped)
    Z, offset = np.asarray(model.linear_designs[0].matrix(model.length)), model.rows.offsets[0]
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
    further = Basis.unchanged(model.width - part.stop)
    span = Basis.joined([tied._replace(transform=tied.null), further]).transform
    inside = edge + np.where(edge == low, 1e-100, -1e-100)  # on the edge itself a slope may be infinite
    offset = np.where(on_edge, inside, apply(Z, origin[:, part]) + offset)
    face = replace(
        model,
        designs=(Dense(Z @ tied.null * ~on_edge[..., None]), *model.designs[1:]),
        rows=model.rows._replace(offsets=(offset, *model.rows.offsets[1:])),
    )
    free = Box(box.lower - origin, box.upper - origin).holding(~span.any(axis=1))
    start = near * (np.arange(model.width) >= part.stop)
    outcome = case.optimize(face, start, free, case.task.rules.patient())
    # A face that is flat has many maxima, of which the barrier has reached the middle one.
    converged = outcome.converged
    exact = origin + apply(span, np.where(converged[:, None], outcome.coef, 0))
    outcome = outcome._replace(
        coef=np.where(converged[:, None], exact + 1e-4 * (near - exact), near),  # rounding must not cross it
        cov=span @ outcome.cov @ span.mT,
        stop=np.where(converged | ~attempt.converged, outcome.stop, Stop.FLAT),
        steps=outcome.steps + attempt.outcome.steps,
    )
    # Where bounds hold the same directions as the edge does, the fit is simply one at those bounds.
    at_bound = np.isclose(origin, box.lower, 1e-12, 1e-12) | np.isclose(origin, box.upper, 1e-12, 1e-12)
    by_bounds = (at_bound & ~span.any(axis=2))[:, part] & ~held
    by_edge = reach.any(axis=1).sum(axis=1) > by_bounds.sum(axis=1)
    return attempt._replace(outcome=outcome, basis=basis, bounded=np.ones(case.size, bool), on_edge=by_edge)
