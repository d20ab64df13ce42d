"""The result of a fit, and the functions that load one and compare several."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from jaxlm.families import Family
from jaxlm.fitting import Estimates
from jaxlm.inference import Solution
from jaxlm.inputs.problem import Problem
from jaxlm.results import storage, summaries
from jaxlm.results.base import Origin
from jaxlm.results.inferences import Inferences
from jaxlm.results.members import Members
from jaxlm.results.predictions import Predictions
from jaxlm.results.report import Report, Summary, number, statistic
from jaxlm.results.trouble import warn_of
from jaxlm.runtime import precise

_LABELS = {"nobs": "Rows", "loglik": "Log-likelihood", "aic": "AIC", "bic": "BIC", "deviance": "Deviance"}


class Fit(Members, Predictions, Inferences):
    """One fitted model, or a batch of them. A batch puts its axes first in every member."""

    @classmethod
    def _of(cls, problem: Problem, estimates: Estimates, origin: Origin) -> Self:
        """Join a problem with its estimates, and warn of any trouble."""
        solution = Solution.of(problem, estimates)
        warn_of(solution)
        return cls(solution, problem.shape, origin)

    def summary(self) -> Summary:
        """Return the coefficient table with the fit's statistics and any trouble; for a batch, a digest."""
        with precise():
            return Summary.of(summaries.report(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that `jaxlm.load` needs to summarize and predict, and no rows."""
        with precise():
            storage.save(self, path)

    def __str__(self) -> str:
        return str(self.summary())

    def __repr__(self) -> str:
        return summaries.line(self)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        from jaxlm.results import pickling  # few scripts need cloudpickle

        return pickling.loads, (pickling.dumps(self),)


def load(
    path: str | os.PathLike[str],
    family: Family | None = None,
    *,
    curve: Callable[..., Any] | None = None,
    functions: Mapping[str, Any] | None = None,
) -> Fit:
    """Read a fit that `Fit.save` wrote. The file holds no code, so any of your own is passed again.

    That is a `family`, the `curve` of `fit_curve`, and by name the `functions` that a formula calls.
    """
    with precise():
        return Fit(*storage.restore(path, family, curve, functions))


def compare(*fits: Fit, labels: Sequence[str] | None = None) -> Summary:
    """Put single fits side by side: estimates, standard errors in brackets, and statistics.

    `labels` head the columns. The default is (1), (2) and so on.
    """
    if not fits or not all(isinstance(fit, Fit) and not fit.shape for fit in fits):
        raise ValueError("compare takes single fits, as in compare(a, b). For a batch, use compare(*batch).")
    labels = [f"({i + 1})" for i in range(len(fits))] if labels is None else list(map(str, labels))
    if len(labels) != len(fits):
        raise ValueError(f"labels must name the {len(fits)} fits, but it has {len(labels)} entries.")
    columns = [_column(fit) for fit in fits]
    table = [["", *labels]]
    for section in zip(*columns, strict=True):
        names = dict.fromkeys(name for cells in section for name in cells)
        table += [[name, *(cells.get(name, "") for cells in section)] for name in names]
        table.append([""] * len(table[0]))
    heading = [f"{label}: {summaries.title(fit)}" for label, fit in zip(labels, fits, strict=True)]
    differ = len({cells.get("Rows") for _, cells in columns}) > 1
    notes = ["The fits used different numbers of rows, so their likelihoods cannot be compared."] * differ
    return Summary.of(Report(heading, table[:-1], notes=notes))


def _column(fit: Fit) -> tuple[dict[str, str], dict[str, str]]:
    estimates = {
        name: number(coef, 4) + f" ({number(se, 3)})" * (not np.isnan(se))
        for name, coef, se in zip(fit.names, fit.coef, fit.se, strict=True)
    }
    with precise():
        labels = _LABELS | ({"r2": "R²"} if fit._solution.is_linear_model else {})
        values = {name: getattr(fit, name) for name in labels if name == "nobs" or fit._solution.has(name)}
    statistics = {labels[name]: statistic(name, v) for name, v in values.items() if not np.isnan(v)}
    return estimates, {"Status": str(fit.status), **statistics}
