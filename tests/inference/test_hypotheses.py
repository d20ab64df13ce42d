import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import troubled
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.multivariate.manova import MANOVA
from statsmodels.stats.multitest import multipletests

import jaxlm
from jaxlm.inference import adjust
from jaxlm.inference.hypotheses import read_hypothesis

NAMES = ["x", "x:z", "g[T.a, b]", "I(x - 1)"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x", [[1, 0, 0, 0, 0]]),
        ("2*x - x:z/4 = 1e1", [[2, -0.25, 0, 0, 10]]),
        ("g[T.a, b] = I(x - 1), -(x + 1) == 2", [[0, 0, 1, -1, 0], [-1, 0, 0, 0, 3]]),
        ("x = `x:z` = 0", [[1, 0, 0, 0, 0], [0, 1, 0, 0, 0]]),
        ("(x = 1), (I(x - 1))", [[1, 0, 0, 0, 1], [0, 0, 0, 1, 0]]),
        ("(((x + 1) * 2 = 0; (x:z) = 3))", [[2, 0, 0, 0, -2], [0, 1, 0, 0, 3]]),
    ],
)
def test_text_is_parsed(text, expected):
    assert_allclose(np.column_stack(read_hypothesis(text, NAMES)), expected)


@pytest.mark.parametrize(
    "given",
    [
        "",
        "xx",
        "x * x:z",
        "x = ",
        "(x",
        "(x = 0",
        "(x = 0) + 1",
        "x = 0)",
        "x, 2*x",
        "1 = 1",
        "print(x)",
        [[1, 0]],
    ],
)
def test_bad_hypotheses_are_refused(given):
    with pytest.raises(ValueError, match="hypothesis"):
        read_hypothesis(given, NAMES)


def test_wald_and_overall_f(table):
    fit, expected = jaxlm.fit("y ~ x + z", table), smf.ols("y ~ x + z", table).fit()
    want = expected.f_test("x = 1, z = Intercept")
    for test in (fit.wald_test("x = 1, z = Intercept"), fit.wald_test([[0, 1, 0], [-1, 0, 1]], [1, 0])):
        assert_allclose([test.stat, test.pvalue, test.df, test.df_resid], [want.fvalue, want.pvalue, 2, 57])
    assert_allclose(fit.wald_test("x").se, fit.se[1])
    assert_allclose([fit.f_test.stat, fit.adj_r2], [expected.fvalue, expected.rsquared_adj])
    assert_allclose(fit.dispersion_interval(0.9), expected.ssr / stats.chi2.ppf([0.95, 0.05], 57))


def test_joint_tests_keep_their_digits_with_powers_of_years(table):
    years = table.assign(t=table.year + 2000)
    raw = jaxlm.fit("y ~ t + I(t**2) + I(t**3)", years).wald_test("t, I(t**2), I(t**3)".replace("**", " ** "))
    assert_allclose(raw.stat, smf.ols("y ~ year + I(year**2) + I(year**3)", years).fit().fvalue, rtol=1e-6)


def test_likelihood_ratios(table):
    test = jaxlm.fit("y ~ x + z", table).lr_test(jaxlm.fit("y ~ x", table))
    expected = smf.ols("y ~ x + z", table).fit().compare_f_test(smf.ols("y ~ x", table).fit())
    assert_allclose([test.stat, test.pvalue, test.df], expected)

    larger, smaller = (jaxlm.fit(f, table, family="poisson") for f in ("k ~ x + f", "k ~ x"))
    assert_allclose(larger.lr_test(smaller).pvalue, stats.chi2.sf(smaller.deviance - larger.deviance, 2))
    with pytest.raises(ValueError, match="smaller"):
        smaller.lr_test(larger)
    for formula, rows in (("k ~ x", table[1:]), ("w ~ x", table)):
        with pytest.raises(ValueError, match="same rows"):
            larger.lr_test(jaxlm.fit(formula, rows, family="poisson"))


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({}, "F"),
        ({"dispersion": 2.0}, "χ²"),
        ({"family": "poisson"}, "χ²"),
        ({"family": "gamma"}, "F"),
        ({"family": "quasipoisson"}, "F"),
    ],
)
def test_a_likelihood_ratio_names_its_statistic_and_holds_twice_the_difference(table, options, name):
    rows = table.assign(k=table.k + 1)
    full, both, z, x = (jaxlm.fit(f"k ~ {terms}", rows, **options) for terms in ("x * z", "x + z", "z", "x"))
    expected = 2 * np.array([both.loglik - z.loglik, both.loglik - x.loglik, full.loglik - both.loglik])
    for test, lr in ((both.lr_test(z), expected[0]), (full.anova(), expected)):
        assert_allclose(test.lr, lr, rtol=1e-6)
        assert_allclose(test.tidy().lr, lr, rtol=1e-6)
        assert {name, f"{expected[0]:.5g}"} <= set(str(test).split())


def test_ratios_are_tested_against_one(table):
    fit = jaxlm.fit("k + w ~ x + z", table, family="poisson")
    expected = smf.poisson("w ~ x + z", table).fit(disp=0)
    rows = fit.tidy(terms=["z", "x"], exponentiate=True)
    assert list(rows.term) == ["z", "x"] * 2
    want = np.c_[np.exp(expected.params), np.exp(expected.conf_int()), expected.bse, expected.pvalues]
    assert_allclose(rows[["estimate", "low", "high", "se", "pvalue"]][2:], want[[2, 1]], rtol=1e-7)
    with pytest.raises(ValueError, match="terms must be among"):
        fit.tidy(terms=["q"])

    def values(b):
        return {"ratio": jnp.exp(b["x"]), "slope": b["z"]}

    ratio = np.exp(expected.params.x)
    stat = [(ratio - 1) / (ratio * expected.bse.x), expected.tvalues.z]
    for null in ([1, 0], {"slope": 0, "ratio": 1}):
        assert_allclose(fit.derived(values, null=null).stat[1], stat, rtol=1e-7)
    assert {"null", "z", "0.125"} <= set(str(fit.derived(values, null=0.125)).split())
    for null in (np.nan, "one", [1, 2, 3], {"ratio": 1}):
        with pytest.raises(ValueError, match="null must be"):
            fit.derived(values, null=null)


def test_small_sample_tests_are_exact_for_a_gaussian(table):
    larger, smaller = (jaxlm.fit(f, table, formulas={"sigma": "~ 1"}) for f in ("y ~ x + z", "y ~ x"))
    expected = smf.ols("y ~ x + z", table).fit()
    assert_allclose(larger.pvalue[:3], expected.pvalues, rtol=1e-6)
    assert_allclose(larger.confint()[:3], expected.conf_int(), rtol=1e-7)
    assert_allclose(
        [larger.lr_test(smaller).pvalue, larger.wald_test("z").pvalue], expected.pvalues.z, rtol=1e-7
    )


def test_a_separated_fit_keeps_its_likelihood_ratio(table):
    emptied = table.assign(k=table.k * (table.f != "c"))
    with troubled():
        fit = jaxlm.fit("k ~ f", emptied, family="poisson")
    means = emptied.groupby("f").k.transform("mean")
    expected = (
        2 * (stats.poisson.logpmf(emptied.k, means) - stats.poisson.logpmf(emptied.k, emptied.k.mean())).sum()
    )
    assert_allclose(fit.lr_test(jaxlm.fit("k ~ 1", emptied, family="poisson")).stat, expected)
    assert_allclose(fit.anova().stat, [expected])
    assert np.isnan(fit.wald_test("f[T.c]").pvalue)


def test_anova_is_of_type_two(table):
    found = jaxlm.fit("y ~ f * x", table).anova().tidy()
    expected = sm.stats.anova_lm(smf.ols("y ~ f * x", table).fit(), typ=2).loc[found.term]
    assert_allclose(found[["stat", "df", "pvalue"]], expected[["F", "df", "PR(>F)"]])

    def deviance(terms):
        return smf.glm(f"k ~ {terms}", table, family=sm.families.Poisson()).fit().deviance

    drops = [deviance(a) - deviance(b) for a, b in (("x", "f + x"), ("f", "f + x"), ("f + x", "f * x"))]
    assert_allclose(jaxlm.fit("k ~ f * x", table, family="poisson").anova().stat, drops, rtol=1e-7)


def test_anova_in_a_group_without_the_baseline_level(table):
    rows = table[~(table.half & (table.f == "a"))]
    with troubled():
        found = jaxlm.fit("y ~ f + x", rows, by="half").anova()
    expected = sm.stats.anova_lm(smf.ols("y ~ f + x", rows[rows.half]).fit(), typ=2)
    assert_allclose(found.stat[1], expected.F[:2])


def test_delta_method_in_a_batch(table):
    fit = jaxlm.fit("y + y2 ~ x + z", table)
    found = fit.derived(lambda b: {"ratio": b["x"] / b["z"], "growth": jnp.exp(b["x"])})
    _, x, z = fit.coef.T
    slopes = np.c_[0 * x, 1 / z, -x / z**2]
    assert_allclose(found.estimate, np.c_[x / z, np.exp(x)])
    assert_allclose(found.se[:, 0] ** 2, np.einsum("mi,mij,mj->m", slopes, fit.cov, slopes))
    assert list(found.tidy("holm").term) == ["ratio", "growth"] * 2
    with pytest.raises(ValueError, match="no coefficient 'q'"):
        fit.derived(lambda b: b["q"])


@pytest.mark.parametrize(("test", "row"), [("wilks", 0), ("pillai", 1)])
def test_several_responses(table, test, row):
    fit = jaxlm.fit("y + y2 + k ~ f + x", table)
    expected = MANOVA.from_formula("y + y2 + k ~ f + x", table).mv_test().results
    found = fit.manova(test=test).tidy().set_index("term")[["value", "df", "df_resid", "stat", "pvalue"]]
    for term in ("f", "x"):
        assert_allclose(found.loc[term], expected[term]["stat"].iloc[row].astype(float), rtol=1e-8)
    assert_allclose(fit.manova("f[T.b], f[T.c]", test).stat, found.stat["f"])
    assert_allclose(fit.residual_cov(), np.cov(fit.residuals(), ddof=4))
    assert_allclose(fit.cross_cov()[1, :, 1], fit.cov[1])


@pytest.mark.parametrize(("method", "theirs"), [("fdr", "fdr_bh"), ("holm", "holm")])
def test_adjustment_skips_what_is_no_test(rng, method, theirs):
    pvalues = rng.random((30, 2)) ** 40
    pvalues[::4, 1] = np.nan
    for found, given in zip(adjust(pvalues, method).T, pvalues.T, strict=True):
        exists = ~np.isnan(given)
        assert_allclose(found[exists], multipletests(given[exists], method=theirs)[1])
        assert np.isnan(found[~exists]).all()
