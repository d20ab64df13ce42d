"""The one loop: evaluate the running problems, take a Newton step for all, and retire those that stop.

Only the evaluation depends on the likelihood, so that is all that most jobs compile. On an accelerator or a
mesh, for a very long job and inside `solve`, the same steps are traced, in `rounds`.
"""

import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlm.fitting import rounds
from jaxlm.fitting.climber import STRAGGLERS, Climber, Run
from jaxlm.numerics.arrays import Array, take_last
from jaxlm.numerics.batches import as_slice, put
from jaxlm.objectives import Box
from jaxlm.runtime import Batch, Chunk
from jaxlm.runtime.whole import Whole
from jaxlm.solvers import Outcome, Stop, newton
from jaxlm.solvers.newton import State

_COMPILED_STEPS = 10  # after so many in a compiled loop, those still running go on without the others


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
    rest = run.select(left)._replace(start=outcome.coef[left], steps=outcome.steps[left], radius=None)
    return put(outcome, left, _on_host(batch.select(left), rest), batch.size)


def _first_steps(
    whole: Whole, start: Array, box: Box | None, steps: Array | None, radius: Array | None, **static: Any
) -> tuple[Outcome, Array]:
    """Return the outcome, and apart from it the covariance, which most callers never read."""
    run = Run(start, box or Box.unbounded(whole.objective.width), steps=steps, radius=radius, **static)
    outcome = rounds.drive(whole, run, _COMPILED_STEPS)
    return outcome._replace(cov=None), outcome.cov  # type: ignore[arg-type]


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
            if len(chunks) > 1 and len(running) <= STRAGGLERS * chunk.size:
                return index[running], state

    while True:
        chunks = batch.chunks(waiting)
        if not (left := [one for one in batch.each(climb, chunks) if one]):
            return outcomes.whole
        waiting, states = jax.tree.map(lambda *parts: np.concatenate(parts, axis=-1), *left)
        waiting, states = take_last((waiting, states), np.argsort(waiting))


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
