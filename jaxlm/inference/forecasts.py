"""A family's functions on new rows: the mean or a parameter, its interval, and held-out likelihoods."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlm.families import Likelihood
from jaxlm.families.definition import forms_of
from jaxlm.families.likelihood import Etas, Values
from jaxlm.inference.prediction import NewRows, covariances
from jaxlm.inference.solution import Solution
from jaxlm.runtime.compiler import for_each_row


@dataclass(frozen=True)
class Target:
    """What is predicted: the mean, a parameter or its η, as a function of the predictors."""

    likelihood: Likelihood
    parameter: int | None  # None for the mean
    on_link: bool = False

    @classmethod
    def of(cls, solution: Solution, scale: str = "response", parameter: str | None = None) -> "Target":
        """Return the target that the caller's `scale` and `parameter` name."""
        likelihood, family = solution.likelihood, solution.options.family
        assert likelihood is not None
        if scale not in ("response", "link"):
            raise ValueError(f"scale must be 'response' or 'link', not {scale!r}.")
        if parameter is not None and parameter not in family.parameters:
            has = ", ".join(family.parameters)
            raise ValueError(f"The family {family.name} has no parameter {parameter!r}. It has: {has}.")
        if parameter is not None or scale == "link":
            return cls(likelihood, family.parameters.index(parameter) if parameter else 0, scale == "link")
        if not likelihood.knows("mean"):
            raise ValueError(
                f"To predict a mean, the family {family.name} needs with_(mean=...). "
                f"Or predict a parameter, as in parameter={family.parameters[0]!r}."
            )
        return cls(likelihood, 0 if family.mean_is_first else None)

    @property
    def needs(self) -> tuple[list[int], list[str]]:
        """The places of the predictors, and the names of the per-row inputs, that it reads."""
        return _needs(self.likelihood, "mean") if self.parameter is None else ([self.parameter], [])

    def at(self, new: NewRows, etas: list[np.ndarray]) -> np.ndarray:
        """Return its value at these predictors: `(problems, rows)`."""
        if self.parameter is None:
            return self._on_rows(hook_value, new, etas)
        eta = etas[self.parameter]
        return eta if self.on_link else self.likelihood.links[self.parameter].apply("value", eta)

    def variance(self, new: NewRows, etas: list[np.ndarray], cov: np.ndarray) -> np.ndarray:
        """Return the variance of the estimated mean by the delta method: `(problems, rows)`."""
        slopes = np.stack(self._on_rows(_slopes, new, new.standing(etas)), axis=-1)
        return np.einsum("...k,...kj,...j->...", slopes, cov, slopes)

    def _on_rows(self, function: Callable[..., Any], new: NewRows, etas: list[np.ndarray]) -> Any:
        values = {**new.values, "dispersion": new.broadcast(new.solution.dispersion)}
        return on_rows(function, self.likelihood, "mean", values, etas)


def interval(new: NewRows, etas: list[np.ndarray], target: Target, level: float) -> np.ndarray:
    """Return Wald limits `(problems, rows, 2)`, mapped from the link's scale to stay in range."""
    critical, cov = new.broadcast(new.solution.critical(level)), covariances(new)
    if len(used := target.needs[0]) == 1:
        (k,) = used
        margin = np.where(np.isinf(etas[k]), np.nan, critical * np.sqrt(cov[..., k, k]))
        domain = (-np.inf, np.inf) if k or target.on_link else target.likelihood.domain
        ends = [np.clip(etas[k] + side * margin, *domain) for side in (-1, 1)]
        ends = [target.at(new, [*etas[:k], end, *etas[k + 1 :]]) for end in ends]
        return np.stack([np.minimum(*ends), np.maximum(*ends)], axis=-1)
    mean = target.at(new, etas)[..., None]
    margin = np.where(np.isinf(etas[0]), np.nan, critical * np.sqrt(target.variance(new, etas, cov)))
    margins = margin[..., None] * [-1, 1]
    if target.likelihood.links[0].name == "log":
        return np.where(mean > 0, mean * np.exp(margins / mean), mean + margins)
    return np.clip(mean + margins, *new.solution.options.family.limits)


def used_rows(new: NewRows) -> np.ndarray:
    """Return which rows count: those that are complete and have some weight."""
    values = new.values
    sized = (values["freq_weights"] > 0) & (values["weights"] > 0) & (values.get("trials", 1) > 0)
    return new.complete & ~new.missing & sized


def held_out_totals(new: NewRows, etas: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the log-likelihood, deviance and rows, each `(problems,)`. A row without η gives NaN."""
    solution, values, used = new.solution, dict(new.values), used_rows(new)
    count, family = values.pop("freq_weights"), solution.options.family
    if family.support is not None and (outside := used & ~np.asarray(family.supports(values))).any():
        row = outside.any(axis=0).argmax()
        raise ValueError(f"The response in row {row} is not possible in the family {family.name}.")

    def total(rows: np.ndarray | float) -> np.ndarray:
        rows = np.broadcast_to(np.where(used, count * rows, 0), new.shape)
        return rows.sum(axis=1) if new.owners is None else np.bincount(new.owners, rows[0], solution.size)

    def each_row(name: str, dispersion: np.ndarray | float = 1.0, share: float = 1.0) -> np.ndarray:
        given = {**values, "dispersion": dispersion}
        return on_rows(_method, solution.likelihood, name, given, new.standing(etas, share))

    impossible = np.zeros(new.shape, bool)
    if any(np.isinf(eta).any() for eta in etas):
        impossible = _falls_for_ever(*(each_row("kernel", share=share) for share in (0.25, 0.5, 0.75)))
    loglik = deviance = np.full(solution.size, np.nan)
    if family.has_density:
        rows = each_row("loglik", new.broadcast(solution.loglik_dispersion))
        loglik = total(np.where(impossible, -np.inf, rows))
    if solution.has("deviance"):
        deviance = total(np.where(impossible, np.inf, each_row("deviance")))
    return loglik.copy(), deviance, total(1.0)


def _falls_for_ever(near: np.ndarray, middle: np.ndarray, far: np.ndarray) -> np.ndarray:
    """Return which log-likelihoods do not level off at three evenly spaced points on the way to a limit.

    The limit itself cannot be computed: a family gives NaN there as readily for a certain response.
    """
    first, second = near - middle, middle - far
    return np.isneginf(far) | (second > first / 2) & (first > 1e-12 * np.abs(near)) & (first > 1e-30)


def _needs(likelihood: Likelihood, hook: str) -> tuple[list[int], list[str]]:
    """Return the predictors and the per-row inputs that one of the family's functions takes."""
    taken = set(likelihood.programs[hook].arguments)
    forms = [forms_of(name) for name in likelihood.parameters]
    inputs = taken.difference(["dispersion"], *forms)
    return [k for k, names in enumerate(forms) if taken.intersection(names)], sorted(inputs)


def on_rows(
    function: Callable[..., Any],
    likelihood: Likelihood | None,
    name: str,
    values: Mapping[str, Any],
    etas: Sequence[np.ndarray | float],
) -> Any:
    """Return one of the functions below, for the family's function `name`, on arrays that broadcast."""
    return for_each_row(function, likelihood, dict(values), list(etas), name=name)


def hook_value(likelihood: Likelihood, values: Values, etas: Etas, name: str) -> Array:
    """Return one row's value of the family's hook `name`."""
    return likelihood.call(name, values, etas)


def _slopes(likelihood: Likelihood, values: Values, etas: Etas, name: str) -> list[Array]:
    """Return a hook's derivative in each predictor."""
    return jax.jacfwd(lambda at: likelihood.call(name, values, at))(etas)


def _method(likelihood: Likelihood, values: Values, etas: Etas, name: str) -> Array:
    """Return one row's value of the likelihood's method `name`."""
    return getattr(likelihood, name)(values, etas)
