"""How one factor of a formula becomes columns, and how that is learnt."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from .bases import Expansion, Value
from .checks import Checker
from .columns import Labels, Mask, find_levels, plain
from .matrix import MAX_COLUMNS, Strip, check_memory, check_width
from .text import ambiguous_na, check_is_factor
from .transforms import Treatment


@dataclass(frozen=True)
class Coding:
    """The columns that one factor of a formula gives, with an intercept and without."""

    full: tuple[str, ...]  # what each column adds to the factor's name
    reduced: tuple[str, ...] | None = None  # the same beside an intercept, if the full columns span one
    levels: tuple[Any, ...] | None = None  # None for numbers
    base: int = 0  # the level that treatment coding leaves out
    contrasts: tuple[list[float], ...] | None = None  # any other coding: each column's value per level
    boolean: bool = False  # whether its columns are 1 - x and x, of a number that stands for a truth value

    def suffixes(self, reduced: bool) -> tuple[str, ...]:
        return self.reduced if reduced and self.reduced is not None else self.full

    def read(self, value: Value, label: str, checker: Checker) -> list[Any]:
        """Return the checked columns of a number or basis, or a factor's codes alone."""
        what = f"Term {label!r}"
        if isinstance(value, Expansion):
            return [checker.finite(column, what) for column in value.columns.values()]
        if self.levels is not None:
            return [checker.codes(value.as_factor(), self.levels, what)]
        floats = checker.floats(value, what)
        return [1 - floats, floats] if self.boolean else [floats]

    def strips(self, columns: list[Any], label: str, reduced: bool) -> list[Strip]:
        """Return the factor's part of the design, from the `columns` that `read` gave."""
        if self.levels is None:
            return [Strip(column) for column in columns[reduced:]]
        (codes,) = columns
        if reduced and self.contrasts is not None:
            check_memory(len(codes), len(self.contrasts), label)
            return [Strip(np.array([*column, 0.0]).take(codes)) for column in self.contrasts]
        width = len(self.levels) - reduced
        positions = np.arange(len(self.levels) + 1, dtype=np.int32)  # the last serves the code -1
        if reduced:
            positions[self.base :] -= 1
            positions[self.base] = width
        return [Strip(None, positions.take(codes), width)]

    def to_json(self) -> dict[str, Any]:
        state = {f.name: getattr(self, f.name) for f in fields(self)}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in state.items()}

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> Coding:
        values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in state.items()}
        return cls(**values)


NUMBER = Coding(("",))
# A boolean is a factor of two levels, as in R. Its one contrast is itself, and keeps its plain name.
BOOLEAN = Coding(("[False]", "[True]"), ("",), boolean=True)


class Survey:
    """Gathers what a factor's coding depends on, from one batch of rows or many."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.numeric: Coding | None = None
        self.seen: set[Any] = set()
        self.declared: dict[Any, None] = {}
        self.typed: dict[str, None] = {}
        self.order: tuple[Any, ...] | None = None
        self.contrasts: Any = None

    def add(self, value: Value, rows: Mask) -> Survey:
        """Take in the factor's value on one batch, of which only the `rows` count."""
        if isinstance(value, Expansion):
            suffixes = tuple(f"[{key}]" for key in value.columns)
            self.numeric = Coding(suffixes, suffixes[1:] if value.spans_intercept else None)
        elif isinstance(value, Labels):
            self.seen.update(plain(value.levels[value.present(rows)]))
            self.declared.update(dict.fromkeys(plain(value.levels) if value.declared else ()))
            self.typed.update(dict.fromkeys(value.typed))
            self.order, self.contrasts = value.order, value.contrasts
            if len(self.seen) > MAX_COLUMNS:  # no need to read on
                check_is_factor(self.label, self.typed)
                check_width(len(self.seen), f"the factor {self.label!r} has {len(self.seen):,} levels")
        elif not self.seen:
            self.numeric = BOOLEAN if value.values.dtype == bool else NUMBER
        return self

    def levels(self) -> list[Any]:
        """Return the levels of the usable rows, in their order."""
        if self.typed and "NA" in self.seen:
            check_is_factor(self.label, self.typed)  # numbers among NAs have a better message
            raise ambiguous_na(self.label)
        order = self.order if self.order is not None else [*self.declared, *sorted(self.seen)]
        places = dict(zip(self.seen, find_levels(self.seen, dict.fromkeys(order)), strict=True))
        if unlisted := [level for level, place in places.items() if place < 0]:
            raise ValueError(f"{self.label!r} has the level {min(unlisted)!r}, which levels= does not list.")
        return sorted(places, key=places.__getitem__)

    def coding(self) -> Coding:
        """Return the coding that suits all the rows that were added."""
        if self.numeric is not None:
            return self.numeric
        check_is_factor(self.label, self.typed)
        levels = self.levels()
        try:
            reduced, base, contrasts = _contrast(self.contrasts, levels)
        except ValueError as error:
            raise ValueError(f"Cannot code {self.label!r}: {error}") from error
        return Coding(tuple(f"[{level}]" for level in levels), tuple(reduced), tuple(levels), base, contrasts)


def _contrast(scheme: Any, levels: list[Any]) -> tuple[list[str], int, tuple[list[float], ...] | None]:
    """Return the reduced columns' suffixes, and either the baseline or the columns' values."""
    scheme = scheme() if callable(scheme) else scheme
    if scheme is None or len(levels) == 1:
        scheme = Treatment()
    if isinstance(scheme, Treatment):
        base = 0 if scheme.reference is None else int(find_levels([scheme.reference], levels)[0])
        if base < 0:
            raise ValueError(f"the baseline {scheme.reference!r} is in none of the usable rows")
        return [f"[T.{level}]" for i, level in enumerate(levels) if i != base], base, None

    from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

    scheme = scheme if isinstance(scheme, Contrasts) else CustomContrasts(scheme)
    template = scheme.get_factor_format(levels, reduced_rank=True)
    suffixes = [template.format(name="", field=name) for name in scheme.get_coding_column_names(levels)]
    if isinstance(scheme, TreatmentContrasts):
        return suffixes, levels.index(scheme.get_drop_field(levels, reduced_rank=False)), None
    return suffixes, 0, tuple(np.asarray(scheme.get_coding_matrix(levels), np.float64).T.tolist())
