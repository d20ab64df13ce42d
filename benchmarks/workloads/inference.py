"""Inference by refitting. Both sides fit afresh in each call, so that no cache can answer."""

import jaxlm

from .. import data
from ..peers import statsmodels
from ..workload import Answer, Workload, scaled


def profile(scale: float) -> Workload:
    X, y = data.regression("poisson", 500, 8)
    return Workload(
        "95% profile intervals of a 500 × 8 Poisson fit",
        lambda: Answer(jaxlm.fit_arrays(X, y, family="poisson").confint(method="profile")),
        statsmodels.poisson_peers(statsmodels.profile, X, y, target=10, tolerance=1e-6),
    )


def bootstrap(scale: float) -> Workload:
    X, y = data.regression("poisson", 500, 8)
    draws = scaled(2000, scale, least=200)
    some = draws // 4

    def call() -> Answer:
        coef = jaxlm.fit_arrays(X, y, family="poisson").bootstrap(draws, 0).coef
        return Answer(coef.mean(0), coef.std(0))

    # The two sides draw different rows, so their spreads agree to four Monte Carlo errors.
    tolerance = 4 * (0.5 / draws + 0.5 / some) ** 0.5
    peers = statsmodels.poisson_peers(
        statsmodels.bootstrap,
        X,
        y,
        some,
        target=20,
        share=some / draws,
        tolerance=tolerance,
    )
    return Workload(f"{draws:,} resamples of a 500 × 8 Poisson fit", call, peers)
