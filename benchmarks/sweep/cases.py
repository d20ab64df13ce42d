"""What the sweep runs. A section is a set of series, and each series has a process to itself."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxlm

from .. import data
from ..peers.irls import compiled
from ..workload import scaled


class Case(NamedTuple):
    label: str
    call: Callable[[], Any]
    inputs: Any  # what counts as the inputs' size
    tenfold: bool = False  # it has ten times the rows or problems of the case before it


# A model takes n, p and the batch length, and gives the call and its inputs.
Job = tuple[Callable[[], Any], Any]
Model = Callable[[int, int, int], Job]


def shared(n: int, p: int, batch: int, family: str = "poisson") -> Job:
    X, Y = data.regression(family, n, p, batch)
    options = {"family": family} | ({"power": 1.5} if family == "tweedie" else {})
    if family == "logistic":
        options["family"] = jaxlm.family(mu="identity", scale="log")(data.logistic)
    return partial(jaxlm.fit_arrays, X, Y, **options), (X, Y)


def stacked(n: int, p: int, batch: int) -> Job:
    inputs = data.regression("poisson", n, p, batch, stacked=True)
    return partial(jaxlm.fit_arrays, *inputs, family="poisson"), inputs


def single(n: int, p: int, batch: int) -> Job:
    inputs = data.regression("poisson", n, p)
    return partial(jaxlm.fit_arrays, *inputs, family="poisson"), inputs


def formula(n: int, p: int, batch: int) -> Job:
    text, table = data.table("poisson", n, p)
    return partial(jaxlm.fit, text, table, family="poisson"), table.to_numpy()


def groups(n: int, p: int, batch: int) -> Job:
    text, table = data.table("poisson", n * batch, p)
    table["g"] = np.arange(len(table)) % batch  # interleaved, so that the rows must be gathered
    return partial(jaxlm.fit, text, table, by="g", family="poisson"), table.to_numpy()


def screen(n: int, p: int, batch: int) -> Job:
    inputs = *data.regression("binomial", n, p), data.candidates(batch, n)
    return partial(jaxlm.screen, *inputs, family="binomial"), inputs


def curves(n: int, p: int, batch: int) -> Job:
    inputs = data.decays(batch, n)
    return partial(jaxlm.fit_curve, data.decay, *inputs, data.DECAY_START), inputs


def mle(n: int, p: int, batch: int) -> Job:
    inputs = data.regression("logistic", n, p, batch)
    return partial(
        jaxlm.mle, data.logistic_regression, data.logistic_start(p), inputs, in_axes=(None, 0)
    ), inputs


def solve(n: int, p: int, batch: int) -> Job:
    inputs = data.regression("poisson", n, p, batch)
    return compiled(partial(jaxlm.solve, family="poisson"), *inputs), inputs


def closed_form(n: int, p: int, batch: int) -> Job:
    inputs = data.regression("gaussian", n, p, batch)
    return partial(jaxlm.closed_form, *inputs), inputs


# Each ladder varies one of n, p and the batch length, and holds the others.
BATCH = {
    "batch": [(100, 4, batch) for batch in (3, 30, 300, 3000, 30_000)],
    "n": [(n, 2, 64) for n in (5, 50, 500, 5000)],
    "p": [(500, p, 64) for p in (1, 10, 100)],
}
# Families share the engine, and so take only the ends of the ladders.
FAMILY = {"batch": BATCH["batch"][-3:-1], "n": [BATCH["n"][0], *BATCH["n"][-2:]], "p": BATCH["p"][::2]}
SINGLE = {
    "n": [(n, 2, 1) for n in (5, 50, 500, 5000, 50_000, 500_000, 5_000_000)],
    "p": [(5000, p, 1) for p in (1, 10, 100, 1000)],
}


def ladders(model: Model, shapes: dict[str, list[tuple[int, int, int]]], scale: float) -> Iterator[Case]:
    """A scale below 1 leaves out the largest shapes."""
    largest = max(np.prod(shape) for ladder in shapes.values() for shape in ladder)
    for ladder in shapes.values():
        for i, (n, p, batch) in enumerate(ladder):
            if n * p * batch <= scale * largest:
                tenfold = i > 0 and n * batch == 10 * ladder[i - 1][0] * ladder[i - 1][2]
                yield Case(f"n={n:,} p={p:,} batch={batch:,}", *model(n, p, batch), tenfold)


def kinds_of_input(n: int, p: int, batch: int | None, scale: float) -> Iterator[Case]:
    shape = (n, p, scaled(batch, scale)) if batch else (scaled(n, scale, least=10 * p), p)
    X, y = data.regression("poisson", *shape)
    kinds = {
        "float64": lambda: (X, y),
        "float32": lambda: (X.astype(np.float32), y.astype(np.float32)),
        "int64 y": lambda: (X, y.astype(np.int64)),
        "int8 X, int16 y": lambda: (X.round().astype(np.int8), y.astype(np.int16)),
        "column-major": lambda: (np.asfortranarray(X), np.asfortranarray(y)),
        "strided": lambda: (X.repeat(2, -1)[..., ::2], y.repeat(2, -1)[..., ::2]),
        "JAX float32": lambda: jax.device_put((X, y)),
    }
    for label, convert in kinds.items():
        inputs = convert()
        yield Case(label, partial(jaxlm.fit_arrays, *inputs, family="poisson"), inputs)


def members(n: int, p: int, batch: int | None, scale: float) -> Iterator[Case]:
    """Each call fits afresh, since a `Fit` caches its members. The first case is the fit alone."""
    shape = (n, p, scaled(batch, scale)) if batch else (scaled(n, scale, least=10 * p), p)
    X, y = inputs = data.regression("poisson", *shape)
    fit = partial(jaxlm.fit_arrays, X, y, family="poisson")
    uses = {
        "fit alone": attrgetter("se"),
        "summary": lambda result: str(result.summary()),
        "tidy": methodcaller("tidy"),
        "glance": methodcaller("glance"),
        "predict": methodcaller("predict", X),
        "leverage": methodcaller("leverage"),
    }
    for label, use in uses.items():
        yield Case(label, lambda use=use: use(fit()), inputs)
    covariances = {
        "HC1": {"cov": "HC1"},
        "HC3": {"cov": "HC3"},
        "HAC": {"cov": "HAC", "lags": 4},
        "cluster": {"cluster": np.arange(len(X)) // 5},
    }
    for label, options in covariances.items():
        yield Case(label, lambda options=options: fit(**options).se, inputs)


FAMILIES = (
    "gaussian poisson quasipoisson binomial quasibinomial gamma inverse_gaussian tweedie "
    "negative_binomial student_t beta zero_inflated_poisson logistic"
)

SECTIONS: dict[str, dict[str, Callable[[float], Iterator[Case]]]] = {
    "families": {name: partial(ladders, partial(shared, family=name), FAMILY) for name in FAMILIES.split()},
    "entries": {
        **{
            m.__name__: partial(ladders, m, BATCH)
            for m in (shared, stacked, groups, screen, mle, solve, closed_form)
        },
        "curves": partial(ladders, curves, {axis: BATCH[axis] for axis in ("batch", "n")}),
        **{m.__name__: partial(ladders, m, SINGLE) for m in (single, formula)},
    },
    "inputs": {
        "batch-inputs": partial(kinds_of_input, 200, 8, 16_384),
        "tall-inputs": partial(kinds_of_input, 500_000, 20, None),
    },
    "results": {
        "batch-results": partial(members, 100, 8, 50_000),
        "tall-results": partial(members, 500_000, 20, None),
    },
}
