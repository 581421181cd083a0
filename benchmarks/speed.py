"""Runs each contender of each workload in its own process, and compares the times."""

import json
import multiprocessing
import pickle
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

from benchmarks import scripts
from benchmarks.contenders import CONTENDERS, installed
from benchmarks.report import table
from benchmarks.workloads import Script

#: A script's deviances may exceed the least that any library finds by this much, as at 0.1 standard errors.
SCRIPT_ACCURACY = 0.01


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
        name: x.astype(workload.dtype, copy=False) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x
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


def run_module(name, *arguments):
    """The JSON on the last line that it prints."""
    command = [sys.executable, "-m", f"benchmarks.{name}", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent.parent, check=True)
    return json.loads(process.stdout.splitlines()[-1])


def run_job(job):
    return run_module("measure", json.dumps(job))


def save_policies(rows, path):
    scripts.generated(rows).to_csv(path, index=False)


def time_script(script, path, repeats):
    """The best of a few runs with each library, taken in turn."""
    in_process(save_policies, script.rows, path)
    times, deviances = {library: [] for library in scripts.LIBRARIES if installed(library)}, {}
    for library in [*times] * repeats:
        start = time.perf_counter()
        deviances[library] = run_module("scripts", library, script.name, str(path))
        times[library].append(time.perf_counter() - start)
    least = np.min(list(deviances.values()), 0)
    excess = {library: float(np.max(own - least)) for library, own in deviances.items()}
    return {
        library: {
            "first call s": min(own),
            "excess deviance": excess[library],
            "accurate": excess[library] <= SCRIPT_ACCURACY,
        }
        for library, own in times.items()
    }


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
        path = Path(folder) / "data"
        for workload in workloads:
            if isinstance(workload, Script):
                ours, rows = "jaxglm", time_script(workload, path, 3 if seconds >= 1 else 1)
                record = compare(rows, ours, rows.keys() - {ours}, "first call", workload.first_target)
            else:
                (size, models), ours, rows = in_process(save_data, workload, path), workload.ours, {}
                for contender in ours, *workload.peers, *workload.extras:
                    key = workload.data, workload.dtype, contender
                    rows[contender] = known[key] = known.get(key) or time_contender(workload, contender, path, seconds)
                record = compare(rows, ours, workload.peers, "first call", workload.first_target)
                record |= compare(rows, ours, workload.peers, "warm", workload.target)
                if warm := rows[ours].get("warm s"):
                    record |= {"fits/s": models / warm, "share of bandwidth": size / warm / bandwidth}
                    record |= against(rows[ours], records.get(workload.baseline, {}).get("contenders", {}).get(ours))
            print(
                f"\n{workload.title}\n", table([{"": name} | row for name, row in rows.items()]), sep="\n", flush=True
            )
            accurate = rows[ours].get("accurate", False)
            records[workload.name] = {"workload": workload.title, **record, "accurate": accurate, "contenders": rows}
    summary = [{key: value for key, value in record.items() if key != "contenders"} for record in records.values()]
    print(
        "\nEach ratio is the fastest accurate peer's time over jaxglm's. The share of bandwidth is the time of one"
        f"\nread of the data, at the device's measured {bandwidth / 1e9:.3g} GB/s, over jaxglm's time.\n",
        table(summary),
        sep="\n",
    )
    return records, all(record["accurate"] for record in records.values())


def compare(rows, ours, peers, kind, target):
    """Our time and the fastest accurate peer's, for the "first call" or "warm"."""
    field = f"{kind} s"
    if field not in rows[ours]:
        return {}
    record = {field: rows[ours][field]}
    times = {name: rows[name][field] for name in peers if rows[name].get("accurate")}
    if times:
        best = min(times, key=times.get)
        record |= {f"{kind} peer": best, f"{kind} ratio": times[best] / record[field], f"{kind} target": target}
    return record


def against(ours, baseline):
    """Our own time and memory beside those on an earlier workload."""
    if not baseline or "warm s" not in baseline:
        return {}
    return {
        "× baseline's time": ours["warm s"] / baseline["warm s"],
        "× its memory": ours["peak MB"] / baseline["peak MB"],
    }
