"""Algebra on a batch of symmetric matrices, in which one bad matrix gives NaN and stops no other."""

import numpy as np

from jaxlm.numerics.batches import diagonals

_SINGULAR = 1e-13  # the smallest eigenvalue of a correlation matrix that is more than rounding
_NEGLIGIBLE = 1e-9  # as a share of a variance
CANCELLED = 1e-7  # the share of its terms below which a contrast of lost coefficients counts as 0


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """Return L⁻¹ `(problems, p, p)` for Cholesky's lower factor L, or NaN if there is none."""
    scale, eye = np.sqrt(diagonals(matrix))[:, None, :], np.eye(matrix.shape[-1])
    unit = matrix / scale / scale.mT
    sound = np.isfinite(unit).all(axis=(1, 2), keepdims=True)
    sound &= np.linalg.eigvalsh(np.where(sound, unit, eye))[:, :1, None] > _SINGULAR
    return np.where(sound, np.linalg.inv(np.linalg.cholesky(np.where(sound, unit, eye))) / scale, np.nan)


def undetermined(matrix: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Return which of the `free` coordinates take part in a direction along which `matrix` is singular."""
    matrix = np.where(free[:, :, None] & free[:, None, :], matrix, np.eye(free.shape[1]))
    scale = np.sqrt(diagonals(matrix))[:, None, :]
    spectrum, axes = np.linalg.eigh(np.nan_to_num(matrix / scale / scale.mT))
    return ((np.abs(axes) > 1e-6) & (spectrum[:, None, :] <= _SINGULAR)).any(axis=2)


def inverse(matrix: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Return the inverse `(problems, p, p)` of the `free` block, with zeros around it."""
    both = free[:, :, None] & free[:, None, :]
    root = inverse_root(np.where(both, matrix, np.eye(free.shape[1])))
    return np.where(both, root.mT @ root, 0)


def without_rounding(part: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return a `part` `(problems, p, p)` of a covariance, with 0 where it is nothing beside `variances`."""
    kept = diagonals(part) > _NEGLIGIBLE * variances
    scale = np.sqrt(variances)[:, None, :]
    real = kept[:, :, None] & kept[:, None, :] & (np.abs(part) > _NEGLIGIBLE * scale * scale.mT)
    return np.where(real, part, 0)
