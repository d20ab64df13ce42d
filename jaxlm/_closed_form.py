"""Least squares in closed form. It shares no arithmetic with the optimizer, so each checks the other."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxlm.inputs.arrays import as_matrix, as_numbers, as_rows, batch_shape

_SLAB = 2**15  # entries that stay in the cache


class LeastSquares(NamedTuple):
    """The estimates and errors `(..., p)` of least squares, and their covariance `(..., p, p)`."""

    coef: np.ndarray
    se: np.ndarray
    cov: np.ndarray  # with the variance estimated as RSS / (n − p)


def closed_form(
    X: ArrayLike, y: ArrayLike, *, weights: ArrayLike | None = None, error_cov: ArrayLike | None = None
) -> LeastSquares:
    """Solve the normal equations XᵀΣ⁻¹X · coef = XᵀΣ⁻¹y, batched as in `fit_arrays`.

    It uses the singular value decomposition, since XᵀX would halve the digits.

    Args:
        X: The design, `(..., rows, p)`, which must have full rank.
        y: The response, `(..., rows)`. A NaN here or in `X` leaves its row out.
        weights: The diagonal `(..., rows)` of Σ⁻¹. By default Σ is the identity.
        error_cov: Σ itself, `(..., rows, rows)`, in place of `weights`.
    """
    X = np.asarray(as_matrix(X, "X"), np.float64)
    rows, width = X.shape[-2:]
    y = np.asarray(as_rows(y, "y", rows), np.float64)
    if weights is not None and error_cov is not None:
        raise ValueError("Give weights or error_cov, not both.")
    weights = np.asarray(as_rows(1.0 if weights is None else weights, "weights", rows), np.float64)
    batch_shape({"X": X.shape[:-2], "y": y.shape[:-1], "weights": weights.shape[:-1]})
    complete = np.isfinite(y).all()
    for name, values in (("X", X), ("y", 0 if complete else y), ("weights", weights)):
        if np.isinf(values).any():
            row = np.argwhere(np.isinf(values))[0, -2 if name == "X" else -1]
            raise ValueError(f"{name} is infinite in row {row}.")
    if (weights < 0).any():
        raise ValueError(f"weights is negative in row {np.argwhere(weights < 0)[0, -1]}.")

    keep = (weights > 0) & ~np.isnan(X).any(axis=-1)
    if not complete:
        keep, y = keep & ~np.isnan(y), np.nan_to_num(y)
    root = np.sqrt(np.where(keep, weights, 0))
    if root.ndim > 1 or (root != 1).any():
        X, y = np.nan_to_num(X) * root[..., None], y * root
    if error_cov is not None:
        whitener = _whitener(np.asarray(as_numbers(error_cov, "error_cov"), np.float64), keep)
        X, y = whitener @ X, _apply(whitener, y)

    sizes = np.linalg.norm(X, axis=-2, keepdims=True)
    left, spectrum, right = np.linalg.svd(X / np.where(sizes > 0, sizes, 1), full_matrices=False)
    if rows < width or (spectrum[..., -1] <= 1e-14 * spectrum[..., 0]).any():
        raise ValueError("The columns of X are collinear. fit_arrays can tell which are aliased.")
    inverse_root = right.mT / spectrum[..., None, :] / sizes.mT
    (effects, squares), df = _projected(left, y), keep.sum(axis=-1) - width
    cov = inverse_root @ inverse_root.mT * (squares / np.where(df > 0, df, np.nan))[..., None, None]
    return LeastSquares(_apply(inverse_root, effects), np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1)), cov)


def _projected(basis: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates of `y` in an orthonormal basis, and the sum of squares that it leaves."""
    if basis.ndim == 2 and y.ndim == 2 and y.size > _SLAB and len(y) > 128:
        halves = [_projected(basis, half) for half in np.array_split(y, 2)]
        return tuple(map(np.concatenate, zip(*halves, strict=True)))  # type: ignore[return-value]
    effects = _apply(basis.mT, y)
    errors = _apply(basis, effects)
    errors -= y
    return effects, np.vecdot(errors, errors)


def _apply(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return vectors @ matrix.T if matrix.ndim == 2 else (matrix @ vectors[..., None])[..., 0]


def _whitener(error_cov: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """Return Σ^(−½) of the rows that are kept."""
    rows = keep.shape[-1]
    if error_cov.shape[-2:] != (rows, rows):
        raise ValueError(f"error_cov must have the shape ({rows}, {rows}), not {error_cov.shape}.")
    scale = np.sqrt(np.abs(np.diagonal(error_cov, axis1=-2, axis2=-1)))[..., None, :]
    if np.isfinite(error_cov).all() and scale.all():
        correlation = error_cov / scale / scale.mT
        kept = np.where(keep[..., None] & keep[..., None, :], correlation, np.eye(rows))
        spectrum, axes = np.linalg.eigh(kept)
        if np.allclose(correlation, correlation.mT, rtol=0, atol=1e-10) and spectrum.min() > 1e-15 * rows:
            return axes.mT / np.sqrt(spectrum)[..., None] / scale
    raise ValueError("error_cov must be symmetric and positive definite.")
