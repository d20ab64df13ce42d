"""Fits of arrays: `fit_arrays` and `screen`."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxlm.designs import Augmented, Dense
from jaxlm.execution import precise
from jaxlm.inputs.arrays import as_matrix, as_rows
from jaxlm.inputs.regression import Inputs, Predictor, per_row, solve_regression
from jaxlm.options import Options, read_options
from jaxlm.results import Fit, Origin


def fit_arrays(
    X: Any,
    y: Any,
    *,
    names: Sequence[str] | None = None,
    designs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Fit:
    """Fit `y` of shape (..., n) on `X` of shape (..., n, p). No intercept is added.

    Leading axes broadcast, as do those of per-row options, and each entry is a problem of its own.
    `names` are those of the columns. `designs` maps further parameters to their matrices.
    """
    with precise():
        chosen = read_options("fit_arrays", options, predictors=designs or ())
        return _fit("fit_arrays", _predictor(X, "X", names), y, designs, chosen)


def screen(
    X: Any,
    y: Any,
    candidates: Any,
    *,
    names: Sequence[str] | None = None,
    designs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Fit:
    """Fit `y` on the controls `X` of shape (n, p) plus each row of `candidates` (m, n) in turn.

    The candidate's coefficient comes last. A NaN in a candidate leaves that row out of its fit alone.
    """
    with precise():
        chosen = read_options("screen", options, predictors=designs or ())
        controls = as_matrix(X, "X")
        if controls.ndim > 2:
            raise ValueError(f"screen takes one matrix of controls, not the shape {controls.shape}.")
        rows, count = controls.shape
        if names is None or len(names) != count + 1:
            names = [*column_names(X, count, names), "candidate"]
        candidates = as_rows(candidates, "candidates", rows)
        first = Predictor(
            Augmented(Dense(controls), candidates), names, "X or candidates", candidates.shape[:-1]
        )
        return _fit("screen", first, y, designs, chosen)


def _fit(entry: str, first: Predictor, y: Any, designs: Mapping[str, Any] | None, options: Options) -> Fit:
    rows = first.design.arrays()[0].shape[-2]
    further = {name: _predictor(Z, f"designs[{name!r}]", rows=rows) for name, Z in (designs or {}).items()}
    inputs = Inputs(as_rows(y, "y", rows), {"": first, **further}, per_row(options.numbers, rows))
    return Fit(*solve_regression(inputs, options), Origin(entry))


def _predictor(
    given: Any, label: str, names: Sequence[str] | None = None, rows: int | None = None
) -> Predictor:
    matrix = as_matrix(given, label, rows)
    return Predictor(Dense(matrix), column_names(given, matrix.shape[-1], names), label, matrix.shape[:-2])


def column_names(given: Any, count: int, names: Sequence[str] | None) -> list[str]:
    if names is None:
        own = list(getattr(given, "column_names", getattr(given, "columns", ())))
        return own if own and all(isinstance(name, str) for name in own) else [f"x{j}" for j in range(count)]
    if isinstance(names, str) or len(names) != count:
        raise ValueError(f"names must list the {count} columns of X, but it is {names!r}.")
    return [str(name) for name in names]
