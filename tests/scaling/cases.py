"""Checks that need devices or processes of their own. `test_meshes.py` runs this as a script."""

import os
import re
import sys
import tempfile
import warnings
from contextlib import contextmanager
from functools import partial

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import jaxlm
from jaxlm.numerics import platforms
from jaxlm.runtime import compiler, sizes

rng = np.random.default_rng(0)
X = np.c_[np.ones(4000), rng.normal(size=(4000, 2))]
y = rng.poisson(np.exp(X @ [0.5, 0.3, -0.2])).astype(float)
y[::97] = np.nan
Y = rng.poisson(3, (40, 50)).astype(float)
firms = np.arange(4000) // 30
POISSON = {"family": "poisson"}
MEMBERS = ("coef", "se", "nobs", "loglik", "null_deviance")


def fit(*arrays, **options):
    return jaxlm.fit_arrays(*arrays, **POISSON, **options)


def same(found, expected, members=MEMBERS, rtol=1e-10):
    assert np.array_equal(found.status, expected.status)
    for name in members:
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=rtol, atol=1e-13, err_msg=name)


def sharded(array, mesh):
    """A global array, to which each process gives only its own part."""
    part = np.split(array, jax.process_count())[jax.process_index()]
    with jax.enable_x64(True):
        return jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec("data")), part)


def check_batches(mesh):
    pair, gaps = np.c_[X[:50], np.arange(50) < 2], Y.copy()
    gaps[-1, 0] = np.nan  # which gives a leverage of 1 in the last shard alone
    robust = jaxlm.fit_arrays(pair, sharded(gaps, mesh), mesh=mesh, cov="HC3")
    same(robust, jaxlm.fit_arrays(pair, gaps, cov="HC3"))
    assert np.argwhere(np.isnan(robust.se)).tolist() == [[39, 3]]

    gaps[25, :2] = 0  # which separates it
    found, expected = (fit(pair, responses) for responses in (sharded(gaps, mesh), gaps))
    assert found.status[25] == "no_finite_mle"
    same(found, expected, (*MEMBERS, "cov", "fitted"))
    same(found[[31, 2, 30]], expected[[31, 2, 30]], ("coef", "fitted"))
    assert_allclose(found.leverage(), expected.leverage(), rtol=1e-8, atol=1e-13)
    assert_allclose(found[33].residuals(), expected[33].residuals(), rtol=1e-8)
    assert_allclose(*(one[:3].confint(method="profile") for one in (found, expected)), rtol=1e-7)

    with pytest.MonkeyPatch.context() as patch:  # one problem's blocks must not each fetch it, on threads
        patch.setattr(sizes, "CPU", sizes.CPU._replace(block=2**8))
        long = np.stack([y, y[::-1], y + 1, y + 2])[:, :600]
        same(fit(X[:600], sharded(long, mesh))[2], fit(X[:600], long[2]), ("fitted",))

    samples = sharded(Y.astype(np.float32), mesh)
    means = jaxlm.mle(lambda mean, y: -((y - mean) ** 2), 0.0, samples, in_axes=0)
    assert_allclose(means.coef[:, 0], Y.mean(axis=1))
    assert len(means._solution.data.batch.chunks()[0].placement.devices) == mesh.size

    held = np.linspace(-1, 1, 40)
    same(
        *(fit(X[:50], form(Y), fixed={"x1": form(held)}) for form in (partial(sharded, mesh=mesh), np.array))
    )

    stacked = X.reshape(8, 1, 500, 3), np.stack([y, y[::-1]]).reshape(8, 2, 500)
    same(fit(*(sharded(array, mesh) for array in stacked)), fit(*stacked))
    return found


def check_rows(mesh):
    rows = sharded(X, mesh), sharded(y, mesh)
    found, expected = fit(*rows, cluster=sharded(firms, mesh)), fit(X, y, cluster=firms)
    same(found, expected, (*MEMBERS, "fitted"))
    same(fit(*rows, cov="HAC", lags=3), fit(X, y, cov="HAC", lags=3), ("se",))
    same(*(one.bootstrap(4, seed=1) for one in (found, expected)), ("coef",))
    assert_allclose(
        *(fit(*given).confint(names="x1", method="profile") for given in (rows, (X, y))), rtol=1e-7
    )

    rare = np.isin(np.arange(4000), [1501, 3999])  # which no sample holds
    hard = np.c_[X, 2020 + np.arange(4000) % 5, X[:, 1] - X[:, 2], rare], np.where(rare, 0, y)
    separated = fit(*(sharded(array, mesh) for array in hard))
    assert np.isnan(separated.coef[4]) and separated.coef[5] == -np.inf
    same(separated, fit(*hard), (*MEMBERS, "fitted"), rtol=1e-8)

    with pytest.raises(ValueError, match="y is -1 in row 3999,"):  # on every process, though one holds it
        fit(rows[0], sharded(np.r_[y[:-1], -1], mesh))
    with pytest.raises(ValueError, match="sharded in different ways"):
        fit(sharded(X[:40], mesh), sharded(Y[:, :40], mesh))
    return found


@contextmanager
def noted_programs():
    """Yield a list of the programs that are compiled meanwhile, as text."""
    texts, compile_ = [], compiler._compile

    def noted(*arguments):
        texts.append((program := compile_(*arguments)).as_text())
        return program

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "_compile", noted)
        compiler._program.cache_clear()
        yield texts


def exchanges(texts):
    """Return the kinds of collective in programs that all span the 4 devices."""
    assert texts and all("num_partitions=4" in text for text in texts)
    return set(re.findall(r" (all-\w+(?:-all)?|collective-\w+|reduce-scatter)[-(]", "".join(texts)))


def devices(kind):
    jax.config.update("jax_num_cpu_devices", 4)
    mesh = jax.make_mesh((4,), ("data",))
    if kind == "accelerators":
        platforms.is_accelerator = lambda platform: True
        sizes.of_accelerator = lambda devices, in_place: sizes.CPU._replace(block=2**12, chunk=2**12)
    many = np.tile(Y, (10, 1))
    for given, options, expected in [
        ((X[:50], many[:399]), {"mesh": mesh}, set()),  # sizes that do not divide
        ((X[:50], sharded(many, mesh)), {}, set()),
        ((X[:3999], y[:3999]), {"mesh": mesh}, {"all-reduce"}),
        ((sharded(X, mesh), sharded(y, mesh)), {}, {"all-reduce"}),
    ]:
        with noted_programs() as texts:
            found = fit(*given, **options)
        assert exchanges(texts) == expected
        same(found, fit(*map(np.asarray, given)), ("coef", "se", "fitted"))
    if kind == "cpus":
        check_batches(mesh), check_rows(mesh)
        line = {"f": lambda x, a, b: a + b * x, "x": X[:50, 1], "start": {"a": 3, "b": 0}, **POISSON}
        for responses in Y, Y[0, :48]:
            line["x"] = line["x"][: responses.shape[-1]]
            same(*(jaxlm.fit_curve(y=given, **line) for given in (sharded(responses, mesh), responses)))
        table = {"y": y, "x": X[:, 1], "g": firms % 7}
        same(*(jaxlm.fit("y ~ x", table, by="g", mesh=one, **POISSON) for one in (mesh, None)))
        with jax.set_mesh(square := jax.make_mesh((2, 2), ("data", "copies"))):
            same(fit(sharded(X, square), sharded(y, square)), fit(X, y))
            same(fit(X[:50], sharded(Y, square)), fit(X[:50], Y))


def processes(port, index):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, int(index), coordinator_bind_address=address, heartbeat_timeout_seconds=10
    )
    mesh = Mesh(jax.devices(), ("data",))
    fits = check_batches(mesh), check_rows(mesh)
    if index == "0":  # these need no other process
        with tempfile.TemporaryDirectory() as folder:
            for one in *fits, fits[0][30]:
                str(one), one.tidy(), one.glance(), one.save(f"{folder}/fit.jaxlm")
                one.predict(np.ones((2, len(one.names))))
    arrays = sharded(X, mesh), sharded(y, mesh)
    print("matched", flush=True)
    if index == "1":
        os._exit(0)
    try:
        jaxlm.fit_arrays(*arrays, **POISSON)
    except Exception:
        os._exit(3)  # an orderly exit would wait for the other process


if __name__ == "__main__":
    warnings.simplefilter("ignore", jaxlm.FitWarning)
    {"devices": devices, "processes": processes}[sys.argv[1]](*sys.argv[2:])
