"""A batch equals its problems fitted singly, whatever their neighbours are."""

import numpy as np
import pytest
from helpers import assert_same, design, draw, troubled
from numpy.testing import assert_allclose, assert_array_equal

import jaxlm


def awkward(rng, family):
    """A design with a rare level, and six responses: with gaps, with that level at zero, and all zero."""
    X = design(rng)
    X[:, 2] = np.arange(60) < 6
    Y = draw(rng, family, X, (6,))
    Y[1, 10:30], Y[2, :6], Y[3] = np.nan, 0, 0 if family != "gaussian" else Y[3]
    return X, Y


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial", "negative_binomial"])
def test_shared_and_stacked_designs_equal_single_fits(rng, family):
    X, Y = awkward(rng, family)
    with troubled():
        singles = [jaxlm.fit_arrays(X, y, family=family) for y in Y]
        assert_same(jaxlm.fit_arrays(X, Y, family=family), singles)
        assert_same(jaxlm.fit_arrays(np.tile(X, (6, 1, 1)), Y, family=family), singles)


def test_leading_axes_broadcast(rng):
    X, w = design(rng, batch=(2, 1)), rng.uniform(0.5, 2, (2, 1, 60))
    Y, offset = draw(rng, "poisson", X[0, 0], (3,)), rng.normal(size=(3, 60))
    fit = jaxlm.fit_arrays(X, Y, family="poisson", weights=w, offset=offset)
    assert (fit.cov.shape, fit.status.shape, len(fit)) == ((2, 3, 3, 3), (2, 3), 2)
    for i, j in np.ndindex(2, 3):
        assert_same(
            fit[i][j], jaxlm.fit_arrays(X[i, 0], Y[j], family="poisson", weights=w[i, 0], offset=offset[j])
        )


@pytest.mark.parametrize("copies", [1, 5000])
def test_a_batch_of_broadcast_views_keeps_its_shape(rng, copies):
    X = design(rng)
    y = draw(rng, "poisson", X)
    fit = jaxlm.fit_arrays(X, np.broadcast_to(y, (copies, 60)), family="poisson")
    assert_allclose(
        fit.coef, np.tile(jaxlm.fit_arrays(X, y, family="poisson").coef, (copies, 1)), strict=True
    )


def test_stragglers_and_bad_neighbours_change_no_other_problem(rng):
    X, hard = awkward(rng, "poisson")
    Y = draw(rng, "poisson", X, (3000,)) + 1
    clean = jaxlm.fit_arrays(X, Y, family="poisson")
    places = np.array([0, 511, 512, 1777, 2999])
    Y[places] = [hard[2], hard[3], np.eye(60)[20] * 1e6 + np.eye(60)[0], np.eye(60)[7], hard[0] * 1e9]
    with pytest.warns(jaxlm.FitWarning, match="Of 3,000 problems") as caught:
        dirty = jaxlm.fit_arrays(X, Y, family="poisson")
    assert len(caught) == 1
    assert_allclose(np.delete(dirty.coef, places, 0), np.delete(clean.coef, places, 0), rtol=1e-12)
    with troubled():
        singles = [jaxlm.fit_arrays(X, y, family="poisson") for y in Y[places]]
    assert_same(dirty[places], singles, members=("coef", "se"))


def test_on_invalid_marks_the_bad_problems_and_fits_the_rest(rng):
    X = design(rng)
    Y = draw(rng, "poisson", X, (6,))
    Y[1, 5], Y[2, 7], Y[3] = -1, np.inf, np.nan
    with pytest.raises(ValueError, match=r"problem [12]"):
        jaxlm.fit_arrays(X, Y, family="poisson")
    with pytest.warns(jaxlm.FitWarning, match="2 ended as invalid_data"):
        fit = jaxlm.fit_arrays(X, Y, family="poisson", on_invalid="status")
    assert_array_equal(fit.status[1:4], ["invalid_data", "invalid_data", "not_identified"])
    assert np.isnan([fit.coef[1:4], fit.se[1:4]]).all()
    assert_same(fit[[0, 4, 5]], [jaxlm.fit_arrays(X, y, family="poisson") for y in Y[[0, 4, 5]]])


def test_several_responses_each_keep_their_own_rows(rng):
    X, Y = awkward(rng, "poisson")
    table = {"x": X[:, 1], "z": X[:, 2], "a": Y[0], "b": Y[1]}
    singles = [jaxlm.fit_arrays(X, y, family="poisson") for y in Y[:2]]
    assert_same(jaxlm.fit("a + b ~ x + z", table, family="poisson"), singles)
    assert_same(jaxlm.fit("~ x + z", table, responses=Y[:2], family="poisson"), singles)
