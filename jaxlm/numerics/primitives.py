"""JAX's primitives in NumPy, so that a small job can run a traced function without compiling it.

Every array has two batch axes after its own, which leaves the primitives' axis numbers as they are. A
constant scalar may have none.
"""

import importlib
import string
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from jax.lax import RoundingMethod

Rule = Callable[..., Any]

_RENAMED = {"add_any": "add", "sub": "subtract", "mul": "multiply", "neg": "negative", "rem": "fmod"}
_RENAMED |= {"max": "maximum", "min": "minimum", "is_finite": "isfinite", "pow": "power"}
_RENAMED |= {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"}
_RENAMED |= {"gt": "greater", "ge": "greater_equal", "shift_left": "left_shift"}
_RENAMED |= {"shift_right_arithmetic": "right_shift"}
_RENAMED |= {name: f"bitwise_{name}" for name in ("and", "or", "xor", "not")}
_ALIKE = "add abs sign floor ceil square sqrt cbrt exp exp2 expm1 log log2 log1p nextafter"
_ANGLES = "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"
_IN_NUMPY = _RENAMED | {name: name for name in f"{_ALIKE} {_ANGLES}".split()}
_IN_SCIPY = {"logistic": "expit", "lgamma": "gammaln", "erf_inv": "erfinv"}
_IN_SCIPY |= {"igamma": "gammainc", "igammac": "gammaincc", "bessel_i0e": "i0e", "bessel_i1e": "i1e"}
_IN_SCIPY |= {name: name for name in ("erf", "erfc", "digamma", "polygamma")}
_REDUCTIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
_REDUCTIONS |= {name: f"bitwise_{name}" for name in ("and", "or")}


def rule_for(name: str, settings: dict[str, Any], dtype: np.dtype) -> Rule | None:
    """Return the NumPy function of the operands that does a primitive's work, or None if there is none."""
    if rule := elementwise(name, settings, dtype):
        return rule
    if rule := _structural(name, settings, dtype):
        return lambda *operands: rule(*map(np.atleast_2d, operands))
    return None


def elementwise(name: str, settings: dict[str, Any], dtype: np.dtype) -> Rule | None:
    """As `rule_for`, for the primitives that work entry by entry. `dtype` is that of the result."""
    if name in _IN_NUMPY:
        return getattr(np, _IN_NUMPY[name])
    if name in _IN_SCIPY:  # which is slow to import
        return lambda *operands: getattr(importlib.import_module("scipy.special"), _IN_SCIPY[name])(*operands)
    match name:
        case "div" if dtype.kind == "f":  # JAX rounds a quotient of integers towards 0
            return np.divide
        case "integer_pow":
            return partial(_integer_power, exponent=settings["y"])
        case "rsqrt":
            return lambda x: 1 / np.sqrt(x)
        case "one_minus_square":
            return lambda x: (1 + x) * (1 - x)
        case "polynomial":
            return lambda x, *terms: reduce(lambda total, term: total * x + term, terms[::-1])
        case "sinpi":
            return lambda x: np.sin(np.pi * (x - np.rint(x))) * _alternating(x)
        case "cospi":
            return lambda x: np.sin(np.pi * (0.5 - abs(x - np.rint(x)))) * _alternating(x)
        case "round" if settings["rounding_method"] == RoundingMethod.TO_NEAREST_EVEN:
            return np.rint
        case "bitcast_convert_type":
            return lambda x: x.view(dtype)
        case "clamp":
            return lambda low, x, high: np.clip(x, low, high)
        case "select_n":
            return lambda which, *cases: (
                np.where(which, *cases[::-1]) if len(cases) == 2 else np.choose(which, cases)
            )
        case "convert_element_type":
            return lambda x: x.astype(dtype)
    return None


def _structural(name: str, settings: dict[str, Any], dtype: np.dtype) -> Rule | None:
    if (reduction := _REDUCTIONS.get(name.removeprefix("reduce_"))) and "axes" in settings:
        return _reduction(getattr(np, reduction), tuple(settings["axes"]), dtype)
    match name:
        case "broadcast_in_dim":
            return partial(_broadcast, shape=settings["shape"], places=settings["broadcast_dimensions"])
        case "reshape" if settings["dimensions"] is None:
            return lambda x: x.reshape(*settings["new_sizes"], *x.shape[-2:])
        case "squeeze":
            return partial(np.squeeze, axis=tuple(settings["dimensions"]))
        case "transpose":
            return lambda x: x.transpose(*settings["permutation"], -2, -1)
        case "rev":
            return partial(np.flip, axis=tuple(settings["dimensions"]))
        case "slice":
            starts, stops, strides = settings["start_indices"], settings["limit_indices"], settings["strides"]
            key = tuple(map(slice, starts, stops, strides or [1] * len(starts)))
            return lambda x: x[key]
        case "pad" if all(min(sizes) >= 0 for sizes in settings["padding_config"]):
            return partial(_pad, sizes=settings["padding_config"])
        case "concatenate":
            return lambda *parts: np.concatenate(_batched_alike(parts), settings["dimension"])
        case "stack":
            return lambda *parts: np.stack(_batched_alike(parts), settings["axis"])
        case "split":
            return lambda x: np.split(x, np.cumsum(settings["sizes"])[:-1], settings["axis"])
        case "unstack":
            return lambda x: list(np.moveaxis(x, settings["axis"], 0))
        case "iota":
            shape, axis = settings["shape"], settings["dimension"]
            return lambda: _broadcast(np.arange(shape[axis], dtype=dtype)[:, None, None], shape, [axis])
        case "cumsum" if not settings["reverse"]:
            return partial(np.cumsum, axis=settings["axis"])
        case "dot_general":
            return partial(_contract, numbers=settings["dimension_numbers"], dtype=dtype)
    return None


def _alternating(x: np.ndarray) -> np.ndarray:
    """Return −1 where the nearest integer is odd, and else 1."""
    return 1 - 2 * (np.rint(x) % 2)


def _integer_power(x: np.ndarray, exponent: int) -> np.ndarray:
    """Multiply out, which is many times as fast as `np.power`."""
    if exponent < 0:
        return 1 / _integer_power(x, -exponent)
    return reduce(np.multiply, [x] * exponent) if 0 < exponent < 8 else x**exponent


def _reduction(ufunc: np.ufunc, axes: tuple[int, ...], dtype: np.dtype) -> Rule:
    """The result has the operand's type, and a maximum or minimum of nothing is the end of its range."""
    initial = ufunc.identity
    if initial is None:
        ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind == "i" else (-np.inf, np.inf)
        initial = ((False, True) if dtype.kind == "b" else ends)[ufunc is np.minimum]
    return partial(ufunc.reduce, axis=axes, dtype=dtype, initial=initial)


def _broadcast(x: np.ndarray, shape: Sequence[int], places: Sequence[int]) -> np.ndarray:
    x = np.expand_dims(x, [axis for axis in range(len(shape)) if axis not in places])
    return np.broadcast_to(x, (*shape, *x.shape[-2:]))


def _batched_alike(parts: Sequence[np.ndarray]) -> list[np.ndarray]:
    batch = np.broadcast_shapes(*(part.shape[-2:] for part in parts))
    return [np.broadcast_to(part, part.shape[:-2] + batch) for part in parts]


def _pad(x: np.ndarray, value: np.ndarray, sizes: Sequence[tuple[int, int, int]]) -> np.ndarray:
    x, value = _batched_alike([x, value])
    spans = [
        slice(before, before + n + max(n - 1, 0) * between, between + 1)
        for n, (before, _, between) in zip(x.shape, sizes, strict=False)
    ]
    shape = [span.stop + after for span, (_, after, _) in zip(spans, sizes, strict=True)]
    padded = np.full((*shape, *value.shape), value)
    padded[tuple(spans)] = x
    return padded


def _contract(left: np.ndarray, right: np.ndarray, numbers: Any, dtype: np.dtype) -> np.ndarray:
    (left_summed, right_summed), (left_batch, right_batch) = numbers
    first, second = string.ascii_lowercase[: left.ndim - 2], list(string.ascii_uppercase[: right.ndim - 2])
    for i, j in zip((*left_summed, *left_batch), (*right_summed, *right_batch), strict=True):
        second[j] = first[i]
    free = [c for c in [*first, *second] if (c in first) != (c in second)]
    result = [*(first[i] for i in left_batch), *free]
    left, right = left.astype(dtype, copy=False), right.astype(dtype, copy=False)
    return np.einsum(f"{first}...,{''.join(second)}...->{''.join(result)}...", left, right)
