"""A penalty that holds a function of the coefficients, where bounds can only hold the coefficients.

Whatever its stiffness, the penalized maximum is the exact maximum among the points at which the function has
the value that it has there. So each refit gives a point of the profile, a little short of the one asked for.
"""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.numerics.arrays import Array, namespace
from jaxlm.numerics.batches import apply
from jaxlm.numerics.programs import Program
from jaxlm.objectives import Quadratic
from jaxlm.objectives.base import Penalty, Total
from jaxlm.runtime.compiler import for_each_problem

_LINEAR = 4.0  # units, beyond which distances grow as a logarithm


def compressed(units: Array) -> Array:
    """Return the distance of so many `units`. On this scale one stiffness serves near and far."""
    return _LINEAR * namespace(units).arcsinh(units / _LINEAR)


def expanded(distance: np.ndarray) -> np.ndarray:
    """Return the units of a `compressed` distance."""
    return _LINEAR * np.sinh(distance / _LINEAR)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Gauge:
    """The distance of one of a function's values from its `origin`. Arrays are `(problems,)`."""

    function: Program  # of the vector of coefficients
    place: Array  # among its values
    origin: Array
    unit: Array

    def distance(self, coef: Array) -> Array:
        """Return the distance at one problem's `coef`. It takes no batch, and only JAX can run it."""
        values = self.function(coef).ravel()
        value = jnp.where(np.arange(len(values)) == self.place, values, 0).sum()
        return compressed((value - self.origin) / self.unit)

    def derivatives(self, coef: Array) -> tuple[Array, Array, Array]:
        """Return the distance at `coef` `(problems, p)`, with its gradient and its Hessian."""
        return for_each_problem(_derivatives, self, coef)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tether(Penalty):
    """−½ · stiffness · (distance − anchor)², less its constant, which would drown the likelihood.

    The engine seeks no maximum at infinity under a penalty, so a faint `ridge` keeps each one finite.
    """

    gauge: Gauge
    anchor: Array  # (problems,)
    stiffness: Array  # likewise
    ridge: Quadratic
    transform: Array | None = None  # from the engine's coordinates to the coefficients

    def terms(self, coef: Array, total: Total) -> tuple[Array, Array, Array]:
        transform, faint = self.transform, self.ridge.terms(coef, total)
        coef = coef if transform is None else apply(transform, coef)
        distance, slope, bend = self.gauge.derivatives(coef)
        if transform is not None:
            slope, bend = apply(transform.mT, slope), transform.mT @ bend @ transform
        pull = self.stiffness * (self.anchor - distance)
        spring = self.stiffness[:, None, None] * slope[:, :, None] * slope[:, None, :]
        value = self.stiffness * distance * (self.anchor - distance / 2)
        return (
            value + faint[0],
            pull[:, None] * slope + faint[1],
            spring - pull[:, None, None] * bend + faint[2],
        )

    def rotated(self, transform: Array) -> "Tether":
        whole = transform if self.transform is None else self.transform @ transform
        return replace(self, ridge=self.ridge.rotated(transform), transform=whole)


def _derivatives(gauge: Gauge, coef: Array) -> tuple[Array, Array, Array]:
    # Forwards, so that a NaN in another of the function's values stays there.
    slope = jax.jacfwd(gauge.distance)
    return gauge.distance(coef), slope(coef), jax.jacfwd(slope)(coef)
