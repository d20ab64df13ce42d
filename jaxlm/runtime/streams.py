"""One problem whose rows are never in one place: they come in blocks, from files."""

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
from jaxlm.runtime.devices import Devices
from jaxlm.runtime.progress import Progress, tracked
from jaxlm.runtime.threads import in_parallel

Partial = TypeVar("Partial")
Result = TypeVar("Result")


class Block(NamedTuple):
    model: Regression
    devices: Devices = ()
    clusters: tuple[tuple[np.ndarray, Any], ...] = ()  # for each way, the rows' codes and what they stand for

    @property
    def length(self) -> int:
        return self.model.length

    def batch(self, rows: int = 0) -> Batch[Regression]:
        """Return the block as one problem, which is run as a part of so many `rows`."""
        return Batch(
            self.model, 1, devices=self.devices, share=max(self.length, 1) / max(rows, self.length, 1)
        )


class Source(Protocol):
    length: int

    def blocks(self) -> Iterable[Callable[[], Block]]:
        """Yield one pass over the rows, as functions that build the blocks on other threads."""


@dataclass(frozen=True, kw_only=True)
class Stream(Batch[Regression]):
    """Its `objective` holds a sample of the rows, which shows the model's structure."""

    source: Source
    progress: bool | None = None
    changes: tuple[Callable[[Regression], Regression], ...] = ()  # made to the sample, and due to each block

    is_tall = is_dear = True
    is_scattered = False

    @classmethod
    def of(cls, source: Source, progress: bool | None) -> "Stream":
        """Take the sample, in a pass that also meets any bad value."""
        unsampled = cls(None, 1, source=source, progress=progress)  # type: ignore[arg-type]
        sample = collected(unsampled, partial(_sampled, rows=source.length))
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
        raise refusal(what)

    def sample(self) -> Batch[Regression]:
        return Batch(self.objective, 1)

    def chunks(self, index: np.ndarray | None = None) -> list[Any]:
        return [_Pass(self)]

    def sum(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        def of_block(block: Block) -> Any:
            return block.batch(self.length).sum(function, *arguments, **options)

        added = partial(reduce, partial(jax.tree.map, options.get("join", np.add)))
        return self.fold(of_block, added)

    def fold(self, each: Callable[[Block], Partial], join: Callable[[Iterator[Partial]], Result]) -> Result:
        """Make one pass, and return what `join` makes of `each` of its blocks."""

        def visit(build: Callable[[], Block]) -> tuple[int, Partial]:
            block = build()
            model = reduce(lambda model, change: change(model), self.changes, block.model)
            return block.length, each(block._replace(model=model))

        with Progress(self.progress):
            visited = in_parallel(visit, self.source.blocks())
            return join(part for _, part in tracked(visited, self.length, "rows", lambda pair: pair[0]))


class _Pass(NamedTuple):
    """A stream as the one chunk of its batch."""

    stream: Stream
    index: np.ndarray = np.arange(1)  # type: ignore[assignment]
    size: int = 1

    def total(self, function: Callable[..., Any], *arguments: Any, among: None = None, **options: Any) -> Any:
        return self.stream.sum(function, *arguments, **options)

    def forget(self) -> None:
        pass


def refusal(what: str) -> ValueError:
    return ValueError(
        f"{what} needs all the rows in one place, so it is not available for a fit of a dataset."
    )


def collected(batch: Batch, choose: Callable[[Batch], np.ndarray], most: float = np.inf) -> Regression | None:
    """Return any rows of one problem that `choose` picks, on the host. A stream stops once it has `most`."""

    def picked(rows: Batch) -> Regression:
        places = choose(rows)
        model = to_host(rows.picked(places).objective).guarded()
        designs = tuple(d if d.is_constant else d.explicit(len(places)) for d in model.linear_designs)
        return replace(model, designs=designs)

    def join(parts: Iterable[Regression]) -> Regression | None:
        kept, count = [], 0
        for part in parts:
            kept += [part] * bool(part.length)
            if (count := count + part.length) >= most:
                break
        return stacked(kept) if kept else None

    if isinstance(batch, Stream):
        return batch.fold(lambda block: picked(block.batch()), join)
    return join([picked(batch)])


def stacked(models: list[Regression]) -> Regression:
    """Return the rows of all these, as one model."""
    parts = [(model.designs, model.rows) for model in models]
    designs, rows = jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *parts)
    return replace(models[0], designs=designs, rows=rows)


def _sampled(block: Batch, rows: int) -> np.ndarray:
    """Return a block's share of the sample of so many `rows`, spread over its usable ones."""
    size = max(1, sizes.stream_sample_size(block.objective, rows, in_files=True) * block.length // rows)
    usable = np.flatnonzero(block.objective.guarded().rows.usable)
    return usable if len(usable) <= size else usable[sizes.sample_rows(len(usable), size)]
