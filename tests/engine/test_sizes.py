"""Both sides of every size at which the engine changes its ways, against statsmodels or a closed form."""

import operator

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from helpers import design, draw, glm, troubled
from numpy.testing import assert_allclose, assert_array_equal

import jaxlm
from jaxlm.designs import dense
from jaxlm.fitting import estimation, loop
from jaxlm.numerics import linalg, mapping
from jaxlm.numerics.derivatives import FEW_NUMBERS
from jaxlm.objectives import penalties
from jaxlm.runtime import compiler, lanes, sizes

SIDES = pytest.mark.parametrize("side", [0, 1], ids=["below", "above"])


def check(rng, n=60, p=3, size=1, stacked=False):
    """Fit a Poisson batch, and compare its first and last problems."""
    X = design(rng, n, p, (size,) * stacked) / np.r_[1, np.full(p - 1, np.sqrt(p))]
    Y = draw(rng, "poisson", X, (size,))
    fits = jaxlm.fit_arrays(X, Y, family="poisson")
    for i in {0, size - 1}:
        expected = glm(X[i] if stacked else X, Y[i], "poisson")
        assert_allclose([fits.coef[i], fits.se[i]], [expected.params, expected.bse], rtol=1e-7, atol=1e-11)
    return fits._solution.data.batch


@SIDES
@pytest.mark.parametrize("width", [1, 23, linalg._WIDEST_ELIMINATED, 255])
def test_columns(rng, width, side):
    check(rng, 4 * width + 60, width + side, size=1 if width > 100 else 9)


@SIDES
@pytest.mark.parametrize("width", [1, 31])
def test_columns_of_a_compiled_product(rng, compiled, width, side):
    check(rng, 200, width + side, size=2, stacked=True)


@SIDES
@pytest.mark.parametrize("size", [1, linalg._FEWEST_ELIMINATED - 1, sizes.FEW])
@pytest.mark.parametrize("compiles", [False, True])
def test_problems(rng, request, compiles, size, side):
    if compiles:
        request.getfixturevalue("compiled")
    check(rng, size=size + side)


@SIDES
def test_short_rows(rng, side):
    check(rng, mapping._SHORT - 1 + side, size=40)


@SIDES
@pytest.mark.parametrize("compiles", [False, True])
def test_a_second_chunk(rng, request, cpu_sizes, compiles, side):
    if compiles:
        request.getfixturevalue("compiled")
    cpu_sizes(state=64 * 16, on_host=2**13)
    assert len(check(rng, size=64 + side).chunks()) == 1 + side


@SIDES
def test_blocks_of_rows(rng, cpu_sizes, side):
    cpu_sizes(block=2**10, kept=2**10 * side)
    assert check(rng, 2 * 128 - 1 + side).is_tall == side


@SIDES
def test_a_borrowed_curvature(rng, cpu_sizes, side):
    cpu_sizes(block=2**15)
    assert sizes.borrows_curvature(12_799 + side, 16) == side
    check(rng, 12_799 + side, 16)


@SIDES
@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.usefixtures("host")
def test_the_work_that_repays_compiling(rng, monkeypatch, request, stacked, side):
    if request.config.getoption("--compiled"):
        pytest.skip("it sets the sizes itself")
    work = 40 * check(rng, size=40).objective.work
    monkeypatch.setattr(sizes, "COMPILED_ROWS", 0)
    monkeypatch.setattr(sizes, "COMPILED_WORK", work // (sizes.OWN_DESIGNS if stacked else 1) + 1 - side)
    assert check(rng, size=40, stacked=stacked).chunks()[0].placement[:2] == (False, side)


@SIDES
def test_statistics_that_repay_compiling(rng, monkeypatch, compiled, side):
    monkeypatch.setattr(sizes, "ONE_PASS", 1 if side else 2**40)
    X = design(rng)
    y = draw(rng, "poisson", X)
    fit, expected = jaxlm.fit_arrays(X, y, family="poisson", cov="HC0"), glm(X, y, "poisson")
    assert_allclose(
        [fit.loglik, fit.deviance, fit.null_deviance],
        [expected.llf, expected.deviance, expected.null_deviance],
    )
    assert_allclose(fit.se, expected.model.fit(cov_type="HC0", tol=1e-13).bse, rtol=1e-6)
    assert_allclose(fit.leverage(), expected.get_hat_matrix_diag(), rtol=1e-7)


@SIDES
def test_the_pairs_of_a_shared_design(rng, monkeypatch, side):
    monkeypatch.setattr(dense, "_MOST_PAIRS", 60 * 6 - side)
    check(rng, size=40)


@SIDES
def test_least_squares_that_is_refined(rng, monkeypatch, side):
    monkeypatch.setattr(estimation, "_REFINED_ENTRIES", 60 * 3 - side)
    X = design(rng) + np.array([0, 50, 0])
    y = draw(rng, "gaussian", X)
    assert_allclose(jaxlm.fit_arrays(X, y).coef, np.linalg.lstsq(X, y)[0], rtol=1e-10)


@SIDES
def test_firths_derivatives_in_parts(rng, monkeypatch, side):
    monkeypatch.setattr(penalties, "_MOST_ENTRIES", 2**3 - side)
    fit = jaxlm.fit("y ~ x", {"x": [0, 1], "y": [0, 7]}, family="binomial", trials=9, firth=True)
    assert_allclose(fit.coef.cumsum(), np.log([0.5 / 9.5, 7.5 / 2.5]))  # a half is added to each cell


def test_a_group_longer_than_a_chunk(rng, cpu_sizes):
    cpu_sizes(state=16 * 9)
    g = np.repeat(np.arange(40), [1500] + [20] * 39)
    X = design(rng, len(g), 2)
    y = draw(rng, "poisson", X)
    fits = jaxlm.fit("y ~ x", {"x": X[:, 1], "y": y, "g": g}, family="poisson", by="g")
    assert len(fits._solution.data.batch.chunks()[0].parts) > 1
    for i in 0, 39:
        expected = glm(X[g == i], y[g == i], "poisson")
        assert_allclose([fits.coef[i], fits.se[i]], [expected.params, expected.bse], rtol=1e-7)
        assert_allclose(fits.fitted[g == i], expected.mu, rtol=1e-7)


@pytest.mark.parametrize("looped", [False, True])
def test_stragglers_go_on_alone(rng, monkeypatch, cpu_sizes, compiled, looped):
    cpu_sizes(state=64 * 4)
    monkeypatch.setattr(sizes, "LOOPED", 1 if looped else 2**40)
    evaluated, run = [], compiler.run
    monkeypatch.setattr(compiler, "run", lambda *given: evaluated.append(len(given[3])) or run(*given))
    y, start = rng.poisson(5, (256, 30)), np.where(np.arange(256) % 64 == 3, 30.0, 1.5)
    with troubled():
        fits = jaxlm.mle(lambda eta, y: y * eta - np.e**eta, start, y, in_axes=0, start_axes=0)
    assert_allclose(fits.coef[:, 0], np.log(y.mean(axis=1)))
    assert_array_equal(fits.iterations > loop._COMPILED_STEPS, start == 30)
    assert evaluated.count(4) > 15 and len(evaluated) < 60  # the four share their steps


def test_a_coefficient_that_only_the_last_chunk_holds(rng, cpu_sizes):
    cpu_sizes(state=64 * 16)
    X = design(rng) @ np.triu(np.ones((3, 3)))
    Y, limit = draw(rng, "gaussian", X, (200,)), np.r_[np.full(199, np.inf), 0]
    fits = jaxlm.fit_arrays(X, Y, names=["a", "b", "c"], bounds={"c": (-limit, limit)})
    assert_allclose(fits.se[0], glm(X, Y[0], "gaussian").bse)
    assert_allclose(fits.se[-1, :2], glm(X[:, :2], Y[-1], "gaussian").bse)


@SIDES
def test_an_argument_that_is_too_large_to_repeat(monkeypatch, x64, side):
    monkeypatch.setattr(lanes, "_MOST_REPEATED", 64 - side)
    data, factor = np.arange(64.0), np.array([3.0])
    assert compiler.run(
        compiler.Call(operator.mul), data, (factor,), np.array([7]), lanes.Layout(64, 32)
    ) == [21]


@SIDES
@pytest.mark.usefixtures("host")
def test_the_memory_of_a_likelihood_that_returns_its_sum(rng, side):
    y, starts = rng.normal(size=50_000), np.zeros(sizes.FEW + side)
    fits = jaxlm.mle(lambda mu, y: -((y - mu) ** 2).sum() / 2, starts, y, start_axes=0)
    assert_allclose(fits.coef, y.mean())
    tiling = fits._solution.data.batch.chunks()[0].tiling
    assert tiling.piece * len(y) <= 2**20 and tiling.piece_on_host * len(y) <= 2**24


@SIDES
@pytest.mark.parametrize("loops", [False, True])
def test_parameters_that_are_differentiated_in_pairs(rng, side, loops):
    X = design(rng, 80, FEW_NUMBERS + side)
    y, names = draw(rng, "poisson", X), [f"b{j}" for j in range(X.shape[1])]

    def mean(x, **params):
        eta = sum(params[name] * x[name] for name in names)
        return jax.lax.map(jnp.exp, eta) if loops else jnp.exp(eta)

    def loglik(params, x):
        return y * jnp.log(mean(x, **params)) - mean(x, **params)

    x, start = dict(zip(names, X.T, strict=True)), dict.fromkeys(names, 0.0)
    expected = glm(X, y, "poisson")
    for fit in jaxlm.mle(loglik, start, x), jaxlm.fit_curve(mean, x, y, start, family="poisson"):
        assert_allclose([fit.coef, fit.se], [expected.params, expected.bse], rtol=1e-7)


@SIDES
def test_a_streams_first_step_on_a_borrowed_curvature(rng, tmp_path, side):
    X = design(rng, 12_799 + side, 16) / np.r_[1, np.full(15, 4)]
    y = draw(rng, "poisson", X)
    pq.write_table(pa.table({"y": y} | {f"x{j}": X[:, j] for j in range(1, 16)}), tmp_path / "rows.parquet")
    fit, expected = jaxlm.fit("y ~ .", ds.dataset(tmp_path), family="poisson"), glm(X, y, "poisson")
    assert_allclose([fit.coef, fit.se], [expected.params, expected.bse], rtol=1e-7)
