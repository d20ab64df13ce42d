"""Fits a batch inside the caller's own trace, with no work on the host."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlm.designs import Dense
from jaxlm.execution import chunks
from jaxlm.execution.kernels import on_batch
from jaxlm.execution.scope import default_device
from jaxlm.numerics.mapping import in_chunks, shared
from jaxlm.objectives import Box, Regression
from jaxlm.solvers import Plan, Rules, Status, tall
from jaxlm.solvers.implicit import maximum


class Result(NamedTuple):
    """What `solve` returns. Batch axes come first."""

    coef: Array
    cov: Array
    loglik: Array
    status: Array  # codes of `Status`


@dataclass(frozen=True)
class Settings:
    optimizer: Any
    dispersion: str | float
    has_density: bool
    constrained: bool  # whether coefficients were given values or bounds


@partial(jax.jit, static_argnames="settings")
def solve_batch(
    model: Regression, invalid: Array, start: Array, box: Box, rules: Rules, settings: Settings
) -> Result:
    with jax.default_matmul_precision("highest"):
        model, transform = (model, None) if settings.constrained else _whitened(model)
        arguments = (model, transform, invalid, start, box, shared(rules.patient()))
        size = max(len(leaf) for leaf in jax.tree.leaves(arguments))
        lanes = chunks.lanes(model, model.rows.count.shape[1], size, default_device(), grouped=False)
        return in_chunks(partial(on_batch, partial(_solve, settings=settings)), arguments, size, lanes)


def _whitened(model: Regression) -> tuple[Regression, Array | None]:
    """The model with a shared first design made orthogonal, and the map back to its coefficients."""
    X = model.designs[0].columns  # type: ignore[attr-defined]
    count, rows, width = X.shape
    if count > 1 or rows < width or tall.borrows_curvature(model, rows):
        return model, None
    present = jnp.isfinite(X[0]).all(axis=1, keepdims=True)
    complete, eye = jnp.where(present, X[0], 0), jnp.eye(width, dtype=X.dtype)
    R = jnp.linalg.qr(jax.lax.stop_gradient(complete), mode="r")
    T = jax.lax.linalg.triangular_solve(R, eye, left_side=True)
    # Where a column is only the rounding of others, leave it for the information to show.
    independent = (jnp.linalg.norm(R, axis=0) @ jnp.abs(T)).max() * jnp.finfo(X.dtype).eps < 0.01
    T = jnp.where(independent, T, eye)
    design = Dense(jnp.where(present, complete @ T, X[0])[None])
    transform = jnp.eye(model.width, dtype=X.dtype).at[:width, :width].set(T)
    return replace(model, designs=(design, *model.designs[1:])), transform[None]


def _solve(
    model: Regression,
    transform: Array | None,
    invalid: Array,
    start: Array,
    box: Box,
    rules: Rules,
    settings: Settings,
) -> Result:
    one_step = model.least_squares and not settings.constrained and settings.optimizer == "newton"
    found = maximum(model, start, box, rules, Plan(settings.optimizer, one_step))
    coef, converged = found.coef, found.status == Status.CONVERGED
    status = jnp.where(found.status < 0, Status.NOT_CONVERGED, found.status)
    free = (coef > box.lower) & (coef < box.upper)
    at_bound = (~free & ~box.held).any()
    status = jnp.where(converged & at_bound, Status.BOUNDARY, status)
    flat = ~(found.inflation * jnp.finfo(coef.dtype).eps < 1e-3) | (found.nobs == 0)
    status = jnp.where(converged & flat, Status.NOT_IDENTIFIED, status)
    status = jnp.where(invalid, Status.INVALID_DATA, status).astype(jnp.int32)

    likelihood, etas = model.likelihood, model.predictors(coef)
    dispersion: Any = settings.dispersion
    estimated = dispersion
    if isinstance(dispersion, str):
        pearson = found.spread if likelihood.has_dispersion else model.pearson(etas)[0]
        df = found.nobs - (0 if dispersion == "mle" else free[model.slices[0]].sum())
        dispersion = pearson / jnp.where(df > 0, df, jnp.nan)
        estimated = model.deviance_rows(etas).sum() / model.size() if likelihood.has_dispersion else 1
    loglik = model.loglik_rows(coef, estimated).sum() * (1 if settings.has_density else jnp.nan)

    cov = found.cov * dispersion
    if transform is not None:
        coef, cov = transform @ coef, transform @ cov @ transform.T
    # Multiplying carries the NaN into the gradients, which `where` would hide.
    unknown = jnp.where((status == Status.CONVERGED) | (status == Status.BOUNDARY), 1, jnp.nan)
    spoilt = jnp.where(invalid | (status == Status.NOT_IDENTIFIED), jnp.nan, 1)
    return Result(coef * spoilt, cov * unknown, loglik * spoilt, status)
