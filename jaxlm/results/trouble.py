"""The warning that says what went wrong in a fit."""

import contextlib
import inspect
import warnings
from pathlib import Path

import numpy as np

from jaxlm.fitting import Status
from jaxlm.inference import Solution


class FitWarning(UserWarning):
    """Some problems did not converge or have aliased columns, or some predictions are out of range."""


def warn_of(solution: Solution) -> None:
    if trouble := _trouble(solution):
        warn(trouble)


def warn(message: str) -> None:
    """Issue a `FitWarning` at the caller's own line."""
    warnings.warn(message, FitWarning, stacklevel=_callers_level())


def _trouble(solution: Solution) -> str:
    estimates, notes = solution.estimates, []
    if np.count_nonzero(estimates.status):
        counts = np.bincount(estimates.status)
        ended = [f"{count:,} ended as {Status(code)}" for code, count in enumerate(counts) if code and count]
        one = f"The fit ended as {Status(len(counts) - 1)}."
        notes.append(one if solution.size == 1 else f"Of {solution.size:,} problems, {', '.join(ended)}.")
    if estimates.null is not None:
        aliased = np.diagonal(estimates.null, axis1=1, axis2=2) != 0
        names = [name for name, flag in zip(solution.names, aliased.any(axis=0), strict=True) if flag]
        count = np.broadcast_to(aliased.any(axis=1), solution.size).sum()
        where = f" in {count:,} of {solution.size:,} problems" * (solution.size > 1)
        if names:
            notes.append(f"Columns are aliased{where}: {', '.join(names[:8])}{', ...' * (len(names) > 8)}.")
    return " ".join(notes)


def _callers_level() -> int:
    """The `stacklevel` of the first frame outside the package and its decorators."""
    package, frame, level = str(Path(__file__).parents[1]), inspect.currentframe(), 0
    while frame is not None and frame.f_code.co_filename.startswith((package, contextlib.__file__)):
        frame, level = frame.f_back, level + 1
    return level
