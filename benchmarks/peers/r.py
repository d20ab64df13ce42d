"""Bioconductor's batch fitters, in an R process that stays up so that its start is not timed."""

import shutil
import subprocess

import numpy as np

from ..workload import Answer, Call

# Each gives a matrix with a row per response: the estimates, then the errors if it has them.
FITS = {
    "edgeR": "glmFit(Y, X, dispersion = 0, offset = 0, prior.count = 0)$coefficients",
    "limma": "with(unclass(lmFit(Y, X)), cbind(coefficients, stdev.unscaled * sigma))",
    "glmGamPoi": """glm_gp(Y, X, size_factors = FALSE, overdispersion_shrinkage = FALSE,
                           do_cox_reid_adjustment = FALSE)$Beta""",
}

SERVER = """
suppressMessages(library({package}))
input <- file("stdin", "rb"); output <- file("/dev/stdout", "wb", raw = TRUE)
send <- function(x) {{ writeBin(as.double(c(length(x), x)), output); flush(output) }}
X <- matrix(readBin(input, "double", {n} * {p}), {n}, byrow = TRUE)
Y <- matrix(readBin(input, "double", {batch} * {n}), {batch}, byrow = TRUE)
send(0)
while (length(readBin(input, "raw"))) send({fit})
"""


def versions() -> dict[str, str]:
    if not shutil.which("Rscript"):
        return {}
    script = """cat("R", format(getRversion()), "")
        for (p in commandArgs(TRUE))
            if (nzchar(system.file(package = p))) cat(p, format(packageVersion(p)), "")"""
    words = subprocess.check_output(["Rscript", "-e", script, *FITS], text=True).split()
    return dict(zip(words[::2], words[1::2], strict=True))


def batch(package: str, X: np.ndarray, Y: np.ndarray) -> Call:
    if package not in versions():
        raise ModuleNotFoundError(name=f"R's {package}")
    n, p = X.shape
    script = SERVER.format(package=package, fit=FITS[package], n=n, p=p, batch=len(Y))
    # R ends when its input closes, which is when this process does at the latest.
    server = subprocess.Popen(["Rscript", "-e", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def exchange(message: bytes) -> np.ndarray:
        server.stdin.write(message)
        server.stdin.flush()
        (length,) = np.frombuffer(server.stdout.read(8))
        return np.frombuffer(server.stdout.read(8 * int(length)))

    exchange(X.tobytes() + Y.tobytes())
    return lambda: Answer(*exchange(b"\n").reshape(-1, p, len(Y)).transpose(0, 2, 1))
