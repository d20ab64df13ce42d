"""A batch of simulated spectra with Poisson noise: one peak on a flat background in each."""

import jax.numpy as jnp
import numpy as np

import jaxlm


def peak(x, background, height, centre, width):
    return background + height * jnp.exp(-0.5 * ((x - centre) / width) ** 2)


rng = np.random.default_rng(0)
channels = np.arange(64.0)
centres = rng.uniform(24, 40, 5000)
counts = rng.poisson(peak(channels, 3, 40, centres[:, None], 4))

start = {"background": 1, "height": counts.max(axis=1), "centre": counts.argmax(axis=1), "width": 3}
fits = jaxlm.fit_curve(peak, channels, counts, start, family="poisson")
low, high = fits.confint(names=["centre"])[:, 0].T
coverage = np.mean((low < centres) & (centres < high))

print(fits)
print(f"\nThe 95% intervals hold the true centre in {coverage:.1%} of the spectra.")
