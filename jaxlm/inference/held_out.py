"""How well a fit describes rows that it did not see."""

from typing import Any

import numpy as np

from jaxlm.inference import rowwise
from jaxlm.inference.prediction import NewRows


def used_rows(new: NewRows) -> np.ndarray:
    """Return which rows count: those that are complete and have some weight."""
    values = new.values
    sized = (values["freq_weights"] > 0) & (values["weights"] > 0) & (values.get("trials", 1) > 0)
    return new.complete & ~new.missing & sized


def totals(new: NewRows, etas: list[Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each problem's log-likelihood, deviance and number of rows. A row that it cannot predict gives NaN."""
    solution, values, used = new.solution, dict(new.values), used_rows(new)
    count, family = values.pop("freq_weights"), solution.options.family
    if family.support is not None and (outside := used & ~np.asarray(family.supports(values))).any():
        row = outside.any(axis=0).argmax()
        raise ValueError(f"The response in row {row} is not possible in the family {family.name}.")

    def total(rows: np.ndarray | float) -> np.ndarray:
        rows = np.broadcast_to(np.where(used, count * rows, 0), new.shape)
        return rows.sum(axis=1) if new.owners is None else np.bincount(new.owners, rows[0], solution.size)

    def on_rows(name: str, dispersion: np.ndarray | float = 1.0, share: float = 1.0) -> np.ndarray:
        given = {**values, "dispersion": dispersion}
        return rowwise.on_rows(rowwise.method, solution.likelihood, name, given, new.standing(etas, share))

    impossible = np.zeros(new.shape, bool)
    if any(np.isinf(eta).any() for eta in etas):
        impossible = _falls_for_ever(*(on_rows("kernel", share=share) for share in (0.25, 0.5, 0.75)))
    loglik = deviance = np.full(solution.size, np.nan)
    if family.has_density:
        rows = on_rows("loglik", new.spread(solution.loglik_dispersion))
        loglik = total(np.where(impossible, -np.inf, rows))
    if solution.has("deviance"):
        deviance = total(np.where(impossible, np.inf, on_rows("deviance")))
    return loglik.copy(), deviance, total(1.0)


def _falls_for_ever(near: np.ndarray, middle: np.ndarray, far: np.ndarray) -> np.ndarray:
    """Return which log-likelihoods do not level off at three evenly spaced points on the way to a limit.

    The limit itself cannot be computed: a family gives NaN there as readily for a certain response.
    """
    first, second = near - middle, middle - far
    return np.isneginf(far) | (second > first / 2) & (first > 1e-12 * np.abs(near)) & (first > 1e-30)
