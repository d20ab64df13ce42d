import jax
import numpy as np
import pytest

pytest.register_assert_rewrite("helpers")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x64():
    """Float64 for the test's own JAX code. Other tests keep JAX's default, as most callers do."""
    with jax.enable_x64(True):
        yield
