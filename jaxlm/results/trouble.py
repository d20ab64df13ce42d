"""What a warning and a summary say of a fit that is out of the ordinary, and what to do about it."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from jaxlm.fitting import Status
from jaxlm.inference import Solution
from jaxlm.results.report import listed, number
from jaxlm.tables import Encoder
from jaxlm.tables.text import look_alikes

_MOST_ALIASES = 8
_FAILURES = {
    Status.NOT_IDENTIFIED: "Not identified: no coefficient can be estimated, or the optimum is flat or a "
    "saddle. Remove or fix a parameter that the data cannot tell from the others, or try another start.",
    Status.NOT_CONVERGED: "Not converged: the estimates are only the last point reached. Give a start= at "
    "which the likelihood is finite, or raise max_iter=.",
    Status.INVALID_DATA: "Invalid data: nothing was fitted. on_invalid='raise' names the bad value.",
}


class FitWarning(UserWarning):
    """Some problems did not converge or have aliased columns, or some predictions are out of range."""


def warn_of(solution: Solution) -> None:
    """Issue one `FitWarning` if any problem failed or has aliased columns."""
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
    """Return the `stacklevel` of the first frame outside the package and its decorators."""
    package, frame, level = str(Path(__file__).parents[1]), inspect.currentframe(), 0
    while frame is not None and frame.f_code.co_filename.startswith((package, contextlib.__file__)):
        frame, level = frame.f_back, level + 1
    return level


def notes(solution: Solution, is_linear: bool) -> Iterator[str]:
    """Yield the remarks on a solution of one problem."""
    estimates, names = solution.estimates, np.array(solution.names, object)
    status, coef = Status(estimates.status[0]), estimates.coef[0]
    if (fixed := ~estimates.counted[0] & np.isfinite(coef)).any():
        yield f"Fixed, not estimated: {listed(names[fixed])}."
    if estimates.null is not None:
        yield from _aliases(estimates.null[0], coef, names)
    if status == Status.NO_FINITE_MLE:
        yield _separation(solution, names, is_linear)
    if (at_bound := estimates.at_bound[0]).any():
        places = [
            f"{name} = {number(value)}" for name, value in zip(names[at_bound], coef[at_bound], strict=True)
        ]
        others = " The other estimates and their tests are right for that bound."
        yield f"At a bound: {listed(places)}.{'' if solution.on_edge[0] else others}"
    if solution.on_edge[0]:
        intervals = "the bootstrap" if solution.is_robust else "a profile interval or the bootstrap"
        yield (
            "At a boundary: some fitted means are at the edge of their range, where Wald errors do not "
            f"hold. Use {intervals}, or a link that cannot reach the edge."
        )
    if status == Status.BOUNDARY and "theta~Intercept" in names[np.isposinf(coef)]:
        yield "The counts show no overdispersion, so this is the Poisson fit."
    if (lost := solution.lost[0] & np.isfinite(coef)).any() and status not in _FAILURES:
        cause = (
            "a refit without one of the clusters has no estimate"
            if solution.options.cov == "jackknife"
            else "a row of leverage 1 has no residual to tell its variance"
        )
        yield f"No {solution.options.cov} error for {listed(names[lost])}: {cause}."
    if status in _FAILURES:
        yield _FAILURES[status]


def spellings(encoders: Mapping[str, Encoder]) -> Iterator[str]:
    """Yield remarks on levels that may be one, as "east" and "East" are, and "AA" and "aa" are not."""
    codings = {label: coding for encoder in encoders.values() for label, coding in encoder.codings.items()}
    for label, coding in codings.items():
        if alike := [" and ".join(map(repr, labels)) for labels in look_alikes(coding.levels or ())]:
            yield f"Levels of {label} look alike: {listed(alike)}. If they are one, recode them."


def _aliases(null: np.ndarray, coef: np.ndarray, names: np.ndarray) -> Iterator[str]:
    aliased = np.flatnonzero(np.diag(null))
    for j in aliased[:_MOST_ALIASES]:
        others = (null[:, j] != 0) & (np.arange(len(names)) != j)
        if not others.any():
            yield f"Aliased: {names[j]} is 0 in every row that was used."
        else:
            fate = "none of them has an estimate" if np.isnan(coef[others]).all() else "it has no estimate"
            yield f"Aliased: {names[j]} is a linear combination of {listed(names[others])}, so {fate}."
    if len(aliased) > _MOST_ALIASES:
        yield f"Also aliased: {listed(names[aliased[_MOST_ALIASES:]])}."


def _separation(solution: Solution, names: np.ndarray, is_linear: bool) -> str:
    estimates, family = solution.estimates, solution.options.family
    coef = estimates.coef[0]
    at_fault = ~np.isfinite(coef) & estimates.counted[0] & ~estimates.at_bound[0]
    fates = [
        f"{name} (no limit)" if np.isnan(value) else f"{name} (goes to {value:+})"
        for name, value in zip(names[at_fault], coef[at_fault], strict=True)
    ]
    valid = "" if solution.is_robust else ", and lr_test is still valid"
    firth = ", or pass firth=True for finite estimates" * family.allows_firth
    fate = f"has no finite maximum in {listed(fates)}. The other estimates are at their limits{valid}."
    if not is_linear:
        return f"The likelihood {fate} Fix or bound the parameters at fault, or simplify the model."
    return f"Separation: the likelihood {fate} Merge or drop the columns at fault{firth}."
