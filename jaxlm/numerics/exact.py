"""Matrix products with more digits than float64 keeps, for ill-conditioned designs.

Each factor is cut into slices so short that their products are exact (Ozaki's scheme), which leaves
the work to the ordinary matrix multiplication.
"""

import numpy as np

Pair = tuple[np.ndarray, np.ndarray]  # a value as an unevaluated sum


def product(left: np.ndarray, right: np.ndarray, cuts: int) -> Pair:
    """`left @ right`. Each cut adds about seven digits."""
    balance = _power_of_two(np.abs(left).max(axis=-2, keepdims=True, initial=0))
    left, right = left / balance, right * balance.mT
    bits = (51 - left.shape[-1].bit_length()) // 2
    lefts, left_rests = _slices(left, -1, bits, cuts)
    rights, right_rests = _slices(right, -2, bits, cuts)
    high = low = np.zeros(())
    for i, piece in enumerate(lefts):
        for other in rights[: cuts - i]:
            high, error = two_sum(high, piece @ other)
            low = low + error
        low = low + piece @ right_rests[cuts - i - 1]
    return two_sum(high, low + left_rests[-1] @ right)


def two_sum(a: np.ndarray, b: np.ndarray) -> Pair:
    """a + b, and exactly what rounding took from it."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def refine(X: np.ndarray, y: np.ndarray, weights: np.ndarray, coef: np.ndarray, root: np.ndarray) -> Pair:
    """Least-squares coefficients to the digits that the data holds, and their sum of squares.

    `root @ root.T` must be close to the inverse of XᵀWX. Both the residuals and Xᵀr need the extra
    digits, as in Björck's refinement.
    """
    for _ in range(3):
        fitted, fitted_low = product(X, coef[..., None], 2)
        high, low = two_sum(y[..., None], -fitted)
        high, low = two_sum(high, low - fitted_low)
        score = product(X.mT, weights[..., None] * high, 2)[0] + X.mT @ (weights[..., None] * low)
        step = root.mT @ score
        coef = coef + (root @ step)[..., 0]
    return coef, np.maximum((weights * high[..., 0] ** 2).sum(axis=-1) - (step**2).sum(axis=(-2, -1)), 0)


def _power_of_two(size: np.ndarray) -> np.ndarray:
    return np.ldexp(1.0, np.frexp(size)[1])


def _slices(matrix: np.ndarray, axis: int, bits: int, cuts: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Leading slices, each on one grid along `axis`, and what remains after each."""
    shift = _power_of_two(np.abs(matrix).max(axis=axis, keepdims=True, initial=0)) * 2.0 ** (53 - bits)
    slices, rests = [], []
    for _ in range(cuts):
        slices.append((matrix + shift) - shift)
        rests.append(matrix := matrix - slices[-1])
        shift = shift * 2.0**-bits
    return slices, rests
