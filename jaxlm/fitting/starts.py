"""Where a regression starts: least squares on guesses from the data, one predictor after another.

Everything here is a sum over rows, so a start is found in the same way wherever the rows are.
"""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.designs import Linear
from jaxlm.families.likelihood import Likelihood, Values, observed, precision
from jaxlm.families.links import POSITIVE, PROBABILITY, REAL
from jaxlm.numerics import linalg
from jaxlm.numerics.arrays import Array, concatenated, namespace
from jaxlm.numerics.mapping import over_problems
from jaxlm.objectives import Box, Objective, Regression
from jaxlm.objectives.base import Total

_LONGEST_STEP = 2.0  # in a further predictor, whose likelihood often has a plateau to get lost on


class _Equations(NamedTuple):
    """One predictor's normal equations: XᵀWX, and XᵀW times a target, a column of ones and the offset."""

    gram: Array
    target: Any  # this and `ones` are None where they are not needed
    ones: Any
    offset: Array | None

    def right(self, constant: Array | None) -> Array:
        """Return the right side for the target, or for a `constant` one."""
        side = self.target if constant is None else constant[:, None] * self.ones
        return side if self.offset is None else side - self.offset


def completed(model: Objective, total: Total, given: Array, box: Box) -> Array:
    """Return a start `(problems, p)` that keeps the entries of `given` that are not NaN."""
    xp = namespace(given)
    missing = xp.isnan(given)
    base, free = box.clip(xp.where(missing, 0, given)), missing & ~box.held
    if not isinstance(model, Regression) or (xp is np and not free.any()):
        return base

    def fitted(coef: Array, k: int, equations: _Equations, constant: Array | None) -> Array:
        part = model.slices[k]
        own = _least_squares(equations.gram, equations.right(constant), base[:, part], free[:, part])
        return box.clip(concatenated([coef[:, : part.start], own, coef[:, part.stop :]]))

    def best(candidates: list[tuple[Array, Array | None]]) -> tuple[Array, Array | None]:
        """Each candidate comes with its value, if that is known."""
        if len(candidates) == 1:
            return candidates[0]
        coef, top = candidates[0][0], -np.inf
        for other, known in candidates:
            height = total(Regression.value, other) if known is None else known
            better = xp.isfinite(height) & (height > top)
            coef, top = xp.where(better[:, None], other, coef), xp.where(better, height, top)
        return coef, top  # type: ignore[return-value]

    further = {k: total(_further_equations, k=k) for k in range(1, len(model.designs))}

    def with_further(coef: Array) -> tuple[Array, Array | None]:
        guesses, height = _further_guesses(model, total, coef), None
        for k, (guess, *_) in guesses.items():
            coef = fitted(coef, k, further[k], guess)
        for k, (_, *others) in guesses.items():
            coef, height = best([(coef, height), *((fitted(coef, k, further[k], c), None) for c in others)])
        return coef, height

    if model.is_curve:
        return with_further(base)[0]
    equations, constants = _first_guesses(model, total)
    return best([with_further(fitted(base, 0, equations, constant)) for constant in constants])[0]


def stride(model: Objective, total: Total) -> Array | None:
    """Return the longest sensible step in each coefficient, if there is one."""
    if not isinstance(model, Regression) or len(model.designs) == 1:
        return None
    reaches = total(_further_reaches, join=np.maximum)
    parts = [np.full((1, model.designs[0].width), np.inf, reaches[0].dtype)]
    for reach, link in zip(reaches, model.likelihood.links[1:], strict=True):
        parts.append((_LONGEST_STEP if link.saturates else np.inf) / reach)
    return concatenated(parts)


def _further_reaches(model: Regression) -> list[Array]:
    return [cast(Linear, d).reach(model.length).astype(model.rows.count.dtype) for d in model.designs[1:]]


def _least_squares(gram: Array, right: Array, base: Array, free: Array) -> Array:
    """Solve normal equations for the `free` coefficients, with the others at `base`."""
    xp, matrix = namespace(gram, right), linalg.compact(gram.T)
    free = free.T & (linalg.diagonal(matrix) > 0)
    right = xp.where(free, right.T - linalg.times(matrix, base.T), 0)
    # A ridge gives a start even where these rows leave columns dependent.
    matrix = matrix * (1 + 1e3 * np.finfo(gram.dtype).eps * linalg.identity_like(matrix))
    return base + linalg.solve(linalg.restrict(matrix, free), right)[0].T


# The first predictor.


def _first_guesses(model: Regression, total: Total) -> tuple[_Equations, list[Array | None]]:
    """Return its equations, and what to fit: None for their target, and any constants."""
    likelihood, typical = model.likelihood, None
    link = likelihood.links[0]
    is_limited = link.range == POSITIVE or likelihood.has_edges
    if is_limited and link.range != PROBABILITY and not _has_hook(likelihood, 0):
        sizes, count = total(_response_sizes)
        typical = (sizes / count)[:, None]
    # A step from the responses may leave the domain, or follow a few skewed amounts. A constant does neither.
    tries_mean = (likelihood.has_edges or likelihood.has_dispersion) and not likelihood.least_squares
    tries_zero = not likelihood.knows("mean") and link.range == REAL  # the family may apply a link of its own
    equations, guesses, count = total(_first_equations, typical, constants=tries_mean or tries_zero)
    if tries_mean:
        return equations, [None, over_problems(_on_first_link, likelihood, guesses / count)]
    return equations, [None, *[0 * count] * tries_zero]


def _response_sizes(model: Regression) -> tuple[Array, Array]:
    return model.rows.total(abs(observed(model.rows.values()))), model.rows.count.sum(axis=1)


def _first_equations(
    model: Regression, typical: Array | None, constants: bool
) -> tuple[_Equations, Array | None, Array]:
    target, weights, guess = model.per_row(_first_guess, [], typical)
    equations = _equations(model, 0, weights, target, constants)
    return equations, model.rows.total(guess) if constants else None, model.rows.count.sum(axis=1)


def _equations(
    model: Regression, k: int, weights: Array | float, target: Array | None, constants: bool
) -> _Equations:
    design, counted = cast(Linear, model.designs[k]), model.rows.counted(weights)

    def side(values: Array | None) -> Array | None:
        return None if values is None else design.score(model.rows.counted(weights * values))

    ones = design.score(counted) if constants else None
    return _Equations(design.gram(counted), side(target), ones, side(model.rows.offsets[k]))


def _first_guess(
    likelihood: Likelihood, values: Values, _: list, typical: jax.Array | None
) -> list[jax.Array]:
    """Return one row's target for the first predictor, its weight, and the guess at the parameter."""
    y, link = observed(values), likelihood.links[0]
    if _has_hook(likelihood, 0):
        guess = likelihood.call(f"start {likelihood.parameters[0]}", values)
    elif link.range == PROBABILITY:
        guess = jnp.where((y >= 0) & (y <= 1), (y + 0.5) / 2, 0.5)
    else:  # it must be strictly inside the range
        guess = y if typical is None else 0.8 * jnp.abs(y) + 0.2 * jnp.where(typical > 0, typical, 1)
    eta, slope = link.eta(guess), link.slope(guess)
    if likelihood.knows("variance") and len(likelihood.links) == 1:
        variance = likelihood.call("variance", {**values, likelihood.parameters[0]: guess}, [eta])
        weight = slope * (slope / variance)
    else:  # the weight that a canonical link would have
        weight = jnp.abs(slope)
    # With a mean, this is one step of IRLS. Otherwise `y` need not be on the parameter's scale.
    follows_y = likelihood.knows("mean") or (link.name == "log" and not _has_hook(likelihood, 0))
    return [eta + (y - guess) / slope if follows_y else eta, precision(values) * weight, guess]


def _on_first_link(likelihood: Likelihood, value: jax.Array) -> jax.Array:
    return likelihood.links[0].eta(value)


def _has_hook(likelihood: Likelihood, k: int) -> bool:
    return likelihood.knows(f"start {likelihood.parameters[k]}")


# Further predictors.


def _further_equations(model: Regression, k: int) -> _Equations:
    return _equations(model, k, 1.0, None, constants=True)


def _further_guesses(model: Regression, total: Total, coef: Array) -> dict[int, list[Array]]:
    """Return constant values for each further predictor, given the first. The usual one comes first."""
    likelihood, guesses = model.likelihood, {}
    for k, (top, bottom) in enumerate(total(_further_sums, coef) if model.designs[1:] else (), 1):
        guess, neutral = over_problems(_on_link, likelihood, top / bottom, k=k)
        # Without a hook it is either a scale, in the units of the response, or a shape, which has none.
        usual = [neutral] if likelihood.links[k].range == PROBABILITY else [guess, neutral]
        guesses[k] = [guess] if _has_hook(likelihood, k) else usual
    return guesses


def _further_sums(model: Regression, coef: Array) -> list[list[Array]]:
    return jax.tree.map(model.rows.total, model.per_row(_further_guess, model.predictors(coef)[:1]))


def _further_guess(likelihood: Likelihood, values: Values, first: list[jax.Array]) -> list[list[jax.Array]]:
    """Return for each further parameter one row's part of a ratio of sums."""
    scatter = jnp.abs(observed(values) - likelihood.links[0].value(first[0]))
    scatter *= jnp.sqrt(values["weights"]) if likelihood.takes_weights else 1
    guesses = [
        likelihood.call(f"start {name}", values, first) if _has_hook(likelihood, k) else scatter
        for k, name in enumerate(likelihood.parameters[1:], 1)
    ]
    return [[*guess] if isinstance(guess, tuple) else [guess, jnp.ones_like(guess)] for guess in guesses]


def _on_link(likelihood: Likelihood, value: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """Return a further parameter's η for `value` if that is finite, and a neutral η."""
    link = likelihood.links[k]
    eta = link.eta(value if link.range == REAL else jnp.abs(value))
    neutral = jnp.full_like(value, not link.saturates)
    return jnp.where(jnp.isfinite(eta), eta, neutral), neutral
