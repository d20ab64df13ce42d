"""The groups of `by`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .checks import check_choice
from .columns import Codes, Mask, factorize, plain
from .table import Table


@dataclass(frozen=True)
class Groups:
    """The distinct keys of the columns `by`, and each row's group."""

    by: tuple[str, ...]
    keys: dict[str, NDArray[Any]]  # for each column of `by`, every group's value, in sorted order
    codes: Codes = field(default_factory=lambda: np.empty(0, np.int32))  # each row's group; -1 without a key

    @classmethod
    def read(cls, table: Table, by: tuple[str, ...]) -> Groups:
        """Number the groups of a table in the sorted order of their keys."""
        columns = [table[name].as_factor().compact() for name in by]
        codes = _combine([column.codes for column in columns])
        example = np.zeros(codes.max(initial=-1) + 2, np.intp)  # a row of each group, and one without
        example[codes] = np.arange(table.n)
        keys = {name: c.levels[c.codes[example[:-1]]] for name, c in zip(by, columns, strict=True)}
        return cls(by, keys, codes)

    def locate(self, table: object, *, unseen: str = "raise", rows: Mask | bool = True) -> Codes:
        """Return the group of each row of a new table, or -1. Only `rows` must be in a known one."""
        check_choice("unseen", unseen, "raise", "nan")
        table, count = Table.of(table), len(self.keys[self.by[0]])
        columns = [table[name].as_factor() for name in self.by]
        stacked = []  # the known groups, followed by the new rows
        for name, column in zip(self.by, columns, strict=True):
            keys = plain(self.keys[name])
            index = {key: i for i, key in enumerate(dict.fromkeys(keys))}
            known = np.array([index[key] for key in keys], np.int32)
            stacked.append(np.concatenate([known, column.by_row(column.positions(index), -1)]))
        codes = _combine(stacked)
        group = np.full(codes.max(initial=-1) + 2, -1, np.int32)
        group[codes[:count]] = np.arange(count)
        located = group[codes[count:]]
        new = (located < 0) & table.complete(self.by) & rows
        if unseen == "raise" and new.any():
            row = int(new.argmax())
            key = ", ".join(f"{column.name}={column.value(row)!r}" for column in columns)
            raise ValueError(
                f"Row {row} is in the group {key}, which the fit did not see. "
                "To predict NaN for such rows, pass unseen='nan'."
            )
        return located

    def to_json(self) -> dict[str, Any]:
        keys = [self.keys[name] for name in self.by]
        values = [(key.astype(np.int64) if key.dtype.kind in "mM" else key).tolist() for key in keys]
        return {"by": list(self.by), "types": [key.dtype.str for key in keys], "keys": values}

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> Groups:
        if any(np.dtype(name).kind not in "biufmMO" for name in state["types"]):  # others claim a size
            raise TypeError(state["types"])
        columns = zip(state["by"], state["keys"], state["types"], strict=True)
        return cls(tuple(state["by"]), {name: np.array(values, dtype) for name, values, dtype in columns})


def _combine(columns: Sequence[Codes]) -> Codes:
    """Number the combinations that occur, in sorted order."""
    codes = columns[0]
    for column in columns[1:]:
        pairs = codes.astype(np.int64) * (int(column.max(initial=0)) + 1) + column
        codes, _ = factorize(pairs, (codes < 0) | (column < 0))
    return codes
