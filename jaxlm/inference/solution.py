"""A fitted batch, flat: every array here has one leading axis, for its problems or shared by them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxlm.families import bind
from jaxlm.fitting import Estimates, estimate, slopes
from jaxlm.inference import distributions, statistics
from jaxlm.inference.covariance import Covariance, covariance
from jaxlm.inference.data import Data
from jaxlm.inference.fitted import Fitted
from jaxlm.inference.refits import reached
from jaxlm.inputs.problem import Problem
from jaxlm.numerics.batches import take
from jaxlm.numerics.ranges import ends_of
from jaxlm.objectives import Regression
from jaxlm.options import Options

_OF_THE_FIT = ("loglik", "deviance", "null_deviance")
# The members that need the rows. A solution without data is given them.
_KEPT = (
    "dispersion",
    "test_df",
    "lost_directions",
    "intercept",
    "has_intercept",
    "n_missing",
    "loglik_dispersion",
    *_OF_THE_FIT,
)


@dataclass(frozen=True, eq=False)
class Solution(Fitted):
    """A `Fitted` with its covariance, its tests and its statistics, each computed on first use."""

    @classmethod
    def of(cls, problem: Problem, estimates: Estimates) -> "Solution":
        """Join a problem with its estimates."""
        task, names, options, context, _ = problem
        task = slopes.as_fitted(task, estimates)
        model = task.batch.objective
        context.watch.digests()
        if not isinstance(model, Regression) and not model.has_rows:
            estimates = estimates._replace(nobs=np.full(len(estimates.status), np.nan))
        data = Data(task, estimates, context)
        if isinstance(model, Regression):
            solution = cls(names, options, estimates, model.likelihood, tuple(model.slices), data)
        else:
            solution = cls(names, options, estimates, None, (slice(0, len(names)),), data)
        if not task.batch.is_local:  # all processes are here now, but later one alone may print or save it
            solution.snapshot()
        return solution

    @classmethod
    def refitted(cls, problem: Problem) -> "Solution":
        """Fit a problem that was derived from another fit's."""
        return cls.of(problem, estimate(problem.task))

    def snapshot(self) -> dict[str, np.ndarray]:
        """Return plain arrays, with no rows, from which `restore` makes a solution."""
        arrays = {f"estimates.{name}": a for name, a in self.estimates._asdict().items() if a is not None}
        arrays |= {name: getattr(self, name) for name in _KEPT if self.has(name)}
        arrays |= dict(zip(("matrix", "scale"), self.working_cov, strict=True))
        arrays["is_regression"] = np.array([self.likelihood is not None])
        arrays["is_linear_model"] = np.array([self.is_linear_model])
        return {name: np.asarray(array) for name, array in arrays.items()}

    @classmethod
    def restore(
        cls, arrays: Mapping[str, np.ndarray], names: Sequence[str], options: Options, slices: Sequence[slice]
    ) -> "Solution":
        """Rebuild a solution without data from the arrays of `snapshot`."""
        estimates = Estimates(*(arrays.get(f"estimates.{name}") for name in Estimates._fields))
        likelihood = None
        if arrays["is_regression"][0]:
            likelihood = bind(options.family, options.further_columns, np.float64)
        solution = cls(tuple(names), options, estimates, likelihood, tuple(slices), None)
        vars(solution).update(lost_directions=np.zeros((1, len(names), 0)))  # a file need not have it
        vars(solution).update({name: arrays[name] for name in _KEPT if name in arrays})
        # Older files hold numbers where these two rules give NaN.
        vars(solution).update(
            {name: solution._if_started(arrays[name]) for name in _OF_THE_FIT if name in arrays}
        )
        vars(solution).update(
            working_cov=(arrays["matrix"], solution._off_edge(arrays["scale"])),
            is_linear_model=bool(arrays["is_linear_model"][0]),
        )
        return solution

    def select(self, index: np.ndarray) -> "Solution":
        """Return the problems `index`, with what has been computed for them."""
        estimates = take(self.estimates, index)._replace(status=self.estimates.status[index])
        chosen = replace(self, estimates=estimates, _data=self._data and self._data.select(index))
        known = {name: vars(self)[name] for name in (*_KEPT, "working_cov") if name in vars(self)}
        vars(chosen).update(take(known, index), is_linear_model=self.is_linear_model)
        return chosen

    # Errors and tests of the coefficients.

    @cached_property
    def test_df(self) -> np.ndarray:
        """The degrees of freedom of Wald tests: `(problems,)`, and infinite for z."""
        clusters = self._covariance.clusters if self.options.ways else None
        return self.model_df if clusters is None else clusters - 1.0

    @cached_property
    def test_scale(self) -> np.ndarray:
        """What multiplies `stat` before it is taken as t."""
        scaled = self.is_small_sample & (not self.options.ways)
        return np.where(scaled, np.sqrt(self.df_resid / self.estimates.nobs), 1.0)

    @cached_property
    def has_error(self) -> np.ndarray:
        """Which coefficients have a standard error."""
        return self.is_interior & ~self.lost if self.lost.any() else self.is_interior

    @cached_property
    def is_interior(self) -> np.ndarray:
        """Which coefficients were estimated, and have a finite maximum that is off their bounds."""
        estimates = self.estimates
        known = np.isfinite(estimates.coef)
        if np.count_nonzero(estimates.status):  # any that is at a bound has not "converged"
            known &= ~estimates.at_bound & reached(estimates)[:, None]
        return known if estimates.counted.all() else known & estimates.counted

    @cached_property
    def _covariance(self) -> Covariance:
        return covariance(self)

    @cached_property
    def lost(self) -> np.ndarray:
        """Which coefficients the covariance cannot speak for, since they rest on one row or cluster."""
        return np.asarray(self.lost_directions.any(axis=2))

    @cached_property
    def lost_directions(self) -> np.ndarray:
        """Columns `(problems, p, k)` that span the ways in which the `lost` coefficients move together."""
        lost = self._covariance.lost
        if lost is None:
            return np.zeros((1, len(self.names), 0))
        return lost[:, :, lost.any(axis=(0, 1))]

    @cached_property
    def working_cov(self) -> tuple[np.ndarray, np.ndarray]:
        """The covariance in working coordinates, as a matrix that problems may share times a scale."""
        return self._covariance.matrix, self._off_edge(self._covariance.scale)

    @cached_property
    def se(self) -> np.ndarray:
        """The standard errors: `(problems, p)`."""
        matrix, scale = self.working_cov
        variances = self.estimates.variances(matrix) * scale[:, None]
        return np.sqrt(np.where(self.has_error, variances, np.nan))

    @cached_property
    def cov(self) -> np.ndarray:
        """The covariance of the coefficients: `(problems, p, p)`."""
        matrix, scale = self.working_cov
        cov = self.estimates.to_coefficients(matrix) * scale[:, None, None]
        return np.where(self.has_error[:, :, None] & self.has_error[:, None, :], cov, np.nan)

    @cached_property
    def stat(self) -> np.ndarray:
        return self.estimates.coef / self.se

    @cached_property
    def pvalue(self) -> np.ndarray:
        return distributions.two_sided(self.stat * self.test_scale[:, None], self.test_df[:, None])

    def critical(self, level: float) -> np.ndarray:
        """Return the multiple `(problems,)` of a standard error that gives Wald limits."""
        return distributions.critical(level, self.test_df) / self.test_scale

    def wald_limits(self, level: float, columns: np.ndarray | slice) -> np.ndarray:
        """Return limits `(problems, columns, 2)`, which end where the range of a link does."""
        margin = (self.critical(level)[:, None] * self.se[:, columns])[..., None]
        limits = self.estimates.coef[:, columns, None] + margin * [-1, 1]
        if not self.ranges:
            return limits
        return limits.clip(*(end[:, columns, None] for end in ends_of(self.ranges, len(self.names))))

    # Statistics of the whole fit.

    @cached_property
    def loglik(self) -> np.ndarray:
        return self._if_started(statistics.loglik(self, self.loglik_dispersion))

    @cached_property
    def loglik_dispersion(self) -> np.ndarray:
        """The dispersion in `loglik`. As in R, an estimated one is taken to be the mean deviance."""
        if self.likelihood is None or not self.options.family.has_dispersion:
            return np.ones(1)
        if not (isinstance(self.options.dispersion, str) and self.has("deviance")):
            return self.dispersion
        # With as many coefficients as rows, whatever deviance is left is rounding.
        return self.deviance * (self.df_resid > 0) / statistics.deviance_divisor(self)

    @cached_property
    def aic(self) -> np.ndarray:
        return 2 * self.n_parameters - 2 * self.loglik

    @cached_property
    def bic(self) -> np.ndarray:
        return np.log(self.estimates.nobs) * self.n_parameters - 2 * self.loglik

    @cached_property
    def deviance(self) -> np.ndarray:
        self.require("deviance", "saturated")
        return self._if_started(statistics.deviance(self))

    @cached_property
    def null_deviance(self) -> np.ndarray:
        self.require("null deviance", "saturated")
        return self._if_started(statistics.null_deviance(self))

    @cached_property
    def r2(self) -> np.ndarray:
        """The share of the null deviance that the model explains."""
        null = self.null_deviance
        return 1 - self.deviance / np.where((null > 0) & (null < np.inf), null, np.nan)

    @cached_property
    def adj_r2(self) -> np.ndarray:
        return 1 - (1 - self.r2) * self.per_df(self.estimates.nobs - self.has_intercept)
