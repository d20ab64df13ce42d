"""Robust covariances where rows are tied, fitted exactly or needed by a coefficient, and what they refuse."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from helpers import troubled
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import jaxlm
from jaxlm import plot

HAC = {"cov": "HAC", "lags": 2}
MONTHS = np.array(["Jan", "Feb", "Mar", "Apr", "May", "Jun"])


def matrix(table):
    return np.c_[np.ones(len(table)), table.x, table.z]


def plane(x, a, b, c):
    return a + b * x["x"] + c * x["z"]


def normal(params, data):
    return -((data[1] - data[0] @ params["b"]) ** 2) / 2


def by_each_entry(table, **options):
    """Return a function for each entry point, which fits the same plane."""
    X, y, start = matrix(table), table.y.to_numpy(), {"b": np.zeros(3)}
    return [
        lambda: jaxlm.fit("y ~ x + z", table, **options),
        lambda: jaxlm.fit_arrays(X, y, **options),
        lambda: jaxlm.fit_curve(plane, table[["x", "z"]], y, dict.fromkeys("abc", 0.0), **options),
        lambda: jaxlm.mle(normal, start, (X, y), **options),
    ]


def driscoll_kraay(rows):
    options = {"time": pd.factorize(rows.year, sort=True)[0], "maxlags": 2, "use_correction": False}
    return smf.ols("y ~ x + z", rows).fit(cov_type="hac-groupsum", cov_kwds=options).cov_params()


def jackknife_se(estimates):
    return np.sqrt((len(estimates) - 1) * np.var(estimates, axis=0))


def test_hac_adds_up_tied_times(table):
    shuffled = table.sample(frac=1, random_state=0)
    for fit in by_each_entry(shuffled, **HAC, time=shuffled.year):
        assert_allclose(fit().cov, driscoll_kraay(table), rtol=1e-7)


def test_hac_counts_the_times_that_a_group_has(table):
    holed = table.assign(y=table.y.mask(table.half & (table.year == 2)))
    fit = jaxlm.fit("y ~ x + z", holed, by="half", cov="HAC", lags=2, time="year")
    for one, (_, rows) in zip(fit, holed.dropna().groupby("half"), strict=True):
        assert_allclose(one.cov, driscoll_kraay(rows), rtol=1e-9)


def test_hac_refuses_times_without_an_order(table):
    text = MONTHS[table.year]
    for time in (
        text,
        pd.Series(text, dtype="category"),
        pl.Series(text, dtype=pl.Categorical),
        pa.array(text).dictionary_encode(),
    ):
        for fit in by_each_entry(table, **HAC, time=time):
            with pytest.raises(ValueError, match=r"time.* is text"):
                fit()


def test_hac_follows_a_ranking_or_else_the_values(table):
    text = MONTHS[table.year]
    for time in (
        pd.Series(pd.Categorical(text, MONTHS, ordered=True)),
        pl.Series(text, dtype=pl.Enum(MONTHS.tolist())),
        pd.Series(pd.Categorical(table.year, [3, 0, 5, 1, 4, 2])),
    ):
        for fit in by_each_entry(table, **HAC, time=time)[:2]:
            assert_allclose(fit().cov, driscoll_kraay(table), rtol=1e-9)


@pytest.mark.parametrize("cov", ["HC2", "HC3"])
def test_a_leverage_of_one_costs_only_what_that_row_moves(table, cov, tmp_path):
    rows = table.assign(strike=1.0 * (table.index == 0))
    expected = smf.ols("y ~ x", table[1:]).fit(cov_type=cov, use_t=True)
    band = [[np.nan] * 2, *expected.get_prediction(rows[1:3]).conf_int()]
    fit = jaxlm.fit("y ~ x + strike", rows, cov=cov)
    fit.save(tmp_path / "fit")
    for one in (fit, jaxlm.load(tmp_path / "fit"), jaxlm.fit("y + y2 ~ x + strike", rows, cov=cov)[0]):
        assert_allclose(one.se, [*expected.bse, np.nan], rtol=1e-9)
        assert_allclose(one.predict_interval(rows[:3]), band, rtol=1e-9)
        assert_allclose(one.wald_test("x + Intercept").se, expected.t_test("x + Intercept").sd.item())
        assert np.isnan([one.wald_test("x + strike").pvalue, one.f_test.pvalue]).all()
        assert f"No {cov} error for strike" in one.summary()
    assert_allclose(fit.anova().pvalue, [expected.pvalues.x, np.nan])


def test_a_baseline_of_one_row_leaves_the_slope_its_error(table):
    rows = table.assign(g=np.where(table.index == 0, "a", "b"), k=table.k + 1, x=table.x + 1e4)
    fit = jaxlm.fit("k ~ x + g", rows, family="poisson", cov="HC3")
    X, y, mu = np.c_[np.ones(59), table.x[1:]], rows.k[1:].to_numpy(), fit.fitted[1:]
    moves = np.linalg.solve(X.T * mu @ X, X.T)
    h = mu * np.sum(X.T * moves, axis=0)
    assert_allclose(fit.se, [np.nan, np.linalg.norm(moves[1] * (y - mu) / (1 - h)), np.nan], rtol=1e-7)


def test_a_leverage_of_one_is_told_from_rounding_in_a_long_table(rng):
    x, y = rng.normal(size=(2, 20_000))
    rows = pd.DataFrame({"x": x, "y": y, "g": np.r_[0, rng.integers(1, 40, len(x) - 1)]})
    se = jaxlm.fit("y ~ x + C(g)", rows, cov="HC3").se
    assert np.flatnonzero(np.isfinite(se)).tolist() == [1]


def test_the_jackknife_keeps_the_slope_beside_cluster_dummies(table):
    slopes = [smf.ols("y ~ x + C(year)", table[table.year != g]).fit().params.x for g in range(6)]
    fit = jaxlm.fit("y ~ x + C(year)", table, cluster="year", cov="jackknife")
    assert_allclose(fit.se, [np.nan, jackknife_se(slopes), *[np.nan] * 5], rtol=1e-8)
    assert_allclose(fit.anova().stat, [fit.stat[1] ** 2, np.nan])
    assert np.isnan(fit.predict_interval(table[:3])).all()
    assert np.isnan(fit.derived(lambda b: b["x"] + b["Intercept"]).se)


def test_the_jackknife_keeps_predictions_that_need_no_lost_coefficient(table):
    rows = table.assign(rare=1.0 * ((table.year == 1) & table.half))
    fit = jaxlm.fit("y ~ x + rare", rows, cluster="year", cov="jackknife")
    refits = [smf.ols("y ~ x" if g == 1 else "y ~ x + rare", rows[rows.year != g]).fit() for g in range(6)]
    margin = 2.5705818356 * jackknife_se([refit.predict(rows[:1]).item() for refit in refits])  # t(5)
    assert_allclose(np.diff(fit.predict_interval(rows[:2]))[:, 0], [2 * margin, np.nan], rtol=1e-8)


def test_a_nonlinear_jackknife_loses_only_what_a_refit_cannot_tell(table):
    rows = table.assign(z=1.0 * (table.year != 1))  # without year 1, z is the intercept
    slopes = [
        smf.ols("y ~ x" if g == 1 else "y ~ x + z", rows[rows.year != g]).fit().params.x for g in range(6)
    ]
    for fit in by_each_entry(rows, cov="jackknife", cluster=rows.year):
        assert_allclose(fit().se, [np.nan, jackknife_se(slopes), np.nan], rtol=1e-6)


def test_the_jackknife_survives_an_infinite_theta():
    rows = pd.DataFrame(
        {"k": [2, 3, 2, 3, 2, 14, 4, 5, 5, 4, 6, 5], "x": [0] * 6 + [1] * 6, "c": [*range(6)] * 2}
    )
    means = np.log([rows[rows.c != g].groupby("x").k.mean() for g in range(6)])
    fit = jaxlm.fit("k ~ x", rows, family="negative_binomial", cluster="c", cov="jackknife")
    expected = jackknife_se(np.c_[means[:, 0], means[:, 1] - means[:, 0]])
    assert_allclose(fit.se, [*expected, np.nan], rtol=1e-6)
    assert_array_equal(np.isnan(fit.predict_interval(rows[:1])), False)
    assert_array_equal(np.isnan(fit.predict_interval(rows[:1], kind="observation")), True)


def test_the_bootstrap_ignores_autocorrelation_only_if_told_to(table):
    fit = jaxlm.fit("y ~ x", table, **HAC)
    with pytest.raises(ValueError, match="autocorrelation"):
        fit.bootstrap(5, seed=0)
    plain = jaxlm.fit("y ~ x", table).bootstrap(5, seed=0)
    assert_allclose(fit.bootstrap(5, seed=0, method="rows").coef, plain.coef)


@pytest.mark.parametrize("options", [{"cluster": "firm"}, {"cov": "HC0"}, {"cov": "HAC", "lags": 2}])
def test_a_robust_fit_refuses_likelihood_ratios(table, options):
    larger, smaller = jaxlm.fit("y ~ x + z", table), jaxlm.fit("y ~ x", table)
    robust = jaxlm.fit("y ~ x + z", table, **options)
    for ask in (
        lambda: robust.lr_test(smaller),
        lambda: larger.lr_test(jaxlm.fit("y ~ x", table, **options)),
        lambda: robust.confint(method="profile"),
        lambda: plot.profile(robust, "x", ax=Figure().subplots()),
    ):
        with pytest.raises(ValueError, match=r"Wald.*bootstrap"):
            ask()
    with pytest.raises(ValueError, match="bootstrap"):
        robust.dispersion_interval()
    assert robust.anova().lr is None


def test_a_robust_summary_does_not_advise_a_likelihood_ratio(table):
    with troubled():
        fit = jaxlm.fit("k ~ f", table.assign(k=table.k * (table.f != "c")), family="poisson", cov="HC0")
    assert "Separation" in fit.summary()
    assert "lr_test" not in fit.summary()
    with troubled():
        rows = table.assign(k=(table.k + 1) * (table.f != "c"))
        fit = jaxlm.fit("k ~ f", rows, family="poisson", link="identity", cov="HC0")
    assert "bootstrap" in fit.summary()
    assert "profile" not in fit.summary()


@pytest.mark.parametrize("lags", [500, 10**10])
def test_hac_takes_more_lags_than_rows(table, lags):
    X, times = matrix(table), np.arange(len(table))
    moves = np.linalg.pinv(X) * smf.ols("y ~ x + z", table).fit().resid.to_numpy()
    expected = moves @ (-np.abs(times - times[:, None]) / (lags + 1)) @ moves.T  # the moves add up to 0
    assert_allclose(jaxlm.fit("y ~ x + z", table, cov="HAC", lags=lags).cov, expected, rtol=1e-7)


@pytest.mark.parametrize("options", [{"cov": "HC3"}, {"cov": "jackknife", "cluster": "year"}])
def test_a_lost_baseline_leaves_the_other_levels_their_errors(table, options, tmp_path):
    rows = table.assign(g=np.where(table.index == 0, "a", np.where(table.half, "b", "c")))
    fit, others = jaxlm.fit("y ~ x + g", rows, **options), rows[1:]
    if options["cov"] == "HC3":
        model = smf.ols("y ~ x + g", others).fit(cov_type="HC3")
        difference, mean = model.bse["g[T.c]"], model.get_prediction(rows[1:2]).se_mean[0]
    else:
        refits = [smf.ols("y ~ x + g", others[others.year != g]).fit() for g in range(6)]
        difference = jackknife_se([refit.params["g[T.c]"] for refit in refits])
        mean = jackknife_se([refit.predict(rows[1:2]).item() for refit in refits])
    critical = 2.0032407188 if options["cov"] == "HC3" else 2.5705818356  # t(56) and t(5)
    fit.save(tmp_path / "fit")
    for one in (fit, jaxlm.load(tmp_path / "fit")):
        assert np.isfinite(one.se).tolist() == [False, True, False, False]
        assert_allclose(one.wald_test("g[T.c] = g[T.b]").se, difference, rtol=1e-8)
        widths = np.diff(one.predict_interval(rows[:2]))[:, 0]
        assert_allclose(widths, [np.nan, 2 * critical * mean], rtol=1e-8)
