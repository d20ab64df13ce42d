"""Likelihood-ratio tests: of a smaller fit, and of each term."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm.execution import Batch, Estimates, estimate
from jaxlm.execution.arrays import take
from jaxlm.execution.streams import Stream
from jaxlm.inference import refits, wald
from jaxlm.inference.distributions import Test
from jaxlm.inference.solution import Solution
from jaxlm.objectives import Regression
from jaxlm.solvers import Status


class Term(NamedTuple):
    name: str
    columns: np.ndarray
    relatives: np.ndarray  # the columns of the terms that contain it


def height(solution: Solution, estimates: Estimates) -> np.ndarray:
    """Twice the maximum at a dispersion of 1, less a constant. NaN where it was not reached."""
    twice = -estimates.spread if solution.is_gaussian else 2 * estimates.value
    # A group without the baseline level can have a maximum and yet no coefficient that keeps its name.
    nameless = (estimates.status == Status.NOT_IDENTIFIED) & (estimates.nobs > 0)
    nameless &= ~(estimates.counted & np.isfinite(estimates.coef)).any(axis=1)
    return np.where(refits.reached(estimates) | nameless, twice, np.nan)


def statistic(solution: Solution, drop: np.ndarray, index: Any = slice(None)) -> np.ndarray:
    """A drop in `height` of the problems `index`, on the scale of χ², or of F times its numerator's df."""
    members = (solution.estimates.nobs, solution.df_resid, solution.dispersion, solution.is_small_sample)
    nobs, df_resid, dispersion, small = take(members, index)
    ratio = drop / dispersion
    if solution.options.dispersion == "mle":  # the variance is profiled out too
        ratio = nobs * np.log1p(ratio / nobs)
    return np.where(small, np.expm1(ratio / nobs) * df_resid, ratio)


def _test(solution: Solution, upper: np.ndarray, lower: np.ndarray, df: np.ndarray) -> Test:
    rounding = 1e-9 * (np.abs(upper) + solution.dispersion)
    drop = np.where(upper - lower >= -rounding, np.maximum(upper - lower, 0), np.nan)  # else not nested
    return Test.of(statistic(solution, drop), df, solution.model_df)


def _moments(model: Regression, point: Array) -> Array:
    values = model.rows.values()
    y, weights = values["y"], values["weights"] * values.get("trials", 1)
    return jnp.stack([model.rows.total(rows) for rows in (weights, weights * y**2, weights * jnp.abs(y))])


def _other_rows(*batches: Batch) -> bool:
    """Whether two single fits leave out different rows of one table, which their sums may not show."""
    if any(one.size > 1 or one.groups or one.objective.gaps or isinstance(one, Stream) for one in batches):
        return False
    ours, theirs = (np.asarray(one.objective.rows.usable) for one in batches)
    return ours.shape == theirs.shape and bool((ours != theirs).any())


def _require_same_rows(larger: Solution, smaller: Solution, index: np.ndarray) -> None:
    counts = np.broadcast_arrays(larger.estimates.nobs, take(smaller.estimates.nobs, index))
    valid = refits.reached(larger.estimates) & refits.reached(smaller.estimates)[index]
    differ = valid & (np.abs(counts[0] - counts[1]) > 1e-12 * counts[0])
    how = "{:g} and {:g} rows".format(*(np.broadcast_to(n, differ.shape)[differ.argmax()] for n in counts))
    if not differ.any() and larger.likelihood is not None and smaller.likelihood is not None:
        ours, theirs = larger.data.sum(_moments), take(smaller.data.sum(_moments), index)
        differ = valid & (np.abs(ours - theirs) > 1e-11 * ours).any(axis=1)
        differ |= _other_rows(larger.data.batch, smaller.data.batch)
        how = "other responses or weights"
    if differ.any():
        where = f" in problem {differ.argmax()}" * (larger.size > 1)
        raise ValueError(
            f"lr_test needs two fits to the same rows, but these have {how}{where}. "
            "Drop the rows in which either model has a missing value, and fit both again."
        )


def nested(larger: Solution, smaller: Solution, index: np.ndarray) -> Test:
    """Each problem of `larger` against the problem `index` of `smaller`."""
    if larger.size:
        _require_same_rows(larger, smaller, index)
    ours, theirs = larger.options, smaller.options
    if ours.firth != theirs.firth or (ours.firth and not set(smaller.names) <= set(larger.names)):
        raise ValueError(
            "With firth=True, both fits need it, and the smaller has some of the larger's names."
        )
    same = ours.family.loglik is theirs.family.loglik and (larger.likelihood is None) == (
        smaller.likelihood is None
    )
    if same:
        df = larger.estimates.counted.sum(axis=1) - take(smaller.estimates.counted.sum(axis=1), index)
        upper, lower = height(larger, larger.estimates), height(smaller, smaller.estimates)[index]
    elif ours.dispersion != 1 or not (ours.family.has_density and theirs.family.has_density):
        raise ValueError(f"A {theirs.family.name} fit is not nested in this {ours.family.name} fit.")
    else:
        df = larger.n_parameters - take(smaller.n_parameters, index)
        upper, lower = (
            np.where(refits.reached(s.estimates), 2 * s.loglik, np.nan) for s in (larger, smaller)
        )
        lower = lower[index]
    if larger.size and not (df > 0).any():
        raise ValueError("lr_test takes the smaller model, with fewer parameters: larger.lr_test(smaller).")
    if ours.firth and smaller.names != larger.names:  # both sides need the same penalty
        dropped = ~np.isin(larger.names, smaller.names)
        lower = height(larger, estimate(refits.holding(refits.without_aliased(larger), dropped)))
    return _test(larger, upper, lower, df)


def anova(solution: Solution, terms: Sequence[Term]) -> list[Test]:
    """Type II: each term after all others but those that contain it.

    A robust covariance calls for Wald tests, and in a linear model of full rank they are the same.
    """
    estimates = solution.estimates
    plain = estimates.null is None and not (solution.options.bounds or solution.options.fixed)
    exact = (
        solution.is_linear_model and solution.options.dispersion != "mle" and solution.options.cov != "opg"
    )
    if solution.is_robust or (exact and plain):
        return [wald.of_columns(solution, term.columns, term.relatives) for term in terms]
    task = refits.without_aliased(solution) if solution.options.firth else solution.data.task
    if not task.batch.pads_rows:  # it has no start of its own
        task = refits.again(solution)

    @cache
    def without(columns: tuple[bool, ...]) -> tuple[np.ndarray, np.ndarray]:
        found = (
            estimate(refits.holding(task, np.array(columns) & ~task.box.held)) if any(columns) else estimates
        )
        return height(solution, found), found.counted.sum(axis=1)

    tests = []
    for term in terms:
        (upper, more), (lower, fewer) = (
            without(tuple(term.relatives)),
            without(tuple(term.relatives | term.columns)),
        )
        tests.append(_test(solution, upper, lower, more - fewer))
    return tests
