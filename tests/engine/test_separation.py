"""Separation and its kin, against a linear program."""

import numpy as np
import pytest
from helpers import canonical_fit, design, draw, estimable, glm, maximize, separated_rows, troubled
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import jaxlm


def small_problems(rng, family, count):
    """Designs of dummies, small integers and real numbers, many of them separated."""
    X, third = design(rng, 10, 3, (count,)), count // 3
    X[:third, :, 1:] = rng.integers(0, 2, (third, 10, 2))
    X[-third:, :, 1:] = rng.integers(-2, 3, (third, 10, 2))
    X = X[np.linalg.matrix_rank(X) == 3]
    eta = np.einsum("bnp,bp->bn", X, rng.normal(size=(len(X), 3)) / (1 + (family == "poisson")))
    return X, 1.0 * (
        rng.poisson(np.exp(eta - 1)) if family == "poisson" else rng.binomial(1, special.expit(eta))
    )


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_status_and_limits_agree_with_a_linear_program(rng, family):
    X, Y = small_problems(rng, family, 1020)
    with pytest.warns(jaxlm.FitWarning):
        fit = jaxlm.fit_arrays(X, Y, family=family)
    rest = ~np.array([separated_rows(x, y, family) for x, y in zip(X, Y, strict=True)])
    assert 0.15 < rest.all(axis=1).mean() < 0.85
    assert_array_equal(fit.status, np.where(rest.all(axis=1), "converged", "no_finite_mle"))
    limits = [canonical_fit(x[rows], y[rows], family) for x, y, rows in zip(X, Y, rest, strict=True)]
    finite = np.array([estimable(x * rows[:, None]) for x, rows in zip(X, rest, strict=True)])
    assert_array_equal([np.isfinite(fit.coef), np.isfinite(fit.se)], [finite, finite])
    assert_allclose(fit.coef[finite], np.array([coef for coef, _ in limits])[finite], rtol=1e-6, atol=1e-7)
    assert_allclose(fit.loglik, [value for _, value in limits], atol=1e-8)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_single_fits_in_awkward_units_agree_with_it_too(rng, family):
    for X, y in zip(*small_problems(rng, family, 90), strict=True):
        with troubled():
            fit = jaxlm.fit_arrays(X * [1, 1e-9, 1] + [0, 0, 1e4], y, family=family)
        assert fit.status == ("no_finite_mle" if separated_rows(X, y, family).any() else "converged"), (X, y)


@pytest.mark.parametrize(
    ("family", "link"),
    [("poisson", None), ("quasipoisson", None), ("negative_binomial", None)]
    + [("binomial", link) for link in ("logit", "probit", "cloglog")],
)
def test_an_all_zero_level_leaves_the_fit_of_the_other_rows(rng, family, link):
    X, level = design(rng), np.arange(60) < 8
    y = draw(rng, family.removeprefix("quasi"), X) * ~level
    with pytest.warns(jaxlm.FitWarning, match="no_finite_mle"):
        fit = jaxlm.fit_arrays(np.c_[level, X], y, family=family, link=link)
    rest = jaxlm.fit_arrays(X[8:], y[8:], family=family, link=link)
    assert_allclose([*fit.coef, fit.loglik], [-np.inf, *rest.coef, rest.loglik], rtol=1e-8)
    assert_allclose(fit.se / fit.dispersion**0.5, [np.nan, *rest.se / rest.dispersion**0.5], rtol=1e-7)


@pytest.mark.parametrize("gap", [1e-2, 1e-5, 1e-8])
def test_one_close_pair_out_of_order_has_a_finite_maximum(gap):
    x = np.r_[-np.arange(1.0, 9), gap, -gap, np.arange(1.0, 9)]
    X, y = np.c_[np.ones(18), x], np.repeat([0.0, 1], 9)
    fit = jaxlm.fit_arrays(X, y, family="binomial")
    assert_allclose(fit.coef, canonical_fit(X, y, "binomial")[0], rtol=1e-6, atol=1e-7)


def test_only_a_row_of_weight_zero_stands_in_the_way():
    X, y = np.c_[np.ones(5), [-2, -1, 1, 2, 3]], [0, 0, 1, 1, 0]
    with pytest.warns(jaxlm.FitWarning, match="no_finite_mle"):
        fit = jaxlm.fit_arrays(X, y, family="binomial", weights=[1, 1, 1, 1, 0])
    assert fit.coef[1] == np.inf
    assert jaxlm.fit_arrays(X, y, family="binomial", weights=[1, 1, 1, 1, 1e-6]).converged


@pytest.mark.parametrize("link", ["Logit", "Probit", "CLogLog"])
def test_a_far_outlier_that_agrees_with_the_fit_changes_nothing(rng, link):
    X = design(rng, 200, 2)
    y = rng.binomial(1, special.expit(2 * X[:, 1]))
    far = np.r_[X, [[1, 1e4], [1, -1e4]]]
    fit = jaxlm.fit_arrays(far, [*y, 1, 0], family="binomial", link=link.lower())
    assert_allclose(fit.coef, glm(X, y, "binomial", link).params, rtol=1e-7)


def test_a_far_outlier_against_the_fit_is_not_clipped():
    X, y, times = np.c_[np.ones(5), [-1, -1, 1, 1, 60]], np.array([0, 1, 0, 1, 0]), [9e4, 1e4, 1e4, 9e4, 1]
    fit = jaxlm.fit_arrays(X, y, family="binomial", link="probit", freq_weights=times)
    coef, _ = maximize(lambda at: special.log_ndtr((2 * y - 1) * (X @ at)) * times / 1e5, np.zeros(2))
    assert_allclose(fit.coef, coef, atol=1e-7)


def test_uneven_weights_never_change_the_status(rng):
    X, Y = small_problems(rng, "binomial", 1020)
    with troubled():
        even = jaxlm.fit_arrays(X, Y, family="binomial")
        uneven = jaxlm.fit_arrays(X, Y, family="binomial", weights=rng.choice([1e-3, 1, 1, 1e3], Y.shape))
    assert_array_equal(uneven.status, even.status)


@pytest.mark.parametrize("unit", [1e-12, 1e-6, 1e9])
def test_tiny_rates_are_not_zeros(rng, unit):
    X, Y = small_problems(rng, "poisson", 300)
    with troubled():
        counts, rates = (jaxlm.fit_arrays(X, y, family="poisson") for y in (Y, Y * unit))
    assert_array_equal(rates.status, counts.status)
    assert_allclose(rates.coef[counts.converged, 1:], counts.coef[counts.converged, 1:], rtol=1e-6, atol=1e-7)


def test_zeros_alone_have_no_finite_maximum_in_any_count_family(rng):
    for family in ("poisson", "negative_binomial", "zero_inflated_poisson"):
        with troubled():
            assert jaxlm.fit_arrays(design(rng), np.zeros(60), family=family).status == "no_finite_mle", (
                family
            )


@pytest.mark.parametrize("family", ["negative_binomial", "zero_inflated_poisson"])
@pytest.mark.parametrize("n", [12, 30])
def test_only_zeros_have_a_mean_of_zero_whatever_the_further_parameter_does(rng, family, n):
    X, Y = design(rng, n, 3, (8,)), rng.poisson(3, (8, n)) * 1.0
    Y[2:], Y[5:, :3] = 0, np.nan
    with troubled():
        fit = jaxlm.fit_arrays(X, Y, family=family)[2:]
    assert_array_equal(fit.status, "no_finite_mle")
    assert_array_equal(fit.coef, np.tile([-np.inf, np.nan, np.nan, np.nan], (6, 1)))
    assert_allclose(fit.loglik, 0, atol=1e-12)


@pytest.mark.parametrize(("family", "link", "far"), [("gaussian", "log", 200), ("binomial", "logit", 100)])
def test_a_start_far_out_is_not_taken_for_a_limit(rng, family, link, far):
    X = design(rng, 60, 2)
    y = np.exp(X[:, 1] + rng.normal(0, 0.2, 60)) if family == "gaussian" else draw(rng, family, X)
    fit = jaxlm.fit_arrays(X, y, family=family, link=link, start={"x0": far, "x1": 0})
    assert_allclose(fit.coef, jaxlm.fit_arrays(X, y, family=family, link=link).coef, rtol=1e-8)


def test_a_maximum_beyond_the_range_of_the_arithmetic_is_not_taken_for_a_limit(rng):
    X = design(rng, 60, 2)
    with troubled():
        fit = jaxlm.fit_arrays(
            X, 1e-170 * np.exp(X[:, 1] + rng.normal(0, 0.2, 60)), family="gamma", link="log"
        )
    assert fit.status != "no_finite_mle"
