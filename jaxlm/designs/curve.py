"""A predictor that is not linear in its coefficients."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.designs.base import Design
from jaxlm.designs.dense import Columnar
from jaxlm.numerics.arrays import Array, namespace
from jaxlm.numerics.batches import shared
from jaxlm.numerics.derivatives import along, as_matrix, derivatives
from jaxlm.numerics.mapping import over_problems
from jaxlm.numerics.programs import Program, trace, unwrapped


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Curve(Design):
    function: Program  # of (x, coef), for all rows at once: a curve may couple them
    x: Any
    size: int = field(metadata={"static": True})
    bends: bool = field(default=True, metadata={"static": True})  # whether `bend` is computed
    counts: Array | None = None  # and whether it counts, where that is an argument of the program

    @classmethod
    def of(cls, f: Callable[..., Any], x: Any, names: Sequence[str]) -> "Curve":
        """Trace `f(x, **params)`. The arrays in `x` have rows on their last axis."""
        function, rows = unwrapped(f), jax.tree.leaves(x)[0].shape[-1]
        try:
            inspect.signature(function).bind(x, **dict.fromkeys(names))
        except TypeError as error:
            raise ValueError(f"start does not match the arguments of the curve: {error}.") from None

        def mean(arguments: tuple[Any, Sequence[Array]]) -> Array:
            named = dict(zip(names, arguments[1], strict=True))
            try:
                value = jnp.asarray(function(arguments[0], **named), float)
            except KeyError as error:
                if not isinstance(x, dict):
                    raise
                raise ValueError(f"The curve reads {error}, but x has only {list(x)}.") from error
            if value.shape not in ((), (rows,)):
                raise ValueError(f"The curve must give one value for each of {rows} rows, not {value.shape}.")
            return jnp.broadcast_to(value, (rows,))

        row, scalar = jax.ShapeDtypeStruct((rows,), float), jax.ShapeDtypeStruct((), float)
        example = (jax.tree.map(lambda _: row, x), [scalar] * len(names))
        return cls(trace(mean, example, "The curve", parameters=(False, True)), x, len(names))

    @property
    def width(self) -> int:
        return self.size

    @property
    def work(self) -> int:
        return self.function.work

    def mean(self, coef: Any) -> Array:
        """Return one problem's η. Unlike the other methods, it takes no batch, and only JAX can run it."""
        return self.function((self.x, list(coef)))

    def predict(self, coef: Array) -> Array:
        return over_problems(Curve.mean, self, coef)

    def tangent(self, coef: Array, usable: Array) -> Columnar:
        return Columnar(over_problems(_derivatives, self, coef, usable))

    def bend(self, coef: Array, slopes: Array, usable: Array) -> Array | None:
        if not self.bends:
            return None
        bend = over_problems(_bend, self, coef, slopes)
        return bend if self.counts is None else namespace(bend).where(self.counts[:, None, None], bend, 0)

    def with_bend(self, wanted: bool) -> Self:
        if self.function.goes_by_pairs(self.size):  # then it costs less than a second program would
            return replace(self, counts=np.array([wanted]))
        return replace(self, bends=wanted)

    def arrays(self) -> list[Any]:
        return jax.tree.leaves(self.x)

    def map_rows(self, function: Callable[[Any], Any]) -> Self:
        return replace(self, x=jax.tree.map(function, self.x))

    def flattened(self, flatten: Callable[[Any, int], Any]) -> Self:
        return replace(self.map_rows(lambda leaf: flatten(leaf, 1)), function=shared(self.function))


def _derivatives(curve: Curve, coef: Array, usable: Array) -> tuple[Array, ...]:
    if curve.function.goes_by_pairs(curve.size):
        return tuple(jnp.where(usable, along(curve.mean, k, list(coef))[1], 0) for k in range(curve.size))
    in_each = jax.vmap(lambda axis: jax.jvp(curve.mean, (coef,), (axis,))[1])
    return tuple(jnp.where(usable, in_each(np.eye(curve.size)), 0))


def _bend(curve: Curve, coef: Array, slopes: Array) -> Array:
    def weighted(at: Any) -> Array:
        return curve.function.total((curve.x, list(at)), slopes)

    if curve.function.goes_by_pairs(curve.size):
        return -as_matrix(derivatives(weighted, list(coef))[2])
    return jax.jacfwd(jax.jacfwd(weighted))(coef)
