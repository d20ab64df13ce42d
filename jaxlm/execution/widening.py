"""Pads a small fit's columns, so that one compiled program serves many different models."""

from dataclasses import dataclass

import numpy as np

from jaxlm.designs import Constant, Dense
from jaxlm.execution.arrays import bucket, padded
from jaxlm.execution.batch import Batch
from jaxlm.objectives import Limit


@dataclass(frozen=True)
class Widened:
    batch: Batch
    positions: np.ndarray  # of the real coefficients

    @classmethod
    def of(cls, batch: Batch) -> "Widened | None":
        """None unless `batch` is one small regression on dense designs."""
        model = batch.objective
        if max(batch.size, batch.peers) > 1 or batch.groups or not (batch.pads_rows and batch.is_small):
            return None
        if not all(isinstance(design, Dense | Constant) for design in model.designs):
            return None
        designs, positions, first = [], list[int](), 0
        for design in model.designs:
            positions += range(first, first + design.width)
            if isinstance(design, Dense):
                shape = (1, batch.length, max(8, bucket(design.width, 1)))
                design = Dense(padded(design.columns, shape, np.float64))
            designs.append(design)
            first += design.width
        wide = cls(batch.with_(designs=tuple(designs)), np.array(positions, int))
        if model.limit is None:
            return wide
        limit = Limit(wide.vector(model.limit.direction), model.limit.depth)
        return cls(wide.batch.with_(limit=limit), wide.positions)

    def vector(self, values: np.ndarray) -> np.ndarray:
        """`values` with zeros for the added coefficients."""
        wide = np.zeros((*values.shape[:-1], self.batch.objective.width))
        wide[..., self.positions] = values
        return wide

    def narrow(self, values: np.ndarray) -> np.ndarray:
        return values[..., self.positions]
