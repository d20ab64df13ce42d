"""Log-likelihood and deviance, of a fit and of its null model."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np

from jaxlm.designs import Constant, Dense
from jaxlm.families.likelihood import Etas, Likelihood, Values, observed, precision
from jaxlm.fitting import estimate
from jaxlm.inference.data import Data
from jaxlm.inference.fitted import Fitted
from jaxlm.numerics.arrays import Array, namespace
from jaxlm.objectives import Box, Objective, Regression
from jaxlm.runtime import Batch
from jaxlm.runtime.streams import Stream


def _loglik(model: Objective, point: Array, *dispersion: Array) -> Array:
    return model.loglik_rows(point, *dispersion).sum(axis=1)


def _log_weights(model: Regression, point: Array) -> Array:
    return model.rows.total(namespace(point).log(model.rows.weights))


def _deviance(model: Regression, point: Array, first: Array | None = None) -> Array:
    """Return the deviance, or that with the constant `first` and the offset as the first predictor."""
    etas, offset = model.predictors(point), model.rows.offsets[0]
    if first is not None:
        etas[0] = first[:, None] if offset is None else first[:, None] + offset
    return model.deviance(etas)


def _divisor(model: Regression, point: Array) -> Array:
    return model.deviance_divisor()


def _moments(model: Regression, point: Array) -> list[Array]:
    """Return the total weight, and the weighted totals of the response and of the offset's mean."""
    offsets = [offset for offset in model.rows.offsets[:1] if offset is not None]
    return [model.rows.total(rows) for rows in model.per_row(_row_moments, offsets)]


def _row_moments(likelihood: Likelihood, values: Values, offsets: Etas) -> list[jax.Array]:
    weight, means = precision(values), map(likelihood.links[0].value, offsets)
    return [weight * 1.0, weight * observed(values), *(weight * mean for mean in means)]


def deviance(fitted: Fitted) -> np.ndarray:
    """Return the deviance: `(problems,)`."""
    if fitted.is_gaussian:
        return fitted.estimates.spread
    return np.maximum(fitted.data.sum(_deviance), 0)


def deviance_divisor(fitted: Fitted) -> np.ndarray:
    """Return what divides the deviance to give the mean deviance: `(problems,)`."""
    assert fitted.likelihood is not None
    return fitted.estimates.nobs if fitted.likelihood.takes_weights else fitted.data.sum(_divisor)


def loglik(fitted: Fitted, dispersion: np.ndarray) -> np.ndarray:
    """Return the log-likelihood `(problems,)` at this dispersion, or NaN without a density."""
    if fitted.likelihood is None:
        return fitted.data.sum(_loglik)
    if not fitted.options.family.has_density:
        return np.full(fitted.size, np.nan)
    if fitted.is_gaussian:  # its sum of squares has more digits than the rows' own residuals would
        nobs, squares = fitted.estimates.nobs, fitted.estimates.spread
        log_weights = 0 if fitted.data.model.rows.weights is None else fitted.data.sum(_log_weights)
        total = (log_weights - nobs * np.log(2 * np.pi * dispersion) - squares / dispersion) / 2
    else:
        total = fitted.data.sum(_loglik, dispersion)
    total = np.where(dispersion == 0, np.inf, total)
    whitening = fitted.data.context.whitening
    return total if whitening is None else total - whitening.log_det / 2


def null_deviance(fitted: Fitted) -> np.ndarray:
    """Return the deviance `(problems,)` of the intercept and the offset alone.

    Further parameters keep their fitted values, as in MASS.
    """
    has_intercept = fitted.has_intercept
    (weight, *totals), link = fitted.data.sum(_moments), fitted.data.model.likelihood.links[0]
    response, *offset = (link.apply("eta", total / weight) for total in totals)
    null = fitted.data.sum(_deviance, np.where(has_intercept, response - sum(offset), 0))
    # It is NaN where the link cannot give the mean, as the log cannot give a negative one.
    refit = has_intercept & fitted.started & (np.isnan(null) | (not _null_is_the_mean(fitted)))
    if refit.any():
        null = np.where(refit, _refitted_null(fitted), null)
    return np.maximum(null, 0)


def _null_is_the_mean(fitted: Fitted) -> bool:
    """Return whether the null model's fitted values have the responses' weighted mean."""
    model, family = fitted.data.model, fitted.options.family
    plain = family.linear_score and family.mean_is_first and set(family.columns) <= {"trials"}
    if not plain or fitted.data.context.whitening is not None:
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
        return data.common().changed(partial(_null_block, point=data.estimates.point))
    model, whitening = data.model, data.context.whitening
    further = [np.nan_to_num(eta) for eta in data.rows(_further_predictors)] if len(model.designs) > 1 else []
    rows = model.rows._replace(offsets=(model.rows.offsets[0], *further))
    if model.gaps:  # the rows that only the design was missing in stay out
        rows = rows._replace(count=np.nan_to_num(data.rows(_counts)))
    first = Constant() if whitening is None else Dense(whitening.ones[..., None])
    null = Regression(model.likelihood, (first, *[Constant()] * len(further)), rows, gaps=model.gaps)
    return replace(data.batch, objective=null)


def _refitted_null(fitted: Fitted) -> np.ndarray:
    task, reach = fitted.data.task, np.array([[np.inf] + [0] * (len(fitted.slices) - 1)])
    task = replace(
        task,
        batch=_null_batch(fitted.data),
        start=np.full(reach.shape, np.nan),
        box=Box(-reach, reach),
        optimizer="newton",
        rules=task.rules._replace(max_iter=100),
    )
    return Data(task, estimate(task)).sum(_deviance)


def _counts(model: Regression, point: Array) -> Array:
    return model.rows.count


def _null_block(model: Regression, point: np.ndarray) -> Regression:
    """Return the model with an intercept as its first predictor, and the others as fixed offsets."""
    model = model.guarded()
    offsets = list(model.rows.offsets)
    for k, (design, part) in list(enumerate(zip(model.designs, model.slices, strict=True)))[1:]:
        eta = design.predict(point[:, part])
        offsets[k] = eta + (np.zeros(model.rows.count.shape) if offsets[k] is None else offsets[k])
    rows = model.rows._replace(offsets=tuple(offsets))
    return Regression(model.likelihood, (Constant(),) * len(offsets), rows)
