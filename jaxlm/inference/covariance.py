"""Covariances of the estimates, in working coordinates."""

from typing import TYPE_CHECKING

import numpy as np
from jax import Array

from jaxlm.execution.arrays import diagonals
from jaxlm.objectives import Regression

if TYPE_CHECKING:
    from jaxlm.inference.solution import Solution


def _expected(model: Regression, point: Array) -> Array:
    etas = model.predictors(point)
    return model.information(model.tangents(point), model.expected_curvatures(etas))


def working_cov(solution: "Solution") -> tuple[np.ndarray, np.ndarray]:
    inverse = solution.estimates.inverse
    if solution.options.cov == "expected":
        free = diagonals(inverse) > 0
        both = free[:, :, None] & free[:, None, :]
        inverse = np.linalg.inv(np.where(both, solution.data.sum(_expected), np.eye(free.shape[1]))) * both
    return inverse, solution.dispersion
