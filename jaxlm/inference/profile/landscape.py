"""The likelihood around a fit: where refits start, how high they get, and whether any beats the fit."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from jaxlm.fitting import Estimates, Status, Task, estimate, links
from jaxlm.inference import ratios, refits
from jaxlm.inference.solution import Solution
from jaxlm.numerics.batches import diagonals, repeated_for, take
from jaxlm.objectives import Objective

_ENTRIES = 2**23  # of the covariances that one batch of refits returns
_MOST_STEPS = 50  # of a curve's refit; a nearer start does more for one that needs more
_ROUGH = 1e-7, 30  # the tolerance and the steps of a refit from a scattered start
_FAR = 30.0  # the predictor that stands in for an infinite one
_STATIONARY = 1e-7  # what a step in each coefficient may still gain, in the statistic
HIGHER = 1e-3  # the gain in the statistic from which a point has beaten the fit


class Points(NamedTuple):
    """Where refits ended. However a refit went, the profile is at least as high as its point."""

    coef: np.ndarray  # (refits, p); for a maximum at infinity, a point far on the way
    start: np.ndarray  # for a refit nearby: `coef`, or the fit's start if that is impossible or infinite
    value: np.ndarray  # of the objective that was maximized
    ratio: np.ndarray  # the likelihood-ratio statistic: negative above the fit, and infinite if impossible
    reached: np.ndarray  # whether it is a maximum
    settled: np.ndarray  # whether its height is final, as it also is on a flat ridge

    def select(self, index: np.ndarray) -> "Points":
        return Points(*(part[index] for part in self))


class Landscape:
    """The refits of one call. In every method, `problem` `(refits,)` tells which problem each is of."""

    def __init__(self, solution: Solution) -> None:
        ratios.refuse_robust(solution, "A profile")
        self.solution, self.task = solution, refits.without_aliased(solution)
        self._top = ratios.height(solution, solution.estimates)
        self._least = np.full(solution.size, -HIGHER)
        self.higher = np.full((solution.size, len(solution.names)), np.nan)
        """For each problem, the best point that has beaten its fit, or NaN."""

    @property
    def beaten(self) -> np.ndarray:
        """Which problems have a point that is higher than their fit."""
        return self._least < -HIGHER

    @cached_property
    def is_usable(self) -> np.ndarray:
        """Which problems have a maximum to compare with, and a scale for the comparison."""
        return np.isfinite(self._top) & ~np.isnan(self.solution.model_df)

    # Refits.

    def climb(self, task: Task, problem: np.ndarray, start: np.ndarray, rough: bool = False) -> Points:
        """Fit `task`, which holds the problems `problem` under some constraint, from `start`."""
        model, rules = task.batch.objective, task.rules
        if rough:
            rules = rules.rough(*_ROUGH)
        elif not model.is_linear:
            rules = rules._replace(max_iter=_MOST_STEPS)
        start = task.start if model.least_squares else start
        task = replace(task, start=start, rules=rules, optimizer="newton", restarts=0)
        step = max(1, _ENTRIES // model.width**2)
        if len(problem) <= step:
            return self._climb(task, problem, rough)
        runs = np.split(np.arange(len(problem)), range(step, len(problem), step))
        return joined([self._climb(task.select(run), problem[run], rough) for run in runs])

    def _climb(self, task: Task, problem: np.ndarray, rough: bool) -> Points:
        refit = estimate(task)
        coef, reached = repeated_for(refit.finite, len(problem)), refits.reached(refit)
        coef = coef if refit.direction is None else coef + _FAR * refit.direction
        settled = reached | (refit.status == Status.NOT_IDENTIFIED)
        if not rough and (unsure := np.flatnonzero(~settled & np.isfinite(refit.value))).size:
            settled[unsure] = self._is_stationary(task.select(unsure), problem[unsure], coef[unsure])
        is_sound = np.isfinite(refit.value) & ~np.isinf(refit.coef).any(axis=1)
        start = np.where(is_sound[:, None], coef, take(self.task.start, problem))
        ratio = self._ratio(problem, refit.value, refit.spread)
        return Points(coef, start, refit.value, ratio, reached, settled)

    def _is_stationary(self, task: Task, problem: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """Tell which points have no slope left, as on the way to a maximum at infinity."""
        at = task.batch.map(Objective.penalized, coef)
        pressed = np.where(at.score > 0, coef >= task.box.upper, coef <= task.box.lower) | (at.score == 0)
        gain = np.where(pressed, 0, at.score**2 / np.abs(diagonals(at.information))).sum(axis=1)
        return gain < _STATIONARY * take(self.solution.dispersion, problem)

    def evaluated(self, task: Task, problem: np.ndarray, coef: np.ndarray) -> Points:
        """Return the points `coef` `(refits, p)` of such a task as they are, without a step."""
        coef = links.nearest(task, coef)  # weights that sum to more than 1 would seem to beat the fit
        at, no = task.batch.map(Objective.penalized, coef), np.zeros(len(coef), bool)
        value = np.where(np.isfinite(at.value), at.value, -np.inf)
        return Points(coef, coef, value, self._ratio(problem, value, at.spread), no, no)

    def ratio_of(self, refit: Estimates) -> np.ndarray:
        """Return the statistic for refits of a lone problem, or NaN where one has failed."""
        ratio = self._ratio(np.zeros(len(refit.status), int), refit.value, refit.spread)
        return np.where((refit.status != Status.NOT_CONVERGED) | np.isinf(ratio), ratio, np.nan)

    def _ratio(self, problem: np.ndarray, value: np.ndarray, spread: np.ndarray) -> np.ndarray:
        drop = self._top[problem] - ratios.height_at(self.solution, value, spread)
        return np.where(np.isfinite(value), ratios.statistic(self.solution, drop, problem), np.inf)

    def record(self, problem: np.ndarray, coef: np.ndarray, ratio: np.ndarray) -> None:
        """Keep the best of these points for each problem, if it beats the fit."""
        better = np.flatnonzero(ratio < self._least[problem])
        # The residuals of a perfect fit are rounding, and so is their ratio.
        same = np.isclose(coef[better], take(self.solution.estimates.finite, problem[better]), 1e-8, 1e-14)
        better = better[~same.all(axis=1)]
        better = better[np.argsort(-ratio[better])]  # of several for one problem, the last is stored
        self._least[problem[better]], self.higher[problem[better]] = ratio[better], coef[better]

    def summit(self, problem: int) -> np.ndarray:
        """Return the maximum `(p,)` to which the point leads that has beaten one problem's fit."""
        index = np.array([problem])
        top = self.climb(self.task.select(index), index, self.higher[index])
        self.record(index, top.coef, top.ratio)
        return self.higher[problem]

    # Where refits start.

    @cached_property
    def _direction(self) -> np.ndarray:
        """The direction `(problems, p)` in which the estimates ran to infinity, or 0."""
        estimates = self.solution.estimates
        if estimates.direction is not None:
            return repeated_for(estimates.direction, self.solution.size)
        return np.where(np.isinf(estimates.coef), np.sign(estimates.coef), 0)

    @cached_property
    def centre(self) -> Points:
        """Each problem's fit. For one at infinity, a point on the way there that is nearly as high."""
        solution, estimates = self.solution, self.solution.estimates
        coef, yes = repeated_for(estimates.finite, solution.size), np.ones(solution.size, bool)
        base = np.where(np.isinf(estimates.coef) & (estimates.direction is None), 0, coef)
        ratio = np.where(self.is_usable, 0.0, np.nan)
        centre = Points(*map(np.array, (coef, coef, estimates.value, ratio, yes, yes)))
        index = np.flatnonzero(self._direction.any(axis=1) & self.is_usable)
        for depth in 2.0 ** np.arange(30):
            if not index.size:
                break
            start = base[index] + depth * self._direction[index]
            task = refits.holding(self.task.select(index), self._direction[index] != 0, start)
            for whole, part in zip(centre, self.climb(task, index, start), strict=True):
                whole[index] = part
            index = index[~(centre.ratio[index] < 0.1)]
        centre.ratio[index] = np.nan
        return centre

    @cached_property
    def scatter(self) -> np.ndarray:
        """A covariance `(problems, p, p)` that gives each free coefficient a scale, even without an error."""
        solution, box, direction = self.solution, self.task.box, self._direction
        known = solution.is_interior & ~solution.on_edge[:, None]  # there the curvature measures nothing
        interior = known[:, :, None] & known[:, None, :]
        cov = solution.estimates.to_coefficients(solution.estimates.inverse)
        cov = cov * solution.dispersion[:, None, None]
        cov = np.where(interior & np.isfinite(cov), cov, 0) + direction[:, :, None] * direction[:, None, :]
        guess = np.minimum(0.1 * np.fmax(np.abs(self.centre.coef), 0) + 0.1, (box.upper - box.lower) / 10)
        missing = np.where(diagonals(cov) > 0, 0, guess**2)
        return cov + missing[:, :, None] * np.eye(len(solution.names))

    @cached_property
    def scale(self) -> np.ndarray:
        """Each coefficient's error, or what stands in for it: `(problems, p)`."""
        return np.sqrt(diagonals(self.scatter))


def joined(parts: list[Points]) -> Points:
    """Return several batches of points as one."""
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
