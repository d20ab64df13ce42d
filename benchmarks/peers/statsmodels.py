"""statsmodels, which fits one model at a time."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..workload import Answer, Call, Peer

GLM_TOLERANCE = 1e-4  # it stops on the deviance, and takes its errors from the step before the last


def poisson_peers(
    prepare: Callable[..., Call], *inputs: Any, target: float | None = None, share: float = 1.0, **facts: Any
) -> list[Peer]:
    """Both classes for Poisson regression. Targets refer to `GLM`, the general one; `Poisson` is faster."""
    glm, poisson = (partial(prepare, model, *inputs) for model in ("GLM", "Poisson"))
    return [
        Peer("statsmodels GLM", glm, target, share=share, **{"tolerance": GLM_TOLERANCE} | facts),
        Peer("statsmodels Poisson", poisson, share=share, **facts),
    ]


def _fitter(model: str) -> Callable[..., Any]:
    import statsmodels.api as sm

    def fit(X: np.ndarray, y: np.ndarray, start: Any = None, offset: Any = None) -> Any:
        if model == "GLM":
            return sm.GLM(y, X, sm.families.Poisson(), offset=offset).fit(start)
        return sm.Poisson(y, X, offset=offset, check_rank=False).fit(start, disp=0)

    return fit


def _stack(fits: Iterable[Any]) -> Answer:
    return Answer(*map(np.array, zip(*((fit.params, fit.bse) for fit in fits), strict=True)))


def single(model: str, X: np.ndarray, y: np.ndarray) -> Call:
    fit = _fitter(model)
    return lambda: Answer((result := fit(X, y)).params, result.bse)


def loop(model: str, problems: Sequence[tuple[np.ndarray, np.ndarray]]) -> Call:
    fit = _fitter(model)
    return lambda: _stack(fit(X, y) for X, y in problems)


def formulas(model: str, problems: Sequence[tuple[str, pd.DataFrame]]) -> Call:
    """The answers are joined end to end, since they differ in length."""
    import statsmodels.api as sm

    options = {"family": sm.families.Poisson()} if model == "GLM" else {}

    def call() -> Answer:
        fits = [getattr(sm, model).from_formula(*problem, **options).fit(disp=0) for problem in problems]
        return Answer(np.concatenate([f.params for f in fits]), np.concatenate([f.bse for f in fits]))

    return call


def negative_binomial(X: np.ndarray, Y: np.ndarray) -> Call:
    import statsmodels.api as sm

    def call() -> Answer:
        coef, se = _stack(sm.NegativeBinomial(y, X, check_rank=False).fit(disp=0) for y in Y)
        se[:, -1] /= coef[:, -1]  # from α = 1/θ to log θ
        coef[:, -1] = -np.log(coef[:, -1])
        return Answer(coef, se)

    return call


def generic(rows: Callable[..., np.ndarray], X: np.ndarray, Y: np.ndarray) -> Call:
    """Any `rows(params, X, y)` with one parameter after X's."""
    from statsmodels.base.model import GenericLikelihoodModel

    class Model(GenericLikelihoodModel):
        def loglikeobs(self, params: np.ndarray) -> np.ndarray:
            return rows(params, self.exog, self.endog)

    start = np.zeros(X.shape[1] + 1)
    return lambda: _stack(Model(y, X, extra_params_names=["s"]).fit(start, method="bfgs", disp=0) for y in Y)


def profile(model: str, X: np.ndarray, y: np.ndarray) -> Call:
    """95% limits, by the secant method on the likelihood root, from Wald's limits with warm starts."""
    from scipy.optimize import newton
    from scipy.stats import norm

    fit, z = _fitter(model), norm.ppf(0.975)

    def limit(full: Any, j: int, side: int) -> float:
        others, start = np.delete(X, j, 1), np.delete(full.params, j)

        def excess(value: float) -> float:
            return np.sqrt(2 * (full.llf - fit(others, y, start, value * X[:, j]).llf)) - z

        wald = full.params[j] + side * z * full.bse[j]
        return newton(excess, wald, x1=wald + 0.01 * full.bse[j], tol=1e-7)

    def call() -> Answer:
        full = fit(X, y)
        return Answer(np.array([[limit(full, j, side) for side in (-1, 1)] for j in range(X.shape[1])]))

    return call


def bootstrap(model: str, X: np.ndarray, y: np.ndarray, draws: int) -> Call:
    """The mean and spread of refits on resampled rows, each started from the estimate."""
    fit = _fitter(model)

    def call() -> Answer:
        start = fit(X, y).params
        samples = np.random.default_rng(0).integers(len(y), size=(draws, len(y)))
        coef = _stack(fit(X[rows], y[rows], start) for rows in samples).coef
        return Answer(coef.mean(0), coef.std(0))

    return call
