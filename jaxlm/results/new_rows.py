"""Reads what a caller gives to predict from, in the form that the fit's entry point took."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxlm.designs import Curve, GroupedCurve
from jaxlm.inference.prediction import Columns, NewDesign, NewRows
from jaxlm.inputs.arrays import Shape, as_matrix, as_rows, batch_shape, flatten
from jaxlm.inputs.groups import label_table
from jaxlm.results.base import Base
from jaxlm.results.report import listed
from jaxlm.tables import ColumnBlock, column_labels, read_numbers, stack_columns
from jaxlm.tables.checks import check_choice
from jaxlm.tables.table import Table

_GIVEN = ("offset", "weights", "freq_weights", "trials", "columns", "designs", "candidates", "y", "by")
_NO_ROWS = "A fit of mle has no model for new rows. Compute from fit.params, or use fit.derived."


class Reader:
    """Reads one call's new rows. Until `read` ends, arrays have the caller's leading axes."""

    def __init__(self, fit: Base, new: Any, unseen: str, given: Mapping[str, Any]) -> None:
        check_choice("unseen", unseen, "raise", "nan")
        if fit._solution.likelihood is None:
            raise ValueError(_NO_ROWS)
        if unknown := [name for name in given if name not in _GIVEN]:
            raise ValueError(f"New rows take no {unknown[0]!r}. They take: {', '.join(_GIVEN)}.")
        self.solution, self.origin, self.new, self.unseen = fit._solution, fit._origin, new, unseen
        self.given = {name: value for name, value in given.items() if value is not None}
        self.given |= self.given.pop("columns", {})
        self.is_table = bool(self.origin.encoders)
        if self.is_table:  # so that each column is read once
            self.new = Table(new)
        self.length = self._length()
        self.complete = np.ones(self.length, bool)
        self.shape = fit.shape
        # In a profile a group has many problems, so each of them predicts every row.
        self.by_group = fit._origin.groups is not None and bool(fit.shape) and not fit._origin.held
        self.labels = self._labels()
        self.by_group &= self.labels is not None
        self.shapes: dict[str, Shape] = {}  # of the inputs' batch axes

    def read(self, predictors: Collection[int], inputs: Collection[str]) -> tuple[NewRows, Shape]:
        """Return the rows with these predictors and per-row inputs, and the batch axes of their results."""
        shape = self.shape
        values = {name: self._response() if name == "y" else self._numbers(name) for name in inputs}
        if self.is_table and "y" in values:
            self.complete &= self._scored(values)
        designs = {k: self._design(k) for k in predictors}
        owners = self._owners
        if owners is not None and any(self.shapes.values()):
            raise ValueError("Under by=, each per-row input must have one value for each row.")
        whole = () if owners is not None else self._batch_shape()
        solution = self.solution
        if owners is None and whole != shape:
            solution = solution.select(
                np.broadcast_to(np.arange(solution.size).reshape(shape), whole).ravel()
            )

        def flat(array: Any, trailing: int = 1) -> np.ndarray:
            return np.asarray(flatten(array, whole, trailing)[:])

        def flat_design(design: NewDesign) -> NewDesign:
            blocks = [block._replace(values=flat(block.values, 2)) for block in design.blocks]
            offset = None if design.offset is None else flat(design.offset)
            return replace(
                design, blocks=blocks, offset=offset, curve=design.curve and design.curve.flattened(flat)
            )

        designs = {k: flat_design(design) for k, design in designs.items()}
        return NewRows(solution, designs, self.complete[None], owners, jax.tree.map(flat, values)), whole

    def _scored(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the rows that count in some problem's total. The others may hold any level or group."""
        scored = self.new.complete(name for e in self.origin.encoders.values() for name in e.variables)
        if self.origin.groups is not None and self.by_group:
            scored &= self.new.complete(self.origin.groups.by)
        for name, value in values.items():
            counts = value > 0 if name in ("weights", "freq_weights", "trials") else ~np.isnan(value)
            scored &= counts.any(axis=tuple(range(counts.ndim - 1)))
        return scored

    def _batch_shape(self) -> Shape:
        if not self.solution.size:  # a selection may be empty, though inputs may not
            return np.broadcast_shapes(self.shape, *self.shapes.values())
        return batch_shape({"the fit": self.shape, **self.shapes})

    def _length(self) -> int:
        if self.is_table or (self.origin.entry == "fit_curve" and hasattr(self.new, "columns")):
            return Table.of(self.new).n
        if self.origin.entry != "fit_curve":
            return as_matrix(self.new, "new").shape[-2]
        leaves = self.new.values() if isinstance(self.new, Mapping) else [self.new]
        return max((shape[-1] for shape in map(np.shape, leaves) if shape), default=1)

    def _must_be_finite(self, what: str) -> bool:
        return what not in self.solution.options.columns

    def _checked(self, array: Any, what: str, trailing: int = 1) -> np.ndarray:
        array = np.asarray(array)
        if self._must_be_finite(what) and (infinite := np.isinf(array)).any():
            raise ValueError(f"{what} is infinite in row {np.argwhere(infinite)[0][-trailing]}.")
        self.shapes[what] = array.shape[:-trailing]
        return array

    def _rows(self, given: Any, what: str) -> np.ndarray:
        if self.is_table:
            given = read_numbers(self.new, given, what, self._must_be_finite(what))
        return self._checked(as_rows(given, what, self.length), what).astype(np.float64)

    def _numbers(self, name: str) -> np.ndarray:
        """Return a per-row option: as given now, or from the column that the fit named."""
        fitted = self.solution.options.numbers.get(name)
        has_column = isinstance(fitted, str) and fitted in Table.of(self.new)
        if name in self.given or has_column:
            return self._rows(self.given.get(name, fitted), name)
        if fitted is None or name == "freq_weights":
            return np.full(self.length, 0.0 if name == "offset" else 1.0)
        how = f"{name}=..." if name in _GIVEN else f"columns={{{name!r}: ...}}"
        column = f"add the column {fitted!r}, or " if isinstance(fitted, str) else ""
        raise ValueError(f"The fit had {name}, so new rows need it too: {column}pass {how}")

    def _response(self) -> np.ndarray:
        response = self.origin.response
        if "y" in self.given:
            return self._rows(self.given["y"], "y")
        if response is None or not response.names:
            raise ValueError("Pass the responses of the new rows, as y=...")
        y = response.encode(self.new)
        if len(y) == 1:
            return y[0]
        return y[self.origin.places % len(y)].reshape(*self.shape, self.length)

    def _labels(self) -> Any:
        """Return the table that tells each row's group. Without one, a curve's rows are for all groups."""
        groups, by = self.origin.groups, self.given.get("by")
        if by is not None and (self.is_table or groups is None or not self.by_group):
            raise ValueError(
                "New rows take by= only for a batch from fit_curve(by=...), and not its profile."
            )
        if self.is_table or groups is None:
            return self.new
        if by is None or isinstance(by, str):
            if by is None and not set(groups.by) <= set(column_labels(self.new)):
                return None
            by = {name: self.new[name] for name in groups.by} if by is None else self.new[by]
        labels = label_table(by, groups.by[0])
        if labels.n != self.length:
            raise ValueError(f"by has {labels.n} labels, but there are {self.length} new rows.")
        return labels

    @cached_property
    def _owners(self) -> np.ndarray | None:
        """Each row's problem, if it has its own. After indexing, some of the groups have none."""
        groups, index = self.origin.groups, self.origin.places
        if groups is None or not self.by_group or not self.solution.size:
            return None
        kept, first = np.unique(index, return_index=True)
        groups = replace(groups, keys={name: keys[kept] for name, keys in groups.keys.items()})
        places = groups.locate(self.labels, unseen=self.unseen, rows=self.complete)
        self.complete &= places >= 0
        return first[places]

    def _design(self, k: int) -> NewDesign:
        key = self.solution.options.family.parameters[k] if k else ""
        names = self.solution.names[self.solution.slices[k]]
        if key in self.origin.encoders:
            matrix = self.origin.encoders[key].encode(self.new, unseen=self.unseen, rows=self.complete)
            self.complete &= matrix.complete
            design = NewDesign([self._columns(block) for block in matrix.blocks], matrix.offset)
        elif k == 0:
            design = (
                self._curve(names) if self.origin.entry == "fit_curve" else self._first_matrix(len(names))
            )
        elif key in self.given.get("designs", ()):
            design = self._matrix(self.given["designs"][key], f"designs[{key!r}]", len(names))
        elif names == (f"{key}~Intercept",):
            design = NewDesign([Columns(1, np.ones((self.length, 1)))])
        else:
            raise ValueError(f"{key} has a design of its own. Pass its new rows, as designs={{{key!r}: ...}}")
        return design if k else self._with_offset(design)

    def _with_offset(self, design: NewDesign) -> NewDesign:
        if self.solution.options.offset is None:
            if "offset" not in self.given:
                return design
            if design.offset is not None:
                raise ValueError(
                    "The formula's offset is read from the new table, and offset= would count it twice. "
                    "Change its column instead."
                )
        offset = self._numbers("offset")
        return replace(design, offset=offset if design.offset is None else offset + design.offset)

    def _columns(self, block: ColumnBlock) -> Columns:
        if block.codes is None:
            return Columns(block.width, stack_columns(block.columns, self.length))
        values = np.ones(self.length) if block.values is None else block.values
        inside = block.codes < block.width
        return Columns(block.width, (values * inside)[:, None], block.codes * inside)

    def _first_matrix(self, width: int) -> NewDesign:
        names = list(self.solution.names[:width])
        if set(names) == set(labels := column_labels(self.new)) and names != labels:
            raise ValueError(f"new has the fit's columns in another order. Select them as: {listed(names)}.")
        if "candidates" not in self.given:
            return self._matrix(self.new, "new", width)
        controls = self._matrix(self.new, "new", width - 1)
        last = Columns(1, self._rows(self.given["candidates"], "candidates")[..., None])
        return replace(controls, blocks=[*controls.blocks, last])

    def _matrix(self, given: Any, what: str, width: int) -> NewDesign:
        matrix = self._checked(as_matrix(given, what, self.length), what, 2)
        if matrix.shape[-1] != width:
            hint = " With the controls alone, pass candidates=." * (self.origin.entry == "screen")
            raise ValueError(f"{what} must have {width} columns, but its shape is {matrix.shape}.{hint}")
        coarse = matrix.dtype.kind == "f" and matrix.dtype.itemsize < 8
        return NewDesign([Columns(width, matrix)], rounding=1e-6 if coarse else NewDesign.rounding)

    def _curve(self, names: tuple[str, ...]) -> NewDesign:
        if self.origin.curve is None:
            raise ValueError("To predict from a saved curve, pass its function: jaxlm.load(path, curve=f).")
        fitted = self.origin.curve_keys
        if keys := [key for key in column_labels(self.new) if key in fitted]:
            x: Any = {key: self._rows(self.new[key], f"new[{key!r}]") for key in keys}
        elif fitted:
            raise ValueError(
                f"new must be a dict or a table with the fit's x: {listed([*map(repr, fitted)])}."
            )
        else:
            x = self._rows(self.new, "new")
        if self._owners is None:
            return NewDesign(curve=Curve.of(self.origin.curve, x, names))
        sizes = np.bincount(self._owners[self.complete])
        lengths = sizes[sizes > 0] if sizes.any() else [self.length]
        return NewDesign(curve=GroupedCurve.of_groups(self.origin.curve, x, names, lengths))
