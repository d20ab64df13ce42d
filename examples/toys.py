"""5,000 toy experiments, each an unbinned extended fit of a peak on a falling background.

The numbers of events are Poisson, so the toys differ in length. One table holds them all.
"""

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

import jaxlm

END, WIDTH = 10.0, 0.3  # of the range of masses, which begins at 0; and of the peak
TRUTH = {"signal": 40.0, "background": 200.0, "peak": 5.0, "rate": 0.25}


def extended(params, mass):
    signal, background, rate = params["signal"], params["background"], params["rate"]
    falling = rate * jnp.exp(-rate * mass) / -jnp.expm1(-rate * END)
    density = signal * norm.pdf(mass, params["peak"], WIDTH) + background * falling
    return jnp.log(density), -(signal + background)


def simulate(toys, rng):
    signals, backgrounds = (
        np.arange(toys).repeat(rng.poisson(TRUTH[n], toys)) for n in ("signal", "background")
    )
    peak = rng.normal(TRUTH["peak"], WIDTH, len(signals))
    falling = -np.log1p(rng.random(len(backgrounds)) * np.expm1(-TRUTH["rate"] * END)) / TRUTH["rate"]
    return np.r_[peak, falling], np.r_[signals, backgrounds]


def main(toys=5000):
    mass, toy = simulate(toys, np.random.default_rng(0))
    fits = jaxlm.mle(extended, TRUTH, mass, by=toy)
    pulls = (fits.coef - list(TRUTH.values())) / fits.se
    print(fits, "", sep="\n")
    for name, pull in zip(fits.names, pulls.T, strict=True):
        print(f"Pull of {name}: mean {np.nanmean(pull):.2f}, standard deviation {np.nanstd(pull):.2f}")
    return mass, toy, fits


if __name__ == "__main__":
    main()
