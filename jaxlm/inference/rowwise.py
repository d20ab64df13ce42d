"""A family's functions on new rows, which are host arrays of any shape."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlm.families import Likelihood
from jaxlm.families.definition import forms_of
from jaxlm.families.likelihood import Etas, Values
from jaxlm.runtime.compiler import for_each_row


def needs(likelihood: Likelihood, hook: str) -> tuple[list[int], list[str]]:
    """The predictors and the per-row inputs that one of the family's functions takes."""
    taken = set(likelihood.programs[hook].arguments)
    forms = [forms_of(name) for name in likelihood.parameters]
    inputs = taken.difference(["dispersion"], *forms)
    return [k for k, names in enumerate(forms) if taken.intersection(names)], sorted(inputs)


def on_rows(
    function: Callable[..., Any],
    likelihood: Likelihood | None,
    name: str,
    values: Mapping[str, Any],
    etas: Sequence[np.ndarray | float],
) -> Any:
    """Return one of the functions below, for the family's function `name`, on arrays that broadcast."""
    return for_each_row(function, likelihood, dict(values), list(etas), name=name)


def hook(likelihood: Likelihood, values: Values, etas: Etas, name: str) -> Array:
    return likelihood.call(name, values, etas)


def slopes(likelihood: Likelihood, values: Values, etas: Etas, name: str) -> list[Array]:
    """Return a hook's derivative in each predictor."""
    return jax.grad(lambda at: likelihood.call(name, values, at))(etas)


def method(likelihood: Likelihood, values: Values, etas: Etas, name: str) -> Array:
    return getattr(likelihood, name)(values, etas)
