"""One problem whose rows are never in one place: they come in blocks, from files, devices or processes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

import jax
import numpy as np

from jaxlm.numerics.batches import to_host
from jaxlm.objectives import Regression
from jaxlm.runtime import sizes
from jaxlm.runtime.batch import Batch
from jaxlm.runtime.devices import from_all
from jaxlm.runtime.progress import Progress, tracked
from jaxlm.runtime.threads import in_parallel

Partial = TypeVar("Partial")
Result = TypeVar("Result")


class Block(NamedTuple):
    model: Regression
    device: jax.Device | None = None
    clusters: tuple[tuple[np.ndarray, Any], ...] = ()  # for each way, the rows' codes and what they stand for

    @property
    def length(self) -> int:
        return self.model.length

    def batch(self, rows: int = 0) -> Batch[Regression]:
        """Return the block as one problem, which is run as a part of so many `rows`."""
        devices = () if self.device is None else (self.device,)
        return Batch(self.model, 1, devices=devices, share=max(self.length, 1) / max(rows, self.length, 1))

    def picked(self, rows: np.ndarray) -> Regression:
        """Return these rows on the host, with nothing missing."""
        model = to_host(self.model.map_rows(lambda leaf: leaf[:, rows])).guarded()
        designs = tuple(d if d.is_constant else d.explicit(len(rows)) for d in model.linear_designs)
        return replace(model, designs=designs)


class Source(Protocol):
    name: str  # as in "a fit of ..."
    length: int  # the rows of all processes
    distributed: bool
    in_files: bool  # so that a pass is dear

    def blocks(self) -> Iterable[Callable[[], Block]]:
        """Yield one pass over this process's rows, as functions that build the blocks on other threads."""


@dataclass(frozen=True, kw_only=True)
class Stream(Batch[Regression]):
    """Its `objective` holds a sample of the rows, which shows the model's structure."""

    source: Source
    progress: bool | None = None
    changes: tuple[Callable[[Regression], Regression], ...] = ()  # made to the sample, and due to each block

    is_tall = True

    @classmethod
    def of(cls, source: Source, progress: bool | None) -> "Stream":
        """Take the sample, in a pass that also meets any bad value."""
        unsampled = cls(None, 1, source=source, progress=progress)  # type: ignore[arg-type]
        sample = unsampled.collect(partial(_sampled, source=source))
        if sample is None:
            raise ValueError("No row is left to fit: each has a missing value or a weight of 0.")
        return replace(unsampled, objective=sample)

    @property
    def length(self) -> int:  # type: ignore[override]
        return self.source.length

    @property
    def is_dear(self) -> bool:  # type: ignore[override]
        return self.source.in_files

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

    def sample(self) -> Batch[Regression]:
        return Batch(self.objective, 1)

    def chunks(self, index: np.ndarray | None = None) -> list[Any]:
        return [_Pass(self)]

    def sum(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        def of_block(block: Block) -> Any:
            return block.batch(self.length).sum(function, *arguments, **options)

        added = partial(reduce, partial(jax.tree.map, options.get("join", np.add)))
        return added(self.fold(of_block, added))

    def fold(
        self, each: Callable[[Block], Partial], join: Callable[[Iterator[Partial]], Result]
    ) -> list[Result]:
        """Make one pass, and return for every process what `join` makes of `each` of its blocks."""

        def visit(build: Callable[[], Block]) -> tuple[int, Partial]:
            block = build()
            model = reduce(lambda model, change: change(model), self.changes, block.model)
            return block.length, each(block._replace(model=model))

        def own() -> Result:
            visited = in_parallel(visit, self.source.blocks())
            share = self.length // (jax.process_count() if self.source.distributed else 1)
            return join(part for _, part in tracked(visited, share, "rows", lambda pair: pair[0]))

        with Progress(self.progress):
            return from_all(own, self.source.distributed)

    def collect(self, choose: Callable[[Block], np.ndarray], most: float = np.inf) -> Regression | None:
        """Return any rows that `choose` picks from each block, until a process has `most`."""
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

        gathered = self.fold(lambda block: block.picked(choose(block)), join)
        model = stacked([replace(kept[0], designs=designs, rows=rows) for designs, rows in gathered])
        return model if model.rows.count.size else None


class _Pass(NamedTuple):
    """A stream as the one chunk of its batch."""

    stream: Stream
    index: np.ndarray = np.arange(1)  # type: ignore[assignment]
    size: int = 1

    def total(self, function: Callable[..., Any], *arguments: Any, among: None = None, **options: Any) -> Any:
        return self.stream.sum(function, *arguments, **options)

    def forget(self) -> None:
        pass


def refusal(what: str, source: str) -> ValueError:
    return ValueError(
        f"{what} needs all the rows in one place, so it is not available for a fit of {source}."
    )


def stacked(models: list[Regression]) -> Regression:
    """Return the rows of all these, as one model."""
    parts = [(model.designs, model.rows) for model in models]
    designs, rows = jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *parts)
    return replace(models[0], designs=designs, rows=rows)


def _sampled(block: Block, source: Source) -> np.ndarray:
    """Return the block's share of the source's sample, spread over its usable rows."""
    whole = sizes.stream_sample_size(block.model, source.length, source.in_files)
    size = max(1, whole * block.length // source.length)
    usable = np.flatnonzero(np.asarray(block.model.guarded().rows.usable))
    return usable if len(usable) <= size else usable[sizes.sample_rows(len(usable), size)]
