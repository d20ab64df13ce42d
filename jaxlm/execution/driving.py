"""Runs the solver on a batch: whole problems in chunks, or a tall problem's rows in blocks."""

from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np

from jaxlm.execution.arrays import bucket, never_alone, put, take, to_host
from jaxlm.execution.batch import Batch
from jaxlm.execution.kernels import Effort, Level
from jaxlm.execution.lone import Lone
from jaxlm.execution.scope import default_device
from jaxlm.execution.streams import Stream
from jaxlm.numerics.mapping import shared
from jaxlm.objectives import Box, Evaluation, Firth, Regression
from jaxlm.solvers import RUNNING, Outcome, Plan, Rules, maximize, newton, tall
from jaxlm.solvers.plans import Evaluate

_STRAGGLERS = 1 / 16  # a chunk stops once no more than this share of it is still running
_SHARED_COV = Outcome(*(None if name == "cov" else 0 for name in Outcome._fields))
_shared = lru_cache(64)(shared)  # of rules, which are few


def optimize(
    batch: Batch, start: np.ndarray, box: Box, rules: Rules, optimizer: Any, starts_apart: bool = False
) -> Outcome:
    """With `starts_apart`, fresh starts have a program of their own, so that all runs share Newton's."""
    model = batch.objective
    if batch.problems == 1 and not (isinstance(batch, Stream) and batch.source.in_files):
        rules = rules.strict()
    if batch.is_tall and optimizer == "newton" and not isinstance(model, Firth):
        parts = [
            _in_blocks(batch.select(index), *take((start, box), index), rules)
            for index in np.arange(batch.size)[:, None]
        ]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *parts)

    linear = isinstance(model, Regression) and model.least_squares and optimizer == "newton"
    one_step = linear and bool(np.isnan(start).all() and (box.held | np.isinf(box).all(axis=0)).all())
    if lone := Lone.of(batch):
        start, box = lone.vector(start), Box(lone.vector(box.lower), lone.vector(box.upper))
        found = lone.run(maximize, start, box, _shared(rules), plan=Plan(optimizer, one_step))
        coef, step, cov = lone.narrow(found.coef), lone.narrow(found.newton), lone.narrow(found.cov)
        return found._replace(coef=coef, newton=step, cov=lone.narrow(cov.mT))

    if all(leaf.shape[0] == 1 for leaf in jax.tree.leaves((model, start, box))):  # copies of one problem
        start = np.broadcast_to(start, (batch.size, model.width))
    if starts_apart and not one_step and np.isnan(start).any():
        start = batch.map(Regression.start, start, box)
    plan = Plan(optimizer, one_step, started=not one_step and (starts_apart or not np.isnan(start).any()))
    one_cov = one_step and model.shares_information and not batch.groups and len(box.lower) == 1
    eager = rules._replace(stragglers=np.float64(_STRAGGLERS if batch.size >= 1024 else 0))
    # On a CPU a tall problem went in blocks. An accelerator takes it whole, if it has the memory.
    solver = tall.maximize_any if batch.size == 1 and batch.device.platform != "cpu" else maximize
    found = batch.map(solver, start, box, _shared(eager), plan=plan, out_axes=_SHARED_COV if one_cov else 0)
    left = np.flatnonzero(found.status == RUNNING)
    if left.size:  # they begin again, so that no result depends on a problem's neighbours
        left = never_alone(left, batch.size)
        late = batch.select(left).map(maximize, *take((start, box), left), _shared(rules), plan=plan)
        found = put(found, left, late, batch.size)
    return found


def drive_from_host(
    evaluate: Evaluate, state: newton.State, rules: Rules, box: Box, stride: Any
) -> newton.State:
    """Run Newton from Python, for evaluations that no one compiled program can hold."""
    advance = _advance(default_device().platform == "cpu")
    while int(state.status) == RUNNING:
        state = advance(state, evaluate(np.asarray(state.trial)), box, stride, rules)  # type: ignore[arg-type]
    return state


@cache
def _advance(on_cpu: bool) -> Any:
    options = Effort(Level.QUICK, serial=False).options() if on_cpu else None
    return jax.jit(partial(newton.advance), compiler_options=options)


def _in_blocks(batch: Batch, start: np.ndarray, box: Box, rules: Rules) -> Outcome:
    model, batch = batch.objective, replace(batch, peers=0)
    borrows = tall.borrows_curvature(model, batch.length)
    if not isinstance(batch, Stream):  # which holds its sample
        rows = tall.sample_rows(batch.length, bucket(tall.sample_size(batch.length, model.width), 4))
        model = model.map_rows(lambda leaf: leaf[:, rows])
    known = _only(
        Batch(model, 1, batch.device, level=Level.QUICK).map(tall.sketch, start, box, _shared(rules))
    )

    def total(function: Any, coef: np.ndarray) -> Evaluation:
        return _only(batch.sum(function, coef[None], short=True))

    exact: Evaluate = partial(total, Regression.evaluate)
    cheap = partial(total, tall.without_information) if borrows else None
    if isinstance(batch, Stream) and cheap is not None:  # reading costs too much for further passes
        exact, cheap = tall.first_borrowed(exact, cheap, known), None
    with jax.default_device(batch.device):
        return to_host(tall.finish(drive_from_host, exact, cheap, known, _only(box), rules))


def _only(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[0], tree)
