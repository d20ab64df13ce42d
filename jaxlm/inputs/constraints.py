"""`fixed`, `bounds` and `start`, from names to one entry for each coefficient."""

import difflib
import math
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from jaxlm.families.links import FAR, Link
from jaxlm.inputs.arrays import Shape, gathered
from jaxlm.objectives import Box
from jaxlm.options import Options


def _pair(name: str, bound: Any) -> tuple[Any, Any]:
    if not (isinstance(bound, tuple | list) or getattr(bound, "ndim", 0) == 1) or len(bound) != 2:
        raise ValueError(f"The bounds of {name!r} must be a pair (low, high), not {bound!r}.")
    low, high = bound
    return -np.inf if low is None else low, np.inf if high is None else high


def shapes_of(options: Options) -> dict[str, Shape]:
    """Return the batch axes of values that differ between problems."""
    shapes = {f"fixed[{name!r}]": np.shape(value) for name, value in options.fixed.items()}
    shapes |= {f"start[{name!r}]": np.shape(value) for name, value in options.start.items()}
    for name, bound in options.bounds.items():
        shapes |= {f"bounds[{name!r}][{i}]": np.shape(end) for i, end in enumerate(_pair(name, bound))}
    return shapes


def constraints(
    options: Options, names: Sequence[str], links: Mapping[str, Link], shape: Shape, xp: ModuleType = np
) -> tuple[Any, Box]:
    """Return the start, NaN where none is given, and the box. `links` are those of the further parameters.

    With `xp=jax.numpy` the values may be traced, and are not checked.
    """

    def numbers(what: str, name: str, value: Any) -> Any:
        try:
            return xp.asarray(gathered(value) if xp is np else value, dtype=float)
        except (TypeError, ValueError):
            raise ValueError(
                f"{what}[{name!r}] takes a number, or an array with one for each problem, not {value!r}."
            ) from None

    def column(what: str, name: str, value: Any) -> tuple[int, Any]:
        position, link = _locate(what, name, names, links)
        values = numbers(what, name, value)
        if link is not None:
            inside = xp.clip(values, *link.range) if what == "bounds" else values
            values = link.apply("eta", inside) if xp is np else link.eta(inside)
            values = xp.clip(values, -FAR, FAR) if link.saturates and what != "bounds" else values
        if xp is np and (np.isnan(values) if what == "bounds" else ~np.isfinite(values)).any():
            raise ValueError(f"{what}[{name!r}] holds a value that {name!r} cannot take.")
        return position, xp.broadcast_to(values, shape).reshape(-1) if values.ndim else values[None]

    def filled(columns: Mapping[int, Any], default: float) -> Any:
        if not columns:
            return xp.full((1, len(names)), default)
        count = math.prod(shape) if any(len(values) > 1 for values in columns.values()) else 1
        return xp.stack(
            [xp.broadcast_to(columns.get(j, default), (count,)) for j in range(len(names))], axis=1
        )

    lower, upper = {}, {}
    for name, bound in options.bounds.items():
        low, high = (numbers("bounds", name, end) for end in _pair(name, bound))
        if xp is np and np.greater(low, high).any():
            raise ValueError(f"The lower bound of {name!r} is above its upper bound.")
        (position, low), (_, high) = column("bounds", name, low), column("bounds", name, high)
        lower[position], upper[position] = xp.minimum(low, high), xp.maximum(low, high)  # a link may reverse
    for name, value in options.fixed.items():
        position, values = column("fixed", name, value)
        if xp is np and position in lower and ((values < lower[position]) | (values > upper[position])).any():
            raise ValueError(f"{name!r} is fixed outside its bounds.")
        lower[position] = upper[position] = values
    start = filled(dict(column("start", name, value) for name, value in options.start.items()), np.nan)
    box = Box(filled(lower, -np.inf), filled(upper, np.inf))
    return start, box if len(box.lower) == len(box.upper) else Box(*xp.broadcast_arrays(*box))


def _locate(what: str, name: str, names: Sequence[str], links: Mapping[str, Link]) -> tuple[int, Link | None]:
    """Return a coefficient's position, and its link if `name` is a further parameter's own."""
    if name in names and name in links:
        raise ValueError(
            f"In {what}, {name!r} could be the coefficient or the family's parameter. Rename the column, "
            f"or write '{name}~Intercept' for the parameter on its link's scale."
        )
    if name in names:
        return names.index(name), None
    if name in links:
        own = [other for other in names if other.startswith(f"{name}~")]
        if own != [f"{name}~Intercept"]:
            raise ValueError(
                f"{name!r} varies by row, so {what} must name its coefficients: {', '.join(own)}."
            )
        return names.index(own[0]), links[name]
    close = difflib.get_close_matches(str(name), [*names, *links], 1)
    hint = f"Did you mean {close[0]!r}?" if close else f"They are: {', '.join([*names[:20], *links])}."
    raise ValueError(f"{what} names {name!r}, which is not a coefficient. {hint}")
