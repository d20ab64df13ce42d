"""How well a fit describes rows that it did not see."""

import numpy as np

from jaxlm.inference import rowwise
from jaxlm.inference.prediction import NewRows, predictors


def totals(new: NewRows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each problem's log-likelihood, deviance and number of rows. A row that it cannot predict gives NaN."""
    solution, values = new.solution, dict(new.values)
    count, family = values.pop("freq_weights"), solution.options.family
    used = new.complete & ~new.missing & (count > 0) & (values["weights"] > 0) & (values.get("trials", 1) > 0)
    if family.support is not None and (outside := used & ~np.asarray(family.supports(values))).any():
        row = outside.any(axis=0).argmax()
        raise ValueError(f"The response in row {row} is not possible in the family {family.name}.")
    etas = new.standing(predictors(new))

    def total(rows: np.ndarray | float) -> np.ndarray:
        rows = np.broadcast_to(np.where(used, count * rows, 0), new.shape)
        return rows.sum(axis=1) if new.owners is None else np.bincount(new.owners, rows[0], solution.size)

    def summed(name: str, dispersion: np.ndarray | float) -> np.ndarray:
        given = {**values, "dispersion": dispersion}
        return total(rowwise.on_rows(rowwise.method, solution.likelihood, name, given, etas))

    unknown = np.full(solution.size, np.nan)
    loglik = summed("loglik", new.spread(solution.loglik_dispersion)) if family.has_density else unknown
    return loglik, summed("deviance", 1.0) if solution.has("deviance") else unknown, total(1.0)
