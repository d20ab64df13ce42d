"""When a point counts as a maximum. Every test is free of the columns' units and origins."""

from typing import NamedTuple

import numpy as np

from jaxlm.numerics.arrays import Array, namespace
from jaxlm.numerics.linalg import dot
from jaxlm.objectives import Evaluation


class Stop:
    """Why a run ended. What that means for the fit is not the solver's to say."""

    RUNNING = 0
    CONVERGED = 1
    DRIFTING = 2  # the curvature keeps fading while the likelihood levels off: the maximum may be at infinity
    FLAT = 3  # the score vanishes, or a pivot is too weak, where the information is not definite
    STALLED = 4  # out of iterations, without a step that gains, or without a finite start


class Rules(NamedTuple):
    max_iter: int
    tol: float  # on the Newton decrement, in units of log-likelihood
    drift: float = 1e-2  # the decrement below which fading curvature ends the run
    fragile: float = 0.0  # give up when a pivot is below this share of its diagonal entry
    reach: float = np.inf  # the longest first step, as a multiple of the start's own size
    near: float = 0.0  # the decrement from which a run hands over to another, however it got there
    rigour: float = 0.725  # the power of `tol` that bounds the covariance's relative error

    def strict(self) -> "Rules":
        """Return rules for a lone problem, whose rows can be added up by several routes that should agree."""
        return self._replace(rigour=0.875)

    def patient(self) -> "Rules":
        """Return rules that follow a drifting problem for as long as it gains anything."""
        return self._replace(drift=self.tol * 100)

    def rough(self, tol: float, max_iter: int) -> "Rules":
        """Return rules for a run that need only come near the maximum."""
        return self._replace(tol=max(self.tol, tol), max_iter=min(self.max_iter, max_iter))


class Levels(NamedTuple):
    """Sizes of a change in the log-likelihood."""

    unit: Array  # 1, times the dispersion and the mean weight
    rounding: Array  # the decrement that rounding alone can cause
    noise: Array  # the error of the value itself
    enough: Array  # the decrement that is left at convergence


def levels(at: Evaluation, extent: Array, rules: Rules) -> Levels:
    """Return the levels at a point whose coefficients, each times its root curvature, are `extent`."""
    xp, eps = namespace(extent), float(np.finfo(extent.dtype).eps)
    unit = at.spread / at.nobs
    rounding = (8 * eps) ** 2 * (at.magnitude + dot(extent, extent))
    noise = 1e3 * eps * (xp.abs(at.value) + unit) + rounding + xp.sqrt(unit) * xp.sqrt(rounding)
    # With many rows the same accuracy in η is a larger decrement.
    return Levels(unit, rounding, noise, rules.tol * unit * xp.maximum(1, at.nobs / 1000) + rounding)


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
