"""Many small problems from arrays."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from .. import data, ours
from ..peers import irls, r, regression, statsmodels
from ..workload import Floor, Peer, Prepare, Workload, leading, one_pass, scaled

N, P = 200, 8


def many(family: str, count: int, peers: Sequence[Peer], parameters: int = P) -> Workload:
    return Workload(
        f"{count:,} responses, shared X {N} × {P}",
        lambda seed: data.regression(seed, family, N, P, count),
        partial(ours.arrays, family=family),
        peers,
        one_pass(N * (P + count), rows=N * count, columns=parameters),
    )


def _chunked(prepare: Prepare, chunks: Sequence[int], first: float, warm: float) -> list[Peer]:
    return [
        Peer("chunked IRLS", partial(prepare, chunk=k), first, warm, setting=f"chunks of {k}") for k in chunks
    ]


def _loop(some: int, count: int) -> Peer:
    def take(X: np.ndarray, Y: np.ndarray) -> tuple:
        return tuple((X[~np.isnan(y)], y[~np.isnan(y)]) for y in Y[:some])

    return Peer("statsmodels Poisson loop", statsmodels.loop, take=take, share=some / count)


def many_poisson(scale: float) -> Workload:
    count = scaled(16_384, scale)
    peers = [
        # It stops when a step gains less than 1e-6 in the log-likelihood.
        Peer("edgeR", partial(r.batch, "edgeR"), first=2, tolerance=1e-4, setting="no errors"),
        *_chunked(irls.poisson, [16, 32, 128], first=1.5, warm=3),
        _loop(scaled(200, scale), count),
    ]
    return many("poisson", count, peers)


def many_user_family(scale: float) -> Workload:
    built_in = many("poisson", scaled(16_384, scale), [Peer("built-in Poisson", ours.arrays, own=True)])
    return replace(built_in, prepare=partial(ours.arrays, family="user's poisson"))


def many_dirty(scale: float) -> Workload:
    count = scaled(16_384, scale, least=100)
    clean = many("poisson", count, [_loop(99, count)])  # the peer stops before the first separated problem
    return replace(
        clean,
        size=f"{clean.size}, 5% missing, 1% separated",
        draw=lambda seed: data.rare_level(seed, "poisson", N, P, count, dirty=True),
    )


def many_negative_binomial(scale: float) -> Workload:
    count, some, few = (scaled(k, scale) for k in (4096, 1024, 64))
    peers = [
        Peer(
            "glmGamPoi",
            partial(r.batch, "glmGamPoi"),
            first=3,
            warm=15,
            tolerance=5e-3,  # it takes θ and the coefficients in turn, and ends within 0.1 standard errors
            take=leading(some),
            share=some / count,
            setting="no errors",
        ),
        Peer(
            "statsmodels loop",
            statsmodels.negative_binomial,
            tolerance=1e-3,  # BFGS stops at a mean gradient of 1e-5
            take=leading(few),
            share=few / count,
        ),
    ]
    return many("negative_binomial", count, peers)


def many_gaussian(scale: float) -> Workload:
    count = scaled(16_384, scale)
    peers = [Peer("limma", partial(r.batch, "limma"), first=1), Peer("numpy lstsq", regression.lstsq, warm=2)]
    # One information matrix serves all, which leaves Xᵀy.
    return replace(many("gaussian", count, peers), floor=Floor(8 * N * count, 2 * N * P * count))


def stacked(scale: float) -> Workload:
    count = scaled(16_384, scale)
    return Workload(
        f"{count:,} Poisson problems, each X 100 × 8",
        lambda seed: data.regression(seed, "poisson", 100, 8, count, stacked=True),
        ours.arrays,
        _chunked(irls.poisson, [16, 32, 128], first=1.5, warm=2),
        one_pass(900 * count, rows=100 * count, columns=8),
    )


def screen(scale: float) -> Workload:
    count = scaled(4096, scale)
    return Workload(
        f"{count:,} candidates, 2,000 rows, 8 controls, logistic",
        lambda seed: data.screen(seed, 2000, 8, count),
        ours.screen,
        _chunked(irls.screen, [4, 16, 64], first=2, warm=3),
        one_pass(2000 * (8 + count), rows=2000 * count, columns=9),
    )
