"""Log-likelihood and deviance, of a fit and of its null model."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxlm.designs import Constant, Dense
from jaxlm.families.likelihood import Etas, Likelihood, Values, observed, precision
from jaxlm.fitting import estimate
from jaxlm.inference import streamed
from jaxlm.inference.data import Data
from jaxlm.numerics.arrays import Array
from jaxlm.numerics.batches import Selection
from jaxlm.objectives import Box, Objective, Regression
from jaxlm.runtime import Batch
from jaxlm.runtime.streams import Stream

if TYPE_CHECKING:
    from jaxlm.inference.solution import Solution

_ONE = np.ones(1)


def _loglik(model: Regression, point: Array, dispersion: Array) -> Array:
    return model.loglik_rows(point, dispersion).sum(axis=1)


def _deviance(model: Regression, point: Array, first: Array | None = None) -> Array:
    """Return the deviance, or that with the constant `first` and the offset as the first predictor."""
    etas, offset = model.predictors(point), model.rows.offsets[0]
    if first is not None:
        etas[0] = first[:, None] if offset is None else first[:, None] + offset
    return model.deviance(etas)


def _divisor(model: Regression, point: Array) -> Array:
    return model.deviance_divisor()


def _rows(model: Regression, point: Array) -> Array:
    return model.rows.usable.sum(axis=1)


def _moments(model: Regression, point: Array) -> list[Array]:
    """Return the total weight, and the weighted totals of the response and of the mean that the offset gives."""
    return [
        *map(
            model.rows.total,
            model.per_row(_row_moments, [a for a in model.rows.offsets[:1] if a is not None]),
        )
    ]


def _row_moments(likelihood: Likelihood, values: Values, offsets: Etas) -> list[jax.Array]:
    return [
        precision(values) * one for one in (1.0, observed(values), *map(likelihood.links[0].value, offsets))
    ]


def _pearson(model: Regression, point: Array) -> Array:
    return model.pearson(model.predictors(point))[0]


def pearson(solution: "Solution") -> np.ndarray:
    return (
        solution.estimates.spread if solution.options.family.has_dispersion else solution.data.sum(_pearson)
    )


def deviance(solution: "Solution") -> np.ndarray:
    if solution.is_gaussian:
        return solution.estimates.spread
    return np.maximum(solution.data.sum(_deviance), 0)


def _free_form(model: Objective, point: Array) -> Array:
    return model.loglik_rows(point).sum(axis=1)


def loglik_dispersion(solution: "Solution") -> np.ndarray:
    """As in R, the log-likelihood takes an estimated dispersion to be the mean deviance."""
    if solution.likelihood is None or not solution.options.family.has_dispersion:
        return _ONE
    if not (isinstance(solution.options.dispersion, str) and solution.has("deviance")):
        return solution.dispersion
    size = solution.estimates.nobs if solution.likelihood.takes_weights else solution.data.sum(_divisor)
    return solution.deviance / size


def loglik(solution: "Solution") -> np.ndarray:
    if solution.likelihood is None:
        return solution.data.sum(_free_form)
    if not solution.options.family.has_density:
        return np.full(solution.size, np.nan)
    dispersion = solution.loglik_dispersion
    total = np.where(dispersion == 0, np.inf, solution.data.sum(_loglik, dispersion))
    whitening = solution.data.context.whitening
    return total if whitening is None else total - whitening.log_det / 2


def missing_rows(solution: "Solution") -> np.ndarray:
    if solution.likelihood is None:
        return np.zeros(1, int)
    data = solution.data
    used = solution.estimates.nobs if solution.options.freq_weights is None else data.sum(_rows)
    return ((data.batch.length if data.context.lengths is None else data.context.lengths) - used).astype(int)


def intercept_columns(solution: "Solution") -> np.ndarray:
    """Which of the first predictor's columns are constant, and not zero, in the usable rows."""
    data = solution.data.original
    if data.context.intercept is not None:
        return data.context.intercept
    if solution.likelihood is None or data.model.is_curve:
        return np.zeros((1, solution.slices[0].stop), bool)
    model = data.task.batch.objective
    design, count = model.designs[0], model.rows.count
    X = design.common().matrix(model.length)
    X, index = (X.array, X.index) if isinstance(X, Selection) else (np.asarray(X), slice(None))
    usable = np.asarray(count.array if isinstance(count, Selection) else count).any(axis=0, keepdims=True).T
    X = X if X.dtype.kind == "f" else X.astype(np.float32 if X.itemsize < 4 else np.float64)
    low = np.fmin.reduce(X, axis=1, where=usable, initial=np.inf)
    constant = (low == np.fmax.reduce(X, axis=1, where=usable, initial=-np.inf)) & (low != 0)
    return np.pad(constant[index], ((0, 0), (0, design.width - X.shape[-1])))


def null_deviance(solution: "Solution") -> np.ndarray:
    """Of the intercept and the offset alone. Further parameters keep their fitted values, as in MASS."""
    has_intercept = solution.has_intercept
    (weight, *totals), link = solution.data.sum(_moments), solution.data.model.likelihood.links[0]
    response, *offset = (link.apply("eta", total / weight) for total in totals)
    null = solution.data.sum(_deviance, np.where(has_intercept, response - sum(offset), 0))
    # It is NaN where the link cannot give the mean, as the log cannot give a negative one.
    refit = has_intercept & solution.started & (np.isnan(null) | (not _null_is_the_mean(solution)))
    if refit.any():
        null = np.where(refit, _refitted_null(solution), null)
    return np.maximum(null, 0)


def _null_is_the_mean(solution: "Solution") -> bool:
    """Whether the null model's fitted values have the responses' weighted mean."""
    model, family = solution.data.model, solution.options.family
    plain = family.linear_score and family.mean_is_first and set(family.columns) <= {"trials"}
    if not plain or solution.data.context.whitening is not None:
        return False
    offset, *further_offsets = model.rows.offsets
    if not all(design.is_constant for design in model.designs[1:]):
        return False
    if any(further is not None for further in further_offsets):
        return False
    # Under a canonical link the residuals sum to 0, which these two links solve for the intercept.
    return offset is None or (family.is_canonical and family.canonical_link in ("identity", "log"))


def _further_predictors(model: Regression, point: Array) -> list[Array]:
    return model.predictors(point)[1:]


def _null_batch(data: Data) -> Batch:
    if isinstance(data.batch, Stream):
        return data.common().changed(partial(streamed.null_model, point=data.estimates.point))
    model, whitening = data.model, data.context.whitening
    further = [np.nan_to_num(eta) for eta in data.rows(_further_predictors)] if len(model.designs) > 1 else []
    rows = model.rows._replace(offsets=(model.rows.offsets[0], *further))
    if model.gaps:  # the rows that only the design was missing in stay out
        rows = rows._replace(count=np.nan_to_num(data.rows(_counts)))
    first = Constant() if whitening is None else Dense(whitening.ones[..., None])
    null = Regression(model.likelihood, (first, *[Constant()] * len(further)), rows, gaps=model.gaps)
    return replace(data.batch, objective=null)


def _refitted_null(solution: "Solution") -> np.ndarray:
    task, reach = solution.data.task, np.array([[np.inf] + [0] * (len(solution.slices) - 1)])
    task = replace(
        task,
        batch=_null_batch(solution.data),
        start=np.full(reach.shape, np.nan),
        box=Box(-reach, reach),
        optimizer="newton",
        rules=task.rules._replace(max_iter=100),
    )
    return Data(task, estimate(task)).sum(_deviance)


def _counts(model: Regression, point: Array) -> Array:
    return model.rows.count
