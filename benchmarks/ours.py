"""jaxlm's side of each race: the public calls as a user would write them."""

from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxlm

from . import data
from .workload import Answer, Prepare


def unprepared(function: Callable[..., Answer]) -> Prepare:
    """Make a `Prepare` that does nothing, so that the whole function is timed."""
    return wraps(function)(lambda *inputs, **options: partial(function, *inputs, **options))


def _answer(fit: Any) -> Answer:
    return Answer(fit.coef, fit.se)


def _joined(fits: Sequence[Any], more: Sequence[Any] = ()) -> Answer:
    coef, se = (np.concatenate([getattr(fit, name) for fit in fits]) for name in ("coef", "se"))
    return Answer(coef, se, np.concatenate([np.ravel(part) for part in more]) if more else None)


def _logistic(y: Any, mu: Any, scale: Any) -> Any:
    z = (y - mu) / scale
    return -z - 2 * jnp.logaddexp(0, -z) - jnp.log(scale)


def _poisson(y: Any, mu: Any, log_mu: Any) -> Any:
    return y * log_mu - mu - jax.lax.lgamma(y + 1)


@cache
def _family(name: str) -> Any:
    """Return a built-in family's name as it is, or define a user's family, which a script does once."""
    if name == "logistic":
        return jaxlm.family(mu="identity", scale="log")(_logistic)
    return jaxlm.family(mu="log")(_poisson) if name == "user's poisson" else name


@unprepared
def arrays(X: Any, y: Any, family: str = "poisson", **options: Any) -> Answer:
    return _answer(jaxlm.fit_arrays(X, y, family=_family(family), **options))


@unprepared
def formula(text: str, table: Any, family: str = "poisson", **options: Any) -> Answer:
    return _answer(jaxlm.fit(text, table, family=family, **options))


@unprepared
def formulas(*models: data.Model, summary: bool = False) -> Answer:
    fits = [jaxlm.fit(*model, family="poisson") for model in models]
    for fit in fits if summary else ():
        str(fit.summary())
    return _joined(fits)


@unprepared
def screen(X: Any, y: Any, candidates: Any) -> Answer:
    return _answer(jaxlm.screen(X, y, candidates, family="binomial"))


@unprepared
def closed_form(X: Any, y: Any) -> Answer:
    return _answer(jaxlm.closed_form(X, y))


def solve(X: jax.Array, y: jax.Array) -> Answer:
    """Fit as a pure function, for the caller to compile."""
    result = jaxlm.solve(X, y, family="poisson")
    return Answer(result.coef, jnp.sqrt(jnp.diagonal(result.cov, axis1=-2, axis2=-1)))


def _decay(x: Any, height: Any, rate: Any, base: Any) -> Any:
    return height * jnp.exp(-rate * x) + base


@unprepared
def curves(x: Any, Y: Any, **options: Any) -> Answer:
    return _answer(jaxlm.fit_curve(_decay, x, Y, data.DECAY_START, **options))


def _logistic_regression(params: dict[str, Any], rows: tuple[Any, Any]) -> Any:
    X, y = rows
    return _logistic(y, X @ params["beta"], jnp.exp(params["log_scale"]))


@unprepared
def mle(X: Any, Y: Any) -> Answer:
    start = {"beta": np.zeros(X.shape[1]), "log_scale": 0.0}
    return _answer(jaxlm.mle(_logistic_regression, start, (X, Y), in_axes=(None, 0)))


@unprepared
def profile(X: Any, y: Any) -> Answer:
    return Answer(jaxlm.fit_arrays(X, y, family="poisson").confint(method="profile"))


@unprepared
def bootstrap(X: Any, y: Any, draws: int) -> Answer:
    coef = jaxlm.fit_arrays(X, y, family="poisson").bootstrap(draws, 0).coef
    return Answer(coef.mean(0), coef.std(0))


@unprepared
def flights(table: Any) -> Answer:
    """Return each destination's slope in the hour, and each flight's chance of being late."""
    fits = jaxlm.fit("late ~ hour + origin", table, by="dest", family="binomial")
    terms = fits.tidy()
    slopes = terms[terms.term == "hour"]
    return Answer(slopes.estimate, slopes.se, fits.predict(table))


@unprepared
def genes(samples: Any, counts: Any) -> Answer:
    model = "~ library + treated + offset(log_size)"
    fits = jaxlm.fit(model, samples, responses=counts, family="negative_binomial")
    fits.tidy(adjust="fdr")
    return Answer(fits.coef, None, fits.predict(samples))


@unprepared
def analysis(table: Any, responses: dict[str, str], terms: Sequence[str], profiled: str) -> Answer:
    """For each family, summarize a model of each of `terms`. Then test, profile and predict with the last."""
    fits, more = [], []
    for family, response in responses.items():
        for right in terms:
            fits.append(fit := jaxlm.fit(f"{response} ~ {right}", table, family=family))
            str(fit.summary())
        more += [fit.anova().stat, fit.confint(method="profile", names=[profiled]), fit.predict(table)]
    return _joined(fits, more)


def _peak(params: dict[str, Any], x: Any) -> Any:
    return jnp.log(data.peak(x, **params, xp=jnp))


@unprepared
def peaks(*samples: np.ndarray) -> Answer:
    fits, more = [], []
    for x in samples:
        fits.append(fit := jaxlm.mle(_peak, data.PEAK_START, x, bounds=data.PEAK_BOUNDS))
        str(fit.summary())
        more += [fit.confint(method="profile"), data.peak(data.PEAK_GRID, **fit.params)]
    return _joined(fits, more)
