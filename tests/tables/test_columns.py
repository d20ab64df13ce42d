import datetime as dt
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from jaxlm.tables import learn_encoders, make_table, read_frame

Y = [1.0, 2.0, 3.0, 4.0]


def tables(arrow_column):
    """The same data in each library's own types."""
    arrow = pa.table({"y": Y, "v": arrow_column})
    return [
        arrow,
        pa.concat_tables([arrow[:1], arrow[1:]]),
        pl.from_arrow(arrow),
        arrow.to_pandas(integer_object_nulls=True).set_axis([7, 7, 2, 0]),
        arrow.to_pandas(types_mapper=pd.ArrowDtype),
        arrow.to_pydict(),
    ]


def read(formula, table):
    frame = read_frame(formula, table)
    return frame.encoders[""].names, frame.matrices[""].dense()[frame.usable].tolist()


DAYS = [dt.date(1970, 1, 2), None, dt.date(2024, 1, 1), dt.date(1969, 12, 31)]
NOONS = [day and dt.datetime.combine(day, dt.time(12)) for day in DAYS]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([100, None, -100, 3], pa.int8()), [100, -100, 3]),
        (pa.array([200, 0, 1, 3], pa.uint8()), [200, 0, 1, 3]),
        (pa.array([True, None, False, True]), [1, 0, 1]),
        (pa.array([0.1, None, np.nan, 3], pa.float32()), [float(np.float32(0.1)), 3]),
        (pa.array([Decimal("1.50"), None, Decimal(2), Decimal(3)]), [1.5, 2, 3]),
        (pa.array(DAYS), [1, 19723, -1]),
        (pa.array(NOONS, pa.timestamp("s")), [1.5, 19723.5, -0.5]),
        (pa.array(NOONS, pa.timestamp("ns")), [1.5, 19723.5, -0.5]),
        (pa.array(NOONS, pa.timestamp("us", "+02:00")), [1.5, 19723.5, -0.5]),
        (pa.array([dt.timedelta(hours=6), None, dt.timedelta(2), dt.timedelta(-1)]), [0.25, 2, -1]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_numbers_are_float64_before_any_arithmetic(column, expected):
    for table in tables(column):
        names, rows = read("y ~ v + I(v * v)", table)
        assert (names[1:], rows) == (("v", "I(v * v)"), [[1, v, v * v] for v in expected])


@pytest.mark.parametrize(
    ("column", "term", "level"),
    [
        (pa.array(["b", None, "a", "b"]), "v", "b"),
        (pa.array(["b", None, "a", "b"], pa.string_view()), "v", "b"),
        (pa.array(["b ", " ", "a", " b"]), "v", "b"),
        (pa.array([10, None, 9, 10]), "C(v)", "10"),
        (pa.array([2**60 + 1, None, 2**60, 2**60 + 1]), "C(v)", str(2**60 + 1)),
        (pa.array([True, None, False, True]), "factor(v)", "True"),
        (pa.array([DAYS[2], None, DAYS[0], DAYS[2]]), "C(v)", "2024-01-01"),
    ],
)
def test_factors_are_the_same_in_every_library(column, term, level):
    for table in tables(column):
        assert read(f"y ~ {term}", table) == (("Intercept", f"{term}[T.{level}]"), [[1, 1], [1, 0], [1, 1]])


def test_other_containers_of_numbers():
    for column in [
        pd.array([1, None, 0, 1], "Int8"),
        pd.array([1, None, 0, 1], "Float32"),
        pd.array([True, None, False, True], "boolean"),
        pd.Series([1, np.nan, 0, 1], dtype="Sparse[float]"),
        np.ma.array([1, 9, 0, 1], mask=[0, 1, 0, 0]),
        np.array([1, pd.NA, Decimal(0), 1.0], object),
        pl.Series([1, None, 0, 1]),
    ]:
        assert read("y ~ v", {"y": Y, "v": column})[1] == [[1, 1], [1, 0], [1, 1]]


def test_categoricals_keep_their_order_and_lose_unused_levels():
    values, order = ["z", "m", None, "a"], ["unused", "z", "a", "m"]
    frame = pd.DataFrame({"y": Y, "v": pd.Categorical(values, order)})
    enum = pl.DataFrame({"y": Y, "v": pl.Series(values, dtype=pl.Enum(order))})
    for table in (frame, pa.table(frame), enum, enum.to_arrow()):
        assert read("y ~ v", table) == (("Intercept", "v[T.a]", "v[T.m]"), [[1, 0, 0], [1, 0, 1], [1, 1, 0]])
    assert read("y ~ v", {"y": Y, "v": pd.Categorical([8, 4, 4, 8], [8, 4])})[0][1] == "v[T.4]"
    assert read("y ~ v", {"y": Y, "v": pl.Series(values, dtype=pl.Categorical)})[0][1] == "v[T.m]"


def test_a_categorical_of_digits_is_a_factor():
    digits = ["2", "1", "1", "2"]
    for column in (pd.Categorical(digits), pl.Series(digits, dtype=pl.Categorical)):
        assert read("y ~ v", {"y": Y, "v": column})[0] == ("Intercept", "v[T.2]")


def test_dates_compare_with_text():
    assert read("y ~ I(v >= '2024-01-01')", {"y": Y, "v": DAYS})[1] == [[1, 0], [1, 1], [1, 0]]


@pytest.mark.parametrize("odd", ["1,5", "12 ", "n/a", "$1,200", "5%", "1 200,50", "<0.1", "(3.5)", "#DIV/0!"])
def test_numbers_read_as_text_are_refused(odd):
    for values in (["1", "2.5", odd, "4"], [1, 2.5, odd, 4]):
        with pytest.raises(ValueError, match=r"'v' looks like numbers.*C\(v\)") as error:
            read_frame("y ~ v", {"y": Y, "v": values})
        assert repr(odd) in str(error.value)
        assert len(read("y ~ C(v)", {"y": Y, "v": values})[0]) == 4
        with pytest.raises(ValueError, match="'v' must hold numbers"):
            read_frame("v ~ y", {"y": Y, "v": values})


@pytest.mark.parametrize(
    "values", [["0", "1", "2", "3+"], ["<25", "25-29", "30-35", ">35"], ["1", "a", "b", "n/a"]]
)
def test_labels_with_digits_are_factors(values):
    assert len(read("y ~ v", {"y": Y, "v": values})[0]) == 4


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d %b %Y", "%d-%b-%y", "%d%b%Y", "%B %d, %Y %H:%M"])
def test_dates_read_as_text_are_refused(form):
    with pytest.raises(ValueError, match="looks like dates"):
        read_frame("y ~ v", {"y": range(28), "v": pd.date_range("2024-02-01", periods=28).strftime(form)})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame([[1, 2, 3]], columns=["y", "v", "v"]), "2 columns named 'v'"),
        (pa.table([[1], [2], [3]], names=["y", "v", "v"]), "2 columns named 'v'"),
        ({"y": Y, " v ": Y}, "Did you mean ' v '"),
        ({"y": Y, "v": [1, 2]}, "differ in length"),
        ({"y": Y, "v": [[1], [2], [3], [4]]}, "'v' must hold one value per row"),
        ({"y": Y, "v": np.array(Y, complex)}, "'v' has the type complex"),
        ({"y": Y, "v": [None] * 4}, "'v' is missing in every row"),
        ({"y": [], "v": []}, "no rows"),
        (pl.LazyFrame({"y": Y, "v": Y}), "collect"),
        (np.ones((4, 2)), "not ndarray"),
    ],
)
def test_bad_tables_are_named(table, message):
    with pytest.raises(ValueError, match=message):
        read_frame("y ~ v", table)


def test_duplicates_that_are_not_used_do_no_harm():
    assert read("y ~ 1", pd.DataFrame([[1, 2, 3]], columns=["y", "v", "v"]))[1] == [[1]]


def test_a_frame_shares_no_memory_with_the_table():
    table = {name: np.array(Y) for name in "yxwo"} | {"k": np.array([0, 1, 0, 1], np.int32)}
    frame = read_frame("y ~ x + I(x):C(k) + offset(o)", table, numbers={"weights": table["w"]}, by="k")
    matrix = frame.matrices[""]
    arrays = [
        frame.responses,
        frame.numbers["weights"],
        matrix.offset,
        frame.groups.codes,
        frame.groups.keys["k"],
    ]
    arrays += [a for block in matrix.blocks for a in (block.codes, block.values) if a is not None]
    arrays.append(matrix.dense())
    assert not any(np.shares_memory(ours, theirs) for ours in arrays for theirs in table.values())


def test_a_function_cannot_change_the_table():
    table = {"y": Y, "x": np.array(Y)}
    read_frame("y ~ f(x)", table, context={"f": lambda x: np.negative(x, out=x)})
    assert_array_equal(table["x"], Y)


@pytest.mark.parametrize(
    ("kind", "cls"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame), ("pyarrow", pa.Table)]
)
def test_tables_come_back_in_their_kind(kind, cls):
    columns = {"s": np.array(["a", "b"], object), "u": np.array(["c", "d"]), "y": np.array([1.0, 2.0])}
    table = make_table(columns | {"t": np.array(["2024-01-01", "2024-01-02"], "M8[s]")}, kind)
    assert isinstance(table, cls)
    frame = read_frame("y ~ s + u + t", table)
    assert (frame.kind, frame.encoders[""].names) == (kind, ("Intercept", "s[T.b]", "u[T.d]", "t"))


def test_a_library_is_imported_only_when_it_is_needed():
    code = """
import sys, jaxlm.tables
assert not {"pandas", "formulaic", "scipy.special"} & set(sys.modules)
x = [1.0, 2, 4, 8]
formula = "y ~ relevel(g, 'b') * log(x) + ns(x, df=2) + bs(x, df=4) + poly(x, 2)"
jaxlm.tables.read_frame(formula, {"y": x, "x": x, "g": list("abab")})
assert not {"formulaic", "scipy.special", "scipy.interpolate"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_accent_is_one_level_however_it_is_encoded():
    frame = read_frame("y ~ g", {"y": Y, "g": ["Bern", "Gen\u00e8ve", "Gene\u0300ve", "Bern"]})
    assert frame.encoders[""].names == ("Intercept", "g[T.Gen\u00e8ve]")


def test_a_boolean_is_a_factor_in_every_library():
    for table in tables(pa.array([True, None, False, True])):
        assert read("y ~ 0 + v", table) == (("v[False]", "v[True]"), [[0, 1], [1, 0], [0, 1]])


QUARTERS = pd.PeriodIndex(["1970Q2", None, "1970Q1", "1971Q1"], freq="Q")


def test_a_period_is_the_date_of_its_start():
    frame = pd.DataFrame({"y": Y, "v": QUARTERS})
    others = pa.table(frame), pl.from_pandas(frame), frame.astype(object), {"y": Y, "v": list(QUARTERS)}
    for table in (frame, *others):
        assert read("y ~ 0 + v", table)[1] == [[90], [0], [365]]
        assert read("y ~ I(v >= '1970Q2')", table)[1] == [[1, 1], [1, 0], [1, 1]]
        assert read("y ~ I(v in ['1970Q1'])", table)[1] == [[1, 0], [1, 1], [1, 0]]


def test_as_a_level_a_period_keeps_its_name():
    table = pd.DataFrame({"y": Y, "v": QUARTERS})
    assert read("y ~ C(v)", table)[0][1:] == ("C(v)[T.1970Q2]", "C(v)[T.1971Q1]")
    assert read("y ~ v", table.astype({"v": "category"}))[0][1:] == ("v[T.1970Q2]", "v[T.1971Q1]")
    groups = read_frame("y ~ 1", table, by="v").groups
    assert groups.keys["v"].tolist() == ["1970Q1", "1970Q2", "1971Q1"]
    assert_array_equal(groups.locate(table), [1, -1, 0, 2])


@pytest.mark.parametrize("start", [-5, 2**100])
def test_128_bit_integers_are_numbers_and_exact_labels(start):
    table = pl.DataFrame({"y": Y, "v": pl.Series([start + 1, None, start, start], dtype=pl.Int128)})
    assert read("y ~ 0 + v", table)[1] == [[float(start + 1)], [float(start)], [float(start)]]
    assert read("y ~ C(v)", table) == (("Intercept", f"C(v)[T.{start + 1}]"), [[1, 1], [1, 0], [1, 0]])
    frame = read_frame("v ~ 1", table, by="v", labels={"cluster": table["v"]}, numbers={"weights": "v"})
    assert_array_equal([frame.groups.codes, frame.labels["cluster"]], [[1, -1, 0, 0]] * 2)


DOSES = np.float32([0.1, 0.3, 0.2, 0.1])


def test_a_float32_level_is_the_decimal_that_was_typed():
    for table in [*tables(pa.array(DOSES))[:-1], {"y": Y, "v": pd.array(DOSES, "Float32")}]:
        assert read("y ~ C(v)", table)[0][1:] == ("C(v)[T.0.2]", "C(v)[T.0.3]")
        assert read("y ~ relevel(v, 0.2)", table)[1][2] == [1, 0, 0]
        assert read("y ~ C(v, levels=[0.3, 0.2, 0.1])", table)[1][1] == [1, 0, 0]
        for condition in ("v == 0.1", "0.1 >= v", "v in [0.1]"):
            assert [row[1] for row in read(f"y ~ I({condition})", table)[1]] == [1, 0, 0, 1]


def test_levels_and_groups_match_across_precisions():
    forms = [DOSES, DOSES.astype(float), [0.1, 0.3, 0.2, 0.1], pd.Categorical(DOSES)]
    for fitted in forms:
        frame = read_frame("y ~ 0 + C(v)", {"y": Y, "v": fitted}, by="v")
        for new in forms:
            assert_array_equal(frame.encoders[""].encode({"v": new}).dense().argmax(axis=1), [0, 2, 1, 0])
            assert_array_equal(frame.groups.locate({"v": new}), [0, 2, 1, 0])
    with pytest.raises(ValueError, match="did not see"):
        frame.encoders[""].encode({"v": [0.1000001]})


REGIONS = ["EU", "SA", " NA", "EU"]


@pytest.mark.parametrize(
    "formula", ["y ~ v", "y ~ C(v) + y:v", "y ~ I(v == 'EU')", "v ~ 1", "I(v == 'EU') ~ 1"]
)
def test_the_text_na_is_refused(formula):
    for table in tables(pa.array(REGIONS)):
        with pytest.raises(ValueError, match=r"'v' holds the text 'NA'.*C\(v\)"):
            read_frame(formula, table)
    batches = pa.table({"y": Y, "v": REGIONS}).to_batches(2)
    with pytest.raises(ValueError, match="'v' holds the text 'NA'"):
        read_frame(formula, batches[1], encoders=learn_encoders(formula, None, lambda: batches))


def test_the_text_na_is_a_label_where_that_is_clear():
    table = {"y": Y, "v": REGIONS}
    assert read("y ~ factor(v)", table)[0][1] == "factor(v)[T.NA]"
    assert read("y ~ I(C(v) == 'NA')", table)[1][2] == [1, 1]
    assert read("y ~ v", table | {"y": [1, 2, None, 4]})[0] == ("Intercept", "v[T.SA]")
    declared = read_frame("y ~ v", table | {"v": pd.Categorical(["EU", "NA"] * 2)}).encoders[""]
    assert declared.encode({"v": ["NA"]}).dense().tolist() == [[1, 1]]
    frame = read_frame("y ~ 1", table, by="v", labels={"cluster": "v"})
    assert_array_equal([frame.groups.codes, frame.labels["cluster"]], [[0, 2, 1, 0]] * 2)
