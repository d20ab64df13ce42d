"""A fit as tables: a row for each coefficient, or for each problem."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlm import inference
from jaxlm.results.members import STATUS, Members
from jaxlm.runtime import precise
from jaxlm.tables import make_table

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


class Tidying(Members):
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
            margin = solution.critical(level)[:, None] * se
            columns = {"term": names, "estimate": coef, "se": se}
            columns |= {"stat": solution.stat[:, kept], "pvalue": pvalue}
            if adjust is not None:
                columns["pvalue_adjusted"] = inference.adjust(
                    self._shaped(pvalue).reshape(shape if self.shape else -1), adjust
                )
            columns |= {"low": coef - margin, "high": coef + margin, "status": self._statuses()[:, None]}
            if exponentiate:
                columns |= {name: np.exp(columns[name]) for name in ("estimate", "low", "high")}
        return self._table(
            {name: np.broadcast_to(a, shape).flatten() for name, a in columns.items()}, shape[1]
        )

    def glance(self) -> Any:
        """A row for each problem: its status, and the statistics that are defined for the family."""
        names = ["iterations", *(name for name in _GLANCE if self._solution.has(name))]
        return self._table(
            {"status": self._statuses()} | {n: np.array(getattr(self, n)).ravel() for n in names}, 1
        )

    def _statuses(self) -> np.ndarray:
        return STATUS.astype(object)[self._solution.estimates.status]

    def _table(self, columns: dict[str, np.ndarray], repeats: int) -> Any:
        """The columns after the keys, of which one that is named like a column gets a trailing `_`."""
        keys = {name + "_" * (name in columns): key.repeat(repeats) for name, key in self._keys().items()}
        return make_table(keys | columns, self._origin.kind)
