"""Run one series of cases and give its record."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax

from ..isolation import describe
from ..meters import time_calls, watch_memory
from .cases import Case


def measure(series: Callable[[float], Iterator[Case]], scale: float) -> dict[str, Any]:
    warnings.simplefilter("ignore")  # five rows are often separated
    jax.devices()
    return {"cases": [{"label": case.label, "tenfold": case.tenfold} | _run(case) for case in series(scale)]}


def _run(case: Case) -> dict[str, Any]:
    peak = watch_memory()
    try:
        timing = time_calls(case.call, repeats=1, fill=0.15)
    except Exception as error:
        return {"error": describe(error)}
    result = timing.result
    outputs = (
        [getattr(result, name, None) for name in ("coef", "se", "cov")] if hasattr(result, "coef") else result
    )
    return {
        "seconds": timing.warm,
        "first": timing.first,
        "peak_bytes": peak(),
        "input_bytes": _bytes(case.inputs),
        "output_bytes": _bytes(outputs),
    }


def _bytes(arrays: Any) -> int:
    return sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(arrays))
