"""Fits of arrays: `fit_arrays` and `screen`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Unpack

from numpy.typing import ArrayLike

from jaxlm.designs import Augmented, Dense
from jaxlm.fitting import estimate
from jaxlm.inputs.arrays import as_matrix, as_rows
from jaxlm.inputs.regression import Inputs, Predictor, per_row, read_regression
from jaxlm.options import Options, RegressionOptions, read_options, with_options_help
from jaxlm.results import Fit, Origin
from jaxlm.runtime import precise
from jaxlm.tables import column_labels


@with_options_help
def fit_arrays(
    X: ArrayLike,
    y: ArrayLike,
    *,
    names: Sequence[str] | None = None,
    designs: Mapping[str, ArrayLike] | None = None,
    **options: Unpack[RegressionOptions],
) -> Fit:
    """Fit a regression to arrays. Leading axes broadcast, and each of their entries is a problem.

    Args:
        X: The design, `(..., rows, p)`. No intercept is added.
        y: The response, `(..., rows)`. A NaN here or in `X` leaves its row out.
        names: The p names of the columns. The default is a table's own, or x0, x1 and so on.
        designs: A matrix `(..., rows, columns)` for each further parameter that varies by row, as in
            {"sigma": Z}.
    """
    with precise():
        chosen = read_options("fit_arrays", options, designs)
        return _fit("fit_arrays", _predictor(X, "X", names), y, designs, chosen)


@with_options_help
def screen(
    X: ArrayLike,
    y: ArrayLike,
    candidates: ArrayLike,
    *,
    names: Sequence[str] | None = None,
    designs: Mapping[str, ArrayLike] | None = None,
    **options: Unpack[RegressionOptions],
) -> Fit:
    """Fit `y` on the controls plus each candidate in turn. The candidate's coefficient comes last.

    Args:
        X: The controls that all fits share, `(rows, p)`. No intercept is added.
        y: The response, `(..., rows)`.
        candidates: The further columns, `(m, rows)`. A NaN in one leaves that row out of its fit alone.
        names: The names of the p controls, which that of the candidate may follow.
        designs: A matrix `(..., rows, columns)` for each further parameter that varies by row, as in
            {"sigma": Z}.
    """
    with precise():
        chosen, controls = read_options("screen", options, designs), as_matrix(X, "X")
        if controls.ndim > 2:
            raise ValueError(f"screen takes one matrix of controls, not the shape {controls.shape}.")
        rows, count = controls.shape
        if names is None or len(names) != count + 1:
            names = [*column_names(X, count, names), "candidate"]
        last = as_rows(candidates, "candidates", rows)
        first = Predictor(Augmented(Dense(controls), last), names, "X or candidates", last.shape[:-1])
        return _fit("screen", first, y, designs, chosen)


def _fit(
    entry: str, first: Predictor, y: ArrayLike, designs: Mapping[str, ArrayLike] | None, options: Options
) -> Fit:
    rows = first.design.arrays()[0].shape[-2]
    further = {name: _predictor(Z, f"designs[{name!r}]", rows=rows) for name, Z in (designs or {}).items()}
    inputs = Inputs(as_rows(y, "y", rows), {"": first, **further}, per_row(options.numbers, rows))
    problem = read_regression(inputs, options)
    return Fit._of(problem, estimate(problem.task), Origin(entry))


def _predictor(
    given: ArrayLike, label: str, names: Sequence[str] | None = None, rows: int | None = None
) -> Predictor:
    matrix = as_matrix(given, label, rows)
    return Predictor(Dense(matrix), column_names(given, matrix.shape[-1], names), label, matrix.shape[:-2])


def column_names(given: ArrayLike, count: int, names: Sequence[str] | None) -> list[str]:
    """Return the `count` names of a matrix's columns: as given, a table's own, or x0, x1 and so on."""
    if names is None:
        own = column_labels(given)
        return own if own and all(isinstance(name, str) for name in own) else [f"x{j}" for j in range(count)]
    if isinstance(names, str) or len(names) != count:
        raise ValueError(f"names must list the {count} columns of X, but it is {names!r}.")
    return [str(name) for name in names]
