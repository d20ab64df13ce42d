"""What inference needs to know of the rows, and the fitting kernel does not."""

from typing import Any, NamedTuple

import numpy as np

from jaxlm.execution import Batch
from jaxlm.execution.arrays import select, take
from jaxlm.execution.watch import Watch

_NOTHING = Watch()


class Whitening(NamedTuple):
    """What generalized least squares was made from. Arrays are batched."""

    original: Batch
    error_cov: Any
    ones: np.ndarray  # an intercept's column, whitened
    log_det: np.ndarray  # of the covariance of the usable rows

    def select(self, index: np.ndarray) -> "Whitening":
        arrays = take((self.ones, self.log_det), index)
        return Whitening(self.original.select(index), select(self.error_cov, index), *arrays)


class Context(NamedTuple):
    # Each row's cluster, numbered from 0 within its group. Two ways are followed by their intersection.
    # A stream's blocks hold their own labels, so for one these only say which ways are meant.
    clusters: tuple[Any, ...] = ()
    time: Any = None  # for HAC: each row's rank in time
    intercept: np.ndarray | None = None  # which column it is, if the entry point knows
    lengths: np.ndarray | None = None  # each group's number of rows, usable or not
    watch: Watch = _NOTHING  # over the caller's arrays
    whitening: Whitening | None = None
    redrawn: bool = False  # whether the problems are resamples

    def select(self, index: np.ndarray) -> "Context":
        whitening = self.whitening and self.whitening.select(index)
        return self._replace(lengths=take(self.lengths, index), whitening=whitening)
