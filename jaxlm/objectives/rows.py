"""The per-row data of a regression."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxlm.numerics.arrays import Array, finite, namespace


class Rows(NamedTuple):
    """Every array is `(problems, rows)`."""

    y: Any
    count: Any  # type: ignore[assignment]  # how often each row occurs; 0 leaves it out, as padding does
    weights: Any  # None for 1
    offsets: tuple[Any, ...]  # for each predictor; None for 0
    columns: dict[str, Any]  # what else the family takes, `trials` included

    @property
    def usable(self) -> Any:
        return self.count > 0

    @property
    def own_columns(self) -> dict[str, Any]:
        """The columns whose meaning only the family knows. They may be infinite, as a censoring limit is."""
        return {name: column for name, column in self.columns.items() if name != "trials"}

    def cleaned(self) -> "Rows":
        """Return the rows with 1 in place of whatever is missing, or is infinite and may not be."""
        clean = self.map(finite)
        own = {name: namespace(a).where(a == a, a, 1) for name, a in self.own_columns.items()}
        return clean._replace(count=self.count, columns=clean.columns | own)

    def arrays(self) -> list[Any]:
        given = self.y, self.count, self.weights, *self.offsets, *self.columns.values()
        return [array for array in given if array is not None]

    def map(self, function: Callable[[Any], Any]) -> "Rows":
        """Apply `function` to every array."""
        weights, *offsets = [None if a is None else function(a) for a in (self.weights, *self.offsets)]
        columns = {name: function(column) for name, column in self.columns.items()}
        return Rows(function(self.y), function(self.count), weights, tuple(offsets), columns)

    def values(self) -> dict[str, Any]:
        """Return the arguments of a family's functions, parameters aside, at a dispersion of 1."""
        weights = 1.0 if self.weights is None else self.weights
        return {"y": self.y, "weights": weights, "dispersion": 1.0, **self.columns}

    def counted(self, rows: Array | float) -> Array:
        """Return each row's value times its count, and 0 where it is left out, whatever it holds."""
        if type(rows) is np.ndarray and rows.shape[1] == self.count.shape[1] and self._once_each():
            return rows
        return namespace(self.count, rows).where(self.usable, self.count * rows, 0)

    def _once_each(self) -> bool:
        count = self.count
        return isinstance(count, np.ndarray) and len(count) == 1 and not np.count_nonzero(count != 1)

    def total(self, rows: Array | float) -> Array:
        return self.counted(rows).sum(axis=1)

    def complete(self) -> Any:
        """Return which rows have every input, and some weight."""
        keep = self.usable
        for leaf in (self.y, *self.offsets, *self.columns.values()):
            keep = keep if leaf is None else keep & (leaf == leaf)
        for size in (self.weights, self.columns.get("trials")):
            keep = keep if size is None else keep & (size > 0)
        return keep
