"""Log-scale functions whose values and automatic derivatives both keep their digits in the tails."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfc, erfinv

from jaxlm.numerics.logarithm import log, log1p, reciprocal

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def times(count: Array, log_value: Array) -> Array:
    """count · log_value, where an impossible event that never happened adds 0."""
    return count * jnp.where((count == 0) & jnp.isinf(log_value), 0, log_value)


def _magnitude(x: Array) -> Array:
    return jnp.where(x < 0, -x, x)  # unlike `abs`, its slope at 0 agrees with the callers' branches


def log_sigmoids(x: Array) -> tuple[Array, Array]:
    """The logs of the logistic function at x and at −x."""
    shared = log1p(jnp.exp(-_magnitude(x)))
    return jnp.where(x < 0, x, 0) - shared, jnp.where(x < 0, 0, -x) - shared


def log_normal_tails(x: Array) -> tuple[Array, Array]:
    """log Φ(x) and log Φ(−x)."""
    size = _magnitude(x)
    far = size > (20 if x.dtype == jnp.float64 else 8)  # beyond it the tail's square underflows
    tail = erfc(jnp.where(far, 1, size) / math.sqrt(2)) / 2
    t = jnp.where(far, size, 20)
    mills = 1 / t * _polynomial([(-1) ** k * math.prod(range(1, 2 * k, 2)) for k in range(9)], 1 / (t * t))
    exponent = -t * t / 2 - _HALF_LOG_2PI
    small = log(jnp.where(far, mills, tail)) + jnp.where(far, exponent, 0)
    large = log1p(-jnp.where(far, mills * jnp.exp(exponent), tail))
    return jnp.where(x < 0, small, large), jnp.where(x < 0, large, small)


def normal_quantile(p: Array) -> Array:
    """Return the x at which Φ(x) = p. Newton's steps restore the digits that 2p − 1 loses in a tail."""
    tail = jnp.where(p < 0.5, p, 1 - p)
    x = math.sqrt(2) * erfinv(2 * jnp.maximum(tail, jnp.finfo(jnp.result_type(p)).eps) - 1)
    for _ in range(2):
        below = log_normal_tails(x)[0]
        x -= (below - log(tail)) * jnp.exp(below + x * x / 2 + _HALF_LOG_2PI)
    return jnp.where(p < 0.5, 1, -1) * jnp.where(tail == 0, -jnp.inf, x)


def log1m_exp(x: Array) -> Array:
    """log(1 − eˣ) for x ≤ 0."""
    near = x > -math.log(2)
    close, far = jnp.where(near, x, -1), jnp.where(near, -1, x)
    return jnp.where(near, log(-jnp.expm1(close)), log1p(-jnp.exp(far)))


@jax.jit
def log_gamma(x: Array) -> Array:
    """log Γ(x) for x > 0, with derivatives that cost a tenth of `gammaln`'s."""
    moved = x + _shift(x)
    small = reciprocal(moved)
    recurrence: Any = math.prod((x + k) * small for k in range(_shift(x)))
    return (x - 0.5) * log(moved) - moved + _HALF_LOG_2PI + _stirling_remainder(small) - log(recurrence)


def log_factorial(count: Array) -> Array:
    """Exactly 0 at 0 and 1, so that a certain event has a log-likelihood of 0."""
    value = log_gamma(count + 1)
    return value - jax.lax.stop_gradient(jnp.where((count == 0) | (count == 1), value, 0))


@jax.jit
def log_rising(base: Array, count: Array | float) -> Array:
    """log Γ(base + count) − log Γ(base) − count · log(base), which vanishes as `base` grows.

    A difference of two log-gammas would lose every digit there.
    """
    shift = _shift(base)
    moved = base + shift
    small = reciprocal(moved)
    # The recurrence is ∏(base + k + count) / ∏(base + k), which is 1 + excess / product.
    product, excess = base * small, count * small
    for k in range(1, shift):
        excess = (excess * (base + k + count) + product * count) * small
        product *= (base + k) * small
    stirling = (moved + count - 0.5) * log1p(count * small) - count
    remainder = _stirling_remainder(reciprocal(moved + count)) - _stirling_remainder(small)
    back = log1p(excess * reciprocal(product))
    return stirling + remainder + count * log1p(shift * reciprocal(base)) - back


def _shift(x: Array) -> int:
    """How far the recurrence must move an argument for Stirling's series to reach full precision."""
    return 8 if x.dtype == jnp.float64 else 3


def _stirling_remainder(small: Array) -> Array:
    """Of log Γ(1 / small)."""
    return small * _polynomial(list(_STIRLING), small * small)


def _polynomial(coefficients: list[float], x: Array) -> Array:
    total = coefficients[-1] * x
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + coefficient) * x
    return total + coefficients[0]
