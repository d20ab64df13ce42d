"""Row blocks, coded factors and screens against the plain dense fit, on awkward inputs."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, design, draw, troubled
from numpy.testing import assert_array_equal

import jaxlm
from jaxlm.designs import Coded
from jaxlm.inputs import frames
from jaxlm.runtime import Batch

TROUBLES = ["none", "sorted", "rare level", "aliased", "separated", "weights", "missing", "timestamps", "all"]


def spy(monkeypatch, module, name):
    """The results of a function, to show that a fast path was taken."""
    results, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: results.append(original(*a, **k)) or results[-1])
    return results


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize(("family", "n", "p"), [("poisson", 13_001, 16), ("gaussian", 3001, 4)])
def test_row_blocks_with_a_sampled_start(rng, monkeypatch, cpu_sizes, family, n, p, trouble):
    X, w = design(rng, n, p), np.ones(n)
    y = draw(rng, family, X / 2)
    if trouble in ("sorted", "all"):
        X, y = X[np.argsort(y)], np.sort(y)
    if trouble in ("rare level", "separated", "all"):
        X[:, 1] = np.isin(np.arange(n), [1001, 1002, n - 1])
        y[X[:, 1] == 1] = 4 * (trouble == "rare level")
    if trouble in ("timestamps", "all"):
        X[:, 2] += 1.7e9
    if trouble in ("aliased", "all"):
        X[:, -1] = 2 * X[:, 2]
    if trouble in ("weights", "all"):
        w = rng.lognormal(0, 2, n) * (np.arange(n) > n // 4)
    if trouble in ("missing", "all"):
        y[::7], X[: n // 5, 2] = np.nan, np.nan
    with troubled():
        cpu_sizes(block=2**30)
        plain = jaxlm.fit_arrays(X, y, family=family, weights=w)
        cpu_sizes(block=2**12)
        taken, cut = spy(monkeypatch, Batch, "sample"), spy(monkeypatch, Batch, "chunks")
        assert_same(jaxlm.fit_arrays(X, y, family=family, weights=w), plain)
    assert any(len(chunks[0].parts) > 1 for chunks in cut)
    assert taken or family == "gaussian"  # least squares needs no start


@pytest.mark.parametrize("trouble", [*TROUBLES, "empty cell", "zero baseline"])
@pytest.mark.parametrize(("formula", "family"), [("y ~ x + a * b", "poisson"), ("y ~ b + a * x", "gaussian")])
def test_coded_factors(rng, monkeypatch, formula, family, trouble):
    a, b, x, w = np.arange(600) % 10, np.arange(600) // 10 % 3, rng.normal(size=600), np.ones(600)
    y = rng.poisson(np.exp(1 + x / 3 + a / 10)) * 1.0
    if trouble in ("rare level", "all"):
        a[(a == 9) & (np.arange(600) > 10)] = 8
    if trouble in ("aliased", "all"):
        x = np.sqrt(a)
    if trouble in ("timestamps", "all"):
        x = x + 1e6
    if trouble in ("separated", "zero baseline", "all"):
        y[a == (0 if trouble == "zero baseline" else 4)] = 0
    if trouble in ("weights", "all"):
        w = rng.lognormal(0, 2, 600) * (rng.random(600) < 0.9)
    if trouble in ("missing", "all"):
        y[::7], x[100:130] = np.nan, np.nan
    if trouble == "empty cell":
        b[(a == 2) & (b == 1)] = 2
    table = pd.DataFrame({"y": y, "x": x, "w": w, "a": a.astype(str), "b": b.astype(str)})
    table[["a", "b"]] = "level " + table[["a", "b"]]
    table = table.sort_values(["a", "y"]) if trouble == "sorted" else table
    with troubled():
        plain = jaxlm.fit(formula, table, family=family, weights="w")
        monkeypatch.setattr(frames, "_DENSE_ENTRIES", 0)
        designs = spy(monkeypatch, frames, "design_of")
        assert_same(jaxlm.fit(formula, table, family=family, weights="w"), plain, rtol=1e-6)
    assert isinstance(designs[0], Coded)


@pytest.mark.parametrize("controls", ["plain", "aliased", "timestamps", "missing"])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_screen_equals_one_fit_for_each_candidate(rng, family, controls):
    X, candidates, w = design(rng), rng.integers(0, 3, (8, 60)) * 1.0, rng.uniform(0.5, 2, 60)
    y = draw(rng, family, X)
    candidates[1, ::4] = np.nan
    candidates[2], candidates[3] = 2, 3 * X[:, 1]
    candidates[4] = (y == 0) & (np.arange(60) < 20)
    candidates[5] += 1e8
    candidates[6] *= 1e-9
    X[:, 2] = {"aliased": 1 - X[:, 1], "timestamps": X[:, 2] + 1.7e9}.get(controls, X[:, 2])
    if controls == "missing":
        X[3, 1], y[8] = np.nan, np.nan
    with troubled():
        fit = jaxlm.screen(X, y, candidates, family=family, weights=w)
        singles = [jaxlm.fit_arrays(np.c_[X, one], y, family=family, weights=w) for one in candidates]
    assert_array_equal(np.isnan(fit.coef[:, -1]), [0, 0, 1, 1, family == "gaussian", 0, 0, 0])
    assert_same(fit, singles, rtol=1e-6)
