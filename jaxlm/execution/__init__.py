"""The host's part: precision, shapes, chunks and threads, and all that a compiled loop cannot settle."""

from jaxlm.execution.batch import Batch
from jaxlm.execution.estimates import Estimates
from jaxlm.execution.estimation import Task, estimate
from jaxlm.execution.groups import Segments
from jaxlm.execution.scope import precise

__all__ = ["Batch", "Estimates", "Segments", "Task", "estimate", "precise"]
