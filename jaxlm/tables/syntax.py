"""Split a formula into responses, terms and offsets. formulaic does the algebra of terms."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""


class Factor(NamedTuple):
    label: str  # as it appears in the names of coefficients
    source: str  # the expression to evaluate


class Terms(NamedTuple):
    terms: tuple[tuple[Factor, ...], ...]  # the intercept is the term without factors
    offsets: tuple[Factor, ...]
    removed: tuple[Factor, ...]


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


def unquote(text: str, template: str = "{}") -> str:
    """Bring back the names that `to_python` replaced."""
    return re.sub(r"_quoted_([0-9a-f]*)_", lambda m: template.format(bytes.fromhex(m[1]).decode()), text)


def column_factor(name: str) -> Factor:
    return Factor(name, f"Q({name!r})")


def split(formula: str) -> tuple[tuple[Factor, ...], tuple[str | Factor, ...]]:
    """The responses, and the tokens of the right-hand side."""
    if not isinstance(formula, str):
        raise ValueError(f"A formula is a string such as 'y ~ x', not {type(formula).__name__}.")
    return _split(formula)


@lru_cache(maxsize=256)
def _split(formula: str) -> tuple[tuple[Factor, ...], tuple[str | Factor, ...]]:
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


def _tokens(formula: str) -> list[str | Factor]:
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos import tokenize

    try:
        found: list[Any] = list(tokenize(formula))
    except FormulaicError as error:
        raise _unreadable(formula, str(error)) from None
    tokens: list[str | Factor] = []
    for token in found:
        text, kind = token.token, token.kind.value
        if kind == "name":
            tokens.append(column_factor(text))
        elif kind == "python":
            label = unquote(ast.unparse(to_python(text)), "`{}`")
            tokens.append(Factor(label, label))
        elif kind == "operator":  # neighbours come fused, as in "~-"
            tokens += ["%in%"] if text == "in" else re.findall(r"\*\*|.", text)
        else:
            tokens.append(text)
    return tokens


@lru_cache(maxsize=256)
def expand(formula: str, others: tuple[str, ...] = ()) -> Terms:
    """The right-hand side, where `.` stands for the columns `others`."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    tokens = split(formula)[1]
    written = [token for token in tokens if isinstance(token, Factor)]
    dot = [column_factor(name) for name in others]
    # formulaic sees only stand-ins, so that no column's name can be mistaken for syntax.
    alias = {factor: f"_{i}_" for i, factor in enumerate(dict.fromkeys(written + dot))}
    factors = {name: factor for factor, name in alias.items()}
    text = " ".join(alias[token] if isinstance(token, Factor) else token for token in tokens)
    context = {"__formulaic_variables_available__": [alias[factor] for factor in dot]}
    try:
        parsed: Any = DefaultFormulaParser().get_terms(text, context=context)
    except (FormulaicError, SyntaxError, TypeError) as error:
        raise _unreadable(formula, re.sub(r"_\d+_", lambda m: factors[m[0]].label, str(error))) from None
    names = [[factor.expr for factor in term.factors if factor.expr != "1"] for term in parsed.root]
    if any(name not in factors for term in names for name in term):
        raise ValueError(f"In {formula!r}, arithmetic must go inside I(), as in I(2 * x).")
    return _sort(formula, [tuple(factors[name] for name in term) for term in names], written)


def _sort(formula: str, terms: list[tuple[Factor, ...]], written: Iterable[Factor]) -> Terms:
    offsets = tuple(dict.fromkeys(factor for factor in written if factor.source.startswith("offset(")))
    for offset in offsets:
        if [term for term in terms if offset in term] != [(offset,)]:
            raise ValueError(f"In {formula!r}, {offset.label} must be added as a term of its own.")
    used = {factor for term in terms for factor in term}
    kept = sorted((term for term in terms if not set(term) & set(offsets)), key=len)
    return Terms(tuple(kept), offsets, tuple(factor for factor in written if factor not in used))


def _unreadable(formula: str, reason: str) -> ValueError:
    return ValueError(f"Cannot read the formula {formula!r}: {reason.splitlines()[0]}")
