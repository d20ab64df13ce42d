"""A maximum as a differentiable function of its data, by the implicit function theorem."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlm.numerics import linalg
from jaxlm.objectives import Box, Regression
from jaxlm.solvers import tall
from jaxlm.solvers.plans import Outcome, Plan
from jaxlm.solvers.status import Status
from jaxlm.solvers.stopping import Rules


@partial(jax.custom_jvp, nondiff_argnums=(4,))
def maximum(model: Regression, start: Array, box: Box, rules: Rules, plan: Plan) -> Outcome:
    """One problem's outcome, whose `coef`, `cov` and `spread` have derivatives."""
    return tall.maximize_any(model, start, box, rules, plan)


@maximum.defjvp
def _(plan: Plan, primals: Any, tangents: Any) -> tuple[Outcome, Outcome]:
    (model, _, box, _), (model_change, _, box_change, _) = primals, tangents
    found = maximum(*primals, plan)
    # A failed problem is differentiated at a harmless point, and then given NaN alone.
    converged = found.status == Status.CONVERGED
    coef = jnp.where(converged, found.coef, 0)
    low, high = coef <= box.lower, coef >= box.upper
    free = ~(low | high)
    pushed = jnp.where(low, box_change.lower, jnp.where(high, box_change.upper, 0))
    at, change = jax.jvp(lambda m, c: m.evaluate(c), (model, coef), (model_change, pushed))
    move = pushed + linalg.restricted_inverse(at.information, free) @ change.score

    def results(model: Regression, coef: Array) -> tuple[Array, Array, Array, Array]:
        at = model.evaluate(coef)
        return coef, linalg.restricted_inverse(model.reported(at, coef), free), at.spread, at.nobs

    changes = jax.jvp(results, (model, coef), (model_change, move))[1]
    coef, cov, spread, nobs = (part * jnp.where(converged, 1, jnp.nan) for part in changes)
    still = jax.tree.map(jax.custom_derivatives.zero_from_primal, found)
    return found, still._replace(coef=coef, cov=cov, spread=spread, nobs=nobs)
