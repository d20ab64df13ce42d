"""A fitted batch, flat: every array here has one leading axis, for its problems or shared by them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxlm.families import Likelihood, bind
from jaxlm.fitting import Estimates, Status, estimate
from jaxlm.fitting.traits import has_linear_score
from jaxlm.inference import distributions, statistics, wald
from jaxlm.inference.covariance import Covariance, covariance
from jaxlm.inference.data import Data
from jaxlm.inference.distributions import Test
from jaxlm.inference.refits import reached
from jaxlm.inputs.problem import Problem
from jaxlm.numerics.batches import take
from jaxlm.objectives import Regression
from jaxlm.options import Options

_DEVIANCES = ("deviance", "null_deviance", "r2", "adj_r2")
_FITTED = ("loglik", "deviance", "null_deviance")
# The members that need the rows. A solution without data is given them.
_KEPT = (
    "dispersion",
    "test_df",
    "lost",
    "intercept",
    "has_intercept",
    "n_missing",
    "loglik_dispersion",
    *_FITTED,
)


@dataclass(frozen=True, eq=False)
class Solution:
    names: tuple[str, ...]
    options: Options
    estimates: Estimates
    likelihood: Likelihood | None  # batched like the objective; None for a free-form model
    slices: tuple[slice, ...]  # each parameter's coefficients
    _data: Data | None

    @classmethod
    def of(cls, problem: Problem, estimates: Estimates) -> "Solution":
        task, names, options, context, _ = problem
        model = task.batch.objective
        context.watch.digests()
        if not isinstance(model, Regression) and not model.has_rows:
            estimates = estimates._replace(nobs=np.full(len(estimates.status), np.nan))
        data = Data(task, estimates, context)
        if isinstance(model, Regression):
            return cls(names, options, estimates, model.likelihood, tuple(model.slices), data)
        return cls(names, options, estimates, None, (slice(0, len(names)),), data)

    @classmethod
    def refitted(cls, problem: Problem) -> "Solution":
        return cls.of(problem, estimate(problem.task))

    def snapshot(self) -> dict[str, np.ndarray]:
        """Plain arrays, with no rows, from which `restore` makes a solution."""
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
        estimates = Estimates(*(arrays.get(f"estimates.{name}") for name in Estimates._fields))
        likelihood = None
        if arrays["is_regression"][0]:
            likelihood = bind(options.family, options.further_columns, np.float64)
        solution = cls(tuple(names), options, estimates, likelihood, tuple(slices), None)
        vars(solution).update(lost=np.zeros((1, len(names)), bool))  # a file need not have it
        vars(solution).update({name: arrays[name] for name in _KEPT if name in arrays})
        # Older files hold numbers where these two rules give NaN.
        vars(solution).update(
            {name: solution._if_started(arrays[name]) for name in _FITTED if name in arrays}
        )
        vars(solution).update(
            working_cov=(arrays["matrix"], solution._off_edge(arrays["scale"])),
            is_linear_model=bool(arrays["is_linear_model"][0]),
        )
        return solution

    def select(self, index: np.ndarray) -> "Solution":
        estimates = take(self.estimates, index)._replace(status=self.estimates.status[index])
        chosen = replace(self, estimates=estimates, _data=self._data and self._data.select(index))
        known = {name: vars(self)[name] for name in (*_KEPT, "working_cov") if name in vars(self)}
        vars(chosen).update(take(known, index), is_linear_model=self.is_linear_model)
        return chosen

    @property
    def data(self) -> Data:
        if self._data is None:
            raise ValueError(
                "This needs the rows of the fit, which a saved model does not hold. Fit it again. "
                "(Nor does a batch of sharded arrays: fit the problems of interest by themselves.)"
            )
        return self._data

    @property
    def size(self) -> int:
        return len(self.estimates.status)

    # What kind of model it is.

    def has(self, name: str) -> bool:
        """Whether this member is defined for the model."""
        if name in _DEVIANCES:
            return self.likelihood is not None and self.options.family.saturated is not None
        return self.is_linear_model if name == "f_test" else True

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
        return self.likelihood is not None and self.likelihood.least_squares and self.data.model.is_linear

    @property
    def is_robust(self) -> bool:
        return bool(self.options.ways) or self.options.cov not in ("observed", "expected", "opg")

    @cached_property
    def has_expected(self) -> bool:
        return self.likelihood is not None and has_linear_score(self.options.family, self.likelihood)

    @cached_property
    def intercept(self) -> np.ndarray:
        """Which of the first predictor's columns are one."""
        return statistics.intercept_columns(self)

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
        """The curvature along an edge leaves out the error across it, so there is no covariance."""
        return np.where(self.on_edge, np.nan, scale) if self.on_edge.any() else scale

    # Degrees of freedom.

    @cached_property
    def rank(self) -> np.ndarray:
        """The degrees of freedom that the first predictor uses. On a bound, a coefficient is as if fixed."""
        counted, at_bound = self.estimates.counted, self.estimates.at_bound
        return (counted & ~at_bound if at_bound.any() else counted)[:, self.slices[0]].sum(axis=1)

    @cached_property
    def n_parameters(self) -> np.ndarray:
        """All that was estimated, with the dispersion where the likelihood has one."""
        estimated = self.options.family.has_dispersion and isinstance(self.options.dispersion, str)
        return self.estimates.counted.sum(axis=1) + estimated

    @cached_property
    def df_resid(self) -> np.ndarray:
        return self.estimates.nobs - self.rank

    def per_df(self, total: Any) -> np.ndarray:
        return total / np.where(self.df_resid > 0, self.df_resid, np.nan)

    @cached_property
    def n_missing(self) -> np.ndarray:
        return statistics.missing_rows(self)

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
    def test_df(self) -> np.ndarray:
        clusters = self._covariance.clusters if self.options.ways else None
        return self.model_df if clusters is None else clusters - 1.0

    @cached_property
    def test_scale(self) -> np.ndarray:
        """What multiplies `stat` before it is taken as t."""
        scaled = self.is_small_sample & (not self.options.ways)
        return np.where(scaled, np.sqrt(self.df_resid / self.estimates.nobs), 1.0)

    # Errors and tests of the coefficients.

    @cached_property
    def dispersion(self) -> np.ndarray:
        rule = self.options.dispersion
        if not isinstance(rule, str):
            return np.array([float(rule)])
        pearson = self._if_started(statistics.pearson(self))
        return pearson / self.estimates.nobs if rule == "mle" else self.per_df(pearson)

    @cached_property
    def has_error(self) -> np.ndarray:
        """Which coefficients have a standard error."""
        estimates = self.estimates
        known = np.isfinite(estimates.coef) & ~self.lost
        if np.count_nonzero(estimates.status):  # any that is at a bound has not "converged"
            known &= ~estimates.at_bound & reached(estimates)[:, None]
        return known if estimates.counted.all() else known & estimates.counted

    @cached_property
    def _covariance(self) -> Covariance:
        return covariance(self)

    @cached_property
    def lost(self) -> np.ndarray:
        """Which coefficients the covariance cannot speak for, since they rest on one row or cluster."""
        lost = self._covariance.lost
        return np.zeros((1, len(self.names)), bool) if lost is None else lost

    @cached_property
    def working_cov(self) -> tuple[np.ndarray, np.ndarray]:
        """The covariance in working coordinates, as a matrix that problems may share times a scale."""
        return self._covariance.matrix, self._off_edge(self._covariance.scale)

    @cached_property
    def se(self) -> np.ndarray:
        matrix, scale = self.working_cov
        variances = self.estimates.variances(matrix) * scale[:, None]
        return np.sqrt(np.where(self.has_error, variances, np.nan))

    @cached_property
    def cov(self) -> np.ndarray:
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
        """The multiple of a standard error that gives Wald limits."""
        return distributions.critical(level, self.test_df) / self.test_scale

    # Statistics of the whole fit.

    @cached_property
    def loglik(self) -> np.ndarray:
        return self._if_started(statistics.loglik(self))

    @cached_property
    def loglik_dispersion(self) -> np.ndarray:
        return statistics.loglik_dispersion(self)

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

    @cached_property
    def f_test(self) -> Test | None:
        """Of a linear model's coefficients, the intercept aside."""
        return wald.of_columns(self, ~self.intercept) if self.is_linear_model else None
