"""Damped Newton as two pure functions over a problem's state, with one evaluation per step.

`update` takes in the evaluation at `state.trial`; `propose` stops or picks the next trial. A rejected
step is a change of state, not an inner loop, so any driver can run this and a batch stays in step.
For a batch, every array has the problems on its last axis.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlm.numerics import linalg
from jaxlm.numerics.linalg import dot
from jaxlm.objectives import Box, Evaluation
from jaxlm.solvers.status import DRIFTING, RUNNING, Status
from jaxlm.solvers.stopping import Rules, has_converged, levels
from jaxlm.solvers.trust_region import damped_step, length


class State(NamedTuple):
    coef: Array  # the best point so far
    at: Evaluation  # its evaluation
    trial: Array  # the point to evaluate next
    promised: Array  # the gain that the quadratic model predicts there
    full: Array  # whether the trial is a whole Newton step; after `update`, one that was accepted
    newton: Array  # that whole step
    decrement: Array
    pivots: Array  # of the information: its size in each direction, whatever the coordinates
    fading: Array  # how many steps in a row have shrunk a pivot
    metric: Array  # the largest root curvature seen in each coefficient, which shapes the trust region
    radius: Array
    steps: Array
    status: Array


def init(start: Array, wary: bool = False) -> State:
    """If `wary`, begin with short steps."""
    zeros, zero = jnp.zeros_like(start), jnp.zeros((), start.dtype)
    none = Evaluation(zero - jnp.inf, zeros, jnp.zeros((len(start),) * 2, start.dtype), zero + 1, zero, zero)
    count = jnp.zeros((), jnp.int32)
    return State(
        coef=start,
        at=none,
        trial=start,
        promised=zero,
        full=jnp.ones((), bool),
        newton=zeros,
        decrement=zero + jnp.finfo(start.dtype).max,
        pivots=zeros,
        fading=count,
        metric=zeros,
        radius=zero + (jnp.nan if wary else jnp.inf),
        steps=count,
        status=count + RUNNING,
    )


def choose(condition: Array, this: Any, that: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), this, that)


def movable(coef: Array, score: Array, box: Box) -> Array:
    """The coefficients that are neither held nor pressed against a bound."""
    return ~(((coef <= box.lower) & (score <= 0)) | ((coef >= box.upper) & (score >= 0)) | box.held)


def update(state: State, found: Evaluation, rules: Rules) -> State:
    step, level = state.trial - state.coef, levels(state.at, state.coef, rules)
    gain, promised, slope = found.value - state.at.value, state.promised, dot(state.at.score, step)
    finite = jnp.isfinite(found.value + jnp.sum(found.score + linalg.diagonal(found.information), axis=0))
    first = state.steps == 0
    # Near the top, values drown in rounding. The slope along the step does not.
    drowned = (promised <= level.noise) & (gain >= -level.noise)
    faint = promised <= jnp.finfo(step.dtype).eps ** 0.75 * level.unit  # then even the slope is noisy
    levelled = jnp.abs(dot(found.score, step)) <= jnp.where(faint, 10, 0.1) * slope
    trusted = first | drowned | (state.full & levelled & (promised <= level.unit) & (gain >= -level.unit))
    accept = finite & (trusted | ((promised > 0) & (gain > 1e-4 * promised)))

    size, ratio = length(state.metric * step), jnp.where(trusted, 1, gain / promised)
    grown = jnp.where(ratio > 0.75, jnp.maximum(state.radius, 2 * size), state.radius)
    # Shrink to the top of the parabola that has the first slope and both values.
    shrunk = size * jnp.where(finite & (slope > 0), jnp.clip(slope / (2 * (slope - gain)), 0.1, 0.5), 0.1)
    return state._replace(
        coef=jnp.where(accept, state.trial, state.coef),
        at=choose(accept, found, state.at),
        full=state.full & accept,
        radius=jnp.where(accept & (ratio > 0.25), grown, shrunk),
        steps=state.steps + 1,
    )


def propose(state: State, box: Box, stride: Array | None, rules: Rules) -> State:
    coef, at, level = state.coef, state.at, levels(state.at, state.coef, rules)
    eps = jnp.finfo(coef.dtype).eps
    free = movable(coef, at.score, box)
    score, information = jnp.where(free, at.score, 0), linalg.restrict(at.information, free)
    (newton, pivots), diagonal = linalg.solve(information, score), jnp.abs(linalg.diagonal(information))
    definite = jnp.all(pivots > 16 * eps * diagonal, axis=0)
    decrement = dot(score, newton)

    metric = jnp.maximum(state.metric, jnp.sqrt(jnp.abs(linalg.diagonal(at.information))))
    scale = jnp.where(free & (metric > 0), metric, 1)
    steepness, extent = length(score / scale), length(jnp.where(free, scale * coef, 0))
    radius = jnp.where(
        jnp.isnan(state.radius), jnp.where(extent > 0, rules.reach * extent, jnp.inf), state.radius
    )
    radius = jnp.where(jnp.isinf(radius) & ~definite, steepness, radius)
    fits = definite & (length(scale * newton) <= 1.1 * radius)
    running = (state.status == RUNNING) & jnp.isfinite(at.value)

    def limited(step: Array) -> Array:
        return box.clip(coef + (step if stride is None else jnp.clip(step, -stride, stride)))

    def shortened() -> tuple[Array, Array]:
        information = linalg.restrict(at.information, free)
        trial = limited(
            jnp.where(fits, newton, damped_step(information, score, scale, radius, running & ~fits))
        )
        step = trial - coef
        return trial, jnp.where(full, decrement / 2, dot(step, score - linalg.times(information, step) / 2))

    trial = limited(newton)
    full = fits & jnp.all(trial == coef + newton, axis=0)
    needed = jnp.any(running & ~full)  # seldom, and then the whole batch skips the work
    trial, promised = jax.lax.cond(needed, shortened, lambda: (trial, decrement / 2))

    ratios = pivots / state.pivots
    fading = jnp.where(state.full, jnp.where(ratios.min(axis=0) < 0.6, state.fading + 1, 0), state.fading)
    change = jnp.abs(ratios - 1).max(axis=0)
    converged = definite & state.full & has_converged(decrement, state.decrement, change, level, rules)
    status = jnp.full((), RUNNING, jnp.int32)
    for condition, outcome in (  # the last that holds decides
        (state.steps >= rules.max_iter, Status.NOT_CONVERGED),
        (~full & ~(radius > eps * (extent + jnp.sqrt(level.unit))), Status.NOT_CONVERGED),
        (~definite & (steepness**2 <= level.enough), Status.NOT_IDENTIFIED),
        (definite & state.full & (fading >= 3) & (decrement <= rules.drift * level.unit), DRIFTING),
        (converged, Status.CONVERGED),
        ((rules.fragile > 0) & ~jnp.all(pivots > rules.fragile * diagonal, axis=0), Status.NOT_IDENTIFIED),
        (~jnp.isfinite(at.value), Status.NOT_CONVERGED),
    ):
        status = jnp.where(condition, int(outcome), status)
    newton = jnp.where(definite, newton, state.newton)
    return State(
        coef,
        at,
        trial,
        promised,
        full,
        newton,
        decrement,
        pivots,
        fading,
        metric,
        radius,
        state.steps,
        status,
    )


@jax.jit  # traced once for all shapes of the data
def advance(state: State, found: Evaluation, box: Box, stride: Array | None, rules: Rules) -> State:
    """One step. A problem that has stopped stays as it is, however long its neighbours take."""
    return choose(state.status == RUNNING, propose(update(state, found, rules), box, stride, rules), state)
