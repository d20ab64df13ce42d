"""Fits a task that has `links` in their free coordinates.

The task and its estimates stay on the natural scale, so inference and refits need know nothing of the links.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.fitting.estimates import Collector, Estimates
from jaxlm.fitting.status import Status
from jaxlm.fitting.task import Task
from jaxlm.numerics.arrays import Array
from jaxlm.numerics.batches import apply, repeated_for
from jaxlm.numerics.programs import Program, wrapped
from jaxlm.numerics.ranges import Range, natural
from jaxlm.objectives import Box, FreeForm, Objective, Penalty
from jaxlm.objectives.base import Total
from jaxlm.runtime.compiler import for_each_problem

_ON_A_LIMIT = 15.0  # how much further out than the caller's start a coordinate has no slope left to follow
_LOPSIDED = 5.0  # the coordinate in a simplex from which its pinned entry may be on the way to 0


class Chart(NamedTuple):
    """A task's start and box in free coordinates. Arrays are `(problems, p)`."""

    start: np.ndarray
    box: Box
    held: np.ndarray  # the coefficients that the task holds, and those that follow from them

    @classmethod
    def of(cls, task: Task) -> "Chart":
        """Pin the coordinates that suit the task's start."""
        assert task.links is not None
        given = np.broadcast_arrays(task.box.clip(task.start), task.links.home, *task.box)
        start, home, lower, upper = (np.array(repeated_for(a, task.batch.size)) for a in given)
        held = lower == upper
        for one in task.links.ranges:
            span = np.s_[:, one.span]
            held[span], values = one.completed(held[span], lower[span])
            own, pinned = held[span], one.pinned(start[span], held[span])
            free, usual = (one.free(np.where(own, values, a[span]), own) for a in (start, home))
            # A refit starts from where a fit ended, which may be a limit that it could never leave.
            is_far = np.equal(one.ends[0], 0) & (np.abs(free - usual) > _ON_A_LIMIT)
            is_stuck = is_far | ~np.isfinite(free)
            free = np.where(is_stuck, np.nan_to_num(usual, posinf=0, neginf=0), free)
            start[span] = np.where(own, values, np.where(pinned, 0, free))
            for bound, side in (lower, -np.inf), (upper, np.inf):
                end = side if one.is_joint else one.free(bound[span], own)
                bound[span] = np.where(own | pinned, start[span], end)
        return cls(start, Box(lower, upper), held)


def estimate(task: Task, engine: Callable[[Task], Estimates]) -> Estimates:
    """Return the estimates on the natural scale. `engine` fits a task that has no links."""
    estimates, is_lopsided = _estimate(task, Chart.of(task), engine)
    if not (index := np.flatnonzero(is_lopsided)).size:
        return estimates
    # All other entries of a simplex would have to run off together, so pin the largest instead.
    some, collector = task.select(index), Collector(estimates, task.batch.size)
    some = replace(some, start=estimates.point[index])
    collector.replace(index, _estimate(some, Chart.of(some), engine)[0])
    return collector.estimates()


def nearest(task: Task, coef: np.ndarray) -> np.ndarray:
    """Return points `(problems, p)` that obey the equations of the task's links, close to `coef`."""
    if task.links is None or not any(one.is_joint for one in task.links.ranges):
        return coef
    chart = Chart.of(replace(task, start=coef))
    return for_each_problem(_natural, chart.start, chart.held, ranges=task.links.ranges)


def _estimate(task: Task, chart: Chart, engine: Callable[[Task], Estimates]) -> tuple[Estimates, np.ndarray]:
    """Return the estimates, and which problems should be fitted again with another coordinate pinned."""
    assert task.links is not None
    ranges, held, size = task.links.ranges, chart.held, task.batch.size
    batch = task.batch.changed(partial(_in_free_coordinates, held=held, ranges=ranges))
    free = engine(replace(task, batch=batch, start=chart.start, box=chart.box, links=None))
    point, slopes = (
        repeated_for(a, size) for a in for_each_problem(_slopes, free.point, held, ranges=ranges)
    )
    coef = np.array(repeated_for(for_each_problem(_natural, free.coef, held, ranges=ranges), size))
    at_bound, is_lopsided = np.array(repeated_for(free.at_bound, size)), np.zeros(size, bool)
    for one in ranges:
        span = np.s_[:, one.span]
        at_bound[span] = one.at_limit(held[span], at_bound[span])
        if one.is_joint:
            is_lopsided |= (~held[span] & (free.point[span] > _LOPSIDED)).any(axis=1) & (one.ends[1] == 1)
        else:  # the way there and back leaves rounding
            lower, upper = task.box.lower[span], task.box.upper[span]
            bound = np.where(free.point[span] <= chart.box.lower[span], lower, upper)
            bound = np.where(free.coef[span] == -np.inf, lower, bound)
            coef[span] = np.where(at_bound[span], bound, coef[span])
    inverse = slopes @ np.asarray(free.inverse) @ slopes.mT
    estimates = free._replace(coef=coef, counted=~held, at_bound=at_bound, point=point, inverse=inverse)
    return estimates, is_lopsided & (free.status != Status.CONVERGED)


def _in_free_coordinates(model: Any, held: np.ndarray, ranges: tuple[Range, ...]) -> Objective:
    def linked(tree: Any, place: int) -> Any:
        def of_node(node: Any) -> Any:
            is_program = isinstance(node, Program)
            return wrapped(node, _Linked(ranges, place), node.input_shapes, held) if is_program else node

        return jax.tree.map(of_node, tree, is_leaf=lambda node: isinstance(node, Program))

    penalty = model.penalty and _LinkedPenalty(model.penalty, held, ranges)
    if isinstance(model, FreeForm):
        return replace(linked(replace(model, penalty=None), 0), penalty=penalty)
    return replace(model, designs=(linked(model.designs[0], 1), *model.designs[1:]), penalty=penalty)


@dataclass(frozen=True)
class _Linked:
    """Calls a program with the coefficients, where its argument has their coordinates at `place`."""

    ranges: tuple[Range, ...]
    place: int

    def __call__(self, function: Callable[[Any], Any], argument: tuple[Any, Any], held: jax.Array) -> Any:
        coef = natural(self.ranges, argument[self.place], held)
        return function((coef, argument[1]) if self.place == 0 else (argument[0], coef))


@partial(jax.tree_util.register_dataclass, data_fields=["penalty", "held"], meta_fields=["ranges"])
@dataclass(frozen=True)
class _LinkedPenalty(Penalty):
    """A penalty on the natural scale that reads no rows, as a function of the free coordinates."""

    penalty: Penalty
    held: Array
    ranges: tuple[Range, ...]

    def terms(self, coef: Array, total: Total) -> tuple[Array, Array, Array]:
        point, slopes = for_each_problem(_slopes, coef, self.held, ranges=self.ranges)
        value, score, information = self.penalty.terms(point, total)
        bend = for_each_problem(_bend, coef, self.held, score, ranges=self.ranges)
        return value, apply(slopes.mT, score), slopes.mT @ information @ slopes - bend

    def rotated(self, transform: Array) -> "_LinkedPenalty":
        raise NotImplementedError  # only linear designs are rotated


def _natural(free: jax.Array, held: jax.Array, ranges: tuple[Range, ...]) -> jax.Array:
    return natural(ranges, free, held)


def _slopes(free: jax.Array, held: jax.Array, ranges: tuple[Range, ...]) -> tuple[jax.Array, jax.Array]:
    return natural(ranges, free, held), jax.jacfwd(natural, argnums=1)(ranges, free, held)


def _bend(free: jax.Array, held: jax.Array, score: jax.Array, ranges: tuple[Range, ...]) -> jax.Array:
    return jax.jacfwd(jax.jacfwd(lambda at: jnp.sum(score * natural(ranges, at, held))))(free)
