"""What inference does differently on a stream, whose rows it sees only block by block."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from jaxlm.designs import Constant
from jaxlm.inference import scores
from jaxlm.objectives import Regression
from jaxlm.runtime.sizes import bucket
from jaxlm.runtime.streams import Block

Totals = tuple[list[Any], np.ndarray]  # clusters, and for each its score followed by its number of rows


def cluster_totals(stream: Any, point: np.ndarray, ways: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """As `scores.cluster_totals`, for the intersection of these ways. Clusters are matched by label."""
    totals = _merged(stream.fold(partial(_of_block, point=point, ways=ways), _merged))[1].T[None]
    return totals[:, :-1], totals[:, -1]


def _of_block(block: Block, point: np.ndarray, ways: tuple[int, ...]) -> Totals:
    codes, labels = zip(*(block.clusters[way] for way in ways), strict=True)
    if not (sizes := tuple(map(len, labels))) or 0 in sizes:
        return [], np.zeros((0, block.model.width + 1))
    cells, numbers = np.unique(np.ravel_multi_index(codes, sizes, mode="clip"), return_inverse=True)
    keys = zip(
        *(own[i].tolist() for own, i in zip(labels, np.unravel_index(cells, sizes), strict=True)), strict=True
    )
    rows = block.model.rows._replace(columns={**block.model.rows.columns, scores.LABEL: numbers[None]})
    totals, counts = (
        block.batch().with_(rows=rows).sum(scores.cluster_totals, point, None, clusters=bucket(len(cells), 1))
    )
    return list(keys), np.vstack([totals[0], counts]).T[: len(cells)]


def _merged(parts: Iterable[Totals]) -> Totals:
    numbers: dict[Any, int] = {}
    whole = np.zeros((0, 0))
    for keys, totals in parts:
        index = [numbers.setdefault(key, len(numbers)) for key in keys]
        if len(numbers) >= len(whole):
            whole = np.pad(whole, ((0, len(numbers) + 1), (0, totals.shape[1] - whole.shape[1])))
        whole[index] += totals
    return list(numbers), whole[: len(numbers)]


def null_model(model: Regression, point: np.ndarray) -> Regression:
    """An intercept in place of the first predictor, with the others as offsets at their fitted values."""
    model = model.guarded()
    offsets = list(model.rows.offsets)
    for k, (design, part) in list(enumerate(zip(model.designs, model.slices, strict=True)))[1:]:
        eta = design.predict(point[:, part])
        offsets[k] = eta + (np.zeros(model.rows.count.shape) if offsets[k] is None else offsets[k])
    rows = model.rows._replace(offsets=tuple(offsets))
    return Regression(model.likelihood, (Constant(),) * len(offsets), rows)
