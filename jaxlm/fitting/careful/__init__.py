"""The careful route, for problems that the fast route left in doubt.

Each gets a design of its own on the host, with its exact rank and well-conditioned coordinates. Then
remedies are tried in turn, each on the problems still unsettled, and every refit is again a batch.
"""

from jaxlm.fitting.careful.case import Case
from jaxlm.fitting.careful.route import settle

__all__ = ["Case", "settle"]
