"""One small fit, for which compiling and Python's overhead are all the cost.

Its rows and columns are padded, so that one program serves many models, and it travels as one parcel.
"""

import os
import time
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlm.designs import Constant, Dense, Transposed
from jaxlm.execution import chunks
from jaxlm.execution.arrays import bucket, to_host
from jaxlm.execution.batch import Batch
from jaxlm.execution.kernels import Effort, Level, kernel
from jaxlm.execution.parcels import Parcel
from jaxlm.objectives import Limit, Regression

_QUICK = Effort(Level.QUICK, serial=False)
_POLLED = 5e-4  # seconds


class Lone(NamedTuple):
    model: Regression
    device: Any
    positions: Any  # of the real coefficients: a slice, unless there are gaps between them
    width: int

    @classmethod
    def of(cls, batch: Batch) -> "Lone | None":
        """None unless `batch` is one small regression on dense designs."""
        model = batch.objective
        if batch.problems > 1 or batch.groups or not (batch.pads_rows and batch.is_small):
            return None
        model = to_host(model).guarded() if model.gaps else model
        rows, length = batch.length, chunks.lone_rows(batch.length)

        def padded(leaf: Any) -> np.ndarray:
            whole = np.zeros((1, length))
            whole[:, :rows] = leaf
            return whole

        designs, positions, width = list[Any](), list[int](), 0
        for design in model.designs:
            positions += range(width, width + design.width)
            if type(design) is Dense:
                transposed = np.zeros((1, max(8, bucket(design.width, 1)), length))
                transposed[:, : design.width, :rows] = design.columns.mT
                design = Transposed(transposed)
            elif type(design) is not Constant:
                return None
            designs.append(design)
            width += design.width
        lone = cls(model, batch.device, positions if len(designs) > 1 else slice(len(positions)), width)
        limit = model.limit and Limit(lone.vector(model.limit.direction), model.limit.depth)
        wide = type(model)(model.likelihood, tuple(designs), model.rows.map(padded), limit, model.barrier)
        return cls(wide, *lone[1:])

    def run(self, function: Any, *arguments: Any, **static: Any) -> Any:
        """As `Batch.map`, with the added coefficients."""
        parcel = Parcel.of((self.model, *arguments), 1, most=chunks.SMALL)
        leaves, structure = jax.tree_util.tree_flatten(((), parcel))
        effort = _QUICK if self.device.platform == "cpu" else None
        compiled = kernel(function, tuple(static.items()), structure, effort, 0)
        with jax.default_device(self.device):
            found = compiled(*leaves)
        _poll(found.joined)
        return found.on_host().opened()

    def vector(self, values: np.ndarray) -> np.ndarray:
        """`values` with zeros for the added coefficients."""
        wide = np.zeros((*values.shape[:-1], self.width))
        wide[..., self.positions] = values
        return wide

    def narrow(self, values: np.ndarray) -> np.ndarray:
        return values[..., self.positions]


def _poll(result: Any) -> None:
    """Stay awake for a result that is due soon: waking up can take half as long as the program."""
    deadline = time.perf_counter() + _POLLED
    while hasattr(os, "sched_yield") and not result.is_ready() and time.perf_counter() < deadline:
        os.sched_yield()
