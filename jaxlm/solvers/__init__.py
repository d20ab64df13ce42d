"""Maximization of any objective, in pure JAX. Failure is a value here, never an exception."""

from jaxlm.solvers.plans import Outcome, Plan, maximize
from jaxlm.solvers.status import DRIFTING, RUNNING, Status
from jaxlm.solvers.stopping import Rules

__all__ = ["DRIFTING", "RUNNING", "Outcome", "Plan", "Rules", "Status", "maximize"]
