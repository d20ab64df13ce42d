"""The rows behind a fit, kept for the members that are computed on first use."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jaxlm.fitting import Estimates, Task
from jaxlm.inputs.problem import Context
from jaxlm.numerics.batches import take
from jaxlm.objectives import Limit
from jaxlm.runtime import Batch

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
        """The batch, for its structure. To read its values, go through `task`."""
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
        """Return the rows and estimates of the problems `index`."""
        return Data(self._task.select(index), take(self.estimates, index), self.context.select(index))

    def with_(self, **changes: Any) -> "Data":
        """Return the same estimates, with some of the objective's fields replaced."""
        return replace(self, _task=replace(self._task, batch=self.batch.with_(**changes)))

    def map(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        """Return the result of a function that needs each problem's rows at once: `(problems, ...)`."""
        return self._each(type(self.batch).map, function, arguments, static)

    def sum(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        """Return the total of a function that adds up over rows: `(problems, ...)`."""
        return self._each(type(self.batch).sum, function, arguments, static)

    def rows(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        """Return a value for each row: `(problems, rows)`, or for groups `(1, rows)` in the table's order."""
        return self._each(type(self.batch).rows, function, arguments, static)

    def common(self) -> Batch:
        """Return the batch in the coordinates of the problems that have none of their own."""
        batch, transform, own = self._with_limits(), self.estimates.transform, self._own()
        if transform is None or own.all():
            return batch
        first = int(own.argmin())
        return batch.changed(lambda model: model.rotated(transform[first : first + 1]))

    def _with_limits(self) -> Batch:
        batch, estimates = self.task.batch, self.estimates
        if estimates.direction is None:
            return batch
        direction = np.linalg.solve(estimates.transform, estimates.direction[..., None])[..., 0]
        return batch.with_(limit=Limit(direction, estimates.depth))

    def _own(self) -> np.ndarray:
        """Return which problems are rotated one by one, as a few groups of a long table had better be."""
        batch, estimates = self.batch, self.estimates
        if estimates.transform is not None and batch.groups and 2 * batch.groups.sizes.sum() < batch.length:
            return np.ones(batch.size, bool)
        return np.zeros(1, bool) if estimates.own is None else np.broadcast_to(estimates.own, batch.size)

    def _each(
        self, how: Callable[..., Any], function: Callable[..., Any], arguments: tuple, static: dict
    ) -> Any:
        estimates, own = self.estimates, self._own()
        arguments = (estimates.point, *arguments)
        if not own.any():
            return how(self.common(), function, *arguments, **static)
        out = (
            None if own.all() else jax.tree.map(np.array, how(self.common(), function, *arguments, **static))
        )
        batch, chosen = self._with_limits(), np.flatnonzero(own)
        groups = batch.groups if how is Batch.rows else None  # then the results are in the table's order
        for index, model in batch.select(chosen).on_host(_ENTRIES):
            index = chosen[index]
            part = Batch(model.rotated(take(estimates.transform, index)), len(index))
            results = how(part, function, *take(arguments, index), **static)
            if out is None:
                shape = (1, batch.length) if groups else (batch.size,)
                out = jax.tree.map(
                    lambda a, shape=shape: np.full(shape + a.shape[len(shape) :], np.nan), results
                )
            for whole, leaf in zip(jax.tree.leaves(out), jax.tree.leaves(results), strict=True):
                if groups:
                    rows, real = groups.rows(index, part.length)
                    whole[0, rows[real]] = leaf[real]
                else:
                    whole[index] = leaf
        return out
