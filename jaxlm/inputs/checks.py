"""Finds missing and bad values before any fitting, in slabs, so that memory stays flat."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from typing import Any

import jax
import numpy as np

from jaxlm.families import Family
from jaxlm.numerics.arrays import Array, namespace
from jaxlm.numerics.batches import Selection, take, to_host
from jaxlm.numerics.lazy import Lazy
from jaxlm.numerics.programs import with_guards
from jaxlm.objectives import Regression, Rows
from jaxlm.runtime import Batch, Segments
from jaxlm.runtime.remote import remotes
from jaxlm.runtime.threads import scan

_SLAB = 2**20  # entries


@dataclass(frozen=True)
class Wording:
    """What to call the inputs in an error."""

    inputs: Mapping[str, str]  # by option, where that is not the option's own name
    response: Callable[[int], str]  # of a problem
    problem: Callable[[int], str]


def _slabs(array: np.ndarray) -> Iterator[np.ndarray]:
    array = array[0] if len(array) == 1 else array
    step = max(1, _SLAB * len(array) // array.size)
    for first in range(0, len(array), step):
        yield array[first : first + step]


def _all(test: Callable[[Any], Any], leaf: Any) -> bool:
    array: Any = leaf.array if isinstance(leaf, Selection) else leaf
    if array.size <= _SLAB:
        return bool(test(array).all())
    return all(scan(lambda slab: test(slab).all(), _slabs(array), array.size))


def _is_sound(rows: Rows, leaf: Any, values: Any) -> Any:
    """Tell which `values`, from one of a model's arrays, can be used as they are."""
    uses = sum(leaf is column for column in rows.own_columns.values())
    if uses and uses == sum(leaf is other for other in rows.arrays()):  # it may be the response too
        return values == values
    return namespace(values).isfinite(values)


def ready_for_infinities(model: Regression, columns: Mapping[str, Any]) -> Regression:
    """Return the model with guards in its family if its own `columns` hold an infinity, or are traced."""
    if any(map(_may_be_infinite, columns.values())):
        return replace(model, likelihood=with_guards(model.likelihood))
    return model


def _may_be_infinite(column: Any) -> bool:
    if isinstance(column, jax.core.Tracer):
        return bool(jax.dtypes.issubdtype(column.dtype, np.floating))
    return not isinstance(column, Lazy | Selection) and bool(np.isinf(column).any())  # else the fit finds out


def _supported(family: Family, rows: Any) -> Any:
    return family.supports({"y": rows.y, **rows.columns})


def _parts(model: Regression, size: int) -> Iterator[tuple[slice, Regression]]:
    """Yield runs of problems, each after its place in the batch."""
    if size == 1:
        yield slice(0, 1), model
        return
    leaves = [*(leaf for d in model.designs for leaf in d.arrays()), model.rows.y]
    largest = max(np.prod(leaf.shape[1:]) for leaf in leaves if leaf.shape[0] > 1 or leaf is model.rows.y)
    step = max(1, _SLAB // int(largest))
    for first in range(0, size, step):
        span = slice(first, first + step)
        yield span, take(model, span)


def checked(
    model: Regression,
    size: int,
    groups: Segments | None,
    family: Family,
    wording: Callable[[], Wording] | None,
    finite_designs: bool = False,
) -> tuple[Regression, np.ndarray | None]:
    """Return the model with its missing rows left out, and which problems hold bad values.

    Given `wording`, a bad value is an error instead. `finite_designs` vouches for the designs.
    """
    if remotes(model):
        try:
            return _checked_on_devices(Batch(model, size), family, wording)
        except jax.errors.JAXTypeError:  # a family's `support` may be written in NumPy
            model = to_host(model)
    rows = model.rows
    spotless = {id(leaf): True for leaf in model.arrays()}
    for leaf in rows.arrays() if finite_designs else model.arrays():
        spotless[id(leaf)] = leaf.dtype.kind != "f" or _all(partial(_is_sound, rows, leaf), leaf)
    for leaf in (rows.weights, rows.columns.get("trials")):
        if leaf is not None:
            spotless[id(leaf)] &= _all(lambda slab: slab > 0, leaf)
    spotless[id(rows.count)] &= _all(lambda slab: slab >= 0, rows.count)
    parts = partial(_parts, model, 1 if groups else size)
    entries = rows.y.size if isinstance(rows.y, np.ndarray) else 0
    supported = family.support is None or all(
        scan(lambda part: bool(_supported(family, part[1].rows).all()), parts(), entries)
    )
    if supported and all(spotless.values()):
        return model, None

    invalid = np.zeros(size, bool)
    for span, part in parts():
        for what, values, bad, fault in _faults(part, family, spotless_designs=_clean(model, spotless)):
            if not bad.any():
                continue
            if wording is not None:
                raise _refusal(what, values, bad, fault, span.start, 0, wording())
            if groups:
                invalid |= groups.any(bad[0])
            else:
                invalid[span] |= bad.any(axis=1)
    return _without_gaps(model, spotless), invalid if invalid.any() else None


def _checked_on_devices(
    batch: Batch[Regression], family: Family, wording: Callable[[], Wording] | None
) -> tuple[Regression, np.ndarray | None]:
    """Do as `checked` does in one pass. Only a row that is refused comes to the host."""
    if callable(family.support) and not family.builtin:  # it may read globals, so no program is reused
        family = replace(family)
    invalid, gaps = batch.sum(_findings, join=np.maximum, family=family)
    if wording is not None and invalid.any():
        problem = batch.select(invalid.argmax(keepdims=True))
        row = problem.rows(_bad_rows, family=family).argmax(axis=1)
        for what, values, bad, fault in _faults(to_host(problem.picked(row).objective), family, False):
            if bad.any():
                raise _refusal(what, values, bad, fault, int(invalid.argmax()), int(row[0]), wording())
    return replace(batch.objective, gaps=bool(gaps.any())), invalid if invalid.any() else None


def _findings(model: Regression, family: Family) -> tuple[Array, Array]:
    """Return which problems hold a bad value, and which anything that a row must be left out for."""
    sound = model.rows.complete() | (model.rows.count == 0)
    for leaf in model.arrays():
        sound = sound & _is_sound(model.rows, leaf, leaf).all(axis=tuple(range(2, leaf.ndim)))
    return invalid_problems(model, family), ~sound.all(axis=1)


def invalid_problems(model: Regression, family: Family) -> Any:
    """Return which problems hold a bad value."""
    return _bad_rows(model, family).any(axis=1)


def _bad_rows(model: Regression, family: Family) -> Array:
    return reduce(or_, (bad for _, _, bad, _ in _faults(model, family, spotless_designs=False)))


def _clean(model: Regression, spotless: Mapping[int, bool]) -> bool:
    return all(spotless.get(id(leaf), True) for design in model.designs for leaf in design.arrays())


def _faults(model: Regression, family: Family, spotless_designs: bool) -> Iterator[tuple[str, Any, Any, str]]:
    """Yield for each kind of fault the input's name, its values, the rows at fault and what is wrong."""
    rows, xp = model.rows, namespace(model.rows.y)
    used = rows.complete() & (rows.usable if spotless_designs else model.design_rows())
    sizes = {"freq_weights": rows.count, "weights": rows.weights, "trials": rows.columns.get("trials")}
    for name, values in sizes.items():
        if values is not None:
            yield name, values, values < 0, "but it cannot be negative"
    inputs = [*{"y": rows.y, "offset": rows.offsets[0], **sizes}.items()]
    if not spotless_designs:
        inputs += [(f"design {k}", leaf) for k, d in enumerate(model.designs) for leaf in d.arrays()]
    for name, values in inputs:
        if values is not None and values.dtype.kind == "f":
            infinite = xp.isinf(values) if values.ndim == 2 else xp.isinf(values).any(axis=2)
            yield name, values, infinite & used, "but it must be finite, or NaN if it is missing"
    if family.support is not None:
        hint = ": successes lie between 0 and `trials`, which is 1 unless given" * ("trials" in rows.columns)
        fault = f"which the {family.name} family does not allow{hint}"
        yield "y", rows.y, ~_supported(family, rows) & used, fault


def _refusal(
    what: str, values: np.ndarray, bad: np.ndarray, fault: str, first: int, first_row: int, wording: Wording
) -> ValueError:
    i, row = divmod(int(bad.argmax()), bad.shape[1])
    value, name = values[min(i, len(values) - 1), row], wording.inputs.get(what, what)
    if what == "y":
        name = wording.response(first + i)
    elif value.ndim:
        column = int(np.isinf(value).argmax())
        value, name = value[column], f"{name} (column {wording.inputs.get(f'{what} {column}', column)!r})"
    problem = wording.problem(first + i) if len(values) > 1 or first else ""
    return ValueError(f"{name} is {float(value):g} in row {first_row + row}{problem}, {fault}.")


def _without_gaps(model: Regression, spotless: Mapping[int, bool]) -> Regression:
    """Close the gaps that all problems share. Others are left to each chunk."""
    dirty = [leaf for leaf in jax.tree.leaves(model) if not spotless.get(id(leaf), True)]
    if not dirty or any(leaf.shape[0] > 1 for leaf in dirty):
        return replace(model, gaps=bool(dirty))
    keep, is_sound = shared_rows(model), partial(_is_sound, model.rows)
    model = model.map_numbers(lambda a: a if spotless[id(a)] else np.where(is_sound(a, a), a, 1))
    count = model.rows.count
    if not isinstance(count, np.ndarray):
        count = count[:]
    return replace(model, rows=model.rows._replace(count=count * keep))


def shared_rows(model: Regression) -> np.ndarray:
    """Return the rows that are complete in everything that all problems share."""
    ones = np.ones((1, model.rows.count.shape[1]))
    common = to_host(model.map_rows(lambda leaf: leaf if leaf.shape[0] == 1 else ones))
    return common.rows.complete() & common.design_rows()
