"""Fits on an accelerator. Without one, the CPU takes its sizes, its algebra and its transfers."""

import pickle
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same, design, draw, glm, troubled
from numpy.testing import assert_allclose

import jaxlm
from jaxlm.numerics import platforms
from jaxlm.runtime import Batch, devices, remote, sizes

pytestmark = pytest.mark.usefixtures("accelerator")
POISSON = {"family": "poisson"}


def on_device(*arrays):
    with jax.enable_x64(True):
        return [jnp.asarray(array) for array in arrays]


@pytest.fixture
def in_numpy():
    """Runs a fit on the host, as the reference."""

    def fit(function, *arguments, **options):
        with pytest.MonkeyPatch.context() as patch, troubled():
            patch.setattr(sizes, "COMPILED_WORK", np.inf)
            found = function(*arguments, **options)
            found.glance() if found._solution.likelihood else found.loglik
            return found

    return fit


@pytest.fixture
def small_device(monkeypatch):
    """So little memory that small jobs have several chunks, blocks and rounds, and gather what they fetch."""
    table = sizes.CPU._replace(chunk=2**14, block=2**12)
    monkeypatch.setattr(sizes, "of_accelerator", lambda devices, in_place: table)
    monkeypatch.setattr(sizes, "stepping_together", lambda model, size: min(size, 64))
    monkeypatch.setattr(remote, "_FETCHED_WHOLE", 0)


@pytest.mark.parametrize("where", ["device", "host"])
@pytest.mark.parametrize("layout", ["shared", "stacked", "tall"])
def test_a_troubled_fit_is_that_of_the_host(rng, small_device, in_numpy, layout, where):
    X = design(rng, 5001 if layout == "tall" else 50, batch=(300,) * (layout == "stacked"))
    X[..., 1] = np.arange(X.shape[-2]) < 5
    X[..., 2] += 1e6 * (layout == "shared")
    y = draw(rng, "poisson", X % 1, (300,) * (layout == "shared")).astype(np.float32)
    y[..., 7], X[..., 9, 2] = np.nan, np.nan
    y.reshape(-1, y.shape[-1])[0, :5] = 0
    expected = in_numpy(jaxlm.fit_arrays, X, y, **POISSON)
    with troubled():
        found = jaxlm.fit_arrays(*(on_device(X, y) if where == "device" else (X, y)), **POISSON)
    assert_same(found, expected, members=("coef", "se", "cov", "nobs", "loglik", "null_deviance", "fitted"))
    assert type(found.coef) is type(found.cov) is np.ndarray


@pytest.mark.parametrize("width", [3, 20])
@pytest.mark.parametrize("layout", ["shared", "stacked", "tall"])
def test_solve_matches_statsmodels(rng, small_device, x64, layout, width):
    X = design(rng, 20_000 if layout == "tall" else 150, width, batch=(200,) * (layout == "stacked"))
    y = draw(rng, "poisson", X / 2, (200,) * (layout == "shared"))
    X[..., 3, 1], y[..., 4] = np.nan, np.nan
    found = jaxlm.solve(X, y, **POISSON)
    assert not np.any(found.status)
    for i in [()] if layout == "tall" else [0, 199]:
        expected = glm(X[i] if layout == "stacked" else X, y[i], "poisson", missing="drop")
        assert_allclose(found.coef[i], expected.params, atol=1e-9)
        assert_allclose(found.cov[i], expected.cov_params(), atol=1e-9)
        assert_allclose(found.loglik[i], expected.llf, rtol=1e-10)


def test_stragglers_join_a_later_round(rng, small_device, in_numpy, x64):
    X = design(rng, 30)
    Y = X[:, 1] + rng.standard_t(2, (500, 30))
    options = {"family": "student_t", "fixed": {"df": 3}, "bounds": {"x1": (rng.uniform(0, 1, 500), None)}}
    expected, found = in_numpy(jaxlm.fit_arrays, X, Y, **options), jaxlm.solve(X, Y, **options)
    assert np.ptp(expected.iterations) > 3
    assert_allclose(found.coef, expected.coef, atol=1e-7)
    with troubled():
        assert_same(jaxlm.fit_arrays(*on_device(X, Y), **options), expected)


def test_rows_of_negative_curvature_count_in_a_wide_design(rng, in_numpy):
    X = design(rng, 400, 10)
    y = X[:, 1] + rng.standard_t(2, 400)
    expected = in_numpy(jaxlm.fit_arrays, X, y, family="student_t")
    assert_same(jaxlm.fit_arrays(*on_device(X, y), family="student_t"), expected)


@pytest.mark.parametrize(
    "options", [{"cluster": np.arange(60) // 5}, {"cov": "HAC", "lags": 2}, {"cov": "HC3"}]
)
def test_a_missing_entry_of_the_design_stays_out_of_robust_errors(rng, in_numpy, options):
    X = design(rng, 60)
    y, X[3, 1] = draw(rng, "poisson", X), np.nan
    expected = in_numpy(jaxlm.fit_arrays, X, y, **POISSON, **options)
    assert_same(jaxlm.fit_arrays(*on_device(X, y), **POISSON, **options), expected)


def test_arrays_on_a_mesh_of_one_device(rng, in_numpy, x64):
    X = design(rng, 50)
    Y, mesh = draw(rng, "poisson", X, (40,)), jax.make_mesh((1,), ("data",))
    found = jaxlm.fit_arrays(X, jax.device_put(Y, jax.NamedSharding(mesh, jax.P("data"))), **POISSON)
    assert_same(found, in_numpy(jaxlm.fit_arrays, X, Y, **POISSON))


def test_solve_under_vmap_and_grad(rng, x64):
    X = design(rng, 40)
    Y = draw(rng, "poisson", X, (3,))

    def slope(y):
        return jaxlm.solve(X, y, **POISSON).coef[1]

    for y, change in zip(Y, jax.vmap(jax.grad(slope))(Y), strict=True):
        assert_allclose(change, X @ glm(X, y, "poisson").cov_params()[1], atol=1e-10)


def test_other_models_take_device_arrays(rng, in_numpy):
    X, x = design(rng, 60), np.linspace(0, 3, 60)
    y, candidates = draw(rng, "binomial", X), rng.integers(0, 3, (40, 60), np.int8)
    curves = 2 * np.exp(-x) + rng.normal(0, 0.05, (40, 60))

    def decay(x, a, k):
        return a * jnp.exp(-k * x)

    def normal(params, y):
        return jax.scipy.stats.norm.logpdf(y, params[0], jnp.exp(params[1]))

    for function, arrays in [
        (lambda *given: jaxlm.screen(*given, family="binomial"), (X, y, candidates)),
        (lambda X, y, w: jaxlm.fit_arrays(X, y, weights=w, cov="HC3"), (X, curves, 1 + x)),
        (lambda x, y: jaxlm.fit_curve(decay, x, y, start={"a": 1.0, "k": 0.5}), (x, curves)),
        (lambda y: jaxlm.mle(normal, np.zeros(2), y, in_axes=1), (curves.T.astype(np.float32),)),
    ]:
        found, expected = function(*on_device(*arrays)), in_numpy(function, *arrays)
        assert_same(found, expected)
        assert_same(pickle.loads(pickle.dumps(found))[3], expected[3], members=("coef", "cov"))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.float8_e4m3fn, jnp.float32])
def test_a_nan_in_any_type_is_missing(rng, in_numpy, dtype):
    X = design(rng, 50)
    Y = draw(rng, "poisson", X, (40,)).clip(0, 8)
    Y[3, 9] = np.nan
    found = jaxlm.fit_arrays(*on_device(X, Y.astype(dtype)), **POISSON)
    assert_same(found, in_numpy(jaxlm.fit_arrays, X, Y, **POISSON))


@pytest.mark.parametrize("support", [None, lambda y: np.asarray(y) >= 0])
@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        (np.int8, -1, "y is -1 in row 9 of problem 3, which the poisson family does not allow"),
        (jnp.bfloat16, np.inf, "y is inf in row 9 of problem 3, but it must be finite"),
        (np.complex64, 1j, "y must hold real numbers, not complex64"),
    ],
)
def test_bad_values_are_refused_as_on_the_host(rng, support, dtype, value, message):
    X, family = design(rng, 50), jaxlm.families.find_family("poisson", None, None, False)
    Y = draw(rng, "poisson", X, (20,)).astype(dtype)
    Y[3, 9] = value
    with pytest.raises(ValueError, match=message):
        jaxlm.fit_arrays(*on_device(X, Y), family=family.with_(support=support) if support else family)


def test_a_bad_value_in_a_later_block_is_named(rng, small_device):
    X = design(rng, 5001)
    X[4999, 2] = np.inf
    with pytest.raises(ValueError, match=r"X \(column 'x2'\) is inf in row 4999,"):
        jaxlm.fit_arrays(*on_device(X, np.ones(5001)))
    with troubled():
        found = jaxlm.fit_arrays(*on_device(X, np.ones(5001)), on_invalid="status")
    assert found.status == "invalid_data"


def test_without_float64_the_host_fits_and_a_mesh_is_refused(rng, monkeypatch):
    X = design(rng, 50)
    monkeypatch.setattr(platforms, "has_float64", lambda platform: False)
    fit = jaxlm.fit_arrays(*on_device(X, X[:, 1] ** 2))
    assert not fit._solution.data.batch.chunks()[0].placement.devices
    with pytest.raises(ValueError, match="no true float64"):
        jaxlm.fit_arrays(X, X[:, 1] ** 2, mesh=jax.sharding.Mesh(jax.devices(), "all"))


def test_no_cpu_device_is_needed(rng, monkeypatch):
    """As under JAX_PLATFORMS=cuda, where asking for one raises."""

    def local_devices(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return [gpu]

    gpu = SimpleNamespace(platform="gpu")
    monkeypatch.setattr(sizes, "COMPILED_WORK", np.inf)
    monkeypatch.setattr(jax, "local_devices", local_devices)
    assert devices.host_device() is gpu
    X = design(rng, 50)
    y = draw(rng, "poisson", X)
    assert_allclose(jaxlm.fit_arrays(X, y, **POISSON).coef, glm(X, y, "poisson").params)


def test_small_host_inputs_stay_on_the_host(rng, monkeypatch):
    monkeypatch.undo()  # the usual sizes
    monkeypatch.setattr(platforms, "is_accelerator", lambda platform: True)
    model = jaxlm.fit_arrays(design(rng, 200, 8), rng.poisson(3, 200), **POISSON)._solution.data.model
    if sizes.SENT > 1:  # `--compiled` sends everything
        assert [bool(Batch(model, size)._placement.devices) for size in (1, 10_000, 10**6)] == [0, 0, 1]
