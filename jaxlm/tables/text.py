"""Text as people type it: numbers and dates in disguise, and labels that are spelt in two ways."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import islice

NUMBER = re.compile(r"[(+\-−]?\s*[$€£¥]?\s*[+\-−]?[.,]?\d[\d.,'’_\s]*([eE][+-]?\d+)?\s*[%$€£¥]?\)?")
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAYS = (
    r"\d{4}[-/]\d\d?[-/]\d\d?",
    r"\d\d?[-/]\d\d?[-/]\d{2,4}",
    rf"\d\d?[-/. ]*{MONTH}[-/, ]*\d{{2,4}}",
    rf"{MONTH} \d\d?,? \d{{4}}",
)
DATE = re.compile(rf"({'|'.join(DAYS)})(,?[ T]\d\d?:.*)?", re.IGNORECASE)
BIN = re.compile(r"[<>≤≥]=?\s*\d+|\d+\s*(\+|[-–]\s*\d+|or more)")
PLACEHOLDER = re.compile(r"[-–—.?*]*|#.*|n\.?/?a\.?|nan|null|none|missing|unknown|[+-]?inf", re.IGNORECASE)
FEW_LEVELS = 12
ENOUGH_TO_JUDGE = 2_000


def check_is_factor(name: str, typed: Collection[str]) -> None:
    """Refuse distinct values that are mostly numbers or dates: each would get a coefficient."""
    values = [value.strip() for value in islice(typed, ENOUGH_TO_JUDGE)]
    values = [value for value in values if not PLACEHOLDER.fullmatch(value)]
    others = [value for value in values if not NUMBER.fullmatch(value)]
    few = len(values) <= FEW_LEVELS
    binned = few and others and all(BIN.fullmatch(value) for value in others)  # as in 0, 1, 2, 3+
    if 2 * len(others) < len(values) and not binned:
        raise ValueError(
            f"{name!r} looks like numbers that were read as text, such as {_culprit(typed)!r}. "
            f"Convert the column to numbers, or write C({quoted(name)}) if a factor is meant."
        )
    dates = [value for value in others if DATE.fullmatch(value)]
    if 2 * len(dates) > len(values) and not few:
        raise ValueError(
            f"{name!r} looks like dates that were read as text, such as {dates[0]!r}. "
            f"Convert the column to dates, or write C({quoted(name)}) if a factor is meant."
        )


def look_alikes(levels: Iterable[object]) -> list[list[str]]:
    """Return the sets of labels that differ only in case, width, spacing, unseen marks or a last stop."""
    spellings = defaultdict[str, list[str]](list)
    for level in levels:
        if isinstance(level, str):
            words = unicodedata.normalize("NFKC", level).casefold().rstrip(".").split()
            spellings["".join(filter(str.isprintable, " ".join(words)))].append(level)
    return [labels for labels in spellings.values() if len(labels) > 1]


def ambiguous_na(name: str) -> ValueError:
    return ValueError(
        f"{name!r} holds the text 'NA', which may be a label or a missing value. If it is missing, read it "
        f"so, as with Polars' null_values='NA'. If it is a label, write C({quoted(name)})."
    )


def not_numbers(name: str, typed: Collection[str]) -> ValueError:
    return ValueError(f"{name!r} must hold numbers, but it holds text such as {_culprit(typed)!r}.")


def quoted(name: str) -> str:
    """Return a column's name as it is written in a formula."""
    return name if name.isidentifier() else f"`{name}`"


def _culprit(typed: Collection[str]) -> str:
    """Return the value most likely to have kept the column from being read as numbers."""
    clean = re.compile(r"([+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)?")
    return next((value for value in typed if not clean.fullmatch(value)), next(iter(typed)))
