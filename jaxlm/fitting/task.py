"""What the engine is asked to do."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxlm.numerics.batches import take
from jaxlm.numerics.conditioning import EPS, Roles
from jaxlm.numerics.ranges import Range
from jaxlm.objectives import Box, Penalty, Regression
from jaxlm.runtime import Batch
from jaxlm.solvers import Rules


class Links(NamedTuple):
    """The ranges of some parameters. The engine searches them in coordinates that have no bounds."""

    ranges: tuple[Range, ...]
    home: np.ndarray  # (problems, p): the caller's start, for a refit that would start on a limit


@dataclass(frozen=True, eq=False)
class Task:
    """A batch, and how to fit it. Arrays have a leading axis: one entry for each problem, or one for all."""

    batch: Batch[Any]
    start: np.ndarray  # NaN leaves an entry to the engine
    box: Box
    rules: Rules
    optimizer: Any = "newton"
    precision: float = EPS  # of the numbers in the designs, as they were given
    design_rows: np.ndarray | None = None  # the rows that decide which shared columns are aliased; else all
    invalid: np.ndarray | None = None  # problems that hold bad values
    progress: bool | None = None
    restarts: int | None = None  # None leaves their number to the engine
    links: Links | None = None

    @property
    def is_one_run(self) -> bool:
        """Whether the caller has asked for one particular run, which no remedy should prolong."""
        return bool(self.optimizer != "newton" or self.rules.max_iter < 50)

    @property
    def has_limits(self) -> np.ndarray:
        """Which coefficients `(1, p)` reach the end of a parameter's range at infinity, as log θ does."""
        model = self.batch.objective
        first = model.slices[0].stop if isinstance(model, Regression) else model.width
        return np.arange(model.width)[None] >= first

    def select(self, index: np.ndarray) -> "Task":
        start, box, invalid = take((self.start, self.box, self.invalid), index)
        links = self.links and self.links._replace(home=take(self.links.home, index))
        return replace(
            self, batch=self.batch.select(index), start=start, box=box, invalid=invalid, links=links
        )


def roles_of(box: Box, start: np.ndarray, penalty: Penalty | None, dropped: np.ndarray) -> Roles:
    """Return what the constraints and the penalty say of each column, of which some are already `dropped`."""
    named, determined = ~np.isnan(start), np.zeros((1, 1), bool) if penalty is None else penalty.determines()
    partly_started = named & ~(named | box.held).all(axis=1, keepdims=True)
    bounded = np.isfinite(box.lower) | np.isfinite(box.upper)
    return Roles(dropped, box.held | determined, bounded | partly_started | determined)
