"""Remedies for a drifting problem: put the rows that drift at their limit, and fit the others."""

import numpy as np

from jaxlm.execution.arrays import put, take
from jaxlm.execution.careful import separation
from jaxlm.execution.careful.case import Attempt, Case
from jaxlm.families.links import FAR, PLATEAU
from jaxlm.solvers import DRIFTING, Status

_DEPTHS = (800.0, FAR, 30.0, 18.0)  # stand-ins for an infinite η; a family gets the deepest it can compute
_RETREATS = (3.0, 6.0, 9.0, 12.0)  # steps past the last iterate, at which the likelihood must still be rising


def separated(case: Case, attempt: Attempt, exhaustive: bool) -> Attempt:
    """Prove separation from Newton's own direction, or if `exhaustive`, from a linear program."""
    etas, step = case.predictors(attempt), np.nan_to_num(attempt.step)
    sides, moved = separation.open_sides(case, etas), separation.moved_rows(case, attempt, 0, step)
    proved, direction = separation.extended(case, attempt, 0, moved * (moved == sides), step)
    rest = np.flatnonzero(~proved & sides.any(axis=1))
    if exhaustive and rest.size:
        hard = take((case, attempt), rest)
        found = separation.extended(*hard, 0, *separation.by_linear_program(*hard, sides[rest]))
        proved, direction = put((proved, direction), rest, found, case.size)
    return _at_limit(case, attempt, 0, etas, proved, direction, Status.NO_FINITE_MLE)


def at_boundary(case: Case, attempt: Attempt, k: int, exhaustive: bool) -> Attempt:
    """Try the limit that predictor k drifts to, such as θ = ∞, and keep it if nothing nearer is better.

    Unless the drift was followed to its end (`exhaustive`), all rows must drift together.
    """
    etas, step = case.predictors(attempt), np.nan_to_num(attempt.step)
    step = step * (np.abs(case.times(k, step)).max(axis=1) > 0.1)[:, None]
    # So far out that the slope is rounding noise, only the point itself tells where it was heading.
    lost = (attempt.found.status != DRIFTING) & (np.abs(case.times(k, attempt.coef)).min(axis=1) > PLATEAU)
    step = np.where(lost[:, None], attempt.coef, step)
    moved = separation.moved_rows(case, attempt, k, step)
    if not exhaustive:
        moved *= (np.abs(moved.sum(axis=1)) == case.model.rows.usable.sum(axis=1))[:, None]
    if not moved.any():
        return attempt
    proved, direction = separation.extended(case, attempt, k, moved, step)
    tried = _at_limit(
        case, attempt, k, etas, proved, direction, Status.BOUNDARY if k else Status.NO_FINITE_MLE
    )
    before = attempt.found
    noise = 1e-11 * (np.abs(before.value) + before.spread)
    better = tried.found.value >= before.value - noise * (1e4 if exhaustive else 1)
    limits = case.predictors(tried)
    for distance in () if exhaustive else _RETREATS:
        slope = case.row_terms([*limits[:k], etas[k] + moved * distance, *limits[k + 1 :]])[1][k]
        better &= (moved * slope).sum(axis=1) >= -1e-3 * noise
    keep = np.flatnonzero(proved & better)
    return put(attempt, keep, take(tried, keep), case.size)


def _at_limit(
    case: Case,
    attempt: Attempt,
    k: int,
    etas: list[np.ndarray],
    chosen: np.ndarray,
    direction: np.ndarray,
    verdict: Status,
) -> Attempt:
    index = np.flatnonzero(chosen)
    if not index.size:
        return attempt
    some, before, etas = take((case, attempt._replace(direction=direction), etas), index)
    depth = np.array(before.depth)
    depth[:, k] = _depth(some, k, etas, some.pins(before, k))
    separate = before.verdict == Status.NO_FINITE_MLE
    before = before._replace(depth=depth, verdict=np.where(separate, before.verdict, verdict))
    return put(attempt, index, some.refit(before, before.coef, some.task.rules), case.size)


def _depth(case: Case, k: int, etas: list[np.ndarray], pins: np.ndarray) -> np.ndarray:
    """The deepest stand-in at which the likelihood is finite and has moved only as a limit would."""
    near = case.row_terms(etas)[0].sum(axis=1)
    rows = case.model.rows
    total = np.sum(rows.count * (1 if rows.weights is None else rows.weights), axis=1)
    depth = np.full(case.size, np.nan)
    for size in _DEPTHS if case.model.likelihood.links[k].saturates else (1e100, *_DEPTHS):
        value, slopes, curvatures = case.row_terms(
            [*etas[:k], np.where(pins, pins * size, etas[k]), *etas[k + 1 :]]
        )
        gain = value.sum(axis=1) - near
        sound = np.isfinite(sum(slopes + curvatures, value)).all(axis=1)
        sound &= (gain >= -1e-7 * np.abs(near)) & ((k == 0) | (gain <= 0.1 * total))
        depth = np.where(np.isnan(depth) & sound, size, depth)
        if not np.isnan(depth).any():
            break
    return np.nan_to_num(depth, nan=_DEPTHS[-1])
