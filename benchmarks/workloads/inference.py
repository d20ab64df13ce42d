"""Inference by refitting."""

from functools import partial

from .. import data, ours
from ..peers import statsmodels
from ..workload import Peer, Workload, scaled

DRAW = partial(data.regression, family="poisson", n=500, p=8)


def profile(scale: float) -> Workload:
    peers = [Peer("statsmodels Poisson", statsmodels.profile)]
    return Workload("95% profile intervals of a 500 × 8 Poisson fit", DRAW, ours.profile, peers)


def bootstrap(scale: float) -> Workload:
    draws = scaled(2000, scale, least=200)
    some = draws // 4
    peer = Peer(
        "statsmodels Poisson loop",
        partial(statsmodels.bootstrap, draws=some),
        tolerance=4 * (0.5 / draws + 0.5 / some) ** 0.5,  # four Monte Carlo errors, as it draws other rows
        share=some / draws,
    )
    size = f"{draws:,} resamples of a 500 × 8 Poisson fit"
    return Workload(size, DRAW, partial(ours.bootstrap, draws=draws), [peer])
