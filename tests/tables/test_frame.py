import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxlm.tables import Groups, read_frame, read_numbers

NAN, INF = np.nan, np.inf


def test_one_mask_decides_levels_and_centres():
    table = {
        "y": [NAN, 1, 1, 1, 1, 1, 1, 1],
        "w": [1, 0, 1, 1, 1, 1, 1, 1],
        "c": ["s", "s", None, "s", "s", "t", "s", "t"],
        "s": [1, 1, 1, NAN, 1, 1, 1, 1],
        "by": [1, 1, 1, 1, None, 1, 2, 2],
        "g": list("abcdefgf"),
        "x": [INF, 9, 9, 9, 9, 1, 2, 6],
    }
    options = {
        "numbers": {"weights": "w"},
        "labels": {"cluster": "c"},
        "formulas": {"sigma": "~ s"},
        "by": "by",
    }
    frame = read_frame("y ~ g + center(x)", table, **options)
    assert_array_equal(frame.usable, [0, 0, 0, 0, 0, 1, 1, 1])
    assert frame.encoders[""].names == ("Intercept", "g[T.g]", "center(x)")
    assert list(frame.encoders) == ["", "sigma"]
    matrix = frame.matrices[""].dense()
    assert np.isfinite(matrix).all()
    assert_allclose(matrix[5:], [[1, 0, -2], [1, 1, -1], [1, 0, 3]])
    assert_array_equal(frame.labels["cluster"], [0, 0, -1, 0, 0, 1, 0, 1])
    assert frame.invalid is None


def test_a_row_needs_only_one_of_several_responses():
    frame = read_frame("u + log(v) ~ 1", {"u": [1, NAN, NAN], "v": [NAN, 1, NAN]})
    assert_array_equal(frame.usable, [True, True, False])
    assert_array_equal(frame.responses, [[1, NAN, NAN], [NAN, 0, NAN]])


BAD = {"y": [1, 2, 3, NAN], "x": [1, -1, 2, -1], "v": [1, INF, 2, INF], "big": [1, 1e200, 1, 1e200]}


@pytest.mark.parametrize(
    ("formula", "numbers", "message"),
    [
        ("y ~ v", {}, "'v' is inf in row 1,"),
        ("y ~ exp(-v)", {}, "'v' is inf in row 1,"),
        ("y ~ log(x)", {}, r"'log\(x\)' is nan in row 1,"),
        ("y ~ center(log(x))", {}, "is nan in row 1,"),
        ("y ~ C(sqrt(x))", {}, "is nan in row 1,"),
        ("y ~ big:I(big)", {}, "is inf in row 1,"),
        ("y ~ offset(log(x + 1))", {}, "is -inf in row 1,"),
        ("y ~ x", {"weights": "v"}, r"weights \(column 'v'\) is inf in row 1,"),
    ],
)
def test_bad_values_raise_or_are_marked(formula, numbers, message):
    with pytest.raises(ValueError, match=message):
        read_frame(formula, BAD, numbers=numbers)
    frame = read_frame(formula, BAD, numbers=numbers, on_invalid="status")
    assert_array_equal(frame.invalid, [False, True, False, False])
    assert_array_equal(frame.usable, [True, True, True, False])
    assert np.isfinite(frame.matrices[""].dense()).all()


def test_a_bad_response_concerns_only_itself():
    with pytest.raises(ValueError, match=r"response 'log\(x\)' is nan in row 1"):
        read_frame("y + log(x) ~ 1", BAD)
    frame = read_frame("y + log(x) ~ 1", BAD, on_invalid="status")
    assert not frame.invalid.any()
    assert_allclose(frame.responses, [BAD["y"], [0, INF, np.log(2), INF]])


def test_a_two_level_response_is_coded_as_in_r():
    frame = read_frame("y ~ 1", {"y": ["yes", "no", None, "yes"]})
    assert_array_equal(frame.responses, [[1, 0, NAN, 1]])
    assert frame.response_levels == {"y": ("no", "yes")}
    assert_array_equal(frame.response.encode({"y": ["yes"]}), [[1]])
    with pytest.raises(ValueError, match="'maybe'"):
        frame.response.encode({"y": ["maybe"]})
    declared = pd.Categorical(["dead", "dead"], ["well", "dead"])
    assert_array_equal(read_frame("y ~ 1", {"y": declared}).responses, [[1, 1]])
    with pytest.raises(ValueError, match="exactly two levels"):
        read_frame("y ~ 1", {"y": ["a", "b", "c"]})
    assert_allclose(read_frame("log(y) ~ 1", {"y": [2, 3]}).response.encode({"y": [1, np.e]}), [[0, 1]])


def test_responses_outside_the_table():
    table, values = {"g": ["a", "b", "c"]}, np.array([[NAN, NAN, 2], [NAN, 3, 4]])
    by_row = pd.DataFrame(values, index=["u", "v"])
    for given in (by_row, by_row.T, pl.DataFrame(dict(zip("uv", values, strict=True)))):
        frame = read_frame("~ g", table, responses=given)
        assert frame.response_names == ("u", "v")
        assert_array_equal(frame.responses, values)
    frame = read_frame("~ g", table, responses=values)
    assert frame.responses is None
    assert frame.encoders[""].names == ("Intercept", "g[T.c]")
    for wrong in (values.T, by_row.iloc[:, :2]):
        with pytest.raises(ValueError, match="3 rows"):
            read_frame("~ g", table, responses=wrong)
    with pytest.raises(ValueError, match="'v' is inf in row 2"):
        read_frame("~ g", table, responses=by_row.replace(4, INF))


def test_options_are_columns_arrays_or_scalars():
    table, batched = pd.DataFrame({"y": [1, 2], "n": [5, 6]}), np.zeros((3, 2))
    shuffled = pd.Series([1, 2], index=[1, 0])
    numbers = {"trials": "n", "offset": shuffled, "weights": batched, "other": 2, "absent": None}
    frame = read_frame("y ~ 1", table, numbers=numbers)
    assert_array_equal([frame.numbers["trials"], frame.numbers["offset"]], [[5, 6], [1, 2]])
    assert frame.numbers["weights"] is batched
    assert frame.numbers["other"] == 2
    assert "absent" not in frame.numbers
    with pytest.raises(ValueError, match=r"weights has the shape \(3,\).*2 rows"):
        read_frame("y ~ 1", table, numbers={"weights": [1, 2, 3]})
    assert_array_equal(read_numbers(table, "n", "trials"), [5, 6])
    assert_array_equal(read_numbers(table, [1, None], "offset"), [1, NAN])
    assert_array_equal(read_numbers(table, 3, "offset"), [3, 3])


def test_groups_match_pandas(data):
    data.loc[3, "a"] = None
    data["day"] = pd.to_datetime("2024-01-01") + pd.to_timedelta(data.k, "D")
    for by in (["k"], ["g"], ["a", "day", "g"]):
        groups, expected = read_frame("y ~ x", data, by=by).groups, data.groupby(by, observed=True)
        assert_array_equal(groups.codes, expected.ngroup().fillna(-1))
        for name in by:
            assert_array_equal(groups.keys[name], expected.size().index.get_level_values(name))
        loaded = Groups.from_json(json.loads(json.dumps(groups.to_json())))
        assert_array_equal(loaded.locate(pl.from_pandas(data[::-1])), groups.codes[::-1])


def test_a_new_combination_is_an_unseen_group():
    groups = read_frame("y ~ 1", {"y": [1, 2], "a": ["p", "q"], "k": [1, 2]}, by=["a", "k"]).groups
    new = {"a": ["q", "p", "z"], "k": [2.0, 2.0, 1.0]}
    assert_array_equal(groups.locate(new, unseen="nan"), [1, -1, -1])
    with pytest.raises(ValueError, match=r"Row 1 .* a='p', k=2"):
        groups.locate(new)


def test_huge_designs_are_refused_before_they_are_built(monkeypatch):
    rows = np.arange(20_000)
    table = {"y": rows, "id": [f"p{i}" for i in rows], "a": rows % 200, "b": rows // 200}
    with pytest.raises(ValueError, match=r"'id' has 20,000 levels.*3\.2 GB"):
        read_frame("y ~ id", table)
    with pytest.raises(ValueError, match=r"'C\(a\):C\(b\)' has 19,701 columns"):
        read_frame("y ~ C(a) * C(b)", table)
    monkeypatch.setattr("jaxlm.tables.matrix._physical_memory", lambda: 1e7)
    matrix = read_frame("y ~ C(a)", table).matrices[""]
    with pytest.raises(ValueError, match=r"20,000 rows by 200 columns.*'C\(a\)'"):
        matrix.dense()


@pytest.mark.parametrize(
    ("response", "column", "levels"),
    [
        ("y", ["Yes", "no"], ("no", "Yes")),
        ("C(y)", ["TRUE", "false"], ("false", "TRUE")),
        ("y", pl.Series(["Yes", "no"], dtype=pl.Categorical), ("no", "Yes")),
        ("y", pd.Categorical(["Yes", "no"], ["Yes", "no"]), ("Yes", "no")),
        ("relevel(y, 'Yes')", ["Yes", "no"], ("Yes", "no")),
    ],
)
def test_a_responses_labels_are_ordered_without_regard_to_case(response, column, levels):
    assert read_frame(f"{response} ~ 1", {"y": column}).response_levels == {response: levels}
