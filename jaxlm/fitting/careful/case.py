"""A few problems with designs of their own, and the refit that every remedy ends in."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlm.fitting.plans import maximize
from jaxlm.fitting.task import Task, roles_of
from jaxlm.numerics.arrays import Array
from jaxlm.numerics.batches import apply, put, take
from jaxlm.numerics.conditioning import Basis
from jaxlm.objectives import Box, Regression
from jaxlm.runtime import Batch
from jaxlm.solvers import Outcome, Rules


class Attempt(NamedTuple):
    """How far each problem has got."""

    outcome: Outcome  # in working coordinates
    basis: Basis
    direction: np.ndarray  # in which predictors run to infinity; 0 if none does
    depth: np.ndarray  # for each predictor, the size that stands in for infinity
    separated: np.ndarray  # whether the first predictor is among them
    bounded: np.ndarray  # whether a further one is, or some rows are on an edge
    on_edge: np.ndarray  # whether such rows take away a direction that the bounds leave

    @property
    def coef(self) -> np.ndarray:
        return apply(self.basis.transform, self.outcome.coef)

    @property
    def step(self) -> np.ndarray:
        return apply(self.basis.transform, self.outcome.newton)

    @property
    def converged(self) -> np.ndarray:
        return self.outcome.converged

    def with_outcome(self, **changes: np.ndarray) -> "Attempt":
        return self._replace(outcome=self.outcome._replace(**changes))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Case:
    model: Regression  # in NumPy arrays, with nothing missing; its designs are dense, or one problem's codes
    start: np.ndarray
    box: Box
    given: np.ndarray  # the null vectors of the designs as given, whose later columns are dropped
    task: Task = field(metadata={"static": True})
    alone: bool = field(metadata={"static": True})  # whether every dependence counts as given

    @classmethod
    def of(cls, task: Task, model: Regression, index: np.ndarray, shared: Basis) -> "Case":
        """Take the problems `index` of `task`, with their `model`, from a fit in the `shared` basis."""
        model = model.map_numbers(lambda leaf: np.asarray(leaf, np.float64))
        design_rows, clean = model.design_rows(), model.guarded()
        designs = tuple(design.explicit(model.length) for design in clean.linear_designs)
        count = np.broadcast_to(clean.rows.count, (len(index), model.length))
        clean = replace(clean, designs=designs, rows=clean.rows._replace(count=count))
        alone = task.batch.size == 1 and not task.batch.groups
        case = cls(clean, *take((task.start, task.box), index), shared.null, task, alone)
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

    def batch(self, model: Regression) -> Batch[Regression]:
        return Batch(model, self.size)

    def times(self, k: int, coef: np.ndarray) -> np.ndarray:
        """Return predictor k's design times its part of `coef`."""
        eta = self.model.designs[k].predict(coef[:, self.model.slices[k]])
        return np.broadcast_to(eta, self.model.rows.count.shape)

    def pins(self, attempt: Attempt, k: int) -> np.ndarray:
        """Return for each row the sign of the infinity that predictor k is at, or 0."""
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
        """Return each row's counted value, and its slope and curvature in each predictor, at `etas`."""
        rows = self.model.rows._replace(offsets=tuple(etas))
        bare = replace(self.model, designs=(), penalty=None, rows=rows)
        return self.batch(bare).rows(_row_terms)

    def curvature_weights(self, etas: list[np.ndarray]) -> list[np.ndarray]:
        """Return row weights under which orthogonal columns have a well-conditioned information."""
        sizes = [np.nan_to_num(np.abs(curvature), posinf=0) for curvature in self.row_terms(etas)[2]]
        return [np.maximum(s / np.maximum(s.max(axis=1, keepdims=True), 1e-300), 1e-24) for s in sizes]

    def analyse(self, rows: list[np.ndarray], weights: list[np.ndarray] | None = None) -> Basis:
        """Return the basis of each predictor on its own `rows`."""
        bases = [self.analyse_one(k, rows[k], weights[k] if weights else None) for k in range(len(rows))]
        return Basis.joined(bases)

    def analyse_one(self, k: int, rows: np.ndarray, weights: np.ndarray | None = None) -> Basis:
        roles = roles_of(self.box, self.start, self.model.penalty, self.dropped)
        design, part = self.model.linear_designs[k], self.model.slices[k]
        return design.basis(rows, roles.of_columns(part), self.task.precision, weights)

    def working(self, attempt: Attempt, weights: list[np.ndarray] | None = None) -> tuple[Regression, Basis]:
        """Return the model with the attempt's limits built in, in coordinates orthogonal under `weights`."""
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
        model = model.rotated(basis.transform)
        designs, offsets = list(model.linear_designs), list(model.rows.offsets)
        for k, (pin, part) in enumerate(zip(pins, model.slices, strict=True)):
            designs[k] = designs[k].cleared(pin != 0, idle[:, part])
            offset = 0 if offsets[k] is None else offsets[k]
            offsets[k] = np.where(pin != 0, pin * attempt.depth[:, k, None], offset)
        return replace(model, designs=tuple(designs), rows=model.rows._replace(offsets=tuple(offsets))), basis

    def optimize(self, model: Regression, start: np.ndarray, box: Box, rules: Rules) -> Outcome:
        return maximize(self.batch(model), start, box, rules, self.task.optimizer)

    def refit(
        self, attempt: Attempt, start: np.ndarray, rules: Rules, weights: list[np.ndarray] | None = None
    ) -> Attempt:
        """Fit the rows that are not at a limit."""
        model, basis = self.working(attempt, weights)
        box = self.box.holding(basis.aliased | self.dropped)
        outcome = self.optimize(model, basis.to_working(start), box, rules)
        outcome = outcome._replace(steps=outcome.steps + attempt.outcome.steps)
        return attempt._replace(outcome=outcome, basis=basis)


def on_some(
    mask: Array | np.bool_, remedy: Callable[..., Attempt], case: Case, attempt: Attempt, *more: Any
) -> Attempt:
    """Apply a remedy to the problems in `mask`, with their part of any further arguments."""
    index = np.flatnonzero(mask)
    if not index.size:
        return attempt
    some = (case, attempt, *more) if mask.all() else take((case, attempt, *more), index)
    return put(attempt, index, remedy(*some), case.size)


def _row_terms(model: Regression) -> tuple[Array, list[Array], list[Array]]:
    value, slopes, curvatures = model.row_terms(model.rows.offsets)
    return jax.tree.map(model.rows.counted, (value, slopes, [curvatures[k, k] for k in range(len(slopes))]))
