"""From the text of a formula to its terms: what `a * b - a` or `(a + b + c)**2` expands to."""

from __future__ import annotations

import ast
import re
from collections import deque
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

from .matrix import MAX_COLUMNS

STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_TOKEN = re.compile(rf"\s*(`[^`]+`|{STRING}|[\w.]+|%\w+%|\*\*|\S)")
_BRACKET = re.compile(rf"`[^`]*`|{STRING}|(?P<opens>[(\[{{])|(?P<closes>[)\]}}])")


class Factor(NamedTuple):
    """A column or an expression that terms are products of."""

    label: str  # as it appears in the names of coefficients
    source: str  # the expression to evaluate


Token = str | Factor  # text is an operator, a bracket, a number or the dot
Term = tuple[Factor, ...]  # the intercept is the term without factors
Sum = dict[frozenset[Factor], Term]  # a:b and b:a are one term, which keeps its first spelling


def to_python(source: str) -> ast.expr:
    """Parse an expression in which `^` is a power, and backticks quote names.

    Both are replaced in the text: Python's `^` binds more loosely than a sum.
    """

    def replace(match: re.Match[str]) -> str:
        if match[1] is not None:
            return f" _quoted_{match[1].encode().hex()}_ "
        return "**" if match[0] == "^" else match[0]

    try:
        return ast.parse(re.sub(rf"`([^`]*)`|{STRING}|\^", replace, source).strip(), mode="eval").body
    except SyntaxError as error:
        if "as.factor(" in source:
            raise ValueError(f"Cannot read {source!r}. Write factor() or C() for as.factor().") from None
        raise ValueError(
            f"Cannot read {source!r}: {error.msg}. Odd column names go between backticks."
        ) from None
    except (RecursionError, MemoryError):
        raise ValueError(
            f"Cannot read '{source[:40]}...': it is too long for Python's parser. Compute it as a column."
        ) from None


def to_text(tree: ast.AST, typed: str) -> str:
    """Return an expression with Python's spacing, or as it was `typed` if it is too long to rewrite."""
    try:
        return unquote(ast.unparse(tree), "`{}`")
    except RecursionError:
        return " ".join(map(str.strip, typed.splitlines()))


def unquote(text: str, template: str = "{}") -> str:
    """Bring back the names that `to_python` replaced."""
    return re.sub(r"_quoted_([0-9a-f]*)_", lambda m: template.format(bytes.fromhex(m[1]).decode()), text)


def column_factor(name: str) -> Factor:
    return Factor(name, f"Q({name!r})")


def split(formula: str) -> tuple[tuple[Factor, ...], tuple[Token, ...]]:
    """Return the responses, and the tokens of the right-hand side."""
    if not isinstance(formula, str):
        raise ValueError(f"A formula is a string such as 'y ~ x', not {type(formula).__name__}.")
    return _split(formula)


@lru_cache(maxsize=256)
def _split(formula: str) -> tuple[tuple[Factor, ...], tuple[Token, ...]]:
    tokens = _tokens(formula)
    if tokens.count("~") != 1:
        raise ValueError(f"The formula {formula!r} needs one '~', as in 'y ~ x'.")
    left, right = tokens[: tokens.index("~")], tokens[tokens.index("~") + 1 :]
    responses = [token for token in left if isinstance(token, Factor)]
    if any(response.source.startswith("cbind(") for response in responses):
        raise ValueError(
            "cbind() is not supported. For a binomial, make the successes the response and give the totals "
            "as trials=. For several responses, write 'y1 + y2 ~ x'."
        )
    if responses != left[::2] or set(left[1::2]) - {"+"} or left[-1:] == ["+"]:
        raise ValueError(
            f"The left of {formula!r} can only list responses, as in 'y1 + y2 ~ x'. "
            "Put arithmetic inside I(), and odd column names between backticks."
        )
    if not right:
        raise ValueError(f"The formula {formula!r} has no terms. Write '~ 1' for an intercept alone.")
    if "|" in right:
        raise ValueError(f"'|' in {formula!r} is not supported. Use a factor, by= or formulas= instead.")
    for before, token in pairwise(right):
        if isinstance(before, Factor) and token in ("**", "^"):
            raise ValueError(
                f"In {formula!r}, {token} crosses {before.label} with itself, which changes nothing. "
                f"For a power, write I({before.label} ** 2)."
            )
    return tuple(dict.fromkeys(responses)), tuple(right)


def _tokens(formula: str) -> list[Token]:
    tokens: list[Token] = []
    position = 0
    while match := _TOKEN.match(formula, position):
        text, position = match[1], match.end()
        is_name = re.fullmatch(r"[\w.]+", text) and not re.fullmatch(r"[0-9.]+", text)
        if text == "{":
            position = _end_of_brackets(formula, match.start(1))
            tokens.append(_python_factor(formula[match.end() : position - 1]))
        elif is_name and formula.startswith(("(", "["), position):
            position = _end_of_brackets(formula, position)
            tokens.append(_python_factor(formula[match.start(1) : position]))
        elif is_name:
            tokens.append(column_factor(text))
        elif text.startswith("`") and len(text) > 1:
            tokens.append(column_factor(text[1:-1]))
        else:
            tokens.append(text)
    return tokens


def _end_of_brackets(formula: str, start: int) -> int:
    """Return the position after the bracket that closes the one at `start`, and after any that adjoin."""
    depth = 0
    for match in _BRACKET.finditer(formula, start):
        depth += bool(match["opens"]) - bool(match["closes"])
        if not depth and not formula.startswith(("(", "["), match.end()):
            return match.end()
    raise unreadable(formula, f"a {formula[start]!r} is never closed")


def _python_factor(text: str) -> Factor:
    label = to_text(to_python(text), text)
    return Factor(label, label)


def unreadable(formula: str, reason: str) -> ValueError:
    return ValueError(f"Cannot read the formula {formula!r}: {reason}.")


class Terms(NamedTuple):
    """A right-hand side's terms and offsets, and the factors that it names only to remove them."""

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
