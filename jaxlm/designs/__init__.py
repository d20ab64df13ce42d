"""The ways to store one problem's X. Each offers the same few products, and knows no likelihood."""

from jaxlm.designs.augmented import Augmented
from jaxlm.designs.base import Design, Linear, cross
from jaxlm.designs.coded import Coded, Term
from jaxlm.designs.columnar import Columnar, Transposed
from jaxlm.designs.curve import Curve
from jaxlm.designs.dense import Constant, Dense, Paired

__all__ = [
    "Augmented",
    "Coded",
    "Columnar",
    "Constant",
    "Curve",
    "Dense",
    "Design",
    "Linear",
    "Paired",
    "Term",
    "Transposed",
    "cross",
]
