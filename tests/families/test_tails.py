"""Each family's log-likelihood and each link against mpmath, far into the tails."""

from itertools import product

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxlm.families import Likelihood, bind, find_family
from jaxlm.families.links import find_link
from jaxlm.numerics.mapping import over_rows

pytestmark = pytest.mark.usefixtures("x64")


@pytest.fixture(autouse=True)
def digits():
    with mp.workdps(120):
        yield


def expit(eta):
    return 1 / (1 + mp.exp(-eta))


def poisson(y, eta):
    return y * eta - mp.exp(eta) - mp.loggamma(y + 1)


def negative_binomial(y, eta, log_theta):
    mu, theta = mp.exp(eta), mp.exp(log_theta)
    ways = mp.loggamma(y + theta) - mp.loggamma(theta) - mp.loggamma(y + 1)
    return ways - theta * mp.log1p(mu / theta) - y * mp.log1p(theta / mu)


def student_t(y, mu, log_sigma, log_df):
    df, z = mp.exp(log_df), (y - mu) / mp.exp(log_sigma)
    constant = mp.loggamma((df + 1) / 2) - mp.loggamma(df / 2) - mp.log(df * mp.pi) / 2
    return constant - log_sigma - (df + 1) / 2 * mp.log1p(z * z / df)


def beta(y, eta, log_phi):
    a, b = mp.exp(log_phi) * expit(eta), mp.exp(log_phi) * expit(-eta)
    return (a - 1) * mp.log(y) + (b - 1) * mp.log1p(-y) - mp.log(mp.beta(a, b))


def zero_inflated_poisson(y, eta, logit):
    return mp.log(expit(logit) * (y == 0) + expit(-logit) * mp.exp(poisson(y, eta)))


def gamma(y, eta):  # at dispersion 1/4
    return 4 * mp.log(4 * y * eta) - 4 * y * eta - mp.log(y) - mp.loggamma(4)


def inverse_gaussian(y, eta):
    return mp.log(4 / (2 * mp.pi * y**3)) / 2 - 2 * (y * mp.sqrt(eta) - 1) ** 2 / y


def binomial(y, eta):
    return mp.log(mp.binomial(7, y)) - y * mp.log1p(mp.exp(-eta)) - (7 - y) * mp.log1p(mp.exp(eta))


def gaussian(y, mu):
    return mp.log(4 / (2 * mp.pi)) / 2 - 2 * (y - mu) ** 2


COUNTS, WIDE, SIZES = [0, 1, 2.5, 40, 1e6], [-700, -40, -1, 0, 3, 40, 300], [1e-30, 1e-3, 2, 1e9, 1e30]
GRIDS = {
    gaussian: ([-1e9, 0, 3], [-1e100, 0, 1e-9, 1e9]),
    poisson: (COUNTS, [-2000, *WIDE]),
    binomial: ([0, 1, 6, 7], [-2000, *WIDE, 2000]),
    gamma: (SIZES, SIZES),
    inverse_gaussian: (SIZES, SIZES),
    negative_binomial: (COUNTS, WIDE, [-30, -3, 0, 4, 20, 40, 150]),
    student_t: ([-1e30, 0, 0.5, 1e4], [0.25], [-30, 0, 30], [-10, 0, 1.5, 20, 40, 150]),
    beta: ([1e-200, 0.3, 1 - 1e-12], [-200, -30, 0, 2, 30], [-20, 0, 3, 12]),
    zero_inflated_poisson: (COUNTS, [-40, 0, 3, 7], [-700, -30, 0, 30, 700]),
}


@pytest.mark.parametrize("exact", GRIDS, ids=lambda exact: exact.__name__)
@pytest.mark.parametrize("library", [np, jnp], ids=["numpy", "jax"])
def test_loglik_matches_mpmath(exact, library):
    points = np.array(list(product(*GRIDS[exact])), float)
    columns = {"trials": 7.0} if exact is binomial else {}
    likelihood = bind(find_family(exact.__name__), list(columns), np.float64)
    values = {"y": library.asarray(points[:, 0]), "weights": 1.0, "dispersion": 0.25, **columns}
    found = over_rows(Likelihood.loglik, likelihood, values, list(points.T[1:]))[0]
    expected = np.array([float(exact(*map(mp.mpf, point))) for point in points])
    rounding = 1e-13 * (1 + points[:, 0] * (GRIDS[exact][0] is COUNTS) * 100)  # of log y!
    wrong = ~(np.abs(found - expected) <= 1e-9 * np.abs(expected) + rounding)
    assert not wrong.any(), np.c_[points, found, expected][wrong]


TAILS = [-500, -38, -20.1, -19.9, -8, -1e-9, 0, 0.7, 5, 19.9, 20.1, 38, 500]
INSIDE = [1e-100, 1e-9, 0.3, 0.999]
LINKS = {  # the value, 1 minus it, and points at which both are positive
    "identity": (lambda e: e, lambda e: 1 - e, INSIDE),
    "log": (mp.exp, lambda e: -mp.expm1(e), [-700, -40, -0.7, -0.69, -1e-12]),
    "logit": (expit, lambda e: expit(-e), TAILS),
    "probit": (mp.ncdf, lambda e: mp.ncdf(-e), TAILS),
    "cloglog": (lambda e: -mp.expm1(-mp.exp(e)), lambda e: mp.exp(-mp.exp(e)), TAILS[:-1]),
    "inverse": (lambda e: 1 / e, lambda e: 1 - 1 / e, [1.001, 3, 1e9, 1e50]),
    "inverse_squared": (lambda e: e**-0.5, lambda e: 1 - e**-0.5, [1.001, 3, 1e9, 1e50]),
    "sqrt": (lambda e: e * e, lambda e: 1 - e * e, INSIDE[1:]),
}


@pytest.mark.parametrize("name", LINKS)
def test_link_keeps_its_digits_and_those_of_its_derivatives(name):
    link, (value, rest, points) = find_link(name), LINKS[name]

    def logs(eta):
        return [[f(eta), jax.grad(f)(eta), jax.grad(jax.grad(f))(eta)] for f in (link.log, link.log1m)]

    def exact(this, other, eta, order):
        def log(e):
            return mp.log(this(e)) if this(e) < 0.5 else mp.log1p(-other(e))

        return float(mp.diff(log, mp.mpf(eta), order, h=mp.mpf(1e-30) * min(abs(eta) or 1, 1)))

    found, values = jax.jit(jax.vmap(lambda eta: (logs(eta), link.value(eta))))(np.array(points, float))
    assert_allclose(values, [float(value(mp.mpf(eta))) for eta in points], rtol=1e-12, atol=1e-300)
    for orders, pair in zip(found, [(value, rest), (rest, value)], strict=True):
        for order, (rtol, atol) in enumerate([(1e-11, 1e-300), (1e-10, 1e-300), (1e-7, 1e-15)]):
            expected = [exact(*pair, eta, order) for eta in points]
            assert_allclose(orders[order], expected, rtol=rtol, atol=atol, err_msg=f"derivative {order}")
