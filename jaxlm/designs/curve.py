"""A predictor that is not linear in its coefficients."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxlm.designs.base import Design
from jaxlm.designs.columnar import Transposed
from jaxlm.numerics.mapping import shared
from jaxlm.numerics.programs import Program, trace, unwrapped


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Curve(Design):
    function: Program  # of (x, coef), for all rows at once: a curve may couple them
    x: Any
    size: int = field(metadata={"static": True})

    @classmethod
    def of(cls, f: Callable[..., Any], x: Any, names: Sequence[str]) -> "Curve":
        """Trace `f(x, **params)`. The arrays in `x` have rows on their last axis."""
        function, rows = unwrapped(f), jax.tree.leaves(x)[0].shape[-1]
        try:
            inspect.signature(function).bind(x, **dict.fromkeys(names))
        except TypeError as error:
            raise ValueError(f"start does not match the arguments of the curve: {error}.") from None

        def mean(arguments: tuple[Any, Sequence[Array]]) -> Array:
            try:
                value = jnp.asarray(
                    function(arguments[0], **dict(zip(names, arguments[1], strict=True))), float
                )
            except KeyError as error:
                if not isinstance(x, dict):
                    raise
                raise ValueError(f"The curve reads {error}, but x has only {list(x)}.") from error
            if value.shape not in ((), (rows,)):
                raise ValueError(f"The curve must give one value for each of {rows} rows, not {value.shape}.")
            return jnp.broadcast_to(value, (rows,))

        row, scalar = jax.ShapeDtypeStruct((rows,), float), jax.ShapeDtypeStruct((), float)
        example = (jax.tree.map(lambda _: row, x), [scalar] * len(names))
        return cls(trace(mean, example, "The curve"), x, len(names))

    @property
    def width(self) -> int:
        return self.size

    def predict(self, coef: Array) -> Array:
        return self.function((self.x, list(coef)))

    def tangent(self, coef: Array, usable: Array) -> Transposed:
        along = jax.vmap(lambda axis: jax.jvp(self.predict, (coef,), (axis,))[1])
        return Transposed(jnp.where(usable, along(jnp.eye(self.size, dtype=coef.dtype)), 0))

    def arrays(self) -> list[Any]:
        return jax.tree.leaves(self.x)

    def map_rows(self, function: Callable[[Any], Any]) -> Self:
        return replace(self, x=jax.tree.map(function, self.x))

    def flattened(self, flatten: Callable[[Any, int], Any]) -> Self:
        return replace(self.map_rows(lambda leaf: flatten(leaf, 1)), function=shared(self.function))

    def bend(self, coef: Array, slopes: Array, usable: Array) -> Array:
        """Σ slopeᵢ · ∇²ηᵢ: the part of the Hessian that Gauss-Newton leaves out."""
        return jax.jacfwd(lambda at: self.tangent(at, usable).score(slopes))(coef)
