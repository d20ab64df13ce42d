"""The predictors of new rows and their covariance, computed in tiles so that memory stays flat."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxlm.designs import Curve
from jaxlm.inference.matrices import CANCELLED
from jaxlm.inference.refits import reached
from jaxlm.inference.solution import Solution
from jaxlm.numerics.batches import repeated_for
from jaxlm.numerics.programs import with_guards
from jaxlm.runtime import Segments
from jaxlm.runtime.compiler import for_each_problem

_ENTRIES = 2**20  # in a tile's products
_EDGE = 1e-7  # the relative accuracy to which a fit puts rows on an edge


class Tile(NamedTuple):
    """Indices that broadcast together: every problem with every row, or each problem with rows of its own."""

    problems: np.ndarray
    rows: np.ndarray

    def of_rows(self, array: np.ndarray) -> np.ndarray:
        """Return the tile's entries of an array `(problems, rows, ...)`."""
        return array[self.problems, self.rows] if len(array) > 1 else array[0].take(self.rows, axis=0)

    def of_problems(self, array: np.ndarray) -> np.ndarray:
        """Return the tile's entries of an array `(problems, ...)`."""
        return array[self.problems[:, 0]] if len(array) > 1 else array


class Columns(NamedTuple):
    """Adjacent columns of a design."""

    width: int
    values: np.ndarray  # (problems or 1, rows, width); if coded, only each row's one non-zero value
    codes: np.ndarray | None = None  # the column of that value


@dataclass(frozen=True)
class NewDesign:
    """One predictor's design on new rows.

    Unlike a `Design`, it multiplies by matrices, gives the sizes of a sum's terms, and lets each row
    belong to a problem of its own.
    """

    blocks: Sequence[Columns] = ()
    offset: np.ndarray | None = None
    curve: Curve | None = None  # in place of blocks
    rounding: float = 1e-10  # the share of a sum's terms below which the sum counts as 0

    def times(
        self, matrix: np.ndarray, tile: Tile, size: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> np.ndarray:
        """Multiply the tile's rows by `matrix` `(problems, p, k)`. `size=np.abs` adds the terms' sizes."""
        total, first = np.zeros((1, 1, 1)), 0
        for block in self.blocks:
            part, values = matrix[:, first : first + block.width], size(tile.of_rows(block.values))
            if block.codes is None:
                total = total + values @ size(tile.of_problems(part))
            else:
                chosen = Tile(tile.problems, block.codes[tile.rows])
                total = total + values * size(chosen.of_rows(part))
            first += block.width
        return total

    def signs(self, vectors: np.ndarray, tile: Tile) -> np.ndarray:
        """Return the signs of `times`, with 0 where the terms cancel."""
        product = self.times(vectors, tile)
        return np.sign(product) * (np.abs(product) > self.rounding * self.times(vectors, tile, np.abs))


@dataclass(frozen=True)
class NewRows:
    """Results for these rows are `(problems, rows)`, or `(1, rows)` if each row has its own problem."""

    solution: Solution
    designs: dict[int, NewDesign]  # of the predictors that are needed, by their place
    complete: np.ndarray  # (1, rows)
    owners: np.ndarray | None = None  # each row's problem
    values: dict[str, np.ndarray] = field(default_factory=dict)  # `y`, `weights` and columns, as needed

    @property
    def shape(self) -> tuple[int, int]:
        return self.solution.size if self.owners is None else 1, self.complete.shape[1]

    @property
    def missing(self) -> np.ndarray:
        """Which rows hold a NaN in any input: `(problems, rows)`."""
        arrays = [*self.values.values(), np.zeros(self.complete.shape)]
        for design in self.designs.values():
            arrays += [block.values.sum(axis=2) for block in design.blocks]
            arrays += jax.tree.leaves((design.offset, design.curve and design.curve.x))
        return np.isnan(sum(arrays))

    def broadcast(self, values: np.ndarray) -> np.ndarray:
        """Reshape `values` `(problems,)`, so that each row of a result meets that of its problem."""
        return values[:, None] if self.owners is None or len(values) == 1 else values[self.owners][None]

    def standing(self, etas: list[np.ndarray], share: float = 1.0) -> list[np.ndarray]:
        """Return the predictors with a `share` of the fit's stand-ins in place of infinity."""
        if (depth := self.solution.estimates.depth) is None:
            return etas
        return [
            np.where(np.isinf(eta), np.sign(eta) * share * self.broadcast(depth[:, k]), eta)
            for k, eta in enumerate(etas)
        ]

    def tiled(
        self,
        compute: Callable[[Tile], np.ndarray],
        width: int,
        *trailing: int,
        among: np.ndarray | None = None,
    ) -> np.ndarray:
        """Gather `compute`, whose intermediate results have about `width` entries for each row.

        The problems that are not marked in `among` may be left at 0.
        """
        out, width = np.zeros((*self.shape, *trailing)), max(width, 1)
        columns = max((b.values.shape[2] for d in self.designs.values() for b in d.blocks), default=1)
        tiles = (
            self._all_pairs(width, columns) if self.owners is None else self._by_owner(width, columns, among)
        )
        for tile in tiles:
            out[tile.problems if self.owners is None else 0, tile.rows] = compute(tile)
        return out

    def along(
        self, curve: Curve, function: Callable[[Curve, Array], object], coef: np.ndarray, *trailing: int
    ) -> np.ndarray:
        """Return `function` of a curve and one problem's `coef`, for all: `(problems, rows, *trailing)`."""
        if self.owners is None:
            return np.asarray(for_each_problem(function, curve, coef))
        out = np.full((*self.shape, *trailing), np.nan)
        groups = Segments.of(np.where(self.complete[0], self.owners, -1), self.solution.size)
        for index, length in groups.by_length(np.flatnonzero(groups.sizes), curve.couples_rows):
            rows, real = groups.rows(index, length)
            tiles = curve.map_rows(partial(np.take, indices=rows))
            out[0, rows[real]] = repeated_for(for_each_problem(function, tiles, coef[index]), len(index))[
                real
            ]
        return out

    def _all_pairs(self, width: int, columns: int) -> Iterator[Tile]:
        (count, length), step = self.shape, max(1, _ENTRIES // (width + columns))
        for first in range(0, length, step):
            rows = np.arange(first, min(first + step, length))
            lanes = max(1, step // max(len(rows), width))
            for start in range(0, count, lanes):
                yield Tile(np.arange(start, min(start + lanes, count))[:, None], rows[None])

    def _by_owner(self, width: int, columns: int, among: np.ndarray | None) -> Iterator[Tile]:
        """Cut each problem's rows into runs of one length, so that a run meets its problem's matrix once."""
        groups = self._groups
        index = np.flatnonzero((groups.sizes > 0) & (True if among is None else among))
        length = int(np.clip(groups.sizes[index].sum() // max(8 * len(index), 1), 1, 256))
        owners, firsts = groups.tiles(index, length)
        step = max(1, _ENTRIES // (length * (width + columns) + width * columns))
        for first in range(0, len(owners), step):
            problems = index[owners[first : first + step]]
            rows, real = groups.rows(problems, length, firsts[first : first + step])
            yield Tile(problems[:, None], np.where(real, rows, rows[:, :1]))

    @cached_property
    def _groups(self) -> Segments:
        assert self.owners is not None
        return Segments.of(self.owners, self.solution.size)


def predictors(new: NewRows) -> list[np.ndarray]:
    """Return each parameter's η `(problems, rows)`: NaN if undetermined, and 0 if it is not needed."""
    solution = new.solution
    known = new.complete & new.broadcast(reached(solution.estimates))
    coef = solution.estimates.finite
    return [
        np.where(known, _predictor(new, new.designs[k], coef, part), np.nan)
        if k in new.designs
        else np.array(0.0)
        for k, part in enumerate(solution.slices)
    ]


def _predictor(new: NewRows, design: NewDesign, coef: np.ndarray, part: slice) -> np.ndarray:
    estimates = new.solution.estimates

    def moved_by(vectors: np.ndarray | None) -> np.ndarray:
        if vectors is None or not (used := vectors[:, part].any(axis=(0, 1))).any():
            return np.zeros((1, 1), bool)
        vectors = vectors[:, part][:, :, used]
        among = np.asarray(vectors.any(axis=(1, 2)))
        return (
            new.tiled(
                lambda tile: np.abs(design.signs(vectors, tile)) @ np.ones(used.sum()),
                used.sum(),
                among=among,
            )
            > 0
        )

    if design.curve is not None:
        missing = np.isnan(sum(design.curve.arrays()))
        eta = np.where(missing, np.nan, new.along(design.curve, Curve.mean, coef[:, part]))
    else:
        eta = new.tiled(lambda tile: design.times(coef[:, part, None], tile)[..., 0], 1)
    if design.offset is not None:
        eta = eta + design.offset
    if (loose := moved_by(estimates.unbounded)).any():
        direction = estimates.direction[:, part, None]
        sides = new.tiled(
            lambda tile: design.signs(direction, tile)[..., 0], 1, among=direction.any(axis=(1, 2))
        )
        eta = np.where(loose, eta + sides * np.inf, eta)  # NaN for a side of 0
    return np.where(moved_by(estimates.null), np.nan, eta)


def within_range(new: NewRows, etas: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the predictors with NaN where the mean is outside the family's range, and those places."""
    likelihood = new.solution.likelihood
    assert likelihood is not None
    if 0 not in new.designs or not likelihood.has_edges:
        return etas, np.zeros(new.shape, bool)
    eta = np.abs(etas[0]) if likelihood.links[0].is_even else etas[0]
    if new.solution.on_edge.any():
        rounding = np.where(new.broadcast(new.solution.on_edge), _edge_rounding(new), 0)
        for edge in likelihood.domain:
            eta = np.where(np.abs(eta - edge) <= rounding, edge, eta)
    low, high = likelihood.domain
    outside = (eta < low) | (eta > high)
    return [np.where(outside, np.nan, eta), *etas[1:]], outside


def _edge_rounding(new: NewRows) -> np.ndarray:
    """Return how far from an edge the first predictor can be computed in a row that is truly on it."""
    design, coef = new.designs[0], new.solution.estimates.finite[:, new.solution.slices[0]]
    terms = new.tiled(lambda tile: design.times(coef[..., None], tile, np.abs)[..., 0], 1)
    # A row's own terms can all be rounding, as is the intercept of a baseline level that has only zeros.
    return _EDGE * (terms + new.broadcast(np.minimum(np.abs(coef).max(axis=1), 1)))


def covariances(new: NewRows) -> np.ndarray:
    """Return the covariance of each row's predictors: `(problems, rows, parameters, parameters)`."""
    solution, count = new.solution, len(new.solution.slices)
    matrix, scale = solution.working_cov
    width, transform = matrix.shape[-1], solution.estimates.transform
    # Rows meet the covariance in working coordinates: that of the coefficients has lost digits.
    right = np.eye(width)[None] if transform is None else transform
    left = matrix if transform is None else transform @ matrix
    new = replace(new, designs={k: _linear(new, design) for k, design in new.designs.items()})

    def compute(tile: Tile) -> np.ndarray:
        lefts, rights = (
            {k: design.times(side[:, solution.slices[k]], tile) for k, design in new.designs.items()}
            for side in (left, right)
        )
        out = np.zeros((*np.broadcast_shapes(tile.problems.shape, tile.rows.shape), count, count))
        for k in lefts:
            for j in rights:
                out[..., k, j] = np.vecdot(lefts[k], rights[j])
        for k, design in new.designs.items():
            if (lost := solution.lost_directions[:, solution.slices[k]]).any():
                signs = replace(design, rounding=max(design.rounding, CANCELLED)).signs(lost, tile)
                involved = signs.any(axis=-1, keepdims=True)
                out[..., k, :] = out[..., :, k] = np.where(involved, np.nan, out[..., k, :])
        return out

    return new.tiled(compute, width, count, count) * new.broadcast(scale)[..., None, None]


def _linear(new: NewRows, design: NewDesign) -> NewDesign:
    if design.curve is None:
        return design
    coef = new.solution.estimates.finite[:, new.solution.slices[0]]
    tangent = new.along(design.curve, _tangent, coef, coef.shape[1])
    if not np.isfinite(tangent).all():  # as at a dose of 0, which the fit itself need not have had
        tangent = new.along(with_guards(design.curve), _tangent, coef, coef.shape[1])
    return NewDesign([Columns(design.curve.width, tangent)])


def _tangent(curve: Curve, coef: Array) -> Array:
    return jax.jacfwd(curve.mean)(coef)
