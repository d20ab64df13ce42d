"""Linear hypotheses, from text or a matrix, as `contrasts @ coef = values`. Text is parsed, never run."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


class Hypothesis(NamedTuple):
    """The equations `contrasts @ coef = values`, with the shapes `(q, p)` and `(q,)`."""

    contrasts: np.ndarray
    values: np.ndarray


def read_hypothesis(given: Any, names: Sequence[str], values: Any = None) -> Hypothesis:
    """Read "a = b, 2*c = 1", a list of such, a matrix `(q, p)`, or a pair (matrix, values)."""
    texts = [given] if isinstance(given, str) else given
    if isinstance(texts, list | tuple) and texts and all(isinstance(text, str) for text in texts):
        if values is not None:
            raise ValueError('A hypothesis in text holds its own values, as in "x = 1".')
        forms = np.array([form for text in texts for form in _Equations(text, names).equations()])
        contrasts, values = forms[:, :-1], -forms[:, -1]
    else:
        if isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]) > np.ndim(given[1]):
            given, values = given
        contrasts, values = _matrix(given, 0.0 if values is None else values, len(names))
    sizes = np.abs(contrasts).max(axis=0)
    scaled = contrasts / np.where(sizes > 0, sizes, 1)
    if not (np.isfinite(contrasts).all() and np.isfinite(values).all()):
        raise ValueError("The numbers in a hypothesis must be finite.")
    if np.linalg.matrix_rank(scaled) < len(scaled):
        raise ValueError(
            "Each equation of a hypothesis must involve a coefficient, and not follow from the others."
        )
    return Hypothesis(contrasts, values)


def _matrix(given: Any, values: Any, width: int) -> Hypothesis:
    wanted = f"A hypothesis is text, or a matrix with a column for each of {width} coefficients"
    try:
        contrasts = np.atleast_2d(np.asarray(given, float))
        values = np.broadcast_to(np.asarray(values, float), len(contrasts))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{wanted} and a value for each of its rows.") from error
    if contrasts.shape[1:] != (width,) or not contrasts.size:
        raise ValueError(f"{wanted}, but this has the shape {contrasts.shape}.")
    return Hypothesis(contrasts, values)


class _Equations:
    """A linear form is a vector: a multiple of each coefficient, and then a constant."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        self.text, self.names = text, list(names)
        # Names hold spaces, signs and brackets of their own, so the longest that fits is taken first.
        known = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        pattern = rf"`([^`]*)`|((?:{known})(?![\w.\[:~])|{_NUMBER}|[\w.\[\]:~]+|==|\S)"
        self.tokens = [quoted or plain for quoted, plain in re.findall(pattern, text)][::-1]

    def equations(self) -> list[np.ndarray]:
        forms = self._list()
        if self.tokens:
            raise self._error(f"{self.tokens[-1]!r} was not expected")
        return forms

    def _list(self) -> list[np.ndarray]:
        forms = self._item()
        while self._take(",", ";"):
            forms += self._item()
        return forms

    def _item(self) -> list[np.ndarray]:
        if self._opens_list():
            self._take("(")
            forms = self._list()
            self._close()
            return forms
        sides = [self._sum()]
        while self._take("=", "=="):
            sides.append(self._sum())
        return [side - sides[-1] for side in sides[:-1]] or sides

    def _opens_list(self) -> bool:
        """Return whether a bracket comes next that holds equations, and not a part of a sum."""
        depth = 0
        for token in reversed(self.tokens):
            depth += (token == "(") - (token == ")")
            if depth <= 0:
                break
            if token in ("=", "==", ",", ";"):
                return True
        return False

    def _close(self) -> None:
        if not self._take(")"):
            raise self._error("a bracket is not closed")

    def _take(self, *wanted: str) -> str | None:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in wanted else None

    def _sum(self) -> np.ndarray:
        form = self._product()
        while sign := self._take("+", "-"):
            form = form + self._product() * (1 if sign == "+" else -1)
        return form

    def _product(self) -> np.ndarray:
        form = self._factor()
        while operator := self._take("*", "/"):
            other = self._factor()
            if operator == "*" and other[:-1].any():
                form, other = other, form
            if other[:-1].any():
                raise self._error("it is not linear in the coefficients. Use derived() for that")
            form = form * other[-1] if operator == "*" else form / other[-1]
        return form

    def _factor(self) -> np.ndarray:
        if sign := self._take("+", "-"):
            return self._factor() * (1 if sign == "+" else -1)
        if self._take("("):
            form = self._sum()
            self._close()
            return form
        if not self.tokens:
            raise self._error("it ends too soon")
        token, form = self.tokens.pop(), np.zeros(len(self.names) + 1)
        if token in self.names:
            form[self.names.index(token)] = 1
        elif re.fullmatch(_NUMBER, token):
            form[-1] = float(token)
        else:
            listed = ", ".join(self.names[:20]) + ", ..." * (len(self.names) > 20)
            raise self._error(f"{token!r} is no coefficient. They are: {listed}")
        return form

    def _error(self, reason: str) -> ValueError:
        return ValueError(f"Cannot read the hypothesis {self.text!r}: {reason}.")
