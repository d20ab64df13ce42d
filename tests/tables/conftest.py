import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def data():
    rng, n = np.random.default_rng(0), 80
    return pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.uniform(1, 5, n),
            "z": rng.normal(size=n),
            "a": rng.choice(["p", "q", "r"], n),
            "b": rng.choice(["u", "v"], n),
            "g": pd.Categorical(rng.choice(["low", "mid", "top", "high"], n), ["low", "mid", "high", "top"]),
            "k": rng.choice([4, 6, 8, 10], n),
        }
    )
