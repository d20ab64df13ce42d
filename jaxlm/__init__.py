"""Maximum likelihood on JAX: write one row's log-likelihood, and fit one model or a million."""

import importlib
from types import ModuleType

from jaxlm._arrays import fit_arrays, screen
from jaxlm._closed_form import closed_form
from jaxlm._formulas import fit
from jaxlm._nonlinear import fit_curve, mle
from jaxlm._pure import solve, solve_mle
from jaxlm.families import Family, family
from jaxlm.fitting import Status
from jaxlm.results import Fit, TestResult, compare, load
from jaxlm.results.trouble import FitWarning

__all__ = [
    "Family",
    "Fit",
    "FitWarning",
    "Status",
    "TestResult",
    "closed_form",
    "compare",
    "family",
    "fit",
    "fit_arrays",
    "fit_curve",
    "load",
    "mle",
    "screen",
    "solve",
    "solve_mle",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("plot", "sklearn"):  # they import optional libraries, which are slow to load
        return importlib.import_module(f"jaxlm.{name}")
    raise AttributeError(f"module 'jaxlm' has no attribute {name!r}")
