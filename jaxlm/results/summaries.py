"""What the summary of one fit holds, and the digest of a batch."""

import math
import textwrap
from collections.abc import Iterator

import numpy as np

from jaxlm.inference import Solution, wald
from jaxlm.inference.refits import reached
from jaxlm.numerics.batches import diagonals
from jaxlm.options import PENALTIES
from jaxlm.results.base import Base
from jaxlm.results.members import STATUS
from jaxlm.results.report import Report, aligned, counted, listed, number, probability, statistic
from jaxlm.results.trouble import notes, spellings

_MOST_TERMS = 20  # in a digest


def report(fit: Base) -> Report:
    """Return the summary of a single fit, or the digest of a batch."""
    return _digest(fit) if fit.shape else _single(fit)


def _model(fit: Base) -> str:
    """Return the family with its links, or what stands in for them."""
    family, origin = fit._solution.options.family, fit._origin
    if origin.entry == "mle":
        return "maximum likelihood"
    name = family.name if family.power is None else f"{family.name}({family.power:g})"
    first, *further = [f"{link.name} link" for link in family.links.values()]
    if origin.entry == "fit_curve":
        first = f"curve {getattr(origin.curve, '__name__', '')}".strip()
    further = [f"{parameter}: {link}" for parameter, link in zip(family.parameters[1:], further, strict=True)]
    return ", ".join([name, first, *further, *(PENALTIES[one] for one in fit._solution.options.penalties)])


def title(fit: Base) -> str:
    """Return the formula and the model in one line."""
    encoder = fit._origin.encoders.get("")
    return _model(fit) if encoder is None else f"{encoder.formula}  ({_model(fit)})"


def line(fit: Base) -> str:
    """Return the fit's `repr`, which computes nothing."""
    estimates = fit._solution.estimates
    if fit.shape:
        return f"<Fit of shape {fit.shape}: {title(fit)}; {_statuses(fit._solution) or 'empty'}>"
    values = (
        f"{name}={number(value, 4)}"
        for name, value in zip(fit._solution.names, estimates.coef[0], strict=True)
    )
    return f"<Fit: {title(fit)}; {STATUS[estimates.status[0]]}; {listed(values, 6)}>"


def _statuses(solution: Solution) -> str:
    counts = np.bincount(solution.estimates.status)
    return ", ".join(f"{count:,} {STATUS[code]}" for code, count in enumerate(counts) if count)


def _heading(fit: Base) -> list[str]:
    lines = [f"Model: {_model(fit)}"]
    for key, encoder in fit._origin.encoders.items():
        lines.append(f"Formula{f' for {key}' * bool(key)}: {encoder.formula}")
    return [*lines, *_modelled_levels(fit), *_baselines(fit)]


def _modelled_levels(fit: Base) -> Iterator[str]:
    response = fit._origin.response
    if response is None:
        return
    shown = set(fit._origin.labels().get("response", response.names))  # after indexing, only its own
    pairs = [
        f"{name} = {one!r} against {zero!r}" for name, (zero, one) in response.levels.items() if name in shown
    ]
    if pairs:
        yield f"Level modelled: {listed(pairs)}"


def _baselines(fit: Base) -> list[str]:
    encoders = fit._origin.encoders.values()
    levels = dict.fromkeys(f"{name} = {level!r}" for e in encoders for name, level in e.baselines.items())
    text = f"Baseline{'s' * (len(levels) > 1)}: {', '.join(levels)}"
    return textwrap.wrap(text, 100, subsequent_indent="  ", break_on_hyphens=False) if levels else []


def _keys(fit: Base, index: np.ndarray) -> list[str]:
    keys = fit._origin.select(index).keys()
    return [", ".join(f"{name}={values[i]}" for name, values in keys.items()) for i in range(len(index))]


def _single(fit: Base) -> Report:
    solution = fit._solution
    letter = "t" if np.isfinite(solution.test_df[0]) else "z"
    columns = [
        solution.names,
        aligned(solution.estimates.coef[0]),
        aligned(solution.se[0]),
        [f"{t:.2f}" if abs(t) < 1e6 else number(t, 3) for t in solution.stat[0]],
        [probability(p) for p in solution.pvalue[0]],
    ]
    table = [["", "Estimate", "Std. error", letter, f"P(>|{letter}|)"], *zip(*columns, strict=True)]
    (key,) = _keys(fit, np.zeros(1, int))
    heading = _heading(fit) + [f"Problem: {key.removeprefix('problem=')}"] * bool(key)
    statistics, remarks = (
        [_rows(solution)],
        [*notes(solution, fit._origin.layout is None), *spellings(fit._origin.encoders)],
    )
    try:
        statistics += _statistics(solution)
    except ValueError as error:  # the estimates can be shown even if the caller has changed the data
        remarks.append(f"No fit statistics. {error}")
    return Report(heading, table, [*statistics, *_errors(solution)], remarks)


def _rows(solution: Solution) -> str:
    estimates = solution.estimates
    ending = f"Status: {STATUS[estimates.status[0]]} after {counted(estimates.iterations[0], 'iteration')}"
    if np.isnan(estimates.nobs[0]):
        return ending
    missing = solution.n_missing[0]
    left_out = f" ({number(missing)} left out: missing or of weight 0)" if missing else ""
    return f"Rows: {number(estimates.nobs[0])}{left_out}.  {ending}"


def _statistics(solution: Solution) -> Iterator[str]:
    def line(**labels: str) -> list[str]:
        values = {name: getattr(solution, name)[0] for name in labels if solution.has(name)}
        shown = [f"{labels[name]}: {statistic(name, v)}" for name, v in values.items() if not np.isnan(v)]
        return [",  ".join(shown)] if shown else []

    df = f"on {number(solution.df_resid[0])} degrees of freedom"
    estimated = isinstance(solution.options.dispersion, str)
    if solution.is_linear_model and estimated:
        yield f"Residual standard error: {number(np.sqrt(solution.dispersion[0]), 4)} {df}"
        yield from line(r2="R²", adj_r2="adjusted R²")
    else:
        for deviance in line(deviance="Deviance"):
            yield ",  ".join([f"{deviance} {df}", *line(null_deviance="null deviance")])
        if estimated or solution.options.dispersion != 1:
            yield f"Dispersion: {number(solution.dispersion[0])} ({'estimated' if estimated else 'known'})"
    if solution.is_linear_model and not np.isnan((test := wald.overall(solution)).stat[0]):
        dfs = f"{number(test.df[0])} and {number(test.df_resid[0])}"
        yield f"F: {number(test.stat[0], 4)} on {dfs} degrees of freedom,  p: {probability(test.pvalue[0])}"
    yield from line(loglik="Log-likelihood", aic="AIC", bic="BIC")
    yield from _constants(solution)


def _constants(solution: Solution) -> Iterator[str]:
    """Yield the further parameters that all rows share, on their own scale."""
    links = solution.options.family.links
    for name, part in zip(list(links)[1:], solution.slices[1:], strict=False):
        if solution.names[part] == (f"{name}~Intercept",):
            (value,) = links[name].apply("value", solution.estimates.coef[0, part])
            yield f"{name}: {number(value, 4)}"


def _errors(solution: Solution) -> Iterator[str]:
    options, parts = solution.options, []
    if ways := options.ways:
        named = all(isinstance(way, str) for way in ways)
        parts.append(f"clustered by {' and '.join(ways)}" if named else "clustered")
    if options.cov != "observed":
        parts.append(options.cov + f" with {counted(options.lags or 0, 'lag')}" * (options.cov == "HAC"))
    if parts:
        yield f"Standard errors: {', '.join(parts)}"
    if solution.size == 1 and (scale := solution.test_scale[0]) != 1 and np.isfinite(scale):
        df = number(solution.test_df[0])
        yield f"Small-sample tests: {number(scale, 3)} × t, on {df} degrees of freedom"


def _digest(fit: Base) -> Report:
    solution, estimates = fit._solution, fit._solution.estimates
    shape = f" in the shape {fit.shape}" * (len(fit.shape) > 1)
    by = f" by {', '.join(fit._origin.groups.by)}" if fit._origin.groups else ""
    heading = [f"Batch of {counted(math.prod(fit.shape), 'fit')}{by}{shape}", *_heading(fit)]
    if not solution.size:
        return Report(heading, [[""]])
    width = len(solution.names)
    shown = np.unique(np.r_[: min(width, _MOST_TERMS) - 1, width - 1])  # a screen's candidate comes last
    ranges = np.array([_range(solution, j) for j in shown]).T
    columns = [[solution.names[j] for j in shown], *map(aligned, ranges[:4]), [number(n) for n in ranges[4]]]
    table = [["", "Min", "Median", "Max", "Median SE", "Fits"], *zip(*columns, strict=True)]
    statistics = [f"Status: {_statuses(solution)}", *_errors(solution)]
    if not np.isnan(estimates.nobs).all():
        low, high = np.nanmin(estimates.nobs), np.nanmax(estimates.nobs)
        statistics.insert(0, f"Rows in each: {number(low)}{f' to {number(high)}' * bool(high > low)}")
    remarks = [f"Not shown: {counted(width - len(shown), 'coefficient')}."] * (width > len(shown))
    return Report(
        heading, table, statistics, [*remarks, *_batch_notes(fit), *spellings(fit._origin.encoders)]
    )


def _range(solution: Solution, j: int) -> list[float]:
    """Return a coefficient's least, median and greatest sound estimate, median error and count."""
    coef, se, sound = np.broadcast_arrays(
        solution.estimates.coef[:, j], solution.se[:, j], reached(solution.estimates)
    )
    coef, se = coef[np.isfinite(coef) & sound], se[~np.isnan(se)]
    summary = [coef.min(), np.median(coef), coef.max()] if coef.size else [np.nan] * 3
    return [*summary, np.median(se) if se.size else np.nan, coef.size]


def _batch_notes(fit: Base) -> Iterator[str]:
    solution, estimates = fit._solution, fit._solution.estimates
    for code in np.flatnonzero(np.bincount(estimates.status)[1:]) + 1:
        index = np.flatnonzero(estimates.status == code)
        more = f" and {len(index) - 3:,} more" * (len(index) > 3)
        yield f"Ended as {STATUS[code]}: {'; '.join(_keys(fit, index[:3]))}{more}."
    if estimates.null is not None and (aliased := diagonals(estimates.null) != 0).any():
        names = np.array(solution.names)[aliased.any(axis=0)]
        count = np.broadcast_to(aliased.any(axis=1), solution.size).sum()
        yield f"Aliased in {counted(count, 'fit')}: {listed(names)}."
    yield "fit[i] is one fit, with its own summary. tidy() and glance() give all of them as tables."
