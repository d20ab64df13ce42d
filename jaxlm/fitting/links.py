"""Fits a task that has `links` in their free coordinates.

The task and its estimates stay on the natural scale, so inference and refits need know nothing of the links.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.fitting.estimates import Collector, Estimates
from jaxlm.fitting.status import Status
from jaxlm.fitting.task import Task
from jaxlm.numerics.arrays import Array
from jaxlm.numerics.batches import apply, repeated_for
from jaxlm.numerics.programs import Program, wrapped
from jaxlm.numerics.ranges import Range, Simplex, ends_of
from jaxlm.objectives import Box, FreeForm, Objective, Penalty
from jaxlm.objectives.base import Total
from jaxlm.runtime.compiler import for_each_problem

_ON_A_LIMIT = 15.0  # how much further out than the caller's start a coordinate has no slope left to follow
_LOPSIDED = 5.0  # the coordinate in a simplex from which its pinned entry may be on the way to 0

Engine = Callable[[Task], Estimates]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Chart:
    """Each problem's map from free coordinates to coefficients. Arrays are `(problems, p)`."""

    held: Any  # the coefficients that the task holds, and those that follow from them
    origin: Any  # a logarithm is measured from the caller's start, so that it has no units
    ranges: tuple[Range, ...] = field(metadata={"static": True})

    def natural(self, free: Any) -> Any:
        """Return one problem's coefficients, from a vector or a list of numbers. Only JAX can run it."""
        parts, end, is_list = [], 0, isinstance(free, list)
        for one in self.ranges:
            # Adding the origin number by number gives a program that JAX 0.10 miscompiles on a CPU.
            own = (jnp.stack(free[one.span]) if is_list else free[one.span]) + self.origin[one.span]
            parts += [free[end : one.first], one.natural(own, self.held[one.span])]
            end = one.span.stop
        parts.append(free[end:])
        return [entry for part in parts for entry in part] if is_list else jnp.concatenate(parts)


def estimate(task: Task, engine: Engine) -> Estimates:
    """Return the estimates on the natural scale. `engine` fits a task that has no links."""
    estimates, is_lopsided = _estimate(task, engine)
    if not (index := np.flatnonzero(is_lopsided)).size:
        return estimates
    # All other entries of a simplex would have to run off together, so pin the one that is now the largest.
    again = replace(task.select(index), start=estimates.point[index])
    collector = Collector(estimates, task.batch.size)
    collector.replace(index, _estimate(again, engine)[0])
    return collector.estimates()


def nearest(task: Task, coef: np.ndarray) -> np.ndarray:
    """Return points `(problems, p)` that obey the equations of the task's links, close to `coef`."""
    if task.links is None or not any(one.is_joint for one in task.links.ranges):
        return coef
    return for_each_problem(Chart.natural, *_charted(replace(task, start=coef))[:2])


def _charted(task: Task) -> tuple[Chart, np.ndarray, Box]:
    """Return the chart that suits the task's start, and in its coordinates the start and the box."""
    assert task.links is not None
    given = np.broadcast_arrays(task.box.clip(task.start), task.links.home, *task.box)
    start, home, lower, upper = (np.array(repeated_for(a, task.batch.size)) for a in given)
    held, origin = lower == upper, np.zeros(start.shape)
    for one in task.links.ranges:
        span, is_logarithm = np.s_[:, one.span], np.equal(one.ends[0], 0)
        own, values = one.completed(held[span], lower[span])
        pinned = one.pinned(start[span], own)
        free, usual = (one.free(np.where(own, values, a[span]), own) for a in (start, home))
        usual = np.nan_to_num(usual, posinf=0, neginf=0)
        # A refit starts from where a fit ended, which may be a limit that it could never leave.
        is_stuck = ~np.isfinite(free) | (is_logarithm & (np.abs(free - usual) > _ON_A_LIMIT))
        held[span], origin[span] = own, usual * (is_logarithm & np.isinf(one.ends[1]) & ~own)
        start[span] = np.select([own, pinned, is_stuck], [values, 0, usual], free) - origin[span]
        for bound, side in (lower, -np.inf), (upper, np.inf):
            end = side if one.is_joint else one.free(bound[span], own) - origin[span]
            bound[span] = np.where(own | pinned, start[span], end)
    return Chart(held, origin, task.links.ranges), start, Box(lower, upper)


def _estimate(task: Task, engine: Engine) -> tuple[Estimates, np.ndarray]:
    """Return the estimates, and which problems should be fitted again with another coordinate pinned."""
    chart, start, box = _charted(task)
    batch = task.batch.changed(partial(_in_coordinates, chart=chart))
    free = engine(replace(task, batch=batch, start=start, box=box, links=None))
    is_lopsided = np.zeros(batch.size, bool)
    for one in chart.ranges:
        if isinstance(one, Simplex):
            is_lopsided |= (free.point[:, one.span] > _LOPSIDED).any(axis=1)
    return _on_natural_scale(free, chart, task.box), is_lopsided & (free.status != Status.CONVERGED)


def _on_natural_scale(free: Estimates, chart: Chart, box: Box) -> Estimates:
    """Return the estimates of the coefficients, which lie in `box`, from those of their coordinates."""
    point, slopes = for_each_problem(_slopes, chart, free.point)
    has_ends = np.isfinite(ends_of(chart.ranges, point.shape[1])[0])
    at_end = has_ends & np.isinf(free.coef)
    coef = for_each_problem(Chart.natural, chart, np.where(at_end & (free.coef < 0), -np.inf, free.point))
    coef, at_bound = np.where(np.isfinite(free.coef) | at_end, coef, free.coef), free.at_bound | at_end
    for one in chart.ranges:
        span = np.s_[:, one.span]
        at_bound[span] = one.at_limit(chart.held[span], at_bound[span])
        if not one.is_joint:  # the way there and back leaves rounding
            lower, upper = box.lower[span], box.upper[span]
            is_low = (free.coef[span] != np.inf) & (coef[span] - lower < upper - coef[span])
            coef[span] = np.where(at_bound[span], np.where(is_low, lower, upper), coef[span])
    is_limit = (free.status == Status.NO_FINITE_MLE) & (np.isfinite(free.coef) | at_bound).all(axis=1)
    return free._replace(
        coef=coef,
        status=np.where(is_limit, Status.BOUNDARY.value, free.status),
        counted=~chart.held,
        at_bound=at_bound,
        point=point,
        inverse=slopes @ np.asarray(free.inverse) @ slopes.mT,
    )


def _in_coordinates(model: Any, chart: Chart) -> Objective:
    def linked(tree: Any, place: int) -> Any:
        def of_node(node: Any) -> Any:
            if not isinstance(node, Program):
                return node
            return wrapped(node, _Linked(chart.ranges, place), node.input_shapes, chart.held, chart.origin)

        return jax.tree.map(of_node, tree, is_leaf=lambda node: isinstance(node, Program))

    penalty = model.penalty and _LinkedPenalty(model.penalty, chart)
    if isinstance(model, FreeForm):
        return replace(linked(replace(model, penalty=None), 0), penalty=penalty)
    return replace(model, designs=(linked(model.designs[0], 1), *model.designs[1:]), penalty=penalty)


@dataclass(frozen=True)
class _Linked:
    """Calls a function with the coefficients, where its argument has their coordinates at `place`."""

    ranges: tuple[Range, ...]
    place: int

    def __call__(self, function: Callable[[Any], Any], argument: tuple, held: Array, origin: Array) -> Any:
        coef = Chart(held, origin, self.ranges).natural(argument[self.place])
        return function((coef, argument[1]) if self.place == 0 else (argument[0], coef))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _LinkedPenalty(Penalty):
    """A penalty on the natural scale that reads no rows, as a function of the free coordinates."""

    penalty: Penalty
    chart: Chart

    def terms(self, coef: Array, total: Total) -> tuple[Array, Array, Array]:
        point, slopes = for_each_problem(_slopes, self.chart, coef)
        value, score, information = self.penalty.terms(point, total)
        bend = for_each_problem(_bend, self.chart, coef, score)
        return value, apply(slopes.mT, score), slopes.mT @ information @ slopes - bend

    def rotated(self, transform: Array) -> "_LinkedPenalty":
        raise NotImplementedError  # only linear designs are rotated


def _slopes(chart: Chart, free: jax.Array) -> tuple[jax.Array, jax.Array]:
    return chart.natural(free), jax.jacfwd(chart.natural)(free)


def _bend(chart: Chart, free: jax.Array, score: jax.Array) -> jax.Array:
    return jax.jacfwd(jax.jacfwd(lambda at: jnp.sum(score * chart.natural(at))))(free)
