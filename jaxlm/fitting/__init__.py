"""Statistical policy: the loop, starts and restarts, rank, separation, and each problem's status."""

from jaxlm.fitting.estimates import Estimates
from jaxlm.fitting.estimation import estimate
from jaxlm.fitting.status import Status
from jaxlm.fitting.task import Task

__all__ = ["Estimates", "Status", "Task", "estimate"]
