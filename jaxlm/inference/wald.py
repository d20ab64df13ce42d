"""Tests that need only the estimates and their covariance: linear hypotheses and the delta method."""

from collections.abc import Iterator

import jax
import numpy as np
from jax import Array

from jaxlm.fitting import Estimates
from jaxlm.inference import matrices
from jaxlm.inference.distributions import Test
from jaxlm.inference.refits import reached
from jaxlm.inference.solution import Solution
from jaxlm.numerics.batches import apply, repeated_for, shared, take
from jaxlm.numerics.programs import Program, with_guards
from jaxlm.runtime.compiler import for_each_problem

_ENTRIES = 2**22  # of the Jacobians that are held at once


def _working(estimates: Estimates, contrasts: np.ndarray) -> np.ndarray:
    return contrasts if estimates.transform is None else contrasts @ estimates.transform


def effects(
    estimates: Estimates, cov: np.ndarray, contrasts: np.ndarray, values: np.ndarray | None = None
) -> np.ndarray:
    """Return the departures from `contrasts @ coef = values`, each made independent of those before it.

    The hypothesis is first given an orthonormal basis in working coordinates: the covariance of the
    contrasts themselves can be too ill-conditioned to invert.
    """
    basis, triangle = np.linalg.qr(_working(estimates, contrasts[None]).mT)
    departures = apply(basis.mT, estimates.point)
    if values is not None:
        departures = departures - np.linalg.solve(triangle.mT, values)
    departures = departures * (signs := np.sign(np.diagonal(triangle, axis1=1, axis2=2)))
    basis = basis * signs[:, None, :]
    return apply(matrices.inverse_root(basis.mT @ cov @ basis), departures)


def _test(solution: Solution, squares: np.ndarray, df: np.ndarray | int) -> Test:
    return Test.of(squares / solution.working_cov[1] * solution.test_scale**2, df, solution.test_df)


def errors(solution: Solution, slopes: np.ndarray) -> np.ndarray:
    """Return the standard errors `(problems, q)` of functions with the gradients `(problems, q, p)`."""
    (matrix, scale), estimates = solution.working_cov, solution.estimates
    fixed = ~estimates.counted & np.isfinite(estimates.coef) & reached(estimates)[:, None]
    unknown = ((slopes != 0) & ~(solution.is_interior | fixed)[:, None, :]).any(axis=2)
    lost = solution.lost_directions
    unknown |= (np.abs(slopes @ lost) > matrices.CANCELLED * (np.abs(slopes) @ np.abs(lost))).any(axis=2)
    working = _working(estimates, slopes)
    return np.where(unknown, np.nan, np.sqrt((working @ matrix * working).sum(axis=2) * scale[:, None]))


def linear(
    solution: Solution, contrasts: np.ndarray, values: np.ndarray
) -> tuple[Test, np.ndarray, np.ndarray]:
    """Return the joint test, and each contrast's estimate and error."""
    estimates, se = solution.estimates, errors(solution, contrasts[None])
    squares = (effects(estimates, solution.working_cov[0], contrasts, values) ** 2).sum(axis=1)
    estimate = np.where(contrasts != 0, contrasts * estimates.coef[:, None, :], 0).sum(axis=2)
    return _test(solution, np.where(np.isnan(se).any(axis=1), np.nan, squares), len(contrasts)), estimate, se


def patterns(mask: np.ndarray) -> Iterator[tuple[np.ndarray | slice, np.ndarray]]:
    """Yield the problems that have each distinct row of `mask`, and that row."""
    if (mask == mask[0]).all():
        yield slice(None), mask[0]
        return
    distinct, which = np.unique(mask, axis=0, return_inverse=True)
    order = np.argsort(which.ravel(), kind="stable")
    yield from zip(np.split(order, np.cumsum(np.bincount(which.ravel()))[:-1]), distinct, strict=True)


def selectors(tested: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """Return the contrasts that set these coefficients to 0, with the `tested` ones last."""
    return np.eye(len(tested))[np.r_[np.flatnonzero(absent), np.flatnonzero(tested)]]


def of_columns(solution: Solution, tested: np.ndarray, absent: np.ndarray | bool = False) -> Test:
    """Test that the `tested` coefficients are 0, given that the `absent` are.

    Both are masks `(p,)` or `(problems, p)`. Aliased and fixed coefficients do not count.
    """
    estimates, squares = solution.estimates, np.full(solution.size, np.nan)
    tested, absent = np.broadcast_arrays(tested & estimates.counted, absent & estimates.counted)
    for index, pattern in patterns(np.concatenate([tested, absent], axis=1)):
        own, before = np.split(pattern, 2)
        if own.any():
            departures = effects(*take((estimates, solution.working_cov[0]), index), selectors(own, before))
            squares[index] = (departures[:, before.sum() :] ** 2).sum(axis=1)
    # A coefficient that is NaN only for want of a baseline still has its place in a joint test.
    lost = (tested & (estimates.at_bound | np.isinf(estimates.coef))).any(axis=1) | ~reached(estimates)
    lost |= ((tested | absent) & solution.lost).any(axis=1)
    if estimates.unbounded is not None:
        lost |= (tested & estimates.unbounded.any(axis=2)).any(axis=1)
    return _test(solution, np.where(lost, np.nan, squares), tested.sum(axis=1))


def overall(solution: Solution) -> Test:
    """Test that all of a linear model's coefficients are 0, the intercept aside."""
    return of_columns(solution, ~solution.intercept)


def _linearized(program: Program, coef: Array) -> tuple[Array, Array]:
    def flat(one: Array) -> tuple[Array, Array]:
        return (program(one).ravel(),) * 2

    return jax.jacfwd(flat, has_aux=True)(coef)


def linearized(program: Program, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a function's values `(problems, q)` and gradients `(problems, q, p)` at `coef`."""
    width = coef.shape[1]
    # A function such as an average marginal effect works on all the rows that it has captured.
    entries = width * max([program.shapes.size, *(np.size(array) for array in program.captured)])
    rows = coef if len(coef) else np.zeros((1, width))  # the results of an empty batch have shapes too
    step = max(1, _ENTRIES // entries)
    runs = np.split(rows, range(step, len(rows), step))
    parts = [
        [repeated_for(a, len(run)) for a in for_each_problem(_linearized, shared(program), run)]
        for run in runs
    ]
    slopes, values = (np.concatenate(arrays)[: len(coef)] for arrays in zip(*parts, strict=True))
    return values, slopes


def linearized_safely(program: Program, coef: np.ndarray) -> tuple[Program, np.ndarray, np.ndarray]:
    """Return the program, with guards if its gradients need them, and then what `linearized` does."""
    values, slopes = linearized(program, coef)
    if (np.isfinite(values) & ~np.isfinite(slopes).all(axis=-1)).any():
        return with_guards(program), *linearized(with_guards(program), coef)
    return program, values, slopes


def delta(solution: Solution, program: Program) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and standard error of a function of the vector of coefficients."""
    coef = solution.estimates.coef
    program, values, slopes = linearized_safely(program, coef)
    if (infinite := np.isinf(coef)).any():  # a slope of 0 there does not show that the function ignores it
        nearer = linearized(program, np.where(infinite, np.sign(coef), coef))[1]
        slopes = np.where(infinite[:, None] & (slopes == 0), nearer, slopes)
    shape = (len(values), *program.shapes.shape)
    return values.reshape(shape), errors(solution, slopes).reshape(shape)
