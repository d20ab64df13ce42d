"""The steps that fits of files and of row-sharded arrays share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from jaxlm.execution import Task
from jaxlm.execution.streams import Stream, refusal
from jaxlm.inference import Solution
from jaxlm.inference.context import Context
from jaxlm.inputs.checks import checked
from jaxlm.inputs.constraints import constraints
from jaxlm.inputs.regression import Inputs, assemble, labels_for, precision_of, require_expected
from jaxlm.inputs.solving import rules_for, solved
from jaxlm.objectives import Regression
from jaxlm.options import Options


def refuse_options(options: Options, source: str, **others: bool) -> None:
    """`others` are arguments of the entry point, and whether they were given."""
    asked = {
        **{f"{name}=": given for name, given in others.items()},
        f'cov="{options.cov}"': options.cov in ("HAC", "jackknife"),
        "error_cov": options.error_cov is not None,
        "firth=True": options.firth,
        'An optimizer other than "newton"': options.optimizer != "newton",
        'on_invalid="status"': options.on_invalid != "raise",
    }
    for what, given in asked.items():
        if given:
            raise refusal(what, source)


@contextmanager
def located(place: str) -> Iterator[None]:
    """Adds to an error the part of the data that its row numbers refer to."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In {place}: {error}") from error


def checked_model(inputs: Inputs, options: Options, source: str) -> tuple[Regression, list[str]]:
    """The objective of some rows, and the coefficients' names."""
    model, names, shape = assemble(inputs, options)
    if shape:
        raise refusal("A batch (several responses, or options that differ by problem)", source)
    labels = partial(labels_for, inputs, shape, names)
    return checked(model, 1, None, options.family, labels, inputs.own_designs)[0], names


def solve_stream(stream: Stream, names: Sequence[str], options: Options, intercept: np.ndarray) -> Solution:
    model = stream.objective
    require_expected(options, model)
    task = Task(
        stream,
        *constraints(options, names, dict(list(options.family.links.items())[1:]), ()),
        rules_for(options, linear=True),
        precision=precision_of(model),
    )
    ways = ((0,), (1,), (0, 1))[: (0, 1, 3)[len(options.ways)]]
    solution = solved(task, names, options, Context(ways, intercept=intercept))
    if ways and solution.test_df[0] == 0:
        raise ValueError("cluster has only one label, but needs at least two.")
    return solution
