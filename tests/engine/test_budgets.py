"""What a fit asks of an accelerator: launches, bytes each way and compilations. And its CUDA programs."""

import re
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import design, draw, troubled

import jaxlm
from jaxlm.runtime import compiler, remote, sizes

pytestmark = pytest.mark.usefixtures("x64")
PROBLEMS, ROWS, WIDTH = 5000, 64, 8


@pytest.fixture
def traffic(monkeypatch, accelerator):
    """Counts of launches, and of the bytes that are sent and fetched. Small jobs stay on the host."""
    counts, launch, put, fetched = Counter(), compiler._program, jax.device_put, compiler.fetched

    def counted_program(*key):
        def run(*arguments):
            counts["launches"] += 1
            return launch(*key)(*arguments)

        return run

    def counted_put(array, *where):
        counts["sent"] += array.nbytes
        return put(array, *where)

    def counted_fetch(array, devices):
        counts["fetched"] += array.nbytes
        return fetched(array, devices)

    counted_program.cache_clear = launch.cache_clear
    monkeypatch.setattr(compiler, "_program", counted_program)
    monkeypatch.setattr(jax, "device_put", counted_put)
    monkeypatch.setattr(compiler, "fetched", counted_fetch)
    monkeypatch.setattr(remote, "_FETCHED_WHOLE", 2**12)
    monkeypatch.setattr(sizes, "COMPILED_WORK", 2**19)
    return counts


def batch(rng, stacked=False):
    X = design(rng, ROWS, WIDTH, (PROBLEMS,) * stacked)
    return X, draw(rng, "poisson", X / 2, (PROBLEMS,))


@pytest.mark.parametrize("stacked", [False, True])
def test_a_batch_on_the_device(rng, traffic, all_compilations, stacked):
    arrays = [*map(jnp.asarray, batch(rng, stacked))]
    all_compilations.clear()
    fit = jaxlm.fit_arrays(*arrays, family="poisson")
    assert fit.converged.all() and np.isfinite(fit.se).all()
    assert traffic["launches"] <= 4 and len(all_compilations) <= 4
    assert traffic["sent"] <= 4 * PROBLEMS + 1000
    assert traffic["fetched"] <= 8 * (3 * WIDTH + 8) * PROBLEMS + 8 * ROWS * WIDTH  # with a shared design

    traffic.clear()
    assert np.isfinite(fit[7].cov).all() and traffic["fetched"] <= 2000
    assert np.isfinite(fit.cov).all() and traffic["fetched"] <= 8 * WIDTH**2 * PROBLEMS + 2000


def test_narrow_host_data_is_sent_once_as_it_is(rng, traffic):
    X, Y = batch(rng)
    assert jaxlm.fit_arrays(X, Y.astype(np.int8), family="poisson").converged.all()
    assert traffic["launches"] <= 2
    assert Y.size <= traffic["sent"] <= 1.1 * Y.size


def test_new_data_and_new_counts_of_stragglers_compile_nothing(rng, traffic, all_compilations):
    for separated in 20, 33, 61:
        X, Y = batch(rng)
        X[:, 1], Y[:separated, :30] = np.arange(ROWS) < 30, 0
        arrays = jnp.asarray(X), jnp.asarray(Y)
        all_compilations.clear(), traffic.clear()
        with troubled():
            assert (jaxlm.fit_arrays(*arrays, family="poisson").status == "no_finite_mle").sum() == separated
        assert separated == 20 or not all_compilations
        assert traffic["fetched"] <= 8 * (3 * WIDTH + 12) * PROBLEMS


def test_a_small_job_on_the_device_compiles_nothing(rng, accelerator, monkeypatch, all_compilations):
    monkeypatch.setattr(sizes, "COMPILED_WORK", 2**22)
    X, Y = batch(rng)
    Y[0, 0] = np.nan
    arrays = jnp.asarray(X), jnp.asarray(Y[:50])
    all_compilations.clear()
    jaxlm.fit_arrays(*arrays, family="poisson").glance()
    assert not all_compilations


def test_a_tall_fit_on_the_device(rng, traffic, all_compilations):
    X = design(rng, 200_000, 20)
    arrays = jnp.asarray(X), jnp.asarray(draw(rng, "poisson", X / 2))
    all_compilations.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sizes, "COMPILED_WORK", 1)
        assert jaxlm.fit_arrays(*arrays, family="poisson").converged
    assert traffic["launches"] <= 20 and len(all_compilations) <= 8
    assert traffic["sent"] <= 4 * len(X) and traffic["fetched"] <= 50_000


def lowered(platform, X, y, dtype=np.float64, change=lambda function: function, **options):
    function = jax.jit(change(lambda X, y: jaxlm.solve(X, y, **options)[:2]))
    traced = function.trace(jax.ShapeDtypeStruct(X, dtype), jax.ShapeDtypeStruct(y, dtype))
    return traced.lower(lowering_platforms=(platform,)).as_text()


def assert_full_precision(program):
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
    return products


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shapes", [((200, 8), (2**20, 200)), ((2**18, 100, 10), (2**18, 100)), ((2**24, 50), (2**24,))]
)
def test_solve_lowers_for_cuda_in_full_precision(shapes, dtype):
    assert assert_full_precision(lowered("cuda", *shapes, dtype, family="poisson"))


def test_a_gradient_lowers_for_cuda_in_full_precision():
    def gradient(function):
        return jax.grad(lambda X, y: sum(part.sum() for part in function(X, y)), (0, 1))

    assert assert_full_precision(lowered("cuda", (50, 3), (9, 50), np.float32, gradient, family="gamma"))


@pytest.mark.parametrize(
    "change", [lambda function: function, lambda function: jax.vmap(function, (None, 0))]
)
@pytest.mark.parametrize("default", ["cpu", "gpu"])
def test_the_algebra_follows_the_device_and_not_the_default(monkeypatch, default, change):
    monkeypatch.setattr(jax, "default_backend", lambda: default)
    compiler._program.cache_clear()
    with jaxlm.numerics.platforms.tracing_for(default):
        small = {
            on: lowered(on, (50, 4), (100, 50), change=change, family="poisson") for on in ("cpu", "cuda")
        }
        wide = lowered("cpu", (100, 30), (7, 100), change=change, family="poisson")
    assert "rsqrt" in small["cuda"] and "rsqrt" not in small["cpu"]
    # A batch of LAPACK's calls can deadlock on a CPU.
    assert set(re.findall(r"potrf.*: \(tensor<(\w+)>", wide)) == {"30x30xf64"}


def test_solve_refuses_float64_where_it_is_not_real():
    with pytest.raises(ValueError, match="no true float64"):
        lowered("tpu", (50, 3), (50,))
    assert lowered("tpu", (50, 3), (50,), np.float32)


def test_the_programs_of_fit_arrays_lower_for_cuda_in_full_precision(rng, accelerator, monkeypatch):
    programs, traced = [], compiler._Program.traced

    def noted(self, leaves):
        programs.append(traced(self, leaves))
        return programs[-1]

    monkeypatch.setattr(compiler._Program, "traced", noted)
    X = design(rng, 50)
    jaxlm.fit_arrays(jnp.asarray(X), jnp.asarray(draw(rng, "poisson", X, (40,))), family="poisson", cov="HC1")
    texts = [program.lower(lowering_platforms=("cuda",)).as_text() for program in programs]
    assert len(texts) == 3 and assert_full_precision("\n".join(texts))
