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
from jaxlm.numerics.arrays import Array, choose, namespace, take_last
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
        return Evaluation(*[part.T for part in at])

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
    given = repeated_for(run.start, batch.size), box, run.steps, run.radius
    outcome = batch.sum(_first_steps, *given, repeated=True, rules=run.rules, is_complete=complete)
    if not (left := np.flatnonzero(outcome.stop == Stop.RUNNING)).size:
        return outcome
    rest = Run(outcome.coef[left], take(run.box, left), run.rules, steps=outcome.steps[left])
    return put(outcome, left, _on_host(batch.select(left), rest), batch.size)


def _first_steps(
    model: Objective, start: Array, box: Box | None, steps: Array | None, radius: Array | None, **static: Any
) -> Outcome:
    run = Run(start, box or Box.unbounded(model.width, start.dtype), steps=steps, radius=radius, **static)
    return drive_traced(Whole(model, len(start)), run, _COMPILED_STEPS)


def drive_traced(whole: Whole, run: Run, most: float = np.inf) -> Outcome:
    """Take the same steps in a compiled loop, but at `most` so many. A stopped problem just waits."""
    climber = Climber(run._replace(start=jnp.asarray(run.start)), whole.objective, whole)  # type: ignore[arg-type]
    room = climber.room()

    def unfinished(carry: tuple[int, State]) -> Array:
        return (carry[1].stop == Stop.RUNNING).any() & (carry[0] < most)

    def step(carry: tuple[int, State]) -> tuple[int, State]:
        count, state = carry
        return count + 1, choose(state.stop == Stop.RUNNING, climber.advance(state, room), state)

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
