"""Maximum likelihood on JAX: write one row's log-likelihood, and fit one model or a million."""

from jaxlm._arrays import fit_arrays, screen
from jaxlm._closed_form import closed_form
from jaxlm._formulas import fit
from jaxlm._nonlinear import fit_curve, mle
from jaxlm._pure import solve
from jaxlm.families import Family, family
from jaxlm.inputs.solving import FitWarning
from jaxlm.results import Fit
from jaxlm.solvers import Status

__all__ = [
    "Family",
    "Fit",
    "FitWarning",
    "Status",
    "closed_form",
    "family",
    "fit",
    "fit_arrays",
    "fit_curve",
    "mle",
    "screen",
    "solve",
]
