"""The rank of a design, and coordinates in which it is well conditioned. All in batch, on the host."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.numerics import exact
from jaxlm.numerics.batches import apply, diagonals

EPS = np.finfo(np.float64).eps
WELL_CONDITIONED = 1e5  # a variance inflation factor up to which normal equations keep 11 digits
SINGULAR = 0.01 / EPS  # and one at which they keep none
_BLOCK = 2**18  # entries worked on at once


class Roles(NamedTuple):
    """What is known of each column beforehand: `(problems, p)` masks."""

    dropped: np.ndarray  # already found aliased
    fixed: np.ndarray  # something other than the rows determines its coefficient, so it is never aliased
    kept: np.ndarray  # its coefficient must stay a coordinate of its own: fixed, bounded or started by name

    def of_columns(self, columns: slice | np.ndarray) -> "Roles":
        return Roles(*(mask[:, columns] for mask in self))


class Basis(NamedTuple):
    """coef = transform @ z. An aliased column keeps the identity's column there, and has z = 0."""

    transform: np.ndarray
    # Column j is 0, or if column j of X is aliased, the vector v with v[j] = 1 and X @ v = 0 that
    # involves no other aliased column.
    null: np.ndarray

    @classmethod
    def unchanged(cls, width: int) -> "Basis":
        return cls(np.eye(width)[None], np.zeros((1, width, width)))

    @classmethod
    def joined(cls, bases: Sequence["Basis"]) -> "Basis":
        """Return one basis from those of adjacent sets of columns."""
        count, ends = max(len(b.null) for b in bases), np.cumsum([0, *(b.null.shape[-1] for b in bases)])
        whole = cls(*np.zeros((2, count, ends[-1], ends[-1])))
        for basis, first, last in zip(bases, ends, ends[1:], strict=False):
            for matrix, block in zip(whole, basis, strict=True):
                matrix[:, first:last, first:last] = block
        return whole

    @property
    def aliased(self) -> np.ndarray:
        return diagonals(self.null) != 0

    def to_working(self, coef: np.ndarray) -> np.ndarray:
        """Return z for a start `coef`. If only some entries are given, they are coordinates already."""
        missing = np.isnan(coef)
        if missing.all():
            return coef
        known = np.where(missing, 0, coef)
        z = np.linalg.solve(self.transform, (known - apply(self.null, known))[..., None])[..., 0]
        return np.where(missing, np.nan, np.where(missing.any(axis=1, keepdims=True), known, z))


def triangle(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return R with RᵀR = XᵀWX, by Householder's QR on blocks of rows."""
    n, p = X.shape[-2:]
    step = max(_BLOCK // max(p, 1), 4 * p)
    R = np.zeros((max(len(X), len(weights)), 0, p))
    for first in range(0, n, step):
        root = np.sqrt(weights[:, first : first + step, None], dtype=np.float64)
        block = np.where(root > 0, X[:, first : first + step], 0) * root
        R = np.asarray(np.linalg.qr(np.concatenate([R, block], axis=1) if first else block, mode="r"))
    return R


def analyse(X: np.ndarray, rows: np.ndarray, roles: Roles, precision: float = EPS) -> Basis:
    """Orthogonalize the columns in order, on `rows`.

    A column is aliased if what is left of it could be the rounding of the numbers, of this `precision`,
    that cancelled. So one that is merely ill-conditioned stays, whatever its units and origin.
    """
    tolerance = max(2 * precision, EPS * (32 + np.sqrt(X.shape[-2]) / 4))
    return _orthogonalize(triangle(X, rows), roles, tolerance)


def reweighted(X: np.ndarray, weights: np.ndarray, roles: Roles, basis: Basis) -> Basis:
    """Return the same columns as in `basis`, orthogonal under `weights`, which have no say in the rank."""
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
    """Return a null vector without the entries that rounding alone could explain."""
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
    """Return X @ transform, with each entry right to rounding even where large terms cancel."""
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
    """Return the largest variance inflation factor of one Gram matrix: infinite if it is singular."""
    scale = np.sqrt(np.diag(gram))
    try:
        root = np.linalg.inv(np.linalg.cholesky(gram / np.outer(scale, scale)))
    except np.linalg.LinAlgError:
        return np.inf
    return float(np.nan_to_num((root**2).sum(axis=0).max(initial=1), nan=np.inf))


def changes_only(transform: np.ndarray, columns: np.ndarray) -> bool:
    """Tell whether `transform` is the identity outside the block of these `columns`."""
    outside = transform - np.eye(transform.shape[-1])
    outside[:, columns[:, None], columns] = 0
    return not outside.any()


def null_vectors(gram: np.ndarray, active: np.ndarray) -> np.ndarray | None:
    """Return `Basis.null` of one Gram matrix's `active` columns, by Cholesky's method in their order.

    The result is None if a pivot is neither large nor tiny, since only the rows can then tell.
    """
    p = len(gram)
    makeup, null = np.zeros((p, p)), np.zeros((p, p))  # a row for each unit vector
    for j in np.flatnonzero(active):
        share = makeup[:j, :j] @ gram[:j, j]
        recipe = np.append(-share @ makeup[:j, :j], 1)
        pivot = gram[j, j] - share @ share
        if pivot > 1e-7 * gram[j, j]:
            makeup[j, : j + 1] = recipe / np.sqrt(pivot)
        elif pivot <= 1e-13 * (np.abs(recipe) @ np.sqrt(np.diag(gram)[: j + 1])) ** 2:
            null[: j + 1, j] = recipe
        else:
            return None
    return null
