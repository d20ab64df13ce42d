"""Value, score and information at a point, for a batch. Nothing here knows how they are maximized."""

from jaxlm.objectives.base import Box, Evaluation, Objective, Penalty
from jaxlm.objectives.freeform import FreeForm
from jaxlm.objectives.penalties import Jeffreys, Quadratic, Sum
from jaxlm.objectives.regression import Limit, Regression
from jaxlm.objectives.rows import Rows

__all__ = [
    "Box",
    "Evaluation",
    "FreeForm",
    "Jeffreys",
    "Limit",
    "Objective",
    "Penalty",
    "Quadratic",
    "Regression",
    "Rows",
    "Sum",
]
