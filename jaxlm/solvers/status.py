"""How a problem ended."""

from enum import IntEnum


class Status(IntEnum):
    """The codes in `solve`'s result. `Fit.status` holds the same names, in lower case."""

    CONVERGED = 0
    NO_FINITE_MLE = 1
    BOUNDARY = 2
    NOT_IDENTIFIED = 3
    NOT_CONVERGED = 4
    INVALID_DATA = 5

    def __str__(self) -> str:
        return self.name.lower()


# Stages on the way, which no caller sees.
RUNNING = -1
DRIFTING = -2  # the curvature keeps fading while the likelihood levels off: the maximum may be at infinity
