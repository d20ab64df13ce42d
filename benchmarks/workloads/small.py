"""Small fits, where overhead, imports and compilation are all the cost. The scale is not used."""

import compileall
import json
import subprocess
import sys
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

import jaxlm

from .. import data
from ..peers import statsmodels
from ..workload import Answer, Call, Peer, Workload, answer
from .batches import fit

# Factors come first and interactions last, so that both libraries order the columns alike.
FORMULAS = [
    "y ~ g + x1 + x2 + x3 + x4",
    "y ~ x1",
    "y ~ x1 + x2",
    "y ~ g",
    "y ~ g + x3",
    "y ~ x1 * x2",
    "y ~ x1 + I(x1**2) + x2 + x3",
    "y ~ g * x1",
    "y ~ x1 + x2 + x3 + x1:x2 + x2:x3",
    "y ~ g + x1 + x2 + x3 + x4 + x1:x2 + x3:x4",
]

SCRIPT = """
import json, numpy as np, pandas as pd, {module}
rng = np.random.default_rng(0)
table = pd.DataFrame(rng.standard_normal((500, 4)), columns=["x1", "x2", "x3", "x4"])
table = table.assign(g=rng.choice(["u", "v", "w"], 500), y=rng.poisson(2, 500))
formula = "y ~ g + x1 + x2 + x3 + x4"
fit = {fit}
print(fit.summary())
print(json.dumps([list(fit.{coef}), list(fit.{se})]))
"""


def _table(n: int) -> pd.DataFrame:
    return data.table("poisson", n, 5)[1].assign(g=np.random.default_rng(1).choice(list("uvw"), n))


def _fit_each(problems: Sequence[tuple[str, pd.DataFrame]]) -> Answer:
    answers = [answer(jaxlm.fit(*problem, family="poisson")) for problem in problems]
    return Answer(*map(np.concatenate, zip(*answers, strict=True)))


def formula(scale: float) -> Workload:
    problems = [(FORMULAS[0], _table(500))]
    peers = statsmodels.poisson_peers(statsmodels.formulas, problems, target=1.5)
    return Workload("500 rows, 7 columns, Poisson", partial(_fit_each, problems), peers)


def arrays(scale: float) -> Workload:
    X, y = data.regression("poisson", 500, 7)
    peers = statsmodels.poisson_peers(statsmodels.single, X, y, target=2)
    return Workload("500 rows, 7 columns, Poisson", fit(X, y, "poisson"), peers)


def ten_formulas(scale: float) -> Workload:
    lengths = 500, 60, 1000, 150, 320, 2000, 750, 90, 1400, 240
    first, *others = zip(FORMULAS, map(_table, lengths), strict=True)
    _fit_each([first])
    return Workload(
        "nine new formulas after a first, 60 to 2,000 rows",
        partial(_fit_each, others),
        statsmodels.poisson_peers(statsmodels.formulas, others),
        first_call_limit=2.0,
    )


def _new_process(module: str, **code: str) -> Call:
    __import__(module)  # so that a missing peer is skipped
    command = [sys.executable, "-c", SCRIPT.format(module=module, **code)]
    return lambda: Answer(*json.loads(subprocess.check_output(command).splitlines()[-1]))


def cold(scale: float) -> Workload:
    compileall.compile_dir(jaxlm.__path__[0], quiet=1)  # as installing it would, and did for the peer
    ours = _new_process("jaxlm", fit="jaxlm.fit(formula, table, family='poisson')", coef="coef", se="se")
    code = "statsmodels.formula.api.poisson(formula, table).fit(disp=0)"
    theirs = partial(_new_process, "statsmodels.formula.api", fit=code, coef="params", se="bse")
    peers = [Peer("statsmodels", theirs, target=1 / 2)]
    return Workload("new process: import, one small fit, print", ours, peers, memory=None)
