"""Runs each contender of each workload in its own process, and compares the times."""

import importlib.util
import json
import multiprocessing
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.contenders import CONTENDERS
from benchmarks.report import table


def in_process(function, *args):
    """Call a function elsewhere. This process must stay small, since its children's peak memory starts from its own."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args)


def check_closed_forms(quick):
    from benchmarks import closed_forms

    return closed_forms.run(quick)


def save_data(workload, path):
    data = {name: x.astype(workload.dtype) if name in ("X", "y") else x for name, x in workload.data().items()}
    with open(path, "wb") as file:
        pickle.dump(data, file, protocol=5)


def time_contender(workload, contender, path, seconds):
    if importlib.util.find_spec(CONTENDERS[contender].package) is None:
        return {"skipped": f"{CONTENDERS[contender].package} is not installed"}
    job = {
        "contender": contender,
        "model": workload.model,
        "path": str(path),
        "dtype": workload.dtype,
        "seconds": seconds,
    }
    command = [sys.executable, "-m", "benchmarks.measure", json.dumps(job)]
    process = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent.parent)
    if process.returncode:
        return {"failed": (process.stderr.strip().splitlines() or [f"exit status {process.returncode}"])[-1]}
    return json.loads(process.stdout.splitlines()[-1])


def run(workloads, seconds):
    """Print a table for each workload. Returns the records, and whether jaxglm was accurate in all."""
    records, known, passed = [], {}, True
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.pickle"
        for workload in workloads:
            in_process(save_data, workload, path)
            rows = {}
            for contender in workload.ours, *workload.peers, *workload.extras:
                key = workload.data, workload.dtype, contender
                rows[contender] = known[key] = known.get(key) or time_contender(workload, contender, path, seconds)
            print(
                f"\n{workload.title}\n", table([{"": name} | row for name, row in rows.items()]), sep="\n", flush=True
            )
            passed &= rows[workload.ours].get("accurate", False)
            records.append(
                {"name": workload.name, "workload": workload.title, **compare(workload, rows), "contenders": rows}
            )
    summary = [{key: value for key, value in record.items() if key not in ("name", "contenders")} for record in records]
    print("\nRatios: the fastest accurate peer's time over jaxglm's.\n", table(summary), sep="\n")
    return records, passed


def compare(workload, rows):
    field = "first call s" if workload.first_call else "warm s"
    ours = rows[workload.ours].get(field)
    peers = {name: rows[name][field] for name in workload.peers if rows[name].get("accurate")}
    if not peers or ours is None:
        return {"jaxglm s": ours}
    best = min(peers, key=peers.get)
    return {
        "jaxglm s": ours,
        "peer": best,
        "peer s": peers[best],
        "ratio": peers[best] / ours,
        "target": workload.target,
    }
