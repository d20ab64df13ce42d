"""Learn encoders from data that is read in batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from .checks import read_inputs
from .coding import Survey
from .columns import Floats, Mask
from .encoder import Side
from .expression import Expression, Pending
from .model import Encoders, bind_sides, named_columns, usable_rows
from .sample import Learnt, Sample
from .table import Table


def needed_columns(
    formula: str,
    formulas: Mapping[str, str] | None,
    names: Sequence[str],
    numbers: Mapping[str, Any] | None = None,
    labels: Mapping[str, Any] | None = None,
    context: Mapping[str, Any] | None = None,
) -> list[str]:
    """Return those of the columns `names` that the formulas and options read, in their order."""
    table, reserved = Table({name: [] for name in names}), named_columns(numbers, labels)
    sides = bind_sides(formula, formulas, table, context, reserved)
    table.complete(reserved)  # refuses an unknown name
    needed = {*reserved, *(name for side in sides.values() for name in side.variables)}
    return [name for name in names if name in needed]


def learn_encoders(
    formula: str,
    formulas: Mapping[str, str] | None,
    batches: Callable[[], Iterable[Any]],
    numbers: Mapping[str, Any] | None = None,
    labels: Mapping[str, Any] | None = None,
    context: Mapping[str, Any] | None = None,
) -> Encoders:
    """Learn from the usable rows of all batches. Pass the result to `read_frame` with each batch.

    Plain numbers need only the first batch, and levels and transforms one pass between them. A term that
    holds several transforms, or makes a factor of one, takes a further pass for each.
    """
    sides: dict[str, Side] = {}
    students: list[_Student] = []
    surveys: dict[str, dict[str, Survey]] = {}
    while not sides or students:
        any_usable = False
        for table in map(Table, batches()):
            if not sides:
                sides = bind_sides(formula, formulas, table, context, named_columns(numbers, labels))
                surveys = {key: {label: Survey(label) for label in s.expressions} for key, s in sides.items()}
                students = [
                    _Student(sides[k].expressions[s.label], s) for k in sides for s in surveys[k].values()
                ]
            rows = usable_rows(table, sides, read_inputs(table, numbers), read_inputs(table, labels))
            if rows.any():
                any_usable = True
                students = [student for student in students if not student.read(table, rows)]
                if not students:
                    break
        if not any_usable:
            raise ValueError("The data has no usable row: each has a missing value or a weight of 0.")
        students = [student for student in students if not student.end_pass()]
    return Encoders.learn(sides, surveys)


def check_rowwise(encoders: Encoders, batch: object) -> None:
    """Refuse a caller's function that gives a row another value among other rows, as a z-score does."""
    table = Table.of(batch)
    for side in encoders.sides.values():
        for label, expression in side.expressions.items():
            expression.rowwise = expression.is_rowwise(table, expression.evaluate(table))
            if not expression.rowwise:
                raise ValueError(
                    f"The term {label!r} needs all rows at once, so it cannot be computed for a dataset. "
                    "Use center() or scale(), or store its values as a column."
                )


class _Student:
    """Learns one expression: a transform per pass, innermost first, and then its levels."""

    def __init__(self, expression: Expression, survey: Survey) -> None:
        self.expression, self.survey = expression, survey
        self.sample = Sample()
        self.waiting: str | None = None  # the transform that this pass is for
        self.example: tuple[Table, Mask] | None = None

    def read(self, table: Table, rows: Mask) -> bool:
        """Take in a batch, and say whether the rest can be skipped."""

        def gather(key: str, values: Floats, learn: Callable[[Sample], Learnt]) -> Learnt:
            self.sample += Sample.of(values[rows])
            if self.waiting is None:
                # A first try refuses at once what cannot stream, and finds what has nothing to learn.
                with suppress(ValueError):  # one batch may be too few rows
                    if not learn(self.sample):
                        self.sample = Sample()
                        return {}
            self.waiting, self.example = key, (table, rows)
            raise Pending

        with suppress(Pending):
            self.survey.add(self.expression.evaluate(table, gather), rows)
        return self.survey.numeric is not None

    def end_pass(self) -> bool:
        """Settle the transform that this pass was for, and say whether all is learnt."""
        if self.example is None:
            return True
        (table, rows), waiting, sample = self.example, self.waiting, self.sample
        self.sample, self.waiting, self.example = Sample(), None, None

        def settle(key: str, values: Floats, learn: Callable[[Sample], Learnt]) -> Learnt:
            if key != waiting:
                raise Pending
            return learn(sample)

        with suppress(Pending):
            self.survey.add(self.expression.evaluate(table, settle), rows)
        return self.survey.numeric is not None
