import numpy as np
import pytest
import statsmodels.formula.api as smf
from helpers import troubled

import jaxlm
from jaxlm.results.report import aligned, number, probability, statistic


def words(fit):
    return " ".join(str(fit).split())


def test_a_linear_model_shows_statsmodels_figures(table):
    rows = table.assign(y=table.y.where(table.index > 1))
    text, expected = words(jaxlm.fit("y ~ x", rows)), smf.ols("y ~ x", rows).fit()
    assert "gaussian, identity link Formula: y ~ x" in text and "Rows: 58 (2 left out" in text
    shown = np.array(text.split(" x ")[-1].split()[:4], float)
    figures = [getattr(expected, name)["x"] for name in ("params", "bse", "tvalues", "pvalues")]
    np.testing.assert_allclose(shown, figures, rtol=6e-3)
    assert f"R²: {expected.rsquared:.5g}" in text and f"F: {expected.fvalue:.4g} on 1 and 56" in text


def test_digits():
    assert aligned(np.array([37.22727, -0.031773, np.nan])) == ["37.2273", "-0.0318", "NaN"]
    assert aligned(np.array([1.5, 2e-12, -np.inf, 0])) == ["1.500", "2.000e-12", "-inf", "0.000"]
    assert [probability(p) for p in (0.04321, 1.234e-200, 0)] == ["0.0432", "1.23e-200", "<1e-300"]
    assert [number(value) for value in (1234567, 0.000123456, -0.0)] == ["1,234,567", "0.00012346", "0"]
    assert statistic("aic", 123456.789) == "123,456.79"


@pytest.mark.parametrize(
    ("formula", "options", "note"),
    [
        ("y ~ x + z + I(x - z)", {}, "I(x - z) is a linear combination of x, z"),
        ("none ~ g", {"family": "poisson"}, "no finite maximum in g[T.b] (goes to -inf)"),
        ("y ~ x", {"bounds": {"x": (None, 0.25)}}, "At a bound: x = 0.25"),
        ("y ~ x", {"fixed": {"x": 1}}, "Fixed, not estimated: x"),
        ("count ~ x", {"family": "poisson", "max_iter": 1}, "raise max_iter"),
    ],
)
def test_trouble_is_explained(table, formula, options, note):
    with troubled():
        fit = jaxlm.fit(formula, table.assign(none=table["count"] * (table.g != "b")), **options)
    assert note in words(fit)


def test_a_batch_prints_a_digest(table):
    rows = table.assign(y=table.y.where(table.g != "b"))
    with troubled():
        fit = jaxlm.fit("y ~ x", rows, by="g")
    assert "Batch of 3 fits by g" in words(fit) and "not_identified: g=b" in words(fit)
    assert "Problem: g=c" in words(fit[2]) and "Rows: 20." in words(fit[2])
    assert "Not identified" in words(fit[1])
    assert "2 converged, 1 not_identified" in repr(fit)


def test_html_escapes_the_users_text(table):
    rows = table.assign(g=table.g.replace("b", "b<script>&"))
    one, batch = jaxlm.fit("y ~ g", rows), jaxlm.fit("y ~ x", rows, by="g")
    for shown in (one, one.summary(), batch[1], jaxlm.compare(one, labels=["<script>"])):
        assert "<script>" not in shown._repr_html_() and "&lt;script&gt;" in shown._repr_html_()


def test_compare_lines_up_terms(linear, grouped):
    shown = jaxlm.compare(linear, grouped[0], labels=["all", "a"])
    lines = {line.split()[0]: line.split()[1:] for line in shown.splitlines() if line}
    assert len(lines["x"]) == 4 and len(lines["g[T.b]"]) == 2 and lines["Rows"] == ["60", "20"]
    assert "cannot be compared" in shown
    with pytest.raises(ValueError, match="single fits"):
        jaxlm.compare(grouped)


@pytest.mark.parametrize("typed", ["North", "north.", "north\u200b", "ｎｏｒｔｈ", "west"])
def test_levels_that_look_alike_are_pointed_out(typed):
    fit = jaxlm.fit("y ~ region", {"y": np.arange(9.0), "region": ["north", "south", typed] * 3})
    assert ("Levels of region look alike" in words(fit) and repr(typed) in words(fit)) == (typed != "west")


def test_the_modelled_level_and_the_baselines_are_named(table):
    rows = table.assign(sold=np.where(table.y > 1, "Yes", "no"), side=np.where(table.z > 0, "up", "down"))
    one = jaxlm.fit("sold ~ relevel(g, 'b') + side", rows, family="binomial")
    assert "Level modelled: sold = 'Yes' against 'no'" in words(one)
    assert "Baselines: relevel(g, 'b') = 'b', side = 'down'" in words(one)
    both = jaxlm.fit("sold + side ~ g", rows, family="binomial")
    assert "sold = 'Yes'" in words(both) and "Baseline: g = 'a'" in words(both)
    assert "Level modelled: side = 'up' against 'down' Baseline" in words(both["side"])
    assert "Baseline" not in words(jaxlm.fit("y ~ 0 + g + C(side, Sum)", rows))
