"""Where a regression starts: least squares on guesses from the data, one predictor after another."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

from jaxlm.designs import Augmented, Constant, Dense, Linear
from jaxlm.families.likelihood import observed, precision
from jaxlm.families.links import POSITIVE, PROBABILITY, REAL
from jaxlm.numerics import linalg
from jaxlm.objectives.base import Box

if TYPE_CHECKING:
    from jaxlm.objectives.regression import Regression


def starting_point(model: "Regression", given: Array, box: Box) -> Array:
    held = box.held | ~jnp.isnan(given)
    base = box.clip(jnp.where(jnp.isnan(given), 0, given))

    def fitted(coef: Array, k: int, target: Array, weights: Array) -> Array:
        part, design, offset = model.slices[k], model.designs[k], model.rows.offsets[k]
        if not isinstance(design, Linear):
            return coef
        target = target if offset is None else target - offset
        found = _least_squares(model, design, target, weights, base[part], ~held[part])
        return box.clip(coef.at[part].set(found))

    def completed(coef: Array) -> Array:
        guesses = {k: _further_guesses(model, k, coef) for k in range(1, len(model.designs))}
        for k, (guess, *_) in guesses.items():
            coef = fitted(coef, k, guess, jnp.ones_like(guess))
        for k, (_, *others) in guesses.items():
            coef = _best(model, [coef, *(fitted(coef, k, other, jnp.ones_like(other)) for other in others)])
        return coef

    guesses = _first_guesses(model)
    if (
        isinstance(model.designs[0], Augmented)
        and len(model.designs) == 1
        and not (model.gaps or model.least_squares)
    ):
        guesses[0] = _from_controls(model, *guesses[0], base[:-1], ~held[:-1])
    candidates = [fitted(base, 0, *guess) for guess in guesses]
    return _best(model, [completed(coef) for coef in candidates])


def _from_controls(
    model: "Regression", target: Array, weights: Array, base: Array, free: Array
) -> tuple[Array, Array]:
    """The target and weights of a Newton step from the controls' own fit, which all candidates share."""
    controls, offset = model.designs[0].controls, model.rows.offsets[0]  # type: ignore[attr-defined]
    offset = 0 if offset is None else offset

    def improve(_: int, best: tuple[Array, ...]) -> tuple[Array, ...]:
        eta = (
            controls.predict(_least_squares(model, controls, best[0] - offset, best[1], base, free)) + offset
        )
        rows, (slope,), curvatures = model.row_terms([eta])
        new = (eta + slope / curvatures[0, 0], curvatures[0, 0], model.rows.total(rows))
        better = (new[2] >= best[2]) & ((new[1] > 0) | ~model.rows.usable).all()
        return tuple(jnp.where(better, a, b) for a, b in zip(new, best, strict=True))

    first = (*jnp.broadcast_arrays(target, weights, model.rows.count)[:2], jnp.asarray(-jnp.inf, base.dtype))
    return jax.lax.fori_loop(0, 4, improve, first)[:2]


def _least_squares(
    model: "Regression", design: Linear, target: Array, weights: Array, base: Array, free: Array
) -> Array:
    counted = model.rows.counted(weights)
    if isinstance(design, Constant):  # a mean, which takes less compiling
        mean = model.rows.total(weights * target) / counted.sum()
        return jnp.where(free & (counted.sum() > 0), mean, base)
    gram = design.gram(counted)
    if model.least_squares and type(design) is Dense:  # `guarded` left y finite; a batch may share the rest
        right = target @ (design.columns * counted[:, None]) - gram @ base
    else:
        right = design.score(model.rows.counted(weights * target)) - gram @ base
    free &= linalg.diagonal(gram) > 0
    if model.least_squares:  # a batch may share the inverse
        return base + right @ linalg.restricted_inverse(gram, free)
    # A ridge gives a start even where these rows leave columns dependent.
    gram *= 1 + 1e3 * jnp.finfo(gram.dtype).eps * linalg.identity_like(gram)
    return base + linalg.solve(linalg.restrict(gram, free), jnp.where(free, right, 0))[0]


def _best(model: "Regression", candidates: list[Array]) -> Array:
    if len(candidates) == 1:
        return candidates[0]
    stacked = jnp.stack(candidates)
    values = jax.vmap(lambda coef: model.value(model.predictors(coef)))(stacked)
    return stacked[jnp.argmax(jnp.where(jnp.isfinite(values), values, -jnp.inf))]


def _average(model: "Regression", rows: Array) -> Array:
    return model.rows.total(rows) / model.rows.count.sum()


def _first_guesses(model: "Regression") -> list[tuple[Array, Array]]:
    """Targets for the first predictor, each with its weights."""
    likelihood, values = model.likelihood, model.rows.values()
    y, weights, link = observed(values), precision(values), likelihood.links[0]
    if model.least_squares or model.is_curve:
        return [(y, weights)]
    guess = _inside(model, y)
    eta = link.eta(guess)
    slope = 1 / jax.jvp(link.eta, (guess,), (jnp.ones_like(guess),))[1]
    if likelihood.knows("variance") and len(model.designs) == 1:
        exact = {likelihood.parameters[0]: guess}
        weights *= slope * (slope / likelihood.call("variance", {**values, **exact}, [eta]))
    else:  # the weights that a canonical link would have
        weights *= jnp.abs(slope)
    # With a mean, this is one step of IRLS. Otherwise `y` need not be on the parameter's scale.
    follows_y = likelihood.knows("mean") or (link.name == "log" and not _has_hook(model, 0))
    guesses = [(eta + (y - guess) / slope if follows_y else eta, weights)]
    # That step may leave the domain, or follow a few skewed amounts. A constant does neither.
    if likelihood.has_edges or likelihood.has_dispersion:
        guesses.append((link.eta(_average(model, guess)), weights))
    elif not likelihood.knows("mean") and link.range == REAL:  # the family may apply a link of its own
        guesses.append((jnp.zeros((), eta.dtype), weights))
    return guesses


def _has_hook(model: "Regression", k: int) -> bool:
    return model.likelihood.knows(f"start {model.likelihood.parameters[k]}")


def _inside(model: "Regression", y: Array) -> Array:
    """Each row's guess at the first parameter, strictly inside its range."""
    likelihood = model.likelihood
    link = likelihood.links[0]
    if _has_hook(model, 0):
        return likelihood.call(f"start {likelihood.parameters[0]}", model.rows.values())
    if link.range == PROBABILITY:
        return jnp.where((y >= 0) & (y <= 1), (y + 0.5) / 2, 0.5)
    if link.range == POSITIVE or likelihood.has_edges:
        typical = _average(model, jnp.abs(y))
        return 0.8 * jnp.abs(y) + 0.2 * jnp.where(typical > 0, typical, 1)
    return y


def _further_guesses(model: "Regression", k: int, coef: Array) -> list[Array]:
    """Constant values for predictor `k`, given the first."""
    likelihood, values, first = model.likelihood, model.rows.values(), model.predictors(coef)[:1]
    link = likelihood.links[k]
    neutral = jnp.asarray(0 if link.saturates else 1, coef.dtype)

    def on_link_scale(value: Array) -> Array:
        eta = link.eta(value if link.range == REAL else jnp.abs(value))
        return jnp.where(jnp.isfinite(eta), eta, neutral)

    if _has_hook(model, k):
        guess = likelihood.call(f"start {likelihood.parameters[k]}", values, first)
        top, bottom = guess if isinstance(guess, tuple) else (guess, jnp.ones_like(guess))
        return [on_link_scale(model.rows.total(top) / model.rows.total(bottom))]
    if link.range == PROBABILITY:
        return [neutral]
    # Either a scale, in the units of the response, or a shape, which has none.
    residuals = observed(values) - likelihood.links[0].value(first[0])
    weights = values["weights"] if likelihood.takes_weights else 1
    return [on_link_scale(_average(model, jnp.abs(residuals) * jnp.sqrt(weights))), neutral]
