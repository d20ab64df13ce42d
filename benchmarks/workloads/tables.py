"""Long data: ragged groups, and one large fit."""

from functools import partial
from typing import Any

import numpy as np

from .. import data, ours
from ..peers import regression, statsmodels
from ..workload import Peer, Workload, one_pass, scaled


def _by_group(family: str, count: int, peer: Peer) -> Workload:
    rows = int(data.group_sizes(0, count).sum())
    return Workload(
        f"{count:,} groups of 12 to 3,000 rows, 5 columns",
        lambda seed: data.groups(seed, family, count),
        partial(ours.formula, family=family, by="g"),
        [peer],
        one_pass(6 * rows, rows=rows, columns=5),
    )


def groups_poisson(scale: float) -> Workload:
    count, some = scaled(5000, scale), scaled(400, scale)

    def take(formula: str, table: Any) -> tuple:
        return tuple(
            (np.column_stack([np.ones(len(rows)), rows.filter(like="x")]), rows.y.to_numpy())
            for _, rows in table[table.g < some].groupby("g")
        )

    peer = Peer("statsmodels Poisson loop", statsmodels.loop, first=2, warm=15, take=take, share=some / count)
    return _by_group("poisson", count, peer)


def groups_gaussian(scale: float) -> Workload:
    peer = Peer("polars-ols", regression.polars_ols, first=2, warm=8, take=lambda _, table: (table, "g"))
    return _by_group("gaussian", scaled(5000, scale), peer)


def tall(scale: float) -> Workload:
    n = scaled(1_048_576, scale, least=6400)
    return Workload(
        f"{n:,} × 50, Poisson",
        lambda seed: data.regression(seed, "poisson", n, 50),
        ours.arrays,
        [
            Peer("statsmodels Poisson", statsmodels.single, first=2, warm=3),
            Peer("scikit-learn", regression.scikit_learn, warm=3, setting="newton-cholesky"),
            Peer("glum", regression.glum, warm=3, take=lambda X, y: (X[:, 1:], y)),
        ],
        one_pass(51 * n, rows=n, columns=50),
    )


def factors(scale: float) -> Workload:
    n = scaled(500_000, scale, least=10_000)
    return Workload(
        f"{n:,} rows, 6 factors of 3 to 100 levels, 2 numbers, Poisson",
        lambda seed: data.factors(seed, n),
        ours.formula,
        [
            Peer("glum", regression.glum, first=2, warm=3, take=lambda _, t: (t.drop(columns="y"), t.y)),
            # It stops on a relative change of 1e-8 in the deviance.
            Peer("rustystats", regression.rustystats, tolerance=1e-4, take=lambda _, table: (table,)),
        ],
    )
