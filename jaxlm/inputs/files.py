"""Reads some columns of a `pyarrow.dataset`, pass after pass, and names the file that is at fault."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, pairwise
from typing import Any

# Smaller batches leave Python's share too large, and larger ones cost memory.
_BATCH_ROWS, _BATCH_ENTRIES = 2**17, 2**22


def is_dataset(table: object) -> bool:
    """Return whether `table` is a `pyarrow.dataset`, without importing Arrow."""
    return hasattr(type(table), "get_fragments")


def is_in_memory(dataset: Any) -> bool:
    """Return whether a dataset wraps tables, and not files."""
    import pyarrow.dataset as ds

    return isinstance(dataset, ds.InMemoryDataset)


class Files:
    """The files of a dataset, which must stay as they are for as long as the fit reads them."""

    def __init__(self, dataset: Any, columns: Sequence[str]) -> None:
        self._dataset, self._columns = dataset, list(columns)
        self._stamps = _stamps(dataset)
        # Arrow has no public way to the files of a filtered dataset, nor to its filter.
        self._view = {"schema": dataset.schema, "filter": dataset._scan_options.get("filter")}
        self._fragments = list(dataset._get_fragments(self._view["filter"]))
        self._compare_columns()
        self.length = 0
        for fragment in self._fragments:
            with _reading(fragment):
                self.length += fragment.scanner(columns=[], **self._view).count_rows()

    def batches(self) -> Iterator[tuple[Any, str]]:
        """Yield each batch of rows, and where it is from."""
        self._check_unchanged()
        for fragment in self._fragments:
            first, name = 0, _name(fragment) + " as filtered" * (self._view["filter"] is not None)
            with _reading(fragment):
                for batch in self._scan(fragment):
                    if len(batch):
                        yield batch, name + f", counting from its row {first:,}" * (first > 0)
                    first += len(batch)
        self._check_unchanged()

    def _scan(self, fragment: Any) -> Iterator[Any]:
        import pyarrow.dataset as ds
        import pyarrow.parquet as pq

        rows = min(_BATCH_ROWS, 2 ** (_BATCH_ENTRIES // max(1, len(self._columns))).bit_length() // 2)
        is_parquet = isinstance(fragment, ds.ParquetFileFragment)
        groups = fragment.row_groups if is_parquet else ()
        is_long = any(group.num_rows > 2 * rows for group in groups)
        if is_long and self._is_as_stored(fragment):  # a scanner would hold whole row groups
            with fragment.open() as source:
                file = pq.ParquetFile(source, buffer_size=2**16, pre_buffer=False)
                yield from file.iter_batches(rows, [group.id for group in groups], self._columns)
            return
        # It also reads ahead of a slow consumer without bound, unless it is given one row group at a time.
        parts = fragment.split_by_row_group(**self._view) if is_parquet else [fragment]
        how = {"columns": self._columns, "batch_size": rows, "fragment_readahead": 1, **self._view}
        scans: Any = (part.scanner(**how).scan_batches() for part in parts)
        if not is_long:  # then the next can begin meanwhile
            scans = (scan for scan, _ in pairwise(chain(scans, [None])))
        yield from (tagged.record_batch for scan in scans for tagged in scan)

    def _is_as_stored(self, fragment: Any) -> bool:
        """Return whether the dataset shows the file's columns unfiltered, and in their own types."""
        stored = {field.name: field.type for field in fragment.metadata.schema.to_arrow_schema()}
        same = all(stored.get(name) == self._dataset.schema.field(name).type for name in self._columns)
        return same and self._view["filter"] is None

    def _compare_columns(self) -> None:
        """Refuse a column that a file lacks or stores otherwise, which Arrow would fill in or cast."""
        stored = []
        for fragment in self._fragments:
            with _reading(fragment):
                stored.append({field.name: field.type for field in fragment.physical_schema})
        for name in self._columns:
            wanted = self._dataset.schema.field(name).type
            if not any(name in types for types in stored):  # it is in the paths, as a partition's key
                continue
            for fragment, types in zip(self._fragments, stored, strict=True):
                if name not in types:
                    raise ValueError(f"{_name(fragment)} has no column {name!r}, which other files have.")
                if not _reads_as(types[name], wanted):
                    raise ValueError(
                        f"Column {name!r} is {types[name]} in {_name(fragment)}, but {wanted} in the "
                        "dataset's schema, which by default is that of its first file."
                    )

    def _check_unchanged(self) -> None:
        for path, stamp in _stamps(self._dataset).items():
            if stamp != self._stamps[path]:
                raise ValueError(f"{path} has changed since this fit began, which needs it again. Fit again.")


def _stamps(dataset: Any) -> dict[str, Any]:
    if not hasattr(dataset, "files"):
        return {
            path: stamp
            for child in getattr(dataset, "children", ())
            for path, stamp in _stamps(child).items()
        }
    return {info.path: (info.size, info.mtime_ns) for info in dataset.filesystem.get_file_info(dataset.files)}


def _reads_as(stored: Any, wanted: Any) -> bool:
    """Return whether a cast keeps the meaning of the values, or else fails."""
    import pyarrow as pa

    def kind(one: Any) -> Any:
        one = one.value_type if pa.types.is_dictionary(one) else one
        if pa.types.is_integer(one) or pa.types.is_floating(one):
            return "number"
        return "text" if "string" in str(one) else "time" if pa.types.is_timestamp(one) else one

    floats = pa.types.is_floating(stored) and pa.types.is_floating(wanted)
    rounds = floats and stored.bit_width > wanted.bit_width
    return pa.types.is_null(stored) or (kind(stored) == kind(wanted) and not rounds)


def _name(fragment: Any) -> str:
    return getattr(fragment, "path", "the dataset")


@contextmanager
def _reading(fragment: Any) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"Cannot read {_name(fragment)}: {error}") from error
