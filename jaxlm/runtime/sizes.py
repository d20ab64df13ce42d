"""Every size at which the work is cut up or compiled. Sizes count entries of arrays."""

import math
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np

from jaxlm.objectives import Objective
from jaxlm.runtime.devices import are_local

FEW = 32  # problems; so many are taken one at a time, so that a lone fit and its profiles share a program


class Sizes(NamedTuple):
    chunk: int  # the data of the problems that step together
    state: int  # their information matrices
    piece: int  # what a compiled program works on at once
    on_host: int  # and NumPy, whose calls must be long if threads are not to fight for the interpreter
    block: int  # a block of one problem's rows
    kept: int  # the copies of blocks that a chunk keeps from one pass to the next


class Tiling(NamedTuple):
    """How a batch is cut up."""

    length: int  # the rows of a tile, once it is padded
    lanes: int  # the tiles of a part, likewise
    piece: int  # how many of them a compiled program works on at once
    piece_on_host: int  # and NumPy
    kept: int  # as in `Sizes`


CPU = Sizes(chunk=2**22, state=2**20, piece=2**16, on_host=2**20, block=2**21, kept=2**26)
# Compiling repays itself from about so much work, and so many rows besides, since it grows with a row's work.
COMPILED_WORK, COMPILED_ROWS, ALWAYS_COMPILED = 2**22, 2**16, 2**26
OWN_DESIGNS = 4  # times as much where each problem has its own X, whose products XLA does no faster
ONE_PASS = 128  # and for a function that runs only once
LOOPED = 2**21  # problems times cores, from which the host's steps cost more than compiling them would
SENT = 2**27  # the work from which host data goes to an accelerator: about a second of two cores
THREADED = 2**20  # the work from which a batch is shared between the cores
_ROWS_PER_COEFFICIENT = 200  # in a sample; with as many, a step on its curvature gains about a digit
_SAMPLE_ROWS, _SAMPLE_ENTRIES = 2**15, 2**23  # of a stream
_SAMPLE_ROWS_OF_FILES = 2**18  # from so near a start, three passes usually converge


@cache
def of_accelerator(devices: tuple[jax.Device, ...], in_place: bool) -> Sizes:
    """Return the sizes for each of these devices, for data that is `in_place` there or must be sent."""
    local = next(device for device in devices if are_local((device,)))
    memory = (local.memory_stats() or {}).get("bytes_limit", 2**36) // 8
    most = power_of_two(min(2**28, memory // 24))  # several chunks are under way, each with temporaries
    chunk = most if in_place else most // 8  # so that the next is sent while this one is computed
    return CPU._replace(chunk=chunk, state=most // 2, block=chunk, kept=memory // 6)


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


def repays_compiling(model: Objective, problems: float, grouped: bool, repeated: bool) -> bool:
    """Tell whether a CPU is done sooner, or nearly so, if it compiles a function of so many such problems."""
    per_row = model.work / max(model.length, 1)
    if model.is_linear and model.width > 1.5 * per_row:  # libraries do most of the work
        return False
    least = min(COMPILED_WORK + COMPILED_ROWS * per_row, ALWAYS_COMPILED)
    if model.is_linear and per_row < 128 and (grouped or row_entries(model, own=True) > model.width):
        least *= OWN_DESIGNS
    return problems * model.work >= least * (1 if repeated else ONE_PASS)


def repays_sending(model: Objective, problems: float) -> bool:
    """Tell whether an accelerator makes up for its start, its compilation and the copies."""
    return problems * (model.work + model.length * model.width**2 // 32) >= SENT


def splits_rows(model: Objective) -> bool:
    """Tell whether a problem is long enough for several devices to share its rows."""
    return model.is_linear and model.length >= max(2048, 16 * model.width)


def block_rows(model: Objective, table: Sizes) -> int:
    """Return how many of a tall problem's rows are worked on at once."""
    return bucket(max(table.block // (2 * row_entries(model)), 8 * model.width), 1)


def stream_rows(model: Objective, table: Sizes) -> int:
    """Return the same for a stream. A CPU joins its columns on the way, and the copies must stay in cache."""
    return block_rows(model, table._replace(block=table.block // 4) if table is CPU else table)


def tile_rows(model: Objective, devices: int, table: Sizes) -> int:
    """Return the rows in a tile of a problem whose rows so many `devices` share."""
    if not model.is_linear:
        return model.length
    block = devices * block_rows(model, table)
    return block if model.length >= 2 * block else model.length


def group_rows(model: Objective, mean_size: float, table: Sizes) -> int:
    """Return the rows in a group's tile. Short tiles waste less on padding, and long ones on results."""
    return min(bucket(max(int(mean_size) // 4, 4 * model.width, 8), 1), block_rows(model, table) // 2)


def tiling(model: Objective, problems: int, length: int, grouped: bool, table: Sizes) -> Tiling:
    """Return the tiling for tiles of about `length` rows.

    The lanes do not depend on the number of problems, so batches of any size share a program.
    """
    few, square = problems <= FEW and not grouped, (model.width + 1) ** 2
    if model.is_linear:
        length = length if grouped else bucket(length, 1 if few and length < 2**13 else 8)
        stored = row_entries(model)
        own = stored if grouped else row_entries(model, own=True)
        data = own * (length if grouped else max(length, model.length))
        # The gram of a shared design is one product for the batch, unless its pairs would be too many.
        working = length * (4 + (own if length * stored**2 <= 2**24 else stored))
        least = 16 if own < 4 and working < 2**17 else 2  # so that a shared design is read once for many
    else:
        data = _own_entries(model) + grouped * length * row_entries(model)
        work = model.work * length // model.length if grouped else model.work
        # A function that returns its sum, or integrates in each row, holds more than its length shows.
        working, least = max(length * 2 * (4 + model.width), work // 64), 2
    piece = 1 if few else max(power_of_two(table.piece // working), least)
    data = max(data, length)  # where the problems share it all, a result may still have a value for each row
    lanes = power_of_two(min(table.chunk // max(data, 1), FEW if few else table.state // square))
    if problems == 1 and model.is_linear and not grouped:
        lanes = 1
    piece, lanes = min(piece, 128, max(lanes, least)), max(lanes, 1 if few else least)
    return Tiling(length, lanes, min(piece, lanes), max(piece, CPU.on_host // working), table.kept)


def device_tiling(
    model: Objective, tiles: int, length: int, grouped: bool, exact: bool, table: Sizes
) -> Tiling:
    """Return the tiling for so many `tiles` on each device of an accelerator or a mesh.

    Every lane is sent and computed there, so the lanes fit the job: closely, or if `exact` and one
    chunk holds it, exactly.
    """
    own = row_entries(model, own=not grouped) * length if model.is_linear else _own_entries(model)
    data = max(own, length, model.work * length // (256 * max(model.length, 1)))
    most = power_of_two(min(table.chunk // data, table.state // (model.width + 1) ** 2))
    share = -(-tiles // -(-tiles // most))
    lanes = share if exact and tiles == share else bucket(share, 4)
    piece = lanes if table is not CPU else math.gcd(lanes, tiling(model, tiles, length, grouped, CPU).piece)
    return Tiling(length, lanes, piece, piece, table.kept)


def _own_entries(model: Objective) -> int:
    """Return how many numbers are stored for a problem, besides those that the problems share."""
    return sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(model) if leaf.shape[0] > 1)


def traced_together(model: Objective, accelerated: bool) -> int:
    """Return how many problems a caller's trace works on at once."""
    entries = model.length * (row_entries(model, own=True) + (0 if accelerated else 4)) + 3 * model.width**2
    return max(
        power_of_two((2**29 if accelerated else 4 * CPU.piece) // entries), 16 if entries < 2**17 else 2
    )


def stepping_together(model: Objective, size: int) -> int:
    """Return how many of `size` problems share an accelerator's loop.

    Its kernels must outlast their launch. A further round for the stragglers pays only after several others.
    """
    most = max(power_of_two(min(2**24 // (model.width + 1) ** 2, 2**31 // max(model.work, 1))), 256)
    return size if size <= most else min(most, max(-(-size // 8), most // 4))


def shares(tiles: np.ndarray, lanes: int, ways: int) -> list[slice]:
    """Split problems of so many `tiles` each into a multiple of `ways` equal runs that fit in `lanes`."""
    ends, edges = np.concatenate([[0], np.cumsum(tiles)]), [0]
    share = ends[-1] / (ways * max(1, math.ceil(ends[-1] / (ways * lanes))))
    while len(edges) == 1 or edges[-1] < len(tiles):
        done = ends[edges[-1]]
        last = min(ends.searchsorted(done + share), ends.searchsorted(done + lanes, "right") - 1)
        edges.append(max(int(last), edges[-1] + 1))
    return [slice(*pair) for pair in pairwise(edges)]


def borrows_curvature(rows: int, width: int) -> bool:
    """Tell whether the information costs enough, and a sample's is good enough, to step without it."""
    return width >= 16 and rows >= 4 * _ROWS_PER_COEFFICIENT * width


def sample_size(rows: int, width: int) -> int:
    """Return how many of a tall problem's `rows` its start is fitted to."""
    return max(rows // 16, min(rows // 4, _ROWS_PER_COEFFICIENT * width))


def stream_sample_size(model: Objective, rows: int, in_files: bool) -> int:
    """Return the same for a stream of so many `rows`, whose sample must fit in memory."""
    wanted = max(_SAMPLE_ROWS_OF_FILES if in_files else _SAMPLE_ROWS, _ROWS_PER_COEFFICIENT * model.width)
    return min(sample_size(rows, model.width), wanted, _SAMPLE_ENTRIES // row_entries(model))


def sample_of(model: Objective) -> np.ndarray:
    """Return the rows of a tall problem that its start is fitted to."""
    return sample_rows(model.length, sample_size(model.length, model.width))


def sample_rows(rows: int, size: int) -> np.ndarray:
    """Return one row from each of `size` equal stretches, at places that no order or period lines up with."""
    index, stretch, longer = np.arange(size), *divmod(rows, size)
    jitter = (index % 1597 * 987 % 1597) * stretch // 1597  # Fibonacci numbers spread it evenly
    return index * stretch + np.minimum(index, longer) + jitter
