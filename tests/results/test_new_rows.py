import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import jaxlm


def test_rows_that_are_not_scored_may_hold_anything(counts, table):
    new = {"count": [2, None, None, 1, 1], "x": [0, 0, np.inf, 0, None], "g": list("azazz"), "exposure": 1}
    model = smf.poisson("count ~ x + g", table, exposure=table.exposure).fit(disp=False)
    loglik, _, nobs = counts.evaluate(new, weights=[1, 1, 1, 0, 1])
    assert_allclose([loglik, nobs], [stats.poisson.logpmf(2, np.exp(model.params["Intercept"])), 1])
    with pytest.raises(ValueError, match="'z' in row 3"):
        counts.evaluate(new)


def test_a_row_without_a_response_may_be_in_a_new_group(grouped):
    new = {"x": 0, "g": ["b", "z"]}
    assert grouped.evaluate(new, [1, np.nan]).nobs.tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match="g='z'"):
        grouped.evaluate(new, [1, 1])


def test_a_function_of_a_whole_column_refuses_only_what_needs_it(table):
    def centred(values):
        return values - values.mean()

    fit = jaxlm.fit("y ~ centred(x)", table)
    assert_allclose(fit.coef, [table.y.mean(), np.polyfit(table.x, table.y, 1)[0]])
    for method in (fit.predict, fit.predict_interval, fit.evaluate):
        with pytest.raises(ValueError, match=r"'centred\(x\)'.*other rows"):
            method(table)

    fit = jaxlm.fit("centred(y) ~ x", table)
    assert_allclose(fit.predict(table), np.polyval(np.polyfit(table.x, centred(table.y), 1), table.x))
    with pytest.raises(ValueError, match=r"'centred\(y\)'.*other rows"):
        fit.evaluate(table)


def test_128_bit_integers_serve_as_arrays():
    x, y = pl.Series("x", [0, 1, 2, 4], pl.Int128), pl.Series([1, 3, 5, 9], dtype=pl.Int128)
    X = pl.DataFrame({"one": [1.0] * 4, "x": x})
    for fit in (jaxlm.fit_arrays(X, y), jaxlm.fit("~ x", X, responses=y)):
        assert_allclose(fit.predict(X), [1, 3, 5, 9])
    assert_allclose(jaxlm.fit_curve(lambda x, a: a + 2 * x, x, y, {"a": 0}).predict(x), [1, 3, 5, 9])


def test_the_interval_of_a_mean_of_two_parameters_stays_in_range():
    x = np.linspace(-1, 1, 30)
    table = {"x": x, "y": np.round(6 + 3 * x) * (np.arange(30) % 3 > 0)}
    fit = jaxlm.fit("y ~ x", table, family="zero_inflated_poisson", link="identity")
    new = {"x": [0.01 - fit.coef[0] / fit.coef[1]]}  # where the mean is just above 0
    (low, high), mean = fit.predict_interval(new)[0], fit.predict(new)[0]
    assert low == 0 < mean < high
