import subprocess
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.stats.multitest import multipletests

import jaxlm


def test_a_single_fit_has_scalars_and_no_length(linear):
    assert type(linear.status) is str
    assert isinstance(linear.nobs, np.integer) and isinstance(linear.df_resid, np.integer)
    assert isinstance(linear.aic, float)
    assert linear and linear.groups is None
    assert linear.params["x"] == linear.coef[linear.names.index("x")]
    for use in (len, iter, lambda fit: fit[0]):
        with pytest.raises(TypeError, match="single fit"):
            use(linear)


def test_changing_a_member_leaves_the_fit_alone(linear, table):
    before = str(linear), linear.predict(table)
    for name in ("coef", "se", "cov", "pvalue"):
        getattr(linear, name)[...] = 0
    linear.names.clear()
    assert str(linear) == before[0]
    assert_array_equal(linear.predict(table), before[1])


def test_a_large_member_is_shared_but_cannot_be_changed(rng):
    Y = rng.normal(size=(9000, 4))
    fits = jaxlm.fit_arrays(np.ones((4, 1)), Y)
    assert np.shares_memory(fits.coef, fits.coef)  # so indexing it in a loop copies nothing
    with pytest.raises(ValueError, match="read-only"):
        fits.coef[0] = 0
    with pytest.raises(ValueError, match="WRITEABLE"):
        fits.coef.flags.writeable = True
    assert_allclose(fits.coef[:, 0], Y.mean(axis=1))


def test_changing_any_result_of_a_batch_leaves_it_alone(grouped):
    before = grouped.tidy(), grouped.glance()
    test, tidy = grouped.wald_test("x = 0"), grouped.tidy()
    for values in (
        *grouped.params.values(),
        grouped.groups,
        grouped.nobs,
        test.se,
        test.estimate,
        test.df_resid,
    ):
        values[:] = values[::-1] * 2
    tidy.loc[:, ["estimate", "se"]] = 0.0
    tidy.loc[:, "g"] = "z"
    assert grouped.tidy().equals(before[0]) and grouped.glance().equals(before[1])


@pytest.mark.parametrize("key", [1, -1, slice(1, None), [2, 0, 0], np.array([True, False, True])])
def test_a_batch_is_indexed_like_an_array(grouped, key):
    assert_array_equal(grouped[key].coef, grouped.coef[key])
    assert_allclose(grouped[key].loglik, grouped.loglik[key])
    assert_array_equal(grouped[key].groups, np.array(list("abc"))[key])


def test_text_chooses_a_group_or_response(grouped, table):
    assert_array_equal(grouped[::-1]["c"].coef, grouped.coef[2])
    assert jaxlm.fit("y + z ~ x", table)["z"].groups == "z"
    with pytest.raises(KeyError, match=r"fit\.params"):
        grouped["x"]


def test_iteration_and_an_empty_choice(grouped):
    assert [one.groups for one in grouped] == list("abc")
    with pytest.raises(IndexError):
        grouped[3]
    none = grouped[~grouped.converged]
    assert not none and len(none.tidy()) == len(none.glance()) == 0 and "0 fits" in str(none)


def test_an_empty_choice_has_empty_results(table):
    none = jaxlm.fit("y + z ~ x", table)[np.zeros(2, bool)]
    assert none.predict(table).shape == none.fitted.shape == (0, 60)
    assert none.predict_interval(table, kind="observation").shape == (0, 60, 2)
    assert none.confint(method="bootstrap", draws=3).shape == (0, 2, 2)
    assert none.evaluate(table).loglik.shape == (0,)
    for test in (none.lr_test(none), none.derived(lambda b: b["x"] ** 2), none.anova()):
        assert len(test.tidy(adjust="fdr")) == 0
    with pytest.raises(ValueError, match="several responses"):
        none.manova()


def test_keys_of_several_columns_responses_and_axes(table):
    both = jaxlm.fit("y ~ x", table.assign(status=np.arange(60) % 2), by=["g", "status"])
    assert both.groups[1] == ("a", 1)
    assert list(both.tidy().columns[:3]) == ["g", "status_", "term"]
    assert list(jaxlm.fit("y + z ~ x", table)[::-1].glance()["response"]) == ["z", "y"]
    grid = jaxlm.fit_arrays(table[["x", "z"]], table.y.to_numpy() * np.arange(1, 7).reshape(2, 3, 1))
    assert grid[1].shape == (3,)
    assert grid[1].glance()[["problem_0", "problem_1"]].to_numpy().tolist() == [[1, 0], [1, 1], [1, 2]]


def test_tidy_and_glance_match_statsmodels(grouped, table):
    tidy, glance = grouped.tidy(adjust="fdr"), grouped.glance()
    fits = [smf.ols("y ~ x", rows).fit() for _, rows in table.groupby("g")]
    assert list(tidy.g) == list("aabbcc") and list(tidy.term) == ["Intercept", "x"] * 3
    expected = np.vstack([np.c_[f.params, f.bse, f.tvalues, f.pvalues, f.conf_int()] for f in fits])
    assert_allclose(tidy[["estimate", "se", "stat", "pvalue", "low", "high"]], expected, rtol=1e-8)
    assert_allclose(
        tidy.pvalue_adjusted[1::2], multipletests(expected[1::2, 3], method="fdr_bh")[1], rtol=1e-8
    )
    assert_allclose(glance[["loglik", "r2", "nobs"]], [[f.llf, f.rsquared, f.nobs] for f in fits])


def test_one_fit_is_adjusted_across_its_terms(linear):
    assert_allclose(linear.tidy("holm").pvalue_adjusted, multipletests(linear.pvalue, method="holm")[1])


@pytest.mark.parametrize(("make", "kind"), [(pl.from_pandas, pl.DataFrame), (pa.table, pa.Table)])
def test_tables_come_back_in_the_callers_kind(table, make, kind):
    fit = jaxlm.fit("y ~ x", make(table), by="g")
    assert isinstance(fit.tidy(), kind) and isinstance(fit.glance(), kind)


def test_printing_a_fit_of_arrays_imports_nothing_heavy():
    code = (
        "import sys, numpy as np, jaxlm; print(jaxlm.fit_arrays(np.ones((4, 1)), [1, 2, 4, 3.0]));"
        "assert not {'pandas', 'matplotlib', 'sklearn', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
