"""Libraries that specialize in least squares or in one large GLM."""

from typing import Any

import numpy as np

from ..workload import Answer, Call


def lstsq(X: np.ndarray, Y: np.ndarray) -> Call:
    def call() -> Answer:
        coef, rss, rank, _ = np.linalg.lstsq(X, Y.T)
        return Answer(coef.T, np.sqrt(np.outer(rss / (len(X) - rank), np.diag(np.linalg.inv(X.T @ X)))))

    return call


def polars_ols(table: Any, by: str) -> Call:
    import polars as pl
    import polars_ols  # noqa: F401 (registers `least_squares`)

    frame = pl.from_pandas(table)
    columns = table.columns.drop(["y", by])
    model = pl.col("y").least_squares.ols(*columns, add_intercept=True, mode="statistics")

    def call() -> Answer:
        fits = frame.group_by(by).agg(model).sort(by).unnest("statistics")
        parts = (fits[name].explode().to_numpy() for name in ("coefficients", "standard_errors"))
        # Its intercept is last.
        return Answer(*(np.roll(part.reshape(len(fits), -1), 1, 1) for part in parts))

    return call


def scikit_learn(X: np.ndarray, y: np.ndarray) -> Call:
    from sklearn.linear_model import PoissonRegressor

    def call() -> Answer:
        model = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-8, fit_intercept=False).fit(X, y)
        # It has no errors of its own. A matrix times its own transpose takes BLAS half the work.
        root = X * np.sqrt(model.predict(X))[:, None]
        return Answer(model.coef_, np.sqrt(np.diag(np.linalg.inv(root.T @ root))))

    return call


def glum(columns: Any, y: Any) -> Call:
    """Poisson regression on an intercept and these columns."""
    from glum import GeneralizedLinearRegressor

    if isinstance(columns, np.ndarray):
        columns = np.ascontiguousarray(columns)

    def call() -> Answer:
        model = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True, gradient_tol=1e-8)
        se = model.fit(columns, y).std_errors(columns, y, robust=False, dispersion=1)
        se *= np.sqrt(1 - len(se) / len(y))  # it scales the covariance by n/(n − p)
        return Answer(np.r_[model.intercept_, model.coef_], se)

    return call


def rustystats(table: Any) -> Call:
    import polars as pl
    import rustystats as rs

    factors = table.select_dtypes("category").columns
    frame = pl.from_pandas(table.astype(dict.fromkeys(factors, str)))
    terms = {
        name: {"type": "categorical" if name in factors else "linear"} for name in table.columns.drop("y")
    }

    def call() -> Answer:
        fit = rs.glm_dict(response="y", terms=terms, data=frame, family="poisson").fit()
        return Answer(fit.params, fit.bse())

    return call
