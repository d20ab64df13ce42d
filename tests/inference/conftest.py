import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def table():
    """One table for most tests, since each new shape is a compilation."""
    rng, n = np.random.default_rng(1), 60
    x, z, w = rng.normal(size=n), rng.normal(size=n), rng.integers(1, 4, n)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "w": w,
            "y": 1 + x + rng.normal(size=n) * np.exp(z / 2),
            "y2": z + rng.normal(size=n),
            "k": rng.poisson(rng.gamma(3, np.exp(1 + x / 2) / 3)),
            "f": rng.choice(list("abc"), n),
            "firm": rng.integers(10, size=n),
            "year": np.arange(n) % 6,
            "half": np.arange(n) < 28,
        }
    )
