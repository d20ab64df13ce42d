"""Damped Newton as pure functions of a state, with one evaluation for each step.

`advance` takes in the evaluation at `state.trial`, and stops or picks the next trial. A rejected step is a
change of state, not an inner loop, so any driver can run this and a batch stays in step.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlm.numerics import linalg
from jaxlm.numerics.arrays import Array, choose, namespace, unfused, where_needed
from jaxlm.numerics.linalg import dot, length
from jaxlm.objectives import Box, Evaluation
from jaxlm.solvers.stopping import Levels, Rules, Stop, has_converged, levels
from jaxlm.solvers.trust_region import damped_step

# A run crawls along a curved ridge if at its pace all its steps would gain so little log-likelihood.
_CRAWL, _MOST_CRAWLED = 0.1, 100


class Room(NamedTuple):
    """Where steps may go. None is no limit."""

    box: Box | None = None
    stride: Array | None = None  # the longest sensible step in each coefficient

    @property
    def is_open(self) -> bool:
        return self.box is None and self.stride is None

    def free(self, coef: Array, score: Array) -> Array | None:
        """Return the coefficients that are neither held nor pressed against a bound, or None for all."""
        if (box := self.box) is None:
            return None
        return ~(((coef <= box.lower) & (score <= 0)) | ((coef >= box.upper) & (score >= 0)) | box.held)

    def moved(self, coef: Array, step: Array) -> Array:
        """Return where `step` leads, as far as it may go."""
        point = coef + (step if self.stride is None else step.clip(-self.stride, self.stride))
        return point if self.box is None else self.box.clip(point)


class State(NamedTuple):
    coef: Array  # the best point so far
    at: Evaluation  # its evaluation
    level: Levels
    trial: Array  # the point to evaluate next
    promised: Array  # the gain that the quadratic model predicts there
    full: Array  # whether the trial is a whole Newton step; after `_judge`, one that was accepted
    newton: Array  # that whole step
    decrement: Array
    pivots: Array  # of the information: its size in each direction, whatever the coordinates
    fading: Array  # how many steps in a row have shrunk a pivot
    crawling: Array  # how many shortened steps have promised next to nothing, since one promised more
    metric: Array  # the largest root curvature seen in each coefficient, which shapes the trust region
    radius: Array  # NaN until the first evaluation sets it
    steps: Array
    stop: Array


class Outcome(NamedTuple):
    """How each problem's run ended. Here the problems are on the first axis again."""

    coef: np.ndarray
    cov: np.ndarray  # the inverse information, with zeros for coefficients that are held or at a bound
    stop: np.ndarray
    steps: np.ndarray
    value: np.ndarray
    nobs: np.ndarray
    spread: np.ndarray
    newton: np.ndarray  # the last Newton step, which points along a drift
    inflation: np.ndarray  # the largest variance inflation factor: rounding errors grew by as much

    @property
    def converged(self) -> np.ndarray:
        return self.stop == Stop.CONVERGED

    @property
    def drifting(self) -> np.ndarray:
        return self.stop == Stop.DRIFTING

    @property
    def failed(self) -> np.ndarray:
        return self.stop >= Stop.FLAT


def init(start: Array) -> State:
    """Return the state before the first evaluation, which will be at `start` `(p, problems)`."""
    xp, (width, problems) = namespace(start), start.shape
    zeros, zero, count = xp.zeros_like(start), xp.zeros(problems, start.dtype), xp.zeros(problems, np.int32)
    unknown = zero + np.nan
    # XLA would take seconds to fold this as a constant.
    information = linalg.compact(xp.broadcast_to(unfused(zero), (width, width, problems)))
    return State(
        coef=start,
        at=Evaluation(zero - np.inf, zeros, information, zero, unknown, zero),
        level=Levels(unknown, unknown, unknown, unknown),
        trial=start,
        promised=zero,
        full=count == 0,
        newton=zeros,
        decrement=zero + np.finfo(start.dtype).max,
        pivots=zeros,
        fading=count,
        crawling=count,
        metric=zeros,
        radius=unknown,
        steps=count,
        stop=count + Stop.RUNNING,
    )


def advance(state: State, at_trial: Evaluation, room: Room, rules: Rules) -> State:
    """Take one step. A problem that has stopped keeps all that `conclude` reads."""
    return _propose(_judge(state, at_trial), room, rules)


def _judge(state: State, new: Evaluation) -> State:
    """Accept or reject the trial, and resize the trust region."""
    xp, level, promised = namespace(state.coef), state.level, state.promised
    step, gain = state.trial - state.coef, new.value - state.at.value
    slope = dot(state.at.score, step)
    finite = xp.isfinite(new.value + (new.score + linalg.diagonal(new.information)).sum(axis=0))
    # Near the top, values drown in rounding. The slope along the step does not.
    drowned = (promised <= level.noise) & (gain >= -level.noise)
    faint = promised <= np.finfo(step.dtype).eps ** 0.75 * level.unit  # then even the slope is noisy
    levelled = xp.abs(dot(new.score, step)) <= xp.where(faint, 10 * slope, 0.1 * slope)
    first = state.at.value == -np.inf
    trusted = first | drowned | (state.full & levelled & (promised <= level.unit) & (gain >= -level.unit))
    running = state.stop == Stop.RUNNING
    accept = running & finite & (trusted | ((promised > 0) & (gain > 1e-4 * promised)))

    size, ratio = length(state.metric * step), xp.where(trusted, 1, gain / promised)
    grown = xp.where(ratio > 0.75, xp.maximum(state.radius, 2 * size), state.radius)
    # Shrink to the top of the parabola that has the first slope and both values.
    shrunk = size * xp.where(finite & (slope > 0), (slope / (2 * (slope - gain))).clip(0.1, 0.5), 0.1)
    coef, at = choose(accept, (state.trial, new), (state.coef, state.at._replace(nobs=new.nobs)))
    radius = xp.where(accept & (ratio > 0.25), grown, shrunk)
    steps = state.steps + running
    return state._replace(coef=coef, at=at, full=state.full & accept, radius=radius, steps=steps)


def _propose(state: State, room: Room, rules: Rules) -> State:
    """Pick the next trial, and tell whether to stop instead."""
    coef, at = state.coef, state.at
    xp, eps, free = namespace(coef), np.finfo(coef.dtype).eps, room.free(coef, at.score)
    roots = xp.sqrt(xp.abs(linalg.diagonal(at.information)))
    level, metric = levels(at, roots * coef, rules), xp.maximum(state.metric, roots)
    information, scale = linalg.restrict(at.information, free), xp.where(metric > 0, metric, 1)
    score, position = at.score, scale * coef
    if free is not None:
        score, position = xp.where(free, score, 0), xp.where(free, position, 0)
        scale = xp.where(free, scale, 1)
    newton, pivots = linalg.solve(information, score)
    weakest = (pivots / xp.abs(linalg.diagonal(information))).min(axis=0)
    definite, decrement = weakest > 16 * eps, dot(score, newton)

    steepness, extent = length(score / scale), length(position)
    first_radius = xp.where(extent > 0, rules.reach * extent, np.inf)
    radius = xp.where(xp.isnan(state.radius), first_radius, state.radius)
    radius = xp.where(xp.isinf(radius) & ~definite, steepness, radius)
    fits, alive = definite & (length(scale * newton) <= 1.1 * radius), xp.isfinite(at.value)
    running = state.stop == Stop.RUNNING
    trial = room.moved(coef, newton)
    full = fits if room.is_open else fits & (trial == coef + newton).all(axis=0)
    problem = information, score, coef, room, scale, xp.where(fits, np.inf, radius), trial
    trial, promised = where_needed(running & alive & ~full, _shortened, problem, (trial, decrement / 2))

    ratios = pivots / state.pivots
    least, most = ratios.min(axis=0), ratios.max(axis=0)
    fading = xp.where(state.full, (state.fading + 1) * (least < 0.6), state.fading)
    crawling = (state.crawling + ~full) * (promised * rules.max_iter < _CRAWL * level.unit)
    sound, change = definite & state.full, xp.maximum(most - 1, 1 - least)
    stop = state.stop
    for condition, reason in (  # the last that holds decides
        ((state.steps >= rules.max_iter) | (crawling >= _MOST_CRAWLED), Stop.STALLED),
        (definite & (decrement < rules.near * level.unit), Stop.STALLED),
        (~(full | (radius > eps * (extent + xp.sqrt(level.unit)))), Stop.STALLED),
        (~definite & (steepness**2 <= level.enough), Stop.FLAT),
        (sound & (fading >= 3) & (decrement <= rules.drift * level.unit), Stop.DRIFTING),
        (sound & has_converged(decrement, state.decrement, change, level, rules), Stop.CONVERGED),
        (~(weakest > rules.fragile) & (rules.fragile > 0), Stop.FLAT),
        (~alive, Stop.STALLED),
    ):
        stop = xp.where(condition, reason, stop)
    stop = xp.where(running, stop, state.stop)
    newton = choose(definite, newton, state.newton)
    state = state._replace(newton=newton, decrement=decrement, pivots=pivots, fading=fading, level=level)
    state = state._replace(crawling=crawling, metric=metric, radius=radius)
    return state._replace(trial=trial, promised=promised, full=full, stop=stop)


def _shortened(
    information: Array, score: Array, coef: Array, room: Room, scale: Array, radius: Array, trial: Array
) -> tuple[Array, Array]:
    """Return a trial that is no whole Newton step, damped if `radius` is finite, and its predicted gain."""

    def damped(coef: Array, room: Room, *problem: Array) -> Array:
        return room.moved(coef, damped_step(*problem))

    trial = where_needed(radius < np.inf, damped, (coef, room, information, score, scale, radius), trial)
    return trial, dot(trial - coef, score - linalg.times(information, trial - coef) / 2)


def conclude(state: State, room: Room) -> Outcome:
    """Return the outcome of problems that have stopped. Those that converged take their last step."""
    xp, at = namespace(state.coef), state.at
    cov = linalg.inverse(at.information, room.free(state.coef, at.score))
    coef = xp.where(state.stop == Stop.CONVERGED, Room(room.box).moved(state.coef, state.newton), state.coef)
    inflation = (linalg.diagonal(cov) * linalg.diagonal(at.information)).max(axis=0)
    ended = coef, cov, state.stop, state.steps, at.value, at.nobs, at.spread, state.newton, inflation
    return Outcome._make(part.T for part in ended)


def least_squares(squares: Callable[..., tuple], start: Array, free: Array) -> Outcome:
    """Minimize a sum of squares: one step reaches the minimum, and a second checks and refines it.

    `squares` is as `Regression.squares`. As there, the problems are on the first axis.
    """
    _, score, information, nobs = squares(start, information=True)
    xp, cov = namespace(score), linalg.inverse(information.T, free.T)  # which the problems may share
    inflation = (linalg.diagonal(cov) * linalg.diagonal(information.T)).max(axis=0)
    coef = start + linalg.times(cov, score.T).T
    total, score, *_ = squares(coef, information=False)
    step = linalg.times(cov, score.T)
    left = total - dot(step, score.T)
    stop = xp.where(xp.isfinite(left + inflation), Stop.CONVERGED, Stop.FLAT).astype(np.int32)
    spread, nobs, inflation = xp.broadcast_arrays(xp.maximum(left, 0), nobs, inflation)
    ended = coef.T + step, cov, stop, xp.ones_like(stop), -spread / 2, nobs, spread, step, inflation
    return Outcome._make(part.T for part in ended)
