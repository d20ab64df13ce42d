"""Splines and polynomials: transforms that turn one column into several."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .columns import Floats
from .sample import Sample, State, Stateful


class Basis(NamedTuple):
    columns: dict[Any, Floats]
    spans_intercept: bool = False  # its columns add up to 1, so beside an intercept the first is dropped


def _formulaic(name: str, x: Floats, state: State, *args: Any, **options: Any) -> Any:
    """Call one of formulaic's transforms, which fills `state` if it is empty."""
    from formulaic.transforms import TRANSFORMS

    return TRANSFORMS[name](x, *args, **options, _state=state)  # type: ignore[operator]


def _check_knots(inner: Any, low: float, high: float) -> None:
    if not (low < high and all(low < knot < high for knot in inner)):
        raise ValueError(
            f"its knots {[float(knot) for knot in inner]} must lie strictly between {low} and {high}. "
            "If many values are tied, lower df or give knots="
        )


def _learn_bs(
    sample: Sample,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    **options: Any,
) -> State:
    quantiles = df is not None and df > degree + include_intercept
    x = sample.values if quantiles else np.array([sample.low, sample.high])
    state: State = {}
    knots = None if knots is None else np.sort(np.ravel(knots))
    _formulaic("bs", x, state, df, knots, degree, include_intercept, **{"extrapolation": "extend", **options})
    _check_knots(state["knots"][degree + 1 : -degree - 1], state["lower_bound"], state["upper_bound"])
    return state


def _bs(x: Floats, state: State, *args: Any, **options: Any) -> Basis:
    columns = dict(_formulaic("bs", x, dict(state), *args, **{"extrapolation": "extend", **options}))
    return Basis(columns, spans_intercept=0 in columns)


def _cubic(name: str) -> Stateful:
    def learn(sample: Sample, df: int | None = None, knots: Any = None, **options: Any) -> State:
        ends_suffice = knots is not None and not isinstance(options.get("constraints"), str)
        x = np.array([sample.low, sample.high]) if ends_suffice else sample.values
        state: State = {}
        _formulaic(name, x, state, df, knots, **options)
        return {key: np.asarray(value).tolist() for key, value in state.items()}

    def apply(x: Floats, state: State, *args: Any, **options: Any) -> Basis:
        free = state["constraints"] is None
        state = {**state, "constraints": None if free else np.array(state["constraints"])}
        return Basis(dict(_formulaic(name, x, state, *args, **options)), spans_intercept=free)

    return Stateful(learn, apply)


def _learn_ns(
    sample: Sample,
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> State:
    low = sample.low if lower_bound is None else float(lower_bound)
    high = sample.high if upper_bound is None else float(upper_bound)
    if df is not None and (knots is not None or df < 1 + intercept):
        raise ValueError(f"give either knots, or a df of at least {1 + intercept}")
    if df is not None and df > 1 + intercept:
        x = sample.values
        knots = np.quantile(x[(low <= x) & (x <= high)], np.linspace(0, 1, df + 1 - intercept)[1:-1])
    inner = [] if knots is None else np.sort(np.ravel(knots)).tolist()
    _check_knots(inner, low, high)
    return {"knots": [low] * 4 + inner + [high] * 4, "intercept": bool(intercept)}


def _ns(x: Floats, state: State, *_: Any, **__: Any) -> Basis:
    """R's natural splines: the cubic B-splines' combinations that are straight at both ends."""
    from scipy.interpolate import BSpline

    knots = np.array(state["knots"])
    splines = np.eye(len(knots) - 4)[:, 0 if state["intercept"] else 1 :]
    curvature = BSpline(knots, splines, 3)(knots[[0, -1]], nu=2)
    straight = np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
    natural = BSpline(knots, splines @ straight, 3)
    inside = np.clip(x, knots[0], knots[-1])
    values = natural(inside) + (x - inside)[:, None] * natural(inside, nu=1)
    return Basis(dict(enumerate(values.T, 1)), spans_intercept=state["intercept"])


def _learn_poly(sample: Sample, degree: int = 1, raw: bool = False) -> State:
    if raw:
        return {}
    if not 0 < degree < len(np.unique(sample.values)):
        raise ValueError("its degree must be at least 1, and less than the number of distinct values")
    state: State = {}
    _formulaic("poly", sample.values, state, degree)
    return {key: [float(terms[k]) for k in sorted(terms)] for key, terms in state.items()}


def _poly(x: Floats, state: State, degree: int = 1, raw: bool = False) -> Basis:
    values = np.asarray(_formulaic("poly", x, dict(state), degree, raw))
    return Basis(dict(enumerate(values.T, 0 if raw else 1)))


BASES = {
    "bs": Stateful(_learn_bs, _bs),
    "cc": _cubic("cc"),
    "cr": _cubic("cr"),
    "cs": _cubic("cs"),
    "ns": Stateful(_learn_ns, _ns),
    "poly": Stateful(_learn_poly, _poly),
}
