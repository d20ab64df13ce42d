"""Steps towards a maximum, as pure functions of a state. Failure is a value here, never an exception.

Unlike elsewhere, arrays have the problems on their last axis, so that arithmetic runs along the batch.
"""

from jaxlm.solvers.newton import Outcome
from jaxlm.solvers.stopping import Rules, Stop

__all__ = ["Outcome", "Rules", "Stop"]
