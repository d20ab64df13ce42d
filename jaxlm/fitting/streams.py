"""Fits rows that are never in one place: those of files, or of several processes.

A sample is fitted in memory, and settles rank, coordinates and separation. More rows can only add rank and
undo separation. So where the sample shows either, a pass looks for rows that contradict it, and these
witnesses join the sample. Once there is none, Newton runs on all rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from jaxlm.fitting import nonlinear
from jaxlm.fitting.estimates import Estimates
from jaxlm.fitting.status import Status
from jaxlm.fitting.task import Task
from jaxlm.numerics.arrays import Array, namespace
from jaxlm.numerics.batches import apply, diagonals
from jaxlm.numerics.conditioning import Basis
from jaxlm.objectives import Limit, Regression
from jaxlm.runtime import Batch
from jaxlm.runtime.streams import Stream, collected, stacked
from jaxlm.solvers import Stop

_ROUNDS = 20
_PER_BLOCK = 256  # witnesses, besides one for each direction
_PER_ROUND = 2**14


def estimate(task: Task, in_memory: Callable[[Task], Estimates]) -> Estimates:
    batch, rules = task.batch, task.rules._replace(max_iter=max(task.rules.max_iter, 100))
    sample = batch.sample().objective.guarded()
    for _ in range(_ROUNDS):
        guess = _for_stream(in_memory(replace(task, batch=Batch(sample, 1), rules=rules)), sample)
        if (witnesses := _witnesses(batch, sample, guess)) is None:
            break
        sample = stacked([sample, witnesses])
    batch = replace(batch, objective=sample) if isinstance(batch, Stream) else batch
    return _finished(replace(task, batch=batch), guess, settled=witnesses is None)


def _for_stream(guess: Estimates, model: Regression) -> Estimates:
    """Return the guess with every matrix filled in, and without limits of further predictors, such as θ = ∞.

    No single row can contradict those, so they are left to the fit of all rows.
    """
    identity, nothing = Basis.unchanged(model.width)
    transform = np.array(identity if guess.transform is None else guess.transform)
    finite, direction = guess.finite, np.zeros((1, model.width))
    unbounded, first = np.zeros_like(nothing), model.slices[0]
    for design, part in zip(model.designs, model.slices, strict=True):
        if design.is_constant:
            transform[:, part, part] = 1
    point = np.linalg.solve(transform, np.nan_to_num(finite)[..., None])[..., 0]
    if guess.direction is not None:
        direction[:, first] = guess.direction[:, first]
        unbounded[:, first, first] = guess.unbounded[:, first, first]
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


def _witnesses(batch: Batch, sample: Regression, guess: Estimates) -> Regression | None:
    """Return rows that move in a direction that the sample leaves open, or cannot be where it puts them."""
    vectors = np.concatenate([guess.null[0].T, guess.unbounded[0].T])
    anywhere = np.arange(len(vectors)) < len(vectors) // 2  # the others are silent in rows at a limit
    used = vectors.any(axis=1)
    if not (used.any() or sample.likelihood.has_edges):
        return None
    limit = None if guess.direction is None else Limit(guess.direction, guess.depth)
    coef, vectors, anywhere = apply(guess.transform, guess.point), vectors[used], anywhere[used]

    def moves(rows: Batch) -> Iterator[np.ndarray]:
        for vector, counts_pinned in zip(vectors[:, None], anywhere[:, None], strict=True):
            yield rows.with_(limit=limit).rows(_moves, vector, counts_pinned)[0]

    noise = [8 * move.max() for move in moves(Batch(sample, 1))]  # what the sample's own rows show

    def choose(rows: Batch) -> np.ndarray:
        doubtful, farthest = rows.with_(limit=limit).rows(_misplaced, coef)[0] == 1, []
        for move, allowed in zip(moves(rows), noise, strict=True):
            doubtful |= move > allowed
            farthest += [move.argmax()] * bool(move.max() > allowed)
        places = np.flatnonzero(doubtful)
        return np.union1d(places[:: len(places) // _PER_BLOCK + 1], np.array(farthest, int))

    return collected(batch, choose, _PER_ROUND)


def _moves(model: Regression, vector: Array, counts_pinned: Array) -> Array:
    """Return how far a vector moves each row, beyond rounding."""
    xp = namespace(vector)
    move = xp.abs(_change(model, vector)) - 1e-14 * _change(model.map_numbers(xp.abs), xp.abs(vector))
    counts = model.rows.usable & (counts_pinned[:, None] | ~_pinned(model, model.limit))
    return xp.where(counts, xp.maximum(move, 0), 0)


def _change(model: Regression, vector: Array) -> Array:
    """Return the sum of what a change in the coefficients adds to the predictors."""
    first, *rest = (d.predict(vector[:, part]) for d, part in zip(model.designs, model.slices, strict=True))
    return sum(rest, first)


def _pinned(model: Regression, limit: Limit | None) -> Array:
    if limit is None:
        return np.zeros((1, 1), bool)
    return _change(model, limit.direction) ** 2 > 0.25


def _misplaced(model: Regression, coef: Array) -> Array:
    """Return which rows pull back from the limit that they are at, or are outside the link's domain."""
    xp = namespace(coef)
    value, slopes, _ = model.row_terms(model.predictors(xp.nan_to_num(coef)))
    pulled_back = _pinned(model, model.limit) & ~(abs(slopes[0]) <= 1e-10 * model.rows.values()["weights"])
    outside = model.likelihood.has_edges & xp.isfinite(coef).all() & ~xp.isfinite(value)
    return model.rows.usable & (pulled_back | outside)


def _finished(task: Task, guess: Estimates, settled: bool) -> Estimates:
    """Fit all rows in the sample's coordinates, with its limits built in."""
    stream, basis, separated = task.batch, Basis(guess.transform, guess.null), guess.direction is not None
    stream = stream.changed(lambda model: model.rotated(basis.transform))
    if separated:
        direction = np.linalg.solve(basis.transform, guess.direction[..., None])[..., 0]
        stream = stream.with_(limit=Limit(direction, guess.depth))
    start = np.where(np.isnan(guess.point), basis.to_working(task.start), guess.point)
    box = task.box.holding(basis.aliased | (diagonals(guess.unbounded) != 0))
    outcome, sides, _, on_edge = nonlinear.settle(replace(task, batch=stream, start=start, box=box))
    if not settled:
        outcome = outcome._replace(stop=np.full(1, Stop.STALLED))
    estimates = Estimates.of(outcome, task, basis, sides, separated, on_edge)
    if not separated:
        return estimates
    coef = np.where(guess.unbounded.any(axis=2) & ~np.isfinite(guess.coef), guess.coef, estimates.coef)
    return estimates._replace(
        coef=coef, unbounded=guess.unbounded, direction=guess.direction, depth=guess.depth
    )
