"""Split a formula into its responses and the tokens of its right-hand side."""

from __future__ import annotations

import ast
import re
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_TOKEN = re.compile(rf"\s*(`[^`]+`|{STRING}|[\w.]+|%\w+%|\*\*|\S)")
_BRACKET = re.compile(rf"`[^`]*`|{STRING}|(?P<opens>[(\[{{])|(?P<closes>[)\]}}])")


class Factor(NamedTuple):
    label: str  # as it appears in the names of coefficients
    source: str  # the expression to evaluate


Token = str | Factor  # text is an operator, a bracket, a number or the dot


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
    """The responses, and the tokens of the right-hand side."""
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
