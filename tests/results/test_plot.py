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


def test_a_linear_models_joint_regions_are_ellipses_however_thin(table, ax):
    shifted = table.assign(x=table.x + 2000)
    reference = smf.ols("y ~ x + g", shifted).fit()
    lines = jaxlm.plot.contour(jaxlm.fit("y ~ x + g", shifted), "Intercept", "x", ax=ax).collections[0]
    tested = np.eye(4)[[0, 3]]
    for path, level in zip(lines.get_paths(), (0.68, 0.95), strict=True):
        pvalues = [reference.f_test((tested, point)).pvalue for point in path.vertices[::10]]
        assert_allclose(pvalues, 1 - level, rtol=0.02)
        assert_allclose(path.vertices[0], path.vertices[-1])


def test_a_contour_needs_one_fit_and_two_coefficients(linear, grouped, ax):
    for fit, y, levels in (grouped, "Intercept", 0.9), (linear, "x", 0.9), (linear, "Intercept", [95]):
        with pytest.raises(ValueError, match=r"single fit|two different|between 0 and 1"):
            jaxlm.plot.contour(fit, "x", y, levels=levels, ax=ax)


def test_a_volcano_marks_discoveries(grouped, linear, ax):
    jaxlm.plot.volcano(grouped, level=0.005, ax=ax)
    found = multipletests(grouped.pvalue[:, 1], 0.005, "fdr_bh")[0]
    assert_allclose(ax.lines[1].get_xdata(), grouped.coef[found, 1])
    assert {text.get_text() for text in ax.texts} == set(grouped.groups[found])
    with pytest.raises(ValueError, match="batch"):
        jaxlm.plot.volcano(linear)
    with pytest.raises(ValueError, match="single fit"):
        jaxlm.plot.residuals(grouped)
