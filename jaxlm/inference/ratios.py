"""Likelihood-ratio tests: of a smaller fit, and of each term."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from jaxlm.fitting import Estimates, estimate
from jaxlm.inference import refits, wald
from jaxlm.inference.distributions import Test
from jaxlm.inference.solution import Solution
from jaxlm.inputs.problem import Problem
from jaxlm.numerics.arrays import Array, concatenated
from jaxlm.numerics.batches import take
from jaxlm.objectives import Regression
from jaxlm.runtime import Batch
from jaxlm.runtime.streams import Stream


class TermColumns(NamedTuple):
    """A term of the model, as masks `(p,)` over the coefficients."""

    name: str
    columns: np.ndarray
    relatives: np.ndarray  # the columns of the terms that contain it


class Ratio(NamedTuple):
    """A likelihood-ratio test of each problem."""

    test: Test
    lr: np.ndarray | None  # twice the difference of the log-likelihoods; None where Wald's test stands in


def refuse_robust(solution: Solution, what: str) -> None:
    """Refuse a fit whose covariance says that the likelihood is not to be trusted."""
    if solution.is_robust:
        option = "cluster=" if solution.options.ways else f"cov={solution.options.cov!r}"
        raise ValueError(
            f"{what} trusts the likelihood, and would ignore {option}. Use the Wald test and its limits "
            "(wald_test, anova, confint), which follow the fit's covariance, or the bootstrap."
        )


def height_at(solution: Solution, value: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Return twice the objective at a dispersion of 1, less a constant, from an evaluation's members."""
    return -spread if solution.is_gaussian and not solution.options.penalties else 2 * value


def height(solution: Solution, estimates: Estimates) -> np.ndarray:
    """Return the height `(problems,)` of each maximum, or NaN if it was not reached."""
    return np.where(refits.reached(estimates), height_at(solution, estimates.value, estimates.spread), np.nan)


def statistic(solution: Solution, drop: np.ndarray, index: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Scale a drop in `height` of the problems `index` to χ², or to F times its numerator's df."""
    members = (solution.estimates.nobs, solution.df_resid, solution.dispersion, solution.is_small_sample)
    nobs, df_resid, dispersion, small = take(members, index)
    ratio = drop / dispersion
    if solution.options.dispersion == "mle":  # the variance is profiled out too
        ratio = nobs * np.log1p(ratio / nobs)
    return np.where(small, np.expm1(ratio / nobs) * df_resid, ratio)


def _drop(solution: Solution, upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """Return the fall from one `height` to another, or NaN if it rises, as it cannot between nested fits."""
    rounding = 1e-9 * (np.abs(upper) + solution.dispersion)
    return np.where(upper - lower >= -rounding, np.maximum(upper - lower, 0), np.nan)


def _twice_the_difference(
    larger: Solution, smaller: Solution, drop: np.ndarray, index: np.ndarray | slice = slice(None)
) -> np.ndarray:
    family = larger.options.family
    if larger.likelihood is None or not larger.size or (family.has_density and not family.has_dispersion):
        return drop
    if larger.options.penalties:  # which `loglik` leaves out
        return drop / larger.dispersion
    # Each log-likelihood is at its own fit's dispersion, which `drop` leaves out.
    return np.where(np.isnan(drop), np.nan, 2 * (larger.loglik - smaller.loglik[index]))


def _moments(model: Regression, point: Array) -> Array:
    values = model.rows.values()
    y, weights = values["y"], values["weights"] * values.get("trials", 1)
    return concatenated(
        [model.rows.total(rows)[:, None] for rows in (weights, weights * y**2, weights * abs(y))]
    )


def _other_rows(*batches: Batch) -> bool:
    """Return whether two single fits leave out different rows of one table, which their sums may not show."""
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


def nested(larger: Solution, smaller: Solution, index: np.ndarray) -> Ratio:
    """Test each problem of `larger` against the problem `index` of `smaller`."""
    for solution in (larger, smaller):
        refuse_robust(solution, "lr_test")
    if larger.size:
        _require_same_rows(larger, smaller, index)
    ours, theirs = larger.options, smaller.options
    if ours.penalties != theirs.penalties or (ours.penalties and not set(smaller.names) <= set(larger.names)):
        name, value = next(iter((ours.penalties or theirs.penalties).items()))
        raise ValueError(
            f"With {name}={value}, both fits need it, and the smaller has some of the larger's names."
        )
    same = ours.family.loglik is theirs.family.loglik and (larger.likelihood is None) == (
        smaller.likelihood is None
    )
    if same:
        df = larger.n_estimated - take(smaller.n_estimated, index)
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
    if ours.penalties and smaller.names != larger.names:  # both sides need the same penalty
        dropped = ~np.isin(larger.names, smaller.names)
        lower = height(larger, estimate(refits.holding(refits.without_aliased(larger), dropped)))
    drop = _drop(larger, upper, lower)
    test = Test.of(statistic(larger, drop), df, larger.model_df)
    return Ratio(test, _twice_the_difference(larger, smaller, drop, index))


def anova(solution: Solution, terms: Sequence[TermColumns]) -> list[Ratio]:
    """Make type II tests: each term after all others but those that contain it.

    A robust covariance calls for Wald tests, and in a linear model of full rank they are the same.
    """
    estimates = solution.estimates
    plain = estimates.null is None and not (solution.options.bounds or solution.options.fixed)
    exact = (
        solution.is_linear_model and solution.options.dispersion != "mle" and solution.options.cov != "opg"
    )
    if solution.is_robust:
        return [Ratio(wald.of_columns(solution, term.columns, term.relatives), None) for term in terms]
    if exact and plain and not solution.options.penalties:
        return [_without_refits(solution, term) for term in terms]
    task = refits.without_aliased(solution) if solution.options.penalties else solution.data.task
    if not task.batch.objective.is_linear:  # it has no start of its own
        task = refits.again(solution)

    @cache
    def without(columns: tuple[bool, ...]) -> Solution:
        if not any(columns):
            return solution
        held = refits.holding(task, np.array(columns) & ~task.box.held)
        return Solution.refitted(Problem(held, solution.names, solution.options, solution.data.context))

    ratios = []
    for term in terms:
        larger, smaller = without(tuple(term.relatives)), without(tuple(term.relatives | term.columns))
        drop = _drop(solution, height(solution, larger.estimates), height(solution, smaller.estimates))
        df = larger.n_estimated - smaller.n_estimated
        test = Test.of(statistic(solution, drop), df, solution.model_df)
        ratios.append(Ratio(test, _twice_the_difference(larger, smaller, drop)))
    return ratios


def _without_refits(solution: Solution, term: TermColumns) -> Ratio:
    """Test a term of a linear model of full rank, whose Wald statistics are its sums of squares."""
    test = wald.of_columns(solution, term.columns, term.relatives)
    if not isinstance(solution.options.dispersion, str):
        return Ratio(test, test.stat)
    squares = solution.df_resid  # of the residuals, in units of the dispersion
    if term.relatives.any():
        above = wald.of_columns(solution, term.relatives)
        squares = squares + np.where(above.df > 0, above.stat * above.df, 0)
    return Ratio(test, solution.estimates.nobs * np.log1p(test.stat * test.df / squares))
