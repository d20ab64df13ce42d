"""What typical scripts compile, and that NumPy runs a traced function as JAX does."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, design, draw, troubled
from jax.scipy import special, stats
from numpy.testing import assert_allclose
from scipy import special as scipy_special

import jaxlm
from jaxlm.numerics.mapping import over_problems
from jaxlm.runtime import precise
from jaxlm.runtime.compiler import for_each_problem


@pytest.fixture
def compilations(request, all_compilations):
    if request.config.getoption("--compiled") or request.config.getoption("--accelerated"):
        pytest.skip("these count the programs of the usual sizes")
    return all_compilations


FAMILIES = ["gaussian", "binomial", "poisson", "gamma", "negative_binomial"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_small_analysis_compiles_nothing(rng, compilations, family):
    X = design(rng, 500)
    table = pd.DataFrame({"x": X[:, 1], "g": rng.choice([*"abc"], 500), "y": draw(rng, family, X)})
    fit = jaxlm.fit("y ~ x + g", table, family=family, link="log" if family == "gamma" else None)
    fit.summary(), fit.tidy(), fit.glance(), fit.anova(), fit.confint(method="profile"), fit.bootstrap(20)
    fit.predict_interval(table), fit.evaluate(table), fit.residuals("studentized"), fit.simulate()
    fit.derived(lambda coef: jnp.exp(coef["x"]))
    with troubled():
        jaxlm.fit("y ~ x + g", table, family=family, by="g", cov="HC3").summary()
    assert not compilations


def test_a_small_likelihood_of_any_length_compiles_nothing(rng, compilations):
    def loglik(params, x):
        return stats.t.logpdf(x, 4, params["centre"], jnp.exp(params["log_scale"]))

    for n in 200, 300:
        fit = jaxlm.mle(loglik, {"centre": 0.0, "log_scale": 0.0}, rng.standard_t(4, n))
        fit.summary(), fit.confint(method="profile")
    assert not compilations


def test_a_batch_compiles_one_program_for_new_data_and_all_that_follows(rng, compilations):
    for n, size in (200, 2000), (195, 3100), (207, 1500):
        X = design(rng, n)
        Y = draw(rng, "poisson", X, (size,))
        Y[:3] = 0
        with troubled():
            fits = jaxlm.fit_arrays(X, Y, family="poisson")
        fits.summary(), fits.glance(), fits.predict(X), fits[5].summary(), fits.wald_test("x1 = 0")
    assert len(compilations) == 1


def test_groups_of_any_sizes_share_one_program(rng, compilations, compiled):
    for _ in range(3):
        sizes = rng.lognormal(3.3, 1, 200).astype(int) + 12
        table = {"g": np.repeat(np.arange(200), sizes), "x": rng.normal(size=sizes.sum())}
        jaxlm.fit("y ~ x", table | {"y": rng.poisson(9, sizes.sum())}, family="poisson", by="g")
    assert len(compilations) == 1


def test_a_fit_and_its_profiles_share_one_program_for_each_length(rng, compilations, compiled):
    for n in 200, 300:
        fit = jaxlm.mle(
            lambda p, x: stats.norm.logpdf(x, p[0], jnp.exp(p[1])), np.zeros(2), rng.normal(size=n)
        )
        fit.summary(), fit.confint(method="profile")
    assert len(compilations) == 2


def test_a_new_number_in_a_likelihood_compiles_nothing(rng, compilations, compiled):
    X, y = np.ones((60, 1)), rng.gamma(2, size=60)
    for shift, power in (2.0, 1.3), (3.5, 1.7):
        compilations.clear()
        family = jaxlm.family(mu="identity")(lambda y, mu, shift=shift: -((y - shift * mu) ** 2) / 2)
        assert_allclose(jaxlm.fit_arrays(X, y, family=family).coef, y.mean() / shift)
        fit = jaxlm.fit_arrays(X, y, family="tweedie", power=power)
        assert_allclose(fit.dispersion, y.var(ddof=1) / y.mean() ** power)
    assert not compilations


def test_a_family_that_numpy_cannot_run_is_compiled(rng):
    @jaxlm.family(mu="log")
    def looping(y, log_mu):
        return y * log_mu - jax.lax.fori_loop(0, 2, lambda _, mu: mu * jnp.exp(log_mu / 2), 1.0 + 0 * y)

    X = design(rng)
    table = {"x": X[:, 1], "y": draw(rng, "poisson", X), "g": np.arange(60) % 2, "c": np.arange(60) // 4}
    for options in {"cov": "HC3"}, {"by": "g", "cluster": "c"}:
        fit = jaxlm.fit("y ~ x", table, family=looping.with_(mean=lambda mu: mu), **options)
        expected = jaxlm.fit("y ~ x", table, family="poisson", **options)
        assert_same(fit, expected, members=("coef", "se", "fitted"))


FUNCTIONS = {
    "arithmetic": lambda x, m: x**3 / (1 + x**-2) - jnp.abs(x) ** 0.3 + jnp.sign(x) * jnp.floor(3 * x) % 2,
    "angles": lambda x, m: jnp.arctan2(jnp.sin(x), jnp.cosh(x)) + jnp.arcsinh(jnp.tanh(x)) + jnp.cbrt(x),
    "tails": lambda x, m: jax.nn.sigmoid(x) + jax.nn.softplus(x) + stats.norm.logcdf(9 * x) + jnp.expm1(x),
    "gammas": lambda x, m: (
        special.gammaln(x * x) + special.digamma(1 + x * x) + special.erf(x) + special.i0e(x)
    ),
    "reflections": lambda x, m: special.digamma(3 * x) + special.gammaln(2 * x) + special.erfc(3 * x),
    "bits": lambda x, m: (
        jnp.round(4 * x) * jnp.log2(x * x) + (jax.lax.bitcast_convert_type(x, int) >> 52 << 1)
    ),
    "choices": lambda x, m: jnp.where((x > 0) & ~(x > 1), jnp.clip(x, 0.2, 0.5), jnp.maximum(x, -1)),
    "reductions": lambda x, m: (
        special.logsumexp(m * x, axis=1).prod() + m.min() + jnp.cumsum(m, axis=1).sum(0)
    ),
    "products": lambda x, m: m.T @ (m @ x) + jnp.einsum("ij,ij->j", m, m) + jnp.outer(x, x).sum(0),
    "shapes": lambda x, m: jnp.concatenate([x[::-1], m.reshape(4, 2).T[1, 1:3], jnp.pad(x[::2], (1, 2))]),
    "stacks": lambda x, m: jnp.stack([*m][::-1]) * jnp.arange(4) + jnp.stack(jnp.split(x, 2)).sum(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_numpy_gives_the_values_and_derivatives_of_jax(rng, name):
    def with_derivatives(x, m):
        return FUNCTIONS[name](x, m), jax.hessian(lambda x: FUNCTIONS[name](x, m).sum())(x)

    x, m = rng.normal(size=(3, 4)), rng.normal(size=(1, 2, 4))
    with precise():
        expected = jax.jit(jax.vmap(with_derivatives, (0, None)))(x, m[0])
        for computed, wanted in zip(for_each_problem(with_derivatives, x, m), expected, strict=True):
            assert_allclose(np.broadcast_to(computed, wanted.shape), wanted, rtol=1e-10, atol=1e-13)
        assert isinstance(
            over_problems(FUNCTIONS[name], x, m), np.ndarray
        )  # which raises if it needs compiling


def test_the_probit_link_keeps_its_digits_in_both_tails():
    p = np.array([0, 1e-15, 1e-9, 0.3, 0.5, 0.9, 1 - 1e-9, 1])
    with precise():
        link = jaxlm.family(mu="probit")(lambda y, mu: mu).links["mu"]
        assert_allclose(link.apply("eta", p), scipy_special.ndtri(p), rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize(
    ("statistic", "expected"),
    [
        (lambda y: jnp.einsum("i,i->", y > 0, y > 0, preferred_element_type=float), 3),
        (lambda y: jnp.max(y[:0], initial=2.0) + jnp.min(y[:0].astype(int), initial=5), 7),
        (lambda y: (jax.debug.print("a step"), y.sum())[1], 5),
        (lambda y: (y > 0).max() * 2 + (y > 0).min() + (y > 0).any() * 4 + (y > 0).all(), 6),
    ],
)
def test_a_likelihood_may_count_print_and_reduce_nothing(statistic, expected):
    fit = jaxlm.mle(lambda mu, y: -((mu - statistic(y)) ** 2), 0.0, np.array([-1.0, 1, 2, 3]))
    assert_allclose(fit.coef, expected)
