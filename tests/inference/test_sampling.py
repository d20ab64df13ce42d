import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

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
        ("poisson", stats.poisson(0.4)),
        ("binomial", stats.binom(7, 0.4)),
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
    assert_allclose([y.mean(), y.std()], [expected.mean(), expected.std()], rtol=0.03, atol=0.02)
    for at in (y[:50], np.nextafter(y[:50], -np.inf)):
        exact = expected.cdf(np.floor(at) if hasattr(expected.dist, "pmf") else at)
        assert_allclose(call(family.cdf, 50, y=at), exact, rtol=1e-9)


@pytest.mark.parametrize("theta", [1e12, 1e20, np.inf])
def test_a_negative_binomial_keeps_its_digits_near_poissons(theta):
    y = np.arange(-1.0, 20)
    with np.errstate(invalid="ignore"):
        found = find_family("negative_binomial").cdf(y=y, mu=7.3, theta=theta)
    assert_allclose(found, stats.poisson(7.3).cdf(y), rtol=1e-9)


def test_tweedie_draws_have_its_variance(rng):
    y = call(find_family("tweedie", power=1.4).sample, 40_000, rng=rng)
    assert_allclose([y.mean(), y.var()], [0.4, 0.25 * 0.4**1.4], rtol=0.04)
