"""What an entry point reads: a task for the engine, and what inference needs to know of its rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from jaxlm.fitting.task import Rules, Task
from jaxlm.numerics.batches import select, take
from jaxlm.options import Options
from jaxlm.runtime import Batch
from jaxlm.runtime.watch import Watch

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
    """What inference needs to know of the rows, and the engine does not."""

    # Each row's cluster, numbered from 0 within its group. Two ways are followed by their intersection.
    # A stream's blocks hold their own labels, so for one these only say which ways are meant.
    clusters: tuple[Any, ...] = ()
    time: np.ndarray | None = None  # for HAC: each row's rank in time
    intercept: np.ndarray | None = None  # which column it is, if the entry point knows
    lengths: np.ndarray | None = None  # each group's number of rows, usable or not
    watch: Watch = _NOTHING  # over the caller's arrays
    whitening: Whitening | None = None
    redrawn: bool = False  # whether the problems are resamples

    def select(self, index: np.ndarray) -> "Context":
        whitening = self.whitening and self.whitening.select(index)
        return self._replace(
            lengths=take(self.lengths, index), watch=self.watch.select(index), whitening=whitening
        )


class Problem(NamedTuple):
    """One model's checked inputs, for one fit or a batch."""

    task: Task
    names: tuple[str, ...]  # of the coefficients
    options: Options
    context: Context
    shape: tuple[int, ...] = ()  # of the batch, which the task has flattened


def rules_for(options: Options, linear: bool, dtype: DTypeLike = np.float64) -> Rules:
    """Return the solver's limit on steps and its tolerance, with their defaults."""
    usual = 10_000 if options.optimizer != "newton" else 100 if linear else 2000
    return Rules(int(options.max_iter or usual), float(options.tol or float(np.finfo(dtype).eps) ** 0.8))
