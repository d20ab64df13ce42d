"""The main job, from an installed copy that has only the required dependencies."""

from importlib.resources import files

import numpy as np

import jaxlm

assert "site-packages" in jaxlm.__file__
assert files("jaxlm").joinpath("py.typed").is_file()
counts = np.random.default_rng(0).poisson(5, (100, 40))
fits = jaxlm.fit("~ g", {"g": ["a", "b"] * 20}, responses=counts, family="poisson")
np.testing.assert_allclose(fits.coef[:, 0], np.log(counts[:, ::2].mean(axis=1)), rtol=1e-10)
assert len(fits.tidy()) == 200
print(fits)
