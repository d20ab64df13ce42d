"""From a start to an outcome: the sequences of Newton runs that suit each kind of problem."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlm.numerics import linalg
from jaxlm.numerics.mapping import own_part, side_by_side
from jaxlm.objectives import Box, Evaluation, Objective, Regression
from jaxlm.solvers import newton
from jaxlm.solvers.first_order import descend
from jaxlm.solvers.status import RUNNING, Status
from jaxlm.solvers.stopping import Rules

Evaluate = Callable[[Array], Evaluation]


class Plan(NamedTuple):
    """The choices that change the compiled program."""

    optimizer: Any = "newton"
    one_step: bool = False  # least squares without bounds: the start is the answer, and one step checks it
    started: bool = False  # whether the whole start is given


class Outcome(NamedTuple):
    coef: Any
    cov: Any  # the inverse information, with zeros for coefficients that are held or at a bound
    status: Any
    steps: Any
    value: Any
    nobs: Any
    spread: Any
    newton: Any  # the last Newton step, which points along a drift
    inflation: Any  # the largest variance inflation factor: rounding errors grew by as much


def maximize(objective: Objective, given: Array, box: Box, rules: Rules, plan: Plan) -> Outcome:
    """Maximize one problem from `given`, whose NaN entries the objective fills in."""
    start = box.clip(given) if plan.started else objective.start(given, box)
    if plan.one_step:
        return _check_step(objective.evaluate(start), start, box)
    run = partial(iterate, box=box, stride=objective.stride())
    steps, state = jnp.zeros((), jnp.int32), newton.init(start)
    if plan.optimizer != "newton":
        start, steps = descend(objective, start, box, plan.optimizer, rules)
        # Newton may only confirm: the radius is a tenth of a standard error.
        at = objective.evaluate(start)
        state = newton.init(start)._replace(radius=0.1 * jnp.sqrt(at.spread / at.nobs + 1e-20 * at.magnitude))
        rules = rules._replace(max_iter=jnp.minimum(rules.max_iter, 5), stragglers=0)
    elif isinstance(objective, Regression) and objective.is_curve:
        # Gauss-Newton finds the basin from far away; the exact Hessian then finishes and checks.
        rough = rules._replace(tol=jnp.maximum(rules.tol, 1e-2), drift=0 * rules.drift)
        state = run(partial(objective.evaluate, gauss_newton=True), newton.init(start, wary=True), rough)
        steps, left_running = state.steps, state.status == RUNNING
        state = newton.init(jnp.where(state.status == Status.CONVERGED, state.trial, state.coef), wary=True)
        state = state._replace(status=jnp.where(left_running, Status.NOT_CONVERGED, state.status))
        state = run(objective.evaluate, state, rules._replace(max_iter=rules.max_iter - steps))
        found = conclude(state, state.at.information, box)
        return found._replace(
            steps=steps + found.steps, status=jnp.where(left_running, RUNNING, found.status)
        )
    state = run(objective.evaluate, state, rules)
    found = conclude(state, objective.reported(state.at, state.coef), box)
    return found._replace(steps=steps + found.steps)


def iterate(
    evaluate: Evaluate, state: newton.State, rules: Rules, box: Box, stride: Array | None
) -> newton.State:
    """Run Newton on the device. Of a batch, the share `rules.stragglers` may be left running."""
    state, box, stride, max_iter = side_by_side((state, box, stride, rules.max_iter))
    rules = rules._replace(max_iter=max_iter)
    traced_once = jax.jit(lambda coef: evaluate(coef))  # `vmap` goes over a loop's body several times

    def unfinished(state: newton.State) -> Array:
        running = state.status == RUNNING
        return running.sum() > rules.stragglers * running.size

    def step(state: newton.State) -> newton.State:
        # The barriers keep transposes out of the matrix products, which they would send to a slower library.
        found = traced_once(jax.lax.optimization_barrier(own_part(state.trial)))
        found = found._replace(score=jax.lax.optimization_barrier(found.score))
        return newton.advance(state, side_by_side(found), box, stride, rules)

    return own_part(jax.lax.while_loop(unfinished, step, state))


def conclude(state: newton.State, information: Array, box: Box) -> Outcome:
    state, information, box = side_by_side((state, information, box))
    at = state.at
    cov = linalg.restricted_inverse(information, newton.movable(state.coef, at.score, box))
    coef = jnp.where(state.status == Status.CONVERGED, box.clip(state.coef + state.newton), state.coef)
    inflation = jnp.max(linalg.diagonal(cov) * linalg.diagonal(information), axis=0)
    return own_part(
        Outcome(coef, cov, state.status, state.steps, at.value, at.nobs, at.spread, state.newton, inflation)
    )


def _check_step(at: Evaluation, start: Array, box: Box) -> Outcome:
    cov = linalg.restricted_inverse(at.information, ~box.held)
    step = at.score @ cov
    inflation = jnp.max(linalg.diagonal(cov) * linalg.diagonal(at.information))
    left = at.spread - step @ at.score
    checked = jnp.isfinite(left + inflation)
    status = jnp.where(checked, Status.CONVERGED, Status.NOT_IDENTIFIED).astype(jnp.int32)
    spread = jnp.maximum(left, 0)
    return Outcome(
        start + step, cov, status, jnp.ones_like(status), -spread / 2, at.nobs, spread, step, inflation
    )
