"""What the sweep runs. A section is a set of series, and a series is a function from a scale to its cases."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxlm

from .. import data, ours
from ..workload import Answer, Draw, Prepare, scaled
from .rules import DIRTY, GROWTH, KINDS, USES


class Case(NamedTuple):
    label: str
    draw: Draw
    prepare: Prepare
    beside: tuple[str, str] | None = (
        None  # a rule, and the label of the case whose warm time it compares with
    )


Series = Callable[[float], Iterator[Case]]
Shape = tuple[int, int, int]  # n, p and the batch length
Job = tuple[Draw, Prepare]


def shared(n: int, p: int, batch: int, family: str = "poisson") -> Job:
    options = {"family": family} | ({"power": 1.5} if family == "tweedie" else {})
    return lambda seed: data.regression(seed, family, n, p, batch), partial(ours.arrays, **options)


def stacked(n: int, p: int, batch: int) -> Job:
    return lambda seed: data.regression(seed, "poisson", n, p, batch, stacked=True), ours.arrays


def single(n: int, p: int, batch: int) -> Job:
    return lambda seed: data.regression(seed, "poisson", n, p), ours.arrays


def formula(n: int, p: int, batch: int) -> Job:
    return lambda seed: data.table(seed, "poisson", n, p), ours.formula


def groups(n: int, p: int, batch: int) -> Job:
    def draw(seed: int) -> data.Model:
        text, table = data.table(seed, "poisson", n * batch, p)
        return text, table.assign(g=np.arange(n * batch) % batch)  # interleaved, so rows must be gathered

    return draw, partial(ours.formula, by="g")


def screen(n: int, p: int, batch: int) -> Job:
    return lambda seed: data.screen(seed, n, p, batch), ours.screen


def curves(n: int, p: int, batch: int) -> Job:
    return lambda seed: data.decays(seed, batch, n), ours.curves


def mle(n: int, p: int, batch: int) -> Job:
    return lambda seed: data.regression(seed, "logistic", n, p, batch), ours.mle


def solve(n: int, p: int, batch: int) -> Job:
    jitted = jax.jit(ours.solve)

    def call(X: np.ndarray, Y: np.ndarray) -> Answer:
        with jax.enable_x64(True):
            return jax.device_get(jitted(X, Y))

    return lambda seed: data.regression(seed, "poisson", n, p, batch), ours.unprepared(call)


def closed_form(n: int, p: int, batch: int) -> Job:
    return lambda seed: data.regression(seed, "gaussian", n, p, batch), ours.closed_form


LENGTHS = [(100, 4, batch) for batch in (3, 300, 3000, 30_000)]
ROWS = [(n, 2, 64) for n in (5, 500, 5000)]
COLUMNS = [(500, p, 64) for p in (1, 100)]
ENDS = [*LENGTHS[1:3], ROWS[0], *COLUMNS]  # families share the engine, and so need fewer shapes
SINGLE = [(n, 2, 1) for n in (5, 50_000, 500_000, 5_000_000)] + [(5000, p, 1) for p in (1, 100, 1000)]


def sizes(job: Callable[..., Job], shapes: list[Shape], scale: float) -> Iterator[Case]:
    """A scale below 1 leaves out the largest shapes."""
    label = "n={:,} p={:,} batch={:,}".format
    for n, p, batch in shapes:
        if n * p * batch <= scale * max(map(np.prod, shapes)):
            tenths = [shape for shape in [(n // 10, p, batch), (n, p, batch // 10)] if shape in shapes]
            yield Case(label(n, p, batch), *job(n, p, batch), (GROWTH, label(*tenths[0])) if tenths else None)


def missing(scale: float) -> Iterator[Case]:
    """Batches with 5% of responses missing and 1% of problems separated, each after its clean twin."""
    for family, count in {"poisson": 16_384, "binomial": 4096, "negative_binomial": 4096}.items():
        draw = partial(data.rare_level, family=family, n=200, p=8, batch=scaled(count, scale, least=100))
        prepare, clean = partial(ours.arrays, family=family), f"clean {family}"
        yield Case(clean, partial(draw, dirty=False), prepare)
        beside = (DIRTY if family == "poisson" else KINDS, clean)
        yield Case(f"dirty {family}", partial(draw, dirty=True), prepare, beside)


def boundaries(scale: float) -> Iterator[Case]:
    """Fits so short that many end on a boundary or, for the binomial, are separated."""
    counts = {
        "negative_binomial": 20_000,
        "binomial": 20_000,
        "student_t": 2000,
        "zero_inflated_poisson": 2000,
    }
    for family, count in counts.items():
        count = scaled(count, scale)
        yield Case(f"{count:,} {family} fits of 12 rows", *shared(12, 2, count, family))


def degenerate(scale: float) -> Iterator[Case]:
    """Aliasing and separation, in one fit and in ragged groups."""

    def aliased(seed: int, n: int) -> data.Model:
        text, table = data.table(seed, "poisson", n, 5)
        return text, table.assign(x4=table.x1 - table.x2, x3=table.x3.mask(table.index % 20 == 0))

    def separated(seed: int, n: int) -> data.Model:
        text, table = data.table(seed, "binomial", n, 5)
        level = table.index % 50 == 0
        return text, table.assign(x4=level, y=table.y.mask(level, 0))

    def ragged(seed: int, family: str) -> data.Model:
        """Some groups have fewer rows than columns, and many lack the rare level."""
        text, table = data.groups(seed, family, scaled(2000, scale, least=100), least=1)
        table.loc[table.g % 50 == 0, "x3"] = 1.0
        return text, table.assign(x4=table.x4 > 2).sample(frac=1, random_state=seed)

    for n in 500, scaled(500_000, scale, least=1000):
        yield Case(f"aliased and missing, n={n:,}", partial(aliased, n=n), ours.formula)
        yield Case(f"separated, n={n:,}", partial(separated, n=n), partial(ours.formula, family="binomial"))
    for family in "gaussian", "binomial", "negative_binomial":
        prepare = partial(ours.formula, family=family, by="g")
        yield Case(f"ragged, aliased {family} groups", partial(ragged, family=family), prepare)


def _poisson(n: int, p: int, batch: int | None, scale: float) -> Draw:
    shape = (n, p, scaled(batch, scale)) if batch else (scaled(n, scale, least=10 * p), p)
    return lambda seed: data.regression(seed, "poisson", *shape)


CONVERSIONS = {
    "float32": lambda X, y: (X.astype(np.float32), y.astype(np.float32)),
    "int64 y": lambda X, y: (X, y.astype(np.int64)),
    "int8 X, int16 y": lambda X, y: (X.round().astype(np.int8), y.astype(np.int16)),
    "column-major": lambda X, y: (np.asfortranarray(X), np.asfortranarray(y)),
    "strided": lambda X, y: (X.repeat(2, -1)[..., ::2], y.repeat(2, -1)[..., ::2]),
    "JAX float32": lambda X, y: jax.block_until_ready(jax.device_put((X, y))),
}


def kinds(n: int, p: int, batch: int | None, scale: float) -> Iterator[Case]:
    draw = _poisson(n, p, batch, scale)
    yield Case("float64", draw, ours.arrays)
    for label, convert in CONVERSIONS.items():
        yield Case(label, lambda seed, convert=convert: convert(*draw(seed)), ours.arrays, (KINDS, "float64"))


def uses(n: int, p: int, batch: int | None, scale: float) -> Iterator[Case]:
    def then(use: Callable[[Any, np.ndarray], Any]) -> Prepare:
        return ours.unprepared(lambda X, y: Answer(use(jaxlm.fit_arrays(X, y, family="poisson"), X)))

    cases = {
        "summary": then(lambda fit, _: str(fit.summary())),
        "tidy": then(lambda fit, _: fit.tidy()),
        "glance": then(lambda fit, _: fit.glance()),
        "predict": then(lambda fit, X: fit.predict(X)),
        "leverage": then(lambda fit, _: fit.leverage()),
        "HC3": partial(ours.arrays, cov="HC3"),
        "HAC": partial(ours.arrays, cov="HAC", lags=4),
        "cluster": lambda X, y: ours.arrays(X, y, cluster=np.arange(len(X)) // 5),
    }
    draw = _poisson(n, p, batch, scale)
    yield Case("fit alone", draw, ours.arrays)
    for label, prepare in cases.items():
        yield Case(label, draw, prepare, (USES, "fit alone"))


FAMILIES = (
    "gaussian poisson quasipoisson binomial quasibinomial gamma inverse_gaussian tweedie "
    "negative_binomial student_t beta zero_inflated_poisson logistic"
)
BATCHED = shared, stacked, groups, screen, mle, solve, closed_form

SECTIONS: dict[str, dict[str, Series]] = {
    "dirty": {series.__name__: series for series in (missing, boundaries, degenerate)},
    "families": {name: partial(sizes, partial(shared, family=name), ENDS) for name in FAMILIES.split()},
    "entries": {
        **{job.__name__: partial(sizes, job, LENGTHS + ROWS + COLUMNS) for job in BATCHED},
        "curves": partial(sizes, curves, LENGTHS + ROWS),
        **{job.__name__: partial(sizes, job, SINGLE) for job in (single, formula)},
    },
    "inputs": {
        "batch-inputs": partial(kinds, 200, 8, 8192),
        "tall-inputs": partial(kinds, 250_000, 20, None),
    },
    "results": {
        "batch-results": partial(uses, 100, 8, 20_000),
        "tall-results": partial(uses, 250_000, 20, None),
    },
}
SERIES = {name: series for section in SECTIONS.values() for name, series in section.items()}
