"""Separation and its kin: directions in which the likelihood rises for ever.

A row is open if its likelihood never falls as its predictor goes to one of the infinities. A direction
that moves some open rows their way, and no other row at all, proves that there is no finite maximum.
"""

from functools import partial

import numpy as np

from jaxlm.designs import Design
from jaxlm.fitting.careful.case import Attempt, Case
from jaxlm.numerics.batches import apply, take

_PROBES = (30.0, 300.0, 1e9, 1e100)  # how far η is moved to see whether a row's likelihood turns back
_MOST_PRUNED = 32  # coordinates of a direction, each of which costs a pass over the rows
_MOST_CONSTRAINTS = 2000  # in a linear program; with more, only rows that are fitted almost perfectly


def open_sides(case: Case, etas: list[np.ndarray]) -> np.ndarray:
    """Return for each row the sign of the infinity to which it is open, or 0."""
    value, (slope, *_), _ = case.row_terms(etas)
    side = np.where(slope != 0, np.sign(slope), np.sign(etas[0]))
    is_open = np.array(case.model.rows.usable)
    for distance in _PROBES:
        far, (far_slope, *_), _ = case.row_terms([etas[0] + side * distance, *etas[1:]])
        falls = (side * far_slope < 0) | (far < value - 1e-9 * np.abs(value))
        # Where the link leaves a domain, NaN marks its edge. Elsewhere it is only an overflow.
        is_open &= ~(falls | (np.isnan(far) & case.model.likelihood.has_edges))
    return side * is_open


def moved_rows(case: Case, attempt: Attempt, k: int, guess: np.ndarray) -> np.ndarray:
    """Return the sign in which `guess` moves each row that is not yet at a limit, or 0 if it hardly does."""
    move = case.times(k, guess) * (case.model.rows.usable & (case.pins(attempt, k) == 0))
    return np.sign(move) * (np.abs(move) > 0.02 * np.minimum(1, np.abs(move).max(axis=1, keepdims=True)))


def _moves(design: Design, vectors: np.ndarray) -> np.ndarray:
    """Return X @ vectors, with 0 wherever that is only the rounding of terms that cancel."""
    moves = np.asarray(design.predict(vectors))
    return moves * (np.abs(moves) > 1e-13 * design.map_numbers(np.abs).predict(np.abs(vectors)))


def exact_direction(case: Case, attempt: Attempt, k: int, sides: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Return a direction near `guess` that moves the rows of `sides` their way by 1 or more.

    It leaves still all other rows that are not yet at a limit, and is 0 for a problem that has none.
    """
    part = case.model.slices[k]
    rest = case.model.rows.usable & (case.pins(attempt, k) == 0) & (sides == 0)
    null, design = case.analyse_one(k, rest).null, case.model.designs[k]

    def least_move(shares: np.ndarray) -> np.ndarray:
        moves = _moves(design, apply(null, shares))
        least = np.where(sides != 0, sides * moves, np.inf).min(axis=1, keepdims=True)
        return np.where(np.abs(moves * rest).max(axis=1, keepdims=True) <= 1e-4 * least, least, 0)

    shares = guess[:, part] * null.any(axis=1)
    least = least_move(shares)
    # A coefficient that the proof can do without has no particular limit, and must not be given a sign.
    spare = np.flatnonzero(shares[np.count_nonzero(shares, axis=1) > 1].any(axis=0))
    for j in spare[::-1] if len(spare) <= _MOST_PRUNED else ():
        fewer = shares * (np.arange(shares.shape[1]) != j)
        moved = least_move(fewer)
        enough = (least > 0) & (moved > 1e-3 * least)
        shares, least = np.where(enough, fewer, shares), np.where(enough, moved, least)
    direction = np.zeros_like(guess)
    direction[:, part] = np.where(least > 0, apply(null, shares) / least, 0)
    return direction


def by_least_squares(case: Case, sides: np.ndarray) -> np.ndarray:
    """Return the direction that best moves each row by its side, as an intercept does for zeros."""
    design, basis = case.model.linear_designs[0], case.analyse_one(0, sides != 0)
    guess, root = np.zeros((case.size, case.model.width)), basis.transform * ~basis.aliased[:, None]
    guess[:, case.model.slices[0]] = apply(root, apply(root.mT, design.score(sides)))
    return guess


def by_linear_program(case: Case, attempt: Attempt, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each problem the most open rows that one direction can move, and that direction."""
    part = case.model.slices[0]
    moved, guess = np.zeros_like(sides), np.zeros((case.size, case.model.width))
    active = case.model.rows.usable & (case.pins(attempt, 0) == 0)
    sides = sides * active
    if (sides != 0).sum(axis=1).max() > _MOST_CONSTRAINTS:
        slope = np.abs(case.row_terms(case.predictors(attempt))[1][0])
        sides = sides * (slope < 1e-6 * np.maximum(slope.max(axis=1, keepdims=True), 1))
    null = case.analyse_one(0, active & (sides == 0)).null
    for i in np.flatnonzero(sides.any(axis=1) & null.any(axis=(1, 2))):
        one, rows = take(case, [int(i)]), np.flatnonzero(sides[i])
        vectors = null[i][:, null[i].any(axis=0)]
        design = one.model.designs[0].map_rows(partial(np.take, indices=rows, axis=1))
        gains = sides[i, rows, None] * _moves(design, vectors.T).T
        if gains.any():
            upper, lower = np.isfinite(one.box.upper[0, part]), np.isfinite(one.box.lower[0, part])
            movable, shares = _most_rows(gains, np.concatenate([vectors[upper], -vectors[lower]]))
            moved[i, rows], guess[i, part] = sides[i, rows] * movable, vectors @ shares
    return moved, guess


def _most_rows(gains: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the most gains that an x with gains @ x ≥ 0 and bounds @ x ≤ 0 can make positive, and that x."""
    from scipy import sparse
    from scipy.optimize import linprog

    scale = np.linalg.norm(gains, axis=0)
    scale[scale == 0] = 1
    _, spectrum, axes = np.linalg.svd(gains / scale, full_matrices=False)
    seen = spectrum > 1e-13 * spectrum[0]
    to_x = (axes[seen] / spectrum[seen, None] / scale).T  # orthonormal gains suit the solver's tolerances
    gains = gains @ to_x
    gains /= np.maximum(np.linalg.norm(gains, axis=1, keepdims=True), 1e-300)
    n, width = gains.shape
    result = linprog(
        np.r_[np.zeros(width), -np.ones(n)],
        A_ub=sparse.block_array([[-gains, sparse.eye_array(n)], [bounds @ to_x, None]]),
        b_ub=np.zeros(n + len(bounds)),
        bounds=[(None, None)] * width + [(0, 1)] * n,
    )
    x = result.x if result.success else np.zeros(width + n)
    return x[width:] > 0.5, to_x @ x[:width]
