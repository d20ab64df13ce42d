"""What every part of a `Fit` builds on: a flat solution, its origin, and the batch's shape."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from jaxlm.inference import Solution
from jaxlm.numerics.layout import Layout
from jaxlm.runtime import precise
from jaxlm.tables import Encoder, Groups, Response

_LARGE = 2**16  # bytes
AnyFit = TypeVar("AnyFit", bound="Base")


class Origin(NamedTuple):
    """How the fit was called, which names its problems and tells how to read new rows."""

    entry: str  # the function that was called
    encoders: Mapping[str, Encoder] = {}  # "" is the first predictor's
    response: Response | None = None
    response_names: tuple[str, ...] = ()
    groups: Groups | None = None
    kind: str = "pandas"  # of the tables that come back
    curve: Callable[..., Any] | None = None  # the `f` of `fit_curve`
    curve_keys: tuple[Any, ...] = ()  # of its `x`, unless that was one array
    layout: Layout | None = None  # for `mle` and `fit_curve`: the `Layout` of `start`
    retrace: Callable[[], Any] | None = None  # and a way to trace their function again, for a pickle
    shape: tuple[int, ...] | None = None  # of the batch as it was fitted
    problems: np.ndarray | None = None  # which of its problems are left after indexing; None for all
    held: Mapping[str, np.ndarray] = {}  # for a profile: each problem's values of the grids

    @property
    def places(self) -> np.ndarray:
        """Each problem's flat place in the batch as it was fitted."""
        return np.arange(math.prod(self.shape or ())) if self.problems is None else self.problems

    def select(self, index: np.ndarray) -> "Origin":
        """Return the origin of the problems `index`."""
        held = {name: values[index] for name, values in self.held.items()}
        return self._replace(problems=index if self.problems is None else self.problems[index], held=held)

    def labels(self) -> dict[str, np.ndarray]:
        """Return each problem's group or response, where it has one."""
        if self.groups is not None:
            return {name: keys[self.places] for name, keys in self.groups.keys.items()}
        if self.shape and self.shape[-1] == len(self.response_names):
            return {"response": np.array(self.response_names, object)[self.places % self.shape[-1]]}
        return {}

    def keys(self) -> dict[str, np.ndarray]:
        """Return each problem's place on the axes that have no labels, its labels, and what it holds."""
        labels, shape = self.labels(), self.shape or ()
        places = np.unravel_index(self.places, shape)[: len(shape) - bool(labels)] if shape else ()
        names = ["problem"] if len(places) == 1 else [f"problem_{axis}" for axis in range(len(places))]
        return dict(zip(names, places, strict=True)) | labels | dict(self.held)


def member(compute: Callable[[AnyFit], np.ndarray]) -> Callable[[AnyFit], np.ndarray]:
    """Wrap a getter of a flat array, so that the caller gets a copy in the batch's shape.

    A large copy is made only once, so that `fit.coef[i]` in a loop is not quadratic. All callers share
    it, so it is read-only.
    """

    @wraps(compute)
    def get(self: AnyFit) -> Any:
        name = compute.__name__
        if name not in self._kept:
            value = self._shaped(compute(self))
            if value.nbytes <= _LARGE:
                return str(value) if isinstance(value, str) else value
            value.flags.writeable = False
            self._kept[name] = value
        return self._kept[name].view()  # of its own, since even a read-only array can be given a new shape

    return get


class Base:
    """A solution with the shape of its batch, which can be indexed like an array."""

    shape: tuple[int, ...]
    """The batch's axes, which come first in every member. A single fit has none."""

    def __init__(self, solution: Solution, shape: tuple[int, ...], origin: Origin) -> None:
        self._solution, self.shape = solution, shape
        self._origin = origin if origin.shape is not None else origin._replace(shape=shape)
        self._kept: dict[str, np.ndarray] = {}
        solution.se  # noqa: B018  (errors are computed at once, while the data is as it was fitted)

    def __bool__(self) -> bool:
        return 0 not in self.shape

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A single fit has no length. Only a batch has.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Self:
        """Select problems as from a NumPy array. Text chooses a group or response by name."""
        if not self.shape:
            raise TypeError("A single fit cannot be indexed. For a coefficient, use fit.params[name].")
        size = self._solution.size
        if isinstance(key, str):
            key = self._place_of(key)
        if isinstance(key, int) and len(self.shape) == 1:  # so that iterating is not quadratic
            if not -size <= key < size:
                raise IndexError(f"There is no problem {key} in a batch of {size:,}.")
            index = np.array(key % size)
        else:
            index = np.asarray(np.arange(size).reshape(self.shape)[key])
        with precise():
            return type(self)(
                self._solution.select(index.ravel()), index.shape, self._origin.select(index.ravel())
            )

    def _place_of(self, name: str) -> int:
        labels = list(self._origin.labels().values())
        places = np.flatnonzero(len(labels) == 1 and labels[0].astype(object) == name)
        if len(self.shape) > 1 or not len(places):
            raise KeyError(f"No one problem is named {name!r}. For a coefficient, use fit.params[name].")
        return int(places[0])

    def _positions(self, names: str | Sequence[str] | None, option: str = "names") -> np.ndarray:
        """Return the places of the coefficients that the caller's `option` names, or of all for None."""
        known = {name: j for j, name in enumerate(self._solution.names)}
        wanted = list(known if names is None else [names] if isinstance(names, str) else names)
        if not wanted or not all(name in known for name in wanted):
            raise ValueError(f"{option} must be among {', '.join(known)}, not {names!r}.")
        return np.array([known[name] for name in wanted])

    def _shaped(self, values: np.ndarray) -> Any:
        """Copy a flat array, with the batch's axes in place of its first. If none is left, give a scalar."""
        whole = np.empty(self.shape + values.shape[1:], values.dtype)
        whole.reshape(self._solution.size, *values.shape[1:])[...] = values
        return whole if whole.ndim else whole[()]

    def _keys(self) -> dict[str, np.ndarray]:
        """Return the columns that tell the problems apart, with an entry for each. A single fit has none."""
        return self._origin.keys() if self.shape else {}

    def _refitted(self, solution: Solution, shape: tuple[int, ...]) -> Self:
        """Return a fit of the same model whose problems are not the origin's, such as bootstrap draws."""
        origin = self._origin._replace(response_names=(), groups=None, shape=None, problems=None, held={})
        return type(self)(solution, shape, origin)
