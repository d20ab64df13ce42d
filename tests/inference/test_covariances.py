import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import troubled
from numpy.testing import assert_allclose
from scipy import stats

import jaxlm


def matrix(table):
    return np.c_[np.ones(len(table)), table.x, table.z]


@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC2", "HC3"])
def test_frequency_weights_are_repeated_rows(table, cov):
    expected = smf.ols("y ~ x + z", table.loc[table.index.repeat(table.w)]).fit(cov_type=cov, use_t=True)
    fit = jaxlm.fit("y ~ x + z", table, freq_weights="w", cov=cov)
    assert_allclose(fit.cov, expected.cov_params(), rtol=1e-9)
    assert_allclose(fit.pvalue, expected.pvalues, rtol=1e-8)


def test_clusters_of_one_and_two_ways(table):
    model = smf.ols("y ~ x + z", table)
    for ways in ("firm", ["firm", "year"]):
        expected = model.fit(cov_type="cluster", cov_kwds={"groups": table[ways].to_numpy()}, use_t=True)
        fit = jaxlm.fit("y ~ x + z", table, cluster=ways)
        assert_allclose(fit.cov, expected.cov_params(), rtol=1e-9)
        assert_allclose(fit.pvalue, expected.pvalues, rtol=1e-8)


def test_a_missing_label_drops_its_row(table):
    labels = [None, *table.firm.astype(str)[1:]]
    fit = jaxlm.fit_arrays(matrix(table), table.y, cluster=labels)
    assert_allclose(fit.cov, jaxlm.fit("y ~ x + z", table[1:], cluster="firm").cov)


def test_hac_orders_the_usable_rows_by_time(table):
    holed = table.assign(t=np.arange(60), y=table.y.mask(table.index == 7))
    expected = smf.ols("y ~ x + z", holed).fit(cov_type="HAC", cov_kwds={"maxlags": 3})
    fit = jaxlm.fit("y ~ x + z", holed.sample(frac=1, random_state=0), cov="HAC", lags=3, time="t")
    assert_allclose(fit.cov, expected.cov_params(), rtol=1e-9)


def test_jackknife(table):
    coef = np.array([smf.ols("y ~ x + z", table[table.firm != g]).fit().params for g in range(10)])
    fit = jaxlm.fit("y ~ x + z", table, cluster="firm", cov="jackknife")
    assert_allclose(fit.cov, np.cov(coef.T) * 81 / 10, rtol=1e-8)


@pytest.mark.parametrize("cov", [None, "jackknife"])
def test_groups_have_clusters_of_their_own(table, cov):
    fit = jaxlm.fit("y ~ x + z", table, by="half", cluster="firm", cov=cov)
    for one, (_, rows) in zip(fit, table.groupby("half"), strict=True):
        alone = jaxlm.fit("y ~ x + z", rows, cluster="firm", cov=cov)
        assert_allclose(one.cov, alone.cov, rtol=1e-8)
        assert_allclose(one.pvalue, alone.pvalue, rtol=1e-8)


def test_the_bread_is_the_expected_information(table):
    X, y = matrix(table), table.k.to_numpy()
    fit = jaxlm.fit_arrays(X, y, family="poisson", link="sqrt", cov="HC3")
    eta = X @ fit.coef
    bread = np.linalg.inv(4 * X.T @ X)
    h = 4 * np.sum(X @ bread * X, axis=1)
    scores = X * (2 * (y - eta**2) / eta / (1 - h))[:, None]
    assert_allclose(fit.cov, bread @ scores.T @ scores @ bread, rtol=1e-8)


def test_mle_takes_its_scores_from_the_rows(table):
    def loglik(params, data):
        eta = data[0] @ params["b"]
        return data[1] * eta - jnp.exp(eta)

    def fit(function=loglik, **options):
        return jaxlm.mle(function, {"b": np.zeros(3)}, (X, y), **options)

    X, y = matrix(table), table.k.to_numpy()
    model = sm.Poisson(y, X)
    expected = model.fit(disp=0, cov_type="HC0")
    scores = model.score_obs(expected.params)
    assert_allclose(fit(cov="HC0").cov, expected.cov_params(), rtol=1e-7)
    assert_allclose(fit(cov="opg").cov, np.linalg.inv(scores.T @ scores), rtol=1e-7)
    for options in ({"cluster": table.firm}, {"cluster": table.firm, "cov": "jackknife"}):
        assert_allclose(
            fit(**options).cov, jaxlm.fit_arrays(X, y, family="poisson", **options).cov, rtol=1e-6
        )
    with pytest.raises(ValueError, match="one value for each row"):
        fit(lambda *given: loglik(*given).sum(), cov="HC0")


def test_robust_errors_do_not_depend_on_the_origin_or_on_aliased_columns(table):
    moved = table.assign(x=(table.x + 1e7) * 1e3, twice=2 * table.z)
    with troubled():
        fit = jaxlm.fit("y ~ x + z + twice", moved, cov="HC3")
    expected = jaxlm.fit("y ~ x + z", table, cov="HC3")
    assert_allclose(fit.stat[1:], [*expected.stat[1:], np.nan], rtol=1e-7)


def test_generalized_least_squares_with_missing_rows(table):
    X, y = matrix(table), np.array([table.y, table.y2])
    y[1, 5] = np.nan
    sigma = 0.6 ** np.abs(np.subtract.outer(np.arange(60), np.arange(60))) * np.sqrt(
        np.outer(table.w, table.w)
    )
    for fit, response in zip(jaxlm.fit_arrays(X, y, error_cov=sigma), y, strict=True):
        keep = ~np.isnan(response)
        expected = sm.GLS(response[keep], X[keep], sigma[keep][:, keep]).fit()
        assert_allclose(fit.cov, expected.cov_params(), rtol=1e-9)
        assert_allclose([fit.loglik, fit.r2], [expected.llf, expected.rsquared], rtol=1e-9)
        assert_allclose(fit.residuals()[keep], expected.resid, rtol=1e-8)
    errors = (fit.simulate(4000) - fit.fitted)[:, :2]
    assert_allclose(stats.pearsonr(*errors.T)[0], 0.6, atol=0.04)


def test_expected_information_is_found_for_a_users_family(table):
    @jaxlm.family(mu="sqrt")
    def counts(y, mu, log_mu):
        return y * log_mu - mu

    @jaxlm.family(mu="identity")
    def logistic(y, mu):
        return mu - y - 2 * jnp.logaddexp(0, mu - y)

    X = matrix(table)
    fit = jaxlm.fit_arrays(X, table.k, family=counts.with_(mean=lambda mu: mu), cov="expected")
    assert_allclose(fit.cov, np.linalg.inv(4 * X.T @ X), rtol=1e-9)
    with pytest.raises(ValueError, match="logistic"):
        jaxlm.fit_arrays(X, table.y, family=logistic.with_(mean=lambda mu: mu), cov="expected")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": "HAC"}, "needs lags"),
        ({"lags": 2}, "HAC"),
        ({"cov": "HAC", "lags": -1}, "lags must be"),
        ({"cov": "jackknife"}, "cluster"),
        ({"cov": "HC3", "cluster": "firm"}, "HC3"),
        ({"cluster": ["firm", "year", "f"]}, "pair"),
        ({"cluster": np.zeros(60)}, "at least two"),
        ({"cov": "expected", "family": "student_t"}, "student_t"),
        ({"error_cov": np.ones((60, 60))}, "positive definite"),
        ({"error_cov": np.eye(59)}, "shape"),
        ({"error_cov": np.eye(60), "weights": "w"}, "weights"),
        ({"error_cov": np.eye(60), "by": "half"}, "by="),
        ({"error_cov": np.eye(60), "family": "poisson"}, "gaussian"),
    ],
)
def test_bad_combinations_are_refused(table, options, message):
    with pytest.raises(ValueError, match=message):
        jaxlm.fit("k ~ x", table, **options)
