"""Tables in and out."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .columns import Column, Mask, Numbers
from .readers import library, read_column


class Table:
    """The caller's table, from which each column is read once, when it is first needed.

    The columns named in `spotless` are taken to be so, as an earlier reading of the same rows found.
    """

    def __init__(self, native: Any, spotless: Collection[str] = ()) -> None:
        self.kind = library(native) or "pandas"
        self._native, self._spotless = native, spotless
        self._columns: dict[str, Column] = {}
        if isinstance(native, Mapping):
            keys, self.n = list(native), _common_length(native)
        elif library(native) and len(getattr(native, "shape", ())) == 2:
            keys, self.n = column_labels(native), len(native)
        else:
            hint = " Call .collect() on it first." if hasattr(type(native), "collect") else ""
            raise ValueError(
                "Expected a pandas, Polars or Arrow table or a dict of columns, "
                f"not {type(native).__name__}.{hint}"
            )
        self.names = tuple(map(str, keys))
        self._keys = dict(zip(self.names, keys, strict=True))

    @classmethod
    def of(cls, table: object) -> Table:
        """Return a `Table` as it is, with the columns that it has read, and wrap any other."""
        return table if isinstance(table, Table) else cls(table)

    def __contains__(self, name: object) -> bool:
        return name in self._keys or name in self._columns

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            if name not in self._keys:
                raise unknown_column(name, self.names)
            if len(self._keys) < len(self.names) and self.names.count(name) > 1:
                raise ValueError(
                    f"The table has {self.names.count(name)} columns named {name!r}. Rename them."
                )
            values = self._native[self._keys[name]]
            self._columns[name] = (
                Numbers(name, np.asarray(values), np.zeros(self.n, bool), spotless=True)
                if name in self._spotless
                else read_column(values if has_rows(values) else [values] * self.n, name)
            )
        return self._columns[name]

    @property
    def spotless(self) -> frozenset[str]:
        """The columns that were read, and held only finite numbers."""
        return frozenset(name for name, column in self._columns.items() if column.spotless)

    def adopt(self, name: str, values: object) -> None:
        """Treat an array from outside the table as one more column."""
        self._columns[name] = read_column(values, name)

    def complete(self, names: Iterable[str]) -> Mask:
        """Return the rows in which none of these columns is missing."""
        missing = np.zeros(self.n, bool)
        for name in names:
            if not self[name].spotless:
                missing |= self[name].missing
        return ~missing


def column_labels(table: Any) -> list[Any]:
    """Return the keys of a dict or the columns of a table. An array has none."""
    if isinstance(table, Mapping):
        return list(table)
    return list(table.column_names if hasattr(table, "column_names") else getattr(table, "columns", ()))


def has_rows(values: object) -> bool:
    """Return whether `values` is a sequence or an array, and not text or a scalar."""
    return hasattr(values, "__len__") and not isinstance(values, str) and getattr(values, "ndim", 1) > 0


def _common_length(columns: Mapping[Any, Any]) -> int:
    lengths = {len(values): name for name, values in columns.items() if has_rows(values)}
    if len(lengths) > 1:
        listed = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise ValueError(f"The columns differ in length: {listed}.")
    return next(iter(lengths), 1)


def unknown_column(name: str, names: Iterable[str]) -> ValueError:
    """Return the error for a column that is not among `names`, with the nearest that are."""
    folded = {other.strip("\ufeff").strip().casefold(): other for other in names}
    close = [folded[match] for match in difflib.get_close_matches(name.casefold(), folded, 3)]
    close = close or [other for other in folded.values() if other.startswith(name)][:3]
    if not close:
        listed = ", ".join(map(repr, list(folded.values())[:10])) + (", ..." if len(folded) > 10 else "")
        return ValueError(f"The table has no column {name!r}. Its columns are: {listed}")
    odd = not all(other.isidentifier() for other in close)
    hint = " In a formula, such a name goes between backticks." if odd else ""
    return ValueError(
        f"The table has no column {name!r}. Did you mean {' or '.join(map(repr, close))}?{hint}"
    )


def make_table(columns: Mapping[str, NDArray[Any]], kind: str) -> Any:
    """Return a pandas, Polars or Arrow table of these columns."""
    package = importlib.import_module(kind)
    if kind == "pyarrow":
        return package.table(dict(columns))
    if kind == "polars":
        columns = {name: _for_polars(np.asarray(values)) for name, values in columns.items()}
    return package.DataFrame(dict(columns))


def _for_polars(values: NDArray[Any]) -> Any:
    """Convert objects, which Polars keeps opaque, and the units of time that it lacks."""
    if values.dtype.kind in "mM" and values.dtype.str[1:] not in ("M8[D]", "M8[ns]", "m8[ns]"):
        return values.astype(f"{values.dtype.kind}8[us]")
    return values.tolist() if values.dtype.kind == "O" else values
