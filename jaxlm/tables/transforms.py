"""The names that every formula knows. A saved formula may call these, so none touches anything else."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .bases import BASES, Expansion
from .columns import Column, Floats, Labels
from .readers import read_column
from .sample import Learnt, Sample, Stateful


def as_floats(value: object) -> Floats:
    """Return a column or a constant as float64."""
    if isinstance(value, Expansion):
        raise ValueError("a spline or polynomial must be a factor of its own, as in bs(x, df=4):z")
    return value.floats() if isinstance(value, Column) else np.asarray(value, np.float64)


def as_array(value: object) -> Any:
    """Return a column as a function outside this package receives it: a new array of floats or strings."""
    if isinstance(value, Labels) and value.levels.dtype.kind == "O":
        return value.by_row(value.levels, None)
    return value.floats() if isinstance(value, Column) else value


def on_arrays(function: Callable[..., Any], convert: Callable[[Any], Any] = as_array) -> Callable[..., Any]:
    """Wrap `function`, so that each of its arguments goes through `convert`."""
    return lambda *args, **options: function(
        *map(convert, args), **{k: convert(v) for k, v in options.items()}
    )


def _categorical(values: Any, contrasts: Any = None, *, levels: Any = None) -> Labels:
    column = values if isinstance(values, Column) else read_column(values, "C()")
    order = None if levels is None else tuple(np.asarray(levels, object).tolist())
    return replace(column.as_factor(), typed=(), contrasts=contrasts, order=order)


def _contrast(name: str) -> Callable[..., Any]:
    def make(*args: Any, **options: Any) -> Any:
        from formulaic.transforms import ContrastsRegistry

        return getattr(ContrastsRegistry, name)(*args, **options)

    return make


class Treatment(NamedTuple):
    """The contrasts of each level with a baseline, which by default is the first."""

    reference: object = None


def _learn_scale(sample: Sample, center: Any = True, scale: Any = True, ddof: float = 1) -> Learnt:
    origin = sample.mean if center is True else float(center)
    unit = sample.deviation(ddof, origin) if scale is True else float(scale or 1)
    if scale is True and sample.low == sample.high and center is True:
        raise ValueError("its argument is constant")
    return {"center": origin, "scale": unit}


def _scaler(learn: Callable[..., Learnt]) -> Stateful:
    return Stateful(learn, lambda x, state, *_, **__: (x - state["center"]) / state["scale"])


def _statistic(compute: Callable[..., Any]) -> Stateful:
    """Make a statistic that is remembered, or `I(x - mean(x))` would be centred anew in predictions."""
    return Stateful(
        lambda *args, **options: {"value": np.asarray(compute(*args, **options)).tolist()},
        lambda x, state, *_, **__: np.asarray(state["value"]),
    )


STATISTICS = {
    "mean": _statistic(lambda sample: sample.mean),
    "min": _statistic(lambda sample: sample.low),
    "max": _statistic(lambda sample: sample.high),
    "sum": _statistic(lambda sample: sample.mean * sample.count),
    "median": _statistic(lambda sample: np.median(sample.values)),
    "quantile": _statistic(lambda sample, q: np.quantile(sample.values, q)),
    "std": _statistic(lambda sample, ddof=1: sample.deviation(ddof)),
    "var": _statistic(lambda sample, ddof=1: sample.deviation(ddof) ** 2),
}
NUMPY_STATISTICS = {
    **STATISTICS,
    "std": _statistic(lambda sample, ddof=0: sample.deviation(ddof)),
    "var": _statistic(lambda sample, ddof=0: sample.deviation(ddof) ** 2),
    "percentile": _statistic(lambda sample, q: np.percentile(sample.values, q)),
}
UFUNCS = {name: on_arrays(f, as_floats) for name, f in vars(np).items() if isinstance(f, np.ufunc)}
MATH = ("abs", "cos", "exp", "exp2", "expm1", "floor", "log10", "log1p", "log2", "sin", "sqrt", "tan")

BUILT_IN: dict[str, Any] = {
    **BASES,
    **STATISTICS,
    **{name: UFUNCS[name] for name in MATH},
    **{f"np.{name}": f for name, f in UFUNCS.items()},
    **{f"np.{prefix}{name}": f for name, f in NUMPY_STATISTICS.items() for prefix in ("", "nan")},
    **{f"np.{name}": on_arrays(getattr(np, name)) for name in ("clip", "digitize", "isin", "round", "where")},
    **{f"contr.{name}": _contrast(name) for name in ("SAS", "custom", "diff", "helmert", "poly", "sum")},
    **{name: _contrast(name.lower()) for name in ("Diff", "Helmert", "Poly", "Sum")},
    "contr.treatment": lambda base=None: Treatment(base),
    "Treatment": Treatment,
    "C": _categorical,
    "factor": _categorical,
    "relevel": lambda values, ref: _categorical(values, Treatment(ref)),
    "I": lambda value: value,
    "offset": lambda value: as_floats(value),
    "log": on_arrays(lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base), as_floats),
    "exp10": lambda x: 10 ** as_floats(x),
    "pmax": UFUNCS["maximum"],
    "pmin": UFUNCS["minimum"],
    "ifelse": on_arrays(np.where),
    "sd": STATISTICS["std"],
    "center": _scaler(lambda sample: _learn_scale(sample, scale=False)),
    "scale": _scaler(_learn_scale),
    "standardize": _scaler(
        lambda s, center=True, rescale=True, ddof=0: _learn_scale(s, center, rescale, ddof)
    ),
    "c": lambda *values: list(values),
}
FACTOR_MAKERS = ("C", "factor", "relevel")
CONSTANTS = {"pi": np.pi, "np.pi": np.pi, "np.e": np.e, "np.inf": np.inf, "TRUE": True, "FALSE": False}
CONTRASTS = {name for name in BUILT_IN if name.startswith("contr.")} | {
    "Diff",
    "Helmert",
    "Poly",
    "Sum",
    "Treatment",
}
