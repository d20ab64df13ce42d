"""A family traced for one call: one row's value, and its derivatives in the predictors.

These are JAX functions of single numbers. `numerics.mapping.over_rows` applies them to arrays of rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm.families.definition import Family, Hook, arguments_of, forms_of
from jaxlm.families.links import REAL, Link
from jaxlm.numerics.batches import shared
from jaxlm.numerics.derivatives import Curvatures, derivatives
from jaxlm.numerics.programs import Program, trace, unwrapped

Values = Mapping[str, Array]  # `y`, `weights`, `dispersion` and the columns
Etas = Sequence[Array]  # one predictor for each parameter


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Likelihood:
    """Two of these are the same to the compiler if they compute the same thing."""

    programs: dict[str, Program]
    parameters: tuple[str, ...] = field(metadata={"static": True})
    links: tuple[Link, ...] = field(metadata={"static": True})
    domain: tuple[float, float] = field(metadata={"static": True})  # of the first predictor
    takes_weights: bool = field(metadata={"static": True})
    has_dispersion: bool = field(metadata={"static": True})
    least_squares: bool = field(metadata={"static": True})
    builtin: bool = field(metadata={"static": True})
    is_concave: bool = field(metadata={"static": True})  # in the first predictor, given the others
    has_spikes: bool = field(metadata={"static": True})

    @property
    def has_edges(self) -> bool:
        """Whether a finite first predictor can put the mean outside its support."""
        return self.domain != REAL

    @property
    def reaches_edges(self) -> bool:
        """Whether the likelihood can be finite on such an edge, which is not so at an infinite mean."""
        return self.has_edges and not self.links[0].name.startswith("inverse")

    @property
    def usually_concave(self) -> bool:
        return self.builtin and len(self.links) == 1

    @property
    def work(self) -> int:
        """Roughly how many operations a row's value, slopes and curvatures take."""
        count, once = len(self.links), self.programs["kernel"].work + sum(link.work for link in self.links)
        return once * (count + 1) * (count + 2) // 2

    def inside(self, k: int) -> float:
        """Return a value that predictor k can take."""
        high = np.inf if k else self.domain[1]
        return -1.0 if high <= 0 else 0.5 if high == 1 else 1.0

    def knows(self, hook: str) -> bool:
        return hook in self.programs

    def call(self, hook: str, values: Values, etas: Etas = ()) -> Any:
        """Return the value of one of the family's functions."""
        program = self.programs[hook]
        given = {name: values[name] for name in program.arguments if name in values}
        for name, link, eta in zip(self.parameters, self.links, etas, strict=False):
            for form, convert in zip(forms_of(name), (link.value, link.log, link.log1m), strict=True):
                # `values` may stand in for a parameter, but its dispersion is never one of that name.
                if form in program.arguments and (form not in given or form == "dispersion"):
                    given[form] = convert(eta)
        return program(given)

    def loglik(self, values: Values, etas: Etas) -> Array:
        return self._weighted(values, self.call("loglik", values, etas))

    def kernel(self, values: Values, etas: Etas) -> Array:
        """The log-likelihood less the terms that no parameter reaches, which are often the dearest."""
        return self._weighted(values, self.call("kernel", values, etas))

    def deviance(self, values: Values, etas: Etas) -> Array:
        """Return twice what each row loses against its best first parameter, with the others held."""
        if self.knows("saturated"):
            best, reached = self.call("saturated", values, etas), self.call("loglik", values, etas)
        else:  # the constants would cancel, and take the digits of a small deviance with them
            y = observed(values)
            exact = dict(zip(forms_of(self.parameters[0]), (y, jnp.log(y), jnp.log1p(-y)), strict=True))
            best, reached = self.call("kernel", {**values, **exact}, etas), self.call("kernel", values, etas)
        # A row that does better by more than rounding shows that `saturated` is not the maximum.
        refuted = reached - best > 1e-4 + 1e-9 * jnp.abs(best)
        return 2 * self._weighted(values, jnp.where(refuted, jnp.nan, best - reached))

    def curvatures(self, values: Values, etas: Etas) -> Curvatures:
        return derivatives(lambda at: self.kernel(values, at), etas)[2]

    def expected_curvatures(self, values: Values, etas: Etas) -> Curvatures:
        """Return the observed information at y = E[y]: the expected one wherever the score is linear in y."""
        return self.curvatures(
            {**values, "y": self.call("mean", values, etas) * values.get("trials", 1)}, etas
        )

    def pearson(self, values: Values, etas: Etas) -> tuple[Array, Array]:
        """Return the squared Pearson residual, and what it would be if the mean were 0."""
        y, mean = observed(values), self.call("mean", values, etas)
        variance = self.call("variance", values, etas)
        weight = jnp.where(variance > 0, precision(values) / variance, 0)  # 0 only at a perfect limit
        return weight * (y - mean) ** 2, weight * y**2

    def _weighted(self, values: Values, rows: Array) -> Array:
        return rows if self.takes_weights else rows * values["weights"]


def observed(values: Values) -> Array:
    """The response on the scale of the mean: a proportion where there are trials."""
    return values["y"] / values["trials"] if "trials" in values else values["y"]


def precision(values: Values) -> Array:
    """What divides the family's variance to give that of `observed`."""
    return values["weights"] * values["trials"] if "trials" in values else values["weights"]


def bind(family: Family, columns: Sequence[str], dtype: Any) -> Likelihood:
    """Trace `family` for data with these further `columns`, as a part that a batch shares."""
    tracer = _trace_once if family.builtin else _trace
    return tracer(family, tuple(sorted(columns)), np.dtype(dtype))


def _trace(family: Family, columns: tuple[str, ...], dtype: np.dtype[Any]) -> Likelihood:
    forms = [form for name in family.parameters for form in forms_of(name)]
    data = ["y", "weights", "dispersion", *columns]

    def traced(what: str, hook: Hook | float, parameters: Sequence[str]) -> Program:
        function = unwrapped(hook) if callable(hook) else lambda: hook
        takes, offered = arguments_of(function), {*data, *parameters}
        label = f"The {what} of the family {family.name}"
        if missing := [name for name, required in takes.items() if required and name not in offered]:
            raise ValueError(f"{label} takes {missing[0]!r}, but can use only: {', '.join(sorted(offered))}.")
        example = {name: jax.ShapeDtypeStruct((), dtype) for name in takes if name in offered}
        program = trace(
            lambda given: jax.tree.map(lambda out: jnp.asarray(out, dtype), function(**given)),
            example,
            label,
            numbers_vary=not family.builtin or family.power is not None,
        )
        is_ratio = isinstance(program.shapes, tuple) and what == "start"
        outputs = program.shapes if is_ratio else [program.shapes]
        if any(getattr(out, "shape", None) != () for out in outputs):
            raise ValueError(f"{label} must return one number for one row. Pass per-row data by columns=.")
        return program

    loglik = traced("log-likelihood", family.loglik, forms)
    varies = {name: name in forms for name in loglik.arguments}
    programs = {"loglik": loglik, "kernel": loglik.without_constant_terms(varies)}
    for name in ("mean", "variance", "information", "saturated"):
        if callable(hook := getattr(family, name)):
            programs[name] = traced(name, hook, forms)
    first, *_ = family.parameters
    starts = family.start if isinstance(family.start, Mapping) else {first: family.start}
    for name, hook in starts.items():
        if hook is not None:
            programs[f"start {name}"] = traced("start", hook, [] if name == first else forms[:3])

    links = tuple(family.links.values())
    likelihood = Likelihood(
        programs,
        family.parameters,
        links,
        domain=links[0].domain(family.limits),
        takes_weights="weights" in family.takes,
        has_dispersion=family.has_dispersion,
        least_squares=family.is_gaussian and links[0].name == "identity",
        builtin=family.builtin,
        is_concave=links[0].name in family.concave_links,
        has_spikes=family.has_spikes,
    )
    return shared(likelihood)


_trace_once = lru_cache(256)(_trace)
