"""From a formula and a `pyarrow.dataset` to the problem of a stream."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from jaxlm.fitting.task import Task
from jaxlm.inputs.checks import checked
from jaxlm.inputs.constraints import constraints
from jaxlm.inputs.files import Files
from jaxlm.inputs.frames import inputs_of
from jaxlm.inputs.problem import Context, Problem, rules_for
from jaxlm.inputs.regression import Inputs, assemble, precision_of, require_expected, wording_for
from jaxlm.objectives import Regression
from jaxlm.options import Options
from jaxlm.runtime.devices import Devices, devices_of
from jaxlm.runtime.progress import Progress, tracked
from jaxlm.runtime.streams import Block, Stream, refusal
from jaxlm.tables import Encoders, Frame, Table, check_rowwise, learn_encoders, needed_columns, read_frame


@dataclass
class _Batches:
    """A `Source` of the blocks that a formula makes of files."""

    files: Files
    formula: str
    encoders: Encoders
    options: Options
    devices: Devices
    length: int
    spotless: dict[int, frozenset[str]] = field(default_factory=dict)  # by batch, so that it is checked once

    def blocks(self) -> Iterator[Callable[[], Block]]:
        for number, (batch, place) in enumerate(self.files.batches()):
            yield partial(self._block, number, batch, place)

    def read(self, batch: Any) -> tuple[Frame, Inputs]:
        numbers, labels = self.options.numbers, self.options.labels
        frame = read_frame(self.formula, batch, numbers=numbers, labels=labels, encoders=self.encoders)
        return frame, inputs_of(frame, None, self.options, self.length)

    def _block(self, number: int, batch: Any, place: str) -> Block:
        with _located(place):
            table = Table(batch, self.spotless.get(number, ()))
            frame, inputs = self.read(table)
            model = _checked_model(inputs, self.options)[0]
        self.spotless[number] = table.spotless
        clusters = tuple((frame.labels[way], keys) for way, keys in frame.label_keys.items())
        return Block(model, self.devices, clusters)


def read_dataset(
    formula: str,
    formulas: Mapping[str, str] | None,
    dataset: Any,
    options: Options,
    context: Mapping[str, Any],
    **refused: bool,
) -> tuple[Problem, Frame]:
    """Return the problem, and the frame of one batch, which holds what the formulas have learnt."""
    _refuse_options(options, **refused)
    for what, given in (options.numbers | options.labels).items():
        if not isinstance(given, str) and (np.ndim(given) or what in options.labels):
            raise ValueError(f"For a dataset, {what} must be the name of a column, not an array.")
    named = options.numbers, options.labels
    files = Files(dataset, needed_columns(formula, formulas, dataset.schema.names, *named, context))

    def tables() -> Any:
        return tracked((batch for batch, _ in files.batches()), files.length, "rows", len)

    with Progress(options.progress):
        encoders = learn_encoders(formula, formulas, tables, *named, context)
        variables = {name for side in encoders.sides.values() for name in side.variables}
        if arrays := variables - set(dataset.schema.names):
            raise ValueError(f"For a dataset, {min(arrays)!r} must be a column, not an array.")
        source = _Batches(files, formula, encoders, options, devices_of(options.mesh), files.length)
        batch, place = next(files.batches())
        check_rowwise(encoders, batch)
        with _located(place):
            frame, inputs = source.read(batch)
            names = _checked_model(inputs, options)[1]
        assert inputs.intercept is not None
        stream = Stream.of(source, options.progress)
        return _problem(stream, names, options, inputs.intercept), frame


def _refuse_options(options: Options, **others: bool) -> None:
    """Refuse what a stream cannot do. `others` tells which of the entry point's arguments were given."""
    asked = {
        **{f"{name}=": given for name, given in others.items()},
        f'cov="{options.cov}"': options.cov in ("HAC", "jackknife"),
        "error_cov": options.error_cov is not None,
        "firth=True": options.firth,
        "restarts": bool(options.restarts),
        'An optimizer other than "newton"': options.optimizer != "newton",
        'on_invalid="status"': options.on_invalid != "raise",
    }
    for what, given in asked.items():
        if given:
            raise refusal(what)


@contextmanager
def _located(place: str) -> Iterator[None]:
    """Add to an error the part of the data that its row numbers refer to."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In {place}: {error}") from error


def _checked_model(inputs: Inputs, options: Options) -> tuple[Regression, list[str]]:
    """Return the objective of some rows, and the coefficients' names."""
    model, names, shape = assemble(inputs, options)
    if shape:
        raise refusal("A batch (several responses, or options that differ by problem)")
    wording = partial(wording_for, inputs, shape, names)
    return checked(model, 1, None, options.family, wording, inputs.own_designs)[0], names


def _problem(stream: Stream, names: Sequence[str], options: Options, intercept: np.ndarray) -> Problem:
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
