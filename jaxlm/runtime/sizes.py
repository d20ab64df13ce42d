"""Every size at which the work is cut up or compiled. Sizes count entries of arrays."""

import math
from functools import cache
from typing import NamedTuple

import jax
import numpy as np

from jaxlm.objectives import Objective

FEW = 32  # problems; so many are taken one at a time, so that a lone fit and its profiles share a program


class Sizes(NamedTuple):
    chunk: int  # the data of the problems that step together
    lanes: int  # the most problems, or tiles of groups, that do
    piece: int  # what is worked on at once
    block: int  # a block of one problem's rows
    kept: int  # the copies of blocks that a chunk keeps from one pass to the next


CPU = Sizes(chunk=2**21, lanes=2**11, piece=2**16, block=2**19, kept=2**26)
# Compiling repays itself from about so much work, and so many rows besides, since it grows with a row's work.
COMPILED_WORK, COMPILED_ROWS, ALWAYS_COMPILED = 2**22, 2**16, 2**26
ONE_PASS = 32  # how much more work it takes for a function that runs only once
_ROWS_PER_COEFFICIENT = 200  # in a sample; with as many, a step on its curvature gains about a digit


@cache
def of_accelerator(device: jax.Device) -> Sizes:
    memory = (device.memory_stats() or {}).get("bytes_limit", 2**33) // 8
    budget = min(2**27, memory // 48)  # several chunks are under way at once, each with temporaries
    return Sizes(chunk=budget, lanes=2**17, piece=budget // 2, block=budget, kept=memory // 6)


def bucket(size: int, per_doubling: float) -> int:
    """Return the next of a few standard sizes, so that a new size seldom needs a new compilation."""
    doublings = math.ceil(math.log2(max(size, 1)))
    if per_doubling < 1:
        step = round(1 / per_doubling)
        return 2 ** (-(-doublings // step) * step)
    unit = max(1, 2**doublings // (2 * int(per_doubling)))
    return -(-size // unit) * unit


def power_of_two(most: int) -> int:
    """Return the largest power of two that is at most `most`, or 1."""
    return 2 ** max(most, 1).bit_length() // 2


def row_entries(model: Objective, own: bool = False) -> int:
    """Return how many numbers are stored for a row. If `own`, count only those that differ by problem."""
    return sum([math.prod(a.shape[2:]) for a in model.arrays() if a.shape[0] > own])


def repays_compiling(objective: Objective, problems: float, repeated: bool, on_cpu: bool = True) -> bool:
    """Tell whether a function of so many such problems is done sooner, or nearly so, if it is compiled."""
    per_row = objective.work / max(objective.length, 1)
    if on_cpu and objective.is_linear and objective.width > 1.5 * per_row:  # libraries do most of the work
        return False
    least = min(COMPILED_WORK + COMPILED_ROWS * per_row, ALWAYS_COMPILED)
    return problems * objective.work >= least * (1 if repeated or not on_cpu else ONE_PASS)


def borrows_curvature(rows: int, width: int) -> bool:
    """Tell whether the information costs enough, and a sample's is good enough, to step without it."""
    return width >= 16 and rows >= 4 * _ROWS_PER_COEFFICIENT * width


def sample_size(rows: int, width: int) -> int:
    """Return how many of a tall problem's `rows` its start is fitted to."""
    return max(rows // 16, min(rows // 4, _ROWS_PER_COEFFICIENT * width))


def sample_rows(rows: int, size: int) -> np.ndarray:
    """Return one row from each of `size` equal stretches, at places that no order or period lines up with."""
    index, stretch, longer = np.arange(size), *divmod(rows, size)
    jitter = (index % 1597 * 987 % 1597) * stretch // 1597  # Fibonacci numbers spread it evenly
    return index * stretch + np.minimum(index, longer) + jitter
