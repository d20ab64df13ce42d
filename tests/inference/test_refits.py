import numpy as np
import pytest
import statsmodels.formula.api as smf
from helpers import glm, troubled
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxlm

CUTOFF = stats.chi2.ppf(0.95, 1)


def test_profile_limits_lower_the_likelihood_by_the_cutoff(table):
    X, y = np.c_[np.ones(60), table.x, table.z], table.k.to_numpy()
    fit = jaxlm.fit_arrays(X, y, family="poisson")
    for j, limits in enumerate(fit.confint(method="profile")):
        held = [glm(np.delete(X, j, 1), y, "poisson", offset=X[:, j] * limit).llf for limit in limits]
        assert_allclose(2 * (fit.loglik - np.array(held)), CUTOFF, rtol=1e-7)
        assert limits[0] < fit.coef[j] < limits[1]


def test_a_linear_models_profile_is_its_t_interval(table):
    with troubled():
        fit = jaxlm.fit("y ~ x + z + I(x + z)", table, by="half")
    assert_allclose(fit.confint(0.9, "profile"), fit.confint(0.9), rtol=1e-8)


def test_a_profile_is_open_where_the_likelihood_is(table):
    with troubled():
        fit = jaxlm.fit("k ~ 0 + f", table.assign(k=table.k * (table.f != "c")), family="poisson")
    expected = [-np.inf, np.log(CUTOFF / 2 / (table.f == "c").sum())]
    assert_allclose(fit.confint(method="profile", names="f[c]"), [expected], rtol=1e-7)


def test_a_profile_stops_at_a_bound(table):
    free = jaxlm.fit("k ~ x + z", table, family="poisson")
    low = free.coef[1] - free.se[1]
    fit = jaxlm.fit(
        "k ~ x + z", table, family="poisson", bounds={"x": (low, None)}, fixed={"z": free.coef[2]}
    )
    limits = fit.confint(method="profile")
    assert limits[1, 0] == low
    assert np.isnan(limits[2]).all()


@pytest.mark.parametrize(
    ("options", "method", "like"),
    [
        ({}, "rows", {"cov": "HC0"}),
        ({"freq_weights": "w"}, "rows", {"cov": "HC0"}),
        ({"cluster": np.arange(60) // 2}, None, {"cov": "HC0"}),
        ({"weights": "w"}, "model", {}),
        ({"by": "half"}, "model", {}),
    ],
)
def test_the_bootstrap_estimates_the_error(table, options, method, like):
    draws = jaxlm.fit("y2 ~ x + z", table, **options).bootstrap(1000, 3, method)
    assert_allclose(draws.coef.std(axis=0), jaxlm.fit("y2 ~ x + z", table, **options, **like).se, rtol=0.15)


def test_the_bootstrap_is_seeded_and_puts_its_draws_first(table):
    fit = jaxlm.fit("y + y2 ~ x + z", table)
    draws = fit.bootstrap(200, 1)
    assert draws.coef.shape == (200, 2, 3)
    assert_array_equal(draws.nobs, 60)
    assert_array_equal(draws.coef, fit.bootstrap(200, 1).coef)
    expected = np.quantile(draws.coef, [0.05, 0.95], axis=0).transpose(1, 2, 0)
    assert_allclose(fit.confint(0.9, "bootstrap", draws=200, seed=1), expected)


def test_absurd_draws_are_refused(table):
    fit = jaxlm.fit("y ~ x + z", table)
    for ask in (fit.bootstrap, fit.simulate, lambda draws: fit.confint(method="bootstrap", draws=draws)):
        with pytest.raises(ValueError, match="at most 1,000,000"):
            ask(10**12)
    batch = jaxlm.fit("y + y2 ~ x + z", table)[np.zeros(2048, int)]
    for ask in (batch.bootstrap, batch.simulate):
        with pytest.raises(ValueError, match="16 GiB"):
            ask(10**6)


def test_failed_refits_are_counted(table):
    rare = table.assign(k=np.where(table.index < 3, [2, 0, 0] * 20, table.k), x=table.index < 3)
    with pytest.warns(jaxlm.FitWarning, match="Of 12 problems, .* no_finite_mle"):
        jaxlm.fit("k ~ x + z", rare, family="poisson").bootstrap(12, 0)


def test_influence_in_a_weighted_linear_model(table):
    fit = jaxlm.fit("y ~ x + z", table.assign(y=table.y.mask(table.index == 0)), weights="w")
    scaled = table[1:][["x", "z", "y"]].assign(one=1).mul(np.sqrt(table.w[1:]), axis=0)
    expected = smf.ols("y ~ 0 + one + x + z", scaled).fit().get_influence()
    assert_allclose(fit.leverage(), [np.nan, *expected.hat_matrix_diag])
    assert_allclose(fit.cooks_distance(), [np.nan, *expected.cooks_distance[0]])
    assert_allclose(fit.residuals("studentized"), [np.nan, *expected.resid_studentized_external])


def test_rows_come_back_in_the_tables_order(table):
    shuffled = table.sample(frac=1, random_state=0)
    fit = jaxlm.fit("y ~ x + z", shuffled, by="half")
    for key, rows in shuffled.groupby("half"):
        assert_allclose(fit.fitted[shuffled.half == key], smf.ols("y ~ x + z", rows).fit().fittedvalues)


def test_quantile_residuals_lie_within_the_jump(table):
    fit = jaxlm.fit("k ~ x + z", table, family="poisson")
    below, above = stats.poisson.cdf([table.k - 1, table.k], fit.fitted)
    place = (stats.norm.cdf(fit.residuals("quantile")) - below) / (above - below)
    assert stats.kstest(place, "uniform").pvalue > 0.01
    assert_allclose(fit.simulate(4000, 0).mean(axis=0), fit.fitted, rtol=0.1)


def test_a_missing_hook_is_named(table):
    @jaxlm.family(mu="log")
    def counts(y, mu, log_mu):
        return y * log_mu - mu

    fit = jaxlm.fit("k ~ x + z", table, family=counts)
    for ask, hook in (
        (lambda: fit.fitted, "mean"),
        (lambda: fit.deviance, "saturated"),
        (fit.simulate, "sample"),
    ):
        with pytest.raises(ValueError, match=rf"with_\({hook}"):
            ask()
