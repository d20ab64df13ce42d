"""Fits that are not linear in their coefficients: `fit_curve` and `mle`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxlm.designs import Curve
from jaxlm.families.definition import arguments_of
from jaxlm.fitting import Task, estimate
from jaxlm.inputs.arrays import as_numbers, as_rows, batch_shape, require_aligned
from jaxlm.inputs.constraints import constraints, shapes_of
from jaxlm.inputs.dependence import dependence_of, read_labels
from jaxlm.inputs.problem import Context, Problem, rules_for
from jaxlm.inputs.pytrees import Batched
from jaxlm.inputs.regression import Inputs, Predictor, per_row, read_regression
from jaxlm.numerics.batches import shared
from jaxlm.numerics.layout import Layout
from jaxlm.numerics.programs import trace, unwrapped
from jaxlm.objectives import FreeForm
from jaxlm.options import CurveOptions, MleOptions, Options, read_options, with_options_help
from jaxlm.results import Fit, Origin
from jaxlm.runtime import Batch, precise
from jaxlm.runtime.devices import devices_of
from jaxlm.runtime.watch import Watch
from jaxlm.tables import column_labels


@with_options_help
def fit_curve(
    f: Callable[..., Any],
    x: Any,
    y: ArrayLike,
    start: Mapping[str, ArrayLike],
    **options: Unpack[CurveOptions],
) -> Fit:
    """Fit a nonlinear mean, under any family. No link applies.

    Args:
        f: The mean of all rows as `f(x, **params)`, written with `jax.numpy`.
        x: An array `(..., rows)`, or a dict or table of such. Leading axes make a batch.
        y: The response, `(..., rows)`.
        start: A value for each scalar parameter, by name. An array holds one for each problem.
    """
    if not isinstance(start, Mapping) or not start:
        raise ValueError("start must be a dict with a value for each parameter of the curve.")
    if options.get("link") not in (None, "identity"):
        raise ValueError("fit_curve takes no link: the curve is the mean itself.")
    with precise():
        chosen = read_options("fit_curve", options, link="identity", start=start)
        response, further = as_numbers(y, "y"), chosen.family.parameters[1:]
        if not response.ndim:
            raise ValueError("y must be an array, with rows on its last axis.")
        rows, takes = response.shape[-1], arguments_of(unwrapped(f))
        names = [name for name in start if name in takes or name.partition("~")[0] not in further]
        names += [name for name in chosen.fixed if name in takes and name not in start]
        if unstarted := [name for name, needed in list(takes.items())[1:] if needed and name not in names]:
            raise ValueError(f"The curve takes {unstarted[0]!r}, which start does not give.")
        if keys := tuple(column_labels(x)):
            x = {key: as_rows(x[key], f"x[{key!r}]", rows) for key in keys}
        else:
            x = as_rows(x, "x", rows)
        leading = batch_shape({f"x {i}": leaf.shape[:-1] for i, leaf in enumerate(jax.tree.leaves(x))})
        inputs = Inputs(
            response,
            {"": Predictor(Curve.of(f, x, names), names, "x", leading)},
            per_row(chosen.numbers, rows),
        )
        layout = Layout.of(dict.fromkeys(names, 0.0))
        origin = Origin(
            "fit_curve", curve=f, curve_keys=keys, layout=layout, retrace=partial(Curve.of, f, x, names)
        )
        problem = read_regression(inputs, chosen)
        return Fit._of(problem, estimate(problem.task), origin)


@with_options_help
def mle(
    loglik: Callable[[Any, Any], Any],
    start: Any,
    data: Any,
    *,
    in_axes: Any = None,
    start_axes: Any = None,
    **options: Unpack[MleOptions],
) -> Fit:
    """Maximize any log-likelihood.

    Args:
        loglik: The function `loglik(params, data)`, written with `jax.numpy`. It returns a value for
            each row, or their sum, which leaves no `nobs` and no robust covariance.
        start: A pytree of starting values, which gives `params` its structure.
        data: A pytree of arrays, or a table.
        in_axes: The batch axis of each part of `data`, as in `jax.vmap`. None makes a single fit.
        start_axes: The same for `start`.
    """
    with precise():
        chosen = replace(read_options("mle", options), dispersion=1.0)
        starts, rows = Batched.parameters(start, start_axes), Batched.data(data, in_axes)
        layout = Layout.of(starts.rebuild([np.zeros(leaf.shape[1:]) for leaf in starts.arrays]))
        names, function = layout.names, unwrapped(loglik)
        chosen = replace(
            chosen, fixed=layout.by_entry(chosen.fixed), bounds=layout.by_entry(chosen.bounds, pairs=True)
        )
        shape = batch_shape(starts.shapes | rows.shapes | shapes_of(chosen))

        def scalar_or_rows(arguments: tuple[Any, Any]) -> Any:
            value = jnp.asarray(function(layout.unflatten(arguments[0]), rows.rebuild(arguments[1])), float)
            return value.ravel() if value.ndim else value

        examples = [jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype) for leaf in rows.arrays]
        example = FreeForm.parameters(np.zeros(len(names))), examples
        retrace = partial(trace, scalar_or_rows, example, "The log-likelihood", parameters=(True, False))
        model = FreeForm(shared(retrace()), rows.flattened(shape), len(names))
        require_aligned(model)
        context = _row_context(chosen, model)._replace(watch=Watch.of(model.data))
        _, box = constraints(chosen, names, {}, shape)
        batch = Batch(model, math.prod(shape), devices=devices_of(chosen.mesh))
        task = Task(
            batch,
            starts.vector(shape),
            box,
            rules_for(chosen, linear=False),
            chosen.optimizer,
            progress=chosen.progress,
            restarts=chosen.restarts,
        )
        problem = Problem(task, tuple(names), chosen, context, shape)
        return Fit._of(problem, estimate(task), Origin("mle", layout=layout, retrace=retrace))


def _row_context(options: Options, model: FreeForm) -> Context:
    if options.cov in ("expected", "HC2", "HC3"):
        raise ValueError(f"cov={options.cov!r} needs a family and a design, which mle does not have.")
    if not model.has_rows and (options.cov != "observed" or options.ways):
        raise ValueError(
            "For this covariance, the log-likelihood must return one value for each row, not their sum."
        )
    rows = model.length
    labels = read_labels(options, rows)
    for name, codes in labels.items():
        if codes.min() < 0:
            raise ValueError(f"{name} is missing in row {codes.argmin()}, and mle drops no rows.")
    return Context(*dependence_of(options, labels, rows))
