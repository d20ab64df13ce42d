"""statsmodels, which fits one model at a time. Of its classes for counts, `Poisson` is faster than `GLM`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..data import Model
from ..workload import Answer, Call

GLM_TOLERANCE = 1e-4  # it stops on the deviance, and takes its errors from the step before the last


def _fitter(model: str = "Poisson") -> Callable[..., Any]:
    import statsmodels.api as sm

    def fit(X: np.ndarray, y: np.ndarray, start: Any = None, offset: Any = None) -> Any:
        if model == "GLM":
            return sm.GLM(y, X, sm.families.Poisson(), offset=offset).fit(start)
        return sm.Poisson(y, X, offset=offset, check_rank=False).fit(start, disp=0)

    return fit


def _stack(fits: Iterable[Any]) -> Answer:
    return Answer(*map(np.array, zip(*((fit.params, fit.bse) for fit in fits), strict=True)))


def _joined(fits: Sequence[Any], more: Any = None) -> Answer:
    return Answer(np.concatenate([f.params for f in fits]), np.concatenate([f.bse for f in fits]), more)


def single(X: np.ndarray, y: np.ndarray, model: str = "Poisson") -> Call:
    fit = _fitter(model)
    return lambda: Answer((result := fit(X, y)).params, result.bse)


def loop(*problems: tuple[np.ndarray, np.ndarray]) -> Call:
    fit = _fitter()
    return lambda: _stack(fit(X, y) for X, y in problems)


def formulas(*models: Model, model: str = "Poisson", summary: bool = False) -> Call:
    import statsmodels.formula.api as smf
    from statsmodels.genmod.families import Poisson

    build, options = (smf.glm, {"family": Poisson()}) if model == "GLM" else (smf.poisson, {})

    def call() -> Answer:
        fits = [build(*one, **options).fit(disp=0) for one in models]
        for fit in fits if summary else ():
            str(fit.summary())
        return _joined(fits)

    return call


def negative_binomial(X: np.ndarray, Y: np.ndarray) -> Call:
    import statsmodels.api as sm

    def call() -> Answer:
        coef, se, _ = _stack(sm.NegativeBinomial(y, X, check_rank=False).fit(disp=0) for y in Y)
        se[:, -1] /= coef[:, -1]  # from α = 1/θ to log θ
        coef[:, -1] = -np.log(coef[:, -1])
        return Answer(coef, se)

    return call


def generic(rows: Callable[..., np.ndarray], X: np.ndarray, Y: np.ndarray) -> Call:
    """Any `rows(params, X, y)` with one parameter after X's."""
    from statsmodels.base.model import GenericLikelihoodModel

    class Likelihood(GenericLikelihoodModel):
        def loglikeobs(self, params: np.ndarray) -> np.ndarray:
            return rows(params, self.exog, self.endog)

    start = np.zeros(X.shape[1] + 1)
    return lambda: _stack(
        Likelihood(y, X, extra_params_names=["s"]).fit(start, method="bfgs", disp=0) for y in Y
    )


def _profile(fit: Callable[..., Any], full: Any, j: int) -> list[float]:
    """Return 95% limits, by the secant method on the likelihood root, from Wald's limits with warm starts."""
    from scipy.optimize import newton
    from scipy.special import ndtri

    X, y, coef, z = full.model.exog, full.model.endog, np.asarray(full.params), ndtri(0.975)
    others, start, se = np.delete(X, j, 1), np.delete(coef, j), np.asarray(full.bse)[j]

    def excess(value: float) -> float:
        return np.sqrt(2 * (full.llf - fit(others, y, start, value * X[:, j]).llf)) - z

    return [newton(excess, wald, x1=wald + 0.01 * se, tol=1e-7) for wald in coef[j] + z * np.r_[-se, se]]


def profile(X: np.ndarray, y: np.ndarray) -> Call:
    fit = _fitter()

    def call() -> Answer:
        full = fit(X, y)
        return Answer(np.array([_profile(fit, full, j) for j in range(X.shape[1])]))

    return call


def bootstrap(X: np.ndarray, y: np.ndarray, draws: int) -> Call:
    """The mean and spread of refits on resampled rows, each started from the estimate."""
    fit = _fitter()

    def call() -> Answer:
        start = fit(X, y).params
        samples = np.random.default_rng(0).integers(len(y), size=(draws, len(y)))
        coef = _stack(fit(X[rows], y[rows], start) for rows in samples).coef
        return Answer(coef.mean(0), coef.std(0))

    return call


def flights(table: Any) -> Call:
    """`Logit` on arrays, which is the fastest way, and `GLM` for the groups that it finds singular."""
    import statsmodels.api as sm

    def call() -> Answer:
        origins, _ = table.origin.factorize(sort=True)
        hour, late, chance, slopes = table.hour.to_numpy(), table.late.to_numpy(), np.empty(len(table)), []
        for _, rows in sorted(table.groupby("dest").indices.items()):
            X = np.column_stack([hour[rows], origins[rows, None] == np.unique(origins[rows])]).astype(float)
            try:
                fit = sm.Logit(late[rows], X, check_rank=False).fit(disp=0)
            except np.linalg.LinAlgError:
                fit = sm.GLM(late[rows], X, sm.families.Binomial()).fit()
            slopes.append(np.column_stack([fit.params, fit.bse, fit.pvalues, fit.conf_int()])[0])
            chance[rows] = fit.predict(X)
        return Answer(*np.transpose(slopes)[:2], chance)

    return call


def analysis(table: Any, responses: dict[str, str], terms: Sequence[str], profiled: str) -> Call:
    """What `ours.analysis` does. Only a linear model has its tests and limits built in."""
    import statsmodels.formula.api as smf

    builders = {"gaussian": smf.ols, "binomial": smf.logit, "poisson": smf.poisson}

    def inferences(full: Any, linear: bool) -> list[Any]:
        columns = np.array([name.partition("[")[0] for name in full.params.index])
        kept = [columns != term for term in dict.fromkeys(columns[1:])]
        if linear:
            tests = [full.f_test(np.eye(len(keep))[~keep]).fvalue for keep in kept]
            return [tests, full.conf_int().loc[profiled]]

        def refit(X: np.ndarray, y: np.ndarray, start: Any, offset: Any = None) -> Any:
            return type(full.model)(y, X, offset=offset, check_rank=False).fit(start, disp=0)

        X, y, coef = full.model.exog, full.model.endog, full.params.to_numpy()
        tests = [2 * (full.llf - refit(X[:, keep], y, coef[keep]).llf) for keep in kept]
        return [tests, _profile(refit, full, list(columns).index(profiled))]

    def call() -> Answer:
        fits, more = [], []
        for family, response in responses.items():
            for right in terms:
                fits.append(fit := builders[family](f"{response} ~ {right}", table).fit(disp=0))
                str(fit.summary())
            more += [*inferences(fit, family == "gaussian"), fit.predict(table)]
        return _joined(fits, np.concatenate(more))

    return call
