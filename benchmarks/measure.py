"""One contender on one workload, in a process of its own: `python -m benchmarks.measure JOB_AS_JSON`."""

import json
import pickle
import resource
import sys
import time
import warnings

import numpy as np

from benchmarks import formulas
from benchmarks.contenders import CONTENDERS

#: How near the optimum an answer must be, in standard errors.
ACCURACY = {"float64": 1e-3, "float32": 0.05}
#: In a batch, the distance is the worst among this many models, spread evenly.
CHECKED_MODELS = 500


def distance(model, data, params):
    X, y, params = data["X"], data["y"], np.asarray(params, float)
    if model == "softmax":
        params = params[:, 1:] - params[:, :1]
    if y.ndim == 1:
        return formulas.distance(model, X, y, params)
    # A separated model has no optimum to be near.
    finite = [i for i in range(0, len(y), -(-len(y) // CHECKED_MODELS)) if np.abs(params[i]).max() < 15]
    return float(np.max([formulas.distance(model, X[i] if X.ndim == 3 else X, y[i], params[i]) for i in finite]))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def timed(call):
    start = time.perf_counter()
    output = call()
    return time.perf_counter() - start, output


def measure(contender, model, path, dtype, seconds):
    with open(path, "rb") as file:
        data = pickle.load(file)
    first = None
    for tol in CONTENDERS[contender].tolerances:
        call = CONTENDERS[contender].prepare(model, data, tol)
        before = peak_megabytes()
        elapsed, params = timed(call)
        first = first or {
            "first call s": elapsed,
            "peak MB": peak_megabytes(),
            "of which fit MB": peak_megabytes() - before,
        }
        if (error := distance(model, data, params)) <= ACCURACY[dtype]:
            break
    # NumPy's BLAS threads spin for a while after the check above, and would compete with the timed calls.
    time.sleep(0.3)
    times = [timed(call)[0]]
    while sum(times) < seconds or (len(times) < 3 and sum(times) < 10 * seconds):
        times.append(timed(call)[0])
    return {"warm s": min(times), **first, "distance": error, "accurate": error <= ACCURACY[dtype], "tol": tol}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(measure(**json.loads(sys.argv[1]))))
