"""Batched algebra in NumPy, and as it is traced for each kind of device."""

import jax
import numpy as np
import pytest
from helpers import assert_same, design
from numpy.testing import assert_allclose

import jaxlm
from jaxlm.numerics import linalg
from jaxlm.numerics.platforms import tracing_for


@pytest.mark.parametrize("backend", ["numpy", "cpu", "gpu"])
@pytest.mark.parametrize("width", [1, 5, 12, 13, 24, 25])
def test_batched_algebra_agrees_with_numpy(rng, x64, backend, width):
    root, right = rng.normal(size=(9, 40, width)), rng.normal(size=(9, width))
    matrix = root.mT @ root
    given = np.r_[matrix, -matrix[:1]].T, np.r_[right, right[:1]].T  # the last is not definite

    def compute(matrix, right):
        return *linalg.solve(matrix, right), linalg.inverse(matrix), linalg.inverse_root(matrix)[0]

    with np.errstate(invalid="ignore"), tracing_for(backend):
        solution, pivots, inverse, factor = (compute if backend == "numpy" else jax.jit(compute))(*given)
    assert_allclose(solution.T[:9], np.linalg.solve(matrix, right[..., None])[..., 0], rtol=1e-9)
    assert_allclose(pivots.T[:9], np.linalg.cholesky(matrix).diagonal(0, -2, -1) ** 2, rtol=1e-12)
    assert_allclose(inverse.T[:9], np.linalg.inv(matrix), rtol=1e-8)
    assert_allclose((factor.T @ factor.T.mT)[:9], np.linalg.inv(matrix), rtol=1e-8)
    assert np.isnan(inverse[..., 9]).all() and not (pivots[:, 9] > 0).all()


def test_a_wide_batch_in_several_chunks(rng):
    """Wide enough for library routines, whose batches could deadlock when chunks ran side by side."""
    X = design(rng, 100, 30)
    y, weights = rng.normal(size=(600, 100)), rng.uniform(1, 2, (600, 100))
    found, exact = jaxlm.fit_arrays(X, y, weights=weights), jaxlm.closed_form(X, y, weights=weights)
    assert_allclose(found.coef, exact.coef, atol=1e-12)
    assert_allclose(found.se, exact.se, rtol=1e-10)


def test_a_wide_batch_that_needs_damping_equals_its_single_fits(rng):
    X = design(rng, 200, 24)
    Y = X @ rng.normal(size=24) + rng.standard_t(3, (3, 200))
    start = {"sigma": np.array([1e-2, 1, 50]), "df": 3}
    singles = [jaxlm.fit_arrays(X, y, family="student_t") for y in Y]
    assert_same(jaxlm.fit_arrays(X, Y, family="student_t", start=start), singles, rtol=1e-6)
