import json
import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxlm.tables import Encoder, check_rowwise, learn_encoders, read_frame

RICH = (
    "y ~ C(a, Sum) * center(x) + bs(x, df=4) + ns(z, df=2) + cr(z, df=3, constraints='center') + poly(x, 2):b"
    " + C(k, Treatment(6)) + g + I(z - np.mean(z)) + ns(x, knots=knots) + offset(scale(z))"
)


def saved(encoder):
    return json.loads(json.dumps(encoder.to_json()))


def test_new_rows_are_encoded_as_in_training(data):
    frame = read_frame(RICH, data, context={"knots": np.array([2.0, 3.0])})
    encoder, matrix = frame.encoders[""], frame.matrices[""]
    for copy in (encoder, pickle.loads(cloudpickle.dumps(encoder)), Encoder.from_json(saved(encoder))):
        assert copy.names == encoder.names
        for rows in (slice(3, 4), slice(10, 20), slice(0, 0)):
            again = copy.encode(data[rows].to_dict("list"))
            assert_allclose(again.dense(), matrix.dense()[rows], atol=1e-14)
            assert_allclose(again.offset, matrix.offset[rows])


def test_an_encoder_holds_no_rows(data):
    encoder = read_frame(RICH, pd.concat([data] * 50), context={"knots": [2, 3], "data": data}).encoders[""]
    assert len(cloudpickle.dumps(encoder)) < 6_000


# predict(BASIS(x), c(-3, 5, 25)) in R 4.2, for the x below
FROM_R = {
    "ns(x, df=1)": [[-0.1687965738394], [0.1687965738394], [1.0127794430366]],
    "ns(x, df=3)": [
        [0.26099141279881, -0.7249761466634, 0.4639847338646],
        [-0.08500320064921, 0.5387515807507, -0.3444438688233],
        [-0.78898128898129, 0.5249480249480, 1.2640332640333],
    ],
    "ns(x, df=5)": [
        [0, 0, 0.6016569610624, -1.5299277009872, 0.9282707399248],
        [0.546717049073, 0.07171769928837, -0.1170389253278, 0.2976132672621, -0.1805743419343],
        [0, 0, -1.0458464599569, 0.5165809981761, 1.5292654617808],
    ],
    "ns(x, knots=c(3, 6, 9, 13), intercept=TRUE)": [
        [-2.2728173679143, 0, 0, -0.61567341470375, 1.58316020923822, -0.96748679453447],
        [0.3970281892298, 8 / 15, 2 / 45, -0.01727339879379, 0.04441731118403, -0.02714391239024],
        [0, 0, 0, -1.03643724696356, 0.52226720647773, 1.51417004048583],
    ],
    "bs(x, df=4)": [
        [-3.71095815623672, 0.5229392384730, -0.02727466439378, 0],
        [0.66144087190162, 0.2543886967497, 0.02727466439378, 0],
        [-0.02770083102493, 0.4132963988920, -2.12959556786704, 2.744],
    ],
    "poly(x, 2)": [
        [-0.6009278271088, 1.1982888864339],
        [-0.1754921972973, -0.1359203782087],
        [0.8880968772315, 1.8185461632721],
    ],
}


@pytest.mark.parametrize("term", FROM_R)
def test_bases_match_r_inside_and_beyond_the_range(term):
    x = [1, 2, 2.5, 4, 7, 8, 11, 12.5, 15, 20, np.nan]
    encoder = read_frame(f"y ~ 0 + {term}", {"y": x, "x": x}).encoders[""]
    matrix = encoder.encode({"x": [-3, 5, 25, None]})
    assert_allclose(matrix.dense()[:3], FROM_R[term], atol=1e-11)
    assert_array_equal(matrix.complete, [True, True, True, False])


@pytest.mark.parametrize("term", ["cr(x, df=4)", "cc(x, df=4)", "ns(x, df=4, intercept=True)"])
def test_a_basis_that_spans_the_intercept_gives_way_to_it(term, data):
    with_one, without = (read_frame(f"y ~ {i} + {term}", data).matrices[""].dense() for i in (1, 0))
    assert with_one.shape[1] == np.linalg.matrix_rank(with_one) == 4
    assert np.linalg.matrix_rank(np.hstack([with_one, without])) == 4


def test_unseen_levels_and_missing_inputs(data):
    encoder = read_frame("y ~ a * x + C(k)", data).encoders[""]
    new = {"a": ["q", "new", None, "r"], "x": [1, 1, 1, None], "k": 6.0}
    with pytest.raises(ValueError, match="'a' has the level 'new' in row 1"):
        encoder.encode(new)
    matrix = encoder.encode(new, unseen="nan")
    assert_array_equal(matrix.complete, [True, False, False, False])
    assert np.isfinite(matrix.dense()).all()
    assert_array_equal(matrix.dense()[0], [1, 1, 0, 1, 1, 0, 0, 1, 0])
    assert not encoder.encode({"a": [None], "x": [None], "k": [None]}).complete.any()
    with pytest.raises(ValueError, match="'x' must hold numbers"):
        encoder.encode({"a": "q", "x": "one", "k": 6})
    with pytest.raises(ValueError, match="unseen must be"):
        encoder.encode(new, unseen="ignore")


def test_a_users_function_is_passed_again_on_loading(data):
    state = saved(read_frame("y ~ 0 + twice(x)", data, context={"twice": lambda v: 2 * v}).encoders[""])
    with pytest.raises(ValueError, match="'twice'"):
        Encoder.from_json(state)
    assert Encoder.from_json(state, {"twice": lambda v: 2 * v}).encode({"x": [4]}).dense() == 8


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("print(x)", "print"),
        ("np.load('file')", "np.load"),
        ("x.__class__", "__class__"),
        ("log(x).real", "real"),
        ("(lambda: x)()", "lambda"),
        ("[v for v in x]", "for v in x"),
        ("x[0]", r"x\[0\]"),
        ("log(*x)", r"\*x"),
        ("f'{x}'", "f'"),
    ],
)
def test_a_stored_term_may_use_only_what_is_built_in(source, named, data):
    state = saved(read_frame("y ~ x", data).encoders[""])
    state["expressions"][0]["source"] = source
    with pytest.raises(ValueError, match=named):
        Encoder.from_json(state)


WHOLE_COLUMN = {
    "f(x)": stats.zscore,
    "I(x - f(x))": np.mean,
    "log(f(x))": stats.rankdata,
    "offset(f(x))": np.cumsum,
    "f(z)": lambda v: np.minimum(v, np.quantile(v, 0.99)),
    "C(f(x))": lambda v: pd.qcut(v, 3, labels=["lo", "mid", "hi"]),
    "f(x, a)": lambda v, by: pd.Series(v).groupby(by).transform("mean"),
    "f(a)": lambda v: pd.get_dummies(v).to_numpy(),
}


@pytest.mark.parametrize("term", WHOLE_COLUMN)
def test_a_function_of_a_whole_column_cannot_encode_new_rows(term, data):
    context = {"f": WHOLE_COLUMN[term]}
    encoder = read_frame(f"y ~ {term}", data, context=context).encoders[""]
    for copy in (encoder, Encoder.from_json(saved(encoder), context)):
        with pytest.raises(ValueError, match=r"f\(.*depends on the other rows"):
            copy.encode(data[:1])


ROWWISE = {
    "f(x)": np.vectorize(lambda v: v**2),
    "f(z)": lambda v: np.float32(np.column_stack([v, v])) @ np.float32([0.3, 0.1]),
    "f(x, a)": lambda v, by: np.where(by == "p", v, 0),
    "C(f(x))": lambda v: pd.cut(v, [0, 2, 9], labels=["lo", "hi"]),
    "f(k)": lambda v: [{4: 1, 6: 5, 8: 2, 10: 0}[k] for k in v],
    "ns(x, knots=f(x))": lambda v: np.quantile(v, [0.3, 0.6]),  # its result is remembered
}


@pytest.mark.parametrize("term", ROWWISE)
def test_a_function_of_each_row_encodes_new_rows(term, data):
    frame = read_frame(f"y ~ {term}", data, context={"f": ROWWISE[term]})
    assert_allclose(frame.encoders[""].encode(data[:1]).dense(), frame.matrices[""].dense()[:1], rtol=1e-6)


def test_a_whole_column_function_is_found_in_a_constant_batch():
    batch = {"y": [1, 2, 3], "year": [2020] * 3}
    encoders = learn_encoders("y ~ f(year)", None, lambda: [batch], context={"f": lambda v: v - v.min()})
    with pytest.raises(ValueError, match="needs all rows at once"):
        check_rowwise(encoders, batch)


def test_a_whole_column_function_is_found_far_from_zero():
    table = {"y": np.arange(60.0), "seconds": 1.7e9 + 60 * np.arange(60)}
    encoder = read_frame("y ~ f(seconds)", table, context={"f": lambda v: v / v.max()}).encoders[""]
    with pytest.raises(ValueError, match="depends on the other rows"):
        encoder.encode({"seconds": table["seconds"][:3]})
