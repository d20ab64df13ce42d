"""Covariances of the estimates in working coordinates, as R's sandwich package defines them."""

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxlm.inference import information, matrices, resampling, scores, streamed
from jaxlm.inference.data import Data
from jaxlm.runtime.sizes import bucket
from jaxlm.runtime.streams import Stream

if TYPE_CHECKING:
    from jaxlm.inference.solution import Solution

_ONE = np.ones(1)
_MOST_SUMMED = 2**13  # clusters; with more, the totals of a block of rows would outweigh the block
_NEGLIGIBLE = 1e-9  # as a share of a variance


class Covariance(NamedTuple):
    matrix: np.ndarray  # which problems may share
    scale: np.ndarray
    clusters: np.ndarray | None = None  # their number, in the way that has fewest
    # The coefficients that rest on one row or cluster. `matrix` is right only for what involves none of them.
    lost: np.ndarray | None = None


def covariance(solution: "Solution") -> Covariance:
    kind = solution.options.cov
    return (_clustered if solution.options.ways and kind != "jackknife" else _KINDS[kind])(solution)


def _observed(solution: "Solution") -> Covariance:
    return Covariance(solution.estimates.inverse, solution.dispersion)


def _expected(solution: "Solution") -> Covariance:
    return Covariance(information.bread(solution), solution.dispersion)


def _opg(solution: "Solution") -> Covariance:
    # The scores were taken at a dispersion of 1.
    meat = solution.data.sum(scores.independent)
    return Covariance(matrices.inverse(meat, information.free(solution)), solution.dispersion**2)


def _sandwich(solution: "Solution", meat: np.ndarray) -> np.ndarray:
    bread, free = information.bread(solution), information.free(solution)
    return bread @ np.where(free[:, :, None] & free[:, None, :], meat, 0) @ bread


def _heteroscedastic(solution: "Solution", corrected: bool = False) -> Covariance:
    scale = solution.per_df(solution.estimates.nobs) if corrected else _ONE
    return Covariance(_sandwich(solution, solution.data.sum(scores.independent)), scale)


def _leveraged(solution: "Solution", power: int) -> Covariance:
    """Return HC2 or HC3. A row of leverage 1 has no residual, so the coefficients that it moves are lost."""
    data, hat, expected = solution.data, information.hat_of(solution), solution.has_expected
    inverse = hat.inverse
    meat, exact_rows = data.sum(scores.leveraged, hat, power=power, expected=expected)
    lost = None
    if exact_rows.any():
        theirs = inverse @ data.sum(scores.exactly_fitted, hat, expected=expected) @ inverse
        further = len(solution.names) - inverse.shape[-1]
        part, whole = (
            solution.estimates.variances(np.pad(cov, ((0, 0), (0, further), (0, further))))
            for cov in (theirs, inverse)
        )
        lost = part > _NEGLIGIBLE * whole
    return Covariance(_sandwich(solution, meat), _ONE, lost=lost)


def _labelled(solution: "Solution", labels: np.ndarray) -> tuple[Data, Any]:
    """The data and the argument for a function of `scores`."""
    data = solution.data
    if solution.likelihood is None:
        return data, labels[None]
    rows = data.model.rows
    return data.with_(rows=rows._replace(columns={**rows.columns, scores.LABEL: labels[None]})), None


def _autocorrelated(solution: "Solution") -> Covariance:
    data, labels = _labelled(solution, solution.data.context.time)
    return Covariance(
        _sandwich(solution, data.map(scores.autocorrelated, labels, lags=solution.options.lags)), _ONE
    )


def _cluster_meat(solution: "Solution", codes: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(solution.data.batch, Stream):
        return scores.from_totals(
            *streamed.cluster_totals(solution.data.common(), solution.estimates.point, codes)
        )
    (data, labels), clusters = _labelled(solution, codes), max(64, bucket(int(codes.max()) + 1, 1))
    if data.batch.is_tall and clusters <= _MOST_SUMMED:
        return scores.from_totals(*data.sum(scores.cluster_totals, labels, clusters=clusters))
    return data.map(scores.clustered, labels, clusters=clusters)


def _one_way(solution: "Solution", codes: Any) -> tuple[np.ndarray, np.ndarray]:
    meat, count = _cluster_meat(solution, codes)
    return meat * np.where(count > 1, count / (count - 1), np.nan)[:, None, None], count


def _clustered(solution: "Solution") -> Covariance:
    options = solution.options
    meats, counts = zip(*(_one_way(solution, codes) for codes in solution.data.context.clusters), strict=True)
    if (
        isinstance(solution.data.batch, Stream) and np.min(counts) < 2
    ):  # other rows were checked as they were read
        raise ValueError("cluster has only one label, but needs at least two.")
    meat = meats[0] if len(meats) == 1 else meats[0] + meats[1] - meats[2]
    corrected = options.cov == "HC1" or (options.cov == "observed" and solution.is_gaussian)
    scale = solution.per_df(solution.estimates.nobs - 1) if corrected else _ONE
    return Covariance(_sandwich(solution, meat), scale, np.min(counts, axis=0))


def _jackknife(solution: "Solution") -> Covariance:
    matrix, clusters, lost = resampling.jackknife(solution)
    return Covariance(matrix, _ONE, clusters, lost)


_KINDS: dict[str, Any] = {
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
