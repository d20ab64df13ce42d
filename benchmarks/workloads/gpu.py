"""Poisson fits large enough to fill a GPU."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import jax
import jax.numpy as jnp

from .. import ours
from ..peers import irls, pytorch
from ..workload import Peer, Workload, one_pass, scaled

SHAPES = {"many": (1_048_576, 200, 8), "stacked": (262_144, 100, 8), "tall": (16_777_216, 50)}
TARGETS = {"many": (None, 2), "stacked": (2, 2), "tall": (2.5, None)}  # warm, over IRLS and over PyTorch
LIMITS = {"first": 5.0}  # seconds
BLOCKS = 32  # inputs are drawn in blocks, to keep the generator's memory out of the device's peak

ABSENT = "JAX sees no GPU. Install the cuda extra, or try the GPU workloads on the CPU with --scale 0.001."
TRIAL = "A trial on the CPU: these are not GPU figures."


def _shapes(name: str, scale: float) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the shapes of X and y."""
    length, *rest = SHAPES[name]
    full = (BLOCKS * scaled(length // BLOCKS, scale), *rest)
    return full[name == "many" :], full[:-1]


@cache
def _generator(name: str, scale: float) -> Callable[..., tuple[jax.Array, jax.Array]]:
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

    return draw


def _inputs(name: str, scale: float, seed: int) -> tuple[jax.Array, jax.Array]:
    with jax.enable_x64(True):
        keys = jax.random.key(2 * seed), jax.random.split(jax.random.key(2 * seed + 1), BLOCKS)
        return jax.block_until_ready(_generator(name, scale)(*keys))


def _size(name: str, scale: float) -> str:
    X, y = (" × ".join(f"{k:,}" for k in shape) for shape in _shapes(name, scale))
    return f"X {X}, y {y}"


def _peers(name: str, targets: tuple[float | None, float | None]) -> list[Peer]:
    return [
        Peer("IRLS" if name == "tall" else "vmapped IRLS", irls.poisson, warm=targets[0]),
        Peer("PyTorch", pytorch.poisson, warm=targets[1]),
    ]


def on_device(name: str, scale: float) -> Workload:
    X, y = map(math.prod, _shapes(name, scale))
    return Workload(
        f"{_size(name, scale)}, on the device",
        partial(_inputs, name, scale),
        partial(irls.compiled, ours.solve),
        _peers(name, TARGETS[name]),
        one_pass(X + y, rows=y, columns=SHAPES[name][-1]),
        limits=LIMITS,
        memory="device",
    )


def from_host(name: str, scale: float) -> Workload:
    """Every contender copies the inputs to the device, and the estimates and errors back, in its call."""
    return Workload(
        f"{_size(name, scale)}, from the host",
        lambda seed: jax.device_get(_inputs(name, scale, seed)),
        ours.arrays,
        [replace(peer, repeats=2) for peer in _peers(name, (1, 1))],
        limits=LIMITS,
        repeats=3,  # bringing each call's gigabytes of data to the host takes seconds
    )


def for_real(workload: Workload) -> Workload:
    """Return a workload that fails in any contender's process where JAX has fallen back on the CPU."""
    draw = workload.draw

    def checked(seed: int) -> tuple:
        if jax.default_backend() != "gpu":
            raise RuntimeError("JAX sees no GPU in this process")
        return draw(seed)

    return replace(workload, draw=checked)


def as_trial(workload: Workload) -> Workload:
    """Return a workload without its targets, which a CPU can neither meet nor miss."""
    return replace(workload, peers=[replace(peer, warm=None) for peer in workload.peers], limits={})
