"""Fits a batch inside the caller's own trace: the same plans and steps, in a compiled loop."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm.designs import Dense
from jaxlm.fitting import plans, rounds
from jaxlm.fitting.status import Status, classify
from jaxlm.numerics import linalg
from jaxlm.numerics.batches import apply, repeated_for
from jaxlm.numerics.failures import changes_apart
from jaxlm.numerics.linalg import product
from jaxlm.numerics.platforms import for_its_device
from jaxlm.objectives import Box, Objective, Regression
from jaxlm.runtime import Batch, compiler, sizes
from jaxlm.runtime.whole import Whole, in_chunks
from jaxlm.solvers import Outcome, Rules


class Result(NamedTuple):
    """What `solve` returns. Batch axes come first."""

    coef: Array
    cov: Array
    loglik: Array
    status: Array  # codes of `Status`


@dataclass(frozen=True)
class Settings:
    rules: Rules
    optimizer: Any
    dispersion: str | float = 1.0
    has_density: bool = True
    has_deviance: bool = False


class Constraints(NamedTuple):
    start: Array
    box: Box


def solve_batch(
    model: Objective, invalid: Array, constraints: Constraints | None, settings: Settings
) -> Result:
    """Fit the problems of `model`, of which those that are `invalid` hold a bad value."""
    call = compiler.Call(_solve_batch, (("settings", settings),))
    return compiler.traced(call, model, invalid, constraints)


def _solve_batch(*batch: Any, settings: Settings) -> Result:
    def solved(model: Regression, invalid: Array, constraints: Constraints | None) -> Result:
        model, transform = _whitened(model) if constraints is None else (model, None)
        return in_chunks(partial(_solve, settings=settings), model, transform, invalid, constraints)

    with jax.default_matmul_precision("highest"):
        return for_its_device(solved, *batch)


def _whitened(model: Regression) -> tuple[Regression, Array | None]:
    """Return the model with a shared first design made orthogonal, and the map back to its coefficients."""
    X = model.linear_designs[0].matrix(model.length)
    count, rows, width = X.shape
    if count > 1 or rows < width or sizes.borrows_curvature(rows, model.width):
        return model, None
    present = jnp.isfinite(X[0]).all(axis=1, keepdims=True)
    complete, eye = jnp.where(present, X[0], 0), jnp.eye(width, dtype=X.dtype)
    R = jnp.linalg.qr(jax.lax.stop_gradient(complete), mode="r")
    T = jax.lax.linalg.triangular_solve(R, eye, left_side=True)
    # Where a column is only the rounding of others, leave it for the information to show.
    growth = product(jnp.linalg.norm(R, axis=0)[None], jnp.abs(T)).max()
    T = jnp.where(growth * jnp.finfo(X.dtype).eps < 0.01, T, eye)
    design = Dense(jnp.where(present, product(complete, T), X[0])[None])
    transform = jnp.eye(model.width, dtype=X.dtype).at[:width, :width].set(T)
    penalty = model.penalty and model.penalty.rotated(transform[None])
    return replace(model, designs=(design, *model.designs[1:]), penalty=penalty), transform[None]


def _constraints(model: Regression, given: Constraints | None) -> tuple[Any, Box]:
    if given is not None:  # as it always is for a free-form model
        return given
    dtype = model.rows.y.dtype
    return (np.full((1, model.width), np.nan, dtype), Box.unbounded(model.width, dtype))


def _maximized(model: Regression, constraints: Constraints | None, size: int, settings: Settings) -> Outcome:
    start, box = _constraints(model, constraints)
    batch, rules = cast(Batch, Whole.of(model, size, start.dtype)), settings.rules.patient()
    with jax.default_matmul_precision("highest"):
        return plans.maximize(batch, start, box, rules, settings.optimizer, rounds.drive)


@jax.custom_jvp
def _maximum(model: Regression, constraints: Constraints | None, outcome: Outcome) -> Outcome:
    """Return the model's `outcome`, whose `coef`, `cov` and `spread` now have derivatives."""
    return outcome


@_maximum.defjvp
def _(primals: Any, tangents: Any) -> tuple[Outcome, Outcome]:
    """Differentiate the optimum, by the implicit function theorem."""
    (model, constraints, _), (model_change, constraints_change, _) = primals, tangents
    outcome, box = _maximum(*primals), _constraints(model, constraints)[1]
    coef = outcome.coef
    low, high = coef <= box.lower, coef >= box.upper
    pushed = jnp.zeros_like(coef)
    if constraints is not None:
        lower_change, upper_change = constraints_change.box
        pushed = jnp.where(low, lower_change, jnp.where(high, upper_change, 0))

    def inverse(information: Any) -> Any:
        return linalg.inverse(information.T, ~(low | high).T).T

    def results(model: Regression, coef: Array) -> tuple[Any, ...]:
        at = model.penalized(coef) if model.penalty and model.penalty.in_covariance else model.evaluate(coef)
        return coef, inverse(at.information), at.spread, at.nobs

    with jax.default_matmul_precision("highest"):
        model, model_change = jax.jvp(_differentiable, (model,), (model_change,))
        at, change = jax.jvp(Objective.penalized, (model, coef), (model_change, pushed))
        moved = pushed + apply(inverse(at.information), change.score)
        _, changes = jax.jvp(results, (model, coef), (model_change, moved))
    coef, cov, spread, nobs = (repeated_for(part, len(outcome.stop)) for part in changes)
    still = jax.tree.map(jax.custom_derivatives.zero_from_primal, outcome)
    return outcome, still._replace(coef=coef, cov=cov, spread=spread, nobs=nobs)


def _differentiable(model: Any) -> Any:
    """Return a guarded model that still masks its predictors, so that missing rows stay out of gradients."""
    return replace(model.guarded(), gaps=True) if isinstance(model, Regression) else model


def _solve(
    model: Regression,
    transform: Array | None,
    invalid: Array,
    constraints: Constraints | None,
    settings: Settings,
) -> Result:
    size = max(len(leaf) for leaf in jax.tree.leaves((model, constraints)))
    maximized = partial(_maximized, size=size, settings=settings)
    outcome = for_its_device(maximized, *jax.lax.stop_gradient((model, constraints)))
    return _separately((model, transform, invalid, constraints, outcome), settings)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _separately(solved: tuple[Any, ...], settings: Settings) -> Result:
    """Return `_result`, in whose derivatives a problem that failed spoils no other."""
    return _result(solved, settings)


@_separately.defjvp
def _(settings: Settings, primals: Any, tangents: Any) -> tuple[Result, Result]:
    (solved,), (change,) = primals, tangents
    result = _separately(solved, settings)
    with jax.default_matmul_precision("highest"):
        return result, changes_apart(
            partial(_result, settings=settings), solved, change, ~_is_sound(result.status)
        )


def _is_sound(status: Any) -> Array:
    return (status == Status.CONVERGED.value) | (status == Status.BOUNDARY.value)


def _result(solved: tuple[Any, ...], settings: Settings) -> Result:
    model, transform, invalid, constraints, outcome = solved
    model, outcome = _differentiable(model), _maximum(model, constraints, outcome)
    coef, box = jnp.asarray(outcome.coef), _constraints(model, constraints)[1]
    free = (coef > box.lower) & (coef < box.upper)
    singular = ~(outcome.inflation * jnp.finfo(coef.dtype).eps < 1e-3)
    bounded = (~free & ~box.held).any(axis=1)
    empty = outcome.nobs == 0
    status = classify(outcome.stop, empty=empty, singular=singular, bounded=bounded, invalid=invalid)

    dispersion, loglik = _statistics(model, outcome, free, settings)
    cov = outcome.cov * dispersion[:, None, None]
    if transform is not None:
        coef = product(transform, coef[..., None])[..., 0]
        cov = product(product(transform, cov), transform.mT)
    unknown = jnp.where(_is_sound(status), 1, jnp.nan)
    spoilt = jnp.where(invalid | (status == Status.NOT_IDENTIFIED.value), jnp.nan, 1)
    started = jnp.where(jnp.isfinite(outcome.value), spoilt, jnp.nan)
    coef, cov, loglik = coef * spoilt[:, None], cov * unknown[:, None, None], loglik * started
    return Result(coef, cov, loglik, jnp.asarray(status, jnp.int32))


def _statistics(model: Objective, outcome: Outcome, free: Array, settings: Settings) -> tuple[Any, Any]:
    """Return the dispersion of the covariance, and the log-likelihood."""
    if not isinstance(model, Regression):
        return jnp.ones(1, outcome.coef.dtype), model.loglik_rows(outcome.coef).sum(axis=1)
    dispersion, at_loglik = _dispersions(model, outcome, free[:, model.slices[0]].sum(axis=1), settings)
    loglik = model.loglik_rows(outcome.coef, at_loglik).sum(axis=1)
    loglik = jnp.where((at_loglik == 0) & model.likelihood.has_dispersion, jnp.inf, loglik)
    return dispersion, loglik * (1 if settings.has_density else jnp.nan)


def _dispersions(model: Regression, outcome: Outcome, rank: Any, settings: Settings) -> tuple[Any, Any]:
    """Return the dispersion of the covariance, and that of the log-likelihood, as a `Fit` has them."""
    if not isinstance(settings.dispersion, str):
        return (jnp.full(1, settings.dispersion, outcome.coef.dtype),) * 2
    etas = model.predictors(outcome.coef)
    pearson = outcome.spread if model.likelihood.has_dispersion else model.pearson(etas)[0]
    df = outcome.nobs - (0 if settings.dispersion == "mle" else rank)
    dispersion = pearson / jnp.where(df > 0, df, jnp.nan)
    if not settings.has_deviance:
        return dispersion, dispersion
    return dispersion, model.deviance(etas) * (outcome.nobs > rank) / model.deviance_divisor()
