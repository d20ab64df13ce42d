"""Which kind of device the code that is being traced will run on.

CPUs and accelerators want other algebra and other sizes. Inside a caller's `jit` the device is known only
when the program is lowered, and `lax.platform_dependent` would trace every variant for every caller.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import batching, mlir

_platform: ContextVar[str | None] = ContextVar("platform", default=None)


def is_accelerator(platform: str) -> bool:
    return platform != "cpu"


def has_float64(platform: str) -> bool:
    """Tell whether its hardware has float64. A TPU imitates it with fewer digits, and Metal has none."""
    return platform in ("cpu", "gpu", "cuda", "rocm")


def for_accelerator() -> bool:
    """Tell whether this trace is known to be for an accelerator. The CPU's code is safe anywhere."""
    platform = _platform.get()
    return platform is not None and is_accelerator(platform)


@contextmanager
def tracing_for(platform: str) -> Iterator[None]:
    token = _platform.set(platform)
    try:
        yield
    finally:
        _platform.reset(token)


def default_device() -> jax.Device:
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def _likely_platform() -> str:
    return _platform.get() or default_device().platform


def for_its_device(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`, traced for the device that runs it. It must read no other tracer.

    It is traced for the likely device, and again if it is lowered for another kind. Derivatives are taken of
    the first trace.
    """
    leaves, structure = jax.tree.flatten(arguments)
    results: list[Any] = []

    def flat(*leaves: jax.Array) -> list[jax.Array]:
        values, tree = jax.tree.flatten(function(*jax.tree.unflatten(structure, leaves)))
        results.append(tree)
        return values

    values = _bound(_Variants.of(flat, leaves), *leaves)
    return results[0].unflatten(values)


@dataclass(frozen=True, eq=False)
class _Variants:
    """A function of arrays, with its trace for one platform."""

    function: Callable[..., Sequence[jax.Array]]
    platform: str
    traced: ClosedJaxpr
    x64: bool

    @classmethod
    def of(cls, function: Callable[..., Sequence[jax.Array]], arrays: Sequence[Any]) -> "_Variants":
        platform = _likely_platform()
        with tracing_for(platform):  # `partial` keeps JAX from reusing a trace for another platform
            return cls(function, platform, jax.make_jaxpr(partial(function))(*arrays), jax.enable_x64.value)

    def on(self, platform: str, *arrays: jax.Array) -> Sequence[jax.Array]:
        if is_accelerator(platform) == is_accelerator(self.platform):
            return jaxpr_as_fun(self.traced)(*arrays)
        with tracing_for(platform), jax.enable_x64(self.x64), jax.default_matmul_precision("highest"):
            return self.function(*arrays)


_chosen = Primitive("for_its_device")
_chosen.multiple_results = True
_chosen.def_abstract_eval(lambda *_, variants: variants.traced.out_avals)
_chosen.def_impl(lambda *arrays, variants: variants.on(variants.platform, *arrays))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _bound(variants: _Variants, *arrays: jax.Array) -> list[jax.Array]:
    return _chosen.bind(*arrays, variants=variants)


@_bound.defjvp
def _(variants: _Variants, primals: tuple, tangents: tuple) -> Any:
    return jax.jvp(jaxpr_as_fun(variants.traced), primals, tangents)


def _mapped(arrays: Sequence[jax.Array], axes: Sequence[int | None], variants: _Variants) -> Any:
    def function(*leaves: jax.Array) -> Sequence[jax.Array]:
        return jax.vmap(partial(variants.on, _likely_platform()), tuple(axes))(*leaves)

    values = _chosen.bind(*arrays, variants=_Variants.of(function, arrays))
    return values, [0] * len(values)


def _lowered(platform: str, context: Any, *arrays: Any, variants: _Variants) -> Any:
    with jax.enable_x64(variants.x64):
        return mlir.lower_fun(partial(variants.on, platform))(context, *arrays)


def _lowered_elsewhere(context: Any, *arrays: Any, variants: _Variants) -> Any:
    if any(aval.dtype == "float64" for aval in context.avals_in):
        raise ValueError("This device has no true float64. Give solve float32 arrays, or run it on the CPU.")
    return _lowered("other", context, *arrays, variants=variants)


batching.primitive_batchers[_chosen] = _mapped
mlir.register_lowering(_chosen, partial(_lowered, "cpu"), platform="cpu")
mlir.register_lowering(_chosen, partial(_lowered, "gpu"), platform="gpu")
mlir.register_lowering(_chosen, _lowered_elsewhere)
