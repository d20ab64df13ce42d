"""Algebra on a batch of symmetric matrices, in which one bad matrix gives NaN and stops no other."""

import numpy as np

from jaxlm.execution.arrays import diagonals

_SINGULAR = 1e-13  # the smallest eigenvalue of a correlation matrix that is more than rounding


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """L⁻¹, where L is Cholesky's lower factor. NaN unless `matrix` is positive definite."""
    scale, eye = np.sqrt(diagonals(matrix))[:, None, :], np.eye(matrix.shape[-1])
    unit = matrix / scale / scale.mT
    sound = np.isfinite(unit).all(axis=(1, 2), keepdims=True)
    sound &= np.linalg.eigvalsh(np.where(sound, unit, eye))[:, :1, None] > _SINGULAR
    return np.where(sound, np.linalg.inv(np.linalg.cholesky(np.where(sound, unit, eye))) / scale, np.nan)


def inverse(matrix: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The inverse of the `free` block, with zeros around it."""
    both = free[:, :, None] & free[:, None, :]
    root = inverse_root(np.where(both, matrix, np.eye(free.shape[1])))
    return np.where(both, root.mT @ root, 0)
