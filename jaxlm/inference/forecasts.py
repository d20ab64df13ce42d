"""The mean or a parameter of new rows, and its confidence interval."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlm.families import Likelihood
from jaxlm.inference import rowwise
from jaxlm.inference.prediction import NewRows, covariances
from jaxlm.inference.solution import Solution


@dataclass(frozen=True)
class Target:
    """A function of the predictors."""

    likelihood: Likelihood
    parameter: int | None  # None for the mean
    on_link: bool = False

    @classmethod
    def of(cls, solution: Solution, scale: str = "response", parameter: str | None = None) -> "Target":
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
        return rowwise.needs(self.likelihood, "mean") if self.parameter is None else ([self.parameter], [])

    def at(self, new: NewRows, etas: list[Any]) -> np.ndarray:
        if self.parameter is None:
            return self._on_rows(rowwise.hook, new, etas)
        eta = etas[self.parameter]
        return eta if self.on_link else self.likelihood.links[self.parameter].apply("value", eta)

    def variance(self, new: NewRows, etas: list[Any], cov: np.ndarray) -> np.ndarray:
        """Of the estimated mean, by the delta method."""
        slopes = np.stack(self._on_rows(rowwise.slopes, new, new.standing(etas)), axis=-1)
        return np.einsum("...k,...kj,...j->...", slopes, cov, slopes)

    def _on_rows(self, function: Any, new: NewRows, etas: list[Any]) -> Any:
        values = {**new.values, "dispersion": new.spread(new.solution.dispersion)}
        return rowwise.on_rows(function, self.likelihood, "mean", values, etas)


def interval(new: NewRows, etas: list[Any], target: Target, level: float) -> np.ndarray:
    """Wald's interval on the scale of the link, mapped back so that it stays in range."""
    critical, cov = new.spread(new.solution.critical(level)), covariances(new)
    if len(used := target.needs[0]) == 1:
        (k,) = used
        margin = np.where(np.isinf(etas[k]), np.nan, critical * np.sqrt(cov[..., k, k]))
        domain = (-np.inf, np.inf) if k or target.on_link else target.likelihood.domain
        ends = [np.clip(etas[k] + side * margin, *domain) for side in (-1, 1)]
        ends = [target.at(new, [*etas[:k], end, *etas[k + 1 :]]) for end in ends]
        return np.stack([np.minimum(*ends), np.maximum(*ends)], axis=-1)
    mean = target.at(new, etas)[..., None]
    margins = np.where(np.isinf(etas[0]), np.nan, critical * np.sqrt(target.variance(new, etas, cov)))[
        ..., None
    ] * [-1, 1]
    if target.likelihood.links[0].name == "log":
        return np.where(mean > 0, mean * np.exp(margins / mean), mean + margins)
    return mean + margins
