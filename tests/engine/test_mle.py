"""`mle`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import design, draw, glm, maximize, troubled
from jax.scipy.stats import norm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxlm


def normal(params, y):
    return norm.logpdf((y - params["mu"]) / params["sigma"]) - jnp.log(params["sigma"])


START = {"sigma": 1.0, "mu": 0.0}


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-6, 0), (1e6, 0), (1, 1e4)])
def test_a_normal_sample_from_a_far_start(rng, unit, origin):
    y = rng.normal(3, 2, 50) * unit + origin
    fit = jaxlm.mle(normal, START, y)
    assert (fit.names, fit.nobs) == (["sigma", "mu"], 50)
    assert_allclose([fit.params["sigma"], fit.params["mu"]], [y.std(), y.mean()], rtol=1e-9)
    assert_allclose(fit.se, y.std() / np.sqrt([100, 50]), rtol=1e-7)
    assert_allclose(fit.loglik, stats.norm.logpdf(y, y.mean(), y.std()).sum())


def test_batch_axes_of_data_and_start(rng):
    Y = rng.normal(3, 2, (50, 6))
    start = {"sigma": np.arange(1.0, 7), "mu": 0.0}
    fit = jaxlm.mle(normal, start, Y, in_axes=1, start_axes={"sigma": 0, "mu": None})
    assert_allclose(fit.coef, np.c_[Y.std(axis=0), Y.mean(axis=0)], rtol=1e-9)


def test_fixed_and_bounded_for_each_problem(rng):
    Y, mus = rng.normal(3, 2, (6, 50)), np.linspace(-2, 2, 6)
    expected = np.c_[np.sqrt(((Y.T - mus) ** 2).mean(axis=0)), mus]
    assert_allclose(jaxlm.mle(normal, START, Y, in_axes=0, fixed={"mu": mus}).coef, expected, rtol=1e-9)
    with pytest.warns(jaxlm.FitWarning, match="6 ended as boundary"):
        fit = jaxlm.mle(normal, START, Y, in_axes=0, bounds={"mu": (None, mus), "sigma": (0, None)})
    assert_allclose(fit.coef, expected, rtol=1e-9)


def test_nested_parameters_shared_data_and_a_scalar_total(rng):
    @jax.jit
    def total(params, data):
        eta = params["a"] + data["X"] @ params["slopes"][0] + params["slopes"][1] * data["z"]
        return jnp.sum(data["y"] * eta - jnp.exp(eta))

    X = design(rng, p=5)
    Y, start = draw(rng, "poisson", X, (3,)), {"a": 0.0, "slopes": (np.zeros(3), 0.0)}
    data, axes = {"X": X[:, 1:4], "z": X[:, 4], "y": Y}, {"X": None, "z": None, "y": 0}
    fit, expected = jaxlm.mle(total, start, data, in_axes=axes), [glm(X, y, "poisson") for y in Y]
    assert_allclose([fit.coef, fit.se], [[e.params for e in expected], [e.bse for e in expected]], rtol=1e-7)
    assert_array_equal(fit.params["slopes"][0], fit.coef[:, 1:4])


def test_a_mixture_converges_except_from_its_symmetric_saddle(rng):
    y = np.r_[rng.normal(-2, 1, 40), rng.normal(2, 1, 40)]
    starts = np.array([[-1, 1], [-9, 0.5], [0.1, 0.11], [y.mean(), y.mean()]])
    with troubled():
        fit = jaxlm.mle(lambda mu, y: jnp.logaddexp(*norm.logpdf(y, mu[:, None])), starts, y, start_axes=0)
    best, _ = maximize(lambda mu: np.logaddexp(*stats.norm.logpdf(y, mu[:, None])), [-1, 1])
    assert fit.converged[:3].all() and fit.status[3] in ("converged", "not_identified")
    assert_allclose(np.sort(fit.coef[fit.converged]) - best, 0, atol=1e-6)


@pytest.mark.parametrize(
    ("loglik", "start", "statuses"),
    [
        (lambda p, y: -((y - p[0] - p[1]) ** 2), [0.0, 0.0], {"not_identified"}),
        (lambda p, y: -((y - p[0] * p[1]) ** 2), [1.0, 0.3], {"not_identified"}),
        (lambda p, y: -((y - p[0]) ** 2), [0.0, 0.0], {"not_identified"}),
        (lambda p, y: p[0] ** 2 - p[1] ** 2, [0.0, 1.0], {"not_identified", "not_converged"}),
        (lambda p, y: p[0] - p[1] ** 2, [0.0, 1.0], {"not_converged"}),
        (lambda p, y: jnp.log(p[0]) - p[1] ** 2, [-1.0, 1.0], {"not_converged"}),
        (
            lambda p, y: -jnp.logaddexp(0, -p[0] - p[1] * (y - 2)),
            [0.0, 0.0],
            {"not_converged", "no_finite_mle"},
        ),
        (lambda p, y: -jnp.exp(p[0]) - (y - p[1]) ** 2, [0.0, 0.0], {"not_converged", "no_finite_mle"}),
    ],
    ids=["sum", "product", "unused", "saddle", "unbounded", "no finite start", "separated", "fading"],
)
def test_what_has_no_single_maximum_says_so(loglik, start, statuses):
    with pytest.warns(jaxlm.FitWarning):
        assert jaxlm.mle(loglik, np.array(start), np.array([1.0, 2, 4])).status in statuses


def test_a_banana_valley():
    fit = jaxlm.mle(
        lambda p, _: -((1 - p[0]) ** 2) - 100 * (p[1] - p[0] ** 2) ** 2, np.array([-1.2, 1]), None
    )
    assert_allclose(fit.coef, [1, 1], rtol=1e-9)
    assert_allclose(fit.cov, np.linalg.inv([[802, -400], [-400, 200]]), rtol=1e-7)


def test_axes_may_be_a_list_as_in_vmap(rng):
    Y = rng.normal(3, 2, (6, 50))
    fit = jaxlm.mle(
        lambda params, data: normal(params, data[0] - data[1]), START, (Y, 1.0), in_axes=[0, None]
    )
    assert_allclose(fit.params["mu"], Y.mean(axis=1) - 1)
