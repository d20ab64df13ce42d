"""The hardware, the versions, and the machine's own limits."""

import os
import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .meters import timed

PACKAGES = (
    "jaxlm jax jaxlib numpy scipy pandas formulaic statsmodels scikit-learn glum rustystats "
    "polars polars-ols iminuit optimistix torch"
)


def survey() -> dict[str, Any]:
    device = jax.devices()[0]
    hardware = {
        "processor": _processor(),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9),
        "accelerator": None if device.platform == "cpu" else device.device_kind,
    }
    versions = {"python": platform.python_version()}
    for name in PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return {"backend": device.platform, "hardware": hardware, "versions": versions}


def limits() -> dict[str, float]:
    """The rates of a matrix-vector product too large for any cache, and of a float64 matrix product."""
    xp, width = (np, 2048) if jax.default_backend() == "cpu" else (jnp, 8192)

    def seconds(a: Any, b: Any) -> float:
        return min(timed(lambda: jax.block_until_ready(a @ b))[0] for _ in range(5))

    with jax.enable_x64(True):
        tall, square = xp.ones((32_768, width)), xp.ones((width, width))
        return {
            "bytes_per_second": tall.nbytes / seconds(tall, xp.ones(width)),
            "flops_per_second": 2 * width**3 / seconds(square, square),
        }


def _processor() -> str:
    with suppress(OSError, IndexError):
        return re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return platform.machine()
