"""Fits of tables: `fit`."""

from __future__ import annotations

import inspect
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from numpy.typing import ArrayLike

from jaxlm.fitting import estimate
from jaxlm.inputs.datasets import read_dataset
from jaxlm.inputs.files import is_dataset, is_in_memory
from jaxlm.inputs.frames import inputs_of
from jaxlm.inputs.regression import read_regression
from jaxlm.options import RegressionOptions, read_options, with_options_help
from jaxlm.results import Fit, Origin
from jaxlm.runtime import precise
from jaxlm.tables import Frame, read_frame


@with_options_help
def fit(
    formula: str,
    table: Any,
    *,
    by: str | Sequence[str] | None = None,
    formulas: Mapping[str, str] | None = None,
    responses: ArrayLike | Mapping[str, ArrayLike] | None = None,
    **options: Unpack[RegressionOptions],
) -> Fit:
    """Fit a formula to a table: one model, or one for each group or response.

    Args:
        formula: R's notation, as in "y ~ x + log(z)". With "y1 + y2 ~ x", each response is a problem.
        table: A pandas, Polars or Arrow table, a dict of columns, or a `pyarrow.dataset` to stream.
            Any option with a value for each row may be the name of one of its columns.
        by: The column or columns whose groups are each fitted by themselves.
        formulas: A right-hand side for each further parameter that varies by row, as in {"sigma": "~ x"}.
        responses: For a formula "~ x", an array `(..., rows)` or a table with a column for each problem.
    """
    caller = inspect.currentframe().f_back  # type: ignore[union-attr]
    context = ChainMap(caller.f_locals, caller.f_globals) if caller else {}
    with precise():
        chosen = read_options("fit", options, formulas)
        if is_dataset(table) and is_in_memory(table):  # it may be the caller's arrays, which could change
            table = table.to_table()
        if is_dataset(table):
            refused = {"by": by is not None, "responses": responses is not None}
            problem, frame = read_dataset(formula, formulas, table, chosen, context, **refused)
            return Fit._of(problem, estimate(problem.task), _origin(frame))
        frame = read_frame(
            formula,
            table,
            formulas=formulas,
            by=by,
            responses=responses,
            numbers=chosen.numbers,
            labels=chosen.labels,
            context=context,
            on_invalid=chosen.on_invalid,
        )
        problem = read_regression(inputs_of(frame, responses, chosen), chosen)
        return Fit._of(problem, estimate(problem.task), _origin(frame))


def _origin(frame: Frame) -> Origin:
    return Origin("fit", frame.encoders, frame.response, frame.response_names, frame.groups, frame.kind)
