"""Poisson fits large enough to fill a GPU."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxlm

from ..peers import irls, pytorch
from ..workload import Answer, Peer, Workload, one_pass, scaled
from .batches import fit

SHAPES = {"many": (1_048_576, 200, 8), "stacked": (262_144, 100, 8), "tall": (16_777_216, 50)}
TARGETS = {"many": (None, 2), "stacked": (2, 2), "tall": (2.5, None)}  # over IRLS and over PyTorch
BLOCKS = 32  # inputs are drawn in blocks, to keep the generator's memory out of the device's peak


def _inputs(name: str, scale: float) -> tuple[jax.Array, jax.Array]:
    length, *rest = SHAPES[name]
    length, p = scaled(length // BLOCKS, scale), rest[-1]

    def design(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jnp.where(jnp.arange(p) == 0, 1.0, jax.random.normal(key, shape))

    def coefficients(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return (0.55 / p**0.5 * jax.random.normal(key, shape)).at[..., 0].add(1.5)

    @jax.jit
    def draw(common: jax.Array, keys: jax.Array) -> tuple[jax.Array, jax.Array]:
        shared = design(common, tuple(rest))

        def block(key: jax.Array) -> tuple[jax.Array | None, jax.Array]:
            a, b, c = jax.random.split(key, 3)
            X = shared if name == "many" else design(a, (length, *rest))
            coef = coefficients(common, (p,)) if name == "tall" else coefficients(b, (length, 1, p))
            y = jax.random.poisson(c, jnp.exp((X * coef).sum(-1))).astype(float)
            return None if name == "many" else X, y

        X, y = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), jax.lax.map(block, keys))
        return shared if X is None else X, y

    with jax.enable_x64(True):
        return jax.block_until_ready(draw(jax.random.key(0), jax.random.split(jax.random.key(1), BLOCKS)))


def _size(X: Any, y: Any) -> str:
    return ", ".join(f"{name} {' × '.join(f'{k:,}' for k in a.shape)}" for name, a in (("X", X), ("y", y)))


def _peers(X: Any, y: Any, targets: tuple[float | None, float | None]) -> list[Peer]:
    return [
        Peer("vmapped IRLS" if y.ndim > 1 else "IRLS", partial(irls.poisson, X, y), targets[0]),
        Peer("PyTorch", partial(pytorch.poisson, X, y), targets[1]),
    ]


def on_device(name: str, scale: float) -> Workload:
    def solve(X: jax.Array, y: jax.Array) -> Answer:
        result = jaxlm.solve(X, y, family="poisson")
        return Answer(result.coef, jnp.sqrt(jnp.diagonal(result.cov, axis1=-2, axis2=-1)))

    X, y = _inputs(name, scale)
    return Workload(
        f"{_size(X, y)}, on the device",
        irls.compiled(solve, X, y),
        _peers(X, y, TARGETS[name]),
        one_pass(X, y, rows=y.size, columns=X.shape[-1]),
        memory="device",
    )


def from_host(name: str, scale: float) -> Workload:
    X, y = map(np.array, _inputs(name, scale))
    return Workload(f"{_size(X, y)}, from the host", fit(X, y, "poisson"), _peers(X, y, (1, 1)))
