"""Functions as people write them: finite and smooth, but with derivatives that autodiff alone gets wrong."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow
import pytest
from jax.experimental.ode import odeint
from jax.scipy.stats import gamma, norm
from numpy.testing import assert_allclose
from pyarrow import dataset, parquet
from scipy import optimize, special, stats

import jaxlm
from jaxlm import FitWarning, Status
from jaxlm.numerics import differences

DOSE = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30, 100], 3)
HILL_START = {"top": 90.0, "ec50": 2.0, "slope": 1.0}
HILLS = [
    lambda dose, top, ec50, slope: top / (1 + (dose / ec50) ** slope),
    lambda dose, top, ec50, slope: top - top / (1 + (ec50 / dose) ** slope),
    lambda dose, top, ec50, slope: top / (1 + 10 ** (slope * (jnp.log10(dose) - jnp.log10(ec50)))),
    lambda dose, top, ec50, slope: top * jax.nn.sigmoid(slope * jnp.log(ec50 / dose)),
    lambda dose, top, ec50, slope: top * jnp.exp(-jnp.logaddexp(0, slope * jnp.log(dose / ec50))),
    lambda dose, top, ec50, slope: top * (1 - jnp.tanh(jnp.log(jnp.sqrt(dose / ec50)) * slope)) / 2,
]


def maximum(loglik, start):
    """Return SciPy's maximum, and the standard errors from differences of the same function."""
    options = {"xatol": 1e-9, "fatol": 1e-12, "maxiter": 5000}
    best = optimize.minimize(lambda b: -loglik(b), start, method="Nelder-Mead", options=options).x
    steps = np.diag(2e-4 * np.maximum(abs(best), 0.1))
    corners = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    sums = [[sum(i * j * loglik(best + i * a + j * b) for i, j in corners) for a in steps] for b in steps]
    information = -np.array(sums) / (4 * np.outer(steps.diagonal(), steps.diagonal()))
    return best, np.sqrt(np.diag(np.linalg.inv(information)))


def assert_at_maximum(fit, loglik, start):
    best, se = maximum(loglik, start)
    assert fit.status == "converged"
    assert_allclose(fit.coef, best, rtol=1e-6, atol=1e-6)
    assert_allclose(fit.se, se, rtol=1e-4)


def squares(curve, x, y):
    return lambda b: -0.5 * ((y - curve(x, *b)) ** 2).sum()


@pytest.fixture
def response(rng):
    return HILLS[0](DOSE, 100, 2.5, 0.8) + rng.normal(size=DOSE.size)


@pytest.mark.parametrize("hill", HILLS)
def test_a_zero_dose_in_any_spelling(hill, response):
    fit = jaxlm.fit_curve(hill, DOSE, response, HILL_START, dispersion=1.0)
    assert_at_maximum(fit, squares(HILLS[0], DOSE, response), [100, 2.5, 0.8])
    assert "differences" not in fit.summary()


def test_all_that_follows_a_fit_equals_that_of_a_tiny_dose(response):
    def results(fit, zero):
        at_zero = lambda p: p["ec50"] * HILLS[0](zero, **p)  # noqa: E731
        interval = fit.predict_interval([zero, 1.0])
        derived = fit.derived(at_zero, method="profile")
        robust = jaxlm.fit_curve(HILLS[0], DOSE + zero, response, HILL_START, cov="HC3").se
        return fit.se, fit.confint(method="profile"), interval, derived.se, derived.low, robust

    fit = jaxlm.fit_curve(HILLS[0], DOSE, response, HILL_START)
    tiny = jaxlm.fit_curve(HILLS[0], DOSE + 1e-30, response, HILL_START)
    for own, expected in zip(
        results(pickle.loads(pickle.dumps(fit)), 0.0), results(tiny, 1e-30), strict=True
    ):
        assert_allclose(own, expected, rtol=1e-5, atol=1e-12)


def test_only_some_problems_of_a_batch_have_a_zero_dose(response):
    doses = np.stack([DOSE + 0.01, DOSE, DOSE + 0.02])
    fits = jaxlm.fit_curve(HILLS[0], doses, response, HILL_START, dispersion=1.0)
    for fit, dose in zip(fits, doses, strict=True):
        assert_at_maximum(fit, squares(HILLS[0], dose, response), [100, 2.5, 0.8])
    alone = jaxlm.fit_curve(HILLS[0], doses[0], response, HILL_START)
    assert_allclose(alone.predict_interval([0.0])[0], np.asarray(alone.confint())[0])


def test_zero_doses_in_groups_and_under_links(response):
    dose, y, labels = np.r_[DOSE, DOSE[1:]], np.r_[response, response[1:]], np.arange(47) // 24
    options = {"by": labels, "links": {"ec50": "log"}}
    curves = jaxlm.fit_curve(HILLS[0], dose, y, HILL_START, dispersion=1.0, **options)
    free = jaxlm.mle(lambda p, d: -((d[1] - HILLS[0](d[0], **p)) ** 2) / 2, HILL_START, (dose, y), **options)
    for fits in curves, free:
        assert_at_maximum(fits[1], squares(HILLS[0], DOSE[1:], response[1:]), [100, 2.5, 0.8])
        assert "differences" not in fits.summary()


@pytest.mark.parametrize("far", [500, 880, 2000])
def test_a_logistic_curve_that_overflows_on_the_way(rng, far):
    x = np.r_[-far, np.linspace(-10, 10, 22), far]
    y = 5 * special.expit(0.8 * x) + rng.normal(0, 0.05, x.size)
    curve = lambda x, top, rate: top / (1 + jnp.exp(-rate * x))  # noqa: E731
    fit = jaxlm.fit_curve(curve, x, y, {"top": 4, "rate": 0.1}, dispersion=1.0)
    assert_at_maximum(fit, squares(lambda x, top, rate: top * special.expit(rate * x), x, y), [5, 0.8])


def test_a_softplus_near_overflow_keeps_its_curvature(rng):
    x = np.r_[rng.normal(size=40), 400]
    y = np.r_[rng.random(40) < special.expit(x[:40]), 1]
    loglik = lambda b, d: d[1] * b * d[0] - jnp.log(1 + jnp.exp(b * d[0]))  # noqa: E731
    fit = jaxlm.mle(loglik, 1.0, (x, y))
    assert_at_maximum(fit, lambda b: special.log_expit((2 * y - 1) * b * x).sum(), [1.0])


def forward_only(square):
    return jax.lax.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, s[1] * s[1]), (0, square))[1]


MASKED = {
    "nansum": lambda b, X, y: jnp.nansum(-0.5 * (y - X @ b) ** 2),
    "where": lambda b, X, y: jnp.where(jnp.isnan(y + X.sum(axis=1)), 0, norm.logpdf(y, X @ b)),
    "pole": lambda b, X, y: jnp.nansum(jnp.where(y < 99, -0.5 * (y - X @ b) ** 2, jnp.log(b[0] - b[0]) * y)),
    "loop": lambda b, X, y: jnp.nansum(-0.5 * forward_only(y - X @ b)),
    "scan": lambda b, X, y: jax.lax.scan(
        lambda total, row: (total - 0.5 * jnp.nan_to_num((row[1] - row[0] @ b) ** 2), None), 0.0, (X, y)
    )[0],
}


@pytest.mark.parametrize("name", MASKED)
def test_masked_rows_with_many_parameters(rng, name):
    X, y = rng.normal(size=(30, 6)), rng.normal(size=30)
    X[0, 2] = y[1] = np.nan
    fit = jaxlm.mle(lambda b, d: MASKED[name](b, *d), np.zeros(6), (X, y))
    assert_allclose(fit.coef, np.linalg.lstsq(X[2:], y[2:])[0], atol=1e-12)
    assert_allclose(fit.cov, np.linalg.inv(X[2:].T @ X[2:]), atol=1e-12)
    assert "differences" not in fit.summary()


@pytest.mark.parametrize("root", [jnp.sqrt, lambda p: jnp.exp(jnp.log(p) / 2), lambda p: (p * p) ** 0.25])
def test_an_infinite_slope_is_not_taken_for_zero(root):
    loglik = lambda p, y: -((y - p[0]) ** 2) - p[1] ** 2 - root(p[1])  # noqa: E731
    with pytest.warns(FitWarning):
        fit = jaxlm.mle(loglik, np.zeros(2), np.arange(3.0), restarts=0)
    assert fit.status == "not_converged"


@jaxlm.family(mu="identity", sigma="log")
def bracket(y, mu, sigma, upper):
    return jnp.log(norm.cdf(upper, mu, sigma) - norm.cdf(y, mu, sigma))


@pytest.fixture
def brackets(rng):
    x = rng.normal(size=80)
    lower = np.minimum(np.floor(1 + 0.5 * x + rng.normal(size=80)), 2)
    return {"x": x, "lower": lower, "upper": np.where(lower == 2, np.inf, lower + 1)}


def bracket_loglik(x, lower, upper):
    cdf = lambda limit, b: special.ndtr((limit - b[0] - b[1] * x) / np.exp(b[2]))  # noqa: E731
    return lambda b: np.nansum(np.log(cdf(upper, b) - cdf(lower, b)))


def test_infinite_columns_reach_the_family_beside_missing_values(brackets, tmp_path):
    brackets["upper"][3], brackets["x"][5] = np.nan, np.nan
    x, lower, upper = brackets.values()
    X, halves = np.c_[np.ones(80), x], np.arange(80) % 2
    gappy = np.stack([lower, np.where(np.arange(80) == 7, np.nan, lower)])
    named = {"family": bracket, "columns": {"upper": "upper"}}
    given = {"family": bracket, "columns": {"upper": upper}}
    parquet.write_table(pyarrow.table(brackets), tmp_path / "rows.parquet", row_group_size=20)
    for fit, rows in [
        (jaxlm.fit("lower ~ x", dataset.dataset(tmp_path), **named), slice(None)),
        (jaxlm.fit("lower ~ x", brackets, **named), slice(None)),
        (jaxlm.fit("lower ~ x", brackets | {"g": halves}, by="g", **named)[1], halves == 1),
        (jaxlm.fit_arrays(X, lower, **given), slice(None)),
        (jaxlm.fit_arrays(X, gappy, **given)[1], np.arange(80) != 7),
    ]:
        assert_at_maximum(fit, bracket_loglik(x[rows], lower[rows], upper[rows]), [1, 0.5, 0])


def test_solve_takes_infinite_columns(brackets, x64):
    x, lower, upper = brackets.values()
    result = jaxlm.solve(np.c_[np.ones(80), x], lower, family=bracket, columns={"upper": upper})
    assert_allclose(result.coef, maximum(bracket_loglik(x, lower, upper), [1, 0.5, 0])[0], atol=1e-6)


@jax.custom_vjp
def reverse_exp(x):
    return jnp.exp(x)


reverse_exp.defvjp(lambda x: (reverse_exp(x),) * 2, lambda value, change: (value * change,))


def opaque_exp(x):
    shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return jax.pure_callback(np.exp, shape, x, vmap_method="expand_dims")


@pytest.mark.parametrize("rows, width", [(40, 2), (300, 6)])
def test_reverse_mode_alone_is_exact(rng, rows, width):
    X, y = rng.normal(size=(rows, width)) / 3, rng.poisson(1, rows)
    family = jaxlm.family(eta="identity")(lambda y, eta: y * eta - reverse_exp(eta))
    expected = jaxlm.fit_arrays(X, y, family="poisson", cov="HC0")
    free = jaxlm.mle(lambda b, _: y * (X @ b) - reverse_exp(X @ b), np.zeros(width), None, cov="HC0")
    for fit in (free, jaxlm.fit_arrays(X, y, family=family, cov="HC0")):
        assert_allclose([fit.coef, fit.se], [expected.coef, expected.se], rtol=1e-9)
        assert "differences" not in fit.summary()


def test_an_ode_that_has_only_an_adjoint(rng):
    t, exact = np.linspace(0, 4, 8), lambda t, rate: 2 * np.exp(-rate * t)
    y = exact(t, 0.7) + rng.normal(0, 0.05, t.size)
    curve = lambda t, rate: odeint(lambda u, _: -rate * u, 2.0, t)  # noqa: E731
    fit = jaxlm.fit_curve(curve, t, y, {"rate": 1.0}, dispersion=1.0)
    assert_at_maximum(fit, squares(exact, t, y), [0.7])


def test_a_censored_gamma_takes_differences_and_says_so(rng, tmp_path):
    life = rng.gamma(1.5, 20, 60)
    time, died = np.minimum(life, 45), life < 45

    def loglik(gamma, shape, scale, where):
        return where(died, gamma.logpdf(time, shape, scale=scale), gamma.logsf(time, shape, scale=scale))

    fit = jaxlm.mle(lambda b, _: loglik(gamma, *b, jnp.where), np.array([1.0, 30.0]), None)
    assert_at_maximum(fit, lambda b: loglik(stats.gamma, *b, np.where).sum(), [1.5, 20])
    fit.save(tmp_path / "fit")
    assert "Second derivatives are finite differences" in jaxlm.load(tmp_path / "fit").summary()


def test_a_function_without_any_derivative(rng):
    t, exact = np.linspace(0, 4000, 20), lambda t, first, rate: first * np.exp(-rate * t)
    y = exact(t, 300, 7e-4) + rng.normal(size=t.size)
    curve = lambda t, first, rate: first * opaque_exp(-rate * t)  # noqa: E731
    fit = jaxlm.fit_curve(curve, t, y, {"first": 200, "rate": 1e-3})
    best, cov = optimize.curve_fit(exact, t, y, [300, 7e-4], xtol=1e-14, ftol=1e-14)
    assert_allclose(fit.coef, best, rtol=1e-7)
    assert_allclose(fit.se, np.sqrt(np.diag(cov)), rtol=5e-3)  # SciPy's are from the expected information
    assert "First and second derivatives are finite differences" in fit.summary()


def test_differences_find_each_input_its_scale(x64):
    centre, scale = np.array([1000, 0, 3e-9, 1e-9]), np.array([0.01, 1, 1e-9, 1])

    def peaks(x):
        return jnp.exp(-(((x - centre) / scale - 1) ** 2))

    slopes = jax.jit(lambda x: differences.jacobian(peaks, x, differences.widths(peaks, x)))(centre)
    assert_allclose(np.diag(slopes), 2 / np.e / scale, rtol=1e-7)


def test_rows_that_are_truly_nan_are_named(rng):
    speed = rng.rayleigh(3, (2, 30))
    speed[1, [4, 17]] = -2
    rayleigh = lambda y, scale: jnp.log(y / scale**2) - (y / scale) ** 2 / 2  # noqa: E731
    family, table = jaxlm.family(scale="log")(rayleigh), {"y": speed.ravel(), "g": np.arange(60) // 30}
    with pytest.warns(FitWarning):
        fits = jaxlm.mle(lambda scale, y: rayleigh(y, scale), 1.0, speed, in_axes=0)
        groups = jaxlm.fit("y ~ 1", table, family=family, by="g")
        curve = jaxlm.fit_curve(lambda x, a: a * jnp.sqrt(x), speed[1], speed[0], {"a": 1})
    assert "NaN in rows 4, 17 of problem 1" in fits.summary()
    assert "NaN in rows 34, 47" in groups[1].summary()
    assert "NaN in rows 4, 17" in curve.summary()


@pytest.mark.parametrize("mapped", [False, True])
def test_failed_problems_that_are_masked_out_add_nothing_to_a_gradient(rng, x64, mapped):
    X, Y = rng.normal(size=(30, 2)), rng.poisson(2, (3, 30)).astype(float)
    X[:, 0], Y[0], Y[1, 0] = 1, 0, -1

    def total(X):
        solve = lambda y: jaxlm.solve(X, y, family="poisson")  # noqa: E731
        fits = jax.vmap(solve)(Y) if mapped else solve(Y)
        return jnp.where(fits.status == Status.CONVERGED, fits.loglik, 0).sum()

    coef = optimize.root(lambda b: X.T @ (Y[2] - np.exp(X @ b)), [0, 0], tol=1e-13).x
    assert_allclose(jax.jit(jax.grad(total))(X), np.outer(Y[2] - np.exp(X @ coef), coef), atol=1e-9)
