"""Fits that are not linear in their coefficients: `fit_curve` and `mle`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Unpack

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxlm.designs import Curve, GroupedCurve
from jaxlm.families.definition import arguments_of
from jaxlm.fitting import Task, estimate
from jaxlm.inputs import freeform
from jaxlm.inputs.arrays import as_numbers, as_rows, batch_shape, require_aligned
from jaxlm.inputs.constraints import constraints, shapes_of
from jaxlm.inputs.groups import read_groups, split_labels
from jaxlm.inputs.links import with_links
from jaxlm.inputs.problem import Problem, rules_for
from jaxlm.inputs.pytrees import Batched
from jaxlm.inputs.regression import Inputs, Predictor, per_row, read_regression
from jaxlm.numerics.batches import to_host
from jaxlm.numerics.layout import Layout
from jaxlm.numerics.programs import unwrapped
from jaxlm.options import CurveOptions, MleOptions, read_options, with_options_help
from jaxlm.results import Fit, Origin
from jaxlm.runtime import Batch, precise
from jaxlm.runtime.devices import devices_of
from jaxlm.tables import column_labels


@with_options_help
def fit_curve(
    f: Callable[..., Any],
    x: Any,
    y: ArrayLike,
    start: Mapping[str, ArrayLike],
    *,
    by: Any = None,
    **options: Unpack[CurveOptions],
) -> Fit:
    """Fit a nonlinear mean, under any family. No link applies.

    Args:
        f: The mean of all rows as `f(x, **params)`, written with `jax.numpy`.
        x: An array `(..., rows)`, or a dict or table of such. Leading axes make a batch.
        y: The response, `(..., rows)`.
        start: A value for each scalar parameter, by name. An array holds one for each problem.
        by: A label for each row, or the name of a column of `x`. Each label's rows are fitted by themselves.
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
        by, x = split_labels(by, x)
        if keys := tuple(column_labels(x)):
            x = {key: as_rows(x[key], f"x[{key!r}]", rows) for key in keys}
        else:
            x = as_rows(x, "x", rows)
        leading = batch_shape({f"x {i}": leaf.shape[:-1] for i, leaf in enumerate(jax.tree.leaves(x))})
        retrace: Callable[[], Curve] = partial(Curve.of, f, x, names)
        inputs, groups = Inputs(response, {}, per_row(chosen.numbers, rows)), None
        if by is not None:
            groups, segments = read_groups(by)
            if len(groups.codes) != rows:
                raise ValueError(f"by has {len(groups.codes)} labels, but y has {rows} rows.")
            x, response, numbers = to_host((x, inputs.y, inputs.numbers))
            inputs = Inputs(response, {}, numbers, groups.codes >= 0, groups=segments, lengths=segments.sizes)
            retrace = partial(GroupedCurve.of_groups, f, x, names, segments.sizes)
        inputs = inputs._replace(predictors={"": Predictor(retrace(), names, "x", leading)})
        layout = Layout.of(dict.fromkeys(names, 0.0))
        origin = Origin("fit_curve", groups=groups, curve=f, curve_keys=keys, layout=layout, retrace=retrace)
        problem = with_links(read_regression(inputs, chosen), layout)
        return Fit._of(problem, estimate(problem.task), origin)


@with_options_help
def mle(
    loglik: Callable[[Any, Any], Any],
    start: Any,
    data: Any,
    *,
    by: Any = None,
    in_axes: Any = None,
    start_axes: Any = None,
    **options: Unpack[MleOptions],
) -> Fit:
    """Maximize any log-likelihood.

    Args:
        loglik: The function `loglik(params, data)`, written with `jax.numpy`. It returns a value for
            each row, or their sum, which leaves no `nobs` and no robust covariance. It may also return
            `(rows, extra)`, where `extra` is added once.
        start: A pytree of starting values, which gives `params` its structure.
        data: A pytree of arrays, or a table.
        by: A label for each row, or the name of a column of `data`. Each label's rows are fitted by
            themselves. The rows are the first axis of each array that has their number there.
        in_axes: The batch axis of each part of `data`, as in `jax.vmap`. None makes a single fit.
        start_axes: The same for `start`.
    """
    with precise():
        chosen = read_options("mle", options)
        by, data = split_labels(by, data)
        groups, segments = (None, None) if by is None else read_groups(by)
        starts, rows = Batched.parameters(start, start_axes), Batched.data(data, in_axes)
        layout = Layout.of(starts.rebuild([np.zeros(leaf.shape[1:]) for leaf in starts.arrays]))
        names, chosen = layout.names, freeform.by_entry(chosen, layout)
        shapes = {} if segments is None else {"by": segments.sizes.shape}
        shape = batch_shape(shapes | starts.shapes | rows.shapes | shapes_of(chosen))
        function = freeform.Loglik(loglik, layout, rows.rebuild)
        retrace = partial(freeform.objective_of, function, rows, shape, segments)
        model = retrace()
        require_aligned(model)
        context = freeform.context_of(chosen, model, segments)
        _, box = constraints(chosen, names, {}, shape)
        batch = Batch(model, math.prod(shape), segments, devices_of(chosen.mesh))
        task = Task(
            batch,
            starts.vector(shape),
            box,
            rules_for(chosen, linear=False),
            chosen.optimizer,
            progress=chosen.progress,
            restarts=chosen.restarts,
        )
        problem = with_links(Problem(task, tuple(names), chosen, context, shape), layout)
        origin = Origin("mle", groups=groups, layout=layout, retrace=retrace)
        return Fit._of(problem, estimate(problem.task), origin)
