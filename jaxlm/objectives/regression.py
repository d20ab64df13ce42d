"""The regression objective: a row log-likelihood of a few predictors, on any designs.

Autodiff differentiates the row function twice in η. The chain rule is then matrix products, and
gives exactly the Hessian of the whole log-likelihood.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.designs import Design, Linear, cross
from jaxlm.designs.fused import fused
from jaxlm.families.likelihood import Likelihood, Values
from jaxlm.numerics.arrays import Array, blocked, concatenated, namespace, unfused
from jaxlm.numerics.conditioning import changes_only
from jaxlm.numerics.derivatives import Curvatures, derivatives
from jaxlm.numerics.mapping import over_rows
from jaxlm.objectives.base import Evaluation, Objective, Penalty
from jaxlm.objectives.rows import Rows


class Limit(NamedTuple):
    """Rows whose predictor is at infinity: those that `direction` moves, which it does by 1 or more."""

    direction: Any
    depth: Any  # for each predictor, the size of η that stands in for infinity


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Regression(Objective):
    likelihood: Likelihood
    designs: tuple[Design, ...]
    rows: Rows
    limit: Limit | None = None
    barrier: Array | None = None  # the weight of a log-barrier at the edges of the first predictor's domain
    penalty: Penalty | None = None
    gaps: bool = field(default=False, metadata={"static": True})

    @cached_property
    def slices(self) -> list[slice]:
        """Each predictor's coefficients."""
        return [slice(*ends) for ends in pairwise(accumulate((d.width for d in self.designs), initial=0))]

    @property
    def width(self) -> int:
        return sum([design.width for design in self.designs])

    @property
    def length(self) -> int:
        return self.rows.count.shape[1]

    @property
    def work(self) -> int:
        return self.length * self.likelihood.work + sum([d.work * (1 + d.width) ** 2 for d in self.designs])

    @property
    def is_linear(self) -> bool:
        return not self.is_curve

    @property
    def is_curve(self) -> bool:
        return bool(self.designs) and not self.designs[0].is_linear

    @property
    def couples_rows(self) -> bool:
        return any(design.couples_rows for design in self.designs)

    @property
    def least_squares(self) -> bool:
        return self.likelihood.least_squares and self.is_linear and self.penalty is None

    @property
    def linear_designs(self) -> tuple[Linear, ...]:
        """The designs, of a model that is known to be linear."""
        assert self.is_linear
        return self.designs  # type: ignore[return-value]

    # Values for each row.

    def predictors(self, coef: Array) -> list[Array]:
        xp, etas = namespace(coef), []
        for k, (design, part) in enumerate(zip(self.designs, self.slices, strict=True)):
            eta, offset = design.predict(coef[:, part]), self.rows.offsets[k]
            eta = eta if offset is None else eta + offset
            if self.limit is not None:
                drift = design.predict(self.limit.direction[:, part])
                eta = xp.where(xp.abs(drift) > 0.5, xp.sign(drift) * self.limit.depth[:, k, None], eta)
            # A NaN in a row that is left out must not reach a reverse-mode gradient.
            etas.append(xp.where(self.rows.usable, eta, self.likelihood.inside(k)) if self.gaps else eta)
        return etas

    def tangents(self, coef: Array) -> list[Linear]:
        usable = self.rows.usable
        return [d.tangent(coef[:, part], usable) for d, part in zip(self.designs, self.slices, strict=True)]

    def per_row(
        self, function: Callable[..., Any], etas: Sequence[Array], *more: Any, **static: Hashable
    ) -> Any:
        """Return `function(likelihood, values, etas, *more, **static)`, which JAX computes for one row."""
        return over_rows(function, self.likelihood, self.rows.values(), list(etas), *more, **static)

    def row_terms(self, etas: Sequence[Array]) -> tuple[Array, list[Array], Curvatures]:
        """Return each row's kernel, scores and observed information in the predictors, before counting."""
        return self.per_row(_row_terms, etas, None if self.barrier is None else self.barrier[:, None])

    def loglik_rows(self, coef: Array, dispersion: Array | None = None) -> Array:
        values = self.rows.values() | ({} if dispersion is None else {"dispersion": dispersion[:, None]})
        return self.rows.counted(over_rows(Likelihood.loglik, self.likelihood, values, self.predictors(coef)))

    def clearance(self, eta: Array) -> Array:
        """Return how far each row's first predictor is inside its domain."""
        xp, (low, high) = namespace(eta), self.likelihood.domain
        return xp.where(self.rows.usable, xp.minimum(eta - low, high - eta), xp.inf)

    # Sums over the rows.

    def evaluate(self, coef: Array, information: bool = True) -> Evaluation:
        """The `information`, which is the costly part, may be left out."""
        rows, etas, tangents = self.rows, self.predictors(coef), self.tangents(coef)
        value, slopes, curvatures = self.row_terms(etas)
        if len(etas) == 1 and self.designs[0].is_cheap:  # XLA would store an η that has several uses
            slopes = self.row_terms(self.predictors(again := unfused(coef.T).T))[1]
            curvatures = self.row_terms(self.predictors(unfused(again.T).T))[2]
        slopes = [rows.counted(slope) for slope in slopes]
        score = concatenated([design.score(s) for design, s in zip(tangents, slopes, strict=True)])
        matrix: Array = np.zeros(1, coef.dtype)
        if information:
            bend = self.designs[0].bend(coef[:, self.slices[0]], slopes[0], rows.usable)
            matrix = self.information(tangents, curvatures, bend)
        spread = self.pearson(etas) if self.likelihood.has_dispersion else (self.total_weight(),) * 2
        return Evaluation(rows.total(value), score, matrix, rows.count.sum(axis=1), *spread)

    def information(
        self, tangents: Sequence[Linear], curvatures: Curvatures, bend: Array | None = None
    ) -> Array:
        """Return the sum over rows of the `curvatures` in the predictors, as one in the coefficients."""
        lower = [
            [cross(left, right, self.rows.counted(curvatures[k, j])) for j, right in enumerate(tangents[:k])]
            + [left.gram(self.rows.counted(curvatures[k, k]))]
            for k, left in enumerate(tangents)
        ]
        lower[0][0] = lower[0][0] if bend is None else lower[0][0] - bend
        return blocked(lower)

    def squares(self, coef: Array, information: bool) -> tuple[Array, Array, Array | None, Array]:
        """Return for least squares the sum of squares, the score, any `information`, and the number of rows.

        These are `evaluate`'s, in a third of its passes over the rows.
        """
        rows, (design,), xp = self.rows, self.linear_designs, namespace(coef)
        residuals = rows.y - self.predictors(coef)[0]
        weights = 1.0 if rows.weights is None else rows.weights
        weighted = rows.counted(residuals if rows.weights is None else weights * residuals)
        gram = design.gram(rows.counted(weights)) if information else None
        return xp.vecdot(weighted, residuals), design.score(weighted), gram, rows.count.sum(axis=1)

    def value(self, coef: Array) -> Array:
        return self.rows.total(self.per_row(Likelihood.kernel, self.predictors(coef)))

    def total_weight(self) -> Array:
        rows = self.rows
        return rows.count.sum(axis=1) if rows.weights is None else rows.total(rows.weights)

    def pearson(self, etas: Sequence[Array]) -> tuple[Array, Array]:
        """Return Pearson's statistic, and what it would be if every residual were the response itself."""
        squares, magnitudes = self.per_row(Likelihood.pearson, etas)
        return self.rows.total(squares), self.rows.total(magnitudes)

    def deviance(self, etas: Sequence[Array]) -> Array:
        return self.rows.total(self.per_row(Likelihood.deviance, etas))

    def deviance_divisor(self) -> Array:
        """Return what divides the deviance to give the dispersion at which R takes the log-likelihood."""
        return self.rows.count.sum(axis=1) if self.likelihood.takes_weights else self.total_weight()

    # The same model in another form.

    def rotated(self, transform: np.ndarray) -> "Regression":
        """Return the model in the coordinates z, where coef = transform @ z. Predictors must not mix."""
        blocks = [transform[:, part, part] for part in self.slices]
        designs = tuple(
            design if changes_only(block, np.arange(0)) else design.rotated(block, self.length)
            for design, block in zip(self.linear_designs, blocks, strict=True)
        )
        return replace(self, designs=designs, penalty=self.penalty and self.penalty.rotated(transform))

    def with_bend(self, wanted: bool) -> Self:
        """Return the model with the exact Hessian of its curve, or else with Gauss-Newton's."""
        return replace(self, designs=tuple(design.with_bend(wanted) for design in self.designs))

    def for_batch(self) -> Self:
        if self.least_squares and all(a is None or len(a) == 1 for a in (self.rows.count, self.rows.weights)):
            return self  # one information matrix serves all
        return replace(self, designs=tuple(design.for_batch() for design in self.designs))

    def fused(self, is_batch: bool) -> Self:
        return replace(self, designs=tuple(fused(design, is_batch) for design in self.designs))

    def without_incomplete_designs(self) -> Self:
        return self.keeping(self.design_rows()) if self.gaps else self

    def masked(self) -> Self:
        if not self.gaps:
            return self
        # Each array is cleaned by itself, so that one which a batch shares stays shared.
        designs = tuple(design.cleaned() for design in self.designs)
        clean = replace(self, designs=designs, rows=self.rows.cleaned(), gaps=False)
        return clean.keeping(self.rows.complete())

    def design_rows(self) -> Any:
        """Return which rows the designs are complete in."""
        keep = self.rows.usable
        for leaf in (leaf for design in self.designs for leaf in design.arrays()):
            keep = keep & (leaf == leaf).all(axis=tuple(range(2, leaf.ndim)))
        return keep

    def keeping(self, rows: np.ndarray) -> Self:
        count = self.rows.count
        return replace(self, rows=self.rows._replace(count=namespace(count, rows).where(rows, count, 0)))

    def arrays(self) -> list[Any]:
        return [leaf for design in self.designs for leaf in design.arrays()] + self.rows.arrays()

    def map_rows(self, function: Callable[[Any], Any]) -> Self:
        designs = tuple(design.map_rows(function) for design in self.designs)
        return replace(self, designs=designs, rows=self.rows.map(function))

    def map_numbers(self, function: Callable[[Any], Any]) -> Self:
        designs = tuple(design.map_numbers(function) for design in self.designs)
        return replace(self, designs=designs, rows=self.rows.map(function))


def _row_terms(
    likelihood: Likelihood, values: Values, etas: list[jax.Array], barrier: jax.Array | None
) -> tuple[jax.Array, list[jax.Array], Curvatures]:
    def kernel(at: Sequence[jax.Array]) -> jax.Array:
        value = likelihood.kernel(values, at)
        for edge, side in zip(likelihood.domain, (1, -1), strict=True):
            if barrier is not None and np.isfinite(edge):
                value += barrier * jnp.log(jnp.where(barrier > 0, side * (at[0] - edge), 1))
        return value

    return derivatives(kernel, etas)
