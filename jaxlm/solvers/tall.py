"""One problem with many rows: most of the way on a sample, and the exact information only at the end."""

from collections.abc import Callable
from functools import partial
from itertools import chain, repeat
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm.designs import Dense
from jaxlm.objectives import Box, Evaluation, Objective, Regression
from jaxlm.solvers import newton
from jaxlm.solvers.plans import Evaluate, Outcome, Plan, conclude, iterate, maximize
from jaxlm.solvers.status import RUNNING, Status
from jaxlm.solvers.stopping import Rules

Driver = Callable[[Evaluate, newton.State, Rules, Box, Array | None], newton.State]
_ROWS_PER_COEFFICIENT = 200  # with as many, a step on the sample's curvature gains about a digit


class Sketch(NamedTuple):
    """What a sample of the rows tells about the whole."""

    state: newton.State  # at the sample's maximum; or at its start, and stopped, if it has none
    curvature: Array  # the information of an average row
    stride: Array | None


def sample_size(rows: int, width: int) -> int:
    return max(rows // 16, min(rows // 4, _ROWS_PER_COEFFICIENT * width))


def sample_rows(rows: int, size: int, xp: Any = np) -> Any:
    """One row from each of `size` equal stretches, at places that no order or period lines up with."""
    index, stretch, longer = xp.arange(size), *divmod(rows, size)
    jitter = (index % 1597 * 987 % 1597) * stretch // 1597  # Fibonacci numbers spread it evenly
    return index * stretch + xp.minimum(index, longer) + jitter


def borrows_curvature(model: Regression, rows: int) -> bool:
    """Whether the information costs enough, and a sample's is good enough, to step without it."""
    wide = isinstance(model.designs[0], Dense) and model.width >= 16
    return wide and rows >= 4 * _ROWS_PER_COEFFICIENT * model.width


def sketch(sample: Regression, given: Array, box: Box, rules: Rules) -> Sketch:
    start, stride = sample.start(given, box), sample.stride()
    rough = rules._replace(tol=jnp.maximum(rules.tol, 1e-2), max_iter=jnp.minimum(rules.max_iter, 20))
    end = iterate(sample.evaluate, newton.init(start), rough, box, stride)
    found = end.status == Status.CONVERGED
    state = newton.init(jnp.where(found, end.trial, jnp.where(jnp.isfinite(start), start, 0)))
    state = state._replace(status=jnp.where(found, RUNNING, end.status))
    return Sketch(state, end.at.information / end.at.nobs, stride)


def without_information(model: Regression, coef: Array) -> Evaluation:
    """An evaluation from which the compiler drops the costly part."""
    at = model.evaluate(coef)
    return at._replace(information=jnp.zeros_like(at.value))


def _borrowing(cheap: Evaluate, known: Sketch) -> Evaluate:
    """`cheap`, with the sample's curvature for the information that it leaves out."""

    def evaluate(coef: Array) -> Evaluation:
        at = cheap(coef)
        return at._replace(information=known.curvature * at.nobs)

    return evaluate


def first_borrowed(exact: Evaluate, cheap: Evaluate, known: Sketch) -> Evaluate:
    """For a driver on the host: `exact`, but for its first call, whose step gains as much without it."""
    turns = chain([_borrowing(cheap, known)] if known.state.status == RUNNING else [], repeat(exact))
    return lambda coef: next(turns)(coef)


def finish(
    drive: Driver, exact: Evaluate, cheap: Evaluate | None, known: Sketch, box: Box, rules: Rules
) -> Outcome:
    """Maximize over all rows. `cheap` evaluates them without the information, if that pays."""
    state = known.state
    if (
        cheap is not None
    ):  # from where it ends, one exact step gains the remaining digits, and a second checks
        state = drive(_borrowing(cheap, known), state, _approach(rules), box, known.stride)
    state = drive(exact, _resume(state), rules, box, known.stride)
    return _conclude(state, box)


def maximize_any(model: Objective, given: Array, box: Box, rules: Rules, plan: Plan) -> Outcome:
    """`maximize`, by way of a sample if that pays, for a problem that is on the device whole."""
    sampled = type(model) is Regression and plan.optimizer == "newton" and not plan.one_step
    if not (sampled and isinstance(model, Regression) and borrows_curvature(model, len(model.rows.count))):
        return maximize(model, given, box, rules, plan)
    rows = len(model.rows.count)
    chosen = sample_rows(rows, sample_size(rows, model.width), jnp)
    known = sketch(model.map_rows(lambda leaf: leaf[chosen]), given, box, rules)
    return finish(iterate, model.evaluate, partial(without_information, model), known, box, rules)


@jax.jit
def _approach(rules: Rules) -> Rules:
    return rules._replace(tol=jnp.maximum(300 * rules.tol, 1e-5), max_iter=jnp.minimum(rules.max_iter, 10))


@jax.jit
def _resume(state: newton.State) -> newton.State:
    return newton.init(jnp.where(state.status == Status.CONVERGED, state.trial, state.coef))


@jax.jit
def _conclude(state: newton.State, box: Box) -> Outcome:
    return conclude(state, state.at.information, box)
