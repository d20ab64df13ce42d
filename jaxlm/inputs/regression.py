"""The steps that every regression shares, once its entry point has the designs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from jaxlm.designs import Constant, Design
from jaxlm.families import bind
from jaxlm.fitting.task import Task
from jaxlm.fitting.traits import has_linear_score
from jaxlm.inputs.arrays import Shape, as_rows, batch_shape, flatten, require_aligned
from jaxlm.inputs.checks import Wording, checked, ready_for_infinities, shared_rows
from jaxlm.inputs.constraints import constraints, shapes_of
from jaxlm.inputs.dependence import dependence_of, read_error_cov, read_labels, whitened
from jaxlm.inputs.problem import Context, Problem, rules_for
from jaxlm.numerics.arrays import Array
from jaxlm.numerics.batches import Selection
from jaxlm.numerics.conditioning import EPS
from jaxlm.objectives import Jeffreys, Penalty, Regression, Rows
from jaxlm.options import Options
from jaxlm.runtime import Batch, Segments
from jaxlm.runtime.devices import devices_of
from jaxlm.runtime.remote import Remote
from jaxlm.runtime.watch import Watch
from jaxlm.tables.response import any_present

_WHITENED = 1e3 * EPS  # the rounding that whitening can leave between columns that were collinear


class Predictor(NamedTuple):
    """One parameter's design. Its arrays still have the caller's leading axes."""

    design: Design
    names: Sequence[str]
    label: str = "X"
    leading: Shape = ()
    offset: np.ndarray | None = None  # from its formula


class Inputs(NamedTuple):
    """What an entry point has read. Per-row arrays are `(..., rows)`, with the caller's leading axes."""

    y: Any
    predictors: Mapping[str, Predictor]  # "" is the first; a further one that is absent is an intercept
    numbers: Mapping[str, Any]  # as `Options.numbers`, with values in place of columns' names
    usable: np.ndarray | None = None  # rows to keep, where the entry point knows of others
    invalid: np.ndarray | None = None  # rows that held a bad value
    groups: Segments | None = None
    response_names: Sequence[str] = ()
    column_names: Mapping[str, str] = {}  # of the options that named a column
    labels: Mapping[str, np.ndarray] | None = None  # codes for `Options.labels`, if already read
    intercept: np.ndarray | None = None  # as in `Context`
    lengths: np.ndarray | None = None
    own_designs: bool = False  # whether the entry point has built and checked them


def require_expected(options: Options, model: Regression) -> None:
    """Refuse cov="expected" for a family whose expected information is not known."""
    if options.cov == "expected" and not has_linear_score(options.family, model.likelihood):
        raise ValueError(
            f'cov="expected" is not known for the family {options.family.name}: it needs a mean, and a score '
            "that is linear in y. The default, the observed information, always applies."
        )


def read_regression(inputs: Inputs, options: Options) -> Problem:
    """Check the inputs against the options, and return the problem to fit."""
    inputs, dependence = _with_labels(inputs, options)
    model, names, shape = assemble(inputs, options)
    model = ready_for_infinities(model, model.rows.own_columns)
    require_expected(options, model)
    require_aligned(model)
    size, groups = math.prod(shape), inputs.groups
    error_cov = options.error_cov
    if error_cov is not None:
        error_cov = flatten(read_error_cov(error_cov, inputs.y.shape[-1]), shape, 2)
    model, watch = _watched(model, error_cov, inputs.own_designs)
    wording = partial(wording_for, inputs, shape, names) if options.on_invalid == "raise" else None
    model, invalid = checked(model, size, groups, options.family, wording, inputs.own_designs)
    if inputs.invalid is not None and inputs.invalid.any():
        spoilt = np.ones(size, bool) if groups is None else groups.any(inputs.invalid)
        invalid = spoilt if invalid is None else invalid | spoilt
    batch, whitening = Batch(model, size, groups, devices_of(options.mesh)), None
    if error_cov is not None:
        batch, whitening = whitened(batch, error_cov)
    design_rows = None
    if size > 1 or groups:
        rows_differ = model.gaps or model.rows.count.shape[0] > 1
        design_rows = shared_rows(model) if rows_differ else np.asarray(model.rows.usable)
        if model.gaps:
            design_rows = design_rows & _answered(model.rows.y)
    elif invalid is None and not _has_rows(batch):
        raise ValueError("No row is left to fit: each has a missing value or a weight of 0.")

    further = dict(list(options.family.links.items())[1:])
    task = Task(
        batch,
        *constraints(options, names, further, shape),
        rules_for(options, linear=not model.is_curve),
        options.optimizer,
        max(_WHITENED if whitening else 0, precision_of(model)),
        design_rows,
        invalid,
        options.progress,
        options.restarts,
    )
    context = Context(*dependence, inputs.intercept, inputs.lengths, watch, whitening)
    return Problem(task, tuple(names), options, context, shape)


def _answered(y: Any) -> np.ndarray:
    """Return the rows in which any problem has a response."""
    if isinstance(y, Remote):
        return np.asarray(y.computed(_any_present))
    return any_present(y.array if isinstance(y, Selection) else y)


def _any_present(y: Array) -> Array:
    return (y == y).any(axis=0)


def _has_rows(batch: Batch) -> bool:
    model = batch.objective
    return bool((batch.sum(Regression.total_weight) if model.gaps else model.rows.count).any())


def _watched(model: Regression, error_cov: Any, own_designs: bool) -> tuple[Regression, Watch]:
    """Watch the caller's arrays. Beside a design that was built, a copy of a table's column costs little."""
    if not own_designs:
        return model, Watch.of((model.arrays(), error_cov))
    rows = model.rows.map(lambda leaf: leaf.copy() if leaf.shape[0] == 1 else leaf)
    return replace(model, rows=rows), Watch.of(
        ([leaf for leaf in rows.arrays() if leaf.shape[0] > 1], error_cov)
    )


def precision_of(model: Regression) -> float:
    """Return the machine epsilon of the designs' numbers, as they were given."""
    kinds = {leaf.dtype for design in model.designs for leaf in design.arrays() if leaf.dtype.kind == "f"}
    return max([EPS, *(float(np.finfo(kind).eps) for kind in kinds)])


def _with_labels(inputs: Inputs, options: Options) -> tuple[Inputs, tuple[Any, Any]]:
    """Return the inputs without the rows that have no cluster or time, and what inference keeps of them."""
    rows = inputs.y.shape[-1]
    if options.error_cov is not None and inputs.groups is not None:
        raise ValueError("error_cov does not go with by=.")
    labels = read_labels(options, rows) if inputs.labels is None else inputs.labels
    for codes in labels.values():
        inputs = inputs._replace(usable=(codes >= 0) & (True if inputs.usable is None else inputs.usable))
    return inputs, dependence_of(options, labels, rows, inputs.groups)


def assemble(
    inputs: Inputs, options: Options, dtype: Any = np.float64
) -> tuple[Regression, list[str], Shape]:
    """Return the objective of all problems, the coefficients' names, and the batch's shape."""
    family, n = options.family, inputs.y.shape[-1]
    predictors = [inputs.predictors[""]]
    predictors += [
        inputs.predictors.get(name, Predictor(Constant(), ["Intercept"])) for name in family.parameters[1:]
    ]
    prefixes = ["", *(f"{name}~" for name in family.parameters[1:])]
    names = [prefix + name for prefix, one in zip(prefixes, predictors, strict=True) for name in one.names]
    if len(set(names)) < len(names):
        raise ValueError(f"Two coefficients have the name {max(names, key=names.count)!r}.")

    numbers = dict(inputs.numbers)
    ones = np.ones(n, np.int8 if isinstance(inputs.y, Remote) else dtype)  # they must be sent to it
    if "trials" in family.columns:
        numbers.setdefault("trials", ones)
    count = numbers.pop("freq_weights", ones)
    offsets = [one.offset for one in predictors]
    if "offset" in numbers:
        offsets[0] = numbers.pop("offset") if offsets[0] is None else numbers.pop("offset") + offsets[0]
    if inputs.usable is not None:
        count = count * inputs.usable
    rows = Rows(inputs.y, count, numbers.pop("weights", None), tuple(offsets), numbers)

    shapes = {name: array.shape[:-1] for name, array in {"y": inputs.y, **inputs.numbers}.items()}
    shapes |= {one.label: one.leading for one in predictors if one.leading}
    if options.error_cov is not None:
        shapes["error_cov"] = np.shape(options.error_cov)[:-2]
    if inputs.groups is not None:
        if batched := [name for name, leading in shapes.items() if math.prod(leading) > 1]:
            raise ValueError(f"by= fits one response at a time, but {batched[0]} holds several.")
        shapes = {"by": inputs.groups.sizes.shape}
    shape = batch_shape(shapes | shapes_of(options))
    if inputs.groups is not None and shape != shapes["by"]:
        raise ValueError(
            f"fixed, bounds and start take one value, or one for each of {shapes['by'][0]} groups."
        )

    designs = tuple(
        one.design.flattened(lambda leaf, trailing: flatten(leaf, shape, trailing)) for one in predictors
    )
    rows = rows.map(lambda leaf: flatten(leaf, shape, 1))
    likelihood = bind(family, list(rows.columns), dtype)
    return Regression(likelihood, designs, rows, penalty=penalty_of(options, names, dtype)), names, shape


def penalty_of(options: Options, names: Sequence[str], dtype: DTypeLike) -> Penalty | None:
    """Return the penalty that the options ask for, on the coefficients `names`."""
    return Jeffreys(np.zeros(1, dtype)) if options.firth else None


def per_row(numbers: Mapping[str, Any], rows: int) -> dict[str, Any]:
    """Return each of the named inputs as numbers `(..., rows)`."""
    return {name: as_rows(given, name, rows) for name, given in numbers.items()}


def wording_for(inputs: Inputs, shape: Shape, names: Sequence[str]) -> Wording:
    """Return the caller's own names for the inputs and the problems."""
    called = {what: f"{what} (column {name!r})" for what, name in inputs.column_names.items()}
    further = dict.fromkeys(name.partition("~")[0] for name in names[len(inputs.predictors[""].names) :])
    for k, key in enumerate(("", *further)):  # in the family's order, whatever the caller's was
        if one := inputs.predictors.get(key):
            called[f"design {k}"] = one.label
            called |= {f"design {k} {j}": name for j, name in enumerate(one.names)}
    responses = inputs.response_names

    def problem(index: int) -> str:
        place = tuple(map(int, np.unravel_index(index, shape)))
        return "" if responses else f" of problem {place[0] if len(place) == 1 else place}"

    return Wording(
        called, lambda i: f"The response {responses[i % len(responses)]!r}" if responses else "y", problem
    )
