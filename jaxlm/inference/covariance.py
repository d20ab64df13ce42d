"""Covariances of the estimates in working coordinates, as R's sandwich package defines them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxlm.inference import information, matrices, resampling, scores
from jaxlm.inference.data import Data
from jaxlm.inference.fitted import Fitted
from jaxlm.runtime.sizes import bucket
from jaxlm.runtime.streams import Stream

_ONE = np.ones(1)
_MOST_SUMMED = 2**13  # clusters; with more, the totals of a block of rows would outweigh the block


class Covariance(NamedTuple):
    """The covariance in working coordinates: `matrix` `(problems, p, p)` times `scale` `(problems,)`."""

    matrix: np.ndarray  # which problems may share
    scale: np.ndarray
    clusters: np.ndarray | None = None  # their number, in the way that has fewest
    # Columns `(problems, p, p)` that span the directions in which the coefficients rest on one row or
    # cluster. `matrix` is right only for the contrasts that these do not move.
    lost: np.ndarray | None = None


def covariance(fitted: Fitted) -> Covariance:
    """Return the covariance of the kind that the options ask for."""
    kind = fitted.options.cov
    return (_clustered if fitted.options.ways and kind != "jackknife" else _KINDS[kind])(fitted)


def _observed(fitted: Fitted) -> Covariance:
    return Covariance(fitted.estimates.inverse, fitted.dispersion)


def _expected(fitted: Fitted) -> Covariance:
    return Covariance(information.bread(fitted), fitted.dispersion)


def _opg(fitted: Fitted) -> Covariance:
    # The scores were taken at a dispersion of 1.
    meat = fitted.data.sum(scores.independent)
    return Covariance(matrices.inverse(meat, information.free(fitted)), fitted.dispersion**2)


def _sandwich(fitted: Fitted, meat: np.ndarray) -> np.ndarray:
    bread, free = information.bread(fitted), information.free(fitted)
    return bread @ np.where(free[:, :, None] & free[:, None, :], meat, 0) @ bread


def _heteroscedastic(fitted: Fitted, corrected: bool = False) -> Covariance:
    scale = fitted.per_df(fitted.estimates.nobs) if corrected else _ONE
    return Covariance(_sandwich(fitted, fitted.data.sum(scores.independent)), scale)


def _leveraged(fitted: Fitted, power: int) -> Covariance:
    """Return HC2 or HC3. A row of leverage 1 has no residual, so the coefficients that it moves are lost."""
    data, hat, expected = fitted.data, information.hat_of(fitted), fitted.has_expected
    inverse = hat.inverse
    meat, exact_rows = data.sum(scores.leveraged, hat, power=power, expected=expected)
    lost = None
    if exact_rows.any():
        theirs = inverse @ data.sum(scores.exactly_fitted, hat, expected=expected) @ inverse
        further = len(fitted.names) - inverse.shape[-1]
        part, whole = (np.pad(cov, ((0, 0), (0, further), (0, further))) for cov in (theirs, inverse))
        lost = matrices.without_rounding(
            fitted.estimates.to_coefficients(part), fitted.estimates.variances(whole)
        )
    return Covariance(_sandwich(fitted, meat), _ONE, lost=lost)


def _labelled(fitted: Fitted, labels: np.ndarray) -> Data:
    """Return the data with these labels `(rows,)`, for the functions of `scores`."""
    data = fitted.data
    if fitted.likelihood is None:
        return data.with_(labels=labels[None])
    rows = data.model.rows
    return data.with_(rows=rows._replace(columns={**rows.columns, scores.LABEL: labels[None]}))


def _autocorrelated(fitted: Fitted) -> Covariance:
    time = fitted.data.context.time
    assert time is not None
    meat = _labelled(fitted, time).map(scores.autocorrelated, lags=fitted.options.lags)
    return Covariance(_sandwich(fitted, meat), _ONE)


def _cluster_meat(fitted: Fitted, codes: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(fitted.data.batch, Stream):
        return scores.from_totals(
            *scores.streamed_totals(fitted.data.common(), fitted.estimates.point, codes)
        )
    data, clusters = _labelled(fitted, codes), max(64, bucket(int(codes.max()) + 1, 1))
    if data.batch.is_tall and clusters <= _MOST_SUMMED:
        return scores.from_totals(*data.sum(scores.cluster_totals, clusters=clusters))
    return data.map(scores.clustered, clusters=clusters)


def _one_way(fitted: Fitted, codes: Any) -> tuple[np.ndarray, np.ndarray]:
    meat, count = _cluster_meat(fitted, codes)
    return meat * np.where(count > 1, count / (count - 1), np.nan)[:, None, None], count


def _clustered(fitted: Fitted) -> Covariance:
    options = fitted.options
    meats, counts = zip(*(_one_way(fitted, codes) for codes in fitted.data.context.clusters), strict=True)
    # Rows in memory were checked as they were read.
    if isinstance(fitted.data.batch, Stream) and np.min(counts) < 2:
        raise ValueError("cluster has only one label, but needs at least two.")
    meat = meats[0] if len(meats) == 1 else meats[0] + meats[1] - meats[2]
    corrected = options.cov == "HC1" or (options.cov == "observed" and fitted.is_gaussian)
    scale = fitted.per_df(fitted.estimates.nobs - 1) if corrected else _ONE
    return Covariance(_sandwich(fitted, meat), scale, np.min(counts, axis=0))


def _jackknife(fitted: Fitted) -> Covariance:
    matrix, clusters, lost = resampling.jackknife(fitted)
    return Covariance(matrix, _ONE, clusters, lost)


_KINDS: dict[str, Callable[[Fitted], Covariance]] = {
    "observed": _observed,
    "expected": _expected,
    "opg": _opg,
    "HC0": _heteroscedastic,
    "HC1": partial(_heteroscedastic, corrected=True),
    "HC2": partial(_leveraged, power=1),
    "HC3": partial(_leveraged, power=2),
    "HAC": _autocorrelated,
    "jackknife": _jackknife,
}
