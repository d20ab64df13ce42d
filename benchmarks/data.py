"""Inputs from a seed, and the models behind them.

Each function imports what it alone needs, so that a timed call finds no library loaded on its behalf.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

Arrays = tuple[np.ndarray, ...]
Model = tuple[str, "pd.DataFrame"]  # a formula and its table


def design(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """An intercept, then standard normal columns."""
    X = rng.standard_normal(shape)
    X[..., 0] = 1
    return X


def predictor(rng: np.random.Generator, X: np.ndarray, *batch: int, intercept: float = 1.5) -> np.ndarray:
    """Each problem has its own coefficients, shrunk with p to keep the spread near one half."""
    p = X.shape[-1]
    coef = 0.55 / np.sqrt(p) * rng.standard_normal((*batch, p))
    coef[..., 0] += intercept
    return np.einsum("...np,...p->...n", X, coef)  # BLAS would leave threads spinning in the timed call


def response(rng: np.random.Generator, family: str, eta: np.ndarray) -> np.ndarray:
    """Draws around a predictor that is centred on 1.5."""
    mean = np.exp(eta)
    chance = mean / (mean + np.exp(1.5))
    draws = {
        "gaussian": lambda: rng.normal(eta),
        "student_t": lambda: eta + rng.standard_t(4, eta.shape),
        "logistic": lambda: rng.logistic(eta),
        "poisson": lambda: rng.poisson(mean),
        "negative_binomial": lambda: rng.negative_binomial(4, 4 / (4 + mean)),
        "zero_inflated_poisson": lambda: rng.poisson(mean) * (rng.random(eta.shape) > 0.25),
        "binomial": lambda: rng.binomial(1, chance),
        "beta": lambda: rng.beta(20 * chance, 20 * (1 - chance)),
        # The default links of these two are 1/μ and 1/μ², which must stay positive.
        "gamma": lambda: rng.gamma(4, 1 / (4 * (eta + 5))),
        "inverse_gaussian": lambda: rng.wald((eta + 5) ** -0.5, 4),
        "tweedie": lambda: rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean)),
    }
    return draws[family.removeprefix("quasi")]().astype(float)


def regression(seed: int, family: str, n: int, p: int, *batch: int, stacked: bool = False) -> Arrays:
    rng = np.random.default_rng(seed)
    X = design(rng, *(batch if stacked else ()), n, p)
    return X, response(rng, family, predictor(rng, X, *batch))


def rare_level(seed: int, family: str, n: int, p: int, batch: int, dirty: bool) -> Arrays:
    """The last column marks a tenth of the rows.

    If `dirty`, one problem in 100 has only zeros there, and 5% of all responses are missing.
    """
    rng = np.random.default_rng(seed)
    X = design(rng, n, p)
    X[:, -1] = level = np.arange(n) % 10 == 0
    Y = response(rng, family, predictor(rng, X, batch))
    if dirty:
        Y[99::100, level] = 0
        Y[rng.random(Y.shape) < 0.05] = np.nan
    return X, Y


def screen(seed: int, n: int, p: int, count: int) -> Arrays:
    """Controls, a binary response and `count` candidates."""
    return *regression(seed, "binomial", n, p), np.random.default_rng([seed, 1]).standard_normal((count, n))


def table(seed: int, family: str, n: int, p: int) -> Model:
    """The table has `y`, and `x1` onwards for the columns after the intercept."""
    import pandas as pd

    X, y = regression(seed, family, n, p)
    names = [f"x{j}" for j in range(1, p)]
    return f"y ~ {' + '.join(names) or 1}", pd.DataFrame(X[:, 1:], columns=names).assign(y=y)


def small_table(seed: int, n: int) -> "pd.DataFrame":
    """Counts `y`, numbers `x1` to `x4` and a factor `g`."""
    return table(seed, "poisson", n, 5)[1].assign(g=np.random.default_rng([seed, 1]).choice(list("uvw"), n))


def group_sizes(seed: int, count: int, least: int = 12) -> np.ndarray:
    return np.random.default_rng([seed, 1]).lognormal(4, 1, count).astype(int).clip(least, 3000)


def groups(seed: int, family: str, count: int, least: int = 12) -> Model:
    """Five columns, in ragged groups `g`."""
    sizes = group_sizes(seed, count, least)
    formula, rows = table(seed, family, sizes.sum(), 5)
    return formula, rows.assign(g=np.repeat(np.arange(count), sizes))


def factors(seed: int, n: int) -> Model:
    import pandas as pd

    rng = np.random.default_rng(seed)
    columns, eta = {}, np.full(n, -1.0)
    for name, count in zip("abcdef", (100, 50, 25, 12, 6, 3), strict=True):
        codes = rng.integers(count, size=n)
        # Padded labels sort alike in every library, so all take the same baseline.
        columns[name] = pd.Categorical.from_codes(codes, [f"{level:03}" for level in range(count)])
        eta += rng.normal(0, 0.2, count)[codes]
    x, z = rng.standard_normal((2, n))
    rows = pd.DataFrame(columns).assign(x=x, z=z, y=response(rng, "poisson", eta + 0.2 * x))
    return "y ~ a + b + c + d + e + f + x + z", rows


DECAY_START = {"height": 1.0, "rate": 1.0, "base": 0.0}


def decays(seed: int, count: int, n: int) -> Arrays:
    rng = np.random.default_rng(seed)
    x = np.linspace(0, 5, n)
    height, rate, base = rng.uniform([1, 0.6, 0], [3, 1.6, 1], (count, 3)).T[..., None]
    return x, rng.normal(height * np.exp(-rate * x) + base, 0.05)


PEAK_START = {"share": 0.1, "centre": 4.8, "width": 0.5, "rate": 0.3}
PEAK_BOUNDS = {"share": (0, 1), "width": (0.01, None), "rate": (0.01, None)}
PEAK_GRID = np.linspace(0, 10, 101)


def peak(x: Any, share: Any, centre: Any, width: Any, rate: Any, xp: Any = np) -> Any:
    """Return the density of a normal peak on an exponential background."""
    signal = xp.exp(-0.5 * ((x - centre) / width) ** 2) / (width * (2 * np.pi) ** 0.5)
    return share * signal + (1 - share) * rate * xp.exp(-rate * x)


def events(seed: int) -> Arrays:
    """Two samples from `peak`, whose lengths are new for each seed."""
    rng = np.random.default_rng(seed)
    return tuple(
        np.where(rng.random(n) < 0.2, rng.normal(5, 0.3, n), rng.exponential(4, n))
        for n in (2000 + 7 * seed, 3000 + 7 * seed)
    )
