"""Intervals for a new response, which allow for the family's spread and for the error of the estimates."""

from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Any

import jax
import numpy as np

from jaxlm.families.definition import arguments_of, forms_of
from jaxlm.inference.forecasts import Target, hook_value, on_rows
from jaxlm.inference.prediction import NewRows, covariances

_GRID = np.linspace(-4.8, 4.8, 25)  # standard errors; the trapezoid rule is near exact under a normal density
_DRAWS = 4000  # for each row, if a family can only be sampled
_ENTRIES = 2**18
_LARGEST = 1e100
_BITS = 51  # of a quantile that are searched for, which gives 12 digits
_EXITS = (36, 33, 30, 24)  # places at which the search may be over, since counts have few bits

Arguments = dict[str, np.ndarray]


def interval(new: NewRows, etas: list[np.ndarray], level: float) -> np.ndarray:
    """Return limits `(problems, rows, 2)` that hold a new response with the probability `level`."""
    from scipy.special import ndtr

    solution, family = new.solution, new.solution.options.family
    critical, cov = new.broadcast(solution.critical(level)), covariances(new)
    values = {**new.values, "dispersion": new.broadcast(solution.dispersion)}
    if family.is_normal or not (family.has_density or family.cdf or family.sample):
        return _from_moments(new, values, etas, cov, critical)
    if not family.cdf:
        solution.require("the interval of a new observation", "sample")
    # Student's t in `critical` widens the tails, which allows for an estimated spread.
    rows = values, np.stack(np.broadcast_arrays(*new.standing(etas)), axis=-1), cov, ndtr(-critical)
    known = np.isfinite(rows[1].sum(axis=-1) + cov.sum(axis=(-1, -2)) + critical + values["dispersion"])
    known &= ~new.missing
    rows = jax.tree.map(lambda leaf: np.broadcast_to(leaf, new.shape + leaf.shape[2:])[known], rows)
    family.require_weights("cdf" if family.cdf else "sample", rows[0]["weights"])
    quantiles, step = (_inverted, _ENTRIES // len(_GRID)) if family.cdf else (_sampled, _ENTRIES // _DRAWS)
    limits, ends = np.empty((known.sum(), 2)), np.full((*new.shape, 2), np.nan)
    for first in range(0, len(limits), step):
        part = slice(first, first + step)
        limits[part] = quantiles(new, *jax.tree.map(lambda leaf, part=part: leaf[part], rows))
    if family.step is not None:  # the search stops just above a rate such as 1/3, which would leave it out
        units = 1 / np.asarray(family.call("step", rows[0]))[..., None]
        limits = np.round(limits * units) / units
    ends[known] = limits
    return ends


def _from_moments(
    new: NewRows, values: Arguments, etas: list[np.ndarray], cov: np.ndarray, critical: np.ndarray
) -> np.ndarray:
    """Return limits from a mean and a variance alone, which for the gaussian are exact."""
    target, trials = Target.of(new.solution), values.get("trials", np.ones((1, 1)))
    variance = on_rows(hook_value, target.likelihood, "variance", values, etas)
    variance = variance * values["dispersion"] / (values["weights"] * trials)
    margin = critical * np.sqrt(variance + target.variance(new, etas, cov))
    ends = target.at(new, etas)[..., None] + margin[..., None] * [-1, 1]
    return np.clip(ends, *new.solution.options.family.limits) * trials[..., None]


def _roots(cov: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the columns of Cholesky's factor, with zeros for a predictor that is known."""
    for k in range(cov.shape[-1]):
        pivot = cov[:, k, k, None]
        column = np.where(pivot > 0, cov[:, k] / np.sqrt(pivot), 0)
        cov = cov - column[:, :, None] * column[:, None]
        yield column


def _arguments(new: NewRows, hook: Callable[..., Any], values: Arguments, etas: np.ndarray) -> Arguments:
    """Return what `hook` takes, at the predictors `(points, rows, parameters)`."""
    likelihood, takes, values = new.solution.likelihood, arguments_of(hook), dict(values)
    assert likelihood is not None
    for k, (name, link) in enumerate(zip(likelihood.parameters, likelihood.links, strict=True)):
        eta = etas[..., k] if k else np.clip(etas[..., 0], *(np.add(likelihood.domain, [1e-100, -1e-100])))
        for form, kind in zip(forms_of(name), ("value", "log", "log1m"), strict=True):
            if form in takes:
                values[form] = link.apply(kind, eta)
    return {name: np.broadcast_to(rows, etas.shape[:-1]) for name, rows in values.items() if name in takes}


def _inverted(
    new: NewRows, values: Arguments, etas: np.ndarray, cov: np.ndarray, tail: np.ndarray
) -> np.ndarray:
    """Return quantiles of the family's distribution, averaged over the normal one of the predictors."""
    cdf: Any = new.solution.options.family.cdf
    first, *further = _roots(cov)
    shifts = [side * np.sqrt(len(further)) * column for column in further for side in (-1, 1)] or [0]
    # The further predictors only widen the spread a little, so the grid's points take turns at their shifts.
    points = np.stack([etas + z * first + shift for z, shift in zip(_GRID, cycle(shifts))])
    weights = np.exp(-(_GRID**2) / 2)
    given = _arguments(new, cdf, values, points)

    def mixture(y: np.ndarray) -> np.ndarray:
        return np.average(cdf(y=np.broadcast_to(y, points.shape[:-1]), **given), axis=0, weights=weights)

    return np.stack([_quantile(mixture, probability) for probability in (tail, 1 - tail)], axis=-1)


def _quantile(cdf: Callable[[np.ndarray], np.ndarray], probability: np.ndarray) -> np.ndarray:
    """Return the least y at which `cdf` reaches `probability`.

    Floats are ordered as their bits are, so bisecting those needs no bracket, whatever y's units are.
    It also lands exactly on a count.
    """

    def to_float(rank: np.ndarray) -> np.ndarray:
        bits = np.minimum(np.abs(rank), 2**_BITS - 1) << (63 - _BITS)
        return np.sign(rank) * np.fmin(bits.view(np.float64), _LARGEST)

    def reaches(rank: np.ndarray) -> np.ndarray:
        below = cdf(to_float(rank))
        return np.where(np.isnan(below), rank > 0, below >= probability)  # NaN is outside the support

    rank = np.where(reaches(np.zeros(len(probability), np.int64)), 0, 2**_BITS)
    for bit in reversed(range(_BITS)):
        rank = np.where(reaches(rank - 2**bit), rank - 2**bit, rank)
        if bit in _EXITS and not reaches(rank - 1).any():
            break
    y = to_float(rank)
    return np.where(np.abs(y) == _LARGEST, y * np.inf, y)


def _sampled(
    new: NewRows, values: Arguments, etas: np.ndarray, cov: np.ndarray, tail: np.ndarray
) -> np.ndarray:
    sample: Any = new.solution.options.family.sample
    rng = np.random.default_rng(0)
    points = etas + sum(rng.standard_normal((_DRAWS, 1, 1)) * column for column in _roots(cov))
    draws = np.sort(sample(rng=rng, **_arguments(new, sample, values, points)), axis=0)
    place, rows = (tail * _DRAWS).astype(int), np.arange(len(tail))
    return np.stack([draws[place, rows], draws[-1 - place, rows]], axis=-1)
