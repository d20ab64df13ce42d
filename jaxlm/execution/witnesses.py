"""Fits a stream. A sample is fitted in memory, and settles rank, coordinates and separation for all rows.

More rows can only add rank and undo separation. So where the sample shows either, a pass looks for rows
that contradict it, and these witnesses join the sample. Once there is none, Newton runs on the stream.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.designs import Constant
from jaxlm.execution import coordinates
from jaxlm.execution.arrays import apply, diagonals
from jaxlm.execution.batch import Batch
from jaxlm.execution.conditioning import Basis
from jaxlm.execution.estimates import Estimates
from jaxlm.execution.kernels import Level
from jaxlm.execution.nonlinear import estimate_nonlinear
from jaxlm.execution.streams import Block, Stream, stacked
from jaxlm.objectives import Limit, Regression
from jaxlm.solvers import Status

if TYPE_CHECKING:
    from jaxlm.execution.estimation import Task

_ROUNDS = 20
_PER_BLOCK = 256  # witnesses, besides one for each direction
_PER_ROUND = 2**14


def estimate_stream(task: "Task", in_memory: Callable[["Task"], Estimates]) -> Estimates:
    stream, settled = task.batch, False
    assert isinstance(stream, Stream)
    rules = task.rules._replace(max_iter=np.maximum(task.rules.max_iter, np.int32(100)))
    for _ in range(_ROUNDS):
        sample = Batch(stream.objective, 1, stream.device, level=Level.QUICK)
        guess = _for_stream(in_memory(replace(task, batch=sample, rules=rules)), stream.objective)
        witnesses = _witnesses(stream, guess)
        if settled := witnesses is None:
            break
        stream = replace(stream, objective=stacked([stream.objective, witnesses]))
    found = _finished(replace(task, batch=stream), guess)
    return found if settled else found._replace(status=np.full(1, Status.NOT_CONVERGED, np.int8))


def _for_stream(guess: Estimates, model: Regression) -> Estimates:
    """The guess with every matrix filled in, and without limits of further predictors, such as θ = ∞.

    No single row can contradict those, so they are left to the fit of all rows.
    """
    identity, nothing = coordinates.unchanged(model.width)
    transform = np.array(identity if guess.transform is None else guess.transform)
    finite, direction = guess.finite, np.zeros((1, model.width))
    unbounded, first = np.zeros_like(nothing), model.slices[0]
    for design, part in zip(model.designs, model.slices, strict=True):
        if isinstance(design, Constant):
            transform[:, part, part] = 1
    point = np.linalg.solve(transform, np.nan_to_num(finite)[..., None])[..., 0]
    if guess.direction is not None:
        direction[:, first], unbounded[:, first, first] = (
            guess.direction[:, first],
            guess.unbounded[:, first, first],
        )
        if (guess.direction != direction).any():
            point[:, first.stop :] = np.nan
    if guess.status[0] >= Status.NOT_IDENTIFIED:
        point[:] = np.nan
    null = nothing if guess.null is None else guess.null
    separated = direction.any()
    return guess._replace(
        point=point,
        transform=transform,
        null=null,
        unbounded=unbounded if separated else nothing,
        direction=direction if separated else None,
    )


def _witnesses(stream: Stream, guess: Estimates) -> Regression | None:
    """Rows that move in a direction that the sample does not inform, or cannot be where it puts them."""
    vectors = np.concatenate([guess.null[0].T, guess.unbounded[0].T])
    anywhere = np.arange(len(vectors)) < len(vectors) // 2  # the others are silent in rows at a limit
    used = vectors.any(axis=1)
    if not (used.any() or stream.objective.likelihood.has_edges):
        return None
    limit = None if guess.direction is None else Limit(guess.direction, guess.depth)
    given = apply(guess.transform, guess.point), vectors[None, used], anywhere[None, used]

    def examine(block: Block, noise: np.ndarray) -> Any:
        return block._replace(model=replace(block.model, limit=limit)).run(_examine, *given, noise)

    # What the sample's own rows show is rounding.
    noise = 8 * examine(Block(stream.objective, stream.device), np.zeros((1, used.sum())))[1]

    def choose(block: Block) -> np.ndarray:
        doubtful, largest, where = examine(block, noise)
        rows = np.flatnonzero(doubtful[0])
        return np.union1d(rows[:: len(rows) // _PER_BLOCK + 1], where[largest > noise])

    return stream.collect(choose, _PER_ROUND)


def _examine(model: Regression, coef: Any, vectors: Any, anywhere: Any, noise: Any) -> Any:
    """Which rows are doubtful, and for each vector its largest move and that row."""

    def moves(designs: Any, vector: Any) -> Any:
        return sum(design.predict(vector[part]) for design, part in zip(designs, model.slices, strict=True))

    usable, sizes = model.rows.usable, [design.map_numbers(jnp.abs) for design in model.designs]
    pinned = model.limit is not None and jnp.abs(moves(model.designs, model.limit.direction)) > 0.5

    def follow(doubtful: Any, one: Any) -> Any:
        vector, counts_pinned, allowed = one
        move = jnp.abs(moves(model.designs, vector)) - 1e-14 * moves(sizes, jnp.abs(vector))
        move = jnp.where(usable & (counts_pinned | ~jnp.asarray(pinned)), jnp.maximum(move, 0), 0)
        return doubtful | (move > allowed), (move.max(), move.argmax())

    etas = model.predictors(jnp.nan_to_num(coef))
    value, slopes, _ = model.row_terms(etas)
    pulled_back = pinned & ~(jnp.abs(slopes[0]) <= 1e-10 * model.rows.values()["weights"])
    outside = model.likelihood.has_edges & jnp.isfinite(coef).all() & ~jnp.isfinite(value)
    doubtful, (largest, where) = jax.lax.scan(
        follow, usable & (pulled_back | outside), (vectors, anywhere, noise)
    )
    return doubtful, largest, where


def _finished(task: "Task", guess: Estimates) -> Estimates:
    """Fit all rows in the sample's coordinates, with its limits built in."""
    stream, transform = task.batch, guess.transform
    rotated = (transform != np.eye(transform.shape[-1])).any()
    aliased = diagonals(guess.null) != 0
    idle = aliased | (diagonals(guess.unbounded) != 0)
    if rotated:
        stream = stream.changed(partial(coordinates.rotate, transform=transform))
    if guess.direction is not None:
        direction = np.linalg.solve(transform, guess.direction[..., None])[..., 0]
        stream = stream.with_(limit=Limit(direction, guess.depth))
    given = coordinates.to_working(Basis(transform, guess.null), task.start)
    start, box = np.where(np.isnan(guess.point), given, guess.point), coordinates.holding(task.box, idle)
    found = estimate_nonlinear(replace(task, batch=stream, start=start, box=box))

    coef = np.where(np.isinf(found.coef), found.coef, apply(transform, found.point))
    lost = aliased | (guess.unbounded.any(axis=2) & ~np.isfinite(guess.coef))
    status = np.where(aliased.all(), Status.NOT_IDENTIFIED, found.status)
    found = found._replace(
        coef=np.where(lost, guess.coef, coef),
        counted=~task.box.held & ~aliased,
        transform=transform if rotated or guess.direction is not None else None,
        null=guess.null if aliased.any() else None,
    )
    if guess.direction is not None:
        status = np.where(status <= Status.BOUNDARY, Status.NO_FINITE_MLE, status)
        found = found._replace(unbounded=guess.unbounded, direction=guess.direction, depth=guess.depth)
    return found._replace(status=status.astype(np.int8))
