"""Random data, and references that share no code with jaxlm."""

import warnings
from contextlib import contextmanager

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

import jaxlm


def design(rng, n=60, p=3, batch=()):
    """An intercept and p − 1 standard normal columns."""
    X = rng.normal(size=(*batch, n, p))
    X[..., 0] = 1
    return X


def draw(rng, family, X, batch=()):
    """Responses with a modest dependence on every column."""
    eta = X @ np.linspace(0.6, -0.4, X.shape[-1])
    eta = np.broadcast_to(eta, np.broadcast_shapes((*batch, 1), eta.shape))
    draws = {
        "gaussian": lambda: rng.normal(eta),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "binomial": lambda: rng.binomial(1, special.expit(eta)),
        "gamma": lambda: rng.gamma(5, np.exp(eta) / 5),
        "negative_binomial": lambda: rng.poisson(rng.gamma(2, 2 * np.exp(eta))),
    }
    return draws[family]().astype(float)


@contextmanager
def troubled():
    """Allow a FitWarning, where the test is about the result and not about the warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxlm.FitWarning)
        yield


def assert_same(found, expected, rtol=1e-7, members=("coef", "se", "nobs", "df_resid", "loglik")):
    """`expected` is a fit, or a list with one for each problem of `found`."""

    def wanted(name):
        return [getattr(one, name) for one in expected] if type(expected) is list else getattr(expected, name)

    assert_array_equal(found.status, wanted("status"))
    for name in members:
        assert_allclose(getattr(found, name), wanted(name), rtol=rtol, atol=rtol / 100, err_msg=name)


def maximize(loglik, start, **options):
    """SciPy's maximum, good to about six digits."""
    method = "SLSQP" if options else "BFGS"
    with np.errstate(all="ignore"):
        found = optimize.minimize(
            lambda at: -np.sum(loglik(at)),
            start,
            method=method,
            jac="3-point",
            tol=1e-13 if options else 1e-9,
            options={"maxiter": 1000},
            **options,
        )
    return found.x, -found.fun


def glm(X, y, family, link=None, **options):
    """statsmodels' fit, with the observed information."""
    import statsmodels.api as sm

    kind = getattr(sm.families, family.title().replace("_", ""))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = sm.GLM(y, X, kind(link and getattr(sm.families.links, link)()), **options)
        return model.fit(tol=1e-13, tol_criterion="params")


def separated_rows(X, y, family):
    """The rows that some direction of recession fits perfectly, by linear programming."""
    side = np.where(y == 0, -1, 1 if family == "binomial" else 0)
    n, p = X.shape
    moves = side != 0
    found = optimize.linprog(
        np.r_[np.zeros(p), -np.ones(n)],
        A_ub=np.c_[-side[:, None] * X, np.eye(n)],
        b_ub=np.zeros(n),
        A_eq=np.c_[X, np.zeros((n, n))][~moves],
        b_eq=np.zeros((~moves).sum()),
        bounds=[(None, None)] * p + [(0, 1)] * n,
    )
    return found.x[p:] > 0.5


def canonical_fit(X, y, family):
    """Coefficients of least norm and the log-likelihood of a logistic or Poisson fit that has a maximum."""
    cumulant, mean = (
        (np.exp, np.exp) if family == "poisson" else (lambda e: np.logaddexp(0, e), special.expit)
    )

    def loglik(coef):
        with np.errstate(over="ignore"):
            return np.sum(y * (X @ coef) - cumulant(X @ coef) - special.gammaln(y + 1))

    coef = np.zeros(X.shape[1])
    for _ in range(200 * bool(len(y))):
        mu = mean(X @ coef)
        variance = mu if family == "poisson" else mu * mean(-X @ coef)
        step = np.linalg.lstsq(X.T * variance @ X, X.T @ (y - mu), rcond=1e-13)[0]
        while loglik(coef + step) < loglik(coef) - 1e-10:
            step /= 2
        coef += step
        if np.abs(step).max() < 1e-11:
            break
    return coef, loglik(coef)


def estimable(X):
    """The coefficients that these rows determine."""
    return np.diag(np.linalg.pinv(X, rcond=1e-10) @ X) > 1 - 1e-8
