import os

import jax
import numpy as np
import pytest

from jaxlm.numerics import platforms
from jaxlm.runtime import compiler, sizes

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # several processes may share a GPU
pytest.register_assert_rewrite("helpers")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x64():
    """Float64 for the test's own JAX code. Other tests keep JAX's default, as most callers do."""
    with jax.enable_x64(True):
        yield


def pytest_addoption(parser):
    parser.addoption(
        "--compiled", action="store_true", help="compile every evaluation, however small its job"
    )
    parser.addoption("--accelerated", action="store_true", help="and treat a CPU as an accelerator")


@pytest.fixture
def compiled(monkeypatch):
    """Small jobs take the route of large ones, whose evaluations are compiled."""
    monkeypatch.setattr(sizes, "COMPILED_WORK", 1)
    monkeypatch.setattr(sizes, "ALWAYS_COMPILED", 1)
    monkeypatch.setattr(sizes, "SENT", 1)
    monkeypatch.setattr(sizes, "OWN_DESIGNS", 1)
    monkeypatch.setattr(sizes, "ONE_PASS", 2**40)


@pytest.fixture
def accelerator(monkeypatch, compiled):
    """Every job runs as on an accelerator. Without one, the CPU takes its sizes, algebra and transfers."""
    monkeypatch.setattr(platforms, "is_accelerator", lambda platform: True)
    compiler._program.cache_clear()
    yield
    compiler._program.cache_clear()


@pytest.fixture
def host(monkeypatch):
    """No job goes to an accelerator, since the test is of a CPU's sizes."""
    monkeypatch.setattr(sizes, "SENT", np.inf)


@pytest.fixture
def all_compilations():
    """A list with an entry for each program that XLA compiles from now on."""
    seen = []

    def listen(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    compiler._program.cache_clear()
    jax.monitoring.register_event_duration_secs_listener(listen)
    jax.jit(lambda: 0)()
    assert seen.pop()  # so that a renamed event cannot pass for no compilation
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def cpu_sizes(monkeypatch):
    """Changes entries of the tables of sizes, so that a small job is cut up as a large one is."""
    of_accelerator = sizes.of_accelerator

    def change(**entries):
        monkeypatch.setattr(sizes, "CPU", sizes.CPU._replace(**entries))
        monkeypatch.setattr(
            sizes, "of_accelerator", lambda *a, **k: of_accelerator(*a, **k)._replace(**entries)
        )

    return change


@pytest.fixture(autouse=True)
def _as_asked(request):
    if request.config.getoption("--compiled"):
        request.getfixturevalue("compiled")
    if request.config.getoption("--accelerated"):
        request.getfixturevalue("accelerator")
