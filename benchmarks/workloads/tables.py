"""Long data: ragged groups, and one large fit."""

from functools import partial

import numpy as np
import pandas as pd

import jaxlm

from .. import data
from ..peers import regression, statsmodels
from ..workload import Peer, Workload, answer, one_pass, scaled
from .batches import fit


def _grouped(family: str, scale: float) -> tuple[str, pd.DataFrame]:
    sizes = np.random.default_rng(0).lognormal(4, 1, scaled(5000, scale)).astype(int).clip(12, 3000)
    formula, table = data.table(family, sizes.sum(), 5)
    return formula, table.assign(g=np.repeat(np.arange(len(sizes)), sizes))


def _by_group(family: str, formula: str, table: pd.DataFrame, peers: list[Peer]) -> Workload:
    return Workload(
        f"{table.g.nunique():,} groups of 12 to 3,000 rows, 5 columns",
        lambda: answer(jaxlm.fit(formula, table, by="g", family=family)),
        peers,
        one_pass(table.to_numpy(), rows=len(table), columns=5),
    )


def groups_poisson(scale: float) -> Workload:
    formula, table = _grouped("poisson", scale)
    some = [
        (np.column_stack([np.ones(len(rows)), rows.filter(like="x")]), rows.y.to_numpy())
        for _, rows in table[table.g < scaled(400, scale)].groupby("g")
    ]
    share = len(some) / table.g.nunique()
    peers = statsmodels.poisson_peers(statsmodels.loop, some, target=20, share=share)
    return _by_group("poisson", formula, table, peers)


def groups_gaussian(scale: float) -> Workload:
    formula, table = _grouped("gaussian", scale)
    peer = Peer("polars-ols", partial(regression.polars_ols, table, "g"), target=4)
    return _by_group("gaussian", formula, table, [peer])


def tall(scale: float) -> Workload:
    X, y = data.regression("poisson", scaled(1_048_576, scale, least=6400), 50)
    some = X[: len(y) // 32], y[: len(y) // 32]
    peers = [
        Peer("scikit-learn", partial(regression.scikit_learn, X, y), target=3, setting="newton-cholesky"),
        Peer("glum", partial(regression.glum, X[:, 1:], y), target=3),
        Peer("statsmodels Poisson", partial(statsmodels.single, "Poisson", X, y), target=3),
        Peer(
            "statsmodels GLM",
            partial(statsmodels.single, "GLM", *some),
            tolerance=statsmodels.GLM_TOLERANCE,
            share=1 / 32,
            expected=fit(*some, "poisson"),
        ),
    ]
    floor = one_pass(X, y, rows=len(y), columns=50)
    return Workload(f"{len(y):,} × 50, Poisson", fit(X, y, "poisson"), peers, floor)


def factors(scale: float) -> Workload:
    rng, n = np.random.default_rng(0), scaled(500_000, scale, least=10_000)
    columns, eta = {}, np.full(n, -1.0)
    for name, count in zip("abcdef", (100, 50, 25, 12, 6, 3), strict=True):
        codes = rng.integers(count, size=n)
        # Padded labels sort alike in every library, so all take the same baseline.
        columns[name] = pd.Categorical.from_codes(codes, [f"{level:03}" for level in range(count)])
        eta += rng.normal(0, 0.2, count)[codes]
    features = pd.DataFrame(columns).assign(x=rng.standard_normal(n), z=rng.standard_normal(n))
    table = features.assign(y=data.response(rng, "poisson", eta + 0.2 * features.x.to_numpy()))
    return Workload(
        f"{n:,} rows, 6 factors of 3 to 100 levels, 2 numbers, Poisson",
        lambda: answer(jaxlm.fit("y ~ a + b + c + d + e + f + x + z", table, family="poisson")),
        [
            Peer("glum", partial(regression.glum, features, table.y), target=2),
            # It stops on a relative change of 1e-8 in the deviance.
            Peer("rustystats", partial(regression.rustystats, table), tolerance=1e-4),
        ],
    )
