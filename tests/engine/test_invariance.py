"""Units, origins, the order of rows and repeats change nothing that they should not."""

import numpy as np
import pytest
from helpers import assert_same, design, draw
from numpy.testing import assert_allclose

import jaxlm

pytestmark = pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial", "negative_binomial"])


@pytest.fixture(params=range(3))
def data(request, family):
    rng = np.random.default_rng(request.param)
    X = np.round(design(rng) * 1024) / 1024  # so that a shift is exact
    return X, draw(rng, family, X)


def test_rescaling_columns(data, family):
    X, y = data
    fit = jaxlm.fit_arrays(X, y, family=family)
    for units in ([1, 1e9, 1e-9], [1e-12, -1e15, 1], [1e60, 1e-60, 1]):
        scaled = jaxlm.fit_arrays(X * units, y, family=family)
        assert_allclose(scaled.coef[:3] * units, fit.coef[:3], rtol=1e-8)
        assert_allclose(scaled.se[:3] * np.abs(units), fit.se[:3], rtol=1e-7)


def test_shifting_columns(data, family):
    X, y = data
    fit = jaxlm.fit_arrays(X, y, family=family)
    for origin in ([0, 100, 0], [0, 2020, -5e4], [0, 1.7e9, 0], [0, 1.7e9, 1e9]):
        shifted = jaxlm.fit_arrays(X + origin, y, family=family)
        assert_allclose([shifted.coef[1:], shifted.se[1:]], [fit.coef[1:], fit.se[1:]], rtol=1e-7)
        assert_allclose(shifted.loglik, fit.loglik, rtol=1e-9)


def test_reordering_rows(data, family):
    X, y = data
    order = np.argsort(y)
    assert_same(jaxlm.fit_arrays(X[order], y[order], family=family), jaxlm.fit_arrays(X, y, family=family))


def test_frequency_weights_repeat_rows(data, family, rng):
    (X, y), times = data, rng.integers(0, 5, 60)
    repeated = jaxlm.fit_arrays(X.repeat(times, axis=0), y.repeat(times), family=family)
    assert_same(jaxlm.fit_arrays(X, y, family=family, freq_weights=times), repeated)


def test_the_scale_of_the_weights(data, family, rng):
    (X, y), w = data, rng.uniform(0.5, 2, 60)
    fit = jaxlm.fit_arrays(X, y, family=family, weights=w)
    for scale in (1e-12, 1e12):
        scaled = jaxlm.fit_arrays(X, y, family=family, weights=w * scale)
        assert_allclose([*scaled.coef, scaled.nobs], [*fit.coef, 60], rtol=1e-8)
        assert_allclose(scaled.se * (1 if family == "gaussian" else scale**0.5), fit.se, rtol=1e-7)


def test_a_huge_offset_moves_only_the_intercept(data, family):
    X, y = data
    fit = jaxlm.fit_arrays(X, y, family=family, offset=0)
    for offset in (-800, 800):
        moved = jaxlm.fit_arrays(X, y, family=family, offset=offset)
        assert_allclose([moved.coef[0] + offset, *moved.coef[1:]], fit.coef, atol=1e-8)
