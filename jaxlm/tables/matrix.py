"""A design matrix as blocks of columns, in which factors stay codes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from .columns import Codes, Floats, Mask

MAX_COLUMNS = 10_000  # a fit holds several p × p matrices
_TILE = 2048  # rows of a matrix that stay in the cache while each of its columns is written


@dataclass(frozen=True)
class ColumnBlock:
    """Adjacent columns of the design: dense, or coded."""

    width: int
    columns: tuple[Floats, ...] = ()  # if dense. They may be the caller's own memory
    codes: Codes | None = None  # each row's non-zero column, or `width` for none
    values: Floats | None = None  # each row's non-zero value, or None for 1


@dataclass(frozen=True)
class Matrix:
    """One predictor's design, with its offset `(rows,)`."""

    blocks: tuple[ColumnBlock, ...]
    offset: Floats | None
    complete: Mask  # the other rows hold finite, harmless values
    widest: str = ""  # the term with the most columns, to name in an error

    def dense(self) -> Floats:
        """Return the design as one array: `(rows, p)`."""
        n, p = len(self.complete), sum(block.width for block in self.blocks)
        check_memory(n, p, self.widest)
        dense, start = np.zeros((n, p)), 0
        for block in self.blocks:
            if block.codes is None:
                _fill(dense[:, start : start + block.width], block.columns)
            else:
                rows = np.flatnonzero(block.codes < block.width)
                dense[rows, start + block.codes[rows]] = 1.0 if block.values is None else block.values[rows]
            start += block.width
        return dense

    def columns(self) -> list[Floats]:
        """Return the design as an array `(rows,)` for each column."""
        columns: list[Any] = []
        for block in self.blocks:
            columns += block.columns or (
                s.values for s in Strip(block.values, block.codes, block.width).columns()
            )
        return columns


def stack_columns(columns: Sequence[Floats], n: int) -> Floats:
    """Return columns of n rows as one array: `(n, columns)`."""
    return _fill(np.empty((n, len(columns))), columns)


def _fill(matrix: Floats, columns: Sequence[Floats]) -> Floats:
    for first in range(0, len(matrix), _TILE):
        for j, column in enumerate(columns):
            matrix[first : first + _TILE, j] = column[first : first + _TILE]
    return matrix


@dataclass(frozen=True)
class Strip:
    """At most one non-zero per row: a single column, or the dummies of a factor times a number."""

    values: Floats | None = None
    codes: Codes | None = None
    width: int = 1

    def __mul__(self, other: Strip) -> Strip:
        """Return all products of their columns, with this strip's varying fastest."""
        width = self.width * other.width
        if self.codes is None or other.codes is None:
            codes = other.codes if self.codes is None else self.codes
        else:
            neither = (self.codes == self.width) | (other.codes == other.width)
            codes = np.where(neither, np.int32(width), self.codes + self.width * other.codes)
        if self.values is None or other.values is None:
            return Strip(other.values if self.values is None else self.values, codes, width)
        with np.errstate(over="ignore"):
            return Strip(self.values * other.values, codes, width)

    def columns(self) -> list[Strip]:
        if self.codes is None:
            return [self]
        values = 1.0 if self.values is None else self.values
        return [Strip(np.where(self.codes == j, values, 0.0)) for j in range(self.width)]


def interact(left: list[Strip], right: list[Strip], n: int, term: str) -> list[Strip]:
    """Return all products of two factors' columns, with the left's varying fastest."""
    # Under several columns a factor's dummies are no longer adjacent, so they cannot stay codes.
    expand = len(left) > 1
    check_memory(n, len(left) * sum(strip.width if expand else 1 for strip in right), term)
    if expand:
        right = [column for strip in right for column in strip.columns()]
    return [a * b for b in right for a in left]


def to_blocks(strips: Iterable[Strip], n: int) -> tuple[ColumnBlock, ...]:
    """Join adjacent single columns into dense blocks. Each factor stays a coded one."""
    blocks = []
    for coded, run in groupby((s for s in strips if s.width), lambda strip: strip.codes is not None):
        if coded:
            blocks += [
                ColumnBlock(s.width, (), s.codes, s.values if s.values is None else s.values.copy())
                for s in run
            ]
        else:
            columns = tuple(np.ones(n) if strip.values is None else strip.values for strip in run)
            blocks.append(ColumnBlock(len(columns), columns))
    return tuple(blocks)


def check_width(p: int, cause: str) -> None:
    """Refuse a design of p columns if that is over the limit."""
    if p > MAX_COLUMNS:
        raise ValueError(
            f"The design is too large: {cause}, and with {p:,} columns each of the fit's matrices would take "
            f"{8 * p * p / 1e9:,.1f} GB of memory. The limit is {MAX_COLUMNS:,} columns. If an id is used "
            "as a factor, leave it out, or pass it as by= or cluster=."
        )


def check_memory(n: int, p: int, term: str) -> None:
    """Refuse a dense design `(n, p)` that the machine's memory cannot hold."""
    if 8 * n * p > _physical_memory():
        raise ValueError(
            f"The design is too large: {n:,} rows by {p:,} columns take {8 * n * p / 1e9:,.1f} GB, more than "
            f"this machine's memory. Its widest term is {term!r}."
        )


def _physical_memory() -> float:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else np.inf
