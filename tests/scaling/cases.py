"""Checks that need devices or processes of their own. `test_meshes.py` runs this as a script."""

import os
import sys
import warnings

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import jaxlm
from jaxlm.runtime import compiler

rng = np.random.default_rng(0)
X = np.c_[np.ones(4000), rng.normal(size=(4000, 2))]
y = rng.poisson(np.exp(X @ [0.5, 0.3, -0.2])).astype(float)
y[::97] = np.nan
Y = rng.poisson(3, (40, 50)).astype(float)
firms = np.arange(4000) // 30
POISSON = {"family": "poisson"}


def same(found, expected, members=("coef", "se", "nobs", "loglik", "null_deviance")):
    assert np.array_equal(found.status, expected.status)
    for name in members:
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-10, atol=1e-13, err_msg=name)


def sharded(array, mesh):
    """A global array, to which each process gives only its own part."""
    part = np.split(array, jax.process_count())[jax.process_index()]
    with jax.enable_x64(True):
        return jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec("data")), part)


def check_shards(mesh):
    pair, gaps = np.c_[X[:50], np.arange(50) < 2], Y.copy()
    gaps[-1, 0] = np.nan  # which gives a leverage of 1 in the last shard alone
    robust = jaxlm.fit_arrays(pair, sharded(gaps, mesh), mesh=mesh, cov="HC3")
    same(robust, jaxlm.fit_arrays(pair, gaps, cov="HC3"))
    assert np.argwhere(np.isnan(robust.se)).tolist() == [[39, 3]]
    same(
        jaxlm.fit_arrays(X[:50], sharded(Y, mesh), mesh=mesh, **POISSON),
        jaxlm.fit_arrays(X[:50], Y, **POISSON),
    )
    same(
        jaxlm.fit_arrays(sharded(X, mesh), sharded(y, mesh), cluster=sharded(firms, mesh), **POISSON),
        jaxlm.fit_arrays(X, y, cluster=firms, **POISSON),
    )
    with pytest.raises(ValueError, match="y is -1"):  # on every process, though only the last holds it
        jaxlm.fit_arrays(sharded(X, mesh), sharded(np.r_[y[:-1], -1], mesh), **POISSON)


def devices():
    jax.config.update("jax_num_cpu_devices", 4)
    mesh, used, run = Mesh(jax.devices(), ("data",)), set(), compiler.run

    def noted(call, data, *arguments):
        used.update(*(leaf.devices() for leaf in jax.tree.leaves(data) if isinstance(leaf, jax.Array)))
        return run(call, data, *arguments)

    compiler.run = noted
    for design, response in (X[:50], Y[:39]), (X[:3999], y[:3999]):  # sizes that do not divide
        used.clear()
        found = jaxlm.fit_arrays(design, response, mesh=mesh, **POISSON)
        assert used == set(jax.devices())
        same(found, jaxlm.fit_arrays(design, response, **POISSON), ("coef", "se"))
    check_shards(mesh)


def processes(port, index):

    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, int(index), coordinator_bind_address=address, heartbeat_timeout_seconds=10
    )
    mesh = Mesh(jax.devices(), ("data",))
    check_shards(mesh)
    arrays = sharded(X, mesh), sharded(y, mesh)
    print("matched", flush=True)
    if index == "1":
        os._exit(0)
    try:
        jaxlm.fit_arrays(*arrays, **POISSON)
    except Exception:
        os._exit(3)  # an orderly exit would wait for the other process


if __name__ == "__main__":
    warnings.simplefilter("error", jaxlm.FitWarning)
    {"devices": devices, "processes": processes}[sys.argv[1]](*sys.argv[2:])
