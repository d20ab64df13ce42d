"""Bad input is refused before any fitting, with its name and place."""

import jax
import numpy as np
import pytest

import jaxlm

X, y = np.c_[np.ones(4), [0.0, 1, 2, 3]], np.array([1.0, 0, 2, 3])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": y}, r"X must have the shape .*\(4,\)"),
        ({"X": X[:0], "y": y[:0]}, "at least one"),
        ({"y": y[:3]}, r"\(3,\).*4 rows"),
        ({"y": y[:, None]}, "Transpose"),
        ({"y": np.ones((0, 4))}, "empty"),
        ({"X": [X, X], "y": [y, y, y]}, r"X has \(2,\)"),
        ({"y": list("abcd")}, "y must hold real numbers"),
        ({"y": y * np.nan}, "No row is left"),
        ({"weights": [1]}, "weights.*4 rows"),
        ({"weights": "w"}, "needs jaxlm.fit"),
        ({"names": ["a"]}, "2 columns"),
        ({"names": ["a", "a"]}, "name 'a'"),
        ({"family": "poison"}, "Unknown family 'poison'.*poisson"),
        ({"family": lambda y, mu: mu}, "@jaxlm.family"),
        ({"family": "tweedie"}, "power"),
        ({"family": "tweedie", "power": 0.5}, "at least 1"),
        ({"link": "logistic"}, "Unknown link.*logit"),
        ({"wieghts": y}, "Did you mean 'weights'"),
        ({"optimizer": "sgd"}, "optimizer must be"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"tol": -1}, "tol must be"),
        ({"dispersion": 0}, "dispersion must be"),
        ({"on_invalid": "drop"}, "on_invalid must be"),
        ({"firth": True}, "binomial and poisson"),
        ({"trials": 3}, "does not take 'trials'"),
        ({"family": "poisson", "designs": {"theta": X}}, "no further parameter 'theta'"),
        ({"family": "poisson", "y": [1, 2, -1, -3]}, "y is -1 in row 2.*poisson"),
        ({"family": "poisson", "y": [y, -y]}, "row 0 of problem 1"),
        ({"family": "binomial", "trials": 2}, "y is 3 in row 3.*trials"),
        ({"family": "gamma"}, "y is 0 in row 1"),
        ({"family": "beta"}, "y is 1 in row 0"),
        ({"y": [1, np.inf, 2, 3]}, "y is inf in row 1"),
        ({"X": np.c_[np.ones(4), [0, 1, -np.inf, 3]], "names": ["a", "b"]}, "'b'.*-inf in row 2"),
        ({"offset": [0, 0, 0, np.inf]}, "offset is inf in row 3"),
        ({"weights": [1, -1, 1, 1]}, "weights is -1 in row 1"),
        ({"freq_weights": [1, -1, 1, 1]}, "freq_weights is -1 in row 1"),
        ({"fixed": {"x11": 0}}, "Did you mean 'x1'"),
        ({"fixed": {"x1": np.nan}}, "cannot take"),
        ({"fixed": {"x1": 2}, "bounds": {"x1": (0, 1)}}, "outside its bounds"),
        ({"fixed": {"x1": [1, 2, 3]}, "y": [y, y]}, "do not broadcast"),
        ({"fixed": {"x1": {"a": 1}}}, r"fixed\['x1'\] takes a number"),
        ({"bounds": {"x1": ("a", 1)}}, r"bounds\['x1'\] takes a number"),
        ({"bounds": {"x1": np.array([1, 0])}}, "above its upper"),
        ({"designs": [X]}, "designs must be a dict"),
        ({"family": "student_t", "designs": {"df": X + np.inf}}, r"designs\['df'\].*inf in row 0"),
        ({"bounds": {"x1": 1}}, "pair"),
        ({"bounds": {"x1": (1, 0)}}, "above its upper"),
        ({"family": "negative_binomial", "fixed": {"theta": -1}}, "cannot take"),
        ({"family": "negative_binomial", "names": ["a", "theta"], "fixed": {"theta": 1}}, "could be"),
    ],
)
def test_fit_arrays(changes, message):
    with pytest.raises(ValueError, match=message):
        jaxlm.fit_arrays(**{"X": X, "y": y} | changes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxlm.fit("n ~ x", {"n": -y, "x": y}, family="poisson"), "'n' is -1 in row 0"),
        (lambda: jaxlm.screen(X, y, np.ones((2, 5))), "candidates.*4 rows"),
        (lambda: jaxlm.screen(X, y, [y, y + np.inf]), "candidate.*inf in row 0"),
        (lambda: jaxlm.fit_curve(lambda x, a, b: a, y, y, {"a": 1}), "'b'"),
        (lambda: jaxlm.fit_curve(lambda x, a: a * x, y, y, {"a": 1, "c": 1}), "'c'"),
        (lambda: jaxlm.fit_curve(lambda x, a: np.exp(a * x), y, y, {"a": 1}), "jax.numpy"),
        (lambda: jaxlm.fit_curve(lambda x, a: a * x[:2], y, y, {"a": 1}), "each of 4 rows"),
        (lambda: jaxlm.fit_curve(lambda x, a: a * x, y, y, {"a": 1}, link="log"), "no link"),
        (lambda: jaxlm.fit_curve(lambda x, a: a * x["u"], {"v": y}, y, {"a": 1}), "reads 'u'"),
        (lambda: jaxlm.fit("y ~ 1", {"y": y}, formulas="~ 1"), "formulas must be a dict"),
        (lambda: jaxlm.solve(X, y, designs={"sigma": y}), r"designs\['sigma'\] must have the shape"),
        (lambda: jaxlm.mle(lambda p, y: p, np.nan, y), "finite"),
        (lambda: jaxlm.mle(lambda p, y: p, 0.0, y, in_axes=1), "no axis 1"),
        (lambda: jaxlm.mle(lambda p, y: p if p > 0 else -p, 0.0, y), "jnp.where"),
        (lambda: jaxlm.mle(lambda p, y: p, 0.0, y, weights=y), "does not apply to mle"),
        (lambda: jaxlm.solve(X, y[:3], family="poisson"), "4 rows"),
        (lambda: jaxlm.solve(X, y, family="poisson", cov="HC0"), "does not apply to solve"),
        (lambda: jax.jit(lambda y: jaxlm.fit_arrays(X, y).coef)(y), "jaxlm.solve"),
        (lambda: jaxlm.closed_form(np.c_[X, X], y), "collinear"),
        (lambda: jaxlm.closed_form(X, y, error_cov=-np.eye(4)), "positive definite"),
    ],
)
def test_other_entry_points(call, message):
    with pytest.raises(ValueError, match=message):
        call()
