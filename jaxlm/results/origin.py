"""What an entry point knows about a fit that the engine does not."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxlm.tables import Encoder, Groups, Response


class Origin(NamedTuple):
    entry: str  # the function that was called
    encoders: Mapping[str, Encoder] = {}  # "" is the first predictor's
    response: Response | None = None
    response_names: tuple[str, ...] = ()
    groups: Groups | None = None
    kind: str = "pandas"  # of the tables that come back
    curve: Callable[..., Any] | None = None  # the `f` of `fit_curve`
    curve_keys: tuple[Any, ...] = ()  # of its `x`, unless that was one array
    layout: Any = None  # for `mle` and `fit_curve`: the `Layout` of `start`
    retrace: Callable[[], Any] | None = None  # and a way to trace their function again, for a pickle
    shape: tuple[int, ...] | None = None  # of the batch as it was fitted
    problems: np.ndarray | None = None  # which of its problems are left after indexing; None for all

    @property
    def places(self) -> np.ndarray:
        """Each problem's flat place in the batch as it was fitted."""
        return np.arange(math.prod(self.shape or ())) if self.problems is None else self.problems

    def select(self, index: np.ndarray) -> "Origin":
        return self._replace(problems=index if self.problems is None else self.problems[index])

    def labels(self) -> dict[str, np.ndarray]:
        """Each problem's group or response, where it has one."""
        if self.groups is not None:
            return {name: keys[self.places] for name, keys in self.groups.keys.items()}
        if self.shape and self.shape[-1] == len(self.response_names):
            return {"response": np.array(self.response_names, object)[self.places % self.shape[-1]]}
        return {}

    def keys(self) -> dict[str, np.ndarray]:
        """The labels, after each problem's place on the axes that have none."""
        labels, shape = self.labels(), self.shape or ()
        places = np.unravel_index(self.places, shape)[: len(shape) - bool(labels)] if shape else ()
        names = ["problem"] if len(places) == 1 else [f"problem_{axis}" for axis in range(len(places))]
        return dict(zip(names, places, strict=True)) | labels
