"""Tail areas and critical values. Infinite degrees of freedom give the normal and χ² limits."""

import math
from numbers import Real
from statistics import NormalDist
from typing import NamedTuple

import numpy as np


class Test(NamedTuple):
    """A statistic with its degrees of freedom and p-value, each `(problems,)`."""

    stat: np.ndarray  # F, or χ² where `df_resid` is infinite
    df: np.ndarray
    df_resid: np.ndarray
    pvalue: np.ndarray

    @classmethod
    def of(cls, chi2: np.ndarray, df: np.ndarray | int, df_resid: np.ndarray) -> "Test":
        """Make the test of a statistic on the χ² scale, which is `df` times F."""
        from scipy import special

        chi2, df, df_resid = np.broadcast_arrays(np.where(df > 0, chi2, np.nan), df, df_resid)
        limit, pvalue = np.isinf(df_resid), np.empty(chi2.shape)
        stat = np.where(limit, chi2, chi2 / df)
        pvalue[limit] = special.chdtrc(df[limit], stat[limit])
        pvalue[~limit] = special.fdtrc(df[~limit], df_resid[~limit], stat[~limit])
        return cls(stat, df, df_resid, pvalue)


def two_sided(stat: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Return the p-values of t statistics, whose shape `df` broadcasts to."""
    if np.isinf(df).all():  # importing SciPy would take longer than most fits
        sizes = np.abs(stat).ravel() / math.sqrt(2)
        return np.fromiter(map(math.erfc, memoryview(sizes)), float, len(sizes)).reshape(np.shape(stat))
    from scipy import special

    return 2 * special.stdtr(df, -np.abs(stat))  # the small tail itself, so that it keeps its digits


def tail(level: float) -> float:
    """Return the probability on each side of an interval."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise ValueError(f"level must be a number between 0 and 1, such as 0.95, not {level!r}.")
    return (1 - level) / 2


def critical(level: float, df: np.ndarray) -> np.ndarray:
    """Return the t quantile that bounds a central interval, for each entry of `df`."""
    if np.isposinf(df).all():
        return np.full(np.shape(df), -NormalDist().inv_cdf(tail(level)))
    from scipy import special

    distinct, places = np.unique(df, return_inverse=True)  # a quantile costs a root search
    return -np.where(
        np.isposinf(distinct), special.ndtri(tail(level)), special.stdtrit(distinct, tail(level))
    )[places]


def joint_critical(level: float, count: int, df: np.ndarray) -> np.ndarray:
    """Return the same for `count` coefficients together: the root of χ², or of `count` times F."""
    from scipy import special

    chi2 = special.chdtri(count, 2 * tail(level))
    return np.sqrt(np.where(np.isposinf(df), chi2, count * special.fdtri(count, df, level)))


def adjust(pvalues: np.ndarray, method: str) -> np.ndarray:
    """Adjust along axis 0, by Benjamini and Hochberg ("fdr" or "bh") or Holm. NaN is no test."""
    if not isinstance(method, str) or method.lower() not in ("fdr", "bh", "holm"):
        raise ValueError(f'adjust must be "fdr" (also called "bh") or "holm", not {method!r}.')
    pvalues = np.asarray(pvalues, float).T
    order = np.argsort(pvalues, axis=-1)  # NaN goes last
    rising = np.take_along_axis(pvalues, order, axis=-1)
    tests, rank = (~np.isnan(pvalues)).sum(axis=-1, keepdims=True), np.arange(1, pvalues.shape[-1] + 1)
    if method.lower() == "holm":
        raised = np.maximum.accumulate(rising * (tests - rank + 1), axis=-1)
    else:
        raised = np.fmin.accumulate((rising * tests / rank)[..., ::-1], axis=-1)[..., ::-1]
    adjusted = np.empty_like(raised)
    np.put_along_axis(adjusted, order, np.minimum(raised, 1), axis=-1)
    return adjusted.T
