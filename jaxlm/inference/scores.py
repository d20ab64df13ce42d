"""The meat of a sandwich: sums of products of the rows' scores.

The n × p matrix of scores is known only by its products with vectors, so that no design is densified.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxlm.inference.information import Hat, leverages
from jaxlm.numerics.arrays import Array, concatenated, namespace, stacked_map, totals_by_code
from jaxlm.numerics.batches import apply
from jaxlm.objectives import FreeForm, Regression
from jaxlm.runtime.sizes import bucket
from jaxlm.runtime.streams import Block

_ENTRIES = 2**22  # of the columns that are held at once
LABEL = "row label"  # no family can take an argument of this name
Scored = Regression | FreeForm
Totals = tuple[list[Any], np.ndarray]  # clusters, and for each its score followed by its number of rows


class Scores(NamedTuple):
    """Vectors are `(problems, p)`, and values for each row `(problems, rows)`."""

    times: Callable[[Array], Array]
    transposed: Callable[[Array], Array]
    usable: Array
    labels: Any
    shape: tuple[int, ...]  # (problems, p)

    @classmethod
    def of(cls, model: Scored, point: Array) -> "Scores":
        """Return the scores at `point`, of a model whose rows have labels."""
        if isinstance(model, FreeForm):
            matrix = model.row_scores(point)
            usable = np.ones((1, model.length), bool) if model.count is None else model.count > 0
            products = partial(apply, matrix), partial(apply, matrix.mT)
            return cls(*products, usable, model.labels, matrix.shape[::2])
        slopes = [model.rows.counted(slope) for slope in model.row_terms(model.predictors(point))[1]]
        parts = list(zip(model.tangents(point), slopes, model.slices, strict=True))
        return cls(
            lambda vector: sum(design.predict(vector[:, part]) * slope for design, slope, part in parts),  # type: ignore[arg-type, return-value]
            lambda rows: concatenated([design.score(slope * rows) for design, slope, _ in parts]),
            model.rows.usable,
            model.rows.columns[LABEL],
            (len(slopes[0]), model.width),
        )

    def map_columns(self, function: Callable[[Array], Array]) -> Array:
        """Return a vector for each column of the scores: `(problems, p, ...)`."""
        problems, width = self.shape
        axes = namespace(self.labels, self.usable).eye(width)
        if problems > 1:
            return stacked_map(lambda axis: function(self.times(axis[None])), axes).swapaxes(0, 1)
        step = max(1, _ENTRIES // self.usable.shape[1])  # one problem's columns go as a batch
        parts = [function(self.times(axes[first : first + step]))[None] for first in range(0, width, step)]
        return concatenated(parts, axis=1)


def independent(model: Scored, point: Array) -> Array:
    """Return Σ s·sᵀ."""
    if isinstance(model, Regression):
        return _products(model, point, 1.0)
    matrix = model.row_scores(point)
    return matrix.mT @ matrix


def leveraged(model: Regression, point: Array, hat: Hat, power: int, expected: bool) -> tuple[Array, Array]:
    """Return Σ s·sᵀ / (1 − h)^power, and the number of rows of leverage 1, which are not divided."""
    h = leverages(model, point, hat, expected)
    return _products(model, point, namespace(h).where(h == 1, 1, 1 - h) ** power), model.rows.total(h == 1)


def exactly_fitted(model: Regression, point: Array, hat: Hat, expected: bool) -> Array:
    """Return the part of the first predictor's information that comes from the rows of leverage 1."""
    design = model.tangents(point)[0]
    exact = model.rows.usable & (leverages(model, point, hat, expected) == 1)
    return design.gram(namespace(point).where(exact, 1 / design.quadratic(hat.inverse, model.length), 0))


def _products(model: Regression, point: Array, divisor: Array | float) -> Array:
    slopes = model.row_terms(model.predictors(point))[1]
    products = {(k, j): slopes[k] * slopes[j] / divisor for k in range(len(slopes)) for j in range(k + 1)}
    return model.information(model.tangents(point), products)


def cluster_totals(model: Scored, point: Array, clusters: int) -> tuple[Array, Array]:
    """Return each cluster's score, `(problems, p, clusters)`, and its number of rows."""
    scores = Scores.of(model, point)
    totals = partial(totals_by_code, codes=scores.labels.astype(int), size=clusters)
    return scores.map_columns(totals), totals(scores.usable * 1.0)


def from_totals(totals: Any, sizes: Any) -> tuple[Any, Any]:
    """Return the meat, and the number of clusters that have a row."""
    return totals @ totals.mT, (sizes > 0).sum(axis=-1)


def clustered(model: Scored, point: Array, clusters: int) -> tuple[Array, Array]:
    """Return the meat `(problems, p, p)` of clustered errors, and the number of clusters."""
    if isinstance(model, Regression):  # a short group numbers its clusters from 0 too
        clusters = min(clusters, model.length)
    return from_totals(*cluster_totals(model, point, clusters))


def autocorrelated(model: Scored, point: Array, lags: int) -> Array:
    """Return Newey and West's sum over the times that have a usable row, each with its rows' total score.

    Where times are tied, as in a panel, this is Driscoll and Kraay's estimator.
    """
    scores = Scores.of(model, point)
    xp = namespace(point)
    times = xp.where(scores.usable, scores.labels, np.inf)
    order = xp.argsort(times, axis=1)
    rising = xp.take_along_axis(times, order, axis=1)
    ranks = xp.cumsum(rising != concatenated([rising[:, :1], rising[:, :-1]]), axis=1)
    places = xp.take_along_axis(ranks, xp.argsort(order, axis=1), axis=1)

    reach = min(lags, places.shape[1])
    flat = 1 - (reach + 1) / (lags + 1)  # over the rows, a wider triangle is this one on a flat base

    def moving_sum(rows: Array) -> Array:
        running = xp.cumsum(xp.pad(rows, ((0, 0), (1, 0))), axis=1)
        return running[:, reach + 1 :] - running[:, : -reach - 1]

    def smoothed(rows: Array) -> Array:
        totals = xp.pad(totals_by_code(rows, places, rows.shape[1]), ((0, 0), (reach, reach)))
        # Bartlett's triangle is a box convolved with itself, so the cost does not grow with `lags`.
        triangle = xp.take_along_axis(moving_sum(moving_sum(totals)), places, axis=1) / (lags + 1)
        return triangle + flat * totals.sum(axis=1, keepdims=True)

    meat = scores.map_columns(lambda column: scores.transposed(smoothed(column)))
    return (meat + meat.mT) / 2


def streamed_totals(stream: Any, point: np.ndarray, ways: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return a stream's `cluster_totals` for the intersection of these ways, matched by label."""
    totals = stream.fold(partial(_of_block, point=point, ways=ways), _merged)[1].T[None]
    return totals[:, :-1], totals[:, -1]


def _of_block(block: Block, point: np.ndarray, ways: tuple[int, ...]) -> Totals:
    codes, labels = zip(*(block.clusters[way] for way in ways), strict=True)
    if not (sizes := tuple(map(len, labels))) or 0 in sizes:
        return [], np.zeros((0, block.model.width + 1))
    cells, numbers = np.unique(np.ravel_multi_index(codes, sizes, mode="clip"), return_inverse=True)
    keys = zip(
        *(own[i].tolist() for own, i in zip(labels, np.unravel_index(cells, sizes), strict=True)), strict=True
    )
    rows = block.model.rows._replace(columns={**block.model.rows.columns, LABEL: numbers[None]})
    totals, counts = block.batch().with_(rows=rows).sum(cluster_totals, point, clusters=bucket(len(cells), 1))
    return list(keys), np.vstack([totals[0], counts]).T[: len(cells)]


def _merged(parts: Iterable[Totals]) -> Totals:
    numbers: dict[Any, int] = {}
    whole = np.zeros((0, 0))
    for keys, totals in parts:
        index = [numbers.setdefault(key, len(numbers)) for key in keys]
        if len(numbers) >= len(whole):
            whole = np.pad(whole, ((0, len(numbers) + 1), (0, totals.shape[1] - whole.shape[1])))
        whole[index] += totals
    return list(numbers), whole[: len(numbers)]
