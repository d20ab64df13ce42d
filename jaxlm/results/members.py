"""The numbers that describe a fit, one by one and as tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlm import inference
from jaxlm.fitting import Status
from jaxlm.results.base import Base, member
from jaxlm.runtime import precise
from jaxlm.tables import make_table

STATUS = np.array([str(status) for status in Status])
_GLANCE = (
    "nobs",
    "df_resid",
    "loglik",
    "aic",
    "bic",
    "deviance",
    "null_deviance",
    "dispersion",
    "r2",
    "adj_r2",
)


def whole(counts: np.ndarray) -> np.ndarray:
    """Return counts as integers, unless frequency weights made fractions of them."""
    return counts.astype(np.int64) if (np.floor(counts) == counts).all() else counts


class Members(Base):
    """The estimates and statistics, as arrays with the batch's axes `...` first, or as tables."""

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
        """The estimates, `(..., p)`: NaN where aliased, and ±inf or NaN where there is no finite limit."""
        return self._solution.estimates.coef

    @property
    @member
    def se(self) -> np.ndarray:
        """The standard errors, `(..., p)`: NaN if fixed, aliased, infinite, at a bound or on an edge."""
        return self._solution.se

    @property
    @member
    @precise()
    def cov(self) -> np.ndarray:
        """The covariance of the estimates, `(..., p, p)`."""
        return self._solution.cov

    @property
    @member
    @precise()
    def stat(self) -> np.ndarray:
        """Each estimate over its standard error, `(..., p)`."""
        return self._solution.stat

    @property
    @member
    @precise()
    def pvalue(self) -> np.ndarray:
        """The two-sided p-value of each coefficient being 0, `(..., p)`."""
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
        """Which coefficients are at a bound, `(..., p)`."""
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
        """Return a statistic that takes a pass over the rows, of which an empty selection has none."""
        return getattr(self._solution, name) if self._solution.size else np.empty(0)

    def tidy(
        self,
        adjust: str | None = None,
        *,
        level: float = 0.95,
        terms: str | Sequence[str] | None = None,
        exponentiate: bool = False,
    ) -> Any:
        """Return a row for each coefficient of each problem, with its Wald interval from `low` to `high`.

        `terms` names the coefficients to keep. `exponentiate` takes exp of `estimate`, `low` and `high`,
        which gives odds or rate ratios; `se` and the test stay those of the coefficient.

        `adjust` ("fdr" or "holm") adds `pvalue_adjusted`: each term's p-values, adjusted across
        the problems that have one. For a single fit, they are adjusted across the table's terms.
        """
        if not isinstance(exponentiate, bool | np.bool_):
            raise ValueError(f"exponentiate must be True or False, not {exponentiate!r}.")
        solution, kept = self._solution, slice(None) if terms is None else self._positions(terms, "terms")
        names = np.array(solution.names, object)[kept]
        shape = solution.size, len(names)
        with precise():
            coef, se, pvalue = (
                solution.estimates.coef[:, kept],
                solution.se[:, kept],
                solution.pvalue[:, kept],
            )
            low, high = np.moveaxis(solution.wald_limits(level, kept), -1, 0)
            columns = {"term": names, "estimate": coef, "se": se}
            columns |= {"stat": solution.stat[:, kept], "pvalue": pvalue}
            if adjust is not None:
                columns["pvalue_adjusted"] = inference.adjust(
                    self._shaped(pvalue).reshape(shape if self.shape else -1), adjust
                )
            columns |= {"low": low, "high": high, "status": self._statuses()[:, None]}
            if exponentiate:
                columns |= {name: np.exp(columns[name]) for name in ("estimate", "low", "high")}
        return self._table(
            {name: np.broadcast_to(a, shape).flatten() for name, a in columns.items()}, shape[1]
        )

    def glance(self) -> Any:
        """Return a row for each problem: its status, and the statistics that are defined for the family."""
        names = ["iterations", *(name for name in _GLANCE if self._solution.has(name))]
        return self._table(
            {"status": self._statuses()} | {n: np.array(getattr(self, n)).ravel() for n in names}, 1
        )

    def _statuses(self) -> np.ndarray:
        return STATUS.astype(object)[self._solution.estimates.status]

    def _table(self, columns: dict[str, np.ndarray], repeats: int) -> Any:
        """Return the columns after the keys, of which one that is named like a column gets a trailing `_`."""
        keys = {name + "_" * (name in columns): key.repeat(repeats) for name, key in self._keys().items()}
        return make_table(keys | columns, self._origin.kind)
