# mypy: warn-unused-ignores
"""Calls that `make lint` checks and nothing runs. Each ignored error must occur, or mypy fails."""

from typing import assert_type

import numpy as np

import jaxlm


def right(X: np.ndarray, y: np.ndarray) -> None:
    fit = jaxlm.fit("y ~ x", {}, family="gamma", link="log", weights="w", cluster=["firm", "year"])
    assert_type(fit.coef, np.ndarray)
    assert_type(fit[0].pvalue, np.ndarray)
    assert_type(fit.wald_test("x = 0").pvalue, np.ndarray)
    jaxlm.fit_arrays(X, y, bounds={"x0": (0, None)}, fixed={"x1": 1}, offset=y, dispersion=2)
    jaxlm.fit_curve(lambda x, a: a * x, y, y, {"a": 1.0}, family="poisson", cov="HC3")
    jaxlm.mle(lambda params, data: params, 0.0, y, optimizer="lbfgs", cov="HC0")


def wrong(X: np.ndarray, y: np.ndarray) -> None:
    jaxlm.fit("y ~ x", {}, famly="poisson")  # type: ignore[call-arg]
    jaxlm.fit_arrays(X, y, family="poison")  # type: ignore[arg-type]
    jaxlm.screen(X, y, X.T, max_iter="many")  # type: ignore[arg-type]
    jaxlm.fit_curve(lambda x, a: a * x, y, y, {"a": 1.0}, firth=True)  # type: ignore[call-arg]
    jaxlm.mle(lambda params, data: params, 0.0, y, cov="HC3")  # type: ignore[arg-type]
    jaxlm.solve(X, y, cluster=y)  # type: ignore[call-arg]
