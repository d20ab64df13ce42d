"""`links=`, against closed forms and the same models on the natural scale."""

import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import jaxlm

rng = np.random.default_rng(0)
Y = rng.normal(1, 2, (3, 30))
POINTS = rng.multivariate_normal([0, 0], [[2, 0.6], [0.6, 1]], 60)
COUNTS, THIRDS = np.array([12.0, 5.0, 23.0]), {"w": np.full(3, 1 / 3)}
START, LOG = {"mu": 0.0, "sd": 1.0}, {"sd": "log"}
SIMPLEX, COVARIANCE = {"w": "simplex"}, {"S": "covariance"}


def normal(params, y):
    return norm.logpdf(y, params["mu"], params["sd"])


def multinomial(params, counts):
    return jnp.where(counts > 0, counts * jnp.log(params["w"]), 0)


def bivariate(params, points):
    ((a, b), (_, d)), (x, y) = params["S"], points.T
    return -(jnp.log(a * d - b * b) + (d * x * x - 2 * b * x * y + a * y * y) / (a * d - b * b)) / 2


def roots(function, low, middle, high):
    """Return where twice the drop of a log-likelihood reaches χ²'s cutoff."""

    def excess(value):
        return 2 * (function(middle) - function(value)) - stats.chi2.ppf(0.95, 1)

    return optimize.brentq(excess, low, middle), optimize.brentq(excess, middle, high)


def test_a_log_link_changes_no_result():
    fits = jaxlm.mle(normal, START, Y, in_axes=0, links=LOG)
    assert_allclose(fits.params["sd"], Y.std(axis=1))
    assert_allclose(fits.se, Y.std(axis=1)[:, None] / np.sqrt([30, 60]))
    plain = jaxlm.mle(normal, START, Y, in_axes=0)
    for result in (
        lambda fit: fit.confint(),
        lambda fit: fit.confint(method="profile"),
        lambda fit: fit.derived(lambda p: p["mu"] / p["sd"], method="profile").high,
        lambda fit: fit.profile({"sd": [1.5, 2.5]}).loglik,
        lambda fit: pickle.loads(pickle.dumps(fit)).bootstrap(5).coef,
    ):
        assert_allclose(result(fits), result(plain), rtol=1e-5)


def test_fixed_values_and_bounds_are_on_the_natural_scale():
    fixed = jaxlm.mle(normal, START, Y[0], links=LOG, fixed={"sd": [0.7, 3.0]})
    assert fixed.params["sd"].tolist() == [0.7, 3.0]
    assert_allclose(fixed.se[:, 0], np.array([0.7, 3.0]) / np.sqrt(30))
    with pytest.warns(jaxlm.FitWarning, match="boundary"):
        bounded = jaxlm.mle(normal, START, Y[0], links=LOG, bounds={"sd": (None, 1.1)})
    assert bounded.params["sd"] == 1.1 and bounded.at_bound.tolist() == [False, True]


def test_a_curve_by_group_takes_links():
    def saturation(x, top, half):
        return top * x / (half + x)

    x, labels = np.tile(np.geomspace(1e-7, 1e-3, 12), 2), np.repeat([0, 1], 12)
    y = saturation(x, 0.6, np.where(labels, 1e-5, 3e-6)) + rng.normal(0, 0.01, 24)
    links = {"top": "logit", "half": "log"}
    fits = jaxlm.fit_curve(saturation, x, y, {"top": 0.5, "half": 1e-4}, by=labels, links=links)
    plain = jaxlm.fit_curve(saturation, x[12:], y[12:], {"top": 0.6, "half": 1e-5})
    assert_allclose([fits.coef[1], fits.se[1]], [plain.coef, plain.se], rtol=1e-6)
    assert_allclose(fits.predict_interval(x)[1], plain.predict_interval(x), rtol=1e-6)


def test_a_simplex_has_the_multinomials_results(tmp_path):
    fit, shares = jaxlm.mle(multinomial, THIRDS, COUNTS, links=SIMPLEX), COUNTS / 40
    assert_allclose(fit.params["w"], shares)
    assert_allclose(fit.cov, (np.diag(shares) - np.outer(shares, shares)) / 40)
    fit.save(tmp_path / "fit")
    assert_allclose([fit.aic, jaxlm.load(tmp_path / "fit").aic], 4 - 2 * COUNTS @ np.log(shares))
    limits = [roots(lambda p, k=k: stats.binom.logpmf(k, 40, p), 1e-6, k / 40, 1 - 1e-6) for k in COUNTS]
    assert_allclose(fit.confint(method="profile"), limits, rtol=1e-5)
    assert_allclose(fit.derived(lambda p: 1 - p["w"][0], method="profile").low, 1 - limits[0][1], rtol=1e-5)
    equal = fit.lr_test(jaxlm.mle(multinomial, THIRDS, COUNTS, links=SIMPLEX, fixed=THIRDS))
    assert equal.df == 2
    assert_allclose(equal.pvalue, stats.power_divergence(COUNTS, lambda_=0).pvalue)
    held = jaxlm.mle(multinomial, THIRDS, COUNTS, links=SIMPLEX, fixed={"w[2]": 0.5})
    assert_allclose(held.coef, [6 / 17, 2.5 / 17, 0.5])
    assert fit.lr_test(held).df == 1


def test_a_covariance_has_wisharts_results():
    fit, S = jaxlm.mle(bivariate, {"S": np.eye(2)}, POINTS, links=COVARIANCE), POINTS.T @ POINTS / 60
    assert_allclose(fit.params["S"], S)
    assert_allclose(fit.se, np.sqrt((S**2 + np.outer(np.diag(S), np.diag(S))) / 60).ravel())
    assert_allclose(fit.aic, 6 - 2 * fit.loglik)
    apart = fit.lr_test(jaxlm.mle(bivariate, {"S": np.eye(2)}, POINTS, links=COVARIANCE, fixed={"S[0,1]": 0}))
    assert_allclose([apart.df, apart.lr], [1, -60 * np.log(1 - S[0, 1] ** 2 / S[0, 0] / S[1, 1])])
    limits = fit.confint(method="profile")
    assert_allclose(limits[3], roots(lambda v: -30 * (np.log(v) + S[1, 1] / v), 0.1, S[1, 1], 9), rtol=1e-5)
    assert_allclose(limits[1], limits[2], rtol=1e-4)
    robust = jaxlm.mle(bivariate, {"S": np.eye(2)}, POINTS, links=COVARIANCE, cov="HC0")
    assert_allclose(robust.se[1], POINTS.prod(axis=1).std() / np.sqrt(60))


def test_a_limit_of_the_range_is_a_boundary():
    def meta_analysis(params, y):
        return norm.logpdf(y, params["mu"], jnp.sqrt(9 + params["sd"] ** 2))

    def bernoulli(params, y):
        return y * jnp.log(params["p"]) + (1 - y) * jnp.log1p(-params["p"])

    with pytest.warns(jaxlm.FitWarning, match="boundary"):
        fit = jaxlm.mle(meta_analysis, START, Y[0], links=LOG)
        sure = jaxlm.mle(bernoulli, {"p": 0.5}, [[0.0] * 9, [1.0] * 9], in_axes=0, links={"p": "logit"})
        counts = np.array([[0.0, 3, 9], [3, 9, 0], [0, 0, 5]])
        weights = jaxlm.mle(multinomial, THIRDS, counts, in_axes=0, links=SIMPLEX)
    assert {fit.status, *sure.status, *weights.status} == {"boundary"}
    assert fit.params["sd"] == 0 and sure.params["p"].tolist() == [0, 1]
    assert_allclose(fit.se, [3 / np.sqrt(30), np.nan])
    assert_allclose(weights.coef, special.softmax(np.log(counts, where=counts > 0, out=counts - np.inf), 1))
    assert_allclose(weights.se[0], [np.nan, 0.125, 0.125])
    limits = roots(lambda sd: norm.logpdf(Y[0], Y[0].mean(), np.hypot(3, sd)).sum(), -9, 0, 9)
    assert_allclose(fit.confint(method="profile")[1], [0, limits[1]], rtol=1e-4)


def test_a_singular_covariance_is_a_boundary():
    spectrum, axes = np.linalg.eigh(POINTS.T @ POINTS / 60)
    noise = spectrum.mean()
    with pytest.warns(jaxlm.FitWarning, match="boundary"):
        fit = jaxlm.mle(
            lambda p, z: bivariate({"S": p["S"] + noise * np.eye(2)}, z),
            {"S": np.eye(2)},
            POINTS,
            links=COVARIANCE,
        )
    assert_allclose(fit.params["S"], (spectrum[1] - noise) * np.outer(axes[:, 1], axes[:, 1]), rtol=1e-6)
    assert fit.at_bound.tolist() == [False, True, True, True]


@pytest.mark.parametrize(
    ("start", "options", "message"),
    [
        ({"w": 1.0}, {"links": {"w": "exp"}}, "links must be"),
        ({"w": 1.0}, {"links": {"v": "log"}}, "'v', which is not a parameter"),
        ({"w": 0.0}, {"links": {"w": "log"}}, "start of 'w' must be positive"),
        ({"w": 1.0}, {"links": {"w": "log"}, "fixed": {"w": -1}}, "outside its range"),
        ({"w": np.ones(3)}, {"links": SIMPLEX}, "sum to 1"),
        (THIRDS, {"links": {"w": "covariance"}}, "does not suit"),
        (THIRDS, {"links": SIMPLEX, "fixed": {"w[0]": 0.7, "w[1]": 0.7}}, "outside its range"),
        (THIRDS, {"links": SIMPLEX, "bounds": {"w": (0.1, 1)}}, "bounds do not go"),
        (THIRDS, {"links": SIMPLEX, "cov": "opg"}, "opg"),
    ],
)
def test_what_a_link_cannot_do_is_refused(start, options, message):
    with pytest.raises(ValueError, match=message):
        jaxlm.mle(multinomial, start, COUNTS, **options)
