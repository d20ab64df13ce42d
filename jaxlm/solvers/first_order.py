"""optax as the optimizer. Newton's check and covariance follow it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlm.numerics import linalg
from jaxlm.objectives import Box, Evaluation
from jaxlm.solvers.stopping import Rules


def descend(
    evaluate: Callable[[Any], Evaluation], start: Array, box: Box, optimizer: Any, rules: Rules
) -> tuple[Array, Array]:
    """Return where `optimizer` gets to from one problem's `start` `(p,)`, and in how many steps.

    It sees the mean loss in coordinates where the curvature at the start is 1, so that one learning
    rate suits data in any units.
    """
    import optax

    transform = optax.with_extra_args_support(optax.lbfgs() if optimizer == "lbfgs" else optimizer)
    first = evaluate(start)
    size = jnp.where(first.spread > 0, first.spread, 1)
    information = linalg.restrict(first.information[..., None] / size, ~box.held[:, None])
    diagonal = jnp.abs(linalg.diagonal(information))[:, 0]
    whitener = linalg.inverse_root(information)[0][..., 0]
    rotates = jnp.all(whitener.diagonal() ** 2 * diagonal < 1e12)
    rotates &= jnp.all(box.held | (jnp.isinf(box.lower) & jnp.isinf(box.upper)))  # else bounds would tilt
    root = jnp.sqrt(jnp.where(diagonal > 0, diagonal, 1))
    whitener = jnp.where(rotates, whitener, jnp.diag(1 / root))
    low, high = (box.lower - start) * root, (box.upper - start) * root

    def point(z: Array) -> Array:
        return jnp.clip(start + z @ whitener, *box)

    @jax.custom_jvp
    def loss(z: Array) -> Array:
        return loss_and_slope(z)[0]

    def loss_and_slope(z: Array) -> tuple[Array, Array]:
        at = evaluate(point(z))
        slope = -whitener @ jnp.where(box.held, 0, at.score) / size
        slope = jnp.where(((z <= low) & (slope > 0)) | ((z >= high) & (slope < 0)), 0, slope)
        return jnp.where(jnp.isfinite(at.value), (first.value - at.value) / size, jnp.inf), slope

    @loss.defjvp
    def loss_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        value, slope = loss_and_slope(*primals)
        return value, slope @ tangents[0]

    def unfinished(carry: tuple[Any, ...]) -> Array:
        _, _, (_, slope), steps = carry
        return (first.nobs * (slope @ slope) > 1e3 * rules.tol) & (steps < rules.max_iter)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        z, state, (value, slope), steps = carry
        move, state = transform.update(slope, state, z, value=value, grad=slope, value_fn=loss)
        z = jnp.clip(z + move, low, high)
        return z, state, loss_and_slope(z), steps + 1

    origin = jnp.zeros_like(start)
    carry = (origin, transform.init(origin), loss_and_slope(origin), jnp.zeros((), jnp.int32))
    z, _, _, steps = jax.lax.while_loop(unfinished, step, carry)
    at_bound = jnp.where(z <= low, box.lower, box.upper)
    return jnp.where((z <= low) | (z >= high), at_bound, point(z)), steps
