"""A fit leaves the caller's data and settings alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same, design, draw, troubled
from numpy.testing import assert_array_equal

import jaxlm


def test_read_only_inputs_serve_and_are_not_changed(rng):
    X, w = design(rng, 40_000), np.ones(40_000)
    y = draw(rng, "poisson", X)
    X[0, 1], y[1], w[2], X[:, 2] = np.nan, np.nan, 0, X[:, 1]
    copies = [array.copy() for array in (X, y, w)]
    X.flags.writeable = y.flags.writeable = w.flags.writeable = False
    with troubled():
        assert jaxlm.fit_arrays(X, y, family="poisson", weights=w).nobs == 39_997
    for array, copy in zip((X, y, w), copies, strict=True):
        assert_array_equal(array, copy)


def test_strict_settings_neither_matter_nor_change(rng):
    X = design(rng)
    y = draw(rng, "poisson", X)
    expected = jaxlm.fit_arrays(X, y, family="poisson")
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.debug_nans(True),
        np.errstate(all="raise"),
    ):
        before = dict(jax.config.values), np.geterr()
        fit = jaxlm.fit_arrays(X, y, family="poisson")
        assert (jax.config.values, np.geterr()) == before
    assert_same(fit, expected, rtol=1e-13)
    assert (type(fit.coef), fit.coef.dtype, jnp.ones(1).dtype) == (np.ndarray, np.float64, np.float32)


@pytest.mark.parametrize(
    "convert",
    [
        np.int8,
        np.uint16,
        np.float16,
        np.float32,
        jnp.asarray,
        np.asfortranarray,
        np.ndarray.tolist,
        np.ma.array,
    ],
)
def test_any_kind_of_array_gives_the_same_fit(rng, convert):
    X = np.c_[np.ones(60), rng.integers(0, 120, (60, 2))]
    y = rng.poisson(90, 60) * 1.0
    assert_same(jaxlm.fit_arrays(convert(X), convert(y)), jaxlm.fit_arrays(X, y), rtol=1e-11)


def test_a_broadcast_input_that_changes_later_leaves_the_fit_right(rng):
    X = design(rng)
    fit = jaxlm.fit_arrays(np.broadcast_to(X, (400, *X.shape)), rng.normal(size=(400, len(X))))
    expected = fit.coef @ X.T
    X *= 10
    np.testing.assert_allclose(fit.fitted, expected, atol=1e-12)
