"""The one loop: evaluate the running problems, take a Newton step for all, and retire those that stop.

Only the evaluation depends on the likelihood, so that is all that most jobs compile. On an accelerator, for a
very long job and inside `solve`, the same steps are traced.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.fitting import starts
from jaxlm.numerics import linalg
from jaxlm.numerics.arrays import Array, namespace, take_last
from jaxlm.numerics.batches import as_slice, put, repeated_for, take
from jaxlm.objectives import Box, Evaluation, Objective
from jaxlm.runtime import Batch, Chunk
from jaxlm.runtime.whole import Whole
from jaxlm.solvers import Outcome, Rules, Stop, newton
from jaxlm.solvers.newton import Room, State

_STRAGGLERS = 1 / 16  # the share of a chunk that is left for a later round, with those of the other chunks
_COMPILED_STEPS = 10  # after so many in a compiled loop, those still running go on without the others


class Run(NamedTuple):
    """One run of Newton's method. Arrays are batched."""

    start: Array  # NaN leaves an entry to `starts`
    box: Box
    rules: Rules
    curvature: Array | None = None  # an average row's information, which the first step borrows
    only_borrows: bool = False  # whether all steps do
    steps: Array | None = None  # taken before it
    radius: Array | None = None  # of the first trust region
    is_complete: bool = False  # whether `start` is known to have no NaN, even where it is traced

    def select(self, index: Array) -> "Run":
        """Return the run of some of its problems."""
        names = "start", "box", "curvature", "steps", "radius"
        return self._replace(**{name: take(getattr(self, name), index) for name in names})


class Climber:
    """A run on one chunk. Here the problems are on the last axis, as the solver wants them."""

    def __init__(self, run: Run, model: Objective, chunk: Chunk) -> None:
        self.run, self.model, self.chunk = run, model, chunk
        self.box, self._penalty, self._curvature = self._own((run.box, model.penalty, run.curvature))

    def _own(self, tree: Any) -> Any:
        return take(tree, as_slice(self.chunk.index))

    def evaluate(self, coef: Array, among: np.ndarray | None, borrows: bool) -> Evaluation:
        """Return the objective at `coef` `(p, problems)`, for the chunk's problems or those `among` them."""
        total, (penalty, curvature) = partial(self.chunk.total, among=among), (self._penalty, self._curvature)
        if among is not None:
            penalty, curvature = take((penalty, curvature), among)
        how: Any = {"information": False} if borrows else {}
        at = total(type(self.model).evaluate, coef.T, repeated=True, **how)
        if borrows:
            at = at._replace(information=curvature * at.nobs[:, None, None])
        if penalty is not None:
            at = at.plus(*penalty.terms(coef.T, total))
        at = Evaluation(*[part.T for part in at])
        return at._replace(information=linalg.compact(at.information))

    def start(self) -> Array:
        given = self._own(self.run.start)
        given = namespace(given).broadcast_to(given, (self.chunk.size, self.model.width))
        if self.run.is_complete:
            return self.box.clip(given).T.copy()
        return starts.completed(self.model, self.chunk.total, given, self.box).T.copy()

    def state(self) -> State:
        state, (steps, radius) = newton.init(self.start()), self._own((self.run.steps, self.run.radius))
        state = state if steps is None else state._replace(steps=state.steps + steps)
        return state if radius is None else state._replace(radius=state.promised + radius)

    def room(self) -> Room:
        stride = starts.stride(self.model, self.chunk.total)
        box = Box(self.box.lower.T, self.box.upper.T) if self.box.is_bounded else None
        return Room(box, None if stride is None else stride.T)

    def advance(self, state: State, room: Room, among: np.ndarray | None = None) -> State:
        borrows = self._curvature is not None and (self.run.only_borrows or not state.steps.any())
        at = self.evaluate(state.trial, among, borrows)
        xp, size = namespace(at.value), len(state.steps)
        parts = [a if a.shape[-1] == size else xp.broadcast_to(a, (*a.shape[:-1], size)) for a in at]
        return newton.advance(state, Evaluation(*parts), room, self.run.rules)


Drive = Callable[[Any, Run], Outcome]


def drive(batch: Batch, run: Run) -> Outcome:
    """Run Newton's method until every problem has stopped."""
    if not batch.compiles_loops or run.curvature is not None:
        return _on_host(batch, run)
    box, complete = run.box if run.box.is_bounded else None, not np.isnan(run.start).any()
    given = run.start, box, run.steps, run.radius
    outcome, cov = batch.loop(_first_steps, *given, rules=run.rules, is_complete=complete)
    outcome = outcome._replace(cov=cov)
    if not (left := np.flatnonzero(outcome.stop == Stop.RUNNING)).size:
        return outcome
    rest = Run(
        outcome.coef[left], take(run.box, left), run.rules, steps=outcome.steps[left], is_complete=True
    )
    return put(outcome, left, _on_host(batch.select(left), rest), batch.size)


def _first_steps(
    whole: Whole, start: Array, box: Box | None, steps: Array | None, radius: Array | None, **static: Any
) -> tuple[Outcome, Array]:
    """Return the outcome, and apart from it the covariance, which most callers never read."""
    run = Run(start, box or Box.unbounded(whole.objective.width), steps=steps, radius=radius, **static)
    outcome = drive_traced(whole, run, _COMPILED_STEPS)
    return outcome._replace(cov=None), outcome.cov  # type: ignore[arg-type]


def drive_traced(whole: Whole, run: Run, most: float = np.inf) -> Outcome:
    """Take the same steps in a compiled loop. The last problems to run are left after `most` steps.

    Problems wait in a queue, and step in rounds of `whole.lanes`. A round's stragglers join the queue's end.
    """
    run, size, lanes = run._replace(start=jnp.asarray(run.start)), whole.size, whole.lanes
    if lanes == size:
        return _round(whole, run, 0, most)
    few = int(_STRAGGLERS * lanes)

    @jax.jit  # traced once, for its shape and for the loop
    def of_round(places: Array, start: Array, steps: Array, is_last: Array) -> Outcome:
        some = run.select(places)._replace(start=start, steps=steps)
        return _round(
            whole.select(places), some, jnp.where(is_last, 0, few), jnp.where(is_last, most, np.inf)
        )

    def next_round(queue: _Queue) -> _Queue:
        turns = queue.first + jnp.arange(lanes, dtype=np.int32)
        places, before = queue.places[jnp.minimum(turns, queue.end - 1)], queue.outcome
        part = of_round(places, before.coef[places], before.steps[places], turns[-1] >= queue.end - 1)
        again = (part.stop == Stop.RUNNING) & (turns[-1] < queue.end - 1)
        ends = queue.end + jnp.cumsum(again, dtype=np.int32)
        waiting = queue.places.at[jnp.where(again, ends - 1, len(queue.places))].set(places, mode="drop")
        part = part._replace(steps=part.steps - again)  # it will evaluate its best point once more
        outcome = jax.tree.map(lambda a, new: a.at[places].set(new), before, part)
        return _Queue(waiting, queue.first + lanes, ends[-1], outcome)

    start, steps = (
        repeated_for(run.start, size),
        repeated_for(np.zeros(1, np.int32) if run.steps is None else run.steps, size),
    )
    like = of_round.eval_shape(jnp.zeros(lanes, np.int32), start[:lanes], steps[:lanes], jnp.array(False))
    blank = jax.tree.map(lambda a: jax.lax.empty((size, *a.shape[1:]), a.dtype), like)
    first = _Queue(
        jnp.arange(2 * size, dtype=np.int32),
        np.int32(0),
        np.int32(size),
        blank._replace(coef=start, steps=steps),
    )
    return jax.lax.while_loop(lambda queue: queue.first < queue.end, next_round, first).outcome


class _Queue(NamedTuple):
    places: Array  # the problems that wait are those from `first` to `end`
    first: Array
    end: Array
    outcome: Outcome


def _round(whole: Whole, run: Run, left: Array | int, most: Array | float) -> Outcome:
    """Step until only so many problems are `left` running, but at `most` so often. The others just wait."""
    climber = Climber(run, whole.objective, whole)  # type: ignore[arg-type]
    room = climber.room()

    def unfinished(carry: tuple[int, State]) -> Array:
        return ((carry[1].stop == Stop.RUNNING).sum() > left) & (carry[0] < most)

    def step(carry: tuple[int, State]) -> tuple[int, State]:
        count, state = carry
        return count + 1, climber.advance(state, room)

    return newton.conclude(jax.lax.while_loop(unfinished, step, (0, climber.state()))[1], room)


def _on_host(batch: Batch, run: Run) -> Outcome:
    """Take the steps in NumPy, and evaluate only the problems that are still running.

    The stragglers of all chunks are gathered with their state, so that no chunk waits for a few problems.
    """
    outcomes = _Outcomes(batch.size)
    waiting, states = np.arange(batch.size), None

    def climb(chunk: Chunk) -> tuple[np.ndarray, State] | None:
        climber = Climber(run, batch.objective, chunk)
        state = climber.state() if states is None else take_last(states, waiting.searchsorted(chunk.index))
        room, among = climber.room(), None
        while True:
            state = climber.advance(state, room, among)
            if not state.stop.any():
                continue
            index = chunk.index if among is None else chunk.index[among]
            if state.stop.all():
                outcomes.record(index, newton.conclude(state, room))
                return None
            stopped, running = np.flatnonzero(state.stop), np.flatnonzero(state.stop == Stop.RUNNING)
            outcomes.record(index[stopped], newton.conclude(*take_last((state, room), stopped)))
            state, room = take_last((state, room), running)
            among = running if among is None else among[running]
            if len(chunks) > 1 and len(running) <= _STRAGGLERS * chunk.size:
                return index[running], state

    while True:
        chunks = batch.chunks(waiting)
        if not (left := [one for one in batch.each(climb, chunks) if one]):
            return outcomes.whole
        waiting, states = jax.tree.map(lambda *parts: np.concatenate(parts, axis=-1), *left)


class _Outcomes:
    """The outcome of a batch, which threads fill in as problems stop."""

    whole: Outcome

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()

    def record(self, index: np.ndarray, part: Outcome) -> None:
        if len(index) == self._size:
            self.whole = part
            return
        with self._lock:
            if not hasattr(self, "whole"):
                self.whole = Outcome(*[np.empty((self._size, *a.shape[1:]), a.dtype) for a in part])
        for whole, values in zip(self.whole, part, strict=True):
            whole[as_slice(index)] = values
