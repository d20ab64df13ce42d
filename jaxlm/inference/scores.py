"""The meat of a sandwich: sums of products of the rows' scores.

The n × p matrix of scores is known only by its products with vectors, so that no design is densified.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm.inference.information import leverages
from jaxlm.objectives import Objective, Regression

_ENTRIES = 2**23  # of the columns that are held at once
LABEL = "row label"  # no family can take an argument of this name


class Scores(NamedTuple):
    times: Callable[[Array], Array]
    transposed: Callable[[Array], Array]
    usable: Array
    labels: Array
    width: int

    @classmethod
    def of(cls, model: Objective, point: Array, labels: Any = None) -> "Scores":
        """A regression carries its labels among its rows. A free-form model is given them."""
        if not isinstance(model, Regression):
            rows, times = jax.linearize(model.loglik_rows, point)
            matrix = jax.vmap(times, out_axes=1)(jnp.eye(model.width))
            return cls(matrix.__matmul__, matrix.__rmatmul__, jnp.ones(len(rows), bool), labels, model.width)
        slopes = [model.rows.counted(slope) for slope in model.row_terms(model.predictors(point))[1]]
        parts = list(zip(model.tangents(point), slopes, model.slices, strict=True))
        return cls(
            lambda vector: sum(design.predict(vector[part]) * slope for design, slope, part in parts),  # type: ignore[arg-type, return-value]
            lambda rows: jnp.concatenate([design.score(slope * rows) for design, slope, _ in parts]),
            model.rows.usable,
            model.rows.columns[LABEL],
            model.width,
        )

    def map_columns(self, function: Callable[[Array], Array]) -> Array:
        at_once = min(self.width, max(1, _ENTRIES // len(self.usable)))
        return jax.lax.map(lambda axis: function(self.times(axis)), jnp.eye(self.width), batch_size=at_once)


class Hat(NamedTuple):
    """What the rows' leverages are computed from."""

    inverse: Array | np.ndarray  # as from `first_inverse`
    most: Array | np.ndarray  # the leverage from which on the rest of 1 could be rounding


def independent(model: Objective, point: Array) -> Array:
    """Return Σ s·sᵀ."""
    if isinstance(model, Regression):
        return _products(model, point, 1.0)
    scores = Scores.of(model, point)
    return scores.map_columns(scores.transposed)


def leveraged(model: Regression, point: Array, hat: Hat, power: int, expected: bool) -> tuple[Array, Array]:
    """Return Σ s·sᵀ / (1 − h)^power, and the number of rows of leverage 1, which are not divided."""
    h = leverages(model, point, hat.inverse, expected)
    exact = h >= hat.most
    return _products(model, point, jnp.where(exact, 1, 1 - h) ** power), model.rows.total(exact)


def exactly_fitted(model: Regression, point: Array, hat: Hat, expected: bool) -> Array:
    """Return the part of the first predictor's information that comes from the rows of leverage 1."""
    design, rows = model.tangents(point)[0], model.rows
    exact = rows.usable & (leverages(model, point, hat.inverse, expected) >= hat.most)
    return design.gram(jnp.where(exact, 1 / design.quadratic(jnp.asarray(hat.inverse), rows.count), 0))


def _products(model: Regression, point: Array, divisor: Array | float) -> Array:
    slopes = model.row_terms(model.predictors(point))[1]
    products = {(k, j): slopes[k] * slopes[j] / divisor for k in range(len(slopes)) for j in range(k + 1)}
    return model.information(model.tangents(point), products)


def cluster_totals(model: Objective, point: Array, labels: Any, clusters: int) -> tuple[Array, Array]:
    """Each cluster's score, `(p, clusters)`, and its number of rows."""
    scores = Scores.of(model, point, labels)

    def totals(rows: Array) -> Array:
        return jax.ops.segment_sum(rows, scores.labels.astype(jnp.int32), clusters)

    return scores.map_columns(totals), totals(scores.usable.astype(point.dtype))


def from_totals(totals: Any, sizes: Any) -> tuple[Any, Any]:
    """The meat, and the number of clusters that have a row."""
    return totals @ totals.mT, (sizes > 0).sum(axis=-1)


def clustered(model: Objective, point: Array, labels: Any, clusters: int) -> tuple[Array, Array]:
    if isinstance(model, Regression):  # a short group numbers its clusters from 0 too
        clusters = min(clusters, len(model.rows.count))
    return from_totals(*cluster_totals(model, point, labels, clusters))


def autocorrelated(model: Objective, point: Array, labels: Any, lags: int) -> Array:
    """Return Newey and West's sum over the times that have a usable row, each with its rows' total score.

    Where times are tied, as in a panel, this is Driscoll and Kraay's estimator.
    """
    scores = Scores.of(model, point, labels)
    times = jnp.where(scores.usable, scores.labels, jnp.inf)
    order = jnp.argsort(times)
    rising = times[order]
    ranks = jnp.cumsum(rising != jnp.concatenate([rising[:1], rising[:-1]]))
    places = jnp.zeros_like(ranks).at[order].set(ranks)

    def moving_sum(rows: Array) -> Array:
        running = jnp.cumsum(jnp.pad(rows, (1, 0)))
        return running[lags + 1 :] - running[: -lags - 1]

    def smoothed(rows: Array) -> Array:
        totals = jax.ops.segment_sum(rows, places, len(rows))
        # Bartlett's triangle is a box convolved with itself, so the cost does not grow with `lags`.
        return moving_sum(moving_sum(jnp.pad(totals, lags)))[places] / (lags + 1)

    meat = scores.map_columns(lambda column: scores.transposed(smoothed(column)))
    return (meat + meat.T) / 2
