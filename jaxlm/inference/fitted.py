"""The estimates with their rows, and all that follows from them without a covariance.

Every array has one leading axis: `(problems, ...)`, or `(1, ...)` if the problems share it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxlm.families import Likelihood
from jaxlm.fitting import Estimates, Status
from jaxlm.fitting.traits import has_linear_score
from jaxlm.inference.data import Data
from jaxlm.numerics.arrays import Array, namespace
from jaxlm.numerics.batches import Selection
from jaxlm.numerics.lazy import computed
from jaxlm.numerics.ranges import Range, ranges_of
from jaxlm.objectives import Regression
from jaxlm.options import Options

_DEVIANCES = ("deviance", "null_deviance", "r2", "adj_r2")


@dataclass(frozen=True, eq=False)
class Fitted:
    """What covariances and refits are computed from. `Solution` adds their results."""

    names: tuple[str, ...]
    options: Options
    estimates: Estimates
    likelihood: Likelihood | None  # batched like the objective; None for a free-form model
    slices: tuple[slice, ...]  # each parameter's coefficients
    _data: Data | None

    @property
    def data(self) -> Data:
        """The rows, unless the fit was saved."""
        if self._data is None:
            raise ValueError(
                "This needs the rows of the fit, which a saved model does not hold. Fit it again."
            )
        return self._data

    @property
    def size(self) -> int:
        """The number of problems."""
        return len(self.estimates.status)

    # What kind of model it is.

    def has(self, name: str) -> bool:
        """Return whether this member is defined for the model."""
        if name in _DEVIANCES:
            return self.likelihood is not None and self.options.family.saturated is not None
        return True

    def require(self, what: str, *hooks: str) -> None:
        """Refuse `what` unless there is a family, and it has these hooks."""
        if self.likelihood is None:
            raise ValueError(f"A fit by mle has no {what}, since it has no family and no response.")
        family = self.options.family
        if missing := [hook for hook in hooks if getattr(family, hook) is None]:
            needs = ", ".join(f"{hook}=..." for hook in missing)
            raise ValueError(f"For {what}, the family {family.name} needs with_({needs}).")

    @property
    def is_gaussian(self) -> bool:
        """Whether the errors are normal with one variance, whatever the mean is."""
        return self.likelihood is not None and self.options.family.is_gaussian

    @cached_property
    def is_linear_model(self) -> bool:
        """Whether the fit is least squares with a linear mean."""
        return self.likelihood is not None and self.data.model.least_squares

    @property
    def is_robust(self) -> bool:
        """Whether the covariance holds even if the likelihood is wrong."""
        return bool(self.options.ways) or self.options.cov not in ("observed", "expected", "opg")

    @cached_property
    def has_expected(self) -> bool:
        """Whether the expected information is known."""
        return self.likelihood is not None and has_linear_score(self.options.family, self.likelihood)

    @cached_property
    def intercept(self) -> np.ndarray:
        """Which of the first predictor's columns are an intercept: `(problems, columns)`."""
        return _intercept_columns(self)

    @cached_property
    def has_intercept(self) -> np.ndarray:
        """Whether the null model is a constant, as it also is for a curve."""
        return np.asarray(
            self.intercept.any(axis=1) | (self.likelihood is not None and self.data.model.is_curve)
        )

    # How each problem ended.

    @cached_property
    def started(self) -> np.ndarray:
        """Which problems had rows, and a start at which the likelihood is finite."""
        return np.isfinite(self.estimates.value) & (self.estimates.nobs != 0)

    @cached_property
    def on_edge(self) -> np.ndarray:
        """Which problems have their maximum where a mean is on the edge of its range."""
        estimates = self.estimates
        unexplained = (estimates.status == Status.BOUNDARY) & ~estimates.at_bound.any(axis=1)
        return unexplained if estimates.on_edge is None else unexplained | estimates.on_edge

    def _if_started(self, statistic: np.ndarray) -> np.ndarray:
        return np.where(self.started, statistic, np.nan)

    def _off_edge(self, scale: np.ndarray) -> np.ndarray:
        """Return `scale` with NaN on an edge, where the curvature leaves out the error across it."""
        return np.where(self.on_edge, np.nan, scale) if self.on_edge.any() else scale

    # Degrees of freedom, and the dispersion.

    @cached_property
    def rank(self) -> np.ndarray:
        """The degrees of freedom that the first predictor uses. On a bound, a coefficient is as if fixed."""
        free, at_bound = self.estimates.counted, self.estimates.at_bound
        if at_bound.any():  # one at infinity may take others along, whose ratios are still estimated
            free = free & ~(at_bound & np.isfinite(self.estimates.coef))
        return self._without_redundant(free)[:, self.slices[0]].sum(axis=1)

    @cached_property
    def ranges(self) -> tuple[Range, ...]:
        """The ranges of the parameters that have `links`."""
        return ranges_of(self.options.links, self.names)

    def _without_redundant(self, free: np.ndarray) -> np.ndarray:
        """Return a mask of coefficients without those that follow from the others, as in a simplex."""
        free = free.copy() if self.ranges else free
        for one in self.ranges:
            own = free[:, one.span]
            own &= ~one.pinned(np.zeros(own.shape), ~own)
        return free

    @cached_property
    def n_estimated(self) -> np.ndarray:
        """The degrees of freedom that all coefficients use."""
        return self._without_redundant(self.estimates.counted).sum(axis=1)

    @cached_property
    def n_parameters(self) -> np.ndarray:
        """All that was estimated, with the dispersion where the likelihood has one."""
        estimated = self.options.family.has_dispersion and isinstance(self.options.dispersion, str)
        return self.n_estimated + estimated

    @cached_property
    def df_resid(self) -> np.ndarray:
        return self.estimates.nobs - self.rank

    def per_df(self, total: np.ndarray | float) -> np.ndarray:
        """Divide `total` by the residual degrees of freedom, with NaN where there are none."""
        return total / np.where(self.df_resid > 0, self.df_resid, np.nan)

    @cached_property
    def n_missing(self) -> np.ndarray:
        """How many rows were left out, for a missing value or a weight of 0."""
        if self.likelihood is None:
            return np.zeros(1, int)
        data = self.data
        used = self.estimates.nobs if self.options.freq_weights is None else data.sum(_usable_rows)
        given = data.batch.length if data.context.lengths is None else data.context.lengths
        return (given - used).astype(int)

    @cached_property
    def is_small_sample(self) -> np.ndarray:
        """Which problems estimate further parameters, and allow for that in their tests."""
        return self.estimates.counted[:, self.slices[0].stop :].any(axis=1) & self.options.small_sample

    @cached_property
    def model_df(self) -> np.ndarray:
        """The denominator's degrees of freedom in a test that trusts the model; infinite for z and χ²."""
        finite = self.is_small_sample | (self.options.dispersion == "pearson")
        return np.where(finite, np.where(self.df_resid > 0, self.df_resid, np.nan), np.inf)

    @cached_property
    def dispersion(self) -> np.ndarray:
        """The known or estimated dispersion φ: `(problems,)`."""
        rule = self.options.dispersion
        if not isinstance(rule, str):
            return np.array([float(rule)])
        is_kept = self.options.family.has_dispersion
        pearson = self._if_started(self.estimates.spread if is_kept else self.data.sum(_pearson))
        return pearson / self.estimates.nobs if rule == "mle" else self.per_df(pearson)


def _pearson(model: Regression, point: Array) -> Array:
    return model.pearson(model.predictors(point))[0]


def _usable_rows(model: Regression, point: Array) -> Array:
    return model.rows.usable.sum(axis=1)


def _intercept_columns(fitted: Fitted) -> np.ndarray:
    """Return which of the first predictor's columns are constant, and not zero, in the usable rows."""
    data = fitted.data.original
    if data.context.intercept is not None:
        return data.context.intercept
    if fitted.likelihood is None or data.model.is_curve:
        return np.zeros((1, fitted.slices[0].stop), bool)
    model = data.task.batch.objective
    design, count = model.designs[0], model.rows.count
    X = design.common().matrix(model.length)
    X, index = (X.array, X.index) if isinstance(X, Selection) else (X, slice(None))
    usable = np.asarray(count.array if isinstance(count, Selection) else count).any(axis=0, keepdims=True).T
    constant = np.asarray(computed(_constant_columns, X, usable))[index]
    return np.pad(constant, ((0, 0), (0, design.width - X.shape[-1])))


def _constant_columns(X: Array, usable: Array) -> Array:
    xp, X = namespace(X), X if X.dtype.kind == "f" else X.astype(np.float32 if X.itemsize < 4 else np.float64)
    low = xp.nanmin(X, axis=1, where=usable, initial=np.inf)
    return (low == xp.nanmax(X, axis=1, where=usable, initial=-np.inf)) & (low != 0)
