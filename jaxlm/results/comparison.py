"""Several fits side by side."""

from collections.abc import Sequence

import numpy as np

from jaxlm.results.fit import Fit
from jaxlm.results.report import Report, Summary, number, statistic
from jaxlm.results.summaries import title
from jaxlm.runtime import precise

_LABELS = {"nobs": "Rows", "loglik": "Log-likelihood", "aic": "AIC", "bic": "BIC", "deviance": "Deviance"}


def compare(*fits: Fit, labels: Sequence[str] | None = None) -> Summary:
    """A column for each fit: its estimates, with standard errors in brackets, and its statistics."""
    if not fits or not all(isinstance(fit, Fit) and not fit.shape for fit in fits):
        raise ValueError("compare takes single fits, as in compare(a, b). For a batch, use compare(*batch).")
    labels = [f"({i + 1})" for i in range(len(fits))] if labels is None else list(map(str, labels))
    if len(labels) != len(fits):
        raise ValueError(f"labels must name the {len(fits)} fits, but it has {len(labels)} entries.")
    columns = [_column(fit) for fit in fits]
    table = [["", *labels]]
    for section in zip(*columns, strict=True):
        names = dict.fromkeys(name for cells in section for name in cells)
        table += [[name, *(cells.get(name, "") for cells in section)] for name in names] + [
            [""] * len(table[0])
        ]
    heading = [f"{label}: {title(fit)}" for label, fit in zip(labels, fits, strict=True)]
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
