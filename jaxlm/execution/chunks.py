"""How much of a batch goes to the device at once, and in what shape."""

import math
from functools import cache
from typing import Any

import jax

from jaxlm.designs import Augmented, Dense
from jaxlm.execution.arrays import bucket
from jaxlm.objectives import Objective, Regression

SMALL = 2**17  # entries of data; a smaller job is padded freely and compiled cheaply
_CPU_CHUNK = 2**18  # entries in a chunk's working set, so that it stays in the cache
_CPU_BLOCK = 2**19  # likewise for a block of one problem's rows
_CPU_PIECE = 2**14  # and for a piece of either, which costs no call from Python


def row_entries(model: Regression) -> int:
    """The numbers that the designs store for one row."""
    return 1 + sum(a.shape[2] if len(a.shape) > 2 else 1 for d in model.designs for a in d.arrays())


def padded_rows(rows: int, problems: int, entries: int) -> int:
    """The larger the job, the less padding it gets."""
    if problems * rows * entries > SMALL:
        return max(bucket(rows, 8 if problems * rows >= 2**20 else 4), 8)
    return lone_rows(rows) if problems == 1 else max(16, bucket(rows, 1))


def lone_rows(rows: int) -> int:
    return 512 if rows <= 512 else 2 * bucket(-(-rows // 2), 0.5)


def lanes(objective: Objective, rows: int, problems: int, device: Any, grouped: bool) -> int:
    """How many problems a chunk holds."""
    square, shares = objective.width**2, False
    if isinstance(objective, Regression):
        entries = rows * (2 + len(objective.designs) ** 2)
        for design in objective.designs:
            dense = design.controls if isinstance(design, Augmented) else design
            if not grouped and objective.shares_information:
                square, entries, shares = 0, rows // 2, True  # so little is done that larger chunks pay
            elif not grouped and isinstance(dense, Dense) and dense.pairs_up:
                shares = True
            else:
                entries += rows * design.width
    else:
        entries = 4 * max((math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(objective)), default=1)
    entries += 3 * square
    most = _budget(device) // entries
    if device.platform == "cpu":  # a shared matrix is read once for each chunk, so keep problems together
        most = max(most, min(64 if shares else 4, 2**23 // entries))
    return min(2 ** max(most, 1).bit_length() // 2, bucket(problems, 0.25 if entries < 2**12 else 1))


def piece_lanes(objective: Objective, rows: int, grouped: bool) -> int | None:
    """How many of a chunk's problems a CPU works on at once, where that is not all."""
    light = not grouped and isinstance(objective, Regression) and objective.shares_information
    return bucket(_CPU_PIECE // rows, 1) if light and rows <= 512 and objective.width <= 32 else None


def block_rows(model: Regression, device: Any) -> int:
    """How many rows of a tall problem go to the device at once."""
    budget = _CPU_BLOCK if device.platform == "cpu" else _budget(device)
    return bucket(max(budget // (2 * row_entries(model)), 4 * model.width), 1)


def piece_rows(model: Regression, rows: int, device: Any) -> int:
    """How many of a block's `rows` are worked on at once."""
    if device.platform != "cpu" or rows <= block_rows(model, device):
        return rows
    return math.gcd(rows, bucket(max(_CPU_PIECE // row_entries(model), 16 * model.width), 1))


def is_tall(model: Regression, rows: int, device: Any) -> bool:
    """Whether a problem is best read in blocks of rows."""
    if model.is_curve or rows < 16 * model.width:
        return False
    if device.platform == "cpu":
        return rows >= 4 * block_rows(model, device)
    return rows * row_entries(model) > _memory(device) // 6  # blocks would be copied again in every pass


@cache
def _memory(device: Any) -> int:
    """An accelerator's memory, in entries."""
    return (device.memory_stats() or {}).get("bytes_limit", 2**33) // 8


def _budget(device: Any) -> int:
    # Several chunks are under way at once, each with temporaries.
    return _CPU_CHUNK if device.platform == "cpu" else min(2**27, _memory(device) // 48)
