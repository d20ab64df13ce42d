"""The `by` of `fit_curve` and `mle`: a label for each row."""

from typing import Any

import numpy as np

from jaxlm.inputs.arrays import gathered
from jaxlm.runtime import Segments
from jaxlm.tables import Groups, Table, column_labels
from jaxlm.tables.table import has_rows, unknown_column


def split_labels(by: Any, data: Any) -> tuple[Any, Any]:
    """Return the labels and the data. If `by` names a column of the data, that is taken out of it."""
    if not isinstance(by, str):
        return by, data
    if not (names := column_labels(data)):
        raise ValueError(f"by={by!r} names a column, but the data is no dict or table. Pass the labels.")
    if by not in names:
        raise unknown_column(by, map(str, names))
    return {by: data[by]}, {name: data[name] for name in names if name != by}


def label_table(by: Any, name: str | None = None) -> Table:
    """Return labels as a table. A lone array's column is `name`, or else its own name or "group"."""
    if column_labels(by):
        return Table(by)
    if not has_rows(by) or getattr(by, "ndim", 1) != 1:
        raise ValueError("by takes one label for each row, or a dict or table of such columns.")
    own = getattr(by, "name", None)
    return Table({name or (own if own and isinstance(own, str) else "group"): gathered(by)})


def read_groups(by: Any) -> tuple[Groups, Segments]:
    """Return the groups' keys in sorted order, and their rows. A row without a label is in none."""
    table = label_table(by)
    groups = Groups.read(table, table.names)
    if not np.any(groups.codes >= 0):
        raise ValueError("by has no label: there is no row, or it is missing in all.")
    return groups, Segments.of(groups.codes, int(groups.codes.max()) + 1)
