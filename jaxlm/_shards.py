"""Fits of arrays that arrive sharded, in one process or several. Each shard is worked on where it lies."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlm.fitting import Estimates, estimate
from jaxlm.fitting.estimates import Collector
from jaxlm.inference import Solution
from jaxlm.inputs.arrays import Shape
from jaxlm.inputs.problem import Problem
from jaxlm.inputs.regression import Inputs, read_regression
from jaxlm.inputs.streams import checked_model, located, read_stream, refuse_options
from jaxlm.numerics.arrays import Array
from jaxlm.numerics.batches import take
from jaxlm.objectives import Regression
from jaxlm.options import Options
from jaxlm.results import Fit, Origin
from jaxlm.results.trouble import warn_of
from jaxlm.runtime import devices, precise
from jaxlm.runtime.devices import from_all
from jaxlm.runtime.progress import Progress, tracked
from jaxlm.runtime.streams import Block, Stream
from jaxlm.tables.readers import read_column

# Gives the part of an input to work on, from the input and its number of axes in one problem.
Cut = Callable[[Any, int], Any]
Read = Callable[[Cut, Options], Inputs]
NAME = "arrays that are sharded by rows"


def fit_sharded(read: Read, arrays: Sequence[tuple[Any, int]], options: Options, origin: Origin) -> Fit:
    """Fit the entry point's `arrays`, each paired with its number of axes in one problem."""
    sharded = [(array, axes) for array, axes in arrays if devices.is_spread(array)]
    lead, axes = min(sharded, key=lambda pair: pair[0].sharding.shard_shape(pair[0].shape)[0] / len(pair[0]))
    depth = max(np.ndim(array) - axes for array, axes in arrays)
    if not any(devices.split_axes(array) for array, _ in sharded):  # every process has it all
        whole = partial(_cut, span=slice(None), device=lead.addressable_shards[0].device, size=0, depth=-1)
        options = _options(options, whole)
        problem = read_regression(read(whole, options), options)
        return Fit._of(problem, estimate(problem.task), origin)
    if devices.split_axes(lead) != [0] or lead.ndim - axes != depth:
        raise ValueError(
            "Shard the inputs of one fit along their rows, and those of a batch along their first axis alone."
        )

    def parts() -> Iterator[_Part]:
        if not (spans := devices.spans(lead, 0)):
            raise ValueError("A process holds only copies of other shards. Shard over all the mesh's axes.")
        for span, device in spans:
            cut = partial(_cut, span=span, device=device, size=len(lead), depth=depth)
            yield _Part(partial(read, cut), replace(_options(options, cut), mesh=None), span, device)

    with Progress(options.progress):
        if depth:
            return Fit(*_by_problems(parts, len(lead), not lead.is_fully_addressable, options), origin)
        problem = _by_rows(parts, len(lead), not lead.is_fully_addressable, options)
        fit = Fit._of(problem, estimate(problem.task), origin)
        fit._solution.snapshot()  # all processes are here now, but later one alone may print the fit
        return fit


@dataclass(frozen=True)
class _Part:
    read: Callable[[Options], Inputs]
    options: Options
    span: slice
    device: jax.Device


def _cut(array: Any, axes: int, span: slice, device: jax.Device, size: int, depth: int) -> Any:
    """Return the `span` of the first axis, if the input has that axis. A batch has `depth` axes."""
    shape = np.shape(array)
    has_axis = bool(shape) and len(shape) - axes == depth and shape[0] > 1
    if has_axis and shape[0] != size:
        raise ValueError(f"An input has the shape {shape}, but the sharded axis has the length {size}.")
    if isinstance(array, jax.Array):
        return devices.local_part(array, 0 if has_axis else None, span, device)
    return getattr(array, "iloc", array)[span] if has_axis else array


def _options(options: Options, cut: Cut) -> Options:
    def each(values: Any, axes: int) -> dict[str, Any]:
        return {name: cut(value, axes) for name, value in values.items()}

    rows = {name: getattr(options, name) for name in ("weights", "freq_weights", "offset", "trials", "time")}
    return replace(
        options,
        **each(rows, 1),
        columns=each(options.columns, 1),
        cluster=[cut(way, 1) for way in options.ways] or None,
        error_cov=cut(options.error_cov, 2),
        fixed=each(options.fixed, 0),
        start=each(options.start, 0),
        bounds={name: tuple(cut(end, 0) for end in ends) for name, ends in options.bounds.items()},
    )


def _by_problems(
    parts: Callable[[], Iterator[_Part]], size: int, distributed: bool, options: Options
) -> tuple[Solution, Shape]:
    """Fit each shard as a batch of its own, and join the results, which hold no rows."""

    def fit(part: _Part) -> tuple[int, Shape, Solution, dict[str, np.ndarray]]:
        place = f"the shard whose problem 0 is problem {part.span.start:,} of the batch"
        with precise(), jax.default_device(part.device), located(place):
            problem = read_regression(part.read(part.options), part.options)
            solution = Solution.of(problem, estimate(problem.task))
            bare = Solution(solution.names, None, solution.estimates, None, solution.slices, None)  # type: ignore[arg-type]
            kept = {name: a for name, a in solution.snapshot().items() if not name.startswith("estimates.")}
            return part.span.start, problem.shape, bare, kept

    def own() -> list[Any]:
        work = list(parts())
        pool = ThreadPoolExecutor(len(work))
        try:
            return list(tracked(pool.map(fit, work), len(work), "shards"))
        finally:
            pool.shutdown(wait=False)  # or Ctrl-C would wait for the shards

    fitted = sorted((one for some in from_all(own, distributed) for one in some), key=lambda one: one[0])
    _, shapes, solutions, kept = zip(*fitted, strict=True)
    each, first = solutions[0].size, solutions[0]
    arrays = {name: _stacked([one[name] for one in kept], each) for name in kept[0]}
    estimates = _joined([solution.estimates for solution in solutions], each)
    arrays |= {f"estimates.{name}": array for name, array in estimates._asdict().items()}
    solution = Solution.restore(arrays, first.names, options, first.slices)
    warn_of(solution)
    return solution, (size, *shapes[0][1:])


def _stacked(parts: Sequence[np.ndarray], each: int) -> np.ndarray:
    """Join the shards' arrays `(each or 1, ...)`. A shard that lost fewer directions is given zeros."""
    whole = np.zeros((len(parts), each, *max(part.shape[1:] for part in parts)), np.result_type(*parts))
    for own, part in zip(whole, parts, strict=True):
        own[:, *map(slice, part.shape[1:])] = part
    return whole.reshape(len(parts) * each, *whole.shape[2:])


def _joined(parts: Sequence[Estimates], each: int) -> Estimates:
    collector = Collector(take(parts[0], [0]), each * len(parts))
    for i, part in enumerate(parts):
        collector.replace(np.arange(i * each, (i + 1) * each), part)
    return collector.estimates()


@dataclass
class _Shards:
    """A `Source` of the shards."""

    held: list[Block]  # one for each shard
    length: int
    distributed: bool
    name: str = NAME
    in_files: bool = False

    def blocks(self) -> Iterator[Callable[[], Block]]:
        return (lambda shard=shard: shard for shard in self.held)  # type: ignore[misc]


def _by_rows(
    parts: Callable[[], Iterator[_Part]], length: int, distributed: bool, options: Options
) -> Problem:
    refuse_options(options, NAME)
    source = _Shards([], length, distributed)

    def hold(part: _Part) -> list[str]:
        with located(f"the shard whose row 0 is row {part.span.start:,} of the data"):
            inputs = part.read(part.options)
            ways = [read_column(way, "cluster").labels() for way in part.options.ways]
            if ways:
                inputs = inputs._replace(usable=~np.any([way.missing for way in ways], axis=0))
            model, names = checked_model(inputs, part.options, NAME)
        source.held.append(Block(model, part.device, tuple((way.codes, way.levels) for way in ways)))
        return names

    names = from_all(lambda: [hold(part) for part in parts()], distributed)[0][0]
    stream = Stream.of(source, options.progress)
    first = stream.objective.linear_designs[0].matrix(stream.objective.length)[:, 0]
    return read_stream(stream, names, options, (stream.sum(_differing, first) == 0) & (first != 0))


def _differing(model: Regression, row: Array) -> Array:
    """Return for each column of the first design how many rows differ from `row`."""
    differs = model.linear_designs[0].matrix(model.length) != row[:, None]
    return (differs & model.rows.usable[..., None]).sum(axis=1)
