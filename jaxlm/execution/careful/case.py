"""A few problems with designs of their own, and the refit that every remedy ends in."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxlm.designs import Coded, Dense
from jaxlm.execution import chunks, conditioning, coordinates
from jaxlm.execution.arrays import apply, never_alone, put, take
from jaxlm.execution.batch import Batch
from jaxlm.execution.conditioning import Basis
from jaxlm.execution.driving import optimize
from jaxlm.execution.kernels import Level
from jaxlm.objectives import Box, Regression
from jaxlm.solvers import Outcome, Rules, Status

if TYPE_CHECKING:
    from jaxlm.execution.estimation import Task

_FEW_ROWS = 2**12


class Attempt(NamedTuple):
    """How far each problem has got."""

    found: Outcome  # in working coordinates
    basis: Basis
    direction: np.ndarray  # in which predictors run to infinity; 0 if none does
    depth: np.ndarray  # for each predictor, the size that stands in for infinity
    verdict: np.ndarray  # the status if the refit converges
    on_edge: np.ndarray  # whether rows on an edge take away a direction that the bounds leave

    @property
    def coef(self) -> np.ndarray:
        return apply(self.basis.transform, self.found.coef)

    @property
    def step(self) -> np.ndarray:
        return apply(self.basis.transform, self.found.newton)

    @property
    def converged(self) -> np.ndarray:
        return self.found.status == Status.CONVERGED


def stays_coded(batch: Batch) -> bool:
    return isinstance(batch.objective.designs[0], Coded)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Case:
    model: Regression  # in NumPy arrays, with nothing missing; its designs are dense, or one problem's codes
    start: np.ndarray
    box: Box
    given: np.ndarray  # the null vectors of the designs as given, whose later columns are dropped
    task: "Task" = field(metadata={"static": True})
    alone: bool = field(metadata={"static": True})  # whether every dependence counts as given
    suspects: int = field(metadata={"static": True})  # how many the whole route has, which sets its shapes

    @classmethod
    def of(cls, task: "Task", model: Regression, index: np.ndarray, shared: Basis, suspects: int) -> "Case":
        model = model.map_numbers(lambda leaf: np.asarray(leaf, np.float64))
        design_rows, clean = model.design_rows(), model.guarded()
        like = np.ones((1, model.rows.count.shape[1]))
        designs = tuple(d if isinstance(d, Coded) else Dense(d.matrix(like)) for d in clean.designs)  # type: ignore[attr-defined]
        count = np.broadcast_to(clean.rows.count, (len(index), like.size))
        clean = replace(clean, designs=designs, rows=clean.rows._replace(count=count), gaps=False)
        start, box = take((task.start, task.box), index)
        alone = task.batch.size == 1 and not task.batch.groups
        case = cls(clean, start, box, shared.null, task, alone, suspects)
        stacked = any(leaf.shape[0] > 1 for d in task.batch.objective.designs for leaf in d.arrays())
        if stacked and not alone:
            case = replace(case, given=case.given + case.analyse([design_rows] * len(designs)).null)
        return case

    @property
    def size(self) -> int:
        return len(self.model.rows.count)

    @property
    def dropped(self) -> np.ndarray:
        return Basis(self.given, self.given).aliased

    @property
    def weights(self) -> np.ndarray:
        """Each row's prior weight times its count."""
        rows = self.model.rows
        return rows.count if rows.weights is None else rows.count * rows.weights

    def batch(self, model: Regression) -> Batch:
        peers = max(self.suspects, 16) if self.size > 1 else 0
        return Batch(model, self.size, self.task.batch.device, peers=peers, level=self._level(model))

    def _level(self, model: Regression) -> Level:
        """These programs come on top of the fast route's, and with several predictors each takes seconds."""
        rows = self.suspects * model.rows.count.shape[1]
        if len(model.rows.offsets) > 1 and rows > _FEW_ROWS and not model.designs:  # short, and run often
            return Level.FULL
        if len(model.designs) > 1 and rows <= _FEW_ROWS:
            return Level.NONE
        return Level.QUICK if rows <= 2 * chunks.SMALL else Level.FULL

    def times(self, k: int, coef: np.ndarray) -> np.ndarray:
        """Predictor k's design times its part of `coef`."""
        found = coordinates.times(self.model.designs[k], coef[:, self.model.slices[k]])  # type: ignore[arg-type]
        return np.broadcast_to(found, self.model.rows.count.shape)

    def pins(self, attempt: Attempt, k: int) -> np.ndarray:
        """For each row, the sign of the infinity that predictor k is at, or 0."""
        if not attempt.direction[:, self.model.slices[k]].any():
            return np.zeros(self.model.rows.count.shape)
        drift = self.times(k, attempt.direction)
        return np.sign(drift) * ((np.abs(drift) > 0.5) & self.model.rows.usable)

    def predictors(self, attempt: Attempt) -> list[np.ndarray]:
        etas = []
        for k, offset in enumerate(self.model.rows.offsets):
            eta, pins = self.times(k, attempt.coef) + (0 if offset is None else offset), self.pins(attempt, k)
            etas.append(np.where(pins != 0, pins * attempt.depth[:, k, None], eta))
        return etas

    def row_terms(self, etas: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
        """Each row's counted value, and its slope and curvature in each predictor, at `etas`."""
        bare = replace(self.model, designs=(), rows=self.model.rows._replace(offsets=tuple(etas)))
        return self.batch(bare).rows(_row_terms)

    def curvature_weights(self, etas: list[np.ndarray]) -> list[np.ndarray]:
        """Row weights under which orthogonal columns have a well-conditioned information."""
        sizes = [np.nan_to_num(np.abs(curvature), posinf=0) for curvature in self.row_terms(etas)[2]]
        return [np.maximum(s / np.maximum(s.max(axis=1, keepdims=True), 1e-300), 1e-24) for s in sizes]

    def analyse(self, rows: list[np.ndarray], weights: list[np.ndarray] | None = None) -> Basis:
        """The basis of each predictor on its own `rows`."""
        bases = [self.analyse_one(k, rows[k], weights and weights[k]) for k in range(len(rows))]
        return coordinates.join(bases)

    def analyse_one(self, k: int, rows: np.ndarray, weights: Any = None) -> Basis:
        design = self.model.designs[k]
        roles = coordinates.roles_of(self.box, self.start, self.dropped)
        roles = coordinates.columns_of(roles, self.model.slices[k])
        if isinstance(design, Coded):
            return coordinates.analyse_coded(self.batch(self.model), k, rows, roles)
        assert isinstance(design, Dense)
        basis = conditioning.analyse(design.columns, rows, roles, self.task.precision)
        return (
            basis
            if weights is None
            else conditioning.reweighted(design.columns, weights * rows, roles, basis)
        )

    def working(self, attempt: Attempt, weights: Any = None) -> tuple[Regression, Basis]:
        """The model with the attempt's limits built in, in coordinates orthogonal under `weights`."""
        model = self.model
        pins = [self.pins(attempt, k) for k in range(len(model.designs))]
        rows = [model.rows.usable & (pin == 0) for pin in pins]
        if len(pins) > 1 and (pinned := np.any(pins, axis=0)).any():
            # One predictor's limit can leave a row with nothing to say about another.
            _, slopes, curvatures = self.row_terms(self.predictors(attempt))
            for k, link in enumerate(model.likelihood.links):
                nothing = (1e-13 if link.saturates else 1e-80) * self.weights
                rows[k] &= ~pinned | (np.abs(slopes[k]) + np.abs(curvatures[k]) > nothing)
        basis = self.analyse(rows, weights)
        idle = basis.aliased | self.dropped
        designs, offsets = list(coordinates.rotate(model, basis.transform).designs), list(model.rows.offsets)
        for k, (pin, part) in enumerate(zip(pins, model.slices, strict=True)):
            designs[k] = _cleared(designs[k], pin != 0, idle[:, part])
            offset = 0 if offsets[k] is None else offsets[k]
            offsets[k] = np.where(pin != 0, pin * attempt.depth[:, k, None], offset)
        return replace(model, designs=tuple(designs), rows=model.rows._replace(offsets=tuple(offsets))), basis

    def optimize(self, model: Regression, start: np.ndarray, box: Box, rules: Rules) -> Outcome:
        # With every argument batched, all remedies share one compiled program.
        start, box = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (self.size, model.width)), (start, box))
        return optimize(self.batch(model), start, box, rules, self.task.optimizer, starts_apart=True)

    def refit(self, attempt: Attempt, start: np.ndarray, rules: Rules, weights: Any = None) -> Attempt:
        """Fit the rows that are not at a limit."""
        model, basis = self.working(attempt, weights)
        box = coordinates.holding(self.box, basis.aliased | self.dropped)
        found = self.optimize(model, coordinates.to_working(basis, start), box, rules)
        return attempt._replace(found=found._replace(steps=found.steps + attempt.found.steps), basis=basis)


def on_some(
    mask: np.ndarray, remedy: Callable[..., Attempt], case: Case, attempt: Attempt, *more: Any
) -> Attempt:
    """Apply a remedy to the problems in `mask`, with their part of any further arguments."""
    index = np.flatnonzero(mask)
    if not index.size:
        return attempt
    index = never_alone(index, case.size)
    some = (case, attempt, *more) if mask.all() else take((case, attempt, *more), index)
    return put(attempt, index, remedy(*some), case.size)


def _row_terms(model: Regression) -> Any:
    value, slopes, curvatures = model.row_terms(model.rows.offsets)
    return jax.tree.map(model.rows.counted, (value, slopes, [curvatures[k, k] for k in range(len(slopes))]))


def _cleared(design: Any, rows: np.ndarray, columns: np.ndarray) -> Any:
    """`design` with zeros in these rows, and if it is dense, in these columns."""
    if isinstance(design, Dense):
        zero = rows[:, :, None] | columns[:, None, :] if rows.any() or columns.any() else None
        return design if zero is None else Dense(np.where(zero, 0, design.columns))
    terms = tuple(
        replace(term, codes=np.where(rows, np.int32(term.width), term.codes)) for term in design.terms
    )
    return replace(design, dense=_cleared(design.dense, rows, columns[:, design.parts[0]]), terms=terms)
