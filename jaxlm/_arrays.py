"""Fits of arrays: `fit_arrays` and `screen`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

from numpy.typing import ArrayLike

from jaxlm._shards import Cut, fit_sharded
from jaxlm.designs import Augmented, Dense
from jaxlm.fitting import estimate
from jaxlm.inputs.arrays import as_matrix, as_rows
from jaxlm.inputs.regression import Inputs, Predictor, per_row, read_regression
from jaxlm.options import Options, RegressionOptions, read_options, with_options_help
from jaxlm.results import Fit, Origin
from jaxlm.runtime import precise
from jaxlm.runtime.devices import is_spread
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
        return _fit("fit_arrays", lambda cut: _predictor(cut(X, 2), "X", names), [(X, 2)], y, designs, chosen)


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

    def first(cut: Cut) -> Predictor:
        controls = as_matrix(cut(X, 2), "X")
        if controls.ndim > 2:
            raise ValueError(f"screen takes one matrix of controls, not the shape {controls.shape}.")
        rows, count = controls.shape
        called = names
        if called is None or len(called) != count + 1:
            called = [*column_names(X, count, names), "candidate"]
        last = as_rows(cut(candidates, 1), "candidates", rows)
        return Predictor(Augmented(Dense(controls), last), called, "X or candidates", last.shape[:-1])

    with precise():
        chosen = read_options("screen", options, designs)
        return _fit("screen", first, [(X, 2), (candidates, 1)], y, designs, chosen)


def _fit(
    entry: str,
    first: Callable[[Cut], Predictor],
    arrays: list[tuple[Any, int]],
    y: ArrayLike,
    designs: Mapping[str, ArrayLike] | None,
    options: Options,
) -> Fit:
    """Fit arrays. `first` makes the first predictor of `arrays`, or of one shard of them."""
    matrices = designs or {}

    def read(cut: Cut, options: Options) -> Inputs:
        main = first(cut)
        rows = main.design.arrays()[0].shape[-2]
        further = {
            name: _predictor(cut(Z, 2), f"designs[{name!r}]", rows=rows) for name, Z in matrices.items()
        }
        return Inputs(as_rows(cut(y, 1), "y", rows), {"": main, **further}, per_row(options.numbers, rows))

    given = [*arrays, (y, 1), *((Z, 2) for Z in matrices.values())]
    given += [(array, 1) for array in (options.numbers | options.labels).values()]
    if any(is_spread(array) for array, _ in given):
        return fit_sharded(read, given, options, Origin(entry))
    problem = read_regression(read(lambda array, _: array, options), options)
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
