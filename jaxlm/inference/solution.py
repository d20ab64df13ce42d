"""A fitted batch, flat: every array here has one leading axis, for its problems or shared by them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxlm.execution import Estimates, Task
from jaxlm.execution.watch import Watch
from jaxlm.families import Likelihood
from jaxlm.inference import covariance, statistics
from jaxlm.inference.data import Data
from jaxlm.objectives import Regression
from jaxlm.options import Options
from jaxlm.solvers import Status

_HAS_ERRORS = np.isin(list(Status), [Status.CONVERGED, Status.NO_FINITE_MLE, Status.BOUNDARY])


@dataclass(frozen=True, eq=False)
class Solution:
    names: tuple[str, ...]
    options: Options
    estimates: Estimates
    likelihood: Likelihood | None  # batched like the objective; None for a free-form model
    slices: tuple[slice, ...]  # each parameter's coefficients
    data: Data

    @classmethod
    def of(cls, task: Task, estimates: Estimates, names: Sequence[str], options: Options) -> "Solution":
        model = task.batch.objective
        data = Data(task, estimates, Watch.of(model))
        if isinstance(model, Regression):
            return cls(tuple(names), options, estimates, model.likelihood, tuple(model.slices), data)
        return cls(tuple(names), options, estimates, None, (slice(0, len(names)),), data)

    @property
    def size(self) -> int:
        return len(self.estimates.status)

    def select(self, index: np.ndarray) -> "Solution":
        data = self.data.select(index)
        return replace(self, estimates=data.estimates, data=data)

    @cached_property
    def rank(self) -> np.ndarray:
        """The degrees of freedom that the first predictor uses."""
        return self.estimates.counted[:, self.slices[0]].sum(axis=1)

    @cached_property
    def df_resid(self) -> np.ndarray:
        return self.estimates.nobs - self.rank

    @cached_property
    def dispersion(self) -> np.ndarray:
        rule, estimates = self.options.dispersion, self.estimates
        if not isinstance(rule, str):
            return np.array([float(rule)])
        pearson = estimates.spread if self.options.family.has_dispersion else statistics.pearson(self)
        df = estimates.nobs if rule == "mle" else self.df_resid
        return pearson / np.where(df > 0, df, np.nan)

    @cached_property
    def has_error(self) -> np.ndarray:
        """Which coefficients have a standard error."""
        estimates = self.estimates
        return (
            estimates.counted
            & np.isfinite(estimates.coef)
            & ~estimates.at_bound
            & _HAS_ERRORS[estimates.status, None]
        )

    @cached_property
    def working_cov(self) -> tuple[np.ndarray, np.ndarray]:
        """The covariance in working coordinates, as a matrix that problems may share times a scale."""
        return covariance.working_cov(self)

    @cached_property
    def se(self) -> np.ndarray:
        matrix, scale = self.working_cov
        return np.where(self.has_error, np.sqrt(self.estimates.variances(matrix) * scale[:, None]), np.nan)

    @cached_property
    def cov(self) -> np.ndarray:
        matrix, scale = self.working_cov
        cov = self.estimates.to_coefficients(matrix) * scale[:, None, None]
        return np.where(self.has_error[:, :, None] & self.has_error[:, None, :], cov, np.nan)

    @cached_property
    def totals(self) -> statistics.Totals:
        return statistics.totals(self)
