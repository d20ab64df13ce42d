"""`fixed`, `bounds` and `start` in the regression entry points, with a value for each problem."""

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import assert_same, design, draw, glm, maximize, troubled
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxlm


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("entry", ["fit", "fit_arrays", "screen"])
def test_a_fixed_coefficient_is_an_offset(rng, family, entry):
    X, values = design(rng), np.linspace(-1, 1, 6)
    y, options = draw(rng, family, X), {"family": family, "fixed": {"x1": values}}
    fit = {
        "fit": lambda: jaxlm.fit("y ~ x1 + x2", {"y": y, "x1": X[:, 1], "x2": X[:, 2]}, **options),
        "fit_arrays": lambda: jaxlm.fit_arrays(X, y, **options),
        "screen": lambda: jaxlm.screen(X[:, :2], y, np.tile(X[:, 2], (6, 1)), **options),
    }[entry]()
    expected = [glm(X[:, ::2], y, family, offset=value * X[:, 1]) for value in values]
    assert_array_equal(fit.coef[:, 1], values)
    assert_allclose(fit.coef[:, ::2], [one.params for one in expected], rtol=1e-8)
    assert_allclose(fit.se[:, ::2], [one.bse for one in expected], rtol=1e-7)
    assert fit.converged.all() and (fit.df_resid == 58).all()


def test_a_known_theta_for_each_problem(rng):
    X, thetas = design(rng), np.geomspace(0.3, 1e3, 6)
    Y = draw(rng, "negative_binomial", X, (6,))
    fit = jaxlm.fit_arrays(X, Y, family="negative_binomial", fixed={"theta": thetas})
    for coef, y, theta in zip(fit.coef, Y, thetas, strict=True):
        expected = sm.GLM(y, X, sm.families.NegativeBinomial(alpha=1 / theta)).fit(tol=1e-14)
        assert_allclose(coef, [*expected.params, np.log(theta)], atol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_bounds_agree_with_a_constrained_optimizer(rng, family):
    X, highs = design(rng), np.array([-1, -0.3, 0, 0.05, 2, np.inf])
    X[:, 2] += 3 * X[:, 1] + 20
    Y = draw(rng, family, np.c_[X[:, :2], X[:, 2] * 0], (6,))
    with pytest.warns(jaxlm.FitWarning, match="boundary"):
        fit = jaxlm.fit_arrays(X, Y, family=family, bounds={"x1": (None, highs), "x2": (0, 0.1)})
    for one, y, high in zip(fit, Y, highs, strict=True):
        row = stats.norm.logpdf if family == "gaussian" else lambda y, eta: y * eta - np.exp(eta)
        limits = [(None, None), (None, high), (0, 0.1)]
        coef, _ = maximize(lambda at, y=y, row=row: row(y, X @ at) / 60, [0, -1, 0], bounds=limits)
        active = [False, np.isclose(coef[1], high), np.isclose(coef[2], [0, 0.1]).any()]
        assert_allclose(one.coef, coef, atol=1e-4)
        assert_array_equal(one.at_bound, active)
        assert one.status == ("boundary" if any(active) else "converged")


def test_a_bound_stops_a_separated_coefficient_only_on_its_own_side():
    X, y = np.c_[np.ones(6), [0, 0, 0, 1, 1, 1]], [1, 2, 6, 0, 0, 0]
    with troubled():
        stopped = jaxlm.fit_arrays(X, y, family="poisson", bounds={"x1": (-20, None)})
        free = jaxlm.fit_arrays(X, y, family="poisson", bounds={"x1": (None, 0)})
    assert (stopped.status, free.status) == ("boundary", "no_finite_mle")
    assert_allclose([stopped.coef, free.coef], [[np.log(3), -20], [np.log(3), -np.inf]])


def test_a_further_parameter_is_bounded_on_its_natural_scale(rng):
    X = design(rng)
    with pytest.warns(jaxlm.FitWarning, match="boundary"):
        fit = jaxlm.fit_arrays(
            X, rng.binomial(4, 0.5, 60), family="negative_binomial", bounds={"theta": (0, 50)}
        )
    assert_allclose(np.exp(fit.coef[3]), 50)


@pytest.mark.parametrize(
    "start", [{"x0": [-30, -5, 0, 1, 8, 30]}, {"x0": 0, "x1": np.linspace(-8, 8, 6), "x2": 3}]
)
def test_the_start_does_not_change_the_maximum(rng, start):
    X = design(rng)
    y = draw(rng, "poisson", X)
    assert_same(
        jaxlm.fit_arrays(X, y, family="poisson", start=start), [jaxlm.fit_arrays(X, y, family="poisson")] * 6
    )


def test_with_everything_fixed_the_likelihood_is_evaluated(rng):
    X = design(rng)
    y = draw(rng, "poisson", X)
    fit = jaxlm.fit_arrays(X, y, family="poisson", fixed={"x0": 0.5, "x1": 0, "x2": -1})
    assert fit.converged
    assert_allclose(fit.loglik, stats.poisson.logpmf(y, np.exp(0.5 - X[:, 2])).sum())


def test_on_a_bound_the_others_are_tested_as_if_it_were_fixed(rng):
    X = design(rng)
    y = X[:, 1] + rng.normal(size=60)
    with pytest.warns(jaxlm.FitWarning, match="boundary"):
        fit = jaxlm.fit_arrays(X, y, bounds={"x1": (None, 0.25)})
    exact = jaxlm.closed_form(X[:, [0, 2]], y - 0.25 * X[:, 1])
    assert_allclose(fit.se[[0, 2]], exact.se, rtol=1e-10)
    assert fit.df_resid == 58
