import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import troubled
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import jaxlm
from jaxlm.inference import prediction


@pytest.fixture
def new(table):
    return table.iloc[:7].assign(x=np.linspace(-3, 3, 7))


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(prediction, "_ENTRIES", 40)


def test_linear_intervals_match_statsmodels(table, new):
    fit = jaxlm.fit("y ~ x * g", table, weights="exposure")
    reference = smf.wls("y ~ x * g", table, weights=table.exposure).fit()
    expected = reference.get_prediction(new, weights=new.exposure.to_numpy())
    assert_allclose(fit.predict(new), expected.predicted_mean)
    assert_allclose(fit.predict_interval(new, level=0.9), expected.conf_int(alpha=0.1))
    assert_allclose(fit.predict_interval(new, kind="observation"), expected.conf_int(obs=True))


def test_poisson_matches_statsmodels(counts, table, new):
    reference = smf.glm("count ~ x + g", table, family=sm.families.Poisson(), exposure=table.exposure).fit()
    expected = reference.get_prediction(new, exposure=new.exposure.to_numpy())
    assert_allclose(counts.predict(new), expected.predicted_mean)
    assert_allclose(counts.predict(new, scale="link"), np.log(expected.predicted_mean))
    assert_allclose(counts.predict_interval(new), expected.conf_int(), rtol=1e-5)


def test_an_offset_is_never_dropped_or_doubled(counts, table, new):
    logs, expected = np.log(table.exposure), counts.predict(new)
    named = jaxlm.fit("count ~ x + g", table.assign(o=logs), family="poisson", offset="o")
    given = jaxlm.fit("count ~ x + g", table, family="poisson", offset=logs)
    assert_allclose(named.predict(new.assign(o=logs)), expected)
    assert_allclose(given.predict(new, offset=logs[:7]), expected)
    assert_allclose(named.predict(new, offset=0), expected / new.exposure)
    for fit in (named, given):
        with pytest.raises(ValueError, match="offset="):
            fit.predict(new)
    with pytest.raises(ValueError, match="twice"):
        counts.predict(new, offset=logs[:7])


def test_missing_inputs_and_new_levels(linear, new):
    rows = {"x": [0, np.nan, 0], "g": ["a", "a", "d"]}
    with pytest.raises(ValueError, match="unseen"):
        linear.predict(rows)
    assert_allclose(linear.predict(rows, unseen="nan"), [linear.coef[0], np.nan, np.nan])
    assert linear.predict(new[:0]).shape == (0,)
    assert linear.predict_interval(new[:0]).shape == (0, 2)


def test_each_row_goes_to_its_group(grouped, table, new):
    fits = {key: smf.ols("y ~ x", rows).fit() for key, rows in table.groupby("g")}
    expected = np.vstack(
        [fits[g].get_prediction(new[i : i + 1]).conf_int(obs=True) for i, g in enumerate(new.g)]
    )
    assert_allclose(grouped.predict_interval(new, kind="observation"), expected)
    assert_allclose(grouped[::-1].predict(new), expected.mean(axis=1))
    assert_allclose(
        grouped[1:].predict(new, unseen="nan"), np.where(new.g == "a", np.nan, expected.mean(axis=1))
    )
    assert_allclose(grouped[1].predict(new[["x"]]), fits["b"].predict(new))


def test_responses_arrays_and_screens(table, new):
    X, Z = (np.c_[np.ones(len(rows)), rows.x] for rows in (table, new))
    Y = table[["y", "z"]].to_numpy().T
    expected = (Z @ np.linalg.lstsq(X, Y.T)[0]).T
    assert_allclose(jaxlm.fit("y + z ~ x", table).predict(new), expected)
    batch = jaxlm.fit_arrays(X, Y)
    assert_allclose(batch.predict(np.stack([Z, 2 * Z])), expected * [[1], [2]])
    assert_allclose(batch.predict(np.stack([Z, 2 * Z])[:, None]), [expected, 2 * expected])
    screened = jaxlm.screen(X[:, :1], Y[0], np.stack([table.x, 2 * table.x]))
    assert_allclose(screened.predict(Z[:, :1], candidates=[new.x, 2 * new.x]), expected[[0, 0]])
    with pytest.raises(ValueError, match="2 columns"):
        batch.predict(Z[:, :1])
    with pytest.raises(ValueError, match="infinite in row 1"):
        batch.predict([[1, 0], [1, np.inf]])


def test_a_further_parameter(table, new):
    fit = jaxlm.fit("y ~ x", table, formulas={"sigma": "~ z"})
    sigma = np.exp(fit.coef[2] + fit.coef[3] * new.z)
    assert_allclose(fit.predict(new, parameter="sigma"), sigma)
    assert_allclose(fit.predict(new[["x"]]), fit.coef[0] + fit.coef[1] * new.x)
    arrays = jaxlm.fit_arrays(sm.add_constant(table.x), table.y, designs={"sigma": sm.add_constant(table.z)})
    X, designs = sm.add_constant(new.x), {"sigma": sm.add_constant(new.z)}
    assert_allclose(arrays.predict(X, parameter="sigma", designs=designs), sigma, rtol=1e-6)
    with pytest.raises(ValueError, match="designs="):
        arrays.predict(X, parameter="sigma")


def test_a_mean_of_two_parameters_takes_the_delta_method(table, new):
    rows = table.assign(count=table["count"] * (table.z > -0.5))
    fit = jaxlm.fit("count ~ x", rows, family="zero_inflated_poisson", small_sample=False)
    zero = stats.logistic.cdf(fit.coef[2])
    mean, slopes = (
        (1 - zero) * np.exp(fit.coef[0] + fit.coef[1] * new.x),
        np.c_[np.ones(7), new.x, [-zero] * 7],
    )
    margin = stats.norm.ppf(0.975) * np.sqrt((slopes @ fit.cov * slopes).sum(axis=1))
    assert_allclose(fit.predict_interval(new), np.c_[mean * np.exp(-margin), mean * np.exp(margin)])


def test_a_curve_matches_scipy(table):
    fit = jaxlm.fit_curve(lambda x, a, b: a * jnp.exp(b * x), table.x, table["count"], {"a": 1, "b": 0})
    (a, b), _ = optimize.curve_fit(lambda x, a, b: a * np.exp(b * x), table.x, table["count"], ftol=1e-14)
    x = np.array([-1, 0.5, np.nan])
    slopes = np.exp(b * x)[:, None] * np.c_[np.ones(3), a * x]
    margin = stats.t.ppf(0.975, 58) * np.sqrt((slopes @ fit.cov * slopes).sum(axis=1))
    assert_allclose(fit.predict_interval(x), (a * np.exp(b * x))[:, None] + np.c_[-margin, margin], rtol=1e-5)


def test_only_rows_that_the_fit_determines_are_predicted(table):
    with troubled():
        fit = jaxlm.fit("y ~ x + w", table.assign(w=1e9 * table.x))
    line = np.polyval(np.polyfit(table.x, table.y, 1), 0.3)
    assert_allclose(fit.predict({"x": [0.3, 0.3], "w": [0.3e9, 0.31e9]}), [line, np.nan])


def test_intervals_keep_their_digits_far_from_the_origin(table, new):
    near = smf.ols("y ~ x", table).fit().get_prediction(new).conf_int()
    far = jaxlm.fit("y ~ x", table.assign(x=table.x + 1e8)).predict_interval(new.assign(x=new.x + 1e8))
    assert_allclose(far, near, atol=1e-6)


def test_separated_rows_are_at_their_limit_and_failures_are_nan(table):
    rows = table.assign(count=table["count"] * (table.g != "a"))
    with troubled():
        fit = jaxlm.fit("count ~ g", rows, family="poisson")
        failed = jaxlm.fit("count ~ x", table, family="poisson", max_iter=1)
    assert_allclose(fit.predict({"g": list("abc")}), rows.groupby("g")["count"].mean())
    assert fit.predict({"g": ["a"]}, scale="link") == -np.inf
    assert_array_equal(np.isnan(fit.predict_interval({"g": list("ab")})), [[True, True], [False, False]])
    assert np.isnan(failed.predict(table)).all()


def test_a_new_count_allows_for_the_error_of_its_mean(counts, new):
    new = new.assign(exposure=np.geomspace(0.1, 30, 7))
    low, high = counts.predict_interval(new, scale="link").T
    etas = stats.norm.ppf(np.linspace(0, 1, 4001)[1::2, None], (low + high) / 2, (high - low) / 2 / 1.959964)
    ends = counts.predict_interval(new, kind="observation")
    assert_array_equal(ends % 1, 0)
    for end, probability in zip(ends.T, (0.025, 0.975), strict=True):
        assert (stats.poisson.cdf(end, np.exp(etas)).mean(axis=0) > probability - 1e-3).all()
        assert (stats.poisson.cdf(end - 1, np.exp(etas)).mean(axis=0) < probability + 1e-3).all()


def test_a_new_count_allows_for_further_parameters(rng):
    y = rng.poisson(rng.gamma(2, 10, 1000))
    fit = jaxlm.fit_arrays(np.ones((1000, 1)), y, family="negative_binomial")
    mu, theta = np.exp(fit.coef)
    expected = stats.nbinom.interval(0.9, theta, theta / (mu + theta))
    assert_allclose(fit.predict_interval([[1]], kind="observation", level=0.9), [expected], atol=1)


def test_a_users_family_says_what_it_needs(table, new):
    @jaxlm.family(mu="identity")
    def unit(y, mu):
        return -((y - mu) ** 2) / 2

    fit = jaxlm.fit("y ~ x", table, family=unit)
    with pytest.raises(ValueError, match=r"with_\(mean="):
        fit.predict(new)
    with pytest.raises(ValueError, match=r"with_\(sample="):
        fit.predict_interval(new, kind="observation")
    low, high = fit.predict_interval(new, parameter="mu").T
    margin = np.hypot((high - low) / 2, stats.norm.ppf(0.975))
    expected = (low + high)[:, None] / 2 + np.c_[-margin, margin]
    hooks = {"cdf": lambda y, mu: stats.norm.cdf(y, mu), "sample": lambda rng, mu: rng.normal(mu)}
    for (name, hook), tolerance in zip(hooks.items(), (1e-4, 0.2), strict=True):
        fit = jaxlm.fit("y ~ x", table, family=unit.with_(**{name: hook}))
        assert_allclose(fit.predict_interval(new, kind="observation"), expected, atol=tolerance)


def test_held_out_rows(counts, linear, grouped, table, new):
    new = new.assign(count=[np.nan, 0, 1, 2, 3, 4, 5])
    y, mu = new["count"][1:], counts.predict(new)[1:]
    expected = stats.poisson.logpmf(y, mu).sum(), sm.families.Poisson().deviance(y, mu), 6
    assert_allclose(counts.evaluate(new), expected)
    for fit in (linear, grouped, jaxlm.fit("y + z ~ x", table)[::-1]):
        assert_allclose(fit.evaluate(table), (fit.loglik, fit.deviance, fit.nobs))
    with pytest.raises(ValueError, match="row 0 is not possible"):
        counts.evaluate(new.assign(count=-1))


@pytest.mark.parametrize(
    "wrong", [{"scale": "log"}, {"parameter": "theta"}, {"unseen": "skip"}, {"ofset": 0}]
)
def test_a_wrong_argument_is_named(linear, new, wrong):
    ((name, _),) = wrong.items()
    with pytest.raises(ValueError, match=name):
        linear.predict(new, **wrong)
