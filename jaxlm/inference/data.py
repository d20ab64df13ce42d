"""The rows behind a fit, kept for the members that are computed on first use."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlm.execution import Batch, Estimates, Task
from jaxlm.execution.arrays import take
from jaxlm.execution.coordinates import rotate
from jaxlm.execution.lone import Lone
from jaxlm.inference.context import Context
from jaxlm.objectives import Limit

_ENTRIES = 2**21  # of the designs that are rotated at once


@dataclass(frozen=True)
class Data:
    """Runs `function(objective, point, *arguments)` as a `Batch` does, in each problem's working coordinates.

    There the design is well conditioned, so sums of products of it keep their digits.
    """

    _task: Task
    estimates: Estimates
    context: Context = field(default_factory=Context)

    @property
    def batch(self) -> Batch:
        """For its structure. To read its values, go through `task`."""
        return self._task.batch

    @property
    def model(self) -> Any:
        return self.batch.objective

    @property
    def original(self) -> "Data":
        """The rows before any whitening."""
        whitening = self.context.whitening
        return (
            self if whitening is None else replace(self, _task=replace(self._task, batch=whitening.original))
        )

    @property
    def task(self) -> Task:
        """The task as it was given, for refits. Raises if the caller has since changed its arrays."""
        self.context.watch.check()
        return self._task

    def select(self, index: np.ndarray) -> "Data":
        return Data(self._task.select(index), take(self.estimates, index), self.context.select(index))

    def with_(self, **changes: Any) -> "Data":
        """The same estimates, with some of the objective's fields replaced."""
        return replace(self, _task=replace(self._task, batch=self.batch.with_(**changes)))

    def map(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        return self._each(type(self.batch).map, function, arguments, static)

    def sum(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        return self._each(type(self.batch).sum, function, arguments, static)

    def rows(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        return self._each(type(self.batch).rows, function, arguments, static)

    def lone(self) -> Lone | None:
        """One small fit in its working coordinates, in a shape for which others have already compiled."""
        if not self.batch.is_small or self.batch.size > 1:
            return None
        batch, own = self.common(), self.estimates.own
        if own is not None and own.all() and not batch.groups:
            batch = batch.changed(partial(rotate, transform=self.estimates.transform))
        return Lone.of(batch)

    def common(self) -> Batch:
        """The batch in the coordinates of the problems that have none of their own."""
        batch, estimates = self.task.batch, self.estimates
        if estimates.direction is not None:
            direction = np.linalg.solve(estimates.transform, estimates.direction[..., None])[..., 0]
            batch = batch.with_(limit=Limit(direction, estimates.depth))
        if estimates.transform is None or (estimates.own is not None and estimates.own.all()):
            return batch
        first = 0 if estimates.own is None else int(estimates.own.argmin())
        return batch.changed(partial(rotate, transform=estimates.transform[first : first + 1]))

    def _each(self, how: Any, function: Any, arguments: Any, static: dict[str, Any]) -> Any:
        common, estimates = self.common(), self.estimates
        arguments = (estimates.point, *arguments)
        if estimates.own is None or not estimates.own.any():
            return how(common, function, *arguments, **static)
        given = self._task.batch.with_(limit=common.objective.limit)
        own, by_table = np.flatnonzero(estimates.own), how is Batch.rows and given.groups is not None
        out = (
            None
            if estimates.own.all()
            else jax.tree.map(np.array, how(common, function, *arguments, **static))
        )
        for index, model in given.select(own).parts(_ENTRIES):
            index = own[index]
            part = Batch(rotate(model, estimates.transform[index]), len(index), given.device)
            found = how(
                replace(part, peers=given.size * (len(index) > 1)),
                function,
                *take(arguments, index),
                **static,
            )
            if out is None:
                shape = (1, given.length) if by_table else (given.size,)
                out = jax.tree.map(
                    lambda a, shape=shape: np.full(shape + a.shape[len(shape) :], np.nan), found
                )
            for whole, leaf in zip(jax.tree.leaves(out), jax.tree.leaves(found), strict=True):
                if by_table:
                    rows, real = given.groups.rows(index, part.length)  # type: ignore[union-attr]
                    whole[0, rows[real]] = leaf[real]
                else:
                    whole[index] = leaf
        return out
