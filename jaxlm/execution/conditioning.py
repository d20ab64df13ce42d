"""The rank of a design, and coordinates in which it is well conditioned. All in batch, on the host."""

from typing import Any, NamedTuple

import numpy as np

from jaxlm.execution import exact
from jaxlm.execution.arrays import apply, diagonals

EPS = np.finfo(np.float64).eps
WELL_CONDITIONED = 1e5  # a variance inflation factor up to which normal equations keep 11 digits
SINGULAR = 0.01 / EPS  # and one at which they keep none
_BLOCK = 2**18  # entries worked on at once


class Roles(NamedTuple):
    """What is known of each column beforehand: `(problems, p)` masks."""

    dropped: Any  # already found aliased
    fixed: Any  # its coefficient is known, so it is never aliased
    kept: Any  # its coefficient must stay a coordinate of its own: fixed, bounded or started by name


class Basis(NamedTuple):
    """coef = transform @ z. An aliased column keeps the identity's column there, and has z = 0."""

    transform: np.ndarray
    # Column j is 0, or if column j of X is aliased, the vector v with v[j] = 1 and X @ v = 0 that
    # involves no other aliased column.
    null: np.ndarray

    @property
    def aliased(self) -> np.ndarray:
        return diagonals(self.null) != 0


def triangle(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """R with RᵀR = XᵀWX, by Householder's QR on blocks of rows."""
    n, p = X.shape[-2:]
    step = max(_BLOCK // max(p, 1), 4 * p)
    found: Any = None
    for first in range(0, n, step):
        root = np.sqrt(weights[:, first : first + step, None], dtype=np.float64)
        block = np.where(root > 0, X[:, first : first + step], 0) * root
        found = np.linalg.qr(block if found is None else np.concatenate([found, block], axis=1), mode="r")
    return found


def analyse(X: np.ndarray, rows: np.ndarray, roles: Roles, precision: float = EPS) -> Basis:
    """Orthogonalize the columns in order, on `rows`.

    A column is aliased if what is left of it could be the rounding of the numbers, of this `precision`,
    that cancelled. So one that is merely ill-conditioned stays, whatever its units and origin.
    """
    tolerance = max(2 * precision, EPS * (32 + np.sqrt(X.shape[-2]) / 4))
    return _orthogonalize(triangle(X, rows), roles, tolerance)


def reweighted(X: np.ndarray, weights: np.ndarray, roles: Roles, basis: Basis) -> Basis:
    """The same columns as in `basis`, orthogonal under `weights`, which have no say in the rank."""
    roles = roles._replace(dropped=roles.dropped | basis.aliased)
    again = _orthogonalize(triangle(X, weights), roles, 0.0)
    usable = np.isfinite(again.transform).all(axis=(1, 2)) & ~again.aliased.any(axis=1)
    return basis._replace(transform=np.where(usable[:, None, None], again.transform, basis.transform))


def _orthogonalize(R: np.ndarray, roles: Roles, tolerance: float) -> Basis:
    count, p = max(len(R), *map(len, roles)), R.shape[-1]
    norms = np.linalg.norm(R, axis=1)
    units, makeup = np.zeros((count, p, R.shape[1])), np.zeros((count, p, p))  # a row for each unit vector
    transform, null = np.tile(np.eye(p), (count, 1, 1)), np.zeros((count, p, p))
    # Kept columns come last and are never subtracted from others, which leaves their coefficients alone.
    for last in (False, True):
        turn = np.broadcast_to((roles.kept == last) & ~roles.dropped, (count, p))
        for j in np.flatnonzero(turn.any(axis=0)).tolist():
            rest, recipe, known = R[:, :, j], np.eye(1, p, j), p if last else j
            for _ in range(2):  # the second pass removes what rounding left of the first
                share = apply(units[:, :known], rest)
                rest = rest - apply(units[:, :known].mT, share)
                recipe = recipe - apply(makeup[:, :known].mT, share)
            size = np.linalg.norm(rest, axis=1)
            noise = tolerance * (np.abs(recipe) * norms).sum(axis=1)
            aliased = turn[:, j] & (size <= noise) & ~roles.fixed[:, j]
            stays = turn[:, j] & ~aliased
            if aliased.any():
                null[aliased, :, j] = _without_noise(R, recipe, noise * aliased, makeup, j)[aliased]
            if not last:
                recipe = recipe / size[:, None]
                units[stays, j], makeup[stays, j] = (rest / size[:, None])[stays], recipe[stays]
            transform[stays, :, j] = recipe[stays]
    return Basis(transform, null)


def _without_noise(
    R: np.ndarray, recipe: np.ndarray, noise: np.ndarray, makeup: np.ndarray, j: int
) -> np.ndarray:
    """A null vector without the entries that rounding alone could explain."""
    others = (np.abs(recipe) > noise[:, None] * np.linalg.norm(makeup, axis=1)) & (
        np.arange(len(recipe.T)) != j
    )
    vector = np.where(others, recipe, np.eye(1, len(recipe.T), j))
    # Among ill-conditioned columns those entries made up for errors in the others, which must now go.
    if (np.linalg.norm(apply(R, vector), axis=1) > noise)[noise > 0].any():
        scale = np.nan_to_num(others / np.linalg.norm(R, axis=1), posinf=0)
        solver = scale[..., None] * np.linalg.pinv(R * scale[:, None])
        for _ in range(2):
            vector = vector - apply(solver, apply(R, vector))
    return vector


def rotated(X: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """X @ transform, with each entry right to rounding even where large terms cancel."""
    count, (n, p) = max(len(X), len(transform)), X.shape[-2:]
    out, step = np.empty((count, n, p)), max(_BLOCK // max(count * p, 1), 64)
    for first in range(0, n, step):
        block = np.asarray(X[:, first : first + step], np.float64)
        missing = ~np.isfinite(block)
        if missing.any():
            block = np.where(missing, 0, block)
        plain = block @ transform
        sizes = np.abs(block).max(axis=1, keepdims=True) @ np.abs(transform)
        cancels = (sizes > 1e3 * np.abs(plain).max(axis=1, keepdims=True)).any()
        out[:, first : first + step] = exact.product(block, transform, 1)[0] if cancels else plain
        if missing.any():
            out[:, first : first + step][np.broadcast_to(missing, plain.shape)] = np.nan
    return out


def inflation(gram: np.ndarray) -> float:
    """The largest variance inflation factor of one Gram matrix, which is infinite if it is singular."""
    scale = np.sqrt(np.diag(gram))
    try:
        root = np.linalg.inv(np.linalg.cholesky(gram / np.outer(scale, scale)))
    except np.linalg.LinAlgError:
        return np.inf
    return float(np.nan_to_num((root**2).sum(axis=0).max(initial=1), nan=np.inf))
