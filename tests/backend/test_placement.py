"""Sharding needs its devices before JAX starts, so each test runs this file as a script."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from oracles import scoring_step, simulate

import jaxglm

jax.config.update("jax_disable_most_optimizations", True)

pytestmark = pytest.mark.slow


def launch(devices, *arguments):
    environment = {
        "JAX_NUM_CPU_DEVICES": str(devices),
        "JAX_PLATFORMS": "cpu",
        "PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[1:3])),
    }
    return subprocess.Popen([sys.executable, __file__, *arguments], env=os.environ | environment)


def assert_optimum(X, y, params):
    step, se = scoring_step(X, y, params, lambda mean: mean, "log")
    assert np.abs(step / se).max() < 0.01


def rows_and_models(kind):
    mesh = jax.make_mesh((4,), ("data",), axis_types=(AxisType[kind],))
    sharding, (X, y) = NamedSharding(mesh, PartitionSpec("data")), simulate("Poisson", n=400_000, p=50)
    if kind == "Auto":
        arguments = *jax.device_put((X, y), sharding), jaxglm.Poisson()
        program = jax.jit(jaxglm.fit).lower(*arguments).compile()
        crossing = re.findall(r"= (.*?) (?:all-gather|all-reduce|all-to-all|collective-permute)", program.as_text())
        sizes = [
            np.prod([int(k) for k in shape.split(",")]) for shape in re.findall(r"\[([\d,]+)\]", " ".join(crossing))
        ]
        assert 51**2 <= max(sizes) <= 4 * 51**2, "more than sums crosses between the devices"
        assert program.memory_analysis().temp_size_in_bytes < 4 * X.size / 4 / 2
        assert_optimum(X, y, program(*arguments).params)
    else:
        Y = y.reshape(-1, 100)
        batch = jaxglm.fit_many(X[:100, :2], jax.device_put(Y, sharding), jaxglm.Poisson())
        assert batch.params.sharding.shard_shape(batch.params.shape) == (len(Y) // 4, 3)
        assert_optimum(X[:100, :2], Y[-1], np.asarray(batch.params)[-1])


def half_of_the_rows(process, port):
    jax.distributed.initialize(f"127.0.0.1:{port}", 2, int(process), coordinator_bind_address=f"127.0.0.1:{port}")
    sharding = NamedSharding(jax.make_mesh((2,), ("data",)), PartitionSpec("data"))
    X, y = simulate("Poisson", n=20_000)
    own = [jax.make_array_from_process_local_data(sharding, np.split(array, 2)[int(process)]) for array in (X, y)]
    result = jaxglm.fit(*own, jaxglm.Poisson())
    assert_optimum(X, y, result.params)
    assert_allclose(result.n_obs, 20_000)


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_rows_or_models_spread_over_four_devices(kind):
    assert launch(4, "rows_and_models", kind).wait(300) == 0


def test_two_processes_each_hold_half_of_the_rows():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    processes = [launch(1, "half_of_the_rows", str(i), str(port)) for i in range(2)]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
