"""Small fits, where overhead, imports and compilation are all the cost. The scale is not used."""

from functools import partial

from .. import data, ours
from ..peers import statsmodels
from ..workload import Draw, Peer, Prepare, Workload

# Each has its number of rows. Factors come first and interactions last, so that both libraries order the
# columns alike.
FORMULAS = {
    "y ~ g + x1 + x2 + x3 + x4": 500,
    "y ~ x1": 60,
    "y ~ x1 + x2": 1000,
    "y ~ g": 150,
    "y ~ g + x3": 320,
    "y ~ x1 * x2": 2000,
    "y ~ x1 + I(x1**2) + x2 + x3": 750,
    "y ~ g * x1": 90,
    "y ~ x1 + x2 + x3 + x1:x2 + x2:x3": 1400,
    "y ~ g + x1 + x2 + x3 + x4 + x1:x2 + x3:x4": 240,
}


def _models(count: int) -> Draw:
    chosen = list(FORMULAS.items())[:count]
    return lambda seed: tuple((formula, data.small_table(seed, n)) for formula, n in chosen)


def _peers(prepare: Prepare, warm: float) -> list[Peer]:
    glm = partial(prepare, model="GLM")
    return [
        Peer("statsmodels GLM", glm, warm=warm, tolerance=statsmodels.GLM_TOLERANCE),
        Peer("statsmodels Poisson", prepare),
        beside_cold(first=1),
    ]


def formula(scale: float) -> Workload:
    return Workload(
        "500 rows, 7 columns, Poisson", _models(1), ours.formulas, _peers(statsmodels.formulas, 3)
    )


def arrays(scale: float) -> Workload:
    draw = partial(data.regression, family="poisson", n=500, p=7)
    return Workload("500 rows, 7 columns, Poisson", draw, ours.arrays, _peers(statsmodels.single, 0.5))


def ten_formulas(scale: float) -> Workload:
    peers = [Peer("statsmodels Poisson", statsmodels.formulas)]
    return Workload("ten Poisson formulas, 60 to 2,000 rows", _models(10), ours.formulas, peers)


def cold(scale: float) -> Workload:
    theirs = partial(statsmodels.formulas, summary=True)
    return Workload(
        "a script: imports, one small fit and its summary",
        _models(1),
        partial(ours.formulas, summary=True),
        [Peer("statsmodels Poisson", theirs, first=1 / 1.25, imports=True, repeats=0)],
        imports=True,
        repeats=0,
    )


def beside_cold(first: float) -> Peer:
    """Return jaxlm's own `cold` script, as a baseline for another workload's first call."""
    script = cold(1)
    draw = script.draw
    facts = {"tolerance": None, "own": True, "imports": True, "repeats": 0}
    return Peer("jaxlm's cold", script.prepare, first, take=lambda *_: draw(0), **facts)
