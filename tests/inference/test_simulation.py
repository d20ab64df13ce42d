import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "simulation.py"))


@pytest.mark.parametrize("study", ["linear_model", "correlated_errors", "poisson", "negative_binomial"])
def test_theory_holds(study):
    for claim, (found, low, high) in EXAMPLE[study](np.random.default_rng(0), 4000).items():
        assert low <= found <= high, claim
