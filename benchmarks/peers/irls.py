"""What a good JAX user writes: hand-derived weights, a `while_loop` and a Cholesky solve."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve

from ..workload import Answer, Call


def irls(X: jax.Array, y: jax.Array, logit: bool = False) -> Answer:
    """Poisson or logistic regression, with the intercept in the first column."""

    def step(state: tuple) -> tuple:
        coef, _, _, count = state
        mean = jax.nn.sigmoid(X @ coef) if logit else jnp.exp(X @ coef)
        weight = mean * (1 - mean) if logit else mean
        score, root = (y - mean) @ X, jnp.linalg.cholesky((X.T * weight) @ X)
        move = cho_solve((root, True), score)
        return coef + move, root, score @ move, count + 1

    eye = jnp.eye(X.shape[1])
    start = eye[0] * (jax.scipy.special.logit if logit else jnp.log)(y.mean())
    coef, root, _, _ = jax.lax.while_loop(
        lambda s: (s[2] > 1e-12) & (s[3] < 50), step, (start, eye, jnp.inf, 0)
    )
    return Answer(coef, jnp.sqrt(jnp.diag(cho_solve((root, True), eye))))


@cache
def _jitted(function: Callable[..., Answer], **settings: Any) -> Callable[..., Answer]:
    return jax.jit(partial(function, **settings))


def compiled(function: Callable[..., Answer], *inputs: Any, **settings: Any) -> Call:
    """Under `jit` in float64. The results end where the inputs are: on the host or on the device."""
    jitted = _jitted(function, **settings)
    finish = jax.device_get if isinstance(inputs[0], np.ndarray) else jax.block_until_ready

    def call() -> Answer:
        with jax.enable_x64(True):
            return finish(jitted(*inputs))

    return call


def _over(one: Callable[[Any], Answer], problems: Any, chunk: int | None) -> Answer:
    return jax.lax.map(one, problems, batch_size=chunk) if chunk else jax.vmap(one)(problems)


def _poisson(X: jax.Array, Y: jax.Array, chunk: int | None = None) -> Answer:
    if Y.ndim == 1:
        return irls(X, Y)
    if X.ndim == 2:
        return _over(partial(irls, X), Y, chunk)
    return _over(lambda problem: irls(*problem), (X, Y), chunk)


def _screen(X: jax.Array, y: jax.Array, candidates: jax.Array, chunk: int) -> Answer:
    return _over(lambda column: irls(jnp.column_stack([X, column]), y, logit=True), candidates, chunk)


poisson, screen = partial(compiled, _poisson), partial(compiled, _screen)
