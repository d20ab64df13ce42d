"""The `@family` decorator: one row's log-likelihood, and what else is known about it."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jax import Array

from jaxlm.families.links import REAL, Link, find_link

Hook = Callable[..., Any]
_HOOKS = (
    "mean",
    "variance",
    "information",
    "saturated",
    "support",
    "start",
    "sample",
    "cdf",
    "sf",
    "step",
    "limits",
)


def forms_of(parameter: str) -> tuple[str, str, str]:
    """The names under which a family's functions can take a parameter."""
    return parameter, f"log_{parameter}", f"log1m_{parameter}"


def first_parameter(mu: Array) -> Array:
    """Return `mu`. This is the `mean` of a family whose first parameter is its mean."""
    return mu


def arguments_of(function: Hook) -> dict[str, bool]:
    """The names that `function` takes, and whether each is required."""
    return {
        name: parameter.default is parameter.empty
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


@dataclass(frozen=True, eq=False, repr=False)
class Family:
    """A likelihood for `family=`. Make one with `@jaxlm.family`, and tell it more with `with_`."""

    name: str
    loglik: Hook
    links: Mapping[str, Link]
    mean: Hook | None = None
    variance: Hook | None = None
    information: Hook | None = None
    saturated: Hook | str | None = None
    support: Hook | tuple[float, float] | None = None
    start: Hook | Mapping[str, Hook | float] | None = None
    sample: Hook | None = None
    cdf: Hook | None = None
    sf: Hook | None = None
    step: Hook | None = None
    limits: tuple[float, float] = REAL
    builtin: bool = False  # it reads no globals, so it is traced only once
    has_density: bool = True
    power: float | None = None  # the tweedie's, by which it can be found again
    # Traits allow shortcuts and options. Each default is right for any family.
    linear_score: bool | None = None  # whether the first score is a multiple of y − E[y]; None has it tested
    canonical_link: str | None = None  # the link under which the observed information is the expected one
    concave_links: tuple[str, ...] = ()  # under which it has one maximum, given any further parameters
    has_spikes: bool = False  # whether its likelihood is unbounded beside its maxima, where a scale is 0
    is_normal: bool = False
    allows_firth: bool = False

    def with_(self, **hooks: Any) -> "Family":
        """A family that knows more. Functions take their arguments by name, as the log-likelihood does.

        mean, variance: of `y`, per trial, at weight and dispersion 1.
        information: the expected information about the first parameter, likewise.
        saturated: the row's largest log-likelihood over the first parameter, or "response" if that is
            where the parameter equals `y`.
        support: whether `y` is possible, or its bounds `(low, high)`.
        start: a row's guess at the first parameter, or a guess for each parameter by name. A further
            parameter's guess may use the first; it is averaged, and a pair gives a ratio of sums.
        sample: draws of `y` from NumPy arrays and a NumPy generator `rng`.
        cdf: the probability of a response at most `y`, from NumPy arrays.
        sf: the probability of a response above `y`, which keeps its digits where `cdf` rounds to 1.
        step: the distance between the possible values of a discrete response, from NumPy arrays.
        limits: the first parameter's range, `(0, inf)` or `(0, 1)`, for links that can leave it.
        """
        if unknown := sorted(set(hooks) - set(_HOOKS)):
            raise ValueError(f"with_ has no argument {unknown[0]!r}. It takes: {', '.join(_HOOKS)}.")
        return replace(self, builtin=False, **hooks)

    def with_link(self, link: str) -> "Family":
        """The same family with another link for its first parameter."""
        return replace(self, links={**self.links, self.parameters[0]: find_link(link)})

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        return tuple(self.links)

    @property
    def is_gaussian(self) -> bool:
        """Whether it is the normal distribution with one variance for all rows."""
        return self.is_normal and self.has_dispersion

    @property
    def mean_is_first(self) -> bool:
        """Whether the first parameter is known to be the mean."""
        return self.mean is first_parameter

    @property
    def is_canonical(self) -> bool:
        """Whether it has one parameter, under its canonical link."""
        return [link.name for link in self.links.values()] == [self.canonical_link]

    @cached_property
    def takes(self) -> dict[str, bool]:
        return arguments_of(self.loglik)

    @cached_property
    def columns(self) -> dict[str, bool]:
        """The further per-row inputs, and whether each is required."""
        known = {"y", "weights", "dispersion", *(form for name in self.links for form in forms_of(name))}
        return {name: required for name, required in self.takes.items() if name not in known}

    @property
    def has_dispersion(self) -> bool:
        return "dispersion" in self.takes and "dispersion" not in self.links

    @cached_property
    def _support_takes(self) -> dict[str, bool]:
        return arguments_of(self.support) if callable(self.support) else {}

    def supports(self, values: Mapping[str, Any]) -> Any:
        """Which of the responses `values["y"]` are possible."""
        if callable(self.support):
            return self.support(**{name: values[name] for name in self._support_takes if name in values})
        low, high = self.support or (None, None)
        y = values["y"]
        return (y >= (-math.inf if low is None else low)) & (y <= (math.inf if high is None else high))

    def inputs(self, *hooks: str) -> set[str]:
        """Return the names that these hooks take, of those hooks that the family has."""
        functions = [getattr(self, hook) for hook in hooks]
        return {name for function in functions if function for name in arguments_of(function)}

    def call(self, hook: str, values: Mapping[str, object]) -> np.ndarray:
        """Call one of the NumPy hooks, such as `cdf`, with those of `values` that it takes."""
        takes = self.inputs(hook)
        return getattr(self, hook)(**{name: value for name, value in values.items() if name in takes})

    def require_weights(self, hook: str, weights: np.ndarray) -> None:
        """Refuse weights that `sample` or `cdf` would ignore."""
        if "weights" not in self.inputs(hook) and (weights != 1).any():
            raise ValueError(
                f"The family {self.name} has no distribution for a row whose weight is not 1, since its "
                f"`{hook}` takes no `weights`. For rows that repeat, fit with freq_weights, and for an "
                "exposure, with an offset. For the interval of a new observation, pass weights=1."
            )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.loglik(*args, **kwargs)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={link.name!r}' for name, link in self.links.items())})"


def family(*_: Any, **links: str) -> Callable[[Hook], Family]:
    """Turn one row's log-likelihood into a family. Each keyword names a parameter and its link.

    The function takes `y` and any of: a parameter `NAME`, `log_NAME`, `log1m_NAME`, `weights`,
    `dispersion`, and per-row columns that the option `columns=` supplies.
    """
    if not links:
        raise ValueError('Name each parameter and its link, as in @jaxlm.family(mu="log").')
    if taken := sorted(links.keys() & {"y", "weights"} | {next(iter(links))} & {"dispersion"}):
        raise ValueError(f"{taken[0]!r} has a meaning of its own in a family. Rename the parameter.")
    found = {name: find_link(link) for name, link in links.items()}

    def decorate(loglik: Hook) -> Family:
        made = Family(getattr(loglik, "__name__", "custom"), loglik, found)
        if "y" not in made.takes:
            raise ValueError(f"The family {made.name} must take the response as an argument named `y`.")
        for name in links:
            if not made.takes.keys() & set(forms_of(name)):
                raise ValueError(f"The family {made.name} names a parameter {name!r} but does not take it.")
        return made

    return decorate
