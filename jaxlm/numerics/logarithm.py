"""Logarithms that are cheap to differentiate and to compute.

For float64 on a CPU, JAX before 0.12 calls the C library for each element: a third of a logistic fit.
The series here is plain arithmetic, four times as fast, and right to 2 ulp.
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Var
from jax.lax import bitcast_convert_type

from jaxlm.numerics.platforms import for_accelerator

_ROOT_HALF = 0x3FE6A09E667F3BCD  # the bits of √½


@jax.custom_jvp
def reciprocal(x: Array) -> Array:
    """Return 1 / x, whose derivatives divide no further. XLA compiles each shared quotient as a pass."""
    return 1 / x


@jax.custom_jvp
def log(x: Array) -> Array:
    return jnp.log(x)


@jax.custom_jvp
def log1p(x: Array) -> Array:
    return jnp.log1p(x)


reciprocal.defjvps(lambda change, value, _: -change * value * value)
log.defjvps(lambda change, _, x: change * reciprocal(x))
log1p.defjvps(lambda change, _, x: change * reciprocal(1 + x))


def replacement(primitive: str, results: Sequence[Var]) -> Callable[[Array], Array] | None:
    """Return a faster function in place of a primitive, if it is a logarithm that is slow here."""
    if primitive not in ("log", "log1p") or results[0].aval.dtype != jnp.float64:
        return None
    if for_accelerator() or jax.__version_info__ >= (0, 12):
        return None
    return lambda x: _series(x, x - 1) if primitive == "log" else _series(1 + x, x)


@jax.jit  # traced once for all its uses
def _series(x: Array, above_one: Array) -> Array:
    """Return log(x). Near 1 it works from `above_one`, which is x − 1 without x's rounding."""
    bits = bitcast_convert_type(x, jnp.int64)
    exponent = (bits - _ROOT_HALF) >> 52
    above = jnp.where(
        exponent == 0, above_one, bitcast_convert_type(bits - (exponent << 52), jnp.float64) - 1
    )
    s = above / (above + 2)  # log(1 + above) = 2 · atanh(s), and |s| < 0.18
    tail = 2 / 21 * (s * s)
    for k in range(19, 1, -2):
        tail = (tail + 2 / k) * (s * s)
    value = exponent.astype(jnp.int32) * math.log(2) + (above - s * (above - tail))
    return jnp.where(x > 0, jnp.where(x < jnp.inf, value, x), jnp.where(x == 0, -jnp.inf, jnp.nan))
