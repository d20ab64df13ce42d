"""A scikit-learn regressor for any family."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np

from jaxlm._arrays import fit_arrays
from jaxlm.families import Family, find_family
from jaxlm.runtime import precise

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("jaxlm.sklearn needs scikit-learn: pip install 'jaxlm[sklearn]'") from error

__all__ = ["Regressor"]


class Regressor(RegressorMixin, BaseEstimator):
    """An unpenalized regression. `options` holds any other options of `fit_arrays`.

    After `fit`, `result_` is the `Fit`, with its errors and tests. `sample_weight` counts rows, as
    elsewhere in scikit-learn. An aliased column has 0 in `coef_`, and NaN in `result_.coef`.
    """

    def __init__(
        self,
        family: str | Family = "gaussian",
        *,
        link: str | None = None,
        power: float | None = None,
        fit_intercept: bool = True,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.family, self.link, self.power = family, link, power
        self.fit_intercept, self.options = fit_intercept, options

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit `y` `(rows,)` on `X` `(rows, features)`."""
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        options: dict[str, Any] = {
            "family": self.family,
            "link": self.link,
            "power": self.power,
            **(self.options or {}),
        }
        if sample_weight is not None:
            options["freq_weights"] = _check_sample_weight(sample_weight, X, ensure_non_negative=True)
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(X.shape[1])])
        names = ["Intercept"] * self.fit_intercept + list(names)
        self.result_ = fit_arrays(self._design(X), y, names=names, **options)
        if self.result_.status in ("not_converged", "not_identified"):
            raise ValueError(f"The fit ended as {self.result_.status}, so it could not predict.")
        coef = self.result_.coef[: len(names)]
        coef = np.where(np.isnan(coef), 0, coef)
        self.intercept_, self.coef_ = (float(coef[0]), coef[1:]) if self.fit_intercept else (0.0, coef)
        self.n_iter_ = int(self.result_.iterations)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the mean response. Aliased columns are ignored, since a fold may lack a rare level."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        solution = self.result_._solution
        with precise():
            lenient = replace(solution, estimates=solution.estimates._replace(null=None))
            return self.result_._refitted(lenient, ()).predict(self._design(X))

    def _design(self, X: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(X)), X]) if self.fit_intercept else X

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with suppress(ValueError):  # parameters are checked in `fit`
            tags.target_tags.positive_only = find_family(self.family, None, self.power).limits[0] == 0
        return tags
