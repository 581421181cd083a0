"""Runs each contender of each workload in its own process, and compares the times."""

import json
import multiprocessing
import pickle
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

from benchmarks.contenders import CONTENDERS, installed
from benchmarks.report import table


def in_process(function, *args):
    """Call a function elsewhere. This process must stay small, since its children's peak memory starts from its own."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args)


def check_closed_forms(quick):
    from benchmarks import closed_forms

    return closed_forms.run(quick)


def save_data(workload, path):
    """Returns the size of the data in bytes, and the number of models."""
    data = {
        name: x.astype(workload.dtype, copy=False) if isinstance(x, np.ndarray) else x
        for name, x in workload.data().items()
    }
    size = sum(x.nbytes if isinstance(x, np.ndarray) else int(x.memory_usage().sum()) for x in data.values())
    with open(path, "wb") as file:
        pickle.dump(data, file, protocol=5)
    return size, len(data["y"]) if data["y"].ndim == 2 else 1


def memory_bandwidth():
    """The bytes per second at which the device reads a large array."""
    import jax

    array, total = jax.numpy.ones(2**28, "float32"), jax.jit(jax.numpy.sum)
    return array.nbytes / min(timeit.repeat(lambda: total(array).block_until_ready(), number=1, repeat=10))


def run_job(job):
    command = [sys.executable, "-m", "benchmarks.measure", json.dumps(job)]
    process = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent.parent, check=True)
    return json.loads(process.stdout.splitlines()[-1])


def time_contender(workload, contender, path, seconds):
    package, _, tolerances = CONTENDERS[contender]
    if not installed(package):
        return {"skipped": f"{package} is not installed"}
    job = {"contender": contender, "model": workload.model, "path": str(path), "dtype": workload.dtype}
    try:
        return run_job(job | {"tol": run_job(job) if len(tolerances) > 1 else tolerances[0], "seconds": seconds})
    except subprocess.CalledProcessError as error:
        return {"failed": (error.stderr.strip().splitlines() or [str(error)])[-1]}


def run(workloads, seconds):
    """Print a table for each workload. Returns the records, and whether jaxglm was accurate in all."""
    records, known, bandwidth = {}, {}, in_process(memory_bandwidth)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.pickle"
        for workload in workloads:
            size, models = in_process(save_data, workload, path)
            rows = {}
            for contender in workload.ours, *workload.peers, *workload.extras:
                key = workload.data, workload.dtype, contender
                rows[contender] = known[key] = known.get(key) or time_contender(workload, contender, path, seconds)
            print(
                f"\n{workload.title}\n", table([{"": name} | row for name, row in rows.items()]), sep="\n", flush=True
            )
            record = {"workload": workload.title, **compare(workload, rows, records.get(workload.baseline))}
            if (warm := rows[workload.ours].get("warm s")) and not workload.first_call:
                record |= {"fits/s": models / warm, "share of bandwidth": size / warm / bandwidth}
            records[workload.name] = record | {
                "accurate": rows[workload.ours].get("accurate", False),
                "contenders": rows,
            }
    summary = [{key: value for key, value in record.items() if key != "contenders"} for record in records.values()]
    print(
        "\nThe ratio is the fastest accurate peer's time over jaxglm's. The share of bandwidth is the time of one"
        f"\nread of the data, at the device's measured {bandwidth / 1e9:.3g} GB/s, over jaxglm's time.\n",
        table(summary),
        sep="\n",
    )
    return records, all(record["accurate"] for record in records.values())


def compare(workload, rows, baseline):
    field = "first call s" if workload.first_call else "warm s"
    ours = rows[workload.ours]
    if field not in ours:
        return {}
    record, peers = (
        {"jaxglm s": ours[field]},
        {name: rows[name][field] for name in workload.peers if rows[name].get("accurate")},
    )
    if peers:
        best = min(peers, key=peers.get)
        record |= {"peer": best, "peer s": peers[best], "ratio": peers[best] / ours[field], "target": workload.target}
    if baseline and "jaxglm s" in baseline:
        theirs = baseline["contenders"][workload.ours]
        record |= {
            "× baseline's time": ours[field] / theirs[field],
            "× its memory": ours["peak MB"] / theirs["peak MB"],
        }
    return record
