import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest

import jaxlm


@contextmanager
def started(*arguments):
    command = [sys.executable, Path(__file__).with_name("cases.py"), *map(str, arguments)]
    # JAX would send even loopback traffic to a proxy.
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env["JAX_PLATFORMS"] = "cpu"
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as child:
        try:
            yield child
        finally:
            child.kill()


@pytest.mark.parametrize("kind", ["cpus", "accelerators"])
def test_four_devices_match_one(kind):
    with started("devices", kind) as child:
        output = child.communicate(timeout=300)[0]
    assert child.returncode == 0, output


def test_two_processes_match_one_and_neither_outlives_the_other():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with ExitStack() as stack:
        left, ended = (stack.enter_context(started("processes", port, index)) for index in range(2))
        output = ended.communicate(timeout=300)[0]
        assert "matched" in output, output
        output = left.communicate(timeout=60)[0]
    assert "matched" in output, output
    assert left.returncode != 0


def test_a_mesh_must_be_one():
    with pytest.raises(ValueError, match="mesh must be"):
        jaxlm.fit_arrays(np.ones((3, 1)), np.ones(3), mesh=4)
