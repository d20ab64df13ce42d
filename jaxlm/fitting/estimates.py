"""What a fit keeps of each problem: plain arrays, with no rows."""

from typing import Any, NamedTuple

import numpy as np

from jaxlm.fitting.status import Status, classify
from jaxlm.fitting.task import Task
from jaxlm.numerics.batches import apply, diagonals, repeated_for, take
from jaxlm.numerics.conditioning import SINGULAR, Basis
from jaxlm.numerics.lazy import Pieces
from jaxlm.solvers import Outcome


class Estimates(NamedTuple):
    """Every array has a leading axis: one entry for each problem, or one that all share."""

    coef: Any  # NaN where it cannot be estimated, and infinite or NaN where it has no finite limit
    status: Any
    iterations: Any
    nobs: Any
    spread: Any  # Pearson's statistic where the dispersion is estimated, else the total weight
    value: Any  # the maximized objective, less terms that no parameter reaches
    counted: Any  # which coefficients use a degree of freedom
    at_bound: Any
    # The maximum and its inverse information in working coordinates, where both are finite and well
    # conditioned. They hold zeros for whatever was not estimated.
    point: Any
    inverse: Any
    transform: Any = None  # from working coordinates to coefficients; None for the identity
    own: Any = None  # which problems have a transform of their own; the others share one
    null: Any = None  # directions that no row informs, as in `Basis.null`
    # Where predictors run to infinity: the directions that no other row informs, the one that they
    # take, and for each predictor the size that stands in for infinity.
    unbounded: Any = None
    direction: Any = None
    depth: Any = None
    on_edge: Any = None  # which problems are held where a mean is on the edge of its range
    remedy: Any = None  # the `Remedy` that the derivatives of a user's function needed
    differenced: Any = None  # the lowest order of derivative that was taken by differences, or 0
    difference_error: Any = None  # what that did to the results, in standard errors

    @classmethod
    def of(
        cls,
        outcome: Outcome,
        task: Task,
        basis: Basis | None = None,
        sides: np.ndarray | None = None,
        separated: bool | np.ndarray = False,
        on_edge: np.ndarray | None = None,
    ) -> "Estimates":
        """Take the solver's outcome as it stands.

        It worked in the coordinates of `basis`. `sides` are the signs of coefficients held at infinity.
        """
        box, point, counted = task.box, outcome.coef, ~task.box.held
        coef, empty, at_bound = point, outcome.nobs == 0, np.zeros(point.shape, bool)
        if box.is_bounded:
            at_bound = counted & ((point <= box.lower) | (point >= box.upper))
        if basis is not None:
            coef = np.where(basis.aliased, np.nan, apply(basis.transform, point))
            counted = counted & ~basis.aliased
            empty = empty | basis.aliased.all(axis=1)
        if sides is not None:
            coef, limited = np.where(sides != 0, sides * np.inf, coef), (sides != 0) & task.has_limits
            at_bound, separated = at_bound | limited, separated | ((sides != 0) & ~limited).any(axis=1)
        on_edge = on_edge if on_edge is not None and on_edge.any() else None
        spread, value, invalid = outcome.spread, outcome.value, task.invalid
        if invalid is not None:
            coef, point = (np.where(invalid[:, None], np.nan, a) for a in (coef, point))
            spread, value = (np.where(invalid, np.nan, a) for a in (spread, value))
        status = classify(
            outcome.stop,
            empty=empty,
            singular=~(outcome.inflation < SINGULAR),
            bounded=at_bound.any(axis=1) | (False if on_edge is None else on_edge),
            separated=separated,
            invalid=False if invalid is None else invalid,
        )
        null = basis.null if basis and basis.null.any() else None
        known = coef, status, outcome.steps, outcome.nobs, spread, value, counted, at_bound
        return cls(
            *known, point, outcome.cov, transform=basis and basis.transform, null=null, on_edge=on_edge
        )

    @property
    def has_maximum(self) -> np.ndarray:
        """Which problems have the status of a maximum, be it at a bound or at infinity."""
        return np.asarray(self.status <= Status.BOUNDARY)

    @property
    def finite(self) -> np.ndarray:
        """Coefficients that give the fitted values of all rows that are not at a limit."""
        return self.point if self.transform is None else apply(self.transform, self.point)

    def to_coefficients(self, cov: np.ndarray) -> np.ndarray:
        """Return a covariance in working coordinates as one of the coefficients."""
        return cov if self.transform is None else self.transform @ cov @ self.transform.mT

    def variances(self, cov: np.ndarray) -> np.ndarray:
        """Return the diagonal of `to_coefficients`."""
        if self.transform is None:
            return diagonals(cov)
        if len(self.transform) == 1:
            return (self.transform @ cov * self.transform).sum(axis=-1)
        # Few problems have coordinates of their own, and the other matrices may be on a device.
        moved = np.flatnonzero((self.transform != np.eye(cov.shape[-1])).any(axis=(1, 2)))
        variances = np.array(repeated_for(diagonals(cov), len(self.transform)))
        transform = self.transform[moved]
        variances[moved] = (transform @ take(cov, moved) * transform).sum(axis=-1)
        return variances


class Collector:
    """Estimates of a batch, in which some problems are replaced by better ones."""

    def __init__(self, first: Estimates, size: int) -> None:
        self._fields, self._size, self._copied = first._asdict(), size, set[str]()

    def replace(self, index: np.ndarray, part: Estimates) -> None:
        for name, new in part._asdict().items():
            if isinstance(old := self._fields[name], Pieces):
                self._fields[name] = old.replaced(index, new)
            elif new is not None or self._fields[name] is not None:
                shape = (self._fields[name] if new is None else new).shape[1:]
                self._writable(name, new)[index] = _blank(name, shape) if new is None else new

    def estimates(self) -> Estimates:
        return Estimates(**self._fields)

    def _writable(self, name: str, like: Any) -> np.ndarray:
        if name not in self._copied:
            old = self._fields[name]
            like = like if old is None else old
            self._fields[name] = np.zeros((self._size, *like.shape[1:]), like.dtype)
            if old is not None or name == "transform":
                self._fields[name][:] = _blank(name, like.shape[1:]) if old is None else old
            self._copied.add(name)
        return self._fields[name]


def _blank(name: str, shape: tuple[int, ...]) -> Any:
    """Return what a field that is None stands for."""
    return np.eye(shape[-1]) if name == "transform" else 0
