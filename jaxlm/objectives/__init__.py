"""Value, score and information at a point, for one problem. Nothing here knows how it is maximized."""

from jaxlm.objectives.base import Box, Evaluation, Objective
from jaxlm.objectives.firth import Firth
from jaxlm.objectives.freeform import FreeForm
from jaxlm.objectives.regression import Limit, Regression
from jaxlm.objectives.rows import Rows

__all__ = ["Box", "Evaluation", "Firth", "FreeForm", "Limit", "Objective", "Regression", "Rows"]
