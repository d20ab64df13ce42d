"""What a solver sees of a model."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array


class Box(NamedTuple):
    """Bounds on the coefficients. Equal bounds hold one still: fixed, aliased and padded ones alike."""

    lower: Any
    upper: Any

    @property
    def held(self) -> Any:
        return self.lower == self.upper

    @property
    def is_bounded(self) -> bool:
        """On the host, whether any coefficient has a bound."""
        return bool(np.count_nonzero(self.lower > -np.inf) or np.count_nonzero(self.upper < np.inf))

    def clip(self, coef: Array) -> Array:
        return jnp.clip(coef, self.lower, self.upper)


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


class Objective(ABC):
    """A log-likelihood to maximize. Subclasses are pytrees of their data."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of coefficients."""

    @abstractmethod
    def evaluate(self, coef: Array) -> Evaluation: ...

    @abstractmethod
    def loglik_rows(self, coef: Array) -> Array:
        """The complete log-likelihood of each row, or their sum if that is all there is."""

    def start(self, given: Array, box: Box) -> Array:
        """A point to start from, which keeps the entries of `given` that are not NaN."""
        return box.clip(given)

    def stride(self) -> Array | None:
        """The longest sensible step in each coefficient, if there is one."""
        return None

    def reported(self, evaluation: Evaluation, coef: Array) -> Array:
        """The information that the covariance comes from."""
        return evaluation.information

    def for_batch(self) -> Self:
        """The same objective, prepared for many problems at once. Its arrays still have a batch axis."""
        return self

    def guarded(self) -> Self:
        """The same objective, safe to evaluate whatever is missing."""
        return self
