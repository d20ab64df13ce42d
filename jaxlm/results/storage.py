"""What a saved fit holds: enough to summarize and predict, with no rows and no code."""

import math
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxlm.families import Family, find_family
from jaxlm.inference import Solution
from jaxlm.numerics.layout import Layout
from jaxlm.options import PENALTIES, Options
from jaxlm.results import archive
from jaxlm.results.base import Base, Origin
from jaxlm.tables import Encoder, Groups, Response

Json = dict[str, Any]
_SETTINGS = ("dispersion", "cov", "lags", "small_sample")
_PER_ROW = ("weights", "freq_weights", "offset", "trials", "time", "error_cov")
_ROWS = np.empty(0)  # stands for an option that was an array, whose rows are not saved


def save(fit: Base, path: str | os.PathLike[str]) -> None:
    """Write the fit's estimates, statistics and encoders to `path`."""
    solution, origin = fit._solution, fit._origin
    document = {
        "names": solution.names,
        "slices": [[part.start, part.stop] for part in solution.slices],
        "shape": fit.shape,
        "family": _family_json(solution.options.family),
        "options": _options_json(solution.options),
        "origin": _origin_json(origin),
    }
    places = {} if origin.problems is None else {"problems": origin.problems}
    held = {f"held.{i}": values for i, values in enumerate(origin.held.values())}
    archive.write(path, document, solution.snapshot() | places | held)


def restore(
    path: str | os.PathLike[str],
    family: Family | None,
    curve: Callable[..., Any] | None,
    functions: Mapping[str, Any] | None,
) -> tuple[Solution, tuple[int, ...], Origin]:
    """Return the arguments of the `Fit` that was saved at `path`."""
    document, arrays = archive.read(path)
    try:
        options = _options(document["options"], _family(document["family"], family))
        origin = _origin(document["origin"], arrays, curve, functions)
        slices = tuple(slice(*ends) for ends in document["slices"])
        solution = Solution.restore(arrays, tuple(document["names"]), options, slices)
        _check_shapes(solution, document["shape"], origin)
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise archive.damaged(path, error) from error
    return solution, tuple(document["shape"]), origin


def _check_shapes(solution: Solution, shape: list[int], origin: Origin) -> None:
    """Refuse a shape that the arrays do not bear out, before anything of that shape is built."""
    size, width = math.prod(shape), len(solution.names)
    places = (math.prod(origin.shape or ()),) if origin.problems is None else origin.problems.shape
    entries = sum(map(math.prod, origin.layout.shapes)) if origin.layout else 0
    coef, status = solution.estimates.coef, solution.estimates.status
    lengths = {status.shape, places, *(values.shape for values in origin.held.values())}
    if coef.shape != (size, width) or lengths != {(size,)} or entries > width:
        raise LookupError("its arrays do not match its shape and names")


def _family_json(family: Family) -> Json:
    links = {name: link.name for name, link in family.links.items()}
    return {"name": family.name, "builtin": family.builtin, "links": links, "power": family.power}


def _family(state: Json, given: Family | None) -> Family:
    name, links = state["name"], state["links"]
    link = next(iter(links.values()))
    if state["builtin"]:
        return find_family(name, link, state["power"], "sigma" in links)
    if not isinstance(given, Family):
        raise ValueError(f"This fit's family is not built in. Pass it, as jaxlm.load(path, family={name}).")
    family = given.with_link(link)
    if list(_family_json(family)["links"].items()) != list(links.items()):
        raise ValueError(
            f"The fit's family {name} has the parameters and links {links}, but {given} was passed."
        )
    return family


def _options_json(options: Options) -> Json:
    def column(value: object) -> str | bool | None:
        """Return the name of a column, and True for anything else that was given."""
        return value if value is None or isinstance(value, str) else True

    return {
        **{name: np.asarray(getattr(options, name)).item() for name in _SETTINGS},
        **options.penalties,
        **({"links": dict(options.links)} if options.links else {}),
        **{name: column(getattr(options, name)) for name in _PER_ROW},
        "cluster": [column(way) for way in options.ways],
        "columns": {name: column(value) for name, value in options.columns.items()},
    }


def _options(state: Json, family: Family) -> Options:
    def column(value: Any) -> Any:
        return _ROWS if value is True else value

    chosen = {name: state[name] for name in _SETTINGS} | {name: column(state[name]) for name in _PER_ROW}
    chosen |= {name: state[name] for name in (*PENALTIES, "links") if name in state}
    chosen["cluster"] = [column(way) for way in state["cluster"]] or None
    return Options(
        family, columns={name: column(value) for name, value in state["columns"].items()}, **chosen
    )


def _origin_json(origin: Origin) -> Json:
    return {
        "entry": origin.entry,
        "encoders": {key: encoder.to_json() for key, encoder in origin.encoders.items()},
        "response": origin.response and origin.response.to_json(),
        "response_names": origin.response_names,
        "groups": origin.groups and origin.groups.to_json(),
        "kind": origin.kind,
        "curve_keys": origin.curve_keys,
        "layout": origin.layout and _layout_json(origin.layout),
        "shape": origin.shape,
        "held": list(origin.held),
    }


def _origin(
    state: Json,
    arrays: Mapping[str, np.ndarray],
    curve: Callable[..., Any] | None,
    functions: Mapping[str, Any] | None,
) -> Origin:
    if state["kind"] not in ("pandas", "polars", "pyarrow"):
        raise LookupError(state["kind"])
    return Origin(
        state["entry"],
        {key: Encoder.from_json(encoder, functions) for key, encoder in state["encoders"].items()},
        state["response"] and Response.from_json(state["response"], functions),
        tuple(state["response_names"]),
        state["groups"] and Groups.from_json(state["groups"]),
        state["kind"],
        curve,
        tuple(state.get("curve_keys", ())),
        state["layout"] and Layout.of(_tree(state["layout"])),
        shape=tuple(state["shape"]),
        problems=arrays.get("problems"),
        held={name: arrays[f"held.{i}"] for i, name in enumerate(state.get("held", ()))},
    )


def _layout_json(layout: Layout) -> Json:
    """Return a layout as JSON. A class is code, so a tree of the caller's own becomes a dict by path."""
    try:
        return _tree_json(layout.unflatten(np.zeros(len(layout.names))))
    except TypeError:
        return _tree_json(dict(zip(layout.paths, map(np.zeros, layout.shapes), strict=True)))


def _tree_json(node: Any) -> Json:
    if isinstance(node, np.ndarray | np.generic):
        return {"shape": node.shape}
    if isinstance(node, dict) and all(isinstance(key, str | int) for key in node):
        return {"keys": list(node), "items": [_tree_json(item) for item in node.values()]}
    if type(node) in (list, tuple):
        return {"tuple": isinstance(node, tuple), "items": [_tree_json(item) for item in node]}
    raise TypeError(type(node))


def _tree(state: Json) -> Any:
    if "shape" in state:
        return np.broadcast_to(0.0, state["shape"])
    items = [_tree(item) for item in state["items"]]
    if "keys" in state:
        return dict(zip(state["keys"], items, strict=True))
    return tuple(items) if state["tuple"] else items
