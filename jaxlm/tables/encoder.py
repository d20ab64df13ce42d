"""One right-hand side with what it has learnt: from a table to a matrix."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any

import numpy as np

from .bases import Value
from .checks import Checker, check_choice
from .coding import NUMBER, Coding
from .columns import Floats, Mask
from .expression import Expression
from .matrix import Matrix, Strip, check_width, interact, to_blocks
from .table import Table

_FEW_FACTORS = 10
# A product of factors, each marked as reduced or not.
Piece = tuple[tuple[str, bool], ...]
_Key = frozenset[tuple[str, bool]]


@dataclass(frozen=True)
class Side:
    """A side of a formula before anything is learnt. Factors are known by their labels."""

    formula: str
    terms: tuple[tuple[str, ...], ...]
    offsets: tuple[str, ...]
    expressions: dict[str, Expression]

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for e in self.expressions.values() for name in e.columns))

    def evaluate(self, table: Table) -> dict[str, Value]:
        """Return each factor's value on other rows than those that it has learnt from."""
        return {label: expression.repeat(table) for label, expression in self.expressions.items()}

    def to_json(self) -> dict[str, Any]:
        return {
            "formula": self.formula,
            "terms": [list(term) for term in self.terms],
            "offsets": list(self.offsets),
            "expressions": [expression.to_json() for expression in self.expressions.values()],
        }

    @classmethod
    def from_json(cls, state: Mapping[str, Any], functions: Mapping[str, Any] | None) -> Side:
        expressions = [Expression.from_json(one, functions or {}) for one in state["expressions"]]
        terms = tuple(map(tuple, state["terms"]))
        return cls(state["formula"], terms, tuple(state["offsets"]), {e.label: e for e in expressions})


class Encoder:
    """Turns tables into one predictor's matrix. It holds levels, knots and centres, and no rows."""

    def __init__(self, side: Side, codings: Mapping[str, Coding]) -> None:
        self.side, self.codings = side, dict(codings)
        self.formula = side.formula
        self.variables = side.variables
        self.has_offset = bool(side.offsets)

        labels = [":".join(term) or "Intercept" for term in side.terms]
        self._pieces = dict(zip(labels, _pieces(side, codings), strict=True))
        widths = {label: _width(pieces, codings) for label, pieces in self._pieces.items()}
        self._widest = max(widths, key=widths.__getitem__, default="")

        names: list[str] = []
        self.terms: dict[str, tuple[int, ...]] = {}
        for label, pieces in self._pieces.items():
            self.terms[label] = tuple(range(len(names), len(names) + widths[label]))
            names += [name for piece in pieces for name in self._names(piece)]
        self.names = tuple(names)
        self.term_factors = dict(zip(labels, map(frozenset, side.terms), strict=True))
        for name, count in (*Counter(labels).items(), *Counter(names).items()):
            if count > 1:
                raise ValueError(
                    f"{self.formula!r} gives two coefficients the name {name!r}. Rename a column."
                )

    @classmethod
    def learn(cls, side: Side, codings: Mapping[str, Coding]) -> Encoder:
        """Return the encoder in which booleans are plain numbers, unless as factors they fit more."""
        encoder = cls(side, codings)
        if not any(coding.boolean for coding in codings.values()):
            return encoder
        plain = cls(side, {label: NUMBER if coding.boolean else coding for label, coding in codings.items()})
        return plain if len(plain.names) == len(encoder.names) else encoder

    @property
    def baselines(self) -> dict[str, object]:
        """The level that the others are compared with, of each factor that has one."""
        factors = {factor for pieces in self._pieces.values() for piece in pieces for factor in piece}
        return {
            label: coding.levels[coding.base]
            for label, coding in self.codings.items()
            if coding.levels and coding.contrasts is None and (label, True) in factors
        }

    def _names(self, piece: Piece) -> list[str]:
        parts = [[label + end for end in self.codings[label].suffixes(reduced)] for label, reduced in piece]
        return [":".join(name[::-1]) or "Intercept" for name in product(*parts[::-1])]

    def encode(self, table: object, *, unseen: str = "raise", rows: Mask | bool = True) -> Matrix:
        """Return a row for each row of `table`. Outside `rows`, a bad value only leaves it incomplete."""
        check_choice("unseen", unseen, "raise", "nan")
        table = Table.of(table)
        checker = Checker(table.complete(self.variables) & rows, allow_unseen=unseen == "nan")
        return self.build(table, self.side.evaluate(table), checker)

    def build(self, table: Table, values: Mapping[str, Value], checker: Checker) -> Matrix:
        """Return the matrix of factors that are already evaluated."""
        checker.columns(table, self.variables)
        checker.text(table, (name for e in self.side.expressions.values() for name in e.computed_from))
        columns = {label: self.codings[label].read(value, label, checker) for label, value in values.items()}
        strips = [
            strip
            for term, pieces in self._pieces.items()
            for piece in pieces
            for strip in self._strips(term, piece, columns, checker)
        ]
        offsets: list[Floats] = [columns[label][0] for label in self.side.offsets]
        offset = np.sum(offsets, axis=0) if offsets else None
        complete = table.complete(self.variables) & ~checker.spoilt
        return Matrix(to_blocks(strips, table.n), offset, complete, self._widest)

    def _strips(self, term: str, piece: Piece, columns: Mapping[str, Any], checker: Checker) -> list[Strip]:
        strips = [Strip()]
        for label, reduced in piece:
            factor = self.codings[label].strips(columns[label], label, reduced)
            strips = interact(strips, factor, len(checker.rows), term)
        if len(piece) < 2:
            return strips
        what = f"Term {term!r}"  # a product of finite numbers can overflow
        return [s if s.values is None else replace(s, values=checker.finite(s.values, what)) for s in strips]

    def to_json(self) -> dict[str, Any]:
        return {**self.side.to_json(), "codings": {label: c.to_json() for label, c in self.codings.items()}}

    @classmethod
    def from_json(cls, state: Mapping[str, Any], functions: Mapping[str, Any] | None = None) -> Encoder:
        """Rebuild an encoder, running no code from `state`. The caller's `functions` are given again."""
        codings = {label: Coding.from_json(coding) for label, coding in state["codings"].items()}
        return cls(Side.from_json(state, functions), codings)


def _pieces(side: Side, codings: Mapping[str, Coding]) -> list[list[Piece]]:
    """Return the pieces of each term, or refuse the design as soon as it has too many columns."""
    spanning = {label for label, coding in codings.items() if coding.reduced is not None}
    remaining = full_rank_pieces(side.terms, spanning)
    pieces, total = [], 0
    for term in side.terms:
        label = ":".join(term)
        if len(spanning.intersection(term)) > _FEW_FACTORS:  # its pieces alone would take long to list
            cells = prod(len(codings[factor].full) for factor in term)
            check_width(cells, f"the term {label!r} has {cells:,} combinations of levels")
        pieces.append(next(remaining))
        width = _width(pieces[-1], codings)
        total += width
        check_width(total, f"the term {label!r} has {width:,} columns")
    return pieces


def _width(pieces: Iterable[Piece], codings: Mapping[str, Coding]) -> int:
    return sum(prod(len(codings[label].suffixes(reduced)) for label, reduced in piece) for piece in pieces)


def full_rank_pieces(terms: Iterable[tuple[str, ...]], spanning: Container[str]) -> Iterator[list[Piece]]:
    """Yield for each term the pieces that add to the earlier terms just what they lack.

    A factor in `spanning` is a constant plus its reduced columns. Multiplied out, a term is then a sum of
    products that do not overlap. Those not met before are kept, and folded together again where possible.
    """
    met: set[_Key] = set()
    for term in terms:
        choices = [[((f, True),), ()] if f in spanning else [((f, False),)] for f in term]
        products = [sum(choice, ()) for choice in product(*choices)]
        new = [piece for piece in products if frozenset(piece) not in met]
        met.update(map(frozenset, new))
        yield _fold(new)


def _fold(pieces: list[Piece]) -> list[Piece]:
    """Replace A and A:reduced by A:full, shortest first, which is the order that formulaic's names follow."""
    folded: dict[_Key, tuple[int, Piece]] = {}
    for place, piece in enumerate(sorted(pieces, key=len)):
        while True:
            shorter = {frozenset(piece) - {(name, True)}: name for name, reduced in piece if reduced}
            partner = min(shorter.keys() & folded.keys(), key=folded.__getitem__, default=None)
            if partner is None:
                break
            del folded[partner]
            piece = tuple((name, reduced and name != shorter[partner]) for name, reduced in piece)
        folded[frozenset(piece)] = place, piece
    return [piece for _, piece in folded.values()]
