"""`by=` for curves and `mle`, and a term that is added once: against lone fits and closed forms."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxlm
from jaxlm.numerics.lengths import AnyLength
from jaxlm.numerics.programs import trace

rng = np.random.default_rng(0)
LABELS = rng.permutation(np.repeat(["b", "a", "d", "c"], [9, 40, 9, 21]))
X = rng.uniform(0, 3, len(LABELS))
Y = 4 * np.exp(-0.6 * X) + rng.normal(0, 0.2, len(X))
CLUSTER = rng.integers(0, 6, len(X))
CURVE_START, START = {"a": 3.0, "k": 1.0}, {"mu": 1.0, "log_sd": 0.0}


def decay(x, a, k):
    return a * jnp.exp(-k * x)


def centred(x, a, k):
    return a * jnp.exp(-k * (x - x.mean()))


def normal(params, y):
    return -(((y - params["mu"]) / jnp.exp(params["log_sd"])) ** 2) / 2 - params["log_sd"]


def assert_alike(batch, alone, members=("coef", "se", "loglik", "nobs", "aic")):
    assert list(batch.groups) == list("abcd")
    for label in batch.groups:
        lone = alone(label == LABELS)
        for name in members:
            assert_allclose(getattr(batch[label], name), getattr(lone, name), rtol=1e-6, err_msg=name)


def first(function):
    return lambda y, m, w: function(y)


@pytest.mark.parametrize(
    ("function", "couples"),
    [
        (lambda y, m, w: jax.scipy.stats.norm.logpdf(y, m @ w) + m[:, 1] * w[0], False),
        (lambda y, m, w: jax.nn.logsumexp(y[:, None] * w + m.cumsum(axis=1), axis=1), False),
        (lambda y, m, w: jnp.where(y > 0, w[y.astype(int)], jnp.ones_like(y)) / w.sum(), False),
        (lambda y, m, w: m.reshape(2, -1)[0], True),
        (first(lambda y: y - y.mean()), True),
        (first(lambda y: y / len(y)), True),
        (first(lambda y: y / y.size), True),
        (first(lambda y: y * 2 if y.shape[0] > 5 else y), True),
        (first(lambda y: y - y[0]), True),
        (first(lambda y: y[y.astype(int)]), True),
        (first(lambda y: y[::-1]), True),
        (first(lambda y: y * jnp.arange(y.shape[0])), True),
        (first(lambda y: (y[:, None] * y).sum(axis=1)), True),
        (first(lambda y: jnp.roll(y, 1)), True),
        (first(lambda y: jax.lax.scan(lambda c, v: (c + v, c), 0.0, y)[1]), True),
        (first(jnp.cumsum), True),
        (first(jnp.sort), True),
        (first(jnp.sum), True),
    ],
)
def test_rows_are_padded_only_if_each_is_read_alone(function, couples):
    def traced(n):
        shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in [(n,), (n, 2), (2,)]]
        return trace(lambda arguments: function(*arguments), shapes, "It")

    assert AnyLength.of(traced, [4, 6]).couples_rows == couples


@pytest.mark.parametrize("curve", [decay, centred])
def test_curves_by_group_are_their_lone_fits(curve, tmp_path):
    y = np.where(np.arange(len(Y)) == 3, np.nan, Y)
    fits = jaxlm.fit_curve(curve, X, y, CURVE_START, by=LABELS, cov="HC3")
    members = ("coef", "se", "loglik", "nobs", "r2")
    assert_alike(fits, lambda own: jaxlm.fit_curve(curve, X[own], y[own], CURVE_START, cov="HC3"), members)
    own = LABELS == "c"
    lone = jaxlm.fit_curve(curve, X[own], y[own], CURVE_START, cov="HC3")
    assert_allclose(fits.residuals()[own], lone.residuals(), atol=1e-7)
    assert_allclose(fits.predict_interval(X, by=LABELS)[own], lone.predict_interval(X[own]), rtol=1e-6)
    assert_allclose(fits.predict(X[:5])[2], lone.predict(X[:5]), rtol=1e-6)
    fits.save(tmp_path / "fit")
    loaded = jaxlm.load(tmp_path / "fit", curve=curve)
    assert_allclose(loaded.predict(X, by=LABELS)[own], lone.predict(X[own]), rtol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(fits)).fitted, fits.fitted)


def test_a_column_of_the_table_labels_curves_and_new_rows():
    table = pd.DataFrame({"x": X, "drug": LABELS})
    start = {"a": [3.0, 4.0, 5.0, 3.0], "k": 1.0}
    fits = jaxlm.fit_curve(lambda t, a, k: decay(t["x"], a, k), table, Y, start, by="drug")
    assert list(fits.tidy()["drug"]) == list("aabbccdd")
    assert_allclose(fits.predict(table), fits.fitted)
    lone = jaxlm.fit_curve(decay, X[LABELS == "b"], Y[LABELS == "b"], CURVE_START)
    assert_allclose(fits.confint(method="profile")[1], lone.confint(method="profile"), rtol=1e-5)
    assert np.isnan(fits.predict({"x": [1, 2], "drug": ["a", "z"]}, unseen="nan")).tolist() == [False, True]
    with pytest.raises(ValueError, match="did not see"):
        fits.predict({"x": [1.0], "drug": ["z"]})


@pytest.mark.parametrize(
    ("loglik", "options"),
    [
        (normal, {}),
        (normal, {"cluster": CLUSTER}),
        (normal, {"cluster": CLUSTER, "cov": "jackknife"}),
        (normal, {"cov": "HAC", "lags": 2}),
        (lambda p, y: normal(p, y.cumsum() / len(y)), {"cov": "HC1"}),
        (lambda p, y: normal(p, y[1:] - y[:-1]), {}),
        (lambda p, y: normal(p, y).sum(), {}),
        (lambda p, y: (normal(p, y), -(p["mu"] ** 2)), {}),
        (lambda p, y: (normal(p, y), -len(y) * p["mu"] ** 2), {}),
    ],
)
def test_mle_by_group_is_its_lone_fits(loglik, options):
    def alone(own):
        cut = {name: value[own] if name == "cluster" else value for name, value in options.items()}
        return jaxlm.mle(loglik, START, Y[own], **cut)

    assert_alike(jaxlm.mle(loglik, START, Y, by=LABELS, **options), alone)


def test_a_recursion_sees_only_its_own_rows():
    def smoothed(mu, y):
        return -((jax.lax.scan(lambda level, v: ((level + v) / 2,) * 2, 0.0, y[::-1])[1] - mu) ** 2)

    fits = jaxlm.mle(smoothed, 0.0, Y, by=LABELS)
    for label in "ab":
        y = Y[label == LABELS]
        assert_allclose(fits[label].coef, (y * (1 - 0.5 ** np.arange(1, len(y) + 1))).mean())


def test_groups_may_have_data_of_their_own_and_be_resampled():
    shifts = np.arange(4.0)
    data, axes = {"y": Y, "shift": shifts}, {"y": None, "shift": 0}
    fits = jaxlm.mle(lambda p, d: normal(p, d["y"] + d["shift"]), START, data, by=LABELS, in_axes=axes)
    assert_allclose(fits.params["mu"], pd.Series(Y).groupby(LABELS).mean() + shifts)
    draws = pickle.loads(pickle.dumps(fits)).bootstrap(300)
    assert (draws.nobs == fits.nobs).all()
    assert_allclose(draws.coef[..., 0].std(axis=0), fits.se[:, 0], rtol=0.15)


def test_an_extended_likelihood_counts_its_extra_term_once():
    def extended(params, t):
        return jnp.log(params["n"] * params["rate"]) - params["rate"] * t, -params["n"]

    start, n = {"n": 10.0, "rate": 1.0}, len(X)
    fit = jaxlm.mle(extended, start, X)
    assert_allclose([*fit.coef, fit.se[0], fit.nobs], [n, 1 / X.mean(), np.sqrt(n), n])
    assert_allclose(fit.loglik, n * np.log(n / X.mean()) - 2 * n)
    assert_allclose(jaxlm.mle(extended, start, X, by=LABELS).params["n"], [40, 9, 21, 9])
    for refused in (
        fit.bootstrap,
        lambda: jaxlm.mle(extended, start, X, cov="HC0"),
        lambda: jaxlm.mle(extended, start, X, cluster=CLUSTER),
    ):
        with pytest.raises(ValueError, match=r"\(rows, extra\)"):
            refused()


def test_labels_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="78 labels"):
        jaxlm.fit_curve(decay, X, Y, CURVE_START, by=LABELS[1:])
    with pytest.raises(ValueError, match="78 labels"):
        jaxlm.mle(normal, START, Y, by=LABELS[1:])
    with pytest.raises(ValueError, match="one response at a time"):
        jaxlm.fit_curve(decay, X, np.stack([Y, Y]), CURVE_START, by=LABELS)
    with pytest.raises(ValueError, match="each row of by="):
        jaxlm.mle(lambda p, y: normal(p, y[1:]), START, Y, by=LABELS, cov="HC0")
