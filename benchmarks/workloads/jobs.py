"""Whole jobs as users run them: fits, their tables and a prediction."""

from functools import partial
from typing import Any

import numpy as np

from .. import data, ours, real_data
from ..peers import optimizers, r, statsmodels
from ..workload import Answer, Peer, Workload
from .small import beside_cold

ANALYSIS = {
    "responses": {"gaussian": "log_cost", "binomial": "spent", "poisson": "visits"},
    "terms": ["age + female", "site + age + female + diseases + logc + linc"],
    "profiled": "logc",
}


def _part(scale: float) -> str:
    return f", {scale:.0%} of them" * (scale < 1)


def flights(scale: float) -> Workload:
    def busy(answer: Answer, table: Any) -> Answer:
        """Keep the busier half of the destinations, since the programs differ on the smallest ones."""
        counts = table.groupby("dest").size()
        kept = counts >= counts.median()
        return Answer(answer.coef[kept], answer.se[kept], answer.more[kept[table.dest]])

    return Workload(
        f"logistic fits for 104 destinations, 327,346 flights{_part(scale)}",
        partial(real_data.flights, scale=scale),
        ours.flights,
        [
            Peer("statsmodels loop", statsmodels.flights, first=1, tolerance=statsmodels.GLM_TOLERANCE),
            # It stops on the deviance, and takes its errors from the step before the last.
            Peer("R's glm loop", r.flights, first=1, tolerance=1e-3),
        ],
        checked=busy,
    )


def pasilla(scale: float) -> Workload:
    def abundant(answer: Answer, samples: Any, counts: Any) -> Answer:
        """Keep the genes with 100 reads in every sample, where the dispersion hardly moves the estimates."""
        kept = counts.min() >= 100
        return Answer(answer.coef[kept], None, np.log(answer.more[kept]))

    # edgeR takes each gene's dispersion from a trend over all genes, where jaxlm maximizes its likelihood.
    peer = Peer("edgeR", r.genes, first=1.5, tolerance=0.1, setting="estimateDisp and glmQLFit")
    return Workload(
        f"negative binomial fits of 7 samples, 7,919 genes{_part(scale)}",
        partial(real_data.pasilla, scale=scale),
        ours.genes,
        [peer],
        checked=abundant,
    )


def analysis(scale: float) -> Workload:
    return Workload(
        "a script: six models of three families on 20,190 rows, with anova and profile limits",
        real_data.health,
        partial(ours.analysis, **ANALYSIS),
        [Peer("statsmodels", partial(statsmodels.analysis, **ANALYSIS), first=1 / 1.5, imports=True)],
        imports=True,
    )


def mle(scale: float) -> Workload:
    return Workload(
        "a script: a likelihood of 4 parameters with profile limits, on 2,000 rows and on 3,000",
        data.events,
        ours.peaks,
        [
            # Migrad stops within about 0.02 standard errors, and Hesse takes finite differences.
            Peer("iminuit", optimizers.peaks, tolerance=1e-2, imports=True),
            beside_cold(first=1 / 1.25),
        ],
        limits={"warm_programs": 2},  # one for each new length
        imports=True,
    )
