"""How a problem ended. Every route asks the one classifier here."""

from enum import IntEnum

import numpy as np

from jaxlm.numerics.arrays import Array, namespace
from jaxlm.solvers import Stop

Flags = Array | np.bool_ | bool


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


def classify(
    stop: Array,
    *,
    empty: Flags,
    singular: Flags,
    bounded: Flags,
    separated: Flags = False,
    invalid: Flags = False,
) -> Array:
    """Return each problem's `Status` from why its last run stopped, and from what is known of it besides.

    empty: it has no row, or no coefficient that can be estimated.
    singular: its information is so ill conditioned that no digit of the covariance is left.
    bounded: a coefficient is at a bound, a further parameter at its limit, or a mean on an edge.
    separated: a direction was proved in which the likelihood rises for ever.
    invalid: it holds a bad value.
    """
    xp, converged = namespace(stop), stop == Stop.CONVERGED
    status = xp.full(stop.shape, Status.NOT_CONVERGED.value, np.int8)
    for condition, outcome in (  # the last that holds decides
        (converged, Status.CONVERGED),
        (converged & bounded, Status.BOUNDARY),
        ((converged & singular) | (stop == Stop.FLAT), Status.NOT_IDENTIFIED),
        (converged & separated, Status.NO_FINITE_MLE),
        (empty, Status.NOT_IDENTIFIED),
        (invalid, Status.INVALID_DATA),
    ):
        status = xp.where(condition, outcome.value, status)
    return status
