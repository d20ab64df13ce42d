"""What a summary says of a user's function: derivatives that are differences, and rows without a value."""

from collections.abc import Iterator

import numpy as np

from jaxlm.fitting import Status
from jaxlm.inference import Solution
from jaxlm.results.report import listed


def function_notes(solution: Solution) -> Iterator[str]:
    """Yield the remarks on a solution of any number of problems."""
    yield from _differences(solution)
    yield from undefined_rows(solution)


def _differences(solution: Solution) -> Iterator[str]:
    orders, errors = solution.estimates.differenced, solution.estimates.difference_error
    if orders is None or not (orders > 0).any():
        return
    which = "First and second" if (orders == 1).any() else "Second"
    text = f"{which} derivatives are finite differences, since the function has no exact ones."
    if (errors := errors[np.isfinite(errors)]).size:
        amount = f"{'up to' if solution.size > 1 else 'about'} {max(errors.max(), 1e-16):.0e}"
        text += f" Their measured error is {amount} of a standard error."
    yield text


def undefined_rows(solution: Solution) -> Iterator[str]:
    """Yield a remark that names the rows that kept the first such problem from starting."""
    estimates = solution.estimates
    stranded = np.flatnonzero((estimates.status == Status.NOT_CONVERGED) & ~np.isfinite(estimates.value))
    if not stranded.size or not np.isfinite(estimates.point[stranded[0]]).all():
        return
    try:
        data = solution.data.select(stranded[:1])
        (values,) = data.rows(type(data.model).loglik_rows)
    except ValueError:  # the fit was saved without its rows, or is one of a dataset
        return
    rows = np.arange(len(values))
    if groups := data.batch.groups:
        places, real = groups.rows(np.zeros(1, int), int(groups.sizes[0]))
        rows = np.sort(places[real])
    if len(rows) < 2 or not (bad := rows[~np.isfinite(values[rows])]).size:
        return
    what = "NaN" if np.isnan(values[bad]).all() else "not finite"
    problem = f" of problem {stranded[0]}" * (solution.size > 1)
    if len(bad) == len(rows):
        yield f"At the start, the log-likelihood is {what} in every row{problem}."
    else:
        yield (
            f"At the start, the log-likelihood is {what} in row{'s' * (len(bad) > 1)} "
            f"{listed(map(str, bad))}{problem}. Check the data there, or give a start= that allows it."
        )
