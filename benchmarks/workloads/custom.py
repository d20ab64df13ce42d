"""Likelihoods and curves that the user writes."""

from dataclasses import replace
from functools import partial

from .. import data, ours
from ..peers import optimizers, statsmodels
from ..workload import Peer, Workload, leading, one_pass, scaled
from .batches import many

OPTIMISTIX = partial(Peer, "optimistix", optimizers.optimistix, setting="BFGS under vmap")


def _logistic_errors(count: int, peers: list[Peer]) -> Workload:
    workload = many("logistic", count, peers, parameters=9)
    return replace(workload, size=f"{workload.size}, logistic errors")


def family(scale: float) -> Workload:
    count, few = scaled(2048, scale), scaled(32, scale)
    loop = partial(Peer, take=leading(few), share=few / count)
    peers = [
        OPTIMISTIX(first=4, warm=15),
        # Migrad stops within about 0.02 standard errors, and statsmodels at a mean gradient of 1e-5.
        loop("iminuit loop", optimizers.iminuit, tolerance=1e-2),
        loop("statsmodels loop", partial(statsmodels.generic, optimizers.logistic_rows), tolerance=1e-3),
    ]
    return _logistic_errors(count, peers)


def mle(scale: float) -> Workload:
    return replace(_logistic_errors(scaled(2048, scale), [OPTIMISTIX(first=2, warm=6)]), prepare=ours.mle)


def curves(scale: float) -> Workload:
    count, some = scaled(16_384, scale), scaled(2048, scale)
    peer = Peer(
        "curve_fit loop",
        optimizers.curve_fit,
        first=3,
        warm=25,
        tolerance=1e-3,  # it stops on a relative change of 1.5e-8 in the sum of squares
        take=leading(some),
        share=some / count,
        setting="exact Jacobian",
        expected=partial(ours.curves, cov="expected"),  # its errors are Gauss-Newton's
    )
    return Workload(
        f"{count:,} decays, 64 points, 3 parameters",
        lambda seed: data.decays(seed, count, 64),
        ours.curves,
        [peer],
        one_pass(64 * count, rows=64 * count, columns=3),
    )
