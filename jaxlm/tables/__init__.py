"""From a formula and a table to checked NumPy arrays. This layer knows nothing of JAX or of models.

pandas and formulaic are imported where they are used, so that importing this costs little. Only the cubic
regression splines and the rarer contrasts need formulaic.
"""

from .checks import read_numbers
from .encoder import Encoder
from .frame import Frame, read_frame
from .groups import Groups
from .matrix import ColumnBlock, Matrix, stack_columns
from .model import Encoders
from .response import Response
from .stream import check_rowwise, learn_encoders, needed_columns
from .table import Table, column_labels, make_table

__all__ = [
    "ColumnBlock",
    "Encoder",
    "Encoders",
    "Frame",
    "Groups",
    "Matrix",
    "Response",
    "Table",
    "check_rowwise",
    "column_labels",
    "learn_encoders",
    "make_table",
    "needed_columns",
    "read_frame",
    "read_numbers",
    "stack_columns",
]
