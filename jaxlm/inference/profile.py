"""Profile-likelihood limits. Every limit of every problem is sought at once, with one refit for each step."""

from dataclasses import replace

import numpy as np

from jaxlm.fitting import estimate
from jaxlm.inference import distributions, ratios, refits
from jaxlm.inference.solution import Solution
from jaxlm.numerics.batches import take

_ENTRIES = 2**23  # of the covariances that one round of refits returns
_MOST_STEPS = 60
_FARTHEST = 1e6  # units; a likelihood that is still high there is taken to stay so


def limits(solution: Solution, level: float, columns: np.ndarray) -> np.ndarray:
    """Return `(problems, columns, 2)`: infinite if the likelihood stays high, and NaN if a refit fails."""
    ratios.refuse_robust(solution, "A profile")
    step = max(1, _ENTRIES // (2 * len(columns) * len(solution.names) ** 2))
    if solution.size <= step:
        return _limits(solution, level, columns)
    parts = np.split(np.arange(solution.size), np.arange(step, solution.size, step))
    return np.concatenate([_limits(solution.select(part), level, columns) for part in parts])


def along(solution: Solution, column: int, values: np.ndarray) -> np.ndarray:
    """Return one problem's likelihood-ratio statistic, with a coefficient held at each of `values`."""
    task = refits.without_aliased(solution).select(np.zeros(len(values), int))
    refit = estimate(refits.holding(task, np.arange(len(solution.names))[None] == column, values[:, None]))
    drop = ratios.height(solution, solution.estimates) - ratios.height(solution, refit)
    allowed = (values >= task.box.lower[0, column]) & (values <= task.box.upper[0, column])
    return np.where(allowed, ratios.statistic(solution, np.maximum(drop, 0)), np.nan)


def _limits(solution: Solution, level: float, columns: np.ndarray) -> np.ndarray:
    estimates, shape = solution.estimates, (solution.size, len(columns), 2)
    problem, place, end = np.indices(shape).reshape(3, -1)
    column, side = columns[place], 2.0 * end - 1

    def at(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, (solution.size, len(solution.names)))[problem, column]

    task, coef = refits.without_aliased(solution), at(estimates.coef)
    target = at(distributions.critical(level, solution.model_df)[:, None])
    top = ratios.height(solution, estimates)[problem]
    unlimited = (
        np.zeros(len(coef), bool) if estimates.unbounded is None else at(estimates.unbounded.any(axis=2))
    )
    unlimited &= estimates.null is None or ~at(estimates.null.any(axis=2)) | np.isinf(coef)
    defined = at(estimates.counted) & np.isfinite(top + target) & (unlimited | ~np.isnan(coef))
    bound = np.where(side < 0, at(task.box.lower), at(task.box.upper))
    # Without a finite estimate, the likelihood stays at its height in the direction that it took.
    ends = np.where(defined & ~(side * coef < side * bound), bound, np.nan)
    sought = np.flatnonzero(defined & (side * coef < side * bound))
    if not sought.size:
        return ends.reshape(shape)

    cov = np.broadcast_to(
        estimates.to_coefficients(estimates.inverse), (solution.size, *estimates.inverse.shape[1:])
    )
    variance, finite = cov[problem, column, column], np.isfinite(coef)
    se, origin = np.sqrt(variance * at(solution.dispersion[:, None])), np.where(finite, coef, 0)
    usual = at(solution.has_error) & (se > 0)
    guess = 0.1 * np.abs(origin) + 0.1 if estimates.direction is None else np.abs(at(estimates.direction))
    unit = side * np.where(usual, se, np.where(guess > 0, guess, 1))
    # To first order the other coefficients follow their regression on the one that is held.
    trace = np.where(usual[:, None], cov[problem, column] / variance[:, None], 0)[sought]
    problem, column, origin, unit, top = (a[sought] for a in (problem, column, origin, unit, top))
    task, held = task.select(problem), column[:, None] == np.arange(len(solution.names))
    last, last_value = np.array(np.broadcast_to(task.start, held.shape)), origin.copy()

    def roots(index: np.ndarray, distance: np.ndarray) -> np.ndarray:
        value = origin[index] + unit[index] * distance
        start = last[index] + trace[index] * (value - last_value[index])[:, None]
        some = refits.holding(replace(task.select(index), start=start), held[index], value[:, None])
        refit = estimate(some)
        if not solution.is_linear_model:
            good = refit.status == 0
            last[index[good]], last_value[index[good]] = refit.finite[good], value[good]
        drop = np.maximum(top[index] - ratios.height(solution, refit), 0)
        impossible = ~np.isfinite(refit.value)  # no coefficients keep the means in their range
        return np.where(impossible, np.inf, np.sqrt(ratios.statistic(solution, drop, problem[index])))

    search = _Secant(target[sought], finite[sought], (bound[sought] - origin) / unit)
    for _ in range(_MOST_STEPS):
        index = np.flatnonzero(~search.done)
        if not index.size:
            break
        search.update(index, roots(index, search.trial[index]))
    ends[sought] = np.where(search.answer == search.reach, bound[sought], origin + unit * search.answer)
    return ends.reshape(shape)


class _Secant:
    """The secant method, within a bracket, for the distance at which a rising root reaches `target`."""

    def __init__(self, target: np.ndarray, known: np.ndarray, reach: np.ndarray) -> None:
        """Start at distance 0, where the root is 0 if `known`. A bound lies at the distance `reach`."""
        self.target, self.reach = target, reach
        self.inside, self.outside = np.where(known, 0, -np.inf), np.full(len(target), np.inf)
        self.trial = np.minimum(np.where(known, target, 0), reach)
        self.before, self.miss = np.where(known, 0, np.nan), -target
        self.inner = np.zeros(len(target))  # the root at `inside`
        self.failed, self.crossed, self.done = np.zeros((3, len(target)), bool)
        self.answer, self.steps = np.full(len(target), np.nan), 0

    def update(self, index: np.ndarray, roots: np.ndarray) -> None:
        trial, before, earlier, target, reach = take(
            (self.trial, self.before, self.miss, self.target, self.reach), index
        )
        miss = roots - target
        within = miss < 0  # a failed refit counts as outside, so that the search retreats from it
        low, high = np.where(within, trial, self.inside[index]), np.where(within, self.outside[index], trial)
        failed = np.where(within, self.failed[index], np.isnan(miss))
        secant, stride = trial - miss * (trial - before) / (miss - earlier), 2 * np.maximum(np.abs(trial), 1)
        self.steps += 1
        trusted = (secant > low) & (secant < high) & (np.abs(secant - trial) < stride)
        trusted &= self.steps < 8 or self.steps % 2 == 0
        fallback = np.where(
            np.isinf(high), low + stride, np.where(np.isinf(low), high - stride, (low + high) / 2)
        )

        # The secant's error is about the product of the last two.
        close = (np.abs(miss) < 1e-10) | ((np.abs(miss) < 1e-4) & (np.abs(miss * earlier) < 1e-8))
        # On a plateau the search would go on until the family overflows, and take that for a limit.
        level = (np.abs(roots - self.inner[index]) < 1e-8) & (trial > 1.01 * self.inside[index] + 0.01)
        level &= (roots > 1e-4) & ~self.crossed[index]
        endless = within & (level | (trial >= np.minimum(reach, _FARTHEST)))
        closed = high - low < 1e-9 * stride
        self.answer[index] = np.select(
            [close, endless, closed & ~failed], [np.where(trusted, secant, trial), reach, low], np.nan
        )
        self.done[index] = close | endless | closed | (trial < -_FARTHEST)
        self.inside[index], self.outside[index], self.failed[index] = low, high, failed
        self.before[index], self.miss[index] = trial, miss
        self.inner[index[within]] = roots[within]
        self.crossed[index] |= ~within & np.isfinite(miss)
        self.trial[index] = np.minimum(np.where(trusted, secant, fallback), reach)
