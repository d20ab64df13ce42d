"""Follows rays outwards to where the profile falls to the cutoff. All take each step together, as one refit.

It is the secant method, in a bracket. A refit inside the cutoff proves that the profile is. One outside
may only have had a poor start, so it is tried again from nearer whenever the search stalls in front of it.
"""

from typing import NamedTuple

import numpy as np

from jaxlm.inference.profile.landscape import Points
from jaxlm.inference.profile.rays import FARTHEST, Rays
from jaxlm.numerics.batches import take

_MOST_STEPS = 100
_AT_THE_TOP = 1e-4  # the root of the statistic below which the likelihood has not begun to fall


class Ends(NamedTuple):
    """How far rays got."""

    distance: np.ndarray  # infinite at the end of the ray, and NaN if refits failed
    lag: np.ndarray  # by how much more had to be asked for
    coef: np.ndarray  # (rays, p): the farthest point that is known to be inside


class _Mark(NamedTuple):
    """A refit on each ray."""

    asked: np.ndarray  # the distance at which it was held
    got: np.ndarray  # and at which it ended
    miss: np.ndarray  # the root of its statistic less the target; NaN if it failed outside


class _State(NamedTuple):
    place: np.ndarray  # among the rays that are followed
    trial: np.ndarray  # the distance to ask for next
    inner: _Mark  # the farthest refit inside
    outer: _Mark  # the nearest outside, or infinite
    last: _Mark
    start: np.ndarray  # the point of `inner`
    slope: np.ndarray  # how it moves with the distance
    width: np.ndarray  # of the bracket, when `outer` was refitted
    closest: np.ndarray  # the smallest miss so far


def follow(rays: Rays, index: np.ndarray, distance: np.ndarray, inside: Points) -> Ends:
    """Return the next limit on each of the rays `index`, from the points `inside` at this `distance`."""
    landscape, reach, unknown = rays.landscape, rays.reach[index], np.full(len(index), np.inf)
    done, miss = distance >= reach, _root(inside) - rays.target[index]
    ends = Ends(np.where(done, np.inf, np.nan), np.zeros(len(index)), inside.coef.copy())
    first, none = _Mark(distance, distance, miss), _Mark(unknown, unknown, unknown)
    trial = np.minimum(distance + np.maximum(-miss, 1e-3 * distance), reach)
    slope = rays.trace[index] * (distance == 0)[:, None]
    state = _State(np.arange(len(index)), trial, first, none, first, inside.start, slope, unknown, unknown)
    for _ in range(_MOST_STEPS):
        if done.all():
            break
        before = take(state, np.flatnonzero(~done))
        place, ray = before.place, index[before.place]
        points = landscape.climb(rays.held(ray, before.trial), rays.problem[ray], _start(rays, ray, before))
        got, points = rays.distance(ray, points.coef), rays.measured(ray, points)
        landscape.record(rays.problem[ray], points.coef, points.ratio)

        state = _taken_in(before, got, points, rays.target[ray])
        ends.distance[place], done = _verdict(rays, ray, before, state, points.settled)
        ends.lag[place], moved = before.trial - got, state.inner.got == got
        ends.coef[place[moved]] = points.coef[moved]
        state = state._replace(trial=np.minimum(_next_trial(rays, before, state), _room(state, reach[place])))
        done |= landscape.beaten[rays.problem[ray]]
    return ends._replace(distance=np.maximum(ends.distance, distance))


def _root(points: Points) -> np.ndarray:
    return np.sqrt(np.maximum(points.ratio, 0))


def _start(rays: Rays, ray: np.ndarray, state: _State) -> np.ndarray:
    """Return the trial's start: straight ahead, unless that overshoots, as it can a function's pole."""
    ahead = state.start + state.slope * (state.trial - state.inner.asked)[:, None]
    is_nearer = np.abs(rays.distance(ray, ahead) - state.trial) <= state.trial - state.inner.got
    return np.where(is_nearer[:, None], ahead, state.start)


def _taken_in(state: _State, got: np.ndarray, points: Points, target: np.ndarray) -> _State:
    """Return the state with the refits at its trial in the bracket."""
    root, trial, old = _root(points), state.trial, state.inner
    within, retried = root < target, trial == state.outer.asked
    new = _Mark(trial, got, np.where(within | points.settled | np.isinf(root), root - target, np.nan))
    onward = got >= old.got  # on a weak tether a function can slide back
    inner = _Mark(*np.where(within, new._replace(got=np.fmax(got, old.got)), old))
    outer = _Mark(*np.where(within, np.where(retried, np.inf, state.outer), new))
    chord = np.nan_to_num((points.start - state.start) / (trial - old.asked)[:, None])
    return state._replace(
        inner=inner,
        outer=outer,
        last=new,
        start=np.where((within & onward)[:, None], points.start, state.start),
        slope=np.where((np.isfinite(new.miss) & onward & ~retried)[:, None], chord, state.slope),
        width=np.where(within, state.width, outer.asked - inner.asked),
        closest=np.where(within & retried, np.inf, np.fmin(state.closest, np.abs(new.miss))),
    )


def _is_far(rays: Rays, inner: _Mark) -> np.ndarray:
    return inner.got >= rays.from_units(np.array(FARTHEST))


def _stride(rays: Rays, inner: _Mark) -> np.ndarray:
    """Return the longest step: three times as far, and three times the pull on a function that lags."""
    units = rays.to_units(inner.got)
    tripled = rays.from_units(units + 2 * np.maximum(units, 1)) - inner.got
    return np.where(_is_far(rays, inner), inner.got, tripled) + 2 * np.abs(inner.asked - inner.got)


def _secant(rays: Rays, before: _State, state: _State) -> _Mark:
    """Return where the line through the last two refits meets the target, or NaN if that is out of reach."""
    old, new = np.array(before.last), np.array(state.last)
    mark = _Mark(*(new - (new - old) * state.last.miss / (state.last.miss - before.last.miss)))
    trusted = (mark.asked > state.inner.asked) & (mark.asked < state.outer.asked)
    trusted &= np.abs(mark.asked - state.trial) < _stride(rays, state.inner)
    return _Mark(*np.where(trusted, mark, np.nan))


def _verdict(
    rays: Rays, ray: np.ndarray, before: _State, state: _State, settled: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the limits, and which of them are final."""
    old, inner, outer, new = before.inner, state.inner, state.outer, state.last
    secant, within, is_far = _secant(rays, before, state).got, new.miss < 0, _is_far(rays, inner)
    # The secant's error is about the product of the last two.
    near = ~np.isnan(secant) & (np.abs(new.miss) < 1e-4) & (np.abs(new.miss * before.last.miss) < 1e-8)
    found = settled & (near | (np.abs(new.miss) < 1e-10))
    closed = outer.asked - inner.asked < 1e-8 * _stride(rays, inner)

    # On a plateau the search would go on until the family overflows, and take that for a limit.
    change, has_fallen = np.abs(new.miss - old.miss), inner.miss + rays.target[ray] > _AT_THE_TOP
    uncrossed, moves = ~np.isfinite(outer.miss), new.got - old.got > (new.asked - old.asked) / 2
    level = within & uncrossed & (new.asked > 1.01 * old.asked + 0.01)
    level &= np.where(is_far, change < 1e-3, has_fallen & (change < 1e-8))
    stuck = (level & ~moves) | (within & (new.asked >= FARTHEST))  # at the end of a function's range
    # Nor is it a limit if refits break down very far out, or far out before the likelihood has begun to fall.
    overflows = closed & uncrossed & ~has_fallen & (rays.to_units(inner.got) > 30)
    endless = (level & moves) | (is_far & (stuck | closed)) | overflows
    endless = (endless & rays.is_open[ray]) | (within & (new.got >= rays.reach[ray] * (1 - 1e-9)))

    cases = [found, endless, stuck | (closed & ~np.isnan(outer.miss))]
    limit = np.select(cases, [np.where(np.isnan(secant), new.got, secant), np.inf, inner.got], np.nan)
    return limit, found | endless | stuck | closed


def _next_trial(rays: Rays, before: _State, state: _State) -> np.ndarray:
    """Return the secant's distance while it gains. Else try the outer end again, stride on, or bisect."""
    inner, outer, miss, secant = state.inner, state.outer, state.last.miss, _secant(rays, before, state).asked
    width, gains = outer.asked - inner.asked, np.abs(miss) < before.closest / 2
    stalls = (miss < 0) & (width < 0.51 * state.width) & ~(gains & np.isfinite(outer.miss))
    return np.select(
        [stalls, ~np.isnan(secant) & (gains | np.isinf(width)), np.isinf(width)],
        [outer.asked, secant, inner.asked + _stride(rays, inner)],
        inner.asked + width / 2,
    )


def _room(state: _State, reach: np.ndarray) -> np.ndarray:
    """Return the most that may be asked for. A function that lags behind the end is pulled on past it."""
    return np.where(state.trial < reach, reach, np.inf)
