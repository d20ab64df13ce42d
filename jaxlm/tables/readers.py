"""Turn one column of pandas, Polars, Arrow or NumPy into `Numbers` or `Labels`."""

from __future__ import annotations

import json
import unicodedata
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .columns import Column, Labels, Numbers

_WIDE_INTEGERS = ("Int128", "UInt128")  # of Polars; NumPy has no such types


def library(value: object) -> str:
    """Return the package that defines a value's type or a base of it, found without importing any."""
    packages = (base.__module__.partition(".")[0] for base in type(value).__mro__)
    return next((package for package in packages if package in ("pandas", "polars", "pyarrow")), "")


def for_numpy(values: Any) -> Any:
    """Return `values` with Polars' 128-bit integers, which NumPy cannot take, as floats."""
    if library(values) != "polars":
        return values
    types = values.dtypes if len(values.shape) == 2 else [values.dtype]
    return values.cast(float) if any(str(dtype) in _WIDE_INTEGERS for dtype in types) else values


def read_column(values: Any, name: str) -> Column:
    """Read a vector `(rows,)` of any library. `name` is what errors call it."""
    match library(values):
        case "pandas" if values.ndim == 1:
            return _from_pandas(values, name)
        case "polars" if len(values.shape) == 1:
            return _from_polars(values, name)
        case "pyarrow":
            return _from_arrow(values, name)
    if isinstance(values, np.ma.MaskedArray):
        return _from_numpy(np.array(values.tolist(), object), name)
    # NumPy would turn the NaN in a list of strings into the string "nan".
    return _from_numpy(np.asarray(values, object if isinstance(values, list | tuple) else None), name)


def _from_numpy(values: NDArray[Any], name: str) -> Column:
    if values.ndim != 1:
        raise ValueError(f"{name!r} must hold one value per row, but its shape is {values.shape}.")
    if values.dtype.kind in "iub" or (values.dtype.char in "fd" and np.isfinite(values).all()):
        return Numbers(name, values, np.zeros(len(values), bool), spotless=True)
    if values.dtype.kind in "fmM":
        return Numbers(name, values, np.isnan(values))
    if values.dtype.kind in "OUST":
        return _from_objects(values.astype(object, copy=False), name)
    raise ValueError(f"{name!r} has the type {values.dtype}, which is neither real numbers nor labels.")


def _from_pandas(series: Any, name: str) -> Column:
    import pandas as pd

    dtype, array = series.dtype, getattr(series, "array", series)
    if isinstance(dtype, np.dtype):
        return _from_numpy(np.asarray(array), name)
    if isinstance(dtype, pd.CategoricalDtype):
        return _declared(array.codes, read_column(dtype.categories, name), bool(dtype.ordered))
    if isinstance(dtype, pd.ArrowDtype):
        return _from_arrow(array.__arrow_array__(), name)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return _from_numpy(np.asarray(array.tz_convert(None)), name)
    if isinstance(dtype, pd.PeriodDtype):
        starts = np.asarray(array.to_timestamp())
        return Numbers(name, starts, np.isnat(starts), period=dtype.freq)
    if isinstance(dtype, pd.StringDtype):
        codes, distinct = array.factorize()
        return _text(name, codes, distinct.tolist())
    if dtype.kind in "iub" and hasattr(dtype, "numpy_dtype"):
        return Numbers(name, array.to_numpy(dtype.numpy_dtype, na_value=0), array.isna())
    if dtype.kind == "f":
        return _from_numpy(array.to_numpy(getattr(dtype, "numpy_dtype", float), na_value=np.nan), name)
    return _from_objects(np.asarray(array, object), name)


def _from_arrow(array: Any, name: str) -> Column:
    import pyarrow as pa

    kind = array.type
    if pa.types.is_floating(kind):  # the usual case, which a stream meets for every batch
        return _from_numpy(array.to_numpy(zero_copy_only=False), name)
    if getattr(kind, "extension_name", "") == "pandas.period":
        return _from_pandas(array.to_pandas(), name)
    if pa.types.is_dictionary(kind):
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        codes = array.indices.cast(pa.int32()).fill_null(-1).to_numpy()
        return _declared(codes, _from_arrow(array.dictionary, name), kind.ordered)
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        encoded = pa.chunked_array(array if isinstance(array, pa.ChunkedArray) else [array])
        encoded = encoded.dictionary_encode().combine_chunks()
        return _text(name, encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist())
    if array.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        return Numbers(
            name, np.asarray(array.fill_null(pa.scalar(0).cast(kind))), np.asarray(array.is_null())
        )
    return _from_numpy(array.to_numpy(zero_copy_only=False), name)


def _from_polars(series: Any, name: str) -> Column:
    import polars as pl

    dtype = series.dtype
    if dtype == pl.Enum:
        codes = series.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return _declared(codes, _from_polars(dtype.categories, name), ordered=True)
    if dtype in (pl.String, pl.Categorical):  # only an Enum declares an order
        distinct = series.unique(maintain_order=True).drop_nulls().cast(pl.String).to_list()
        codes = series.cast(pl.String).cast(pl.Enum(distinct)).to_physical().cast(pl.Int32)
        labels = _text(name, codes.fill_null(-1).to_numpy(), distinct)
        return labels if dtype == pl.String else replace(labels, typed=())  # a factor is meant
    if hasattr(dtype, "ext_name") and dtype.ext_name() == "pandas.period":
        import pandas as pd

        ordinals = series.ext.storage().fill_null(np.iinfo(np.int64).min).to_numpy()  # which is NaT
        unit = pd.PeriodDtype(json.loads(dtype.ext_metadata())["freq"])
        return _from_pandas(pd.arrays.PeriodArray(ordinals, unit), name)
    if str(dtype) in _WIDE_INTEGERS:
        narrow = series.cast(pl.Int64, strict=False)
        if narrow.null_count() > series.null_count():
            return _from_objects(np.array(series.to_list(), object), name)
        series = narrow
    if series.has_nulls() and (dtype.is_integer() or dtype == pl.Boolean):
        return Numbers(name, series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy())
    return _from_numpy(series.to_numpy(), name)


def _from_objects(values: NDArray[Any], name: str) -> Column:
    """Read Python objects as what their distinct values turn out to be."""
    import pandas as pd

    try:
        codes, distinct = pd.factorize(values)
    except TypeError as error:
        raise ValueError(f"{name!r} must hold one number or label per row ({error}).") from None
    match pd.api.types.infer_dtype(distinct):
        case "boolean":
            levels = distinct.astype(bool)
        case "integer":  # larger ones stay objects, since as floats two ids could become one
            levels = distinct.astype(np.int64) if np.abs(distinct).max() < 2**63 else distinct
        case "period":
            return _from_pandas(pd.PeriodIndex(distinct).array.take(codes, allow_fill=True), name)
        case "date" | "datetime" | "datetime64":
            levels = pd.to_datetime(distinct, utc=True).tz_convert(None).to_numpy()
        case "timedelta" | "timedelta64":
            levels = pd.to_timedelta(distinct).to_numpy()
        case _ if all(hasattr(value, "__float__") and not isinstance(value, str) for value in distinct):
            levels = distinct.astype(np.float64)
        case _:
            return _text(name, codes, [v.decode() if isinstance(v, bytes) else str(v) for v in distinct])
    return Numbers(name, np.append(levels, np.zeros(1, levels.dtype))[codes], codes < 0)


def _text(name: str, codes: NDArray[Any], typed: list[str]) -> Labels:
    """Return sorted labels. Outer spaces and the accents' encoding mean nothing. A blank is missing."""
    stripped = [unicodedata.normalize("NFC", value.strip()) for value in typed]
    index = {level: i for i, level in enumerate(sorted(set(stripped) - {""}))}
    recode = np.array([*(index.get(value, -1) for value in stripped), -1], np.int32)
    return Labels(name, recode.take(codes), np.array(list(index), object), typed=tuple(typed))


def _declared(codes: NDArray[Any], categories: Column, ordered: bool) -> Labels:
    """Return levels in the order of `categories`, some of which may have merged or gone as blanks."""
    labels = categories.as_factor()
    order = np.array(list(dict.fromkeys(labels.codes[~labels.missing].tolist())), int)
    recode = np.append(labels.by_row(np.argsort(order), -1), -1).astype(np.int32)
    codes, levels = recode.take(codes), labels.levels[order]
    return replace(labels, codes=codes, levels=levels, declared=True, ordered=ordered, typed=())
