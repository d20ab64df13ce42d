import itertools

import formulaic
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxlm.tables import Encoder, read_frame
from jaxlm.tables.syntax import expand

AS_FORMULAIC = """
1; x; 0 + x; x - 1; -1 + a; x + a + z; 0 + a + b; a:b; 0 + a:b; a*b; b*a*g; a + a:b; b:a + a; a:b:g; a/b/g
b %in% a; x:a; a:x; x*a; x + x:a; a:x:b; x:z + z; (x + a + b)**2; (x + z + a)^3 - x:a; a*b - a; (1 + a):x
C(k); C(k)*x; C(x > 3); C(z > 0):a; I(x**2) + log(x) + np.exp(z); {x + z}; I(x*z/2); .; . - a; .**2
C(a, Treatment("q")); C(a, contr.treatment("r"))*b; C(k, contr.SAS); C(a, Sum); C(g, contr.helmert)*b
0 + C(a, Sum); C(g, contr.poly):x + x; C(g, Diff); C(a, levels=["r", "p", "q"]); C(a, Sum)*C(g, Sum)
center(x) + scale(z); standardize(x); scale(x, center=False); poly(x, 3); poly(x, degree=2, raw=True)
bs(x, df=5); bs(x, knots=[2, 3], degree=2); bs(x, df=3, degree=0); bs(x, knots=[3, 3])
bs(x, 4, upper_bound=4, extrapolation="clip"); bs(x, df=4, lower_bound=2, extrapolation="zero")
bs(x, df=4)*a; a*bs(x, df=4); a:poly(x, 2):b; poly(x, 2):poly(z, 2)
bs(x, df=5, include_intercept=True); 0 + bs(x, df=5, include_intercept=True); 0 + cr(x, df=4); 0 + cc(x, df=4)
cr(x, df=3, constraints="center"); Q("x") + `z`; np.where(z > 0, x, 0); center(log(x)):a
"""


def design(formula, table, **options):
    frame = read_frame(formula, table, **options)
    return frame.encoders[""].names, frame.matrices[""].dense()


def assert_as_formulaic(rhs, table):
    expected = formulaic.model_matrix(f"y ~ {rhs}", table).rhs
    names, matrix = design(f"y ~ {rhs}", table)
    assert names == tuple(expected.columns), rhs
    assert_allclose(matrix, expected.to_numpy(float), atol=1e-13, err_msg=rhs)


@pytest.mark.parametrize("rhs", AS_FORMULAIC.strip().replace("\n", "; ").split("; "))
def test_names_and_values_are_formulaics(rhs, data):
    assert_as_formulaic(rhs, data)


def test_random_sets_of_interactions_are_coded_as_formulaic_does(data):
    rng = np.random.default_rng(1)
    terms = [":".join(term) for size in (1, 2, 3, 4) for term in itertools.permutations("abgx", size)]
    for _ in range(40):
        assert_as_formulaic(" + ".join([rng.choice(["0", "1"]), *rng.choice(terms, 3)]), data)


def test_factors_stay_codes(data):
    frame = read_frame("y ~ x + a*g + g:z", data)
    blocks = frame.matrices[""].blocks
    assert [(b.width, b.codes is None, b.values is None) for b in blocks] == [
        (2, True, True),
        (2, False, True),
        (3, False, True),
        (6, False, True),
        (4, False, False),
    ]
    assert all(block.codes.dtype == np.int32 for block in blocks[1:])
    assert_array_equal(blocks[1].codes, data.a.map({"p": 2, "q": 0, "r": 1}))
    encoder = frame.encoders[""]
    assert encoder.terms["Intercept"] == (0,)
    assert encoder.terms["g"] == (4, 5, 6)
    assert encoder.term_factors["a:g"] == {"a", "g"}
    assert encoder.variables == ("x", "a", "g", "z")


def test_caret_is_a_power_with_its_precedence(data):
    names, matrix = design("y ~ 0 + I(2 * x^2 + 1)", data)
    assert names == ("I(2 * x ** 2 + 1)",)
    assert_allclose(matrix[:, 0], 2 * data.x**2 + 1)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("sqrt(x)", lambda d: np.sqrt(d.x)),
        ("log(x, 2)", lambda d: np.log2(d.x)),
        ("I((x > 2) + (z > 0))", lambda d: 1.0 * (d.x > 2) + (d.z > 0)),
        ("I((a == 'q') & ~(z > 0))", lambda d: (d.a == "q") & (d.z <= 0)),
        ("I(2 < x < 3 or g in ['low', 'top'])", lambda d: d.x.between(2, 3) | d.g.isin(["low", "top"])),
        ("I((x - x.mean()) / np.std(x))", lambda d: (d.x - d.x.mean()) / d.x.std(ddof=0)),
        ("sin(2 * pi * x)", lambda d: np.sin(2 * np.pi * d.x)),
    ],
)
def test_expressions(term, expected, data):
    assert_allclose(design(f"y ~ {term}", data)[1][:, 1], expected(data))


def test_offsets_add_up_outside_the_design(data):
    frame = read_frame("y ~ offset(log(x)) + a + offset(z)", data)
    assert frame.encoders[""].names == ("Intercept", "a[T.q]", "a[T.r]")
    assert frame.encoders[""].has_offset
    assert_allclose(frame.matrices[""].offset, np.log(data.x) + data.z)


def test_responses_keep_their_order(data):
    frame = read_frame("z + log(x) + y ~ .", data[["x", "y", "z", "k"]])
    assert frame.response_names == ("z", "log(x)", "y")
    assert_allclose(frame.responses, [data.z, np.log(data.x), data.y])
    assert frame.encoders[""].names == ("Intercept", "k")


def test_dot_leaves_out_columns_with_another_role(data):
    frame = read_frame("y ~ .", data[["y", "x", "z", "a"]], by="a", numbers={"weights": "x"})
    assert frame.encoders[""].names == ("Intercept", "z")


def test_odd_names_are_never_evaluated():
    odd = ["a b", "a b c", "class", "1", "1/0", "it's", "Sepal.Length", "log", "x:z"]
    table = {"y": [1, 2]} | {name: [1.0, 2 + i] for i, name in enumerate(odd)}
    assert design("y ~ .", table)[0] == ("Intercept", *odd)
    names, matrix = design(
        "y ~ I(`a b` * `a b c`) + log(`class`) + `1` + Q('1/0') + log(Sepal.Length)", table
    )
    assert names[1:] == ("I(`a b` * `a b c`)", "log(`class`)", "1", "Q('1/0')", "log(Sepal.Length)")
    assert_allclose(matrix[1, 1:], [6, np.log(4), 5, 6, np.log(8)])
    assert_allclose(design("y ~ 0 + log(log) + exp(`it's`)", table)[1][1], [np.log(9), np.exp(7)])


def test_context_gives_functions_constants_and_columns(data):
    w = np.arange(80.0)
    context = {"twice": lambda v: 2 * v, "shift": 3, "w": w, "x": 0, "scale": 1.0, "unused": object()}
    frame = read_frame("y ~ 0 + twice(x + shift) + w + scale(z)", data, context=context)
    assert_allclose(frame.matrices[""].dense()[:, :2].T, [2 * (data.x + 3), w])
    with pytest.raises(ValueError, match="no column 'w'"):
        frame.encoders[""].encode(data)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ hieght + x", "no column 'hieght'"),
        ("y ~ X", "Did you mean 'x'"),
        ("y ~ . - id", "no column 'id'"),
        ("y ~ lg(x)", "Unknown function 'lg'"),
        ("y ~ x + x^2", r"I\(x \*\* 2\)"),
        ("y ~ 2:x", r"inside I\(\)"),
        ("y ~ x +", "Cannot read"),
        ("y ~ (x", "Cannot read"),
        ("y ~ log(x", "Cannot read"),
        ("y ~ x z", "Cannot read"),
        ("y ~ (x + z)**a", "whole power"),
        ("y ~ 'x'", "Cannot read"),
        ("y ~ `x", "Cannot read"),
        ("y ~ log(x z)", "backticks"),
        ("y ~ (1 | a)", "not supported"),
        ("y = x", "needs one '~'"),
        ("y ~", "no terms"),
        ("~ x", "responses="),
        ("y / k ~ x", r"inside I\(\)"),
        ("y - z ~ x", r"inside I\(\)"),
        ("cbind(k, x) ~ z", "trials="),
        ("y ~ a:offset(x)", "term of its own"),
        ("y ~ z - offset(x)", "term of its own"),
        ("y ~ offset(a)", "'a' must hold numbers"),
        ("y ~ log(a)", "'a' must hold numbers"),
        ("y ~ I(a > 'p')", "only with =="),
        ("y ~ C(a, Treatment('zzz'))", "zzz"),
        ("y ~ C(a, levels=['p', 'q'])", "'r'"),
        ("y ~ as.factor(k)", r"Write factor\(\)"),
        ("y ~ x.dt.month", "no attributes or methods"),
        ("y ~ poly(x, z, degree=2)", "takes one column"),
        ("y ~ I(x[0])", "not allowed"),
        ("y ~ ns(k, df=20)", "lower df"),
        ("y ~ poly(k, 4)", "distinct values"),
        ("poly(y, 2) ~ x", "several columns"),
    ],
)
def test_mistakes_are_named(formula, message, data):
    with pytest.raises(ValueError, match=message):
        read_frame(formula, data)


def test_random_formulas_expand_as_formulaics_do():
    rng = np.random.default_rng(2)

    def draw(depth):
        if not depth:
            return rng.choice(list("abcde"))
        left, right = draw(depth - 1), draw(rng.integers(depth))
        forms = ["{} + {}", "({} + {})", "{} * {}", "{}:{}", "{} / {}", "{} %in% {}", "({} + {})**3"]
        return rng.choice(forms).format(left, right)

    for _ in range(100):
        rhs = rng.choice(["", "0 + ", "-1 + "]) + draw(3) + rng.choice(["", " - a:b", " - 0", " + -1"])
        expected = [str(term) for term in formulaic.Formula(f"y ~ {rhs}").rhs]
        assert [":".join(f.label for f in term) or "1" for term in expand(f"y ~ {rhs}").terms] == expected


@pytest.mark.parametrize("levels", [[-1.0, 1.0], ["lo", "hi"], [False, True]])
@pytest.mark.parametrize("rhs", ["(a + b + c + d + e + f + g + h)**8", ".**1000000"])
def test_a_high_power_is_the_full_factorial(rhs, levels):
    runs = np.array(list(itertools.product(levels, repeat=8)))
    matrix = design(f"y ~ {rhs}", dict(zip("abcdefgh", runs.T, strict=True), y=np.ones(256)))[1]
    assert matrix.shape == (256, 256) and np.linalg.slogdet(matrix).logabsdet > -1e-9


@pytest.mark.parametrize(("template", "count"), [("I({})", 400), ("abs(-({}))", 400), ("{{{}}}", 2000)])
def test_a_long_sum_is_one_column(template, count):
    table = {f"x{i}": [i, 1.0] for i in range(count)}
    frame = read_frame("y ~ 0 + " + template.format(" + ".join(table)), table | {"y": [1, 2]})
    loaded = Encoder.from_json(frame.encoders[""].to_json())
    for matrix in (frame.matrices[""], loaded.encode(table)):
        assert_array_equal(matrix.dense(), [[count * (count - 1) / 2], [count]])


NUMBERS, FACTORS = [f"x{i}" for i in range(30)], [f"g{i}" for i in range(30)]


@pytest.mark.parametrize(
    "rhs",
    [
        " * ".join(NUMBERS),
        f"({' + '.join(NUMBERS)})**30",
        ":".join(FACTORS),
        "bs(x0, df=10**9)",
        "ns(x0, df=10**9)",
        "cr(x0, df=10**9)",
        "poly(x0, 10**9, raw=True)",
    ],
    ids=lambda rhs: rhs[:12],
)
def test_formulas_past_the_column_limit_are_refused(rhs):
    table = dict.fromkeys(["y", *NUMBERS], (1, 2)) | dict.fromkeys(FACTORS, ("a", "b"))
    with pytest.raises(ValueError, match="limit is 10,000"):
        read_frame(f"y ~ {rhs}", table)


def test_brackets_inside_text_close_nothing():
    assert design("y ~ I(g == '(a]')", {"y": [1, 2], "g": ["(a]", "b"]})[1][:, 1].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("rhs", "names"),
    [
        ("f * x", "Intercept f x f:x"),
        ("x + x:f", "Intercept x x:f"),
        ("0 + f + b", "f b[u] b[v]"),
        ("b / f", "Intercept b[T.v] b[u]:f b[v]:f"),
        ("0 + f", "f[False] f[True]"),
        ("f / x", "Intercept f f[False]:x f[True]:x"),
        ("x:f", "Intercept x:f[False] x:f[True]"),
    ],
)
def test_a_boolean_has_its_plain_name_where_one_column_suffices(rhs, names, data):
    assert design(f"y ~ {rhs}", data.assign(f=data.z > 0))[0] == tuple(names.split())


def test_booleans_and_conditions_span_what_factors_do(data):
    rng, data = np.random.default_rng(3), data.assign(f=data.k > 6)
    factors = data.assign(f=data.f.astype(str), h=(data.z > 0).astype(str))
    terms = [":".join(term) for size in (1, 2, 3) for term in itertools.combinations("fhbx", size)]
    for _ in range(40):
        rhs = " + ".join([rng.choice(["0", "1"]), *rng.choice(terms, 2)])
        expected = formulaic.model_matrix(rhs, factors).to_numpy(float)
        matrix = design(f"y ~ {rhs.replace('h', 'I(z > 0)')}", data)[1]
        ranks = [np.linalg.matrix_rank(m) for m in (matrix, np.hstack([matrix, expected]))]
        assert ranks == [matrix.shape[1]] * 2 == [expected.shape[1]] * 2, rhs
