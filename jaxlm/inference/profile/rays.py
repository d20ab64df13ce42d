"""The ways out from a fit, one for each limit: along a coefficient, or along a function of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxlm.fitting import Task
from jaxlm.inference import refits, wald
from jaxlm.inference.profile.landscape import Landscape, Points
from jaxlm.inference.profile.tether import Gauge, Tether, compressed, expanded
from jaxlm.numerics.batches import repeated_for, shared, take
from jaxlm.numerics.programs import Program
from jaxlm.objectives import Quadratic, Sum
from jaxlm.runtime.compiler import for_each_problem

FARTHEST = 1e6  # units; a likelihood that is still high there is taken to stay so
_STIFFNESS = 100.0  # of a tether, as a multiple of the likelihood's own curvature
_FAINT = 1e-11  # and of its ridge


@dataclass(frozen=True)
class Rays(ABC):
    """Arrays have an entry for each ray. Methods take the rays `index`, which may repeat."""

    landscape: Landscape
    problem: np.ndarray
    place: np.ndarray  # of the quantity: among the coefficients, or the function's values
    origin: np.ndarray  # its value at the landscape's centre
    unit: np.ndarray  # about a standard error, and negative towards a lower limit
    bound: np.ndarray  # the value at which the ray ends
    trace: np.ndarray  # (rays, p): how far the coefficients move with each unit, to first order
    target: np.ndarray  # the root of the statistic at the limit

    @property
    @abstractmethod
    def reach(self) -> np.ndarray:
        """The distance at which each ray ends."""

    @property
    @abstractmethod
    def is_open(self) -> np.ndarray:
        """Which rays are sure to meet no bound."""

    def from_units(self, units: np.ndarray) -> np.ndarray:
        """Return the distance at which a quantity is so many `units` from its origin."""
        return units

    def to_units(self, distance: np.ndarray) -> np.ndarray:
        """Return the units of a distance."""
        return distance

    def value(self, index: np.ndarray, distance: np.ndarray) -> np.ndarray:
        """Return the quantity at a distance."""
        value, bound = self.origin[index] + self.unit[index] * self.to_units(distance), self.bound[index]
        return np.where(self.unit[index] > 0, np.minimum(value, bound), np.maximum(value, bound))

    @abstractmethod
    def distance(self, index: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """Return the distance of the points `coef`."""

    @abstractmethod
    def held(self, index: np.ndarray, distance: np.ndarray) -> Task:
        """Return the task of refitting with the quantity held at a distance."""

    def measured(self, index: np.ndarray, points: Points) -> Points:
        """Return the points of such refits, with nothing in their statistic but the likelihood."""
        return points

    def inputs(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients `(rays, p)` that a function reads, and those in which it is not linear."""
        none = np.zeros(self.trace[index].shape, bool)
        return none, none


class CoefficientRays(Rays):
    """Equal bounds hold a coefficient, exactly where it was asked for."""

    @classmethod
    def along(
        cls,
        landscape: Landscape,
        problem: np.ndarray,
        column: np.ndarray,
        side: np.ndarray,
        target: np.ndarray,
    ) -> "CoefficientRays":
        """Return a ray for each entry of these arrays. `side` is -1 for a lower limit, and 1 for an upper."""
        lower, upper = (repeated_for(a, landscape.solution.size)[problem, column] for a in landscape.task.box)
        origin, unit = landscape.centre.coef[problem, column], side * landscape.scale[problem, column]
        trace = landscape.scatter[problem, column] / unit[:, None]
        return cls(landscape, problem, column, origin, unit, np.where(side < 0, lower, upper), trace, target)

    @cached_property
    def reach(self) -> np.ndarray:
        return np.minimum((self.bound - self.origin) / self.unit, FARTHEST)

    @cached_property
    def is_open(self) -> np.ndarray:
        return self.reach == FARTHEST

    def distance(self, index: np.ndarray, coef: np.ndarray) -> np.ndarray:
        return (coef[np.arange(len(index)), self.place[index]] - self.origin[index]) / self.unit[index]

    def held(self, index: np.ndarray, distance: np.ndarray) -> Task:
        task, column = self.landscape.task.select(self.problem[index]), self.place[index, None]
        columns = column == np.arange(self.trace.shape[1])
        return refits.holding(task, columns, self.value(index, distance)[:, None])


@dataclass(frozen=True)
class FunctionRays(Rays):
    """A tether pulls a function towards the distance. It stays behind where its range ends."""

    function: Program

    @classmethod
    def along(
        cls,
        landscape: Landscape,
        problem: np.ndarray,
        place: np.ndarray,
        side: np.ndarray,
        target: np.ndarray,
        function: Program,
    ) -> "FunctionRays":
        """Return a ray for each entry of these arrays, as for coefficients."""
        distinct, own = np.unique(problem, return_inverse=True)
        values, slopes = wald.linearized(function, landscape.centre.coef[distinct])
        slopes = np.nan_to_num(slopes, posinf=0, neginf=0)
        moves = slopes @ landscape.scatter[distinct]
        origin, error = values[own, place], np.sqrt((moves * slopes).sum(axis=2))[own, place]
        unit = side * np.where(error > 0, error, 0.1 * np.abs(origin) + 0.1)
        trace = moves[own, place] / unit[:, None]
        return cls(landscape, problem, place, origin, unit, side * np.inf, trace, target, function)

    @cached_property
    def reach(self) -> np.ndarray:
        return self.from_units(np.full(len(self.problem), 1e100))  # as an odds ratio may need

    @cached_property
    def is_open(self) -> np.ndarray:
        box = self.landscape.task.box
        free = (box.held | np.isinf(box).all(axis=0)).all(axis=1)
        return repeated_for(take(free, self.problem), len(self.problem))

    def from_units(self, units: np.ndarray) -> np.ndarray:
        return np.asarray(compressed(units))

    def to_units(self, distance: np.ndarray) -> np.ndarray:
        return expanded(distance)

    def distance(self, index: np.ndarray, coef: np.ndarray) -> np.ndarray:
        return np.asarray(for_each_problem(Gauge.distance, self._gauge(index), coef))

    def held(self, index: np.ndarray, distance: np.ndarray) -> Task:
        landscape, problem = self.landscape, self.problem[index]
        task, dispersion = landscape.task.select(problem), take(landscape.solution.dispersion, problem)
        sizes = np.hypot(landscape.scale[problem], landscape.centre.coef[problem])
        is_needed = (sizes > 0) & task.batch.objective.is_linear  # a curve's drift is followed anyway
        faint = np.where(is_needed, _FAINT * dispersion[:, None] / sizes**2, 0)
        ridge = Quadratic(faint[:, :, None] * np.eye(faint.shape[1]))
        tether = Tether(self._gauge(index), distance, _STIFFNESS * dispersion, ridge)
        own = task.batch.objective.penalty
        return replace(task, batch=task.batch.with_(penalty=tether if own is None else Sum(own, tether)))

    def measured(self, index: np.ndarray, points: Points) -> Points:
        landscape, problem = self.landscape, self.problem[index]
        ratio = landscape.evaluated(landscape.task.select(problem), problem, points.coef).ratio
        return points._replace(ratio=np.where(np.isfinite(points.value), ratio, np.inf))

    def inputs(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        landscape, problem = self.landscape, self.problem[index]
        _, slope, bend = self._gauge(index).derivatives(landscape.centre.coef[problem])
        scale = landscape.scale[problem]
        bent = np.asarray((np.abs(bend) * scale[:, :, None] * scale[:, None, :]).max(axis=2) > 1e-6)
        return bent | (np.abs(slope) * scale > 0), bent

    def _gauge(self, index: np.ndarray) -> Gauge:
        return Gauge(shared(self.function), self.place[index], self.origin[index], self.unit[index])
