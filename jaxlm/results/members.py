"""The numbers that describe a fit."""

from typing import Any

import numpy as np

from jaxlm.fitting import Status
from jaxlm.results.base import Base, member
from jaxlm.runtime import precise

STATUS = np.array([str(status) for status in Status])


def whole(counts: np.ndarray) -> np.ndarray:
    """Counts as integers, unless frequency weights made fractions of them."""
    return counts.astype(np.int64) if (np.floor(counts) == counts).all() else counts


class Members(Base):
    @property
    def names(self) -> list[str]:
        """The coefficients' names."""
        return list(self._solution.names)

    @property
    def groups(self) -> Any:
        """Each problem's key of `by` (a tuple, for several columns) or its response's name; else None."""
        labels = list(self._origin.labels().values())
        if len(labels) > 1:
            return self._shaped(np.fromiter(zip(*labels, strict=True), object, self._solution.size))
        return self._shaped(labels[0]) if labels else None

    @property
    def params(self) -> Any:
        """The estimates in the shape of `start` for `mle` and `fit_curve`; otherwise a dict by name."""
        coef = self._shaped(self._solution.estimates.coef)
        if self._origin.layout is not None:
            return self._origin.layout.unflatten(coef)
        return dict(zip(self.names, np.moveaxis(coef, -1, 0), strict=True))

    @property
    @member
    def coef(self) -> np.ndarray:
        """The estimates: NaN where aliased, and ±inf or NaN where there is no finite limit."""
        return self._solution.estimates.coef

    @property
    @member
    def se(self) -> np.ndarray:
        """Standard errors: NaN if fixed, aliased, infinite or at a bound, and all NaN on a link's edge."""
        return self._solution.se

    @property
    @member
    @precise()
    def cov(self) -> np.ndarray:
        """The covariance of the estimates."""
        return self._solution.cov

    @property
    @member
    @precise()
    def stat(self) -> np.ndarray:
        """Each estimate over its standard error."""
        return self._solution.stat

    @property
    @member
    @precise()
    def pvalue(self) -> np.ndarray:
        """The two-sided p-value of each coefficient being 0."""
        return self._solution.pvalue

    @property
    @member
    def status(self) -> np.ndarray:
        """How each problem ended: the name of a `Status`, in lower case."""
        return STATUS[self._solution.estimates.status]

    @property
    @member
    def converged(self) -> np.ndarray:
        """Whether the status is "converged"."""
        return self._solution.estimates.status == Status.CONVERGED

    @property
    @member
    def iterations(self) -> np.ndarray:
        """The optimizer's steps."""
        return self._solution.estimates.iterations

    @property
    @member
    def at_bound(self) -> np.ndarray:
        """Which coefficients are at a bound."""
        return self._solution.estimates.at_bound

    @property
    @member
    def nobs(self) -> np.ndarray:
        """The rows that were used, counted with their frequency weights."""
        return whole(self._solution.estimates.nobs)

    @property
    @member
    @precise()
    def df_resid(self) -> np.ndarray:
        """`nobs` less the rank of the first predictor."""
        return whole(self._solution.df_resid)

    @property
    @member
    def dispersion(self) -> np.ndarray:
        """The estimated or known dispersion: σ² for the gaussian."""
        return self._statistic("dispersion")

    @property
    @member
    def loglik(self) -> np.ndarray:
        """The log-likelihood at the estimates; NaN for a family without a density."""
        return self._statistic("loglik")

    @property
    @member
    def aic(self) -> np.ndarray:
        """Akaike's criterion, which counts an estimated dispersion and every further coefficient."""
        return self._statistic("aic")

    @property
    @member
    def bic(self) -> np.ndarray:
        """The Bayesian information criterion."""
        return self._statistic("bic")

    @property
    @member
    def deviance(self) -> np.ndarray:
        """Twice the log-likelihood lost against a saturated model: the RSS for the gaussian."""
        return self._statistic("deviance")

    @property
    @member
    def null_deviance(self) -> np.ndarray:
        """The deviance with only the intercept, if there is one, and the offset."""
        return self._statistic("null_deviance")

    @property
    @member
    def r2(self) -> np.ndarray:
        """The share of the null deviance that is explained: uncentred without an intercept."""
        return self._statistic("r2")

    @property
    @member
    def adj_r2(self) -> np.ndarray:
        """`r2`, adjusted for the degrees of freedom."""
        return self._statistic("adj_r2")

    @precise()
    def _statistic(self, name: str) -> np.ndarray:
        """One that takes a pass over the rows, of which a mask that chose nothing leaves none."""
        return getattr(self._solution, name) if self._solution.size else np.empty(0)
