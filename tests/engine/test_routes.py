"""Every objective on every route, against Newton's method on the objective written out in plain JAX."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from scipy import optimize

import jaxlm
from jaxlm.inputs import frames, regression
from jaxlm.objectives import Quadratic
from jaxlm.options import Options
from jaxlm.runtime import sizes

N, LEVELS = 340, 17
_rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": _rng.normal(size=N), "g": np.arange(N) % LEVELS})
TABLE["y"] = _rng.poisson(_rng.gamma(3, np.exp(1 + TABLE.x / 2) / 3)) * 1.0
TABLE["far"] = TABLE.x + 3e3  # beside the intercept, so ill conditioned that the engine changes coordinates


@jaxlm.family(mu="identity", scale="log")
def logistic(y, mu, scale):
    z = (y - mu) / scale
    return -z - 2 * jnp.logaddexp(0, -z) - jnp.log(scale)


def poisson(coef, X, y):
    return (y * (X @ coef) - jnp.exp(X @ coef)).sum()


def negative_binomial(coef, X, y):
    mu, theta = jnp.exp(X @ coef[:-1]), jnp.exp(coef[-1])
    rows = gammaln(y + theta) - gammaln(theta) + theta * jnp.log(theta) + y * jnp.log(mu)
    return (rows - (y + theta) * jnp.log(mu + theta)).sum()


def squares(coef, X, y):
    return -((y - X @ coef) ** 2).sum() / 2


def jeffreys(coef, X):
    return jnp.linalg.slogdet(X.T * jnp.exp(X @ coef) @ X)[1] / 2


def quadratic(coef, X):
    return -coef @ ridge(len(coef)) @ coef / 2


def ridge(width):
    """The matrix of a penalty on every coefficient but the intercept."""
    return np.diag(40.0 * (np.arange(width) > 0))


def use_ridge(monkeypatch):
    """No option asks for it."""
    monkeypatch.setattr(regression, "penalty_of", lambda _, names, __: Quadratic(ridge(len(names))[None]))
    monkeypatch.setattr(Options, "penalties", {"ridge": 40})


# For each: the options, the log-likelihood, and the penalty.
OBJECTIVES = {
    "least squares": ({"dispersion": 1.0}, squares, None),
    "poisson": ({"family": "poisson"}, poisson, None),
    "two predictors": ({"family": "negative_binomial"}, negative_binomial, None),
    "a user's": (
        {"family": logistic},
        lambda coef, X, y: logistic(y, X @ coef[:-1], jnp.exp(coef[-1])).sum(),
        None,
    ),
    "firth": ({"family": "poisson", "firth": True}, poisson, jeffreys),
    "ridge": ({"dispersion": 1.0}, squares, quadratic),
    "poisson ridge": ({"family": "poisson"}, poisson, quadratic),
}


def matrix(column):
    dummies = TABLE.g.to_numpy()[:, None] == np.arange(1, LEVELS)
    return np.c_[np.ones(N), TABLE.x, dummies] if column == "g" else np.c_[np.ones(N), TABLE[column]]


@cache
def expected(objective, column):
    """The maximum and its covariance, from a design that is centred and then mapped back."""
    _, loglik, penalty = OBJECTIVES[objective]
    X, y = matrix(column), TABLE.y.to_numpy()
    width = X.shape[1] + (objective in ("two predictors", "a user's"))
    back = np.eye(width)
    back[0, 1] = -X[:, 1].mean()
    X = X @ back[: X.shape[1], : X.shape[1]]

    def loss(z):
        # Jeffreys' penalty is the same in any coordinates, and the centred ones keep their digits.
        added = penalty(z if penalty is jeffreys else back @ z, X) if penalty else 0
        return -loglik(z, X, y) - added

    with jax.enable_x64(True):
        slope, curvature = jax.jit(jax.grad(loss)), jax.jit(jax.hessian(loss))
        z = optimize.minimize(jax.jit(loss), np.zeros(width), jac=slope, hess=curvature, method="trust-ncg").x
        z = z - np.linalg.solve(curvature(z), slope(z))
        information = -jax.hessian(loglik)(z, X, y) if penalty is jeffreys else curvature(z)
        return back @ z, np.sqrt(np.diag(back @ np.linalg.inv(information) @ back.T))


def lone(column, options):
    return jaxlm.fit_arrays(matrix(column), TABLE.y, **options)


def shared(column, options):
    return jaxlm.fit_arrays(matrix(column), np.tile(TABLE.y, (40, 1)), **options)[37]


def stacked(column, options):
    return jaxlm.fit_arrays(np.tile(matrix(column), (3, 1, 1)), TABLE.y, **options)[1]


def screened(column, options):
    return jaxlm.screen(np.ones((N, 1)), TABLE.y, np.tile(TABLE[column], (3, 1)), **options)[2]


def grouped(column, options):
    table = pd.concat([TABLE.assign(by="all"), TABLE[:90].assign(by="some")]).sample(frac=1, random_state=0)
    return jaxlm.fit(f"y ~ {column}", table, by="by", **options)["all"]


def coded(column, options):
    return jaxlm.fit("y ~ x + C(g)", TABLE, **options)


def streamed(column, options):
    pq.write_table(pa.table(TABLE), "rows.parquet", row_group_size=100)
    return jaxlm.fit(f"y ~ {column}", ds.dataset("rows.parquet"), **options)


def by_optax(column, options):
    return lone(column, options | {"optimizer": "lbfgs"})


def traced(column, options):
    with jax.enable_x64(True):
        return jaxlm.solve(matrix(column), TABLE.y.to_numpy(), **options)


BLOCKS = {"CPU": sizes.CPU._replace(block=2**8)}
COMPILED = {"COMPILED_WORK": 1, "ALWAYS_COMPILED": 1, "OWN_DESIGNS": 1, "ONE_PASS": 2**40}
# For each: the call, its column, and the sizes that send it that way.
ROUTES = {
    "lone": (lone, "x", {}),
    "careful": (lone, "far", {}),
    "shared": (shared, "x", {}),
    "rotated": (shared, "far", {}),
    "compiled": (shared, "x", COMPILED),
    "compiled loop": (shared, "x", COMPILED | {"LOOPED": 1}),
    "stacked": (stacked, "x", {}),
    "stacked careful": (stacked, "far", {}),
    "screen": (screened, "x", {}),
    "groups": (grouped, "x", {}),
    "compiled groups": (grouped, "far", COMPILED),
    "tall": (lone, "x", BLOCKS),
    "tall batch": (shared, "far", BLOCKS),
    "coded": (coded, "g", {}),
    "stream": (streamed, "far", {}),
    "optax": (by_optax, "x", {}),
    "solve": (traced, "x", {}),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_on_every_route(objective, route, monkeypatch, tmp_path):
    (options, _, penalty), (call, column, changed) = OBJECTIVES[objective], ROUTES[route]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(frames, "_DENSE_ENTRIES", 0)
    for name, value in changed.items():
        monkeypatch.setattr(sizes, name, value)
    if penalty is quadratic:
        use_ridge(monkeypatch)
    if (objective, route) == ("firth", "stream"):
        with pytest.raises(ValueError, match="firth"):
            call(column, options)
        return
    result, (coef, se) = call(column, options), expected(objective, column)
    assert result.status in ("converged", jaxlm.Status.CONVERGED)
    assert_allclose(result.coef, coef, rtol=1e-7)
    assert_allclose(np.sqrt(np.diag(result.cov)), se, rtol=1e-7)


def as_curve(y):
    return jaxlm.fit_curve(lambda x, a, b: jnp.exp(a + b * x), TABLE.x, y, {"a": 0, "b": 0}, family="poisson")


def as_free_form(y):
    axes = (None, 0 if y.ndim > 1 else None)
    return jaxlm.mle(lambda coef, data: poisson(coef, *data), np.zeros(2), (matrix("x"), y), in_axes=axes)


@pytest.mark.parametrize(
    "changed", [{}, COMPILED, COMPILED | {"LOOPED": 1}], ids=["numpy", "compiled", "loop"]
)
@pytest.mark.parametrize("batch", [(), (40,)], ids=["lone", "batch"])
@pytest.mark.parametrize("call", [as_curve, as_free_form])
def test_nonlinear_objectives_on_their_routes(call, batch, changed, monkeypatch):
    for name, value in changed.items():
        monkeypatch.setattr(sizes, name, value)
    fit = call(np.tile(TABLE.y, (*batch, 1)))
    assert np.all(fit.converged)
    for computed, wanted in zip((fit.coef, fit.se), expected("poisson", "x"), strict=True):
        assert_allclose(computed, np.broadcast_to(wanted, computed.shape), rtol=1e-7)


def test_a_penalty_determines_a_column_that_the_rows_do_not(monkeypatch):
    use_ridge(monkeypatch)
    X = np.c_[matrix("far"), TABLE.far]
    for y in TABLE.y, np.tile(TABLE.y, (2, 1)):
        coef = jaxlm.fit_arrays(X, y).coef.reshape(-1, 3)[0]
        rows = np.r_[X, np.sqrt(ridge(3))], np.r_[TABLE.y, 0, 0, 0]
        assert_allclose(coef, np.linalg.lstsq(*rows)[0], rtol=1e-7)


def test_profiles_and_ratios_of_least_squares_include_a_penalty(monkeypatch):
    use_ridge(monkeypatch)
    fit = jaxlm.fit("y ~ x", TABLE, dispersion=1.0)
    coef, se = expected("ridge", "x")  # the objective is a parabola, so Wald's results are exact
    assert_allclose(fit.confint(method="profile")[1], coef[1] + np.array([-1, 1]) * 1.959964 * se[1], 1e-6)
    terms = fit.anova()
    assert_allclose([terms.stat, terms.lr], (coef[1] / se[1]) ** 2)
