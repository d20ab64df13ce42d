"""Profile limits: the extremes of a quantity over the points that a likelihood-ratio test accepts."""

from collections.abc import Callable
from functools import partial

import numpy as np

from jaxlm.inference import wald
from jaxlm.inference.profile.farthest import farthest
from jaxlm.inference.profile.landscape import Landscape
from jaxlm.inference.profile.rays import CoefficientRays, FunctionRays, Rays
from jaxlm.numerics.batches import repeated_for, take
from jaxlm.numerics.programs import Program

_ENTRIES = 2**17  # of the points that are followed at once
_SIDES = np.array([-1.0, 1.0])


def of_coefficients(landscape: Landscape, target: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return limits `(problems, columns, 2)`, where the root of the statistic is `target` `(problems,)`.

    A limit is a bound, or infinite, if the likelihood stays high. It is NaN if refits fail, or beat the fit.
    """
    estimates = landscape.solution.estimates
    coef, defined = estimates.coef, estimates.counted & ~np.isnan(estimates.coef)
    if estimates.unbounded is not None:  # a coefficient without any limit can take every value
        aliased = False if estimates.null is None else estimates.null.any(axis=2)
        defined = defined | (estimates.counted & estimates.unbounded.any(axis=2) & np.logical_not(aliased))
    bounds = np.stack(np.broadcast_arrays(*landscape.task.box), axis=-1)[:, columns]
    known = coef[:, columns], defined[:, columns], bounds
    return _limits(landscape, target, columns, *known, CoefficientRays.along)


def of_function(landscape: Landscape, target: np.ndarray, function: Program) -> np.ndarray:
    """Return the same for each of the values of a function of the coefficients: `(problems, values, 2)`."""
    if (landscape.solution.on_edge & landscape.is_usable).any():
        raise ValueError(
            'derived(method="profile") is not built for a fit whose means are on the edge of their range. '
            'Use confint(method="profile"), the bootstrap, or a link that cannot reach the edge.'
        )
    function, estimate, _ = wald.linearized_safely(function, landscape.solution.estimates.coef)
    along, places = partial(FunctionRays.along, function=function), np.arange(estimate.shape[1])
    return _limits(landscape, target, places, estimate, ~np.isnan(estimate), _SIDES * np.inf, along)


def _limits(
    landscape: Landscape,
    target: np.ndarray,
    places: np.ndarray,
    estimate: np.ndarray,
    defined: np.ndarray,
    bounds: np.ndarray,
    along: Callable[..., Rays],
) -> np.ndarray:
    """Return the limits of the quantities at `places`. `estimate` and `defined` are `(problems, places)`."""
    size, width = landscape.centre.coef.shape
    target, dispersion = repeated_for(target, size), landscape.solution.dispersion
    defined = (defined & np.isfinite(landscape.centre.ratio + target)[:, None])[..., None]
    limits = np.broadcast_to(np.where(defined, bounds, np.nan), (size, len(places), 2)).copy()
    # Without a finite estimate, the likelihood stays at its height in the direction that it took.
    sought = np.nonzero(defined & (_SIDES * estimate[..., None] < _SIDES * bounds))
    firsts = np.arange(0, size, max(1, _ENTRIES // (2 * width * max(len(places), 1))))
    for some in np.split(np.arange(len(sought[0])), sought[0].searchsorted(firsts)):
        if not some.size:
            continue
        problem, quantity, side = (axis[some] for axis in sought)
        rays = along(landscape, problem, places[quantity], _SIDES[side], target[problem])
        distance = farthest(rays).distance
        # A perfect fit has no curve to follow, but rounding.
        distance[(np.abs(rays.unit) < 1e-14 * np.abs(rays.origin)) | (take(dispersion, problem) == 0)] = 0
        values = rays.value(np.arange(len(some)), distance)
        limits[problem, quantity, side] = np.where(np.isinf(distance), rays.bound, values)
    return np.where(landscape.beaten[:, None, None], np.nan, limits)
