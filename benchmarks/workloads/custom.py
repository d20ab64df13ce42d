"""Likelihoods and curves that the user writes."""

from functools import partial

import numpy as np

import jaxlm

from .. import data
from ..peers import optimizers, statsmodels
from ..workload import Peer, Workload, answer, one_pass, scaled
from .batches import fit


def _logistic_errors(scale: float) -> tuple[str, np.ndarray, np.ndarray]:
    X, Y = data.regression("logistic", 200, 8, scaled(2048, scale))
    return f"{len(Y):,} responses, shared X 200 × 8, logistic errors", X, Y


def family(scale: float) -> Workload:
    size, X, Y = _logistic_errors(scale)
    few = Y[: scaled(32, scale)]
    share = len(few) / len(Y)
    peers = [
        Peer("optimistix", partial(optimizers.optimistix, X, Y), target=8, setting="BFGS under vmap"),
        # Migrad stops within about 0.02 standard errors, and statsmodels at a mean gradient of 1e-5.
        Peer("iminuit loop", partial(optimizers.iminuit, X, few), tolerance=1e-2, share=share),
        Peer(
            "statsmodels loop",
            partial(statsmodels.generic, optimizers.logistic_rows, X, few),
            None,
            1e-3,
            share,
        ),
    ]
    logistic = jaxlm.family(mu="identity", scale="log")(data.logistic)
    return Workload(size, fit(X, Y, logistic), peers, one_pass(X, Y, rows=Y.size, columns=9))


def mle(scale: float) -> Workload:
    size, X, Y = _logistic_errors(scale)
    return Workload(
        size,
        lambda: answer(
            jaxlm.mle(data.logistic_regression, data.logistic_start(8), (X, Y), in_axes=(None, 0))
        ),
        [Peer("optimistix", partial(optimizers.optimistix, X, Y), target=2, setting="BFGS under vmap")],
        one_pass(X, Y, rows=Y.size, columns=9),
    )


def curves(scale: float) -> Workload:
    x, Y = data.decays(scaled(16_384, scale), 64)
    some = Y[: scaled(2048, scale)]
    peer = Peer(
        "curve_fit loop",
        partial(optimizers.curve_fit, x, some),
        target=20,
        tolerance=1e-3,  # it stops on a relative change of 1.5e-8 in the sum of squares
        share=len(some) / len(Y),
        setting="exact Jacobian",
        # Its errors are Gauss-Newton's, which is the expected information.
        expected=lambda: answer(jaxlm.fit_curve(data.decay, x, some, data.DECAY_START, cov="expected")),
    )
    return Workload(
        f"{len(Y):,} decays, 64 points, 3 parameters",
        lambda: answer(jaxlm.fit_curve(data.decay, x, Y, data.DECAY_START)),
        [peer],
        one_pass(Y, rows=Y.size, columns=3),
    )
