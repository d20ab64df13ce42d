"""A fit of more Parquet than it may hold in memory."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxlm

from ..workload import Answer, Peer, Workload, answer, scaled

COLUMNS = 20
FILE_ROWS = 2**20
FORMULA = "y ~ " + " + ".join(f"x{j}" for j in range(COLUMNS))


def write(folder: Path, rows: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    for first in range(0, rows, FILE_ROWS):
        X = rng.random((COLUMNS, min(FILE_ROWS, rows - first))) - 0.5
        y = rng.poisson(np.exp(0.5 + np.linspace(-0.5, 0.5, COLUMNS) @ X))
        table = pa.table({"y": y} | {f"x{j}": column for j, column in enumerate(X)})
        pq.write_table(table, folder / f"{first:012}.parquet", row_group_size=2**17, use_dictionary=["y"])


def parquet(scale: float) -> Workload:
    import pyarrow.dataset as ds

    from jaxlm.execution.streams import Stream
    from jaxlm.inputs.files import Files

    rows, folder = scaled(50_000_000, scale), tempfile.mkdtemp()  # removed with the process's own folder
    write(Path(folder), rows)
    dataset, passes, fold = ds.dataset(folder), [], Stream.fold
    Stream.fold = lambda *arguments: passes.append(1) or fold(*arguments)

    def fit() -> Answer:
        passes.clear()
        return answer(jaxlm.fit(FORMULA, dataset, family="poisson", progress=False))

    def read(**settings: Any) -> None:
        for _ in passes:
            for _ in dataset.to_batches(**settings):
                pass

    def read_as_the_fit() -> None:
        files = Files(dataset, dataset.schema.names)
        for _ in passes:
            for _ in files.batches():
                pass

    def in_memory():
        table = dataset.to_table()
        return lambda: answer(jaxlm.fit(FORMULA, table, family="poisson"))

    unbuffered = ds.ParquetFragmentScanOptions(pre_buffer=False)
    scans = {
        "Arrow's defaults": partial(read),
        "little read-ahead": partial(
            read, batch_readahead=2, fragment_readahead=2, fragment_scan_options=unbuffered
        ),
    }
    peers = [
        Peer("Arrow's fastest scan, as often", lambda scan=scan: scan, 1 / 3, None, setting=setting, own=True)
        for setting, scan in scans.items()
    ]
    peers.append(Peer("its own passes, only reading", lambda: read_as_the_fit, 1 / 3, None, own=True))
    if rows <= 5_000_000:
        peers.append(Peer("jaxlm in memory", in_memory, tolerance=1e-9, own=True))
    return Workload(
        f"{rows:,} rows × {COLUMNS} columns of Parquet", fit, peers, repeats=1, memory_limit=1.5e9
    )
