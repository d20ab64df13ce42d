"""From a log-likelihood and its data to the objective of `mle` and `solve_mle`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.inputs.arrays import Shape
from jaxlm.inputs.dependence import dependence_of, read_labels
from jaxlm.inputs.problem import Context
from jaxlm.inputs.pytrees import Batched
from jaxlm.numerics.batches import shared, to_host
from jaxlm.numerics.layout import Layout
from jaxlm.numerics.lengths import AnyLength
from jaxlm.numerics.programs import Program, trace, unwrapped
from jaxlm.objectives import FreeForm
from jaxlm.options import Options
from jaxlm.runtime import Segments
from jaxlm.runtime.watch import Watch


@dataclass
class Loglik:
    """Traces `loglik(params, data)` as a function of the coefficients and of the data's arrays.

    Each row takes an equal share of an `extra` term, so that sums over rows, or over tiles, hold it once.
    """

    function: Callable[[Any, Any], Any]
    layout: Layout
    rebuild: Callable[[list[Any]], Any]  # the data, from its arrays
    dtype: Any = np.float64
    has_extra: bool = False  # known once it has traced

    def program(self, arrays: list[Any], has_shares: bool = False) -> Program:
        """Return the program for `arrays` of these shapes. If it `has_shares`, they are the last of them."""

        def values(arguments: tuple[Any, list[Any]]) -> jax.Array:
            coef, arrays = arguments
            data, shares = (arrays[:-1], arrays[-1]) if has_shares else (arrays, None)
            value, extra = unwrapped(self.function)(self.layout.unflatten(coef), self.rebuild(data)), None
            if isinstance(value, tuple) and len(value) == 2:
                (value, extra), self.has_extra = value, True
            value = jnp.asarray(value, self.dtype)
            value = value.ravel() if value.ndim else value
            if extra is None:
                return value
            if shares is None or shares.shape != value.shape:
                shares = 1 / jnp.asarray(value.size, self.dtype)
            return value + jnp.asarray(extra, self.dtype).sum() * shares

        coef = FreeForm.parameters(np.zeros(len(self.layout.names), self.dtype))
        return trace(values, (coef, arrays), "The log-likelihood", parameters=(True, False))

    def objective(self, arrays: list[Any]) -> FreeForm:
        """Return the objective of these batched arrays."""
        function = shared(self.program([jax.ShapeDtypeStruct(a.shape[1:], a.dtype) for a in arrays]))
        return FreeForm(function, arrays, len(self.layout.names), has_extra=self.has_extra)

    def grouped(self, arrays: list[Any], by_row: tuple[bool, ...], groups: Segments) -> FreeForm:
        """Return the objective of a table of `groups`, whose rows are in the arrays marked `by_row`."""
        shares = np.zeros((1, len(groups.order)))
        shares[0, groups.order[groups.starts[0] :]] = (1 / groups.sizes).repeat(groups.sizes)
        arrays, by_row = [*arrays, shares], (*by_row, True)

        def traced(length: Any) -> Program:
            shapes = [
                jax.ShapeDtypeStruct((length, *a.shape[2:]) if has_rows else a.shape[1:], a.dtype)
                for a, has_rows in zip(arrays, by_row, strict=True)
            ]
            return self.program(shapes, has_shares=True)

        programs = AnyLength.of(traced, groups.sizes)
        return FreeForm(
            programs.at(shares.size),
            arrays,
            len(self.layout.names),
            count=None if programs.couples_rows else np.ones(shares.shape),
            has_extra=self.has_extra,
            by_row=by_row,
            programs=programs,
        )


def objective_of(loglik: Loglik, data: Batched, shape: Shape, groups: Segments | None) -> FreeForm:
    """Return the objective of a batch of this `shape`."""
    arrays = data.flattened(shape)
    if groups is None:
        return loglik.objective(arrays)
    rows, count = len(groups.order), len(groups.sizes)
    if shape != (count,):
        raise ValueError(f"With by=, each batched input needs an entry for each of the {count} groups.")
    by_row = tuple(
        not is_batched and array.shape[1:2] == (rows,)
        for array, is_batched in zip(arrays, data.is_batched, strict=True)
    )
    if not any(by_row):
        raise ValueError(
            f"by has {rows} labels, but no array of data has that length on its first axis and no in_axes."
        )
    return loglik.grouped(to_host(arrays), by_row, groups)


def context_of(options: Options, model: FreeForm, groups: Segments | None) -> Context:
    """Return what inference needs to know of the rows, if the model can give the covariance asked for."""
    if options.cov in ("expected", "HC2", "HC3"):
        raise ValueError(f"cov={options.cov!r} needs a family and a design, which mle does not have.")
    if options.cov != "observed" or options.ways:
        model.require_rows("For cluster=" if options.ways else f"For cov={options.cov!r}")
    labels = read_labels(options, model.length)
    for name, codes in labels.items():
        if codes.min() < 0:
            raise ValueError(f"{name} is missing in row {codes.argmin()}, and mle drops no rows.")
    return Context(*dependence_of(options, labels, model.length, groups), watch=Watch.of(model.data))


def by_entry(options: Options, layout: Layout) -> Options:
    """Return the options with the name of a whole array, in `fixed` and `bounds`, as those of its entries."""
    fixed, bounds = layout.by_entry(options.fixed), layout.by_entry(options.bounds, pairs=True)
    return replace(options, fixed=fixed, bounds=bounds, dispersion=1.0)
