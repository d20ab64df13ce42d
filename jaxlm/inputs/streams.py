"""The steps that fits of files and of row-sharded arrays share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from jaxlm.fitting.task import Task
from jaxlm.inputs.checks import checked
from jaxlm.inputs.constraints import constraints
from jaxlm.inputs.problem import Context, Problem, rules_for
from jaxlm.inputs.regression import Inputs, assemble, precision_of, require_expected, wording_for
from jaxlm.objectives import Regression
from jaxlm.options import Options
from jaxlm.runtime.streams import Stream, refusal


def refuse_options(options: Options, source: str, **others: bool) -> None:
    """Refuse what a stream cannot do. `others` tells which of the entry point's arguments were given."""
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
    """Add to an error the part of the data that its row numbers refer to."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In {place}: {error}") from error


def checked_model(inputs: Inputs, options: Options, source: str) -> tuple[Regression, list[str]]:
    """Return the objective of some rows, and the coefficients' names."""
    model, names, shape = assemble(inputs, options)
    if shape:
        raise refusal("A batch (several responses, or options that differ by problem)", source)
    wording = partial(wording_for, inputs, shape, names)
    return checked(model, 1, None, options.family, wording, inputs.own_designs)[0], names


def read_stream(stream: Stream, names: Sequence[str], options: Options, intercept: np.ndarray) -> Problem:
    """Return the problem of a stream. `intercept` `(1, columns)` marks the constant columns."""
    model = stream.objective
    require_expected(options, model)
    task = Task(
        stream,
        *constraints(options, names, dict(list(options.family.links.items())[1:]), ()),
        rules_for(options, linear=True),
        precision=precision_of(model),
        progress=options.progress,
    )
    ways = ((0,), (1,), (0, 1))[: (0, 1, 3)[len(options.ways)]]
    return Problem(task, tuple(names), options, Context(ways, intercept=intercept))
