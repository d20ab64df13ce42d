"""R's fitters, in an R process that stays up so that neither its start nor the inputs' transfer is timed."""

import shutil
import subprocess
from functools import cache
from typing import Any

import numpy as np

from ..workload import Answer, Call, Missing

# Each gives the parts of an answer, with a row for each response.
BATCHES = {
    "edgeR": "list(glmFit(Y, X, dispersion = 0, offset = 0, prior.count = 0)$coefficients)",
    "limma": "with(unclass(lmFit(Y, X)), list(coefficients, stdev.unscaled * sigma))",
    "glmGamPoi": """list(glm_gp(Y, X, size_factors = FALSE, overdispersion_shrinkage = FALSE,
                                do_cox_reid_adjustment = FALSE)$Beta)""",
}

GENES = """
counts <- estimateDisp(DGEList(Y, lib.size = exp(drop(offset))), X)
fit <- glmQLFit(counts, X, prior.count = 0)
list(fit$coefficients, NULL, fit$fitted.values)
"""

FLIGHTS = """
fits <- lapply(split(flights, flights$dest), function(rows) {
    model <- if (length(unique(rows$origin)) > 1) late ~ hour + origin else late ~ hour
    fit <- suppressWarnings(glm(model, binomial, rows))
    terms <- coef(summary(fit))
    list(slope = terms[match("hour", rownames(terms)), 1:2], chance = unname(predict(fit, type = "response")))
})
slopes <- sapply(fits, `[[`, "slope")
list(slopes[1, ], slopes[2, ], unsplit(lapply(fits, `[[`, "chance"), flights$dest))
"""

# A matrix travels as its two lengths and then its entries. R ends when its input closes.
SERVER = """
suppressMessages(library({package}))
input <- file("stdin", "rb"); output <- file("/dev/stdout", "wb", raw = TRUE)
send <- function(x) {{ writeBin(as.double(c(NROW(x), NCOL(x), x)), output); flush(output) }}
repeat {{
    for (name in commandArgs(TRUE)) {{
        if (!length(shape <- readBin(input, "double", 2))) quit()
        assign(name, matrix(readBin(input, "double", prod(shape)), shape[1]))
    }}
    {setup}
    send(NULL)
    readBin(input, "raw")
    parts <- {{ {fit} }}
    for (k in 1:3) send(if (k <= length(parts)) parts[[k]])
}}
"""


@cache
def versions() -> dict[str, str]:
    if not shutil.which("Rscript"):
        return {}
    script = """cat("R", format(getRversion()), "")
        for (p in commandArgs(TRUE))
            if (nzchar(system.file(package = p))) cat(p, format(packageVersion(p)), "")"""
    words = subprocess.check_output(["Rscript", "-e", script, *BATCHES], text=True).split()
    return dict(zip(words[::2], words[1::2], strict=True))


def batch(package: str, X: np.ndarray, Y: np.ndarray) -> Call:
    return _prepare(package, BATCHES[package], X=X, Y=Y)


def genes(samples: Any, counts: Any) -> Call:
    X = np.column_stack([np.ones(len(samples)), samples.library == "single", samples.treated])
    return _prepare("edgeR", GENES, X=X, Y=counts.T, offset=samples[["log_size"]])


def flights(table: Any) -> Call:
    codes = table.assign(**{name: table[name].factorize(sort=True)[0] for name in ("dest", "origin")})
    setup = """flights <- data.frame(late = A[, 1], hour = A[, 2],
                                     origin = factor(A[, 3]), dest = factor(A[, 4]))"""
    return _prepare("stats", FLIGHTS, setup, A=codes[["late", "hour", "origin", "dest"]])


@cache
def _server(package: str, fit: str, setup: str, names: tuple[str, ...]) -> subprocess.Popen:
    if not versions() or package not in {"stats", *versions()}:
        raise Missing(f"R's {package} is not installed")
    command = ["Rscript", "-e", SERVER.format(package=package, fit=fit, setup=setup), *names]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _prepare(package: str, fit: str, setup: str = "", **matrices: Any) -> Call:
    server = _server(package, fit, setup, tuple(matrices))

    def send(message: bytes) -> None:
        server.stdin.write(message)
        server.stdin.flush()

    def receive() -> np.ndarray | None:
        rows, columns = np.frombuffer(server.stdout.read(16)).astype(int)
        values = np.frombuffer(server.stdout.read(8 * rows * columns))
        return None if not rows else values if columns == 1 else values.reshape(columns, rows).T

    def call() -> Answer:
        send(b"\n")
        return Answer(receive(), receive(), receive())

    for matrix in matrices.values():
        send(np.r_[matrix.shape, np.asarray(matrix, float).ravel("F")].tobytes())
    receive()
    return call
