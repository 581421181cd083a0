"""One contender on one workload, in a process of its own: `python -m benchmarks.measure JOB_AS_JSON`."""

import ctypes
import json
import pickle
import re
import resource
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks import batches, estimated, formulas, policies, tariffs
from benchmarks.contenders import CONTENDERS
from benchmarks.timing import SelfTimed

#: How near the optimum an answer must be, in standard errors, or on a lasso path as a share of the strength.
ACCURACY = {"float64": 1e-3, "float32": 0.05}
#: In a batch, the distance is the worst among this many models, spread evenly.
CHECKED_MODELS = 500


def accuracy(model, dtype):
    # bam's criterion holds the working weights fixed, and no setting of it comes nearer to REML than this.
    return 0.01 if model == "reml" else ACCURACY[dtype]


def distance(model, data, params):
    X, y, params = data["X"], data["y"], np.asarray(params, float)
    if own := (batches.DISTANCES | estimated.DISTANCES).get(model):
        return own(params, **data)
    if model in ("monotone", "drop1"):
        return (tariffs.monotone_distance if model == "monotone" else tariffs.drop1_distance)(params, X)
    if "alpha" in data:
        return policies.distance(params, **data)
    if "alphas" in data:
        return formulas.path_violation(model, X, y, data["alphas"], params)
    if model == "softmax":
        params = params[:, 1:] - params[:, :1]
    if y.ndim == 1:
        return formulas.distance(model, X, y, params)
    # A separated model has no optimum to be near.
    finite = [i for i in range(0, len(y), -(-len(y) // CHECKED_MODELS)) if np.abs(params[i]).max() < 15]
    return float(np.max([formulas.distance(model, X[i] if X.ndim == 3 else X, y[i], params[i]) for i in finite]))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def warm_megabytes(call):
    """How far one more call raises the resident memory, once the allocator has given back what it held. Linux only."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")

    def high_water():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**10

    before = high_water()
    call()
    return high_water() - before


def timed(call):
    start = time.perf_counter()
    output = call()
    seconds = time.perf_counter() - start
    return output if isinstance(output, SelfTimed) else SelfTimed(seconds, seconds, output)


def load(path):
    with open(path, "rb") as file:
        return pickle.load(file)


def calibrate(contender, model, path, dtype):
    """The loosest tolerance at which the contender is accurate enough, or else its tightest."""
    data, (_, prepare, tolerances) = load(path), CONTENDERS[contender]
    return next(
        (
            t
            for t in tolerances
            if distance(model, data, timed(prepare(model, data, t)).params) <= accuracy(model, dtype)
        ),
        tolerances[-1],
    )


def measure(contender, model, path, dtype, tol, seconds):
    data = load(path)
    call = CONTENDERS[contender].prepare(model, data, tol)
    before = peak_megabytes()
    first, _, params = timed(call)
    times = []
    while sum(times) < seconds or (len(times) < 3 and sum(times) < 10 * seconds):
        times.append(timed(call).warm)
    peak, error = peak_megabytes(), distance(model, data, params)
    figures = {"warm s": min(times), "first call s": first, "peak MB": peak, "in the calls MB": peak - before}
    figures |= {"distance": error, "accurate": error <= accuracy(model, dtype), "tol": tol}
    if "alpha" in data and sys.platform == "linux":
        figures |= {
            "in a warm call MB": warm_megabytes(call),
            "dense design MB": 8 * len(data["y"]) * len(params) / 2**20,
        }
    if CONTENDERS[contender].package.startswith(("R:", "program:")):
        del figures["peak MB"], figures["in the calls MB"]
    if "jax" in sys.modules and (memory := sys.modules["jax"].devices()[0].memory_stats()):
        figures["device MB"] = memory["peak_bytes_in_use"] / 2**20
    return figures


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job = json.loads(sys.argv[1])
    print(json.dumps(measure(**job) if "tol" in job else calibrate(**job)))
