"""Fits of tables: `fit`."""

import inspect
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

from jaxlm.fitting import estimate
from jaxlm.inputs.datasets import read_dataset
from jaxlm.inputs.files import is_dataset, is_in_memory
from jaxlm.inputs.frames import inputs_of
from jaxlm.inputs.regression import read_regression
from jaxlm.options import read_options
from jaxlm.results import Fit, Origin
from jaxlm.runtime import precise
from jaxlm.tables import Frame, read_frame


def fit(
    formula: str,
    table: Any,
    *,
    by: str | Sequence[str] | None = None,
    formulas: Mapping[str, str] | None = None,
    responses: Any = None,
    **options: Any,
) -> Fit:
    """Fit a formula to a pandas, Polars or Arrow table, a dict of columns or a `pyarrow.dataset`.

    `by` gives one fit for each group. "y1 + y2 ~ x", or "~ x" with `responses`, gives one for each
    response. `formulas` gives further parameters predictors of their own, as in {"sigma": "~ x"}.
    Per-row options are columns' names or arrays.
    """
    caller = inspect.currentframe().f_back  # type: ignore[union-attr]
    context = ChainMap(caller.f_locals, caller.f_globals) if caller else {}
    with precise():
        chosen = read_options("fit", options, predictors=formulas)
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
