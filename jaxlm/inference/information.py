"""Expected information, where a family has one, and the leverages that follow from it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.families.likelihood import Etas, Likelihood, Values, precision
from jaxlm.inference import matrices
from jaxlm.inference.fitted import Fitted
from jaxlm.inference.refits import reached
from jaxlm.numerics.arrays import Array, namespace
from jaxlm.numerics.batches import diagonals
from jaxlm.numerics.derivatives import Curvatures
from jaxlm.objectives import Regression


def _curvatures(likelihood: Likelihood, values: Values, etas: Etas, expected: bool = True) -> Curvatures:
    """Return the expected ones wherever the first predictor is involved. The others stay observed."""
    observed = likelihood.curvatures(values, etas)
    if not expected:
        return observed
    return observed | {
        pair: one for pair, one in likelihood.expected_curvatures(values, etas).items() if pair[1] == 0
    }


def _information(model: Regression, point: Array) -> Array:
    return model.information(model.tangents(point), model.per_row(_curvatures, model.predictors(point)))


def _is_observed(fitted: Fitted) -> bool:
    """Return whether the fit has already inverted the expected information."""
    return fitted.options.family.is_canonical and not fitted.data.model.is_curve


def free(fitted: Fitted) -> np.ndarray:
    """Return which working coordinates were estimated: `(problems, p)`."""
    return diagonals(fitted.estimates.inverse) != 0


def bread(fitted: Fitted) -> np.ndarray:
    """Return the inverse information `(problems, p, p)`: expected if known, and else observed."""
    if not fitted.has_expected or _is_observed(fitted):
        return fitted.estimates.inverse
    return matrices.inverse(fitted.data.sum(_information), free(fitted))


def _working_weight(likelihood: Likelihood, values: Values, etas: Etas, expected: bool) -> jax.Array:
    """Return a row's information about its first predictor: the expected one, if that is known."""
    if not likelihood.knows("information"):
        return _curvatures(likelihood, values, etas, expected)[0, 0]
    _, slope = jax.jvp(likelihood.links[0].value, (etas[0],), (jnp.ones_like(etas[0]),))
    weights = precision(values) * likelihood.call("information", values, etas) * slope**2
    return jnp.where(slope**2 == 0, 0, weights)  # ∞ · 0 in a row that is at a limit


def _first_information(model: Regression, point: Array, expected: bool) -> tuple[Array, Array, Array]:
    """Return XᵀWX, and the totals of the positive and of the negative weights."""
    weights = model.rows.counted(model.per_row(_working_weight, model.predictors(point), expected=expected))
    positive, negative = weights.clip(min=0), (-weights).clip(min=0)
    return model.tangents(point)[0].gram(positive), positive.sum(axis=1), negative.sum(axis=1)


def first_inverse(fitted: Fitted) -> np.ndarray:
    """Return (XᵀWX)⁻¹ of the first predictor, with the others taken as known."""
    if _is_observed(fitted):
        return fitted.estimates.inverse
    information, positive, negative = fitted.data.sum(_first_information, expected=fitted.has_expected)
    sound = ~fitted.on_edge  # a row on the edge has an infinite weight
    is_hat = ~(negative > 1e-8 * positive)
    if (sound & reached(fitted.estimates) & ~is_hat).any():
        raise ValueError(
            f"For leverages, the family {fitted.options.family.name} needs with_(information=...), "
            "since the observed information of some rows is negative."
        )
    inverse = matrices.inverse(information, free(fitted)[:, fitted.slices[0]])
    return np.where((sound & is_hat)[:, None, None], inverse, np.nan)


def variances(model: Regression, point: Array, inverse: Array) -> Array:
    """Return the variance of each row's first predictor at a dispersion of 1, given `first_inverse`."""
    return model.tangents(point)[0].quadratic(inverse, model.length)


class Hat(NamedTuple):
    """What the rows' leverages are computed from."""

    inverse: Array  # as from `first_inverse`
    nearly_one: Array  # the leverage from which on the rest of 1 could be rounding


def hat_of(fitted: Fitted) -> Hat:
    """Return what `leverages` needs of the whole fit."""
    # The dummies of a factor whose baseline is one row are as ill-conditioned as the design is large.
    entries = np.minimum(fitted.estimates.nobs, fitted.data.batch.length) * fitted.rank
    return Hat(first_inverse(fitted), 1 - np.clip(1e-14 * entries, 1e-11, 1e-6))


def leverages(model: Regression, point: Array, hat: Hat, expected: bool) -> Array:
    """Return the leverage of one copy of each row. One that is 1 but for rounding is exactly 1."""
    weights = model.per_row(_working_weight, model.predictors(point), expected=expected)
    h = (weights * variances(model, point, hat.inverse)).clip(min=0)
    return namespace(h).where(h >= hat.nearly_one[:, None], 1, h)
