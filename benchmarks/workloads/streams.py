"""A fit of more Parquet than it may hold in memory."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from .. import ours
from ..workload import Answer, Call, Peer, Workload, scaled

COLUMNS = 20
FILE_ROWS = 2**20
FORMULA = "y ~ " + " + ".join(f"x{j}" for j in range(COLUMNS))


def _shared(name: str) -> Path:
    """Return a path in the temporary folder that all contenders of this race have."""
    return Path(tempfile.gettempdir(), name)


def _dataset(rows: int, seed: int) -> tuple[Any]:
    """The files take too long to write for each call to have its own, so the seed is not used."""
    import pyarrow as pa
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq

    if not (folder := _shared("files")).exists():
        folder.mkdir()
        rng = np.random.default_rng(0)
        for first in range(0, rows, FILE_ROWS):
            X = rng.random((COLUMNS, min(FILE_ROWS, rows - first))) - 0.5
            y = rng.poisson(np.exp(0.5 + np.linspace(-0.5, 0.5, COLUMNS) @ X))
            table = pa.table({"y": y} | {f"x{j}": column for j, column in enumerate(X)})
            pq.write_table(table, folder / f"{first:012}.parquet", row_group_size=2**17, use_dictionary=["y"])
    return (ds.dataset(folder),)


def _fit(dataset: Any) -> Call:
    """The call leaves the number of its passes over the files for `_scan`."""
    from jaxlm.inputs.files import Files

    batches, passes = Files.batches, []

    def counted(files: Files) -> Iterator[Any]:
        yield from batches(files)
        passes.append(files)  # a look at the first batch does not get here

    def call() -> Answer:
        with mock.patch.object(Files, "batches", counted):
            answer = ours.formula(FORMULA, dataset, progress=False)()
        _shared("passes").write_text(str(len(passes)))
        return answer

    return call


def _scan(dataset: Any, read_ahead: bool) -> Call:
    import pyarrow.dataset as ds

    unbuffered = ds.ParquetFragmentScanOptions(pre_buffer=False)
    little = {"batch_readahead": 2, "fragment_readahead": 2, "fragment_scan_options": unbuffered}
    passes = int(_shared("passes").read_text())

    def call() -> Answer:
        for _ in range(passes):
            for _ in dataset.to_batches(**{} if read_ahead else little):
                pass
        return Answer(None)

    return call


def parquet(scale: float) -> Workload:
    rows = scaled(50_000_000, scale)
    scan = partial(Peer, "Arrow's fastest scan", warm=1 / 3, tolerance=None, own=True, repeats=1)
    return Workload(
        f"{rows:,} rows × {COLUMNS} columns of Parquet, beside as many scans as the fit makes",
        partial(_dataset, rows),
        _fit,
        [
            scan(partial(_scan, read_ahead=True), setting="Arrow's defaults"),
            scan(partial(_scan, read_ahead=False), setting="little read-ahead"),
        ],
        limits={"process_bytes": 1.5e9},
        repeats=1,
    )
