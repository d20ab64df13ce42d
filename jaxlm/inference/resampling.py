"""The bootstrap and the jackknife: one batch of refits, in which only the counts or the responses differ."""

from dataclasses import replace
from numbers import Integral

import numpy as np

from jaxlm.fitting import Estimates, Status, Task, estimate
from jaxlm.inference import distributions, information, matrices, refits, scores, simulation
from jaxlm.inference.data import Data
from jaxlm.inference.fitted import Fitted
from jaxlm.inputs.problem import Problem
from jaxlm.numerics.batches import diagonals, select, take
from jaxlm.objectives import FreeForm

_ENTRIES = 2**22  # of the counts that are drawn at once
_MOST_DRAWS = 10**6
_MOST_GIB = 16  # that all draws may hold


def check_draws(draws: int, each: int) -> None:
    """Refuse a number of draws that makes no sense, or that is too many where `each` takes so many bytes."""
    if not isinstance(draws, Integral) or isinstance(draws, bool) or draws < 1:
        raise ValueError(f"draws must be a positive integer, not {draws!r}.")
    if draws > (most := min(_MOST_DRAWS, _MOST_GIB * 2**30 // max(each, 1))):
        raise ValueError(
            f"draws can be at most {most:,} for this fit: one call makes up to {_MOST_DRAWS:,} draws, "
            f"which may hold up to {_MOST_GIB} GiB. For more, make several calls with different seeds."
        )


def _counts(fitted: Fitted) -> np.ndarray:
    """Return how often each row occurs: `(problems, rows)`."""
    model = fitted.data.task.batch.objective
    if fitted.likelihood is not None:
        return np.nan_to_num(np.asarray(model.rows.count[:]), posinf=0).clip(0)
    model.require_rows("To resample")
    return np.ones((1, model.length))


def _repeated(task: Task, field: str, layers: np.ndarray) -> Task:
    """Repeat every problem for each of the `(draws, problems or 1, rows)` counts or responses."""
    draws, own, n = layers.shape
    draw, problem = np.divmod(np.arange(draws * task.batch.size), task.batch.size)
    leaf, task = select(layers.reshape(-1, n), draw * own + problem % own), task.select(problem)
    model = task.batch.objective
    if isinstance(model, FreeForm):
        model = replace(model, count=leaf)  # type: ignore[arg-type]  # a batch gathers a Selection
    else:
        model = replace(model, rows=model.rows._replace(**{field: leaf}))
    return replace(task, batch=replace(task.batch, objective=model))


def _strata(fitted: Fitted, counts: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Return the sets of usable rows that are resampled apart, each after its row of `counts`."""
    groups = fitted.data.batch.groups
    if groups is None:
        return [(i, np.flatnonzero(count)) for i, count in enumerate(counts)]
    members = (
        groups.order[start : start + size] for start, size in zip(groups.starts, groups.sizes, strict=True)
    )
    return [(0, rows[counts[0, rows] > 0]) for rows in members]


def _tallies(rng: np.random.Generator, draws: int, sizes: np.ndarray) -> np.ndarray:
    """Return how often each unit is drawn, where a unit stands for `sizes` copies of itself."""
    units = len(sizes)
    if (sizes != 1).any():
        return rng.multinomial(round(sizes.sum()), sizes / sizes.sum(), draws)
    picks = rng.integers(units, size=(draws, units)) + units * np.arange(draws)[:, None]
    return np.bincount(picks.ravel(), minlength=draws * units).reshape(draws, units)


def _count_type(counts: np.ndarray) -> np.dtype:
    plain = np.isin(counts, (0, 1)).all()  # then no row is drawn anywhere near 255 times
    return np.dtype(np.uint8 if plain else np.float64)


def _resampled(fitted: Fitted, rng: np.random.Generator, draws: int, codes: np.ndarray | None) -> np.ndarray:
    counts = _counts(fitted)
    layers = np.zeros((draws, *counts.shape), _count_type(counts))
    for i, rows in _strata(fitted, counts):
        if not rows.size:
            continue
        sizes, unit, copies = counts[i, rows], slice(None), np.ones(1)
        if codes is not None:
            present, unit = np.unique(codes[rows], return_inverse=True)  # type: ignore[assignment]
            sizes, copies = np.ones(len(present)), sizes
        step = max(1, _ENTRIES // len(rows))
        for first in range(0, draws, step):
            layers[first : first + step, i, rows] = (
                _tallies(rng, min(step, draws - first), sizes)[:, unit] * copies
            )
    return layers


def resamples(fitted: Fitted, draws: int, rng: np.random.Generator, method: str | None) -> Problem:
    """Return every problem `draws` times, draw by draw. Those that share rows share the resamples."""
    data, options = fitted.data, fitted.options
    if method is None and options.cov == "HAC":
        raise ValueError(
            "The bootstrap draws rows independently, and would ignore the autocorrelation that cov='HAC' "
            'allows for. Fit with cluster= on blocks of time, or pass method="rows".'
        )
    method = method or ("clusters" if options.ways else "rows")
    if method not in ("rows", "clusters", "model"):
        raise ValueError(f'The method of a bootstrap is "rows", "clusters" or "model", not {method!r}.')
    if data.context.redrawn:
        raise ValueError("These are resamples already, or a profile. Bootstrap the fit that they came from.")
    if method == "clusters" and len(options.ways) != 1:
        raise ValueError('To resample clusters, fit with one cluster= column. Or pass method="rows".')
    task, counts = refits.again(fitted), _counts(fitted)
    rows = counts.size * _count_type(counts).itemsize
    if method == "model":
        rows = 8 * counts.shape[1] * (1 if data.batch.groups else fitted.size)
    check_draws(draws, rows + 8 * fitted.size * len(fitted.names) ** 2)
    draws = int(draws)  # a narrow NumPy integer would overflow
    if method == "model":
        if options.freq_weights is not None:
            raise ValueError("A bootstrap from the model needs a row for each observation, not freq_weights.")
        layers = simulation.responses(fitted, draws, rng)
        if not data.model.gaps:  # then the counts alone tell which rows are left out
            layers[np.isnan(layers)] = 1
            failed = ~refits.reached(fitted.estimates)
            task = replace(task, invalid=failed if failed.any() else None)
        task = _repeated(task, "y", layers)
    else:
        codes = data.context.clusters[0] if method == "clusters" else None
        task = _repeated(task, "count", _resampled(fitted, rng, draws, codes))
        options = replace(options, freq_weights=1)
    context = data.context.select(np.arange(task.batch.size) % fitted.size)._replace(redrawn=True)
    options = replace(options, cov="observed", cluster=None)
    return Problem(task, fitted.names, options, context)


def percentiles(draws: Fitted, size: int, level: float) -> np.ndarray:
    """Return limits `(size, p, 2)` from the refits that reached a maximum, be it at infinity."""
    coef = np.where(refits.reached(draws.estimates)[:, None], draws.estimates.coef, np.nan)
    if not size:
        return np.empty((0, coef.shape[1], 2))
    rising = np.sort(coef.reshape(-1, size, coef.shape[1]), axis=0).transpose(1, 2, 0)
    last, tail = np.maximum((~np.isnan(rising)).sum(axis=2, keepdims=True) - 1, 0), distributions.tail(level)
    place = last * np.array([tail, 1 - tail])
    below, above = (np.take_along_axis(rising, end(place).astype(int), axis=2) for end in (np.floor, np.ceil))
    return np.where(
        np.isinf(below), below, below + np.where(above == below, 0, (above - below) * (place % 1))
    )


def jackknife(fitted: Fitted) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the covariance of the fits that each leave out one cluster, about their mean.

    It is followed by the number of those fits, and by the directions that they lose, as in `Covariance`.
    """
    estimates, task, counts = fitted.estimates, refits.again(fitted), _counts(fitted)
    codes, size, width = fitted.data.context.clusters[0], fitted.size, len(fitted.names)
    count, step = int(codes.max()) + 1, max(2, _ENTRIES // max(counts.size, size * width**2))
    back = None if estimates.transform is None else np.linalg.inv(estimates.transform)
    clusters, total, squares = np.zeros(size), np.zeros((size, width)), np.zeros((size, width, width))
    lost = np.zeros((size, width, width))
    for first in range(0, count, step):
        left_out = np.arange(first, min(first + step, count))[:, None, None]
        without = _repeated(task, "count", counts * (codes != left_out))
        refit, shape = estimate(without), (len(left_out), size, -1)
        present = refit.nobs.reshape(shape) < estimates.nobs[:, None] * (1 - 1e-13)
        present = np.broadcast_to(present, (len(left_out), size, 1))
        moves = np.where(present, refit.finite.reshape(shape) - estimates.finite, 0)
        moves = np.nan_to_num(moves if back is None else (back @ moves[..., None])[..., 0])
        clusters += present.sum(axis=(0, 2))
        total += moves.sum(axis=0)
        squares += moves.transpose(1, 2, 0) @ moves.transpose(1, 0, 2)
        originals = take(estimates, np.tile(np.arange(size), len(left_out)))
        lost += (present[..., None] * _lost(originals, refit, without).reshape(-1, *lost.shape)).sum(axis=0)
    g, free = clusters[:, None, None], information.free(fitted)
    matrix = (squares - total[:, :, None] * total[:, None, :] / g) * np.where(g > 1, (g - 1) / g, np.nan)
    lost *= estimates.counted[:, :, None] & estimates.counted[:, None, :]
    return matrix * (free[:, :, None] & free[:, None, :]), clusters, lost


def _lost(fit: Estimates, refit: Estimates, task: Task) -> np.ndarray:
    """Return the directions `(problems, p, p)` that `refit` leaves open or infinite, and `fit` does not."""
    width = fit.coef.shape[1]
    # A coefficient that is NaN for want of a baseline level still serves predictions, and can be lost too.
    already, fresh = np.zeros((1, width), bool), []
    for before, after in ((fit.null, refit.null), (fit.unbounded, refit.unbounded)):
        if before is not None:
            already = already | (diagonals(before) != 0)
        fresh.append(np.zeros((1, width, width)) if after is None else after * ~already[:, None, :])
    aliased, unbounded = fresh
    unexplained = np.isfinite(fit.coef) & ~np.isfinite(refit.coef) & ~aliased.any(axis=2)
    alone = ~refits.reached(refit)[:, None] | unexplained  # each of these is a direction of its own
    model, flat = task.batch.objective, np.flatnonzero(refit.status == Status.NOT_IDENTIFIED)
    if flat.size and not model.is_linear:
        # These end at a flat optimum without saying in which direction, but the rows' scores show it.
        data = Data(task.select(flat), take(fit, flat))
        loose = matrices.undetermined(data.sum(scores.independent), data.estimates.counted)
        alone[flat] = loose | ~loose.any(axis=1, keepdims=True)
    # Directions are measured in standard errors, so that none drowns another for its units alone.
    units = np.sqrt(fit.variances(fit.inverse))[:, :, None]
    units = np.where((units > 0) & (units < np.inf), units, 1)
    lengths = np.abs(aliased / units).max(axis=1, keepdims=True)
    aliased = aliased / np.where(lengths > 0, lengths, 1)
    return aliased @ aliased.mT + (alone | unbounded.any(axis=2))[:, :, None] * np.eye(width) * units**2
