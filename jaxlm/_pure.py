"""The engine as pure functions: `solve` and `solve_mle`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from jaxlm._arrays import column_names
from jaxlm.designs import Dense
from jaxlm.fitting.traced import Constraints, Result, Settings, solve_batch
from jaxlm.inputs import freeform
from jaxlm.inputs.checks import invalid_problems, ready_for_infinities
from jaxlm.inputs.constraints import constraints, shapes_of
from jaxlm.inputs.problem import rules_for
from jaxlm.inputs.pytrees import is_setting, with_arrays
from jaxlm.inputs.regression import Inputs, Predictor, assemble
from jaxlm.numerics.layout import Layout, in_written_order
from jaxlm.options import SolveMleOptions, SolveOptions, read_options, with_options_help


@with_options_help
def solve(
    X: ArrayLike,
    y: ArrayLike,
    *,
    names: Sequence[str] | None = None,
    designs: Mapping[str, ArrayLike] | None = None,
    **options: Unpack[SolveOptions],
) -> Result:
    """Fit arrays under `jit`, `vmap` and `grad`, and return `coef`, `cov`, `loglik` and `status`.

    It computes in its inputs' precision and never raises on values. What only the host can settle, such
    as separation, is `not_converged`. Derivatives come from the implicit function theorem at the
    maximum, and are NaN for a problem that failed.

    Args:
        X: The design, `(..., rows, p)`. No intercept is added.
        y: The response, `(..., rows)`.
        names: The p names by which `fixed`, `bounds` and `start` know the columns.
        designs: A matrix `(..., rows, columns)` for each further parameter that varies by row, as in
            {"sigma": Z}.
    """
    chosen = read_options("solve", options, designs)
    X, y = jnp.asarray(X), jnp.asarray(y)
    dtype = jnp.promote_types(jnp.result_type(X, y, 1.0), jnp.float32)
    matrices = {"X": X} | {f"designs[{name!r}]": Z for name, Z in (designs or {}).items()}
    for what, matrix in matrices.items():
        if len(shape := jnp.asarray(matrix).shape) < 2:
            raise ValueError(f"{what} must have the shape (..., rows, columns), not {shape}.")
    rows = X.shape[-2]

    def per_row(what: str, given: Any, trailing: int = 1) -> jax.Array:
        array = jnp.asarray(given, dtype)
        if array.ndim and array.shape[-trailing:][0] != rows:
            raise ValueError(
                f"{what} has the shape {array.shape}, which does not match the {rows} rows of X."
            )
        return array if array.ndim else jnp.full(rows, array)

    def predictor(what: str, given: Any, names: Sequence[str] | None = None) -> Predictor:
        matrix = per_row(what, given, 2)
        return Predictor(Dense(matrix), column_names(given, matrix.shape[-1], names), what, matrix.shape[:-2])

    predictors = {name: predictor(f"designs[{name!r}]", Z) for name, Z in (designs or {}).items()}
    numbers = {name: per_row(name, given) for name, given in chosen.numbers.items()}
    inputs = Inputs(per_row("y", y), {"": predictor("X", X, names), **predictors}, numbers)
    model, names, shape = assemble(inputs, chosen, dtype)
    model = ready_for_infinities(model, chosen.columns)
    model = replace(model.map_rows(lambda leaf: jnp.asarray(leaf[:])), gaps=True)
    # Data that the caller's `jit` captured would otherwise be worked through by the compiler, slowly.
    model = jax.lax.optimization_barrier(model)
    given = None
    if chosen.fixed or chosen.bounds or chosen.start:
        start, box = constraints(chosen, names, dict(list(chosen.family.links.items())[1:]), shape, jnp)
        given = jax.tree.map(lambda leaf: leaf.astype(dtype), Constraints(start, box))
    settings = Settings(
        rules_for(chosen, True, dtype),
        chosen.optimizer,
        chosen.dispersion,
        chosen.family.has_density,
        chosen.family.saturated is not None,
    )
    result = solve_batch(model, invalid_problems(model, chosen.family), given, settings)
    return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), result)


class MleResult(NamedTuple):
    """What `solve_mle` returns."""

    params: Any  # shaped like `start`
    cov: jax.Array  # of their entries, in order
    loglik: jax.Array
    status: jax.Array  # a code of `Status`


@with_options_help
def solve_mle(
    loglik: Callable[[Any, Any], Any], start: Any, data: Any, **options: Unpack[SolveMleOptions]
) -> MleResult:
    """Maximize any log-likelihood under `jit`, `vmap` and `grad`: `params`, `cov`, `loglik` and `status`.

    It fits one problem, in JAX's default precision, and never raises on values. Derivatives come from the
    implicit function theorem at the maximum. They reach `fixed`, `bounds` and all that `loglik` reads.

    Args:
        loglik: The function `loglik(params, data)`, as for `mle`.
        start: A pytree of starting values, which gives `params` its structure and `cov` its order.
        data: A pytree of arrays, or a table.
    """
    chosen, dtype = read_options("solve_mle", options), jnp.result_type(float)
    start, data = in_written_order(with_arrays(start)), in_written_order(with_arrays(data))
    data = jax.tree.map(lambda leaf: leaf if is_setting(leaf) else jnp.asarray(leaf), data)
    layout = Layout.of(start)
    if not layout.names:
        raise ValueError("start must hold a number for each parameter.")
    chosen = freeform.by_entry(chosen, layout)
    if batched := [name for name, shape in shapes_of(chosen).items() if shape]:
        raise ValueError(f"solve_mle fits one problem, but {batched[0]} holds several. Use jax.vmap.")
    # The program captures the data, as it does whatever else the function reads.
    model = freeform.Loglik(loglik, layout, lambda _: data, dtype).objective([])
    vector = jnp.concatenate([jnp.asarray(leaf, dtype).ravel() for leaf in jax.tree.leaves(start)])
    given = Constraints(vector[None], constraints(chosen, layout.names, {}, (), jnp)[1])
    settings = Settings(rules_for(chosen, False, dtype), chosen.optimizer)
    result = solve_batch(jax.lax.optimization_barrier(model), jnp.zeros(1, bool), given, settings)
    coef, cov, value, status = (part[0] for part in result)
    return MleResult(layout.unflatten(coef), cov, value, status)
