"""One problem whose rows are never in one place: they come in blocks, from files, devices or processes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

import jax
import numpy as np

from jaxlm.designs import Columnar, Dense
from jaxlm.execution import chunks
from jaxlm.execution.arrays import bucket, to_host
from jaxlm.execution.batch import Batch
from jaxlm.execution.kernels import Level, in_pieces
from jaxlm.execution.packing import Chunk
from jaxlm.execution.processes import from_all
from jaxlm.execution.progress import Progress, tracked
from jaxlm.execution.scope import in_parallel
from jaxlm.objectives import Regression
from jaxlm.solvers import tall

Part = TypeVar("Part")
Result = TypeVar("Result")
_SAMPLE_ROWS = 2**15
_SAMPLE_ROWS_OF_FILES = 2**18  # from so near a start, three passes usually converge
_SAMPLE_ENTRIES = 2**23


class Block(NamedTuple):
    model: Regression
    device: Any
    clusters: tuple[tuple[np.ndarray, Any], ...] = ()  # for each way, the rows' codes and what they stand for

    @property
    def length(self) -> int:
        return self.model.rows.count.shape[1]

    @property
    def padded(self) -> int:
        return bucket(max(self.length, 4096), 1)

    def run(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        """As `Batch.map`, on this thread and padded to one of a few lengths."""
        chunk = Chunk(np.arange(1), 1, self.padded, slice(0, self.length))
        batch = Batch(self.model, 1, self.device, level=Level.FULL if self.length > 2**15 else None)
        ((_, found),) = batch.run(function, arguments, static, [chunk])
        return found.opened()

    def picked(self, rows: np.ndarray) -> Regression:
        """These rows on the host, with nothing missing."""
        model = to_host(self.model.map_rows(lambda leaf: leaf[:, rows])).guarded()
        designs = (Dense(d.matrix(rows)) if isinstance(d, Columnar) else d for d in model.designs)
        return replace(model, designs=tuple(designs), gaps=False)


class Source(Protocol):
    name: str  # as in "a fit of ..."
    length: int  # the rows of all processes
    distributed: bool
    in_files: bool  # so that a pass is dear

    def blocks(self) -> Iterable[Callable[[], Block]]:
        """One pass over this process's rows. The functions build the blocks, and run on other threads."""


@dataclass(frozen=True, kw_only=True)
class Stream(Batch):
    """Its `objective` holds a sample of the rows, which shows the model's structure."""

    source: Source
    progress: bool | None = None
    changes: tuple[Callable[[Regression], Regression], ...] = ()  # made to the sample, and due to each block

    is_tall = True
    is_small = False

    @classmethod
    def of(cls, source: Source, device: Any, progress: bool | None) -> "Stream":
        """Takes the sample, in a pass that also meets any bad value."""
        unsampled = cls(None, 1, device, source=source, progress=progress)
        rows = _SAMPLE_ROWS_OF_FILES if source.in_files else _SAMPLE_ROWS
        sample = unsampled.collect(partial(_sampled, total=source.length, rows=rows))
        if sample is None:
            raise ValueError("No row is left to fit: each has a missing value or a weight of 0.")
        return replace(unsampled, objective=sample)

    @property
    def length(self) -> int:  # type: ignore[override]
        return self.source.length

    def changed(self, change: Callable[[Any], Any]) -> "Stream":
        return replace(self, objective=change(self.objective), changes=(*self.changes, change))

    def select(self, index: np.ndarray) -> "Stream":
        return self if len(index) == 1 else self.refuse("A batch of refits")

    def map(self, *_: Any, **__: Any) -> NoReturn:
        self.refuse("This result")

    def rows(self, *_: Any, **__: Any) -> NoReturn:
        self.refuse("A value for each row (fitted, residuals, leverage, cooks_distance, simulate)")

    def refuse(self, what: str) -> NoReturn:
        raise refusal(what, self.source.name)

    def sum(self, function: Callable[..., Any], *arguments: Any, short: bool = True, **static: Any) -> Any:
        def of_block(block: Block) -> Any:
            rows = chunks.piece_rows(block.model, block.padded, block.device)
            return block.run(in_pieces, *arguments, each=function, rows=rows, **static)

        return _added(self.fold(of_block, _added))

    def fold(self, each: Callable[[Block], Part], join: Callable[[Iterator[Part]], Result]) -> list[Result]:
        """One pass: for every process, what `join` makes of the results of `each` on its blocks."""

        def visit(build: Callable[[], Block]) -> tuple[int, Part]:
            block = build()
            model = reduce(lambda model, change: change(model), self.changes, block.model)
            return block.length, each(block._replace(model=model))

        def own() -> Result:
            found = in_parallel(visit, self.source.blocks(), self.device)
            share = self.length // (jax.process_count() if self.source.distributed else 1)
            return join(part for _, part in tracked(found, share, "rows", lambda pair: pair[0]))

        with Progress(self.progress):
            return from_all(own, self.source.distributed)

    def collect(self, choose: Callable[[Block], np.ndarray], most: float = np.inf) -> Regression | None:
        """The rows that `choose` picks from each block, until a process has `most`. None if there is none."""
        kept: list[Regression] = []

        def join(parts: Iterator[Regression]) -> Any:
            count = 0
            for part in parts:
                if part.rows.count.size or not kept:
                    kept.append(part)
                if (count := count + part.rows.count.size) >= most:
                    break
            model = stacked(kept)
            return model.designs, model.rows  # the likelihood is traced code, which cannot travel

        found = self.fold(lambda block: block.picked(choose(block)), join)
        model = stacked([replace(kept[0], designs=designs, rows=rows) for designs, rows in found])
        return model if model.rows.count.size else None


def refusal(what: str, source: str) -> ValueError:
    return ValueError(
        f"{what} needs all the rows in one place, so it is not available for a fit of {source}."
    )


def stacked(models: list[Regression]) -> Regression:
    """The rows of all these, as one model."""
    parts = [(model.designs, model.rows) for model in models]
    designs, rows = jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *parts)
    return replace(models[0], designs=designs, rows=rows)


def _added(parts: Iterable[Any]) -> Any:
    return reduce(partial(jax.tree.map, np.add), parts)


def _sampled(block: Block, total: int, rows: int) -> np.ndarray:
    """The block's share of a sample of so many `rows` of the `total`, spread over the usable ones."""
    width, entries = block.model.width, Batch(block.model, 1, block.device).row_entries
    most = min(max(rows, 200 * width), _SAMPLE_ENTRIES // entries)
    size = max(1, min(tall.sample_size(total, width), most) * block.length // total)
    usable = np.flatnonzero(np.asarray(block.model.guarded().rows.usable))
    return usable if len(usable) <= size else usable[tall.sample_rows(len(usable), size)]
