"""Fits of arrays that arrive sharded, in one process or several. Each shard is worked on where it lies."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any

import jax
import numpy as np

from jaxlm.execution import Estimates, chunks, meshes, precise
from jaxlm.execution.arrays import take
from jaxlm.execution.estimates import Collector
from jaxlm.execution.processes import from_all
from jaxlm.execution.progress import Progress, tracked
from jaxlm.execution.streams import Block, Stream
from jaxlm.inference import Solution
from jaxlm.inputs.arrays import Shape
from jaxlm.inputs.regression import Inputs, solve_regression, task_of
from jaxlm.inputs.solving import warn_of
from jaxlm.inputs.streams import checked_model, located, refuse_options, solve_stream
from jaxlm.options import Options
from jaxlm.tables.readers import read_column

# Gives the part of an input to work on, from the input and its number of axes in one problem.
Cut = Callable[[Any, int], Any]
Read = Callable[[Cut, Options], Inputs]
NAME = "arrays that are sharded by rows"


def solve_arrays(read: Read, given: Sequence[tuple[Any, int]], options: Options) -> tuple[Solution, Shape]:
    """`given` are the entry point's arrays, as a `Cut` takes them, and `read` makes the inputs of them."""
    arrays = [*given, *((array, 1) for array in (options.numbers | options.labels).values())]
    spread = [(array, axes) for array, axes in arrays if meshes.is_spread(array)]
    if not spread:
        return solve_regression(read(lambda array, _: array, options), options)
    lead, axes = min(spread, key=lambda pair: pair[0].sharding.shard_shape(pair[0].shape)[0] / len(pair[0]))
    depth = max(np.ndim(array) - axes for array, axes in arrays)
    if not any(meshes.split_axes(array) for array, _ in spread):  # every process has it all
        whole = partial(_cut, span=slice(None), device=lead.addressable_shards[0].device, size=0, depth=-1)
        options = _options(options, whole)
        return solve_regression(read(whole, options), options)
    if meshes.split_axes(lead) != [0] or lead.ndim - axes != depth:
        raise ValueError(
            "Shard the inputs of one fit along their rows, and those of a batch along their first axis alone."
        )

    def parts() -> Iterator[_Part]:
        if not (spans := meshes.spans(lead, 0)):
            raise ValueError("A process holds only copies of other shards. Shard over all the mesh's axes.")
        for span, device in spans:
            cut = partial(_cut, span=span, device=device, size=len(lead), depth=depth)
            yield _Part(partial(read, cut), replace(_options(options, cut), mesh=None), span, device)

    with Progress(options.progress):
        solve = _by_problems if depth else _by_rows
        return solve(parts, len(lead), not lead.is_fully_addressable, options)


@dataclass(frozen=True)
class _Part:
    read: Callable[[Options], Inputs]
    options: Options
    span: slice
    device: Any


def _cut(array: Any, axes: int, span: slice, device: Any, size: int, depth: int) -> Any:
    """The `span` of the first axis, if the input has that axis. A batch has `depth` axes."""
    shape = np.shape(array)
    has_axis = bool(shape) and len(shape) - axes == depth and shape[0] > 1
    if has_axis and shape[0] != size:
        raise ValueError(f"An input has the shape {shape}, but the sharded axis has the length {size}.")
    if isinstance(array, jax.Array):
        return meshes.local_part(array, 0 if has_axis else None, span, device)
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
            task, names, context, shape = task_of(part.read(part.options), part.options)
            solution = Solution.of(task, names, part.options, context)
            bare = Solution(solution.names, None, solution.estimates, None, solution.slices, None)  # type: ignore[arg-type]
            kept = {name: a for name, a in solution.snapshot().items() if not name.startswith("estimates.")}
            return part.span.start, shape, bare, kept

    def own() -> list[Any]:
        work = list(parts())
        pool = ThreadPoolExecutor(len(work))
        try:
            return list(tracked(pool.map(fit, work), len(work), "shards"))
        finally:
            pool.shutdown(wait=False)  # or Ctrl-C would wait for the shards

    found = sorted((one for some in from_all(own, distributed) for one in some), key=lambda one: one[0])
    _, shapes, solutions, kept = zip(*found, strict=True)
    each, first = solutions[0].size, solutions[0]
    arrays = {
        name: np.concatenate([np.broadcast_to(one[name], (each, *array.shape[1:])) for one in kept])
        for name, array in kept[0].items()
    }
    estimates = _joined([solution.estimates for solution in solutions], each)
    arrays |= {f"estimates.{name}": array for name, array in estimates._asdict().items()}
    solution = Solution.restore(arrays, first.names, options, first.slices)
    warn_of(solution)
    return solution, (size, *shapes[0][1:])


def _joined(parts: Sequence[Estimates], each: int) -> Estimates:
    collector = Collector(take(parts[0], [0]), each * len(parts))
    for i, part in enumerate(parts):
        collector.replace(np.arange(i * each, (i + 1) * each), part)
    return collector.estimates()


@dataclass
class _Shards:
    """A `Source` of blocks that are views of the shards."""

    held: list[Block]  # one for each shard
    length: int
    distributed: bool
    name: str = NAME
    in_files: bool = False

    def blocks(self) -> Iterator[Callable[[], Block]]:
        for turn in zip_longest(*map(_pieces, self.held)):  # in turns, so that all devices are busy
            yield from filter(None, turn)


def _pieces(shard: Block) -> list[Callable[[], Block]]:
    def piece(span: slice) -> Block:
        clusters = tuple((codes[span], labels) for codes, labels in shard.clusters)
        return Block(shard.model.map_rows(lambda leaf: leaf[:, span]), shard.device, clusters)

    step = chunks.block_rows(shard.model, shard.device)
    return [partial(piece, slice(first, first + step)) for first in range(0, shard.length, step)]


def _by_rows(
    parts: Callable[[], Iterator[_Part]], length: int, distributed: bool, options: Options
) -> tuple[Solution, Shape]:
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
    stream = Stream.of(source, source.held[0].device, options.progress)
    first = stream.objective.designs[0].matrix(stream.objective.rows.count)[:, 0]
    intercept = (stream.sum(_differing, first) == 0) & (first != 0)
    solution = solve_stream(stream, names, options, intercept)
    solution.snapshot()  # all processes are here now, but later one alone may print the fit
    return solution, ()


def _differing(model: Any, row: Any) -> Any:
    """For each column of the first design, how many rows differ from `row`."""
    return ((model.designs[0].matrix(model.rows.count) != row) & model.rows.usable[:, None]).sum(axis=0)
