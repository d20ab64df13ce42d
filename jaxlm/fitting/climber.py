"""One run of Newton's method on some problems: its start, its evaluations and its steps."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxlm.fitting import starts
from jaxlm.numerics import linalg
from jaxlm.numerics.arrays import Array, namespace
from jaxlm.numerics.batches import as_slice, take
from jaxlm.objectives import Box, Evaluation, Objective
from jaxlm.runtime import Chunk
from jaxlm.solvers import Rules, newton
from jaxlm.solvers.newton import Room, State

STRAGGLERS = 1 / 16  # the share of a chunk that is left for later, with those of the other chunks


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
