import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import troubled
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from statsmodels.stats.multitest import multipletests

import jaxlm


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="png", dpi=20)


@pytest.fixture(scope="module")
def reference(table):
    return smf.ols("y ~ x + g", table).fit()


def test_diagnostics(linear, reference):
    first, _, third = jaxlm.plot.diagnostics(linear, axes=Figure().subplots(ncols=3))
    influence = reference.get_influence()
    assert_allclose(first.lines[-1].get_xdata(), reference.fittedvalues)
    assert_allclose(third.lines[-1].get_xdata(), influence.hat_matrix_diag)
    assert third.texts[0].get_text() == str(influence.cooks_distance[0].argmax())


def test_coefficients(linear, reference, ax):
    assert jaxlm.plot.coefficients(linear, ax=ax) is ax
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == ["x", "g[T.b]", "g[T.c]"]
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], reference.conf_int().loc[names])


def test_names_are_not_read_as_mathematics(table, ax):
    jaxlm.plot.coefficients(jaxlm.fit("y ~ g", table.assign(g=table.g + r"$\nonsense$")), ax=ax)


def test_a_curve_is_drawn_in_order(linear, reference, ax):
    jaxlm.plot.curve(linear, {"x": [1.0, -1, 0], "g": "b"}, "x", ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), reference.predict(pd.DataFrame({"x": [-1, 0, 1], "g": "b"})))


def test_a_gaussian_profile_is_the_squared_t_statistic(linear, reference, ax):
    x, y = jaxlm.plot.profile(linear, "x", ax=ax).lines[0].get_data()
    assert_allclose(y, ((x - reference.params["x"]) / reference.bse["x"]) ** 2, atol=1e-8)


def test_a_separated_profile_is_open(table, ax):
    with troubled():
        fit = jaxlm.fit("count ~ g", table.assign(count=table["count"] * (table.g != "b")), family="poisson")
    y = jaxlm.plot.profile(fit, "g[T.b]", ax=ax).lines[0].get_ydata()
    assert (np.diff(y) > 0).all() and y[0] < 0.1 and y[-1] > 3.85


def test_a_volcano_marks_discoveries(grouped, linear, ax):
    jaxlm.plot.volcano(grouped, level=0.005, ax=ax)
    found = multipletests(grouped.pvalue[:, 1], 0.005, "fdr_bh")[0]
    assert_allclose(ax.lines[1].get_xdata(), grouped.coef[found, 1])
    assert {text.get_text() for text in ax.texts} == set(grouped.groups[found])
    with pytest.raises(ValueError, match="batch"):
        jaxlm.plot.volcano(linear)
    with pytest.raises(ValueError, match="single fit"):
        jaxlm.plot.residuals(grouped)
