"""What a transform may learn from: the usable values of its argument."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .columns import Floats

Learnt = dict[str, Any]  # holds only what JSON can


class Stateful(NamedTuple):
    """A transform that must repeat on new rows what it did on the training rows."""

    learn: Callable[..., Learnt]  # of a Sample, and the call's further arguments
    apply: Callable[..., Any]  # of the values, the state, and the same arguments


@dataclass(frozen=True)
class Sample:
    """Summaries that add up over batches, and the values themselves while there is only one."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0  # about the mean
    low: float = np.inf
    high: float = -np.inf
    held: Floats | None = None

    @classmethod
    def of(cls, values: Floats) -> Sample:
        """Summarize the finite entries of `values`."""
        values = values[np.isfinite(values)]
        if not len(values):
            return cls()
        mean = float(values.mean())
        squares = float(np.square(values - mean).sum())
        return cls(len(values), mean, squares, float(values.min()), float(values.max()), values)

    def __add__(self, other: Sample) -> Sample:
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        squares = self.squares + other.squares + gap * gap * self.count * share
        return Sample(
            count, self.mean + gap * share, squares, min(self.low, other.low), max(self.high, other.high)
        )

    @property
    def values(self) -> Floats:
        if self.held is None:
            raise NotImplementedError(
                "it needs all rows at once, so it cannot be learnt from a stream. "
                "Give a spline its knots=, and poly raw=True"
            )
        return self.held

    def deviation(self, ddof: float, about: float | None = None) -> float:
        """Return the root mean square about a point: by default, the standard deviation."""
        gap = 0.0 if about is None else self.mean - about
        return float(np.sqrt((self.squares + self.count * gap * gap) / max(self.count - ddof, 1)))
