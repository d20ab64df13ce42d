"""New responses from a fitted model, by the family's NumPy hooks."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm.families.definition import arguments_of, forms_of
from jaxlm.inference.refits import reached
from jaxlm.objectives import Regression

if TYPE_CHECKING:
    from jaxlm.inference.solution import Solution


def _arguments(
    model: Regression, point: Array, dispersion: Array, sound: Array, wanted: tuple[str, ...]
) -> tuple[dict[str, Array], Array]:
    values, likelihood = model.rows.values(dispersion), model.likelihood
    for name, link, eta in zip(likelihood.parameters, likelihood.links, model.predictors(point), strict=True):
        values |= zip(forms_of(name), (link.value(eta), link.log(eta), link.log1m(eta)), strict=True)
    usable = model.rows.usable & sound
    return {name: jnp.broadcast_to(values[name], usable.shape) for name in wanted if name in values}, usable


def arguments(solution: "Solution", hook: Callable[..., Any]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """What `hook` takes, for the usable rows of the problems that were fitted, and which rows those are."""
    sound = reached(solution.estimates) & np.isfinite(solution.dispersion)
    values, usable = solution.data.rows(
        _arguments, solution.dispersion, sound, wanted=tuple(arguments_of(hook))
    )
    usable = usable == 1
    return {name: rows[usable] for name, rows in values.items()}, usable


def responses(solution: "Solution", draws: int, rng: np.random.Generator) -> np.ndarray:
    """`(draws, problems, n)` as the engine sees them, so whitened. NaN in the rows that were left out."""
    solution.require("simulation", "sample")
    sample: Any = solution.options.family.sample
    values, usable = arguments(solution, sample)
    shape = (draws, usable.sum())
    drawn = np.full((draws, *usable.shape), np.nan)
    drawn[:, usable] = sample(
        rng=rng, **{name: np.broadcast_to(rows, shape) for name, rows in values.items()}
    )
    return drawn
