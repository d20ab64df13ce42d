"""The algebra of terms: what `a * b - a` or `(a + b + c)**2` expands to."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from .matrix import MAX_COLUMNS
from .syntax import Factor, Token, column_factor, split, unreadable

Term = tuple[Factor, ...]  # the intercept is the term without factors
Sum = dict[frozenset[Factor], Term]  # a:b and b:a are one term, which keeps its first spelling


class Terms(NamedTuple):
    terms: tuple[Term, ...]
    offsets: tuple[Factor, ...]
    removed: tuple[Factor, ...]


@lru_cache(maxsize=256)
def expand(formula: str, others: tuple[str, ...] = ()) -> Terms:
    """Return the terms of the right-hand side by their order, where `.` stands for the columns `others`."""
    tokens = split(formula)[1]
    try:
        terms = _Parser(formula, tokens, others).read()
    except RecursionError:
        raise unreadable(formula, "its parentheses are nested too deeply") from None
    written = [token for token in tokens if isinstance(token, Factor)]
    offsets = tuple(dict.fromkeys(factor for factor in written if factor.source.startswith("offset(")))
    for offset in offsets:
        if [term for term in terms if offset in term] != [(offset,)]:
            raise ValueError(f"In {formula!r}, {offset.label} must be added as a term of its own.")
    used = {factor for term in terms for factor in term}
    kept = sorted((term for term in terms if not set(term) & set(offsets)), key=len)
    return Terms(tuple(kept), offsets, tuple(factor for factor in written if factor not in used))


class _Parser:
    """A recursive descent, with a method for each rank of operators from the loosest to the tightest."""

    def __init__(self, formula: str, tokens: Iterable[Token], others: tuple[str, ...]) -> None:
        self.formula, self.tokens, self.others = formula, deque(tokens), others

    def read(self) -> list[Term]:
        terms = self._sum(self._collect([()]))
        if self.tokens:
            raise self._unexpected("an operator")
        return list(terms.values())

    def _sum(self, terms: Sum) -> Sum:
        sign = self._take("+", "-")
        while True:
            negative = sign == "-"
            while sign := self._take("+", "-"):
                negative ^= sign == "-"
            if self._take("0"):
                negative, operand = not negative, self._collect([()])
            else:
                operand = self._product()
            if negative:
                terms = {key: term for key, term in terms.items() if key not in operand}
            else:
                self._collect(operand.values(), into=terms)
            if not (sign := self._take("+", "-")):
                return terms

    def _product(self) -> Sum:
        left = self._interaction()
        while operator := self._take("*", "/", "%in%"):
            right = self._interaction()
            if operator == "%in%":  # b %in% a is a / b
                left, right = right, left
            if operator == "*":
                added = [*right.values(), *self._cross(left, right).values()]
            else:
                outer = tuple(chain.from_iterable(left.values()))
                added = [outer + term for term in right.values()]
            self._collect(added, into=left)
        return left

    def _interaction(self) -> Sum:
        terms = self._power()
        while self._take(":"):
            terms = self._cross(terms, self._power())
        return terms

    def _power(self) -> Sum:
        terms = base = self._operand()
        if not self._take("**", "^"):
            return terms
        power = self.tokens[0] if self.tokens else ""
        if not (isinstance(power, str) and power.isdecimal() and int(power)):
            raise self._unexpected("a positive whole power")
        self.tokens.popleft()
        for _ in range(int(power) - 1):
            terms, before = self._cross(terms, base), terms
            if list(terms.values()) == list(before.values()):  # higher powers add nothing
                break
        return terms

    def _operand(self) -> Sum:
        if opening := self._take("(", "["):
            terms, closing = self._sum({}), ")" if opening == "(" else "]"
            if not self._take(closing):
                raise self._unexpected(repr(closing))
            return terms
        if self._take("."):
            return self._collect((column_factor(name),) for name in self.others)
        if self._take("1"):
            return self._collect([()])
        token = self.tokens[0] if self.tokens else ""
        if isinstance(token, Factor):
            self.tokens.popleft()
            return self._collect([(token,)])
        if token.lstrip(".")[:1].isdecimal():
            raise ValueError(f"In {self.formula!r}, arithmetic must go inside I(), as in I(2 * x).")
        raise self._unexpected("a term")

    def _cross(self, left: Sum, right: Sum) -> Sum:
        return self._collect(a + b for a in left.values() for b in right.values())

    def _collect(self, terms: Iterable[Term], into: Sum | None = None) -> Sum:
        """Add up terms. They are counted as they come, so that a huge formula is never built."""
        total = {} if into is None else into
        for factors in terms:
            term = tuple(dict.fromkeys(factors))
            total.setdefault(frozenset(term), term)
            if len(total) > MAX_COLUMNS:
                raise ValueError(
                    f"The design is too large: the formula expands to more than {MAX_COLUMNS:,} terms, and "
                    f"the limit is {MAX_COLUMNS:,} columns. Keep to low orders, as in (a + b + c)**2."
                )
        return total

    def _take(self, *symbols: str) -> Token | None:
        """Consume and return the next token if it is one of `symbols`."""
        return self.tokens.popleft() if self.tokens and self.tokens[0] in symbols else None

    def _unexpected(self, wanted: str) -> ValueError:
        if not self.tokens:
            return unreadable(self.formula, f"it ends where {wanted} should follow")
        token = self.tokens[0]
        text = token.label if isinstance(token, Factor) else token
        return unreadable(self.formula, f"it has {text!r} where {wanted} should be")
