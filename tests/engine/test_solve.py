"""`solve` under `jit`, `vmap` and `grad`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import design, draw, glm
from numpy.testing import assert_allclose, assert_array_equal

import jaxlm
from jaxlm import Status


def jit(function):
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-4), (np.float64, 1e-8)])
def test_a_vmapped_batch_with_gaps_and_failures(rng, dtype, rtol):
    X = design(rng)
    X[:, 2] = np.arange(60) < 9
    Y = draw(rng, "poisson", X, (6,)) + 1
    Y[1, 20:30], Y[2, :9], Y[3, 0], Y[4, 0], Y[5] = np.nan, 0, -1, np.inf, np.nan
    with jax.enable_x64(dtype == np.float64):
        each = jax.vmap(lambda X, y: jaxlm.solve(X, y, family="poisson"), (None, 0))
        found = jax.device_get(jit(each)(X.astype(dtype), Y.astype(dtype)))
    assert found.coef.dtype == found.cov.dtype == found.loglik.dtype == dtype
    names = [str(Status(code)) for code in found.status]
    assert names[:5] == ["converged", "converged", "not_converged", "invalid_data", "invalid_data"]
    assert names[5] in ("not_identified", "not_converged")
    for i in (0, 1):
        expected = glm(X, Y[i], "poisson", missing="drop")
        assert_allclose([*found.coef[i], found.loglik[i]], [*expected.params, expected.llf], rtol=rtol)
        assert_allclose(found.cov[i], expected.cov_params(), rtol=rtol)


def test_float32_stays_float32_beside_float64_and_copes_with_years(rng, x64):
    X = np.c_[np.ones(60), np.arange(1960, 2020)].astype(np.float32)
    y = rng.normal(0.1 * X[:, 1] - 190).astype(np.float32)
    found, exact = jaxlm.solve(X, y, family="gaussian"), jaxlm.closed_form(X, y)
    assert (found.coef.dtype, int(found.status)) == (np.float32, Status.CONVERGED)
    assert_allclose(found.coef, exact.coef, rtol=1e-3)
    assert_allclose(found.cov, exact.cov, rtol=1e-3)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "negative_binomial"])
def test_gradients_match_finite_differences_of_refits(rng, x64, family):
    X = design(rng)
    y, w = draw(rng, family, X) + 0.01, rng.uniform(0.5, 2, 60)
    y[0], X[1, 1] = np.nan, np.nan
    inputs = (X, y, w, rng.normal(size=60) / 5)

    def score(entry, X, y, w, offset):
        found = entry(X, y, family=family, weights=w, offset=offset)
        return found.coef[1] - 2 * found.coef[-1] + 30 * found.cov[0, 1] + found.loglik / 10

    gradients = jit(jax.grad(lambda inputs: score(jaxlm.solve, *inputs)))(inputs)
    for k, gradient in enumerate(map(np.asarray, gradients)):
        step = 1e-5 * rng.normal(size=gradient.shape)
        up, down = (
            score(jaxlm.fit_arrays, *inputs[:k], inputs[k] + s, *inputs[k + 1 :]) for s in (step, -step)
        )
        assert_allclose(np.sum(gradient * step), (up - down) / 2, rtol=1e-5)
        assert not gradient[:2].any()


def test_only_a_failed_problem_has_nan_gradients(rng):
    X = design(rng)
    Y = draw(rng, "poisson", X, (3,))
    Y[1], Y[2, 0] = 0, -1
    gradient = np.asarray(jit(jax.grad(lambda Y: jaxlm.solve(X, Y, family="poisson").coef[:, 1].sum()))(Y))
    expected = glm(X, Y[0], "poisson").cov_params()[1] @ X.T
    assert_allclose(gradient[0], expected, atol=1e-5)
    assert np.isnan(gradient[1:]).any(axis=1).all()


def test_traced_values_of_fixed_and_bounds(rng, x64):
    X = design(rng)
    y = X @ [1, 2, 3] + rng.normal(size=60)

    def coef(at):
        found = jaxlm.solve(X, y, family="gaussian", fixed={"x1": at[0]}, bounds={"x2": (None, at[1])})
        return found.coef, found

    jacobian, found = jit(jax.jacfwd(coef, has_aux=True))(jnp.array([0.5, 1.0]))
    assert_array_equal(found.status, Status.BOUNDARY)
    assert_allclose(found.coef, [np.mean(y - X[:, 1:] @ [0.5, 1]), 0.5, 1])
    assert_allclose(jacobian, [-X[:, 1:].mean(axis=0), [1, 0], [0, 1]], atol=1e-12)


def test_collinear_columns_are_not_identified(rng):
    X = design(rng, batch=(50,))
    X[..., 2] = 0.1 * X[..., 0] + 0.7 * X[..., 1]
    found = jaxlm.solve(X, rng.normal(size=60), family="gaussian")
    assert_array_equal(found.status, Status.NOT_IDENTIFIED)
