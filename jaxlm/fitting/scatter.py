"""Points around a fit, from which other maxima may be reached. A problem gets the same ones in any batch."""

import numpy as np

from jaxlm.objectives import Box

_RADIUS = 3.0  # units of `root`, within which half of the points lie


def shares(count: int, width: int) -> np.ndarray:
    """Return a Latin hypercube `(count, width)`, which is the same in every call."""
    ranks = np.random.default_rng(0).permuted(np.tile(np.arange(count), (width, 1)), axis=1)
    return (ranks.T + 0.5) / count


def scattered(around: np.ndarray, root: np.ndarray, box: Box, count: int) -> np.ndarray:
    """Return `(problems, count, p)`: between two bounds and on them, or else with heavy tails `around`.

    `root` is the root `(problems, p, p)` of a covariance, or a scale `(problems, p)` for each coefficient.
    """
    places = shares(count, around.shape[1])
    lower, upper = (bound[:, None] for bound in box)
    tails = _RADIUS * np.tan(3 * (places - 0.5))
    nearby = around[:, None] + (tails * root[:, None] if root.ndim == 2 else tails @ root.mT)
    anywhere = lower + (upper - lower) * (1.2 * places - 0.1)
    return np.where(np.isfinite(anywhere), anywhere, nearby).clip(lower, upper)
