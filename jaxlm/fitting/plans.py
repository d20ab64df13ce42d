"""From a start to an outcome: the sequence of Newton runs that suits each kind of problem.

The plans are written for either driver of the loop: the one on the host, and the one in a caller's trace.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlm.fitting import loop
from jaxlm.fitting.climber import Climber, Run
from jaxlm.fitting.loop import Drive
from jaxlm.numerics import linalg
from jaxlm.numerics.arrays import Array, Tree, namespace
from jaxlm.numerics.batches import diagonals, repeated_for, shared, take
from jaxlm.numerics.mapping import vmapped
from jaxlm.objectives import Box, Evaluation, Objective, Regression
from jaxlm.runtime import Batch, sizes
from jaxlm.runtime.chunks import joined
from jaxlm.solvers import Outcome, Rules, first_order, newton

_LONGEST_FIRST_STEP = 4.0  # of a curve, as a multiple of the start's own size


def maximize(
    batch: Batch, start: Array, box: Box, rules: Rules, optimizer: Any = "newton", drive: Drive = loop.drive
) -> Outcome:
    """Maximize each problem's objective from `start`, whose NaN entries are filled in."""
    model = batch.objective
    run = Run(start, box, rules.strict() if batch.size == 1 and not batch.is_dear else rules)
    if optimizer != "newton":
        outcome = _by_optax(batch, run, optimizer, drive)
    elif model.least_squares and _is_unconstrained(start, box):
        return _on_chunks(batch, run, _least_squares)
    elif model.is_curve:
        outcome = _curve(batch, run, drive)
    else:
        outcome = drive(batch, _from_sample(batch, _from_common_columns(batch, run), drive))
    if model.penalty is None or model.penalty.in_covariance:
        return outcome
    information = batch.sum(type(model).evaluate, outcome.coef, repeated=True).information
    cov = linalg.inverse(information.T, diagonals(outcome.cov).T != 0)
    return outcome._replace(cov=cov.T)  # type: ignore[arg-type]


def _on_chunks(batch: Batch, run: Run, function: Callable[[Climber], Tree]) -> Tree:
    chunks = batch.chunks()
    results = batch.each(lambda chunk: function(Climber(run, batch.objective, chunk)), chunks)
    whole = joined(list(results), [chunk.size for chunk in chunks])
    if not batch.objective.couples_rows:
        return whole
    return take(whole, np.argsort(np.concatenate([chunk.index for chunk in chunks])))


def completed_start(batch: Batch, start: Array, box: Box) -> Array:
    """Return the start `(problems, p)` from which `maximize` would climb."""
    return _starts(batch, Run(start, box, Rules(0, 0.0)))


def _starts(batch: Batch, run: Run) -> Array:
    return _on_chunks(batch, run, lambda climber: climber.start().T)


def _is_unconstrained(start: Array, box: Box) -> bool:
    """Tell whether it is known, without any traced value, that no start is given and no bound can be met."""
    if namespace(start, *box) is not np:
        return False
    return bool(np.isnan(start).all() and (box.held | np.isinf(box).all(axis=0)).all())


def _least_squares(climber: Climber) -> Outcome:
    box = climber.box
    start = box.clip(np.zeros_like(box.lower))
    outcome = newton.least_squares(partial(climber.chunk.total, Regression.squares), start, ~box.held)
    # Copies of one problem share everything.
    return Outcome(*(a if a is outcome.cov else repeated_for(a, climber.chunk.size) for a in outcome))


def _curve(batch: Batch, run: Run, drive: Drive) -> Outcome:
    """Gauss-Newton finds the basin from far away. The exact Hessian then finishes and checks."""
    rules = run.rules._replace(reach=min(run.rules.reach, _LONGEST_FIRST_STEP))
    rough = rules.rough(1e-2, rules.max_iter)._replace(drift=0.0, near=1e-4)  # large residuals make it crawl
    near = drive(batch.changed(lambda model: model.with_bend(False)), run._replace(rules=rough))
    run = run._replace(start=near.coef, rules=rules, steps=near.steps, is_complete=True)
    return drive(batch.changed(lambda model: model.with_bend(True)), run)


def _from_common_columns(batch: Batch, run: Run) -> Run:
    """Where only the last columns differ between problems, as in a screen, step from the fit of the rest."""
    model = batch.objective
    if not isinstance(model, Regression) or len(model.designs) > 1 or batch.size == 1:
        return run
    common = replace(model, designs=(model.designs[0].common(),), penalty=None)
    width, given = common.width, jax.tree.leaves((common, run.start, run.box))
    is_shared = all(a.shape[0] == 1 for a in given)
    if width == model.width or not is_shared or not np.isnan(run.start).all():
        return run
    box = Box(*(bound[:, :width] for bound in run.box))
    null = maximize(Batch(common, 1), run.start[:, :width], box, run.rules.rough(1e-2, 20))
    if not null.converged:
        return run
    score, information = batch.sum(_at_common_fit, null.coef)
    free = ~run.box.held.T
    step, pivots = linalg.solve(linalg.restrict(information.T, free), score.T * free)
    step = np.where((pivots > 1e-8 * linalg.diagonal(information.T) * free).all(axis=0), step, 0)
    return run._replace(start=np.pad(null.coef, ((0, 0), (0, model.width - width))) + step.T)


def _at_common_fit(model: Regression, coef: Array) -> tuple[Array, Array]:
    """Return the score and the information there, for which the problems share every row's derivatives."""
    (design,), counted = model.linear_designs, model.rows.counted
    _, (slope,), curvatures = model.row_terms(replace(model, designs=(design.common(),)).predictors(coef))
    return design.score(counted(slope)), design.gram(counted(curvatures[0, 0]))


def _from_sample(batch: Batch, run: Run, drive: Drive) -> Run:
    """Take a tall problem most of the way on a sample of its rows, and on the sample's curvature."""
    model = batch.objective
    if not batch.is_tall or model.penalty is not None:
        return run
    sample = batch.sample()
    first = _starts(sample, run)
    xp, near = namespace(first), drive(sample, run._replace(start=first, rules=run.rules.rough(1e-2, 20)))
    first = xp.nan_to_num(first, posinf=0, neginf=0)
    run = run._replace(start=xp.where(near.converged[:, None], near.coef, first), is_complete=True)
    if not sizes.borrows_curvature(batch.length, model.width):
        return run
    at = sample.sum(Regression.evaluate, run.start, repeated=True)
    curvature = at.information / at.nobs[:, None, None]
    if batch.is_dear:  # only the first step gains as much without the information as with it
        return run._replace(curvature=curvature) if near.converged.all() else run
    # From where this ends, one exact step gains the remaining digits, and a second checks.
    rules = run.rules.rough(max(1e-5, 300 * run.rules.tol), 10)
    nearer = drive(batch, run._replace(rules=rules, curvature=curvature, only_borrows=True))
    return run._replace(start=nearer.coef)


def _by_optax(batch: Batch, run: Run, optimizer: Any, drive: Drive) -> Outcome:
    first = _starts(batch, run)
    start, steps = batch.map(_descend, first, run.box, compiled=True, optimizer=optimizer, rules=run.rules)
    at = batch.sum(type(batch.objective).evaluate, start, repeated=True)
    # Newton may only confirm: the radius is a tenth of a standard error.
    radius, rules = 0.1 * (at.spread / at.nobs + 1e-20 * at.magnitude) ** 0.5, run.rules.rough(0, 5)
    outcome = drive(batch, run._replace(start=start, rules=rules, radius=radius))
    return outcome._replace(steps=outcome.steps + steps)


def _descend(model: Objective, start: Array, box: Box, optimizer: Any, rules: Rules) -> tuple[Array, Array]:
    def of_problem(model: Objective, start: jax.Array, box: Box) -> tuple[Array, Array]:
        def evaluate(coef: Array) -> Evaluation:
            return Evaluation(*(part[0] for part in shared(model).penalized(coef[None])))

        return first_order.descend(evaluate, start, box, optimizer, rules)

    leaves, structure = jax.tree.flatten((model, start, box))
    return tuple(vmapped(lambda own: of_problem(*jax.tree.unflatten(structure, own)), 1, leaves))  # type: ignore[return-value]
