import numpy as np
import pandas as pd
import pytest

import jaxlm


@pytest.fixture(scope="session")
def table():
    """Shared by all tests, so none may change it."""
    rng = np.random.default_rng(1)
    x, z, exposure = rng.normal(size=60), rng.normal(size=60), rng.uniform(1, 3, 60)
    columns = {"x": x, "z": z, "exposure": exposure, "g": np.tile(list("abc"), 20)}
    columns |= {"y": 1 + x + rng.normal(size=60), "count": rng.poisson(exposure * np.exp(1 + x / 2))}
    return pd.DataFrame(columns)


@pytest.fixture(scope="session")
def linear(table):
    return jaxlm.fit("y ~ x + g", table)


@pytest.fixture(scope="session")
def counts(table):
    return jaxlm.fit("count ~ x + g + offset(log(exposure))", table, family="poisson")


@pytest.fixture(scope="session")
def grouped(table):
    return jaxlm.fit("y ~ x", table, by="g")
