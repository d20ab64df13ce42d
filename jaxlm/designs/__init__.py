"""The ways to store X. Each owns its products, its basis and its rotation, and knows no likelihood."""

from jaxlm.designs.augmented import Augmented
from jaxlm.designs.base import Design, Linear, cross
from jaxlm.designs.coded import Coded, Dummies
from jaxlm.designs.curve import Curve
from jaxlm.designs.dense import Columnar, Constant, Dense
from jaxlm.designs.grouped import GroupedCurve

__all__ = [
    "Augmented",
    "Coded",
    "Columnar",
    "Constant",
    "Curve",
    "Dense",
    "Design",
    "Dummies",
    "GroupedCurve",
    "Linear",
    "cross",
]
