"""The options that say how rows depend on each other: clusters, times and the errors' covariance."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxlm.inputs.arrays import as_numbers, gathered
from jaxlm.inputs.problem import Whitening
from jaxlm.numerics.batches import take, to_host
from jaxlm.objectives import Regression
from jaxlm.options import Options
from jaxlm.runtime import Batch, Segments
from jaxlm.tables.checks import as_labels
from jaxlm.tables.readers import library, read_column


def read_labels(options: Options, rows: int) -> dict[str, np.ndarray]:
    """Return sorted codes `(rows,)`, -1 where missing, for each of `cluster` and `time`."""
    codes = {}
    for name, given in options.labels.items():
        if isinstance(given, str):
            raise ValueError(f"{name} must be an array. A column's name, such as {given!r}, needs jaxlm.fit.")
        given = gathered(given)
        shape = (len(given),) if library(given) == "pyarrow" else np.shape(given)
        if shape != (rows,):
            raise ValueError(
                f"{name} has the shape {shape}, but needs one label for each of the {rows} rows."
            )
        codes[name] = as_labels(read_column(given, name), name).codes
    return codes


def dependence_of(
    options: Options, labels: Mapping[str, np.ndarray], rows: int, groups: Segments | None = None
) -> tuple[tuple[np.ndarray, ...], np.ndarray | None]:
    """Return the `clusters` and `time` of a `Context`."""
    for name, codes in labels.items():
        if np.shape(codes) != (rows,):
            raise ValueError(f"{name} needs one label for each of the {rows} rows.")
    ways = [np.maximum(codes, 0).astype(np.int64) for name, codes in labels.items() if name != "time"]
    if len(ways) == 2:
        ways.append(ways[0] * (ways[1].max() + 1) + ways[1])
    time = labels.get("time", np.arange(rows)).astype(np.float64) if options.cov == "HAC" else None
    clusters = tuple(_numbered(codes, groups) for codes in ways)
    if groups is None and any(codes.max() == 0 for codes in clusters):
        raise ValueError("cluster has only one label, but needs at least two.")
    return clusters, time


def _numbered(codes: np.ndarray, groups: Segments | None) -> np.ndarray:
    """Number the codes from 0 within each group, so that no group has more numbers than rows."""
    numbers = np.unique(codes, return_inverse=True)[1]
    if groups is None:
        return numbers
    rows, group = groups.order[groups.starts[0] :], np.repeat(np.arange(len(groups.sizes)), groups.sizes)
    pairs, place = np.unique(group * len(codes) + numbers[rows], return_inverse=True)
    within = np.zeros_like(numbers)
    within[rows] = place - np.searchsorted(pairs, group * len(codes))
    return within


def read_error_cov(given: object, rows: int) -> np.ndarray:
    """Return the checked covariance of the errors: `(..., rows, rows)`."""
    matrix = np.array(as_numbers(given, "error_cov"), np.float64)
    if matrix.shape[-2:] != (rows, rows):
        raise ValueError(f"error_cov must have the shape ({rows}, {rows}), not {matrix.shape}.")
    scale = np.sqrt(np.diagonal(matrix, axis1=-2, axis2=-1))[..., None, :]
    correlation = matrix / scale / scale.mT
    try:
        pivots = np.diagonal(np.linalg.cholesky(correlation), axis1=-2, axis2=-1) ** 2
    except np.linalg.LinAlgError:
        pivots = np.zeros(1)
    if not (np.abs(correlation - correlation.mT).max() < 1e-10 and pivots.min() > 1e-15 * rows):
        raise ValueError("error_cov must be symmetric and positive definite.")
    return matrix


def whitened(batch: Batch, error_cov: Any) -> tuple[Batch, Whitening]:
    """Make the errors independent. Each problem is whitened on its usable rows, which stay in place."""
    from scipy.linalg import solve_triangular

    model: Regression = to_host(take(batch.objective, slice(None))).guarded()
    rows, error_cov = model.rows, error_cov[:]
    usable = rows.usable if (rows.usable != rows.usable[0]).any() else rows.usable[:1]
    count = max(len(usable), len(error_cov))
    given, structure = jax.tree.flatten((model.designs, rows.y, rows.offsets, np.ones((1, batch.length))))
    whites, log_det = [np.zeros((max(count, len(a)), *a.shape[1:])) for a in given], np.zeros(count)
    # Problems with the same matrix and the same rows share a factor.
    kind = np.arange(count)
    if len(error_cov) == 1:
        kind = np.unique(usable, axis=0, return_inverse=True)[1].ravel()
    for index in np.split(np.argsort(kind, kind="stable"), np.cumsum(np.bincount(kind))[:-1]):
        keep = np.flatnonzero(usable[index[0] % len(usable)])
        factor = np.linalg.cholesky(error_cov[index[0] % len(error_cov)][np.ix_(keep, keep)])
        log_det[index] = 2 * np.log(np.diag(factor)).sum()
        for array, white in zip(given, whites, strict=True) if keep.size else ():
            own = index if count > 1 else np.arange(len(white))
            part = take(array, own)[:, keep].swapaxes(0, 1).astype(np.float64)
            solved = solve_triangular(factor, part.reshape(len(keep), -1), lower=True, check_finite=False)
            white[own[:, None], keep] = solved.reshape(part.shape).swapaxes(0, 1)
    designs, y, offsets, ones = jax.tree.unflatten(structure, whites)
    rows = rows._replace(y=y, count=usable * 1.0, offsets=offsets)
    return batch.with_(designs=designs, rows=rows, gaps=False), Whitening(batch, error_cov, ones, log_det)
