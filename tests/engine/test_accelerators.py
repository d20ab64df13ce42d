"""Inputs that stay on their device. Without an accelerator, its code paths are made to run on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same, design, draw, troubled
from numpy.testing import assert_allclose

import jaxlm
from jaxlm.inputs import arrays
from jaxlm.numerics import linalg


@pytest.fixture
def on_device(monkeypatch):
    def keep(*given):
        if jax.default_backend() == "cpu":
            convert = arrays.as_numbers
            monkeypatch.setattr(
                arrays, "as_numbers", lambda a, what: a if isinstance(a, jax.Array) else convert(a, what)
            )
        with jax.enable_x64(True):
            return [jnp.asarray(array) for array in given]

    return keep


@pytest.mark.parametrize("layout", ["shared", "stacked", "tall"])
def test_device_arrays_give_the_same_fit(rng, cpu_sizes, on_device, layout):
    cpu_sizes(block=2**12)
    X = design(rng, 5000 if layout == "tall" else 50, batch=(20,) * (layout == "stacked"))
    X[..., 1] = np.arange(X.shape[-2]) < 5
    X[..., 2] += 1e6 * (layout == "shared")
    y = draw(rng, "poisson", X % 1, (20,) * (layout == "shared")).astype(np.float32)
    y[..., 7] = np.nan
    y.reshape(-1, y.shape[-1])[0, :5] = 0
    with troubled():
        expected = jaxlm.fit_arrays(X, y, family="poisson")
        found = jaxlm.fit_arrays(*on_device(X, y), family="poisson")
    assert_same(found, expected)
    assert_allclose(found.fitted, expected.fitted, rtol=1e-7)
    assert isinstance(found.coef, np.ndarray)


def test_narrow_counts_on_a_device_are_checked(rng, on_device):
    X = design(rng, 50)
    y = draw(rng, "poisson", X, (20,)).astype(np.int8)
    expected = jaxlm.fit_arrays(X, y, family="poisson")
    assert_same(jaxlm.fit_arrays(*on_device(X, y), family="poisson"), expected)
    y[3, 9] = -1
    with pytest.raises(ValueError, match="row 9 of problem 3"):
        jaxlm.fit_arrays(*on_device(X, y), family="poisson")


@pytest.mark.parametrize("backend", ["numpy", "cpu", "gpu"])
@pytest.mark.parametrize("width", [1, 5, 12, 13, 24, 25])
def test_batched_algebra_agrees_with_numpy(rng, monkeypatch, x64, backend, width):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    root, right = rng.normal(size=(9, 40, width)), rng.normal(size=(9, width))
    matrix = root.mT @ root
    given = np.r_[matrix, -matrix[:1]].T, np.r_[right, right[:1]].T  # the last is not definite

    def compute(matrix, right):
        return *linalg.solve(matrix, right), linalg.inverse(matrix), linalg.inverse_root(matrix)[0]

    with np.errstate(invalid="ignore"):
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


def test_a_batch_by_the_algebra_of_a_gpu(rng, monkeypatch, x64):
    X = design(rng, 37)
    Y = draw(rng, "poisson", X, (5,))
    expected = jaxlm.fit_arrays(X, Y, family="poisson")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    jax.clear_caches()
    found = jaxlm.solve(X, Y, family="poisson")
    jax.clear_caches()
    assert_allclose(found.coef, expected.coef, rtol=1e-9)
    assert_allclose(found.cov, expected.cov, rtol=1e-8)


def test_a_wide_batch_that_needs_damping_equals_its_single_fits(rng):
    X = design(rng, 200, 24)
    Y = X @ rng.normal(size=24) + rng.standard_t(3, (3, 200))
    start = {"sigma": np.array([1e-2, 1, 50]), "df": 3}
    singles = [jaxlm.fit_arrays(X, y, family="student_t") for y in Y]
    assert_same(jaxlm.fit_arrays(X, Y, family="student_t", start=start), singles, rtol=1e-6)
