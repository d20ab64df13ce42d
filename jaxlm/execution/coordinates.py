"""Rank and well-conditioned coordinates for a whole regression, whatever its designs are."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlm.designs import Augmented, Coded, Constant, Dense, Linear
from jaxlm.execution import conditioning
from jaxlm.execution.arrays import apply, diagonals
from jaxlm.execution.batch import Batch
from jaxlm.execution.conditioning import Basis, Roles
from jaxlm.objectives import Box, Regression


def roles_of(box: Box, start: np.ndarray, dropped: np.ndarray) -> Roles:
    named = ~np.isnan(start)
    partly_started = named & ~(named | box.held).all(axis=1, keepdims=True)
    return Roles(dropped, box.held, np.isfinite(box.lower) | np.isfinite(box.upper) | partly_started)


def columns_of(roles: Roles, part: Any) -> Roles:
    return Roles(*(mask[:, part] for mask in roles))


def join(bases: list[Basis]) -> Basis:
    """One basis from each predictor's."""
    count, ends = max(len(b.null) for b in bases), np.cumsum([0, *(b.null.shape[-1] for b in bases)])
    whole = Basis(*np.zeros((2, count, ends[-1], ends[-1])))
    for basis, first, last in zip(bases, ends, ends[1:], strict=False):
        for matrix, block in zip(whole, basis, strict=True):
            matrix[:, first:last, first:last] = block
    return whole


def unchanged(width: int) -> Basis:
    return Basis(np.eye(width)[None], np.zeros((1, width, width)))


def times(design: Linear, coef: np.ndarray) -> np.ndarray:
    """X @ coef for a dense or a coded design."""
    if isinstance(design, Dense):
        return apply(design.columns, coef)
    assert isinstance(design, Coded)
    first, *rest = design.parts
    total = times(design.dense, coef[:, first])
    for term, part in zip(design.terms, rest, strict=True):
        picked = np.pad(coef[:, part], ((0, 0), (0, 1)))[:, term.codes[0]]
        total = total + (picked if term.values is None else picked * term.values)
    return total


def rotate(model: Regression, transform: np.ndarray) -> Regression:
    """The same model in the coordinates z, where coef = transform @ z."""
    blocks = [transform[:, part, part] for part in model.slices]
    like = np.ones(model.rows.count.shape[1])
    return replace(
        model, designs=tuple(_rotate(*pair, like) for pair in zip(model.designs, blocks, strict=True))
    )


def _rotate(design: Any, transform: np.ndarray, like: np.ndarray) -> Any:
    def confined_to(part: Any) -> bool:
        outside = transform - np.eye(design.width)
        outside[:, np.asarray(part, int)[:, None], part] = 0
        return not outside.any()

    if confined_to([]):
        return design
    if isinstance(design, Augmented) and confined_to(range(design.width - 1)):
        return replace(design, controls=_rotate(design.controls, transform[:, :-1, :-1], like))
    if isinstance(design, Coded) and confined_to(first := design.parts[0]):
        return replace(design, dense=_rotate(design.dense, transform[:, first][:, :, first], like))
    if isinstance(design, Augmented):
        design = replace(design, candidate=np.asarray(design.candidate[:]))
    return Dense(conditioning.rotated(np.asarray(design.matrix(like[None])[:]), transform))


def shared_basis(batch: Batch, rows: np.ndarray, roles: Roles, precision: float) -> Basis | None:
    """A basis for the designs that all problems share, on `rows`. None if they need none."""
    bases, model = [], batch.objective
    for k, (design, part) in enumerate(zip(model.designs, model.slices, strict=True)):
        common = design.controls if isinstance(design, Augmented) else design
        own = columns_of(columns_of(roles, part), slice(common.width))
        basis = unchanged(common.width)
        if isinstance(common, Coded):
            basis = analyse_coded(replace(batch, size=1, peers=0), k, rows, own)
        elif not isinstance(common, Constant) and common.columns.shape[0] == 1:
            X = np.asarray(common.columns)
            if conditioning.inflation(_gram(X[0], rows[0])) > 1e3:
                basis = conditioning.analyse(X, rows, own, precision)
        bases += [basis, unchanged(design.width - common.width)]
    whole = join(bases)
    return whole if whole.null.any() or (whole.transform != np.eye(model.width)).any() else None


def _gram(X: np.ndarray, rows: np.ndarray) -> np.ndarray:
    X = np.asarray(X if rows.all() else X[rows], np.float64)
    return X.T @ X


def _counted_gram(model: Regression) -> Any:
    return model.tangents(np.zeros(model.width))[0].gram(model.rows.count)  # type: ignore[arg-type]


def analyse_coded(batch: Batch, k: int, rows: np.ndarray, roles: Roles) -> Basis:
    """`conditioning.analyse` for one problem's coded design, without building its dummies if it can.

    The dense columns are orthogonalized among themselves. The Gram matrix then shows the rank, unless
    a column is neither clearly independent nor exactly aliased.
    """
    design = batch.objective.designs[k]
    first, like = design.parts[0], np.ones(batch.length)
    blank = batch.objective.rows._replace(y=rows, count=rows, weights=None, offsets=(None,), columns={})

    def dense_basis(dropped: np.ndarray) -> Basis:
        block = conditioning.analyse(
            design.dense.columns, rows, columns_of(roles._replace(dropped=dropped), first)
        )
        whole = unchanged(design.width)
        for matrix, values in zip(whole, block, strict=True):
            matrix[:, first[:, None], first] = values
        return whole

    basis = dense_basis(roles.dropped)
    working = _rotate(design, basis.transform, like)
    gram = batch.with_(designs=(working,), rows=blank, limit=None, barrier=None).sum(_counted_gram)[0]
    vectors = _null_vectors(gram, ~(roles.dropped | roles.fixed | basis.aliased)[0])
    sizes = np.sqrt(np.diag(gram))
    if vectors is None or any(
        np.linalg.norm(times(working, v[None]) * rows) > 1e-10 * np.abs(v) @ sizes
        for v in vectors.T
        if np.abs(v) @ sizes > 0
    ):
        return conditioning.analyse(design.matrix(like), rows, roles)
    null = basis.null[0] + basis.transform[0] @ vectors
    aliased = diagonals(null) != 0
    null[:, aliased] = np.linalg.solve(null[aliased][:, aliased].T, null[:, aliased].T).T
    scale = np.linalg.norm(np.linalg.inv(basis.transform[0]) * np.maximum(sizes, 1e-300)[:, None], axis=0)
    shares = np.abs(null) * scale[:, None]
    null[(shares < 1e-9 * shares.max(axis=0)) & ~np.eye(len(null), dtype=bool)] = 0
    return Basis(dense_basis(roles.dropped | aliased).transform, null[None])


def _null_vectors(gram: np.ndarray, active: np.ndarray) -> np.ndarray | None:
    """Cholesky in column order, skipping dependent columns. None if a pivot is neither large nor tiny."""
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


def to_working(basis: Basis, coef: np.ndarray) -> np.ndarray:
    """z for a start `coef`. Where only some entries are given, they are coordinates of their own."""
    missing = np.isnan(coef)
    if missing.all():
        return coef
    known = np.where(missing, 0, coef)
    z = np.linalg.solve(basis.transform, (known - apply(basis.null, known))[..., None])[..., 0]
    return np.where(missing, np.nan, np.where(missing.any(axis=1, keepdims=True), known, z))


def holding(box: Box, columns: Any) -> Box:
    """`box` with these coefficients held at 0."""
    return Box(*(np.where(columns, 0, bound) for bound in box))
