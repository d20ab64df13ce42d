"""The result of a fit."""

from typing import Any

import numpy as np

from jaxlm.execution import precise
from jaxlm.inference import Solution
from jaxlm.results.origin import Origin
from jaxlm.solvers import Status

_STATUS = np.array([str(status) for status in Status])


class Fit:
    def __init__(self, solution: Solution, shape: tuple[int, ...], origin: Origin) -> None:
        self._solution, self.shape, self._origin = solution, shape, origin
        self.names = list(solution.names)
        self.coef, self.se = self._shaped(solution.estimates.coef), self._shaped(solution.se)

    def _shaped(self, values: np.ndarray) -> Any:
        if len(values) != self._solution.size:
            values = values.repeat(self._solution.size, axis=0)
        return values.reshape(self.shape + values.shape[1:])[()]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> "Fit":
        index = np.arange(self._solution.size).reshape(self.shape)[key]
        with precise():
            return Fit(self._solution.select(index.ravel()), index.shape, self._origin)

    def __getattr__(self, name: str) -> Any:
        s = self._solution
        with precise():
            if name == "status":
                return self._shaped(_STATUS[s.estimates.status])
            if name == "converged":
                return self._shaped(s.estimates.status == 0)
            if name in ("nobs", "iterations", "at_bound"):
                return self._shaped(getattr(s.estimates, name))
            if name in ("loglik", "deviance"):
                return self._shaped(getattr(s.totals, name))
            return self._shaped(getattr(s, name))
