"""What a fit says of new rows."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxlm.inference import forecasts, observations
from jaxlm.inference.forecasts import Target
from jaxlm.inference.prediction import NewRows, predictors, within_range
from jaxlm.results.base import Base
from jaxlm.results.members import whole
from jaxlm.results.new_rows import Reader
from jaxlm.results.trouble import warn
from jaxlm.runtime import precise
from jaxlm.tables.checks import check_choice

Scale = Literal["response", "link"]
Unseen = Literal["raise", "nan"]


class HeldOut(NamedTuple):
    """Totals over the `nobs` held-out rows that are complete."""

    loglik: np.ndarray
    deviance: np.ndarray
    nobs: np.ndarray


class Predictions(Base):
    """The members that take new rows."""

    def predict(
        self,
        new: Any,
        *,
        scale: Scale = "response",
        parameter: str | None = None,
        offset: ArrayLike | None = None,
        unseen: Unseen = "raise",
        **given: Any,
    ) -> np.ndarray:
        """Return the mean `(..., rows)` for `new`, or a `parameter` of the family. `scale="link"` gives η.

        `new` is a table, a matrix or a curve's `x`, as the fit took. A row is NaN where an input is
        missing, where the fit does not determine it, or for a new level or group with `unseen="nan"`.
        A mean outside the family's range is NaN too, with a `FitWarning`.
        Per-row options that named a column are read from `new`. Others are given again, as keywords:
        `offset`, `weights`, `trials`, `columns`, `designs`, and for a screen `candidates`.
        For curves by group, `by` gives each row's label. Without labels, every group predicts every row.
        """
        with precise():
            reader = Reader(self, new, unseen, {**given, "offset": offset})
            target = Target.of(self._solution, scale, parameter)
            rows, shape = reader.read(*target.needs)
            return _in_shape(target.at(rows, _predictors(rows, target.on_link)), shape)

    def predict_interval(
        self,
        new: Any,
        *,
        kind: Literal["mean", "observation"] = "mean",
        level: float = 0.95,
        scale: Scale = "response",
        parameter: str | None = None,
        unseen: Unseen = "raise",
        **given: Any,
    ) -> np.ndarray:
        """Return limits `(..., rows, 2)` for what `predict` gives, or for a new "observation"."""
        check_choice("kind", kind, "mean", "observation")
        if kind == "observation" and (scale, parameter) != ("response", None):
            raise ValueError('kind="observation" is for a response, so it takes no scale or parameter.')
        with precise():
            reader = Reader(self, new, unseen, given)
            if kind == "observation":
                rows, shape = self._whole_rows(reader)
                return _in_shape(observations.interval(rows, _predictors(rows), level), shape)
            target = Target.of(self._solution, scale, parameter)
            rows, shape = reader.read(*target.needs)
            etas = _predictors(rows, target.on_link)
            return _in_shape(forecasts.interval(rows, etas, target, level), shape)

    def evaluate(
        self, new: Any, y: ArrayLike | None = None, *, unseen: Unseen = "raise", **given: Any
    ) -> HeldOut:
        """Score held-out rows by log-likelihood and deviance. Pass `y` unless `new` holds the response."""
        with precise():
            rows, shape = self._whole_rows(Reader(self, new, unseen, {**given, "y": y}), "y", "freq_weights")
            used = replace(rows, complete=forecasts.used_rows(rows))
            loglik, deviance, nobs = forecasts.held_out_totals(rows, _predictors(used))
            shape = shape if rows.owners is None else self.shape
            return HeldOut(*(values.reshape(shape)[()] for values in (loglik, deviance, whole(nobs))))

    def _whole_rows(self, reader: Reader, *inputs: str) -> tuple[NewRows, tuple[int, ...]]:
        options = self._solution.options
        if options.error_cov is not None:
            raise ValueError(
                "error_cov does not describe the errors of new rows, so only their mean is known."
            )
        return reader.read(range(len(self._solution.slices)), ["weights", *options.further_columns, *inputs])


def _predictors(rows: NewRows, on_link: bool = False) -> list[np.ndarray]:
    """Return each parameter's η. Unless η itself is wanted, it must give a mean that the family allows."""
    if on_link:
        return predictors(rows)
    etas, outside = within_range(rows, predictors(rows))
    if outside.any():
        family = rows.solution.options.family
        low, high = family.limits
        warn(
            f"{outside.sum():,} of {outside.size:,} predicted means are NaN, since they lie outside "
            f"the range of the family {family.name}, from {low:g} to {high:g}. The first is in row "
            f"{outside.any(axis=0).argmax()}."
        )
    return etas


def _in_shape(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return values.reshape(shape + values.shape[1:])
