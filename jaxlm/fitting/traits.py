"""What can be learnt of a user's family by trying it."""

import numpy as np
from jax import Array

from jaxlm.families import Family, Likelihood
from jaxlm.families.likelihood import Values
from jaxlm.numerics.derivatives import derivatives
from jaxlm.runtime.compiler import for_each_row


def has_linear_score(family: Family, likelihood: Likelihood) -> bool:
    """Tell whether the first predictor's score is a multiple of y − E[y], as in an exponential family.

    Its expected information is then the observed one at y = E[y].
    """
    if family.linear_score is not None or not likelihood.knows("mean"):
        return bool(family.linear_score)
    y, eta, column = np.meshgrid([0, 0.2, 0.7, 1, 2, 5], [-0.7, 0.35], [0, 1, 6], indexing="ij")
    values = {"y": y, "weights": 1.0, "dispersion": 1.0} | dict.fromkeys(family.columns, column)
    ratios = for_each_row(_score_ratio, likelihood, values, eta).reshape(len(y), -1)
    ratios = np.where(np.isfinite(ratios), ratios, np.nan)
    low, high = np.fmin.reduce(ratios), np.fmax.reduce(ratios)
    return bool(np.isfinite(low).any() and not (high - low > 1e-8 * np.abs(high)).any())


def _score_ratio(likelihood: Likelihood, values: Values, eta: Array) -> Array:
    etas = [eta] * len(likelihood.links)
    slope = derivatives(lambda at: likelihood.kernel(values, at), etas)[1][0]
    return slope / (values["y"] - likelihood.call("mean", values, etas) * values.get("trials", 1))
