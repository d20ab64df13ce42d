"""The regression objective: a row log-likelihood of a few predictors, on any designs.

Autodiff differentiates the row function twice in η. The chain rule is then matrix products, and
gives exactly the Hessian of the whole log-likelihood.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm.designs import Curve, Design, Linear, cross
from jaxlm.families.likelihood import Etas, Likelihood, derivatives, observed, precision
from jaxlm.objectives.base import Box, Evaluation, Objective
from jaxlm.objectives.rows import Rows
from jaxlm.objectives.starts import starting_point

Curvatures = dict[tuple[int, int], Array]
_LONGEST_STEP = 2.0  # in a further predictor, whose likelihood often has a plateau to get lost on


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
    barrier: Any = None  # the weight of a log-barrier at the edges of the first predictor's domain
    gaps: bool = field(default=False, metadata={"static": True})  # whether `guarded` has work to do

    @property
    def width(self) -> int:
        return sum([design.width for design in self.designs])

    @property
    def slices(self) -> list[slice]:
        """Each predictor's coefficients."""
        return [slice(*ends) for ends in pairwise(accumulate((d.width for d in self.designs), initial=0))]

    @property
    def is_curve(self) -> bool:
        return bool(self.designs) and type(self.designs[0]) is Curve

    @property
    def least_squares(self) -> bool:
        return self.likelihood.least_squares and not self.is_curve

    def predictors(self, coef: Array) -> list[Array]:
        etas = []
        for k, (design, part) in enumerate(zip(self.designs, self.slices, strict=True)):
            eta, offset = design.predict(coef[part]), self.rows.offsets[k]
            eta = eta if offset is None else eta + offset
            if self.limit is not None:
                drift = design.predict(self.limit.direction[part])
                eta = jnp.where(jnp.abs(drift) > 0.5, jnp.sign(drift) * self.limit.depth[k], eta)
            etas.append(eta)
        return etas

    def tangents(self, coef: Array) -> list[Linear]:
        usable = self.rows.usable
        return [d.tangent(coef[part], usable) for d, part in zip(self.designs, self.slices, strict=True)]

    def row_terms(self, etas: Etas) -> tuple[Array, list[Array], Curvatures]:
        """Each row's kernel, scores and observed information in the predictors, before counting."""
        values, likelihood = self.rows.values(), self.likelihood
        value, slopes, curvatures = derivatives(lambda at: self._kernel(values, at), etas)
        if likelihood.least_squares:  # taken where no response enters, so that a batch can share it
            zero = jnp.zeros((), value.dtype)
            curvatures = derivatives(lambda at: likelihood.kernel({**values, "y": zero}, at), [zero])[2]
        return value, slopes, curvatures

    def expected_curvatures(self, etas: Etas) -> Curvatures:
        """The observed information at y = E[y]: the expected one wherever the score is linear in y."""
        mean = self.likelihood.call("mean", self.rows.values(), etas) * self.rows.columns.get("trials", 1)
        return replace(self, rows=self.rows._replace(y=mean)).row_terms(etas)[2]

    def information(self, tangents: Sequence[Linear], curvatures: Curvatures) -> Array:
        lower = {
            (k, j): tangents[k].gram(weights) if j == k else cross(tangents[k], tangents[j], weights)
            for (k, j), weights in jax.tree.map(self.rows.counted, curvatures).items()
        }
        span = range(len(tangents))
        return jnp.block([[lower[k, j] if j <= k else lower[j, k].T for j in span] for k in span])

    def evaluate(self, coef: Array, gauss_newton: bool = False) -> Evaluation:
        rows, etas, tangents = self.rows, self.predictors(coef), self.tangents(coef)
        if self.gaps:  # a NaN in a row that is left out must not reach a reverse-mode gradient
            etas = [jnp.where(rows.usable, eta, 1) for eta in etas]
        value, slopes, curvatures = self.row_terms(etas)
        slopes = [rows.counted(slope) for slope in slopes]
        score = jnp.concatenate([design.score(s) for design, s in zip(tangents, slopes, strict=True)])
        information = self.information(tangents, curvatures)
        if isinstance(curve := self.designs[0], Curve) and not gauss_newton:
            first = self.slices[0]
            information = information.at[first, first].add(-curve.bend(coef[first], slopes[0], rows.usable))
        return Evaluation(rows.total(value), score, information, rows.count.sum(), *self._spread(etas))

    def value(self, etas: Etas) -> Array:
        return self.rows.total(self._kernel(self.rows.values(), etas))

    def loglik_rows(self, coef: Array, dispersion: Array | float = 1.0) -> Array:
        return self.rows.counted(self.likelihood.loglik(self.rows.values(dispersion), self.predictors(coef)))

    def deviance_rows(self, etas: Etas) -> Array:
        return self.rows.counted(self.likelihood.deviance(self.rows.values(), etas))

    def size(self) -> Array:
        """What divides the deviance to give the dispersion at which R takes the log-likelihood."""
        return self.rows.total(1 if self.likelihood.takes_weights else self.rows.values()["weights"])

    def pearson(self, etas: Etas) -> tuple[Array, Array]:
        """Pearson's statistic, and what it would be if every residual were the response itself."""
        values = self.rows.values()
        y, mean = observed(values), self.likelihood.call("mean", values, etas)
        variance = self.likelihood.call("variance", values, etas)
        weights = jnp.where(variance > 0, precision(values) / variance, 0)  # 0 only at a perfect limit
        return self.rows.total(weights * (y - mean) ** 2), self.rows.total(weights * y**2)

    def clearance(self, eta: Any) -> Any:
        """How far each row's first predictor is inside its domain. Works on NumPy and JAX arrays."""
        xp, (low, high) = eta.__array_namespace__(), self.likelihood.domain
        return xp.where(self.rows.usable, xp.minimum(eta - low, high - eta), xp.inf)

    def touches_edge(self, eta: Any) -> Any:
        """Whether some row is on the edge of that domain, up to rounding."""
        distance = self.clearance(eta)
        farthest = eta.__array_namespace__().where(self.rows.usable, distance, 0).max(axis=-1)
        return ~(distance.min(axis=-1) > 1e-9 * farthest)

    def start(self, given: Array, box: Box) -> Array:
        return starting_point(self, given, box)

    def stride(self) -> Array | None:
        if len(self.designs) == 1:
            return None
        like = self.rows.count
        strides = [jnp.full(self.designs[0].width, jnp.inf, like.dtype)]
        for design, link in zip(self.designs[1:], self.likelihood.links[1:], strict=True):
            assert isinstance(design, Linear)
            strides.append((_LONGEST_STEP if link.saturates else jnp.inf) / design.reach(like))
        return jnp.concatenate(strides)

    def for_batch(self) -> Self:
        if self.shares_information:
            return self
        return replace(self, designs=tuple(design.for_batch() for design in self.designs))

    @property
    def shares_information(self) -> bool:
        """Whether all problems of a batch have the same information. Its arrays still have a batch axis."""
        shapes = jax.tree.leaves((self.designs, self.rows.count, self.rows.weights))
        return self.least_squares and not self.gaps and all(leaf.shape[0] == 1 for leaf in shapes)

    def arrays(self) -> list[Any]:
        """Every per-row array."""
        return [leaf for design in self.designs for leaf in design.arrays()] + self.rows.arrays()

    def map_rows(self, function: Callable[[Any], Any]) -> Self:
        """Apply `function` to every per-row array."""
        designs = tuple(design.map_rows(function) for design in self.designs)
        return replace(self, designs=designs, rows=self.rows.map(function))

    def map_numbers(self, function: Callable[[Any], Any]) -> Self:
        """Apply `function` to every per-row array but those of level codes."""
        designs = tuple(design.map_numbers(function) for design in self.designs)
        return replace(self, designs=designs, rows=self.rows.map(function))

    def design_rows(self) -> Any:
        """Which rows the designs are complete in. Works on NumPy and JAX arrays, batched or not."""
        keep, depth = self.rows.usable, self.rows.count.ndim
        for leaf in (leaf for design in self.designs for leaf in design.arrays()):
            keep = keep & (leaf == leaf).all(axis=tuple(range(depth, leaf.ndim)))
        return keep

    def guarded(self) -> Self:
        if not self.gaps:
            return self
        xp = self.rows.count.__array_namespace__()
        keep = self.rows.complete() & self.design_rows()
        # Each array is cleaned by itself, so that one which a batch shares stays shared.
        clean = self.map_numbers(lambda leaf: xp.where(xp.isfinite(leaf), leaf, 1))
        return replace(clean, rows=clean.rows._replace(count=xp.where(keep, self.rows.count, 0)))

    def _kernel(self, values: dict[str, Array], etas: Etas) -> Array:
        value = self.likelihood.kernel(values, etas)
        for edge, side in zip(self.likelihood.domain, (1, -1), strict=True):
            if self.barrier is not None and np.isfinite(edge):
                value += self.barrier * jnp.log(jnp.where(self.barrier > 0, side * (etas[0] - edge), 1))
        return value

    def _spread(self, etas: Etas) -> tuple[Array, Array]:
        if self.likelihood.has_dispersion:
            return self.pearson(etas)
        total = self.rows.total(self.rows.values()["weights"])
        return total, total
