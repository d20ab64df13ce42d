"""When a point counts as a maximum. Every test is free of the columns' units and origins."""

from functools import cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm.numerics.linalg import diagonal, dot
from jaxlm.objectives import Evaluation


class Rules(NamedTuple):
    """Arrays, so that changing them never recompiles."""

    max_iter: Any
    tol: Any  # on the Newton decrement, in units of log-likelihood
    drift: Any  # the decrement below which fading curvature ends the run
    fragile: Any  # if positive, give up when a pivot is below this share of its diagonal entry
    stragglers: Any  # the share of a batch that may be left running
    reach: Any  # a wary run's first step, as a multiple of the start's own size
    rigour: Any  # the power of `tol` that bounds the covariance's relative error

    @classmethod
    @cache
    def of(cls, max_iter: int, tol: float | None, dtype: Any = np.float64) -> "Rules":
        tol = float(np.finfo(dtype).eps) ** 0.8 if tol is None else tol
        return cls(np.int32(max_iter), *np.array([tol, 1e-2, 0, 0, 4, 0.725], dtype))

    def strict(self) -> "Rules":
        """Rules for a lone problem, whose rows can be added up by several routes that should agree."""
        return self._replace(rigour=np.float64(0.875))

    def patient(self) -> "Rules":
        """Rules that follow a drifting problem for as long as it gains anything."""
        return self._replace(drift=self.tol * 100)


class Levels(NamedTuple):
    """Sizes of a change in the log-likelihood."""

    unit: Array  # 1, times the dispersion and the mean weight
    rounding: Array  # the decrement that rounding alone can cause
    noise: Array  # the error of the value itself
    enough: Array  # the decrement that is left at convergence


def levels(at: Evaluation, coef: Array, rules: Rules) -> Levels:
    eps = jnp.finfo(coef.dtype).eps
    unit = at.spread / at.nobs
    rounding = (8 * eps) ** 2 * (at.magnitude + dot(jnp.abs(diagonal(at.information)) * coef, coef))
    noise = 1e3 * eps * (jnp.abs(at.value) + unit) + rounding + jnp.sqrt(unit) * jnp.sqrt(rounding)
    # With many rows the same accuracy in η is a larger decrement.
    return Levels(unit, rounding, noise, rules.tol * unit * jnp.maximum(1, at.nobs / 1000) + rounding)


def has_converged(decrement: Array, before: Array, change: Array, level: Levels, rules: Rules) -> Array:
    """Judge a full Newton step that took the decrement from `before` and the pivots by `change`.

    A small decrement is not enough: it also vanishes on the way to infinity, where each step divides
    the curvature by e. At a maximum the curvature settles, and its last change predicts how far the
    reported covariance is from its limit.
    """
    settled = change < 0.1
    accurate = change * change * decrement <= rules.tol ** (2 * rules.rigour) * before
    stuck = (decrement >= before / 4) & (decrement <= rules.tol**0.5 * level.unit + 100 * level.rounding)
    return settled & (((decrement <= level.enough) & accurate) | (stuck & (change < 1e-3)))
