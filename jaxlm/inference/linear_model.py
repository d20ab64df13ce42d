"""What only normal errors allow: limits for σ², and inference across several responses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.inference import diagnostics, distributions, matrices, wald
from jaxlm.inference.distributions import Test
from jaxlm.inference.hypotheses import Hypothesis
from jaxlm.inference.ratios import TermColumns
from jaxlm.inference.solution import Solution


class Multivariate(NamedTuple):
    """A MANOVA's criterion and its test."""

    value: float  # of the criterion itself
    test: Test  # its approximate F


def variance_limits(solution: Solution, level: float) -> np.ndarray:
    """Return the χ² limits for σ²: `(problems, 2)`."""
    from scipy.special import chdtri

    if not solution.is_gaussian or not isinstance(solution.options.dispersion, str):
        raise ValueError("dispersion_interval is for a gaussian fit that estimates one variance.")
    if solution.is_robust:
        raise ValueError(
            "dispersion_interval takes the errors as independent with one variance, so it would ignore "
            "cluster= or a robust cov=. Take the quantiles of bootstrap().dispersion."
        )
    tail = distributions.tail(level)
    df, places = np.unique(solution.df_resid, return_inverse=True)
    quantiles = chdtri(np.where(df > 0, df, np.nan)[:, None], [tail, 1 - tail])
    return solution.deviance[:, None] / quantiles[places]


def residual_cov(solution: Solution) -> np.ndarray:
    """Return the errors' covariance `(m, m)` between m problems, which are responses on one design."""
    data = solution.data
    shared = solution.is_linear_model and not data.batch.groups and solution.options.error_cov is None
    if shared:
        rows = data.model.rows
        leaves = [
            *data.model.designs[0].arrays(),
            rows.count,
            *([] if rows.weights is None else [rows.weights]),
        ]
        shared = all(leaf.shape[0] == 1 for leaf in leaves)
    if not shared or not solution.size:
        raise ValueError(
            'This is for a linear model of several responses on one design, as in "y1 + y2 ~ x".'
        )
    residuals = diagnostics.residuals(solution, "pearson", np.random.default_rng(0))
    missing = np.isnan(residuals)
    if (missing != missing[0]).any():
        raise ValueError(
            "The responses must be missing in the same rows. Drop the rows in which any is missing."
        )
    residuals = np.where(missing, 0, residuals * np.sqrt(np.asarray(rows.count)))
    return residuals @ residuals.T * solution.per_df(1)[0]


def _require_plain(solution: Solution) -> None:
    options = solution.options
    if solution.is_robust or options.cov == "opg" or options.fixed or options.bounds:
        raise ValueError("Inference across responses needs the default covariance, and no fixed or bounds.")


def cross_cov(solution: Solution) -> np.ndarray:
    """Return Σ ⊗ (XᵀX)⁻¹, the covariance of all m responses' coefficients: `(m, p, m, p)`."""
    between, estimates = residual_cov(solution), solution.estimates
    _require_plain(solution)
    known = np.where(solution.has_error[0], 1, np.nan)
    within = estimates.to_coefficients(estimates.inverse)[0] * np.outer(known, known)
    return between[:, None, :, None] * within[:, None, :]


def manova(
    solution: Solution, tested: Hypothesis | Sequence[TermColumns], criterion: str
) -> list[Multivariate]:
    """Test one linear hypothesis about every response, or each term by type II."""
    if criterion not in _CRITERIA:
        raise ValueError(f"The tests of a MANOVA are {', '.join(_CRITERIA)}, not {criterion!r}.")
    estimates, between, df = solution.estimates, residual_cov(solution), solution.df_resid[0]
    root = matrices.inverse_root(between[None] * df)[0]
    _require_plain(solution)
    if np.isnan(root).any():
        raise ValueError("The residuals are collinear, or there are more responses than degrees of freedom.")
    if isinstance(tested, Hypothesis):
        known = 1 + 0 * wald.errors(solution, tested.contrasts[None])
        effects = [wald.effects(estimates, estimates.inverse, *tested) * known]
    else:
        effects = []
        for term in tested:
            own, before = term.columns & estimates.counted[0], term.relatives & estimates.counted[0]
            if own.any():
                joint = wald.effects(estimates, estimates.inverse, wald.selectors(own, before))
                effects.append(joint[:, before.sum() :])
            else:
                effects.append(np.full((solution.size, 1), np.nan))
    results = []
    for effect in effects:
        m, q = effect.shape
        # These are the eigenvalues of E⁻¹H.
        roots = np.linalg.svdvals(root @ effect) ** 2 if np.isfinite(effect).all() else np.full(1, np.nan)
        value, odds, df1, df2 = _CRITERIA[criterion](roots, m, q, df)
        results.append(Multivariate(value, Test.of(np.array([odds * df2]), np.array([df1]), np.array([df2]))))
    return results


def _wilks(roots: np.ndarray, m: int, q: int, df: float) -> tuple[float, float, float, float]:
    """Return the criterion, F times df1/df2, df1 and df2, by Rao's approximation."""
    log = np.log1p(roots).sum()
    t = np.sqrt((m * m * q * q - 4) / (m * m + q * q - 5)) if m * m + q * q > 5 else 1
    return np.exp(-log), np.expm1(log / t), m * q, (df - (m - q + 1) / 2) * t - (m * q - 2) / 2


def _pillai(roots: np.ndarray, m: int, q: int, df: float) -> tuple[float, float, float, float]:
    trace, s = (roots / (1 + roots)).sum(), min(m, q)
    return trace, trace / (1 / (1 + roots)).sum(), m * q, s * (df - m + s)


_CRITERIA = {"pillai": _pillai, "wilks": _wilks}
