import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxlm
from jaxlm.families import find_family
from jaxlm.families.definition import arguments_of

VALUES = {
    "mu": 0.4,
    "weights": 2,
    "dispersion": 0.5,
    "sigma": 3,
    "df": 5,
    "theta": 2,
    "phi": 5,
    "trials": 7,
    "zero": 0,
}


def call(hook, size, **more):
    given = {name: np.full(size, value) for name, value in VALUES.items()} | more
    return hook(**{name: given[name] for name in arguments_of(hook)})


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gaussian", stats.norm(0.4, 0.5)),
        ("poisson", stats.poisson(0.8)),
        ("binomial", stats.binom(14, 0.4)),
        ("gamma", stats.gamma(4, scale=0.1)),
        ("inverse_gaussian", stats.invgauss(0.1, scale=4)),
        ("negative_binomial", stats.nbinom(2, 2 / 2.4)),
        ("student_t", stats.t(5, 0.4, 3 / np.sqrt(2))),
        ("beta", stats.beta(2, 3)),
        ("zero_inflated_poisson", stats.poisson(0.4)),
    ],
)
def test_hooks_follow_the_distribution(rng, name, expected):
    family = find_family(name)
    y = call(family.sample, 40_000, rng=rng).astype(float)
    units = 2 if name in ("poisson", "binomial") else 1  # at a weight of 2, y is half of a count
    assert_allclose(units * np.r_[y.mean(), y.std()], [expected.mean(), expected.std()], rtol=0.03, atol=0.02)
    for at in (y[:50], np.nextafter(y[:50], -np.inf)):
        exact = expected.cdf(np.floor(units * at) if hasattr(expected.dist, "pmf") else at)
        assert_allclose(call(family.cdf, 50, y=at), exact, rtol=1e-9)
    if not family.is_normal:
        far = np.array([-1e-9 if family.step else 0.1, *expected.isf([0.5, 1e-7]) / units, 0.999, 6.7])
        far = far[:-1] if name == "beta" else far
        assert_allclose(call(family.sf, len(far), y=far), expected.sf(units * far), rtol=1e-9)


@pytest.mark.parametrize("theta", [1e12, 1e20, np.inf])
def test_a_negative_binomial_keeps_its_digits_near_poissons(theta):
    y = np.arange(-1.0, 20)
    with np.errstate(invalid="ignore"):
        found = find_family("negative_binomial").cdf(y=y, mu=7.3, theta=theta)
    assert_allclose(found, stats.poisson(7.3).cdf(y), rtol=1e-9)


def test_tweedie_draws_have_its_variance(rng):
    y = call(find_family("tweedie", power=1.4).sample, 40_000, rng=rng)
    assert_allclose([y.mean(), y.var()], [0.4, 0.25 * 0.4**1.4], rtol=0.04)


@pytest.fixture(scope="module")
def rates():
    rng = np.random.default_rng(0)
    X, exposure = np.c_[np.ones(60), rng.random(60)], rng.uniform(3, 30, 60)
    counts = rng.poisson(exposure * np.exp(X @ [-1, 0.5]))
    return (
        X,
        exposure,
        jaxlm.fit_arrays(X, (counts / exposure).round(4), family="poisson", weights=exposure),
        jaxlm.fit_arrays(X, counts, family="poisson", offset=np.log(exposure)),
    )


def test_a_weighted_rate_is_a_count_over_its_exposure(rates):
    X, exposure, fit, of_counts = rates
    counts = stats.poisson(exposure * fit.fitted)
    drawn = fit.simulate(2000) * exposure
    assert_allclose(drawn, drawn.round(), atol=1e-12)
    assert_allclose((drawn.var(axis=0) / counts.var()).mean(), 1, rtol=0.02)
    assert_allclose(fit.residuals("quantile"), of_counts.residuals("quantile"), atol=1e-3)
    limits = of_counts.predict_interval(X, kind="observation", offset=np.log(exposure))
    assert_allclose(
        fit.predict_interval(X, kind="observation", weights=exposure), limits / exposure[:, None], 1e-15
    )
    assert_allclose(fit.bootstrap(400, method="model").coef.std(axis=0), fit.se, rtol=0.12)


def test_a_quantile_residual_is_finite_where_the_cdf_rounds_to_one(rates):
    X, exposure, *_ = rates
    fit = jaxlm.fit_arrays(X, np.r_[90, np.full(59, 3)], family="poisson", offset=0 * exposure)
    low, high = stats.norm.isf(stats.poisson.sf([89, 90], fit.fitted[0]))
    assert 9 < low < fit.residuals("quantile")[0] < high


@pytest.mark.parametrize("family", ["negative_binomial", "binomial"])
def test_weights_without_a_distribution_are_refused(rng, family):
    X = np.c_[np.ones(60), rng.random(60)]
    y = rng.geometric(0.2, 60) if family == "negative_binomial" else rng.random(60) < 0.5
    fit = jaxlm.fit_arrays(X, y, family=family, weights=np.full(60, 1.5))
    for use in (
        fit.simulate,
        lambda: fit.residuals("quantile"),
        lambda: fit.bootstrap(2, method="model"),
        lambda: fit.predict_interval(X, kind="observation", weights=1.5),
    ):
        with pytest.raises(ValueError, match="weights"):
            use()
    assert np.isfinite(fit.predict_interval(X, kind="observation", weights=1)).all()
