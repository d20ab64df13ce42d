"""The members of a `Fit` that ask more of it: diagnostics, intervals, tests and resampling."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from numpy.typing import ArrayLike

from jaxlm.inference import (
    Solution,
    Test,
    diagnostics,
    distributions,
    linear_model,
    profile,
    ratios,
    resampling,
    wald,
)
from jaxlm.inference.hypotheses import read_hypothesis
from jaxlm.inference.profile import Landscape
from jaxlm.numerics.programs import trace, unwrapped
from jaxlm.results.base import Base
from jaxlm.results.hypothesis_tests import TestResult
from jaxlm.results.report import listed
from jaxlm.results.trouble import warn, warn_of
from jaxlm.runtime import precise
from jaxlm.tables.checks import check_choice

Seed = int | Sequence[int] | np.random.Generator | np.random.SeedSequence | None


class Inferences(Base):
    """The members that take further work: diagnostics, intervals, tests and resampling."""

    @property
    @precise()
    def fitted(self) -> np.ndarray:
        """Each row's mean, `(..., rows)`. Like every per-row member, it is NaN where a row was left out."""
        return self._per_row(diagnostics.fitted(self._solution))

    @precise()
    def residuals(self, kind: str = "response", *, seed: Seed = 0) -> np.ndarray:
        """Return "response", "pearson", "deviance", "studentized" or "quantile" residuals `(..., rows)`.

        Quantile residuals of a discrete response are randomized, by `seed`.
        """
        return self._per_row(diagnostics.residuals(self._solution, kind, _generator(seed)))

    @precise()
    def leverage(self) -> np.ndarray:
        """Return the first predictor's hat values `(..., rows)`; under `freq_weights`, for one copy."""
        return self._per_row(diagnostics.leverage(self._solution))

    @precise()
    def cooks_distance(self) -> np.ndarray:
        """Return how far leaving out each row would move the first predictor: `(..., rows)`."""
        return self._per_row(diagnostics.cooks_distance(self._solution))

    @precise()
    def confint(
        self,
        level: float = 0.95,
        method: str = "wald",
        names: str | Sequence[str] | None = None,
        *,
        draws: int = 2000,
        seed: Seed = 0,
    ) -> np.ndarray:
        """Return limits `(..., names, 2)` by "wald", "profile", or the percentiles of "bootstrap" `draws`.

        A fit with clusters or a robust covariance has no profile.
        """
        solution, columns = self._solution, self._positions(names)
        distributions.tail(level)
        if method == "wald":
            return self._shaped(solution.wald_limits(level, columns))
        if method == "profile":
            with self._landscape() as landscape:
                target = distributions.critical(level, solution.model_df)
                return self._shaped(profile.of_coefficients(landscape, target, columns))
        if method == "bootstrap":
            refits = self.bootstrap(draws, seed)._solution
            return self._shaped(resampling.percentiles(refits, solution.size, level)[:, columns])
        raise ValueError(f'method must be "wald", "profile" or "bootstrap", not {method!r}.')

    @precise()
    def profile(self, grids: Mapping[str, ArrayLike]) -> Self:
        """Refit with coefficients held at each point of their `grids`, as a batch `(..., *lengths)`.

        `grids` is a dict of sequences, with names as in `fixed`. A robust fit has no profile.
        """
        held = profile.read_grids(self._solution, grids)
        with self._landscape() as landscape:
            refits = profile.on_grid(landscape, held)
        warn_of(refits)
        size, first = self._solution.size, next(iter(held.values()))
        origin = self._origin.select(np.arange(size).repeat(first.size))
        keys = {name: np.tile(values.ravel(), size) for name, values in held.items()}
        return type(self)(refits, self.shape + first.shape, origin._replace(held={**origin.held, **keys}))

    @precise()
    def dispersion_interval(self, level: float = 0.95) -> np.ndarray:
        """Return the χ² limits `(..., 2)` for a gaussian's σ²."""
        return self._shaped(linear_model.variance_limits(self._solution, level))

    @precise()
    def wald_test(self, hypothesis: ArrayLike, values: ArrayLike | None = None) -> TestResult:
        """Test equations jointly: text such as "a = b, c = 1", or a matrix L for L @ coef = `values`.

        `estimate` and `se` are those of L @ coef, with a last axis if there are several equations.
        """
        read = read_hypothesis(hypothesis, self._solution.names, values)
        test, *parts = wald.linear(self._solution, *read)
        estimate, se = (part[:, 0] if len(read.values) == 1 else part for part in parts)
        return self._result("Wald test", test, estimate=estimate, se=se)

    @property
    @precise()
    def f_test(self) -> TestResult:
        """The test that all of a linear model's coefficients are 0, the intercept aside."""
        if not self._solution.is_linear_model:
            other = "wald_test" if self._solution.is_robust else "lr_test with a fit of the intercept alone"
            raise ValueError(f"f_test is for a linear model. Use {other}.")
        return self._result("Overall F test", wald.overall(self._solution))

    @precise()
    def lr_test(self, smaller: Base) -> TestResult:
        """Test against a nested fit to the same rows. Neither may have clusters or a robust covariance.

        `stat` is F where a dispersion or a further parameter is estimated, and else χ². `lr` is twice
        the difference of the log-likelihoods. Against a `profile`, there is a test for each of its points.
        """
        if not isinstance(smaller, Base):
            raise ValueError(f"lr_test takes the fit of a smaller model, not {type(smaller).__name__}.")
        if smaller._origin.held and smaller.shape[: len(self.shape)] == self.shape != smaller.shape:
            cells = math.prod(smaller.shape[len(self.shape) :])  # a profile has its grids' axes last
            copies = self._solution.select(np.arange(self._solution.size).repeat(cells))
            return type(self)(copies, smaller.shape, smaller._origin).lr_test(smaller)
        try:
            index = np.broadcast_to(np.arange(smaller._solution.size).reshape(smaller.shape), self.shape)
        except ValueError:
            raise ValueError(
                f"The batches do not match: they are {self.shape} and {smaller.shape}."
            ) from None
        test, lr = ratios.nested(self._solution, smaller._solution, index.ravel())
        return self._result("Likelihood-ratio test", test, lr=lr)

    @precise()
    def anova(self) -> TestResult:
        """Make type II tests of each term; without a formula, of each coefficient but an intercept.

        They are likelihood ratios, as from `lr_test`, or Wald tests under a robust covariance.
        """

        def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
            return np.stack([np.broadcast_to(array, self._solution.size) for array in arrays], axis=1)

        terms = self._terms()
        tests, lrs = zip(*ratios.anova(self._solution, terms), strict=True)
        test, names = Test(*map(joined, zip(*tests, strict=True))), tuple(term.name for term in terms)
        if self._solution.is_robust:
            return self._result("Type II Wald tests", test, names)
        return self._result("Type II tests", test, names, lr=joined(lrs))

    @precise()
    def derived(
        self,
        f: Callable[[Any], Any],
        level: float = 0.95,
        *,
        null: ArrayLike | Mapping[str, float] = 0,
        method: str = "wald",
    ) -> TestResult:
        """Apply the delta method to `f`, a function of a dict of coefficients written with jax.numpy.

        `f` returns a number, an array, or a dict of numbers. Each is tested against `null`, which is
        one number for all, or has the form of what `f` returns.

        With `method="profile"`, `low` and `high` are profile limits. The error and the test stay Wald's.
        """
        check_choice("method", method, "wald", "profile")
        solution, layout, labels = self._solution, self._origin.layout, list[str]()

        def of_vector(coef: Array) -> Array:
            whole = layout.unflatten(coef) if self._origin.entry == "mle" and layout else {}
            given = dict(zip(solution.names, coef, strict=True)) | (whole if isinstance(whole, dict) else {})
            try:
                value = unwrapped(f)(given)
            except KeyError as error:
                raise ValueError(f"There is no coefficient {error}. They are: {', '.join(given)}.") from error
            if isinstance(value, Mapping):
                labels[:], value = map(str, value), list(value.values())
            return jnp.asarray(value, float)

        program = trace(of_vector, ShapeDtypeStruct((len(solution.names),), float), "The function")
        estimate, se = wald.delta(solution, program)
        own = estimate.shape[1:]
        df, scale, critical = (
            np.broadcast_to(a.reshape(-1, *[1] * len(own)), se.shape)
            for a in (solution.test_df, solution.test_scale, solution.critical(level))
        )
        nulls = np.broadcast_to(_null_values(null, labels, own), se.shape)
        stat = (estimate - nulls) / se
        test = Test(stat, df, df, distributions.two_sided(stat * scale, df))
        terms = tuple(labels or (",".join(map(str, place)) for place in np.ndindex(own) if own))
        low, high = estimate - critical * se, estimate + critical * se
        if method == "profile":
            with self._landscape() as landscape:
                limits = profile.of_function(
                    landscape, distributions.critical(level, solution.model_df), program
                )
            low, high = (limits[..., side].reshape(se.shape) for side in (0, 1))
        title = "Delta method" + ", with profile limits" * (method == "profile")
        return self._result(title, test, terms, estimate=estimate, se=se, null=nulls, low=low, high=high)

    @precise()
    def bootstrap(self, draws: int = 2000, seed: Seed = 0, method: str | None = None) -> Self:
        """Refit `draws` resamples, as a batch `(draws, ...)`. A `FitWarning` counts those that fail.

        `method` resamples "rows" or "clusters" (the default with `cluster=`), or draws from the "model".
        """
        refits = Solution.refitted(resampling.resamples(self._solution, draws, _generator(seed), method))
        warn_of(refits)
        return self._refitted(refits, (int(draws), *self.shape))

    @precise()
    def simulate(self, draws: int = 1, seed: Seed = 0) -> np.ndarray:
        """Draw new responses from the fitted model: `(draws, ..., rows)`."""
        self._solution.require("simulation", "sample")
        resampling.check_draws(draws, 8 * math.prod(self._row_shape()))
        drawn = diagnostics.simulate(self._solution, int(draws), _generator(seed))
        return drawn.reshape(draws, *self._row_shape())

    @precise()
    def residual_cov(self) -> np.ndarray:
        """Return the covariance `(m, m)` of the errors of a linear model's m responses."""
        return linear_model.residual_cov(self._solution)

    @precise()
    def cross_cov(self) -> np.ndarray:
        """Return the covariance across equations: `[i, a, j, b]` is of `coef[i, a]` and `coef[j, b]`."""
        return linear_model.cross_cov(self._solution)

    @precise()
    def manova(self, hypothesis: ArrayLike | None = None, test: str = "pillai") -> TestResult:
        """Return the "pillai" or "wilks" test of a hypothesis about every response, or else of each term."""
        terms = self._terms() if hypothesis is None else []
        tested = terms or read_hypothesis(hypothesis, self._solution.names)
        values, tests = zip(*linear_model.manova(self._solution, tested, test), strict=True)
        arrays = np.array([[*np.ravel(one), value] for one, value in zip(tests, values, strict=True)]).T
        stat, df, df_resid, pvalue, value = arrays if terms else arrays[:, 0]
        title, names = f"MANOVA, {test.capitalize()}", tuple(term.name for term in terms)
        return TestResult(
            title, stat, df, df_resid, pvalue, value=value, terms=names, _kind=self._origin.kind
        )

    @contextmanager
    def _landscape(self) -> Iterator[Landscape]:
        """Give the likelihood to profile, and warn at the end if that has found a higher point."""
        landscape = Landscape(self._solution)
        yield landscape
        if (beaten := np.flatnonzero(landscape.beaten)).size:
            first = int(beaten[0])
            values = zip(self._solution.names, landscape.summit(first), strict=True)
            point = listed([f"{name}={value:.6g}" for name, value in values], 20)
            keys = ", ".join(f"{name}={keys[first]}" for name, keys in self._keys().items())
            where = f" in {len(beaten):,} of {self._solution.size:,} problems" * bool(self.shape)
            warn(
                f"A profile found a higher likelihood than the fit's{where}. Such a fit is a lesser maximum, "
                f"and its profile limits are NaN. Fit {keys or 'it'} again with restarts=, or from {point}."
            )

    def _row_shape(self) -> tuple[int, ...]:
        batch = self._solution.data.batch
        return (batch.length,) if batch.groups else (*self.shape, batch.length)

    def _per_row(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(self._row_shape())

    def _terms(self) -> list[ratios.TermColumns]:
        solution, encoders = self._solution, self._origin.encoders
        places, terms = np.arange(len(solution.names)), []
        parameters = ("", *solution.options.family.parameters[1:])
        for key, part in zip(parameters, solution.slices, strict=False):
            if key not in encoders:
                own = places[part] if key else places[part][~solution.intercept.all(axis=0)]
                own = own[[solution.names[j] != f"{key}~Intercept" for j in own]] if key else own
                terms += [ratios.TermColumns(solution.names[j], places == j, places < 0) for j in own]
                continue
            columns = {name: np.isin(places - part.start, own) for name, own in encoders[key].terms.items()}
            factors = encoders[key].term_factors
            for name in (name for name in columns if factors[name]):
                above = [columns[other] for other in columns if factors[name] < factors[other]]
                label = f"{key}~{name}" if key else name
                terms.append(ratios.TermColumns(label, columns[name], np.any([places < 0, *above], axis=0)))
        if not terms:
            raise ValueError("The model has no term to test but its intercept.")
        return terms

    def _result(
        self, title: str, test: Test, terms: tuple[str, ...] = (), **more: np.ndarray | None
    ) -> TestResult:
        arrays = {name: self._shaped(a) for name, a in (test._asdict() | more).items() if a is not None}
        return TestResult(title, **arrays, terms=terms, _keys=self._keys(), _kind=self._origin.kind)


def _null_values(
    null: ArrayLike | Mapping[str, float], labels: Sequence[str], shape: tuple[int, ...]
) -> np.ndarray:
    """Return the value that each result of `derived` is tested against."""
    wanted = f"null must be a finite number, or one for each value that the function returns, not {null!r}."
    given = null
    if isinstance(null, Mapping):
        by_label = {str(key): value for key, value in null.items()}
        if set(by_label) != set(labels):
            raise ValueError(wanted)
        given = [by_label[label] for label in labels]
    try:
        values = np.broadcast_to(np.asarray(given, float), shape)
    except (TypeError, ValueError) as error:
        raise ValueError(wanted) from error
    if not np.isfinite(values).all():
        raise ValueError(wanted)
    return values


def _generator(seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"seed must be an integer of at least 0, or a NumPy generator, not {seed!r}."
        ) from error
