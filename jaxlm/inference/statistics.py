"""Log-likelihood and deviance, of a fit and of its null model."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm.designs import Augmented, Constant, Dense
from jaxlm.execution import Batch, estimate
from jaxlm.execution.arrays import Selection
from jaxlm.execution.streams import Stream
from jaxlm.families.likelihood import observed, precision
from jaxlm.inference import streamed
from jaxlm.inference.data import Data
from jaxlm.objectives import Box, Objective, Regression

if TYPE_CHECKING:
    from jaxlm.inference.solution import Solution

_ONE = np.ones(1)
_MOMENTS = ("weight", "response", "offset")


def _totals(
    model: Regression, point: Array, given: tuple[Array, ...], wanted: tuple[str, ...] | None
) -> dict[str, Array]:
    """Every sum that the statistics need. Those that are not `wanted` are never computed."""
    dispersion, has_intercept, mean, mean_offset = given
    rows, likelihood, etas = model.rows, model.likelihood, model.predictors(point)
    values, link, offset = rows.values(), likelihood.links[0], rows.offsets[0]
    null = jnp.where(has_intercept, link.eta(mean) - (0 if offset is None else link.eta(mean_offset)), 0)
    null = null if offset is None else null + offset
    sums = {
        "loglik": lambda: model.loglik_rows(point, dispersion).sum(),
        "size": model.size,
        "rows": lambda: rows.usable.sum(dtype=point.dtype),
        "deviance": lambda: model.deviance_rows(etas).sum(),
        "null": lambda: model.deviance_rows([null, *etas[1:]]).sum(),
        "weight": lambda: rows.total(precision(values)),
        "response": lambda: rows.total(precision(values) * observed(values)),
        "offset": lambda: rows.total(0 if offset is None else precision(values) * link.value(offset)),
    }
    return {name: sums[name]() for name in wanted or sums}


def _sums(
    solution: "Solution", *wanted: str, dispersion: np.ndarray = _ONE, null: tuple[Any, ...] = (_ONE,) * 3
) -> list[np.ndarray]:
    given = (dispersion, *null)
    if lone := solution.data.lone():  # compiling is the whole cost, so one program gives them all
        found = lone.run(_totals, lone.vector(solution.estimates.point), given, wanted=None)
    else:
        found = solution.data.sum(_totals, given, wanted=wanted)
    return [found[name] for name in wanted]


def _pearson(model: Regression, point: Array) -> Array:
    return model.pearson(model.predictors(point))[0]


def pearson(solution: "Solution") -> np.ndarray:
    return (
        solution.estimates.spread if solution.options.family.has_dispersion else solution.data.sum(_pearson)
    )


def deviance(solution: "Solution") -> np.ndarray:
    if solution.is_gaussian:
        return solution.estimates.spread
    return np.maximum(_sums(solution, "deviance")[0], 0)


def _free_form(model: Objective, point: Array) -> Array:
    return model.loglik_rows(point).sum()


def loglik_dispersion(solution: "Solution") -> np.ndarray:
    """As in R, the log-likelihood takes an estimated dispersion to be the mean deviance."""
    if solution.likelihood is None or not solution.options.family.has_dispersion:
        return _ONE
    if not (isinstance(solution.options.dispersion, str) and solution.has("deviance")):
        return solution.dispersion
    size = solution.estimates.nobs if solution.likelihood.takes_weights else _sums(solution, "size")[0]
    return solution.deviance / size


def loglik(solution: "Solution") -> np.ndarray:
    if solution.likelihood is None:
        return solution.data.sum(_free_form)
    if not solution.options.family.has_density:
        return np.full(solution.size, np.nan)
    dispersion = solution.loglik_dispersion
    total = np.where(dispersion == 0, np.inf, _sums(solution, "loglik", dispersion=dispersion)[0])
    whitening = solution.data.context.whitening
    return total if whitening is None else total - whitening.log_det / 2


def missing_rows(solution: "Solution") -> np.ndarray:
    if solution.likelihood is None:
        return np.zeros(1, int)
    data = solution.data
    used = solution.estimates.nobs if solution.options.freq_weights is None else _sums(solution, "rows")[0]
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
    X = (design.controls if isinstance(design, Augmented) else design).columns
    X, index = (X.array, X.index) if isinstance(X, Selection) else (np.asarray(X), slice(None))
    usable = np.asarray(count.array if isinstance(count, Selection) else count).any(axis=0, keepdims=True).T
    X = X if X.dtype.kind == "f" else X.astype(np.float32 if X.itemsize < 4 else np.float64)
    low = np.fmin.reduce(X, axis=1, where=usable, initial=np.inf)
    constant = (low == np.fmax.reduce(X, axis=1, where=usable, initial=-np.inf)) & (low != 0)
    return np.pad(constant[index], ((0, 0), (0, design.width - X.shape[-1])))


def null_deviance(solution: "Solution") -> np.ndarray:
    """Of the intercept and the offset alone. Further parameters keep their fitted values, as in MASS."""
    has_intercept = solution.has_intercept
    weight, response, offset = _sums(solution, *_MOMENTS)
    null = _sums(solution, "null", null=(has_intercept * _ONE, response / weight, offset / weight))[0]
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
    if not all(isinstance(design, Constant) for design in model.designs[1:]):
        return False
    if any(further is not None for further in further_offsets):
        return False
    # Under a canonical link the residuals sum to 0, which these two links solve for the intercept.
    return offset is None or (family.is_canonical and family.canonical_link in ("identity", "log"))


def _further_predictors(model: Regression, point: Array) -> list[Array]:
    return [jnp.broadcast_to(eta, model.rows.count.shape) for eta in model.predictors(point)[1:]]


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
        rules=task.rules._replace(max_iter=np.int32(100)),
    )
    return Data(task, estimate(task)).sum(_totals, (_ONE,) * 4, wanted=("deviance",))["deviance"]


def _counts(model: Regression, point: Array) -> Array:
    return model.rows.count
