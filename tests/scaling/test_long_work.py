import io
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlm
from jaxlm.runtime import progress
from jaxlm.runtime.chunks import Tiles

X = np.c_[np.ones(512), np.linspace(-1, 1, 512)]


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    path = tmp_path_factory.mktemp("mapped") / "y.npy"
    np.save(path, np.random.default_rng(0).random((2**16, 512), np.float32))
    return np.load(path, mmap_mode="r")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("gap", [False, True])
def test_mapped_responses_are_never_copied_whole(gap, mapped):
    design = np.where((np.arange(512) == 3)[:, None] & gap, np.nan, X)
    jaxlm.fit_arrays(design, mapped[:4096])  # compiling takes memory too
    tracemalloc.start()
    fit = jaxlm.fit_arrays(design, mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes * 0.75
    rows = ~np.isnan(design[:, 0])
    assert_allclose(fit.coef[-1], np.linalg.lstsq(X[rows], mapped[-1, rows].astype(float))[0], rtol=1e-9)


@pytest.mark.parametrize(
    ("stream", "delay", "wanted", "shown"),
    [
        (Terminal, 0, None, True),
        (Terminal, 1e3, None, False),
        (Terminal, 0, False, False),
        (io.StringIO, 0, None, False),
        (io.StringIO, 1e3, True, True),
    ],
)
def test_when_a_bar_appears(stream, delay, wanted, shown, mapped, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "_DELAY", delay)
    jaxlm.fit_arrays(X, mapped[:4096], progress=wanted)
    assert ("jaxlm" in sys.stderr.getvalue()) == shown


def test_an_interrupt_leaves_the_rest_undone(mapped, monkeypatch, cpu_sizes):
    cpu_sizes(chunk=2**19)
    cut, chunks = Tiles.cut, []

    def interrupted(self, objective):
        chunks.append(len(self.problems))
        if len(chunks) == 2:
            raise KeyboardInterrupt
        return cut(self, objective)

    monkeypatch.setattr(Tiles, "cut", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jaxlm.fit_arrays(X, mapped)
    assert sum(chunks) < len(mapped) / 2
