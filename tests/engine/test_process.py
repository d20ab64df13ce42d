"""The process as a whole: threads, forks, memory mappings, and what a fit may take from an earlier one."""

import gc
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xxhash
from helpers import design, troubled
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import jaxlm
from jaxlm.runtime import compiler

IN_THREADS = """
import sys, jaxlm, numpy
from concurrent.futures import ThreadPoolExecutor
assert not {"pandas", "scipy.linalg", "scipy.special", "formulaic", "optax"} & set(sys.modules)
sys.setswitchinterval(1e-5)
def job(i):
    fit = jaxlm.fit("y ~ g", {"g": [*"aabb"], "y": [1, 3, 4 + i, 4 + i]}, family="poisson")
    return fit.tidy().estimate.sum()
with ThreadPoolExecutor(12) as pool:
    numpy.testing.assert_allclose([*pool.map(job, range(12))], numpy.log(4 + numpy.arange(12)))
"""
FORKED = """
import multiprocessing, warnings, jaxlm
warnings.simplefilter("ignore")
table = {"x": [1.0, 2, 3, 4], "y": [2.0, 4, 6, 9]}
def fit():
    return jaxlm.fit("y ~ x", table).coef[1]
def predict():
    return model.predict({"x": [0]})[0]
def in_worker(job):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(job).get(60)
print(round(in_worker(fit), 6))
model = jaxlm.fit("y ~ x", table)
print(round(in_worker(predict), 6))
in_worker(fit)
"""


def script(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=200)


def test_the_first_fits_may_come_from_many_threads_and_import_only_what_they_need():
    done = script(IN_THREADS)
    assert not done.returncode, done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_worker_that_is_forked_after_a_fit_raises_but_can_predict():
    done = script(FORKED)
    assert done.stdout.split() == ["2.3", "-0.5"]
    assert "spawn" in done.stderr.splitlines()[-1]


@pytest.mark.skipif(sys.platform != "linux", reason="it counts Linux's mappings")
def test_programs_that_leave_the_cache_give_back_their_mappings(rng, compiled):
    def mappings():
        gc.collect()
        return len(Path("/proc/self/maps").read_text().splitlines())

    y, counts = rng.normal(size=20), []
    for power in range(2, 10):
        compiler._program.cache_clear()
        counts.append(mappings())
        fit = jaxlm.mle(lambda centre, y, power=power: -((y**power - centre) ** 2), 0.0, y)
        assert_allclose(fit.coef, (y**power).mean())
    each = mappings() - counts[-1]
    assert counts[-1] - counts[1] < 3 * each
    assert compiler._program.cache_info().maxsize * each < 65_530 / 8


@pytest.mark.parametrize("order", "CF")
def test_one_problems_summary_reads_only_its_part_of_the_batch(rng, monkeypatch, order):
    Y = np.asarray(rng.normal(size=(40_000, 50)), order=order)
    fits, read, digest = jaxlm.fit_arrays(design(rng, 50), Y), [], xxhash.xxh3_64_intdigest
    monkeypatch.setattr(xxhash, "xxh3_64_intdigest", lambda part: read.append(part.nbytes) or digest(part))
    assert_allclose(fits[7].fitted + fits[7].residuals(), Y[7])
    assert 0 < max(read) <= sum(read) < Y.nbytes / 10
    Y[7, 3] += 1
    with pytest.raises(ValueError, match="has changed"):
        fits[7].residuals()
    fits[39_000].summary()


@pytest.mark.parametrize("entry", ["family", "mle"])
def test_a_corrected_rule_that_another_rule_calls_takes_effect(rng, entry):
    def fit(error):
        inner, outer = jax.custom_jvp(lambda x: jnp.exp(x)), jax.custom_jvp(lambda x: jnp.exp(x))
        inner.defjvps(lambda change, value, _: error * change * value)
        outer.defjvps(lambda change, _, x: change * inner(x))
        if entry == "mle":
            return jaxlm.mle(lambda eta, y: y * eta - outer(eta), 1.0, y)
        return jaxlm.fit(
            "y ~ 1", {"y": y}, family=jaxlm.family(mu="log")(lambda y, log_mu: y * log_mu - outer(log_mu))
        )

    y = rng.poisson(4, 50) * 1.0
    assert_allclose([fit(error).se[0] for error in (1.25, 1.1)], (np.array([1.25, 1.1]) * y.sum()) ** -0.5)


def test_a_failed_start_keeps_its_rows_and_a_missing_response_leaves_one_out(rng):
    x = np.linspace(1, 9, 12)
    Y = np.log(x + 2) + rng.normal(0, 0.02, (2, 1, 12))
    Y[1, 0, 4] = np.nan
    with troubled():
        fits = jaxlm.fit_curve(lambda x, c: jnp.log(x + c), x, Y, {"c": np.array([1, -20])})
    assert_array_equal(fits.nobs, [[12, 12], [11, 11]])
    assert np.isnan(fits.loglik[:, 1]).all()
    expected = [
        optimize.curve_fit(lambda x, c: np.log(x + c), x, y, [1], nan_policy="omit")[0] for y in Y[:, 0]
    ]
    assert_allclose(fits.coef[:, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("dispersion", ["pearson", 0.3])
def test_solve_takes_the_loglik_at_the_dispersion_of_a_family_without_a_deviance(rng, x64, dispersion):
    @jaxlm.family(mu="identity")
    def normal(y, mu, dispersion):
        return jax.scipy.stats.norm.logpdf(y, mu, jnp.sqrt(dispersion))

    y, family = rng.normal(size=30), normal.with_(mean=lambda mu: mu, variance=lambda: 1.0)
    expected = stats.norm.logpdf(
        y, y.mean(), np.sqrt(y.var(ddof=1) if dispersion == "pearson" else 0.3)
    ).sum()
    for call in jaxlm.solve, jaxlm.fit_arrays:
        assert_allclose(call(np.ones((30, 1)), y, family=family, dispersion=dispersion).loglik, expected)


@pytest.mark.parametrize(
    "options", [{}, {"family": "binomial", "firth": True}, {"family": "negative_binomial"}]
)
def test_every_product_in_a_gradient_of_solve_has_full_precision(options):
    def total(X, Y):
        return sum(part.sum() for part in jaxlm.solve(X, Y, **options)[:3])

    shapes = jax.ShapeDtypeStruct((50, 3), jnp.float32), jax.ShapeDtypeStruct((4, 50), jnp.float32)
    products = [
        line
        for line in jax.jit(jax.grad(total, (0, 1))).lower(*shapes).as_text().splitlines()
        if "dot_general" in line
    ]
    assert products and all("HIGHEST" in line for line in products)
