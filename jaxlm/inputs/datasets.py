"""From a formula and a `pyarrow.dataset` to the problem of a stream."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from jaxlm.inputs.files import Files
from jaxlm.inputs.frames import inputs_of
from jaxlm.inputs.problem import Problem
from jaxlm.inputs.regression import Inputs
from jaxlm.inputs.streams import checked_model, located, read_stream, refuse_options
from jaxlm.options import Options
from jaxlm.runtime.devices import devices_of
from jaxlm.runtime.progress import Progress, tracked
from jaxlm.runtime.streams import Block, Stream
from jaxlm.tables import Encoders, Frame, Table, check_rowwise, learn_encoders, needed_columns, read_frame

NAME = "a dataset"


@dataclass
class _Batches:
    """A `Source` of the blocks that a formula makes of files."""

    files: Files
    formula: str
    encoders: Encoders
    options: Options
    devices: tuple[Any, ...]
    length: int
    name: str = NAME
    distributed: bool = False
    in_files: bool = True
    spotless: dict[int, frozenset[str]] = field(default_factory=dict)  # by batch, so that it is checked once

    def blocks(self) -> Iterator[Callable[[], Block]]:
        for number, (batch, place) in enumerate(self.files.batches()):
            yield partial(self._block, number, batch, place)

    def read(self, batch: Any) -> tuple[Frame, Inputs]:
        numbers, labels = self.options.numbers, self.options.labels
        frame = read_frame(self.formula, batch, numbers=numbers, labels=labels, encoders=self.encoders)
        return frame, inputs_of(frame, None, self.options, self.length)

    def _block(self, number: int, batch: Any, place: str) -> Block:
        with located(place):
            table = Table(batch, self.spotless.get(number, ()))
            frame, inputs = self.read(table)
            model = checked_model(inputs, self.options, NAME)[0]
        self.spotless[number] = table.spotless
        clusters = tuple((frame.labels[way], keys) for way, keys in frame.label_keys.items())
        return Block(model, self.devices[number % len(self.devices)], clusters)


def read_dataset(
    formula: str,
    formulas: Mapping[str, str] | None,
    dataset: Any,
    options: Options,
    context: Mapping[str, Any],
    **refused: bool,
) -> tuple[Problem, Frame]:
    """Return the problem, and the frame of one batch, which holds what the formulas have learnt."""
    refuse_options(options, NAME, **refused)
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
        devices = devices_of(options.mesh) or (None,)
        source = _Batches(files, formula, encoders, options, devices, files.length)
        batch, place = next(files.batches())
        check_rowwise(encoders, batch)
        with located(place):
            frame, inputs = source.read(batch)
            names = checked_model(inputs, options, NAME)[1]
        assert inputs.intercept is not None
        stream = Stream.of(source, options.progress)
        return read_stream(stream, names, options, inputs.intercept), frame
