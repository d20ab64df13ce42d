"""Links between a parameter and its predictor η."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm.numerics import logarithm
from jaxlm.numerics.mapping import over_problems
from jaxlm.numerics.special import log1m_exp, log_normal_tails, log_sigmoids, normal_quantile

Map = Callable[[Array], Array]
POSITIVE, PROBABILITY, REAL = (0.0, np.inf), (0.0, 1.0), (-np.inf, np.inf)
# Sizes of a saturating link's η: as good as infinite, and where a likelihood has all but levelled off.
FAR, PLATEAU = 200.0, 15.0


@dataclass(frozen=True, eq=False)
class Link:
    """`log` and `log1m` give log(value) and log(1 − value) straight from η, so nothing is clipped."""

    name: str
    eta: Map
    value: Map
    log: Map
    log1m: Map
    range: tuple[float, float]  # of the value
    ends: tuple[float, float]  # η at the two ends of that range

    @property
    def is_even(self) -> bool:
        """Whether η and −η give the same value."""
        return self.name == "sqrt"

    @property
    def saturates(self) -> bool:
        """Whether η is free of units, and reaches an end of the range only in the limit."""
        return self.range != REAL and self.ends == REAL

    @property
    def work(self) -> int:
        """Roughly how many operations it takes."""
        return 12 if self.range == PROBABILITY else 1

    def slope(self, value: Array) -> Array:
        """Return the derivative of the value in η, where it is `value`."""
        return 1 / jax.jvp(self.eta, (value,), (jnp.ones_like(value),))[1]

    def apply(self, form: str, array: np.ndarray) -> np.ndarray:
        """Return one of the maps ("eta", "value", "log" or "log1m") of a NumPy array, without compiling."""
        return over_problems(getattr(self, form), np.ravel(array).astype(float)).reshape(np.shape(array))

    def domain(self, limits: tuple[float, float]) -> tuple[float, float]:
        """The interval of η that keeps the value within `limits`: real, positive or a probability."""
        low, high = self.ends
        if self.range == REAL:
            low, high = limits
        elif self.range == POSITIVE and limits == PROBABILITY:
            high = 0.0 if self.name == "log" else 1.0
        return (-np.inf, np.inf) if limits == REAL else (min(low, high), max(low, high))

    def __reduce__(self) -> tuple[Any, ...]:
        return find_link, (self.name,)


def _power(name: str, exponent: float, eta: Map, value: Map) -> Link:
    def log(eta: Array) -> Array:
        return exponent * logarithm.log(eta)

    ends = POSITIVE if exponent > 0 else (np.inf, 0.0)
    return Link(name, eta, value, log, lambda eta: jnp.log1p(-value(eta)), POSITIVE, ends)


def _distribution(name: str, quantile: Map, tails: Callable[[Array], tuple[Array, Array]]) -> Link:
    def log(eta: Array) -> Array:
        return tails(eta)[0]

    return Link(name, quantile, lambda e: jnp.exp(log(e)), log, lambda e: tails(e)[1], PROBABILITY, REAL)


def _log_gumbel_tails(eta: Array) -> tuple[Array, Array]:
    # Outside this interval the inner exponential only underflows or overflows.
    inside = log1m_exp(-jnp.exp(jnp.where(eta < -20, 0, jnp.minimum(eta, 7))))
    return jnp.where(eta < -20, eta - jnp.exp(jnp.minimum(eta, 0)) / 2, inside), -jnp.exp(eta)


def _same(x: Array) -> Array:
    return x


_LINKS = {
    link.name: link
    for link in (
        Link("identity", _same, _same, jnp.log, lambda eta: jnp.log1p(-eta), REAL, REAL),
        Link("log", logarithm.log, jnp.exp, _same, log1m_exp, POSITIVE, REAL),
        _distribution("logit", lambda p: logarithm.log(p / (1 - p)), log_sigmoids),
        _distribution("probit", normal_quantile, log_normal_tails),
        _distribution("cloglog", lambda p: jnp.log(-jnp.log1p(-p)), _log_gumbel_tails),
        _power("inverse", -1, jnp.reciprocal, jnp.reciprocal),
        _power("inverse_squared", -0.5, lambda mu: 1 / (mu * mu), lambda eta: 1 / jnp.sqrt(eta)),
        _power("sqrt", 2, jnp.sqrt, jnp.square),
    )
}


def find_link(name: str) -> Link:
    if not isinstance(name, str) or name not in _LINKS:
        raise ValueError(f"Unknown link {name!r}. The links are: {', '.join(_LINKS)}.")
    return _LINKS[name]
