"""Checks the textbook on 100,000 simulated data sets for each model, each fitted in one call.

Run: python examples/simulation.py [data sets]
"""

import sys
import time
import warnings

import numpy as np
from scipy import stats

import jaxlm

N, TRUTH = 40, np.array([1.0, 0.5, -0.3])
X = np.c_[np.ones(N), np.linspace(-1, 1, N), np.cos(np.arange(N))]


def near(found, expected, spread, size):
    """A figure, and the range of four Monte Carlo errors in which theory puts it."""
    margin = 4 * spread / np.sqrt(size)
    return found, expected - margin, expected + margin


def coverage(fit, truth):
    low, high = fit.confint()[:, 1].T
    return near(np.mean((low < truth) & (truth < high)), 0.95, np.sqrt(0.95 * 0.05), len(fit))


def distance(sample, distribution):
    """Kolmogorov's statistic, which is below 1.95 in 999 of 1,000 samples from the distribution."""
    return stats.kstest(sample, distribution.cdf).statistic * np.sqrt(len(sample)), 0, 1.95


def linear_model(rng, size, sigma=2.0):
    fit = jaxlm.fit_arrays(X, rng.normal(X @ TRUTH, sigma, (size, N)))
    slope, bound = fit.coef[:, 1], sigma**2 * np.linalg.inv(X.T @ X)[1, 1]
    return {
        "the slope is unbiased": near(slope.mean(), TRUTH[1], np.sqrt(bound), size),
        "its variance is the Cramér-Rao bound": near(slope.var() / bound, 1, np.sqrt(2), size),
        "it is normal": distance(slope, stats.norm(TRUTH[1], np.sqrt(bound))),
        "n·σ̂²/σ² is χ²(n − p)": distance(fit.deviance / sigma**2, stats.chi2(N - 3)),
        "95% intervals cover": coverage(fit, TRUTH[1]),
    }


def correlated_errors(rng, size):
    sigma = 0.9 ** np.abs(np.subtract.outer(np.arange(N), np.arange(N)))
    y = rng.multivariate_normal(X @ TRUTH, sigma, size)
    gls, ols = jaxlm.fit_arrays(X, y, error_cov=sigma), jaxlm.fit_arrays(X, y)
    return {
        "GLS has less variance than OLS": (gls.coef[:, 1].var() / ols.coef[:, 1].var(), 0, 0.9),
        "its 95% intervals cover": coverage(gls, TRUTH[1]),
    }


def poisson(rng, size):
    fit = jaxlm.fit_arrays(X, rng.poisson(np.exp(X @ TRUTH + 2), (size, N)), family="poisson")
    return {"95% intervals cover": coverage(fit, TRUTH[1])}


def negative_binomial(rng, size, mean=50.0, theta=5.0):
    """Twelve samples and four coefficients, of which the last is 0."""
    design = np.c_[np.ones(12), np.arange(12) % 3 == 1, np.arange(12) % 3 == 2, np.arange(12) < 6]
    counts = rng.negative_binomial(theta, theta / (theta + mean), (size, 12))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxlm.FitWarning)  # a few have θ = ∞, and their tests hold
        full = jaxlm.fit_arrays(design, counts, family="negative_binomial")
        null = jaxlm.fit_arrays(design, counts, family="negative_binomial", fixed={"x3": 0})
    return {
        "the Wald test rejects near 5%": (np.mean(full.pvalue[:, 3] < 0.05), 0.03, 0.065),
        "so does the likelihood ratio": (np.mean(full.lr_test(null).pvalue < 0.05), 0.03, 0.065),
        "a plain z test rejects too often": (np.mean(np.abs(full.stat[:, 3]) > 1.96), 0.1, 0.17),
    }


if __name__ == "__main__":
    size, rng = int(sys.argv[1]) if sys.argv[1:] else 100_000, np.random.default_rng(0)
    for study in (linear_model, correlated_errors, poisson, negative_binomial):
        began = time.perf_counter()
        claims = study(rng, size)
        print(
            f"{study.__name__.replace('_', ' ')}: {size:,} data sets in {time.perf_counter() - began:.1f} s"
        )
        for claim, (found, low, high) in claims.items():
            print(f"  {found:7.4f}  expected {low:.4f} to {high:.4f}  {claim}")
