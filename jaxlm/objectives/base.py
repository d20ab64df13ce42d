"""What the engine sees of a model. Arrays are batched, and may be NumPy's or JAX's."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from jaxlm.numerics.arrays import Array

# `total(function, *arguments)` adds up `function(objective, *arguments)` over the rows, wherever they are.
Total = Callable[..., Any]


class Box(NamedTuple):
    """Bounds on the coefficients. Equal bounds hold one still: fixed and aliased ones alike."""

    lower: Any
    upper: Any

    @classmethod
    def unbounded(cls, width: int, dtype: DTypeLike = np.float64) -> "Box":
        return cls(np.full((1, width), -np.inf, dtype), np.full((1, width), np.inf, dtype))

    @property
    def held(self) -> Any:
        return self.lower == self.upper

    @property
    def is_bounded(self) -> bool:
        """Whether any coefficient may have a bound. Traced bounds may."""
        if not isinstance(self.lower, np.ndarray):
            return True
        return bool(np.count_nonzero(self.lower > -np.inf) or np.count_nonzero(self.upper < np.inf))

    def clip(self, coef: Array) -> Array:
        return coef.clip(self.lower, self.upper)

    def holding(self, columns: np.ndarray | np.bool_, values: float | np.ndarray = 0.0) -> "Box":
        """Return the box with these coefficients held at `values`."""
        return Box(*(np.where(columns, values, bound) for bound in self))


class Evaluation(NamedTuple):
    """Every field is a sum over rows, so evaluations of row blocks, shards or files add up."""

    value: Array
    score: Array
    information: Array
    nobs: Array
    # Pearson's statistic where the dispersion is estimated, else the total weight. Divided by `nobs`
    # it is the unit of log-likelihood in which tolerances are stated.
    spread: Array
    magnitude: Array  # `spread` if every mean were 0, which sets the level of rounding noise

    def plus(self, value: Array, score: Array, information: Array) -> "Evaluation":
        """Return the evaluation with a further term in its objective."""
        return Evaluation(self.value + value, self.score + score, self.information + information, *self[3:])


class Penalty(ABC):
    """A term that is added once to each problem's objective, after the sum over its rows.

    Subclasses are pytrees of batched arrays.
    """

    in_covariance: ClassVar[bool] = True  # whether its curvature counts in the covariance

    @abstractmethod
    def terms(self, coef: Array, total: Total) -> tuple[Array, Array, Array]:
        """Return what it adds at `coef` `(problems, p)`: its value, its gradient, and minus its Hessian."""

    @abstractmethod
    def rotated(self, transform: Array) -> Self:
        """Return the same penalty as a function of z, where coef = transform @ z: `(problems, p, p)`."""

    def determines(self) -> np.ndarray:
        """Return which coefficients `(problems, p)` it determines without any row. They are never aliased."""
        return np.zeros((1, 1), bool)


class Objective(ABC):
    """The log-likelihoods of a batch of problems. Subclasses are pytrees of their data."""

    penalty: Penalty | None
    gaps: bool  # whether `guarded` has work to do

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of coefficients."""

    @property
    @abstractmethod
    def length(self) -> int:
        """The number of rows."""

    @property
    @abstractmethod
    def work(self) -> int:
        """Roughly how many entries one problem's evaluation computes, outside matrix products."""

    @property
    def is_linear(self) -> bool:
        """Whether it is a regression on linear predictors. Only then is a lone one cut into blocks."""
        return False

    @property
    def is_curve(self) -> bool:
        """Whether it is a regression on a nonlinear mean."""
        return False

    @property
    def couples_rows(self) -> bool:
        """Whether it holds a table of groups, each of which must be evaluated whole and without padding."""
        return False

    @property
    def least_squares(self) -> bool:
        """Whether it is minus half a sum of squares of linear residuals, without a penalty."""
        return False

    @abstractmethod
    def evaluate(self, coef: Array) -> Evaluation:
        """Return the sums over rows at `coef` `(problems, p)`. They leave out any penalty."""

    @abstractmethod
    def loglik_rows(self, coef: Array) -> Array:
        """Return the complete log-likelihood of each row: `(problems, rows)`."""

    def value(self, coef: Array) -> Array:
        """Return the `value` of `evaluate` alone."""
        return self.loglik_rows(coef).sum(axis=1)

    def penalized(self, coef: Array) -> Evaluation:
        """Return the evaluation with its penalty, of an objective that holds all its rows."""
        at = self.evaluate(coef)
        if self.penalty is None:
            return at
        return at.plus(*self.penalty.terms(coef, lambda function, *given: function(self, *given)))

    def for_batch(self) -> Self:
        """Return the same objective, prepared for many problems at once."""
        return self

    def fused(self, is_batch: bool) -> Self:
        """Return the same objective, prepared for an accelerator."""
        return self

    def guarded(self) -> Self:
        """Return the same objective, safe to evaluate whatever is missing."""
        return self.without_incomplete_designs().masked()

    def without_incomplete_designs(self) -> Self:
        """Take the first step of `guarded`, which needs a pass over the designs."""
        return self

    def masked(self) -> Self:
        """Take its second step, which treats each number by itself."""
        return self

    def keeping(self, rows: np.ndarray) -> Self:
        """Return the objective without the rows that are false in `rows`."""
        raise NotImplementedError

    def arrays(self) -> list[Any]:
        """Return every array that is known to have the rows as its second axis."""
        return []

    def map_rows(self, function: Callable[[Any], Any]) -> Self:
        """Apply `function` to each of these arrays."""
        return self

    def map_numbers(self, function: Callable[[Any], Any]) -> Self:
        """Apply `function` to those of these arrays that are not level codes."""
        return self
