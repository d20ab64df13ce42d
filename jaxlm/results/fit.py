"""The result of a fit."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Self

from jaxlm.families import Family
from jaxlm.fitting import Estimates
from jaxlm.inference import Solution
from jaxlm.inputs.problem import Problem
from jaxlm.results import storage, summaries
from jaxlm.results.inferences import Inferences
from jaxlm.results.origin import Origin
from jaxlm.results.predictions import Predictions
from jaxlm.results.report import Summary
from jaxlm.results.tidying import Tidying
from jaxlm.results.trouble import warn_of
from jaxlm.runtime import precise


class Fit(Tidying, Predictions, Inferences):
    """One fitted model, or a batch of them. A batch puts its axes first in every member."""

    @classmethod
    def _of(cls, problem: Problem, estimates: Estimates, origin: Origin) -> Self:
        """Join a problem with its estimates, and warn of any trouble."""
        solution = Solution.of(problem, estimates)
        warn_of(solution)
        return cls(solution, problem.shape, origin)

    def summary(self) -> Summary:
        """The coefficient table with the fit's statistics and any trouble; for a batch, a digest."""
        with precise():
            return Summary.of(summaries.report(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that `jaxlm.load` needs to summarize and predict, and no rows."""
        with precise():
            storage.save(self, path)

    def __str__(self) -> str:
        return str(self.summary())

    def __repr__(self) -> str:
        return summaries.line(self)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        from jaxlm.results import pickling  # few scripts need cloudpickle

        return pickling.loads, (pickling.dumps(self),)


def load(
    path: str | os.PathLike[str],
    family: Family | None = None,
    *,
    curve: Callable[..., Any] | None = None,
    functions: Mapping[str, Any] | None = None,
) -> Fit:
    """Read a fit that `Fit.save` wrote. The file holds no code, so any of your own is passed again.

    That is a `family`, the `curve` of `fit_curve`, and by name the `functions` that a formula calls.
    """
    with precise():
        return Fit(*storage.restore(path, family, curve, functions))
