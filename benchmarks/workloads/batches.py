"""Many small problems from arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax.scipy.special import gammaln

import jaxlm

from .. import data
from ..peers import irls, r, regression, statsmodels
from ..workload import Call, Floor, Peer, Workload, answer, one_pass, scaled


def fit(X: np.ndarray, Y: np.ndarray, family: Any) -> Call:
    return lambda: answer(jaxlm.fit_arrays(X, Y, family=family))


def _many(
    X: np.ndarray, Y: np.ndarray, family: Any, peers: list[Peer], floor: Floor | None = None
) -> Workload:
    size = f"{len(Y):,} responses, shared X {X.shape[0]} × {X.shape[1]}"
    return Workload(size, fit(X, Y, family), peers, floor or one_pass(X, Y, rows=Y.size, columns=X.shape[1]))


def _chunked(prepare: Callable[..., Call], chunks: list[int], target: float | None = None) -> list[Peer]:
    return [Peer("chunked IRLS", partial(prepare, chunk=k), target, setting=f"chunks of {k}") for k in chunks]


def many_poisson(scale: float) -> Workload:
    X, Y = data.regression("poisson", 200, 8, scaled(16_384, scale))
    some = [(X, y) for y in Y[: scaled(200, scale)]]
    peers = [
        Peer("vmapped IRLS", partial(irls.poisson, X, Y), target=6),
        *_chunked(partial(irls.poisson, X, Y), [128, 64, 256, 32, 1024], target=2),
        *statsmodels.poisson_peers(statsmodels.loop, some, share=len(some) / len(Y)),
        # It stops when a step gains less than 1e-6 in the log-likelihood.
        Peer("edgeR", partial(r.batch, "edgeR", X, Y), tolerance=1e-4, setting="no errors"),
    ]
    return _many(X, Y, "poisson", peers)


def many_user_family(scale: float) -> Workload:
    @jaxlm.family(mu="log")
    def poisson(y, mu, log_mu):
        return y * log_mu - mu - gammaln(y + 1)

    X, Y = data.regression("poisson", 200, 8, scaled(16_384, scale))
    return _many(X, Y, poisson, [Peer("built-in Poisson", partial(fit, X, Y, "poisson"), 1 / 1.3, own=True)])


def many_dirty(scale: float) -> Workload:
    """5% of all counts are missing, and one problem in 100 has only zeros in one level."""
    rng = np.random.default_rng(0)
    X = data.design(rng, 200, 8)
    X[:, -1] = level = np.arange(200) % 10 == 0
    clean = data.response(rng, "poisson", data.predictor(rng, X, scaled(16_384, scale, least=100)))
    dirty = clean.copy()
    dirty[99::100, level] = 0
    dirty[rng.random(dirty.shape) < 0.05] = np.nan
    some = [(X[~np.isnan(y)], y[~np.isnan(y)]) for y in dirty[:99]]  # those before the first separated one
    peers = [
        Peer("the clean batch", partial(fit, X, clean, "poisson"), 1 / 3, tolerance=None, own=True),
        *statsmodels.poisson_peers(statsmodels.loop, some, share=len(some) / len(dirty)),
    ]
    return _many(X, dirty, "poisson", peers)


def many_negative_binomial(scale: float) -> Workload:
    X, Y = data.regression("negative_binomial", 200, 8, scaled(4096, scale))
    few, some = Y[: scaled(64, scale)], Y[: scaled(1024, scale)]
    peers = [
        # It estimates θ and the coefficients in turn, and ends within a tenth of a standard error.
        Peer("glmGamPoi", partial(r.batch, "glmGamPoi", X, some), 10, 5e-3, len(some) / len(Y), "no errors"),
        # BFGS stops at a mean gradient of 1e-5.
        Peer("statsmodels loop", partial(statsmodels.negative_binomial, X, few), 80, 1e-3, len(few) / len(Y)),
    ]
    return _many(X, Y, "negative_binomial", peers)


def many_gaussian(scale: float) -> Workload:
    X, Y = data.regression("gaussian", 200, 8, scaled(16_384, scale))
    peers = [
        Peer("numpy lstsq", partial(regression.lstsq, X, Y), target=2),
        Peer("limma", partial(r.batch, "limma", X, Y)),
    ]
    # One information matrix serves all, which leaves Xᵀy.
    return _many(X, Y, "gaussian", peers, Floor(Y.nbytes, 2 * Y.size * X.shape[1]))


def stacked(scale: float) -> Workload:
    X, Y = data.regression("poisson", 100, 8, scaled(16_384, scale), stacked=True)
    return Workload(
        f"{len(Y):,} Poisson problems, each X 100 × 8",
        fit(X, Y, "poisson"),
        [
            Peer("vmapped IRLS", partial(irls.poisson, X, Y), target=2),
            *_chunked(partial(irls.poisson, X, Y), [128, 32, 512]),
        ],
        one_pass(X, Y, rows=Y.size, columns=8),
    )


def screen(scale: float) -> Workload:
    X, y = data.regression("binomial", 2000, 8)
    candidates = data.candidates(scaled(4096, scale), len(y))
    peer = partial(irls.screen, X, y, candidates)
    return Workload(
        f"{len(candidates):,} candidates, 2,000 rows, 8 controls, logistic",
        lambda: answer(jaxlm.screen(X, y, candidates, family="binomial")),
        [Peer("vmapped IRLS", peer, target=3), *_chunked(peer, [16, 64])],
        one_pass(X, candidates, rows=candidates.size, columns=9),
    )
