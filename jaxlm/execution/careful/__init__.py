"""The careful route, for problems that the fast route left in doubt.

Each gets a design of its own on the host, with its exact rank and well-conditioned coordinates. Then
remedies are tried in turn, each on the problems still unsettled, and every refit is again a batch.
"""

from jaxlm.execution.careful.case import Case, stays_coded
from jaxlm.execution.careful.route import settle

__all__ = ["Case", "settle", "stays_coded"]
