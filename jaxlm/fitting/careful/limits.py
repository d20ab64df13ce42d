"""Remedies for a drifting problem: put the rows that drift at their limit, and fit the others."""

from functools import partial

import numpy as np

from jaxlm.families.links import FAR, PLATEAU
from jaxlm.fitting.careful import separation
from jaxlm.fitting.careful.case import Attempt, Case, on_some
from jaxlm.numerics.batches import put, take
from jaxlm.numerics.conditioning import EPS

_DEPTHS = (800.0, FAR, 30.0, 18.0)  # stand-ins for an infinite η; a family gets the deepest it can compute
_RETREATS = (3.0, 6.0, 9.0, 12.0, 30.0, 100.0)  # steps on from the last point, where the likelihood must rise
Guess = tuple[np.ndarray, np.ndarray]  # the rows that a direction should move, and that direction, roughly


def separated(case: Case, attempt: Attempt, exhaustive: bool) -> Attempt:
    """Prove separation from Newton's step or from the point reached; if `exhaustive`, by a linear program."""
    etas = case.predictors(attempt)
    sides = separation.open_sides(case, etas) * (case.pins(attempt, 0) == 0)

    def from_step(case: Case, attempt: Attempt, sides: np.ndarray, _: np.ndarray) -> Guess:
        step = np.nan_to_num(attempt.step)
        return sides * (separation.moved_rows(case, attempt, 0, step) == sides), step

    def from_point(case: Case, attempt: Attempt, sides: np.ndarray, eta: np.ndarray) -> Guess:
        return sides * (sides * eta > PLATEAU / 2), attempt.coef

    def from_program(case: Case, attempt: Attempt, sides: np.ndarray, _: np.ndarray) -> Guess:
        return separation.by_linear_program(case, attempt, sides)

    direction = np.zeros((case.size, case.model.width))
    for guess in (from_step, from_point, from_program)[: 3 if exhaustive else 2]:
        rest = np.flatnonzero(~direction.any(axis=1) & sides.any(axis=1))
        if rest.size:
            some = take((case, attempt, sides, etas[0]), rest)
            direction[rest] = separation.exact_direction(*some[:2], 0, *guess(*some))
    return _follow(case, attempt, direction, 0)


def is_constant(case: Case) -> np.ndarray:
    """Return which problems have one response in all rows."""
    y, usable = np.broadcast_arrays(case.model.rows.y, case.model.rows.usable)
    return y.min(axis=1, where=usable, initial=np.inf) == y.max(axis=1, where=usable, initial=-np.inf)


def all_at_once(case: Case, attempt: Attempt) -> Attempt:
    """Prove that all rows are separated, as zero counts are, without a look at the point reached.

    Such rows say nothing of further predictors, and a run can follow those to where every slope is lost.
    """
    anew = attempt.with_outcome(coef=np.zeros_like(attempt.outcome.coef))
    sides = separation.open_sides(case, case.predictors(anew))
    direction = separation.exact_direction(case, anew, 0, sides, separation.by_least_squares(case, sides))
    proved = np.flatnonzero(direction.any(axis=1))
    return put(attempt, proved, take(_follow(case, anew, direction, 0), proved), case.size)


def at_boundary(case: Case, attempt: Attempt, k: int, exhaustive: bool) -> Attempt:
    """Try the limit that predictor k drifts to, such as θ = ∞, and keep it if nothing nearer is better.

    Unless the drift was followed to its end (`exhaustive`), all rows must drift together.
    """
    etas, step = case.predictors(attempt), np.nan_to_num(attempt.step)
    step = step * (np.abs(case.times(k, step)).max(axis=1) > 0.1)[:, None]
    # So far out that the slope is rounding noise, only the point itself tells where it was heading.
    lost = np.abs(case.times(k, attempt.coef)).min(axis=1) > PLATEAU
    step = np.where(lost[:, None] & (k > 0), attempt.coef, step)
    moved = separation.moved_rows(case, attempt, k, step)
    if not exhaustive:
        moved *= (np.abs(moved.sum(axis=1)) == case.model.rows.usable.sum(axis=1))[:, None]
    if not moved.any():
        return attempt
    tried = _follow(case, attempt, separation.exact_direction(case, attempt, k, moved, step), k)

    # A user's formula for a shape, such as a difference of log-gammas, may be noise long before its limit.
    noisy = exhaustive and k > 0 and not case.model.likelihood.builtin
    rounding = EPS * (np.abs(attempt.outcome.value) + attempt.outcome.spread)
    better = tried.outcome.value >= attempt.outcome.value - rounding * (1e9 if noisy else 1e4)
    limits = case.predictors(tried)
    if k == 0:  # a maximum can lie beyond the stand-in for infinity, where a true limit is level
        slope = np.abs(moved * case.row_terms(limits)[1][0]).max(axis=1)
        better &= slope <= 1e-6 * case.weights.max(axis=1) * np.maximum(1, tried.outcome.spread)
    for distance in () if noisy else _RETREATS:
        slope = case.row_terms([*limits[:k], etas[k] + moved * distance, *limits[k + 1 :]])[1][k]
        better &= ~((moved * slope).sum(axis=1) < -rounding * (0 if k == 0 else 100 if exhaustive else 10))
    keep = np.flatnonzero(better)
    return put(attempt, keep, take(tried, keep), case.size)


def _follow(case: Case, attempt: Attempt, direction: np.ndarray, k: int) -> Attempt:
    """Go along `direction` to the first bound in its way, or to infinity, and fit what is left."""
    room = (np.where(direction > 0, case.box.upper, case.box.lower) - attempt.coef) / direction
    room = np.where(direction != 0, room, np.inf).min(axis=1, keepdims=True)
    blocked = np.isfinite(room[:, 0])
    attempt = on_some(blocked & (room[:, 0] > 0), _to_bound, case, attempt, direction * room)
    return on_some(direction.any(axis=1) & ~blocked, partial(_to_infinity, k=k), case, attempt, direction)


def _to_bound(case: Case, attempt: Attempt, step: np.ndarray) -> Attempt:
    return case.refit(attempt, attempt.coef + step * (1 + 1e-12), case.task.rules)


def _to_infinity(case: Case, attempt: Attempt, direction: np.ndarray, k: int) -> Attempt:
    etas, joined = case.predictors(attempt), np.array(attempt.direction)
    # The earlier direction must still prevail in its own rows.
    against = np.abs(case.times(k, direction) * case.pins(attempt, k)).max(axis=1, keepdims=True)
    joined[:, case.model.slices[k]] *= 1 + against
    attempt = attempt._replace(direction=joined + direction)
    depth = np.array(attempt.depth)
    depth[:, k] = _depth(case, k, etas, case.pins(attempt, k))
    separated, bounded = attempt.separated | (k == 0), attempt.bounded | (k > 0)
    attempt = attempt._replace(depth=depth, separated=separated, bounded=bounded)
    return case.refit(attempt, attempt.coef, case.task.rules)


def _depth(case: Case, k: int, etas: list[np.ndarray], pins: np.ndarray) -> np.ndarray:
    """Return the deepest stand-in at which the likelihood is finite and has moved only as a limit would."""
    near = case.row_terms(etas)[0].sum(axis=1)
    depth = np.full(case.size, np.nan)
    for size in _DEPTHS if case.model.likelihood.links[k].saturates else (1e100, *_DEPTHS):
        far = np.where(pins, pins * size, etas[k])
        value, slopes, curvatures = case.row_terms([*etas[:k], far, *etas[k + 1 :]])
        gain = value.sum(axis=1) - near
        sound = np.isfinite(sum(slopes + curvatures, value)).all(axis=1)
        if k > 0 and not case.model.likelihood.builtin:
            sound &= (gain >= -1e-7 * np.abs(near)) & (gain <= 0.1 * case.weights.sum(axis=1))
        depth = np.where(np.isnan(depth) & sound, size, depth)
        if not np.isnan(depth).any():
            break
    return np.nan_to_num(depth, nan=_DEPTHS[-1])
