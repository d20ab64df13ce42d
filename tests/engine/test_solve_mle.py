"""`solve_mle` under JAX's transformations, against the closed forms of a normal sample."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose

import jaxlm

Y = np.random.default_rng(0).normal(1, 2, (3, 25))
START = {"sd": 1.0, "mu": 0.0}


def normal(params, y):
    return norm.logpdf(y, params["mu"], params["sd"])


@jax.enable_x64()
def test_a_batch_under_jit_and_vmap_fails_only_where_its_data_does():
    y = np.concatenate([Y, np.full((1, 25), np.nan)])
    result = jax.jit(jax.vmap(lambda y: jaxlm.solve_mle(normal, START, y)))(y)
    assert result.status.tolist() == [jaxlm.Status.CONVERGED] * 3 + [jaxlm.Status.NOT_CONVERGED]
    assert_allclose(result.params["mu"][:3], Y.mean(axis=1))
    assert_allclose(result.cov, y.var(axis=1)[:, None, None] * np.diag([1 / 50, 1 / 25]), atol=1e-12)
    assert_allclose(result.loglik, -12.5 * (np.log(2 * np.pi * y.var(axis=1)) + 1))


@jax.enable_x64()
def test_derivatives_reach_the_data_a_fixed_value_and_what_the_function_reads():
    def solved(y, prior, sd):
        def loglik(params, data):
            return normal(params, data["y"][data["order"]]), -prior * params["mu"] ** 2 / 2

        result = jaxlm.solve_mle(loglik, START, {"y": y, "order": np.arange(25)}, fixed={"sd": sd})
        return jnp.stack([result.params["mu"], result.cov[1, 1], result.loglik])

    def exact(y, prior, sd):
        variance = 1 / (25 / sd**2 + prior)
        mu = variance * y.sum() / sd**2
        return jnp.stack([mu, variance, norm.logpdf(y, mu, sd).sum() - prior * mu**2 / 2])

    ours, theirs = (jax.jit(jax.jacrev(f, (0, 1, 2)))(Y[0], 3.0, 2.0) for f in (solved, exact))
    for one, other in zip(ours, theirs, strict=True):
        assert_allclose(one, other, atol=1e-10)


def test_it_works_in_float32_with_an_array_and_a_bound():
    result = jaxlm.solve_mle(
        lambda mu, y: -((y - mu[:, None]) ** 2) / 2, np.zeros(3), Y, bounds={"params": (None, 1.0)}
    )
    assert result.params.dtype == np.float32 and result.status == jaxlm.Status.BOUNDARY
    assert_allclose(result.params, Y.mean(axis=1).clip(max=1), rtol=1e-5)


@pytest.mark.parametrize("option", [{"links": {"sd": "log"}}, {"by": Y[0]}, {"fixed": {"sd": [1, 2]}}])
def test_what_is_not_built_is_refused(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        jaxlm.solve_mle(normal, START, Y[0], **option)
