"""Splines and polynomials: transforms that turn one column into several."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .checks import check_choice
from .columns import Column, Floats
from .matrix import MAX_COLUMNS
from .sample import Learnt, Sample, Stateful


class Expansion(NamedTuple):
    """The columns `(rows,)` that a spline or a polynomial makes of one, by their suffixes."""

    columns: dict[Any, Floats]
    spans_intercept: bool = False  # its columns add up to 1, so beside an intercept the first is dropped


Value = Column | Expansion  # of a factor in a formula


def _formulaic(name: str, x: Floats, state: Learnt, *args: Any, **options: Any) -> Any:
    """Call one of formulaic's transforms, which fills `state` if it is empty."""
    from formulaic.transforms import TRANSFORMS

    return TRANSFORMS[name](x, *args, **options, _state=state)  # type: ignore[operator]


def _check_size(*sizes: int | None) -> None:
    if (size := max(size or 0 for size in sizes)) > MAX_COLUMNS:
        raise ValueError(f"it would have {size:,} columns, and the limit is {MAX_COLUMNS:,}")


def _clamped(inner: ArrayLike | None, low: float, high: float, degree: int) -> list[float]:
    """Return all the knots of a spline: the `inner` ones between its repeated ends."""
    knots = [] if inner is None else np.sort(np.ravel(inner)).astype(float).tolist()
    _check_size(len(knots) + degree)
    if not (low < high and all(low < knot < high for knot in knots)):
        raise ValueError(
            f"its knots {knots} must lie strictly between {low} and {high}. "
            "If many values are tied, lower df or give knots="
        )
    return [low] * (degree + 1) + knots + [high] * (degree + 1)


def _b_splines(x: Floats, knots: Floats, degree: int) -> Floats:
    """Return the B-splines at `x`, (splines, rows), with the end pieces continued beyond the knots.

    The recurrence is de Boor's, over only the `degree + 1` splines that are not 0 in a row's interval.
    """
    count = len(knots) - degree - 1
    interval = np.clip(np.searchsorted(knots, x, "right") - 1, degree, count - 1)
    behind = [x - knots[interval - j] for j in range(degree)]
    ahead = [knots[interval + j + 1] - x for j in range(degree)]
    values = [np.where(np.isnan(x), np.nan, 1.0)]
    for d in range(degree):
        values.append(np.zeros(len(x)))
        for j in range(d, -1, -1):
            share = values[j] / (knots[interval + j + 1] - knots[interval + j - d])
            values[j + 1] += behind[d - j] * share
            values[j] = ahead[j] * share
    splines, rows = np.zeros((count, len(x))), np.arange(len(x))
    for j, value in enumerate(values):
        splines[interval - degree + j, rows] = value
    splines[:, np.isnan(x)] = np.nan
    return splines


def _learn_bs(
    sample: Sample,
    df: int | None = None,
    knots: ArrayLike | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
) -> Learnt:
    check_choice("extrapolation", extrapolation, "extend", "clip", "zero", "na", "raise")
    _check_size(df, degree)
    low = sample.low if lower_bound is None else float(lower_bound)
    high = sample.high if upper_bound is None else float(upper_bound)
    fewest = degree + include_intercept
    if df is not None and (knots is not None or df < fewest):
        raise ValueError(f"give either knots, or a df of at least {fewest}")
    if df is not None and df > fewest:
        x = sample.values
        x = x if extrapolation == "extend" else x[(low <= x) & (x <= high)]
        knots = np.quantile(x, np.linspace(0, 1, df - fewest + 2)[1:-1])
    return {"knots": _clamped(knots, low, high, degree)}


def _bs(
    x: Floats,
    state: Learnt,
    df: int | None = None,
    knots: ArrayLike | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
) -> Expansion:
    all_knots = np.array(state["knots"], np.float64)
    low, high = all_knots[[0, -1]]
    outside = (x < low) | (x > high)
    if extrapolation == "raise" and outside.any():
        raise ValueError(f"the value {x[outside][0]} is beyond its bounds, {low} and {high}")
    splines = _b_splines(np.clip(x, low, high) if extrapolation == "clip" else x, all_knots, degree)
    if extrapolation in ("zero", "na"):
        splines[:, outside] = 0.0 if extrapolation == "zero" else np.nan
    first = 0 if include_intercept else 1
    return Expansion(dict(enumerate(splines[first:], first)), spans_intercept=bool(include_intercept))


def _cubic(name: str) -> Stateful:
    def learn(sample: Sample, df: int | None = None, knots: Any = None, **options: Any) -> Learnt:
        _check_size(df, np.size(knots))
        ends_suffice = knots is not None and not isinstance(options.get("constraints"), str)
        x = np.array([sample.low, sample.high]) if ends_suffice else sample.values
        state: Learnt = {}
        _formulaic(name, x, state, df, knots, **options)
        return {key: np.asarray(value).tolist() for key, value in state.items()}

    def apply(x: Floats, state: Learnt, *args: Any, **options: Any) -> Expansion:
        free = state["constraints"] is None
        state = {**state, "constraints": None if free else np.array(state["constraints"])}
        return Expansion(dict(_formulaic(name, x, state, *args, **options)), spans_intercept=free)

    return Stateful(learn, apply)


def _learn_ns(
    sample: Sample,
    df: int | None = None,
    knots: ArrayLike | None = None,
    intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Learnt:
    _check_size(df)
    low = sample.low if lower_bound is None else float(lower_bound)
    high = sample.high if upper_bound is None else float(upper_bound)
    if df is not None and (knots is not None or df < 1 + intercept):
        raise ValueError(f"give either knots, or a df of at least {1 + intercept}")
    if df is not None and df > 1 + intercept:
        x = sample.values
        knots = np.quantile(x[(low <= x) & (x <= high)], np.linspace(0, 1, df + 1 - intercept)[1:-1])
    return {"knots": _clamped(knots, low, high, 3), "intercept": bool(intercept)}


def _ns(x: Floats, state: Learnt, *_: object, **__: object) -> Expansion:
    """Return R's natural splines: the cubic B-splines' combinations that are straight at both ends."""
    knots = np.array(state["knots"])
    splines = np.eye(len(knots) - 4)[:, 0 if state["intercept"] else 1 :]
    # A derivative is a spline whose coefficients are differences, and whose ends are its first and last.
    slopes = 3 * np.diff(splines, axis=0) / (knots[4:-1] - knots[1:-4])[:, None]
    curvatures = (2 * np.diff(slopes, axis=0) / (knots[4:-2] - knots[2:-4])[:, None])[[0, -1]]
    straight = np.linalg.qr(curvatures.T, mode="complete").Q[:, 2:]
    inside = np.clip(x, knots[0], knots[-1])
    beyond = np.stack([np.minimum(x - inside, 0), np.maximum(x - inside, 0)])
    values = (splines @ straight).T @ _b_splines(inside, knots, 3) + (slopes[[0, -1]] @ straight).T @ beyond
    return Expansion(dict(enumerate(values, 1)), spans_intercept=state["intercept"])


def _learn_poly(sample: Sample, degree: int = 1, raw: bool = False) -> Learnt:
    """Learn the three-term recurrence of the polynomials that are orthogonal on the sample."""
    _check_size(degree)
    if raw:
        return {}
    x = sample.values
    if not 0 < degree < len(np.unique(x)):
        raise ValueError("its degree must be at least 1, and less than the number of distinct values")
    centres, squares = [], [float(len(x))]
    before, last = np.zeros(len(x)), np.ones(len(x))
    for k in range(degree):
        centres.append(float(np.sum(x * last**2) / squares[k]))
        before, last = last, (x - centres[k]) * last - squares[k] / squares[k - 1] * before
        squares.append(float(np.sum(last**2)))
    return {"alpha": centres, "norms2": squares}


def _poly(x: Floats, state: Learnt, degree: int = 1, raw: bool = False) -> Expansion:
    if raw:
        _check_size(degree)  # a saved file may claim any
        return Expansion({k: x ** (k + 1) for k in range(degree)})
    centres, squares, columns = state["alpha"], state["norms2"], {}
    before, last = np.zeros(len(x)), np.ones(len(x))
    for k in range(degree):
        before, last = last, (x - centres[k]) * last - squares[k] / squares[k - 1] * before
        columns[k + 1] = last / np.sqrt(squares[k + 1])
    return Expansion(columns)


BASES = {
    "bs": Stateful(_learn_bs, _bs),
    "cc": _cubic("cc"),
    "cr": _cubic("cr"),
    "cs": _cubic("cs"),
    "ns": Stateful(_learn_ns, _ns),
    "poly": Stateful(_learn_poly, _poly),
}
