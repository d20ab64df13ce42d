"""Plots of a fit. Each draws on `ax`, or on new axes, and returns them."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from scipy.special import ndtri

from jaxlm.inference import adjust
from jaxlm.inference import profile as profiles
from jaxlm.inference.distributions import critical, joint_critical
from jaxlm.inference.profile import Landscape
from jaxlm.results import Fit
from jaxlm.runtime import precise
from jaxlm.tables import column_labels

try:
    from matplotlib.axes import Axes
    from matplotlib.colors import to_rgba
    from matplotlib.patches import Patch
except ImportError as error:
    raise ImportError("jaxlm.plot needs matplotlib: pip install 'jaxlm[plot]'") from error

__all__ = [
    "coefficients",
    "contour",
    "curve",
    "diagnostics",
    "influence",
    "profile",
    "qq",
    "residuals",
    "volcano",
]

_MESH = 41  # points along each side of a joint region
_GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8, "linestyle": "--", "zorder": 1}


def residuals(fit: Fit, *, kind: str = "studentized", ax: Axes | None = None) -> Axes:
    """Plot residuals against fitted values. A trend or a funnel means that the model misses something."""
    x, y = _single(fit).fitted, fit.residuals(kind)
    ax = _axes(ax, "Fitted value", f"{kind.capitalize()} residual")
    ax.axhline(0, **_GUIDE)
    _points(ax, x, y)
    return ax


def qq(fit: Fit, *, kind: str = "quantile", ax: Axes | None = None) -> Axes:
    """Plot sorted residuals against normal quantiles. Under the right family they follow the line."""
    y = _single(fit).residuals(kind)
    y = np.sort(y[~np.isnan(y)])
    ax = _axes(ax, "Normal quantile", f"{kind.capitalize()} residual")
    ax.axline((0, 0), slope=1, **_GUIDE)
    _points(ax, ndtri((np.arange(len(y)) + 0.5) / len(y)), y)
    return ax


def influence(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Plot studentized residuals against leverage, numbering the three rows of largest Cook's distance."""
    x, y = _single(fit).leverage(), fit.residuals("studentized")
    ax = _axes(ax, "Leverage", "Studentized residual")
    ax.axhline(0, **_GUIDE)
    _points(ax, x, y)
    rows = np.argsort(-fit.cooks_distance())[:3]
    _label(ax, list(map(str, rows)), x[rows], y[rows])
    return ax


def diagnostics(fit: Fit, *, axes: Sequence[Axes] | None = None) -> Sequence[Axes]:
    """Plot `residuals`, `qq` and `influence` on three axes."""
    _single(fit)
    axes = _subplots(ncols=3, figsize=(12, 3.8)) if axes is None else axes
    residuals(fit, ax=axes[0])
    try:
        qq(fit, ax=axes[1])
    except ValueError:  # the family has no cdf, or none for these weights
        qq(fit, kind="studentized", ax=axes[1])
    influence(fit, ax=axes[2])
    return axes


def coefficients(
    fit: Fit,
    names: Sequence[str] | None = None,
    *,
    level: float = 0.95,
    method: str = "wald",
    ax: Axes | None = None,
) -> Axes:
    """Plot estimates with their intervals. By default all are shown but the intercept."""
    names = names or [name for name in fit.names if name != "Intercept"] or fit.names
    names = [names] if isinstance(names, str) else list(names)
    index = fit._positions(names)
    coef, ends = _single(fit).coef[index], fit.confint(level, method, names)
    places, finite = np.arange(len(names)), np.isfinite(coef)
    ax = _axes(ax, f"Estimate and {100 * level:g}% interval", "")
    ax.axvline(0, **_GUIDE)
    (dots,) = ax.plot(coef[finite], places[finite], "o")
    ax.hlines(places[finite], *ends[finite].T, color=dots.get_color())
    labels = [
        name if np.isfinite(value) else f"{name} ({value})" for name, value in zip(names, coef, strict=True)
    ]
    ax.set_yticks(places, labels, parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)
    return ax


def curve(
    fit: Fit,
    new: Any,
    x: Any = None,
    *,
    kind: Literal["mean", "observation"] = "mean",
    level: float = 0.95,
    ax: Axes | None = None,
    **given: Any,
) -> Axes:
    """Plot the prediction for the rows `new` with its band, against `x`: a column's name, or an array.

    `x` may be left out if `new` is one vector or has one column. The rest is as in `predict_interval`.
    """
    mean, band = (
        _single(fit).predict(new, **given),
        fit.predict_interval(new, kind=kind, level=level, **given),
    )
    if x is None:
        columns = column_labels(new)
        x = columns[0] if len(columns) == 1 else new
    values = np.asarray(new[x] if isinstance(x, str) else x)
    if values.shape != mean.shape:
        raise ValueError(f"Pass x=: the column to plot against, or an array of {len(mean)} values.")
    order, response = np.argsort(values), fit._origin.response_names
    ax = _axes(ax, x if isinstance(x, str) else "x", response[0] if len(response) == 1 else "Response")
    (line,) = ax.plot(values[order], mean[order])
    ax.fill_between(values[order], *band[order].T, color=line.get_color(), alpha=0.2, linewidth=0)
    return ax


def profile(fit: Fit, name: str, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """Plot the likelihood-ratio statistic as a function of one coefficient, with its interval at `level`."""
    columns = _single(fit)._positions(name)
    with precise(), fit._landscape() as landscape:
        target = critical(level, fit._solution.model_df)
        ((ends,),) = profiles.of_coefficients(landscape, target, columns)
        grid = np.linspace(*_window(landscape, columns[0], ends, 1 / 4), 61)
        ratios = landscape.ratio_of(profiles.on_grid(landscape, {name: grid}).estimates)
    ax = _axes(ax, name, "Likelihood-ratio statistic")
    (line,) = ax.plot(grid, ratios)
    ax.axhline(target[0] ** 2, **_GUIDE)
    if not np.isnan(ends).any():
        style: dict[str, Any] = {"color": line.get_color(), "alpha": 0.12, "linewidth": 0}
        ax.axvspan(*ends.clip(grid[0], grid[-1]), label=f"{100 * level:g}% interval", **style)
        ax.legend(frameon=False, loc="upper center")
    return ax


def contour(
    fit: Fit, x: str, y: str, *, levels: float | Sequence[float] = (0.68, 0.95), ax: Axes | None = None
) -> Axes:
    """Plot the joint regions of two coefficients: the pairs that `lr_test` accepts at each of `levels`."""
    columns, chosen = _single(fit)._positions([x, y]), np.unique(levels)
    if x == y or not chosen.size:
        raise ValueError("contour takes two different coefficients, and at least one level.")
    with precise(), fit._landscape() as landscape:
        targets = np.array([joint_critical(level, 2, fit._solution.model_df)[0] for level in chosen.tolist()])
        xs, ys = _mesh(landscape, columns, targets[-1:])
        ratios = landscape.ratio_of(profiles.on_grid(landscape, {x: xs, y: ys}).estimates)
    # The root of the statistic is nearly a cone, which straight lines interpolate well.
    roots = np.sqrt(ratios.clip(0, 4 * targets[-1] ** 2)).reshape(xs.shape)
    ax = _axes(ax, x, y)
    (dot,) = ax.plot(*fit.coef[columns], "+")
    shades = [to_rgba(dot.get_color(), alpha) for alpha in np.linspace(0.4, 0.12, len(chosen))]
    ax.contour(xs, ys, roots, targets, colors=[dot.get_color()], linewidths=1)
    ax.contourf(xs, ys, roots, [-1, *targets], colors=shades)
    patches = [Patch(color=shade, label=f"{100 * a:g}%") for a, shade in zip(chosen, shades, strict=True)]
    ax.legend(handles=patches, title="Joint region")
    return ax


def volcano(
    fit: Fit, term: str | None = None, *, level: float = 0.05, labels: int = 5, ax: Axes | None = None
) -> Axes:
    """Plot one term's estimates against their p-values across a batch. The default is the last of the mean's.

    Discoveries at the false discovery rate `level` are coloured, and up to `labels` of them are named.
    """
    if not fit.shape:
        raise ValueError("A volcano plot is for a batch of fits.")
    j = fit._solution.slices[0].stop - 1 if term is None else fit._positions(term)[0]
    x, p = fit.coef[..., j].ravel(), fit.pvalue[..., j].ravel()
    y, hits = -np.log10(np.maximum(p, 1e-300)), adjust(p, "fdr") <= level
    untested = np.isnan(p).sum()
    ax = _axes(ax, f"Estimate of {fit.names[j]}", "−log₁₀ p")
    _points(ax, x[~hits], y[~hits], color="0.6", label=f"Others ({len(p) - hits.sum() - untested:,})")
    _points(ax, x[hits], y[hits], color="C3", label=f"FDR ≤ {level:g} ({hits.sum():,})")
    keys, strongest = fit._keys().values(), np.flatnonzero(hits)[np.argsort(p[hits])[:labels]]
    _label(ax, [", ".join(str(key[i]) for key in keys) for i in strongest], x[strongest], y[strongest])
    # A fixed place: the search for the best one would read every point.
    ax.legend(
        loc="upper center", title=f"{untested:,} without a p-value" if untested else None, frameon=False
    )
    return ax


def _window(landscape: Landscape, column: int, ends: np.ndarray, margin: float) -> tuple[float, float]:
    """Return the range in which to draw a coefficient of one fit: its limits `ends`, with a margin."""
    solution, box = landscape.solution, landscape.solution.data.task.box
    centre = solution.estimates.coef[0, column]
    known = [value for value in (*ends, centre, landscape.higher[0, column]) if np.isfinite(value)]
    if not known:
        name = solution.names[column]
        raise ValueError(f"{name!r} has neither a finite estimate nor a finite limit to draw around.")
    # An open side gets as much room as the other has.
    span = np.ptp(known) or max(abs(known[0]), 1)
    low, high = np.where(np.isfinite(ends), ends, [min(known) - 3 * span, max(known) + 3 * span])
    room = margin * (high - low)
    return max(low - room, box.lower[0, column]), min(high + room, box.upper[0, column])


def _mesh(landscape: Landscape, columns: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return points `(_MESH, _MESH)` that cover a joint region and follow it, as it may be thin and bent."""
    (ends,) = profiles.of_coefficients(landscape, target, columns)
    across, upward = (_window(landscape, j, own, 1 / 20) for j, own in zip(columns, ends, strict=True))
    xs = np.linspace(*across, _MESH)
    slices = Landscape(profiles.on_grid(landscape, {landscape.solution.names[columns[0]]: xs}))
    limits = profiles.of_coefficients(slices, 1.2 * target, columns[1:])[:, 0]
    low, high = np.where(np.isnan(limits), upward, limits).clip(*upward).T
    return xs[:, None].repeat(_MESH, axis=1), np.linspace(low, high, _MESH, axis=1)


def _single(fit: Fit) -> Fit:
    if fit.shape:
        raise ValueError("This plot is for a single fit. Choose one of the batch, as fit[i].")
    return fit


def _subplots(**layout: Any) -> Any:
    from matplotlib import pyplot  # this chooses a backend, which a caller with axes may not want

    return pyplot.subplots(layout="constrained", **layout)[1]


def _axes(ax: Axes | None, x: str, y: str) -> Axes:
    ax = _subplots() if ax is None else ax
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    return ax


def _points(ax: Axes, x: np.ndarray, y: np.ndarray, **style: Any) -> None:
    """Draw markers on one line, which is faster than a scatter. Many are pixels, to keep a PDF small."""
    many = len(x) > 2000
    ax.plot(x, y, "o", markersize=2.5 if many else 4, markeredgewidth=0, alpha=0.7, rasterized=many, **style)


def _label(ax: Axes, texts: Sequence[str], x: np.ndarray, y: np.ndarray) -> None:
    """Label points towards the middle, leaving out any text that would cover an earlier one."""
    ax.autoscale_view()
    places = ax.transLimits.transform(np.column_stack([x, y]))
    for i, text in enumerate(texts):
        if not (np.abs(places[:i] - places[i]) < (0.15, 0.04)).all(axis=1).any():
            align, shift = ("left", 4) if places[i, 0] < 0.5 else ("right", -4)
            style: dict[str, Any] = {"ha": align, "va": "center", "fontsize": "small", "parse_math": False}
            ax.annotate(text, (x[i], y[i]), xytext=(shift, 0), textcoords="offset points", **style)
