"""The loop as it is compiled. Its shapes are fixed, so problems that have stopped wait for the others."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.fitting.climber import STRAGGLERS, Climber, Run
from jaxlm.numerics.batches import repeated_for
from jaxlm.runtime.whole import Whole
from jaxlm.solvers import Outcome, Stop, newton
from jaxlm.solvers.newton import State


class _Queue(NamedTuple):
    places: jax.Array  # the problems that wait are those from `first` to `end`
    first: jax.Array
    end: jax.Array
    outcome: Any  # of all problems, so far


def drive(whole: Whole, run: Run, most: float = np.inf) -> Outcome:
    """Run Newton's method until every problem has stopped, or the last have taken `most` steps together.

    Problems wait in a queue, and step in rounds of `whole.lanes`. A round's stragglers join the queue's end.
    """
    run, size, lanes = run._replace(start=jnp.asarray(run.start)), whole.size, whole.lanes
    if lanes == size:
        return _round(whole, run, 0, most)

    @jax.jit  # traced once, for its shape and for the loop
    def of_round(places: jax.Array, start: jax.Array, steps: jax.Array, is_last: jax.Array) -> Outcome:
        some = run.select(places)._replace(start=start, steps=steps)
        left = jnp.where(is_last, 0, int(STRAGGLERS * lanes))
        return _round(whole.select(places), some, left, jnp.where(is_last, most, np.inf))

    def next_round(queue: _Queue) -> _Queue:
        turns = jnp.minimum(queue.first + jnp.arange(lanes, dtype=np.int32), queue.end - 1)
        places, is_last = queue.places[turns], turns[-1] == queue.end - 1
        part: Any = of_round(places, queue.outcome.coef[places], queue.outcome.steps[places], is_last)
        again = (part.stop == Stop.RUNNING) & ~is_last
        ends = queue.end + jnp.cumsum(again, dtype=np.int32)
        waiting = queue.places.at[jnp.where(again, ends - 1, len(queue.places))].set(places, mode="drop")
        part = part._replace(steps=part.steps - again)  # it will evaluate its best point once more
        outcome = jax.tree.map(lambda every, own: every.at[places].set(own), queue.outcome, part)
        return _Queue(waiting, queue.first + lanes, ends[-1], outcome)

    start = repeated_for(run.start, size)
    steps = jnp.zeros(size, np.int32) + (0 if run.steps is None else run.steps)
    like = of_round.eval_shape(jnp.zeros(lanes, np.int32), start[:lanes], steps[:lanes], jnp.array(False))
    outcome = jax.tree.map(lambda a: jax.lax.empty((size, *a.shape[1:]), a.dtype), like)
    outcome = outcome._replace(coef=start, steps=steps)
    queue = _Queue(jnp.arange(2 * size, dtype=np.int32), jnp.int32(0), jnp.int32(size), outcome)
    return jax.lax.while_loop(lambda queue: queue.first < queue.end, next_round, queue).outcome


def _round(whole: Whole, run: Run, left: jax.Array | int, most: jax.Array | float) -> Outcome:
    """Step until only so many problems are `left` running, but at `most` so often."""
    climber = Climber(run, whole.objective, whole)  # type: ignore[arg-type]
    room = climber.room()

    def unfinished(carry: tuple[int, State]) -> jax.Array:
        return (jnp.sum(carry[1].stop == Stop.RUNNING) > left) & (carry[0] < most)

    def step(carry: tuple[int, State]) -> tuple[int, State]:
        return carry[0] + 1, climber.advance(carry[1], room)

    return newton.conclude(jax.lax.while_loop(unfinished, step, (0, climber.state()))[1], room)
