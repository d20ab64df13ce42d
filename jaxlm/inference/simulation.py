"""New responses from a fitted model, by the family's NumPy hooks."""

import jax
import numpy as np

from jaxlm.families.definition import forms_of
from jaxlm.families.likelihood import Etas, Likelihood, Values
from jaxlm.inference.fitted import Fitted
from jaxlm.inference.refits import reached
from jaxlm.numerics.arrays import Array
from jaxlm.objectives import Regression


def _arguments(
    model: Regression, point: Array, dispersion: Array, sound: Array, wanted: tuple[str, ...]
) -> tuple[dict[str, Array], Array]:
    values = model.per_row(_of_row, model.predictors(point), dispersion[:, None], wanted=wanted)
    return values, model.rows.usable & sound[:, None]


def _of_row(
    likelihood: Likelihood, values: Values, etas: Etas, dispersion: jax.Array, wanted: tuple[str, ...]
) -> Values:
    known = {**values, "dispersion": dispersion}
    for name, link, eta in zip(likelihood.parameters, likelihood.links, etas, strict=True):
        known |= zip(forms_of(name), (link.value(eta), link.log(eta), link.log1m(eta)), strict=True)
    return {name: known[name] for name in wanted if name in known}


def arguments(fitted: Fitted, hook: str, *others: str) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return what the hooks take in the usable rows of the fitted problems, and which rows those are."""
    family, sound = fitted.options.family, reached(fitted.estimates) & np.isfinite(fitted.dispersion)
    wanted = tuple(sorted({"weights", *family.inputs(hook, *others)}))
    values, usable = fitted.data.rows(_arguments, fitted.dispersion, sound, wanted=wanted)
    usable = usable == 1
    values = {name: rows[usable] for name, rows in values.items()}
    family.require_weights(hook, values["weights"])
    return values, usable


def responses(fitted: Fitted, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `(draws, problems, rows)` responses, whitened as in the fit, and NaN in rows left out."""
    fitted.require("simulation", "sample")
    values, usable = arguments(fitted, "sample")
    values = {name: np.broadcast_to(rows, (draws, usable.sum())) for name, rows in values.items()}
    drawn = np.full((draws, *usable.shape), np.nan)
    drawn[:, usable] = fitted.options.family.call("sample", {**values, "rng": rng})
    return drawn
