"""What `wald_test`, `lr_test`, `anova`, `manova` and `derived` return."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxlm.inference import distributions
from jaxlm.tables import make_table

_SHOWN = 20  # rows
_COLUMNS = ("estimate", "se", "null", "value", "lr", "stat", "df", "df_resid", "pvalue", "low", "high")


@dataclass(frozen=True, eq=False, repr=False)
class TestResult:
    """The outcome of tests. Arrays have the batch's axes, and then one for any terms or values."""

    __test__ = False  # for pytest, which would collect it by its name

    title: str
    stat: np.ndarray  # F, or χ² where `df_resid` is infinite. For `derived`, t or z
    df: np.ndarray
    df_resid: np.ndarray
    pvalue: np.ndarray
    estimate: np.ndarray | None = None
    se: np.ndarray | None = None
    low: np.ndarray | None = None
    high: np.ndarray | None = None
    value: np.ndarray | None = None  # of Wilks' or Pillai's criterion
    terms: tuple[str, ...] = ()
    lr: np.ndarray | None = None  # twice the difference of the log-likelihoods
    null: np.ndarray | None = None  # what `derived` tests against
    _keys: Mapping[str, np.ndarray] = field(default_factory=dict)
    _kind: str = "pandas"

    @property
    def stat_name(self) -> str:
        """The statistic in `stat`: "F" or "χ²", or for `derived` "t" or "z". A batch may have both."""
        small, limit = ("F", "χ²") if self.null is None else ("t", "z")
        is_limit = np.isinf(self.df_resid)
        return limit if is_limit.all() else f"{small} or {limit}" if is_limit.any() else small

    def tidy(self, adjust: str | None = None) -> Any:
        """Return a row for each problem and term.

        `adjust` ("fdr" or "holm") adds `pvalue_adjusted`: across the problems, or across one fit's terms.
        """
        return make_table(self._columns(adjust), self._kind)

    def _columns(self, adjust: str | None = None) -> dict[str, np.ndarray]:
        shape, each = np.shape(self.pvalue), len(self.terms) or 1
        columns = {name: keys.repeat(each) for name, keys in self._keys.items()}
        own = {"term": np.tile(np.array(self.terms, object), math.prod(shape) // each)} if self.terms else {}
        for name in _COLUMNS:
            if (values := getattr(self, name)) is not None and np.shape(values) == shape:
                own[name] = np.ravel(values)
        if adjust is not None:
            pvalues = own["pvalue"].reshape(-1, each) if self._keys else own["pvalue"]
            own["pvalue_adjusted"] = distributions.adjust(pvalues, adjust).ravel()
        return {f"{name}_" if name in own else name: keys for name, keys in columns.items()} | own

    def __repr__(self) -> str:
        cells = [
            [
                self.stat_name if name == "stat" else name,
                *(f"{v:.5g}" if isinstance(v, float) else str(v) for v in values[:_SHOWN]),
            ]
            for name, values in self._columns().items()
        ]
        aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
        more = np.size(self.pvalue) - _SHOWN
        rest = [f"... and {more:,} more rows, in tidy()"] * (more > 0)
        rest += ["lr is twice the difference of the log-likelihoods."] * (self.lr is not None)
        return "\n".join([self.title, *map("  ".join, zip(*aligned, strict=True)), *rest])
