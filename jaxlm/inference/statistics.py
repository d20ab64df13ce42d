"""Log-likelihood and deviance."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jax import Array

from jaxlm.objectives import Objective, Regression

if TYPE_CHECKING:
    from jaxlm.inference.solution import Solution


class Totals(NamedTuple):
    loglik: np.ndarray
    deviance: np.ndarray


def _loglik(model: Objective, point: Array, *dispersion: Array) -> Array:
    return model.loglik_rows(point, *dispersion).sum()


def _deviance(model: Regression, point: Array) -> Array:
    return model.deviance_rows(model.predictors(point)).sum()


def _pearson(model: Regression, point: Array) -> Array:
    return model.pearson(model.predictors(point))[0]


def pearson(solution: "Solution") -> np.ndarray:
    return solution.data.sum(_pearson)


def totals(solution: "Solution") -> Totals:
    if solution.likelihood is None:
        return Totals(solution.data.sum(_loglik), np.full(solution.size, np.nan))
    deviance = solution.data.sum(_deviance)
    dispersion = deviance / solution.estimates.nobs
    return Totals(solution.data.sum(_loglik, dispersion), deviance)
