"""Problems with several maxima, or with one on an edge or at infinity. SciPy searches from many starts."""

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same, design, draw, glm, maximize, troubled
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import jaxlm
from jaxlm.fitting import restarts

pytestmark = pytest.mark.filterwarnings("ignore::jaxlm.FitWarning")


def highest(loglik, starts, **options):
    return np.nanmax([maximize(loglik, start, **options)[1] for start in starts])


def small(seed, rows=10):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(rows), rng.normal(size=rows), np.arange(rows) % 2]
    return rng, X, np.exp(X @ rng.normal(size=3))


def test_an_inverse_gaussian_gets_the_least_deviance():
    problems = [small(seed) for seed in range(150)]
    X, Y = np.array([X for _, X, _ in problems]), np.array([rng.wald(mean, 0.5) for rng, _, mean in problems])
    plain, best = (
        jaxlm.fit_arrays(X, Y, family="inverse_gaussian", link="log", restarts=n) for n in (0, None)
    )
    assert (best.deviance <= plain.deviance * (1 + 1e-9)).all()
    improved = np.flatnonzero(best.deviance < plain.deviance - 1e-3)
    assert improved.size
    for i in improved[:3]:
        starts = np.random.default_rng(0).normal(0, 2, (20, 3))
        least = -highest(lambda b, i=i: -((Y[i] * np.exp(-X[i] @ b) - 1) ** 2) / Y[i], starts)
        assert best.deviance[i] <= least + 1e-6
        assert_same(jaxlm.fit_arrays(X[i], Y[i], family="inverse_gaussian", link="log"), best[int(i)])


def test_overdispersion_is_found_beside_a_lesser_maximum_without_any():
    X, y = np.c_[np.ones(12), np.arange(12) < 3], np.r_[1000, 1010, 990, 0, 0, 30, 1, 0, 12, 0, 0, 5]

    def loglik(at):
        theta = np.exp(at[2])
        return stats.nbinom.logpmf(y, theta, theta / (theta + np.exp(X @ at[:2])))

    fit = jaxlm.fit_arrays(X, y, family="negative_binomial", start=None)
    assert fit.converged
    assert_allclose(fit.loglik, highest(loglik, [[1.5, 5, 0], [1.5, 5, 5]]), atol=1e-5)


def test_students_t_keeps_out_of_its_spikes():
    X = np.array([small(seed)[1] for seed in range(100)])
    Y = np.random.default_rng(0).uniform(-1, 1, (100, 10))
    plain, best = (jaxlm.fit_arrays(X, Y, family="student_t", restarts=n) for n in (0, None))
    saved = np.flatnonzero(
        np.isin(plain.status, ["not_converged", "not_identified"]) & (best.status == "boundary")
    )
    assert saved.size
    for i in saved:
        assert_allclose(best.coef[i, :3], np.linalg.lstsq(X[i], Y[i])[0], atol=1e-8)


def test_large_clean_problems_and_given_starts_are_fitted_once(rng, monkeypatch):
    monkeypatch.setattr(restarts, "_candidates", None)
    X = design(rng, 500)
    assert jaxlm.fit_arrays(X, X[:, 1] + rng.standard_t(3, (5, 500)), family="student_t").converged.all()
    assert jaxlm.fit_arrays(X[:20], draw(rng, "poisson", X[:20]), family="poisson").converged
    assert jaxlm.fit_arrays(
        X[:20], draw(rng, "gamma", X[:20]), family="inverse_gaussian", link="log", start={"x0": 1}
    ).converged


def test_restarts_find_each_problems_best_maximum(rng):
    samples, grid = rng.standard_cauchy((30, 4)) * 3, np.linspace(-60, 60, 24_001)

    def loglik(params, y):
        return -jnp.log1p((y - params["centre"]) ** 2)

    def fit(y, **options):
        return jaxlm.mle(loglik, {"centre": 0.0}, y, bounds={"centre": (-60, 60)}, **options)

    top = -np.log1p((samples[:, None] - grid[:, None]) ** 2).sum(axis=2).min(axis=1)
    best = fit(samples, in_axes=0, restarts=200)
    assert (fit(samples, in_axes=0, restarts=0).loglik < top - 0.01).any()
    assert_allclose(best.loglik, top, atol=1e-4)
    assert_same(fit(samples[7], restarts=200), best[7])


@pytest.mark.parametrize("count", [-1, 2.5, True, 10**6])
def test_restarts_must_be_a_count(count):
    with pytest.raises(ValueError, match="restarts must be an integer from 0 to 10,000"):
        jaxlm.fit_arrays(np.ones((3, 1)), np.arange(3), restarts=count)


def test_a_faint_peak_leaves_the_bound_that_a_first_step_reached(rng):
    x = np.linspace(-5, 5, 41)
    Y = 1.5 * np.exp(-((x - 2) ** 2) / 2) + rng.normal(0, 0.3, (10, 41))
    fits = jaxlm.fit_curve(
        lambda x, height, centre: height * jnp.exp(-((x - centre) ** 2) / 2),
        x,
        Y,
        {"height": 0.1, "centre": -1.5},
        bounds={"height": (0, None), "centre": (-5, 5)},
    )
    for y, coef in zip(Y, fits.coef, strict=True):
        expected = optimize.curve_fit(
            lambda x, a, c: a * np.exp(-((x - c) ** 2) / 2), x, y, [1.5, 2], xtol=1e-12
        )
        assert_allclose(coef, expected[0], rtol=1e-4)


def test_a_poisson_curve_ends_where_its_mean_touches_zero():
    x, y = np.arange(12.0), np.array([0, 0, 0, 1, 0, 3, 2, 5, 4, 8, 7, 9])
    fit = jaxlm.fit_curve(lambda x, a, b: a + b * x, x, y, {"a": 1, "b": 1}, family="poisson")
    assert fit.status == "boundary" and np.isnan(fit.se).all()
    assert_allclose(fit.coef, [0, y.sum() / x.sum()], atol=1e-7)
    assert_allclose(fit.loglik, stats.poisson.logpmf(y, x * y.sum() / x.sum()).sum(), atol=1e-7)


@pytest.mark.parametrize("options", [{"family": "negative_binomial"}, {"family": "tweedie", "power": 1.2}])
def test_other_families_end_on_the_edge_of_the_identity_link(options):
    X, y = np.c_[np.ones(10), np.arange(10) < 5], np.array([0, 1, 0, 14, 0, 0, 0, 0, 0, 0])
    fit = jaxlm.fit_arrays(X, y, link="identity", **options)
    assert fit.status == "boundary"
    assert_allclose(fit.coef[:2], [0, 3], atol=1e-6)


def test_a_parameter_at_infinity_costs_the_others_nothing(rng):
    X = np.c_[design(rng, 80, 2), np.arange(80) < 6]
    y = draw(rng, "poisson", X) * (1 - X[:, 2])
    fit = jaxlm.mle(lambda b, d: d[1] * (d[0] @ b) - jnp.exp(d[0] @ b), np.zeros(3), (X, y))
    expected = glm(X[6:, :2], y[6:], "poisson")
    assert fit.status == "no_finite_mle" and fit.coef[2] == -np.inf
    assert_allclose(fit.coef[:2], expected.params, rtol=1e-8)
    assert_allclose(fit.se, [*expected.bse, np.nan], rtol=1e-7)
    assert "no finite maximum in params[2] (goes to -inf)" in " ".join(str(fit).split())


def test_parameters_that_run_together_leave_the_others_their_full_errors(rng):
    x = np.linspace(0, 1, 30)
    y = 1 + 2 * x + 0.5 * x**2 + rng.normal(0, 0.05, 30)  # which bends the other way
    start = {"base": 1.0, "top": 5.0, "half": 2.0}
    fit = jaxlm.fit_curve(lambda x, base, top, half: base + top * x / (half + x), x, y, start, dispersion=1)
    line = glm(np.c_[np.ones(30), x], y, "gaussian")
    assert fit.status == "no_finite_mle" and (fit.coef[1:] == np.inf).all()
    assert_allclose([fit.coef[0], fit.se[0]], [line.params[0], line.bse[0] / np.sqrt(line.scale)], rtol=1e-4)


def test_a_level_ridge_is_not_taken_for_infinity(rng):
    fit = jaxlm.mle(lambda b, y: -((y - b[0] - b[1]) ** 2), np.zeros(2), rng.normal(50, 1, 20))
    assert fit.status == "not_identified"


def test_a_width_keeps_the_sign_of_its_start(rng):
    y = rng.normal(0, 0.2, (40, 30))
    fits = jaxlm.mle(
        lambda p, y: -jnp.log(p["sd"] ** 2) / 2 - (y / p["sd"]) ** 2 / 2,
        {"sd": np.geomspace(0.5, 50, 40)},
        y,
        in_axes=0,
        start_axes=0,
    )
    assert_allclose(fits.coef[:, 0], np.sqrt((y**2).mean(axis=1)), rtol=1e-8)


def test_a_probit_reaches_a_maximum_between_two_far_tails():
    x = np.array([0.30, 0.31, 0.32, 0.33, 0.5, 0.12, 0.55])
    X, y = np.c_[np.ones(7), x, np.arange(7) >= 5], np.array([1, 0, 1, 0, 0, 1, 0])
    with troubled():
        fit = jaxlm.fit_arrays(X, y, family="binomial", link="probit")
    sides = 2 * y[:5] - 1
    expected, value = maximize(lambda b: special.log_ndtr(sides * (X[:5, :2] @ b)), [0, 0])
    assert fit.converged and fit.se[2] > 1e4
    assert_allclose(fit.coef[:2], expected, rtol=1e-4)
    assert_allclose(fit.loglik, value, atol=1e-9)


def test_predictions_and_functions_of_a_runaway_are_at_its_limit(rng):
    x = np.repeat(np.arange(5.0), 4)
    y = np.where(x == 0, 10, 2 - 0.2 * (x == 1)) + rng.normal(0, 0.05, 20)
    for rate in 1.0, 30.0:
        start = {"a": 8.0, "b": 2.0, "k": rate}
        fit = jaxlm.fit_curve(lambda x, a, b, k: b + a * jnp.exp(-k * x), x, y, start)
        assert fit.status == "no_finite_mle" and fit.params["k"] == np.inf
        assert_allclose(fit.predict(np.array([0, 0.001, 1])), [y[:4].mean(), *[y[4:].mean()] * 2])
        assert np.isnan(fit.derived(lambda params: jnp.log(2) / params["k"]).se)


def test_complete_separation_in_a_likelihood_of_ones_own():
    x, sides = np.arange(6.0), np.array([-1, -1, -1, 1, 1, 1])
    fit = jaxlm.mle(lambda b, d: -jnp.logaddexp(0, -d[1] * (b[0] + b[1] * d[0])), np.zeros(2), (x, sides))
    assert fit.status == "no_finite_mle" and fit.coef.tolist() == [-np.inf, np.inf]


def test_parameters_at_the_infinite_end_of_their_links_use_degrees_of_freedom(rng):
    x = np.linspace(0.1, 1, 20)
    y, start = 2 * x + 0.5 * x**2 + rng.normal(0, 0.05, 20), {"top": 5.0, "half": 2.0}
    fit = jaxlm.fit_curve(
        lambda x, top, half: top * x / (half + x), x, y, start, links=dict.fromkeys(start, "log")
    )
    assert (fit.coef == np.inf).all() and fit.df_resid == 18


def test_profile_limits_on_an_edge_are_finite():
    x, y = np.repeat(np.arange(4.0), 5), np.repeat([0, 2, 4, 6], 5)
    fit = jaxlm.fit_arrays(np.c_[np.ones(20), x], y, family="poisson", link="identity")
    low, high = fit.confint(method="profile", names="x0")[0]
    held = maximize(lambda b: stats.poisson.logpmf(y, high + b[0] * x), [2.0])[1]
    assert abs(low) < 1e-9
    assert_allclose(2 * (fit.loglik - held), stats.chi2.ppf(0.95, 1), rtol=1e-5)
