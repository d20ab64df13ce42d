"""Profile limits of dose-response curves. A flat curve has several maxima, and ridges that end on bounds."""

import warnings
from functools import partial
from typing import Any

import numpy as np

import jaxlm

from ..workload import Answer, Call, Peer, Workload, scaled

START = {"top": 100.0, "bottom": 0.0, "log_ec50": -6.5, "slope": 1.0}
BOUNDS = {"top": (50, 150), "bottom": (-20, 120), "log_ec50": (-10, -3), "slope": (0.3, 5)}


def _hill(x: Any, top: Any, bottom: Any, log_ec50: Any, slope: Any) -> Any:
    return bottom + (top - bottom) / (1 + 10 ** ((x - log_ec50) * slope))


def _responses(seed: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Ten doses in duplicate. A quarter of the curves are flat, and 2% of the wells are missing."""
    rng, x = np.random.default_rng(seed), np.repeat(np.linspace(-9, -4.5, 10), 2)
    top, bottom, log_ec50, slope = rng.uniform([90, -5, -8.5, 0.6], [110, 40, -4.5, 2.5], (count, 4)).T[
        ..., None
    ]
    Y = rng.normal(_hill(x, top, np.where(rng.random((count, 1)) < 0.26, top, bottom), log_ec50, slope), 5)
    return x, np.where(rng.random(Y.shape) < 0.02, np.nan, Y)


def _fits(x: np.ndarray, Y: np.ndarray, profiled: bool = False) -> Call:
    def call() -> Answer:
        with warnings.catch_warnings(action="ignore", category=jaxlm.FitWarning):
            fits = jaxlm.fit_curve(_hill, x, Y, START, bounds=BOUNDS)
            return Answer(fits.coef, fits.se, fits.confint(0.95, "profile", "log_ec50") if profiled else None)

    return call


def profiles(scale: float) -> Workload:
    count = scaled(500, scale)
    # The timed call fits the curves too, so limits that take 30 times the fits make it 31.
    alone = Peer("jaxlm's fits alone", _fits, first=1 / 31, warm=1 / 31, tolerance=None, own=True)
    size = f"{count:,} bounded dose-response curves, some flat, with profile limits of log EC50"
    return Workload(size, partial(_responses, count=count), partial(_fits, profiled=True), [alone])
