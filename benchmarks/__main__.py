"""Check jaxglm against closed forms, and time it beside the other libraries that are installed."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import report, speed, workloads


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few small problems, to see that it all runs")
    parser.add_argument("--preset", choices=workloads.PRESETS, default="standard", help="gpu has larger problems")
    parser.add_argument("--chart", type=Path, help="where to draw the ratios, as SVG or PNG")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="closed-forms, or the names of workloads")
    parser.add_argument("--policies", type=Path, metavar="CSV", help="also fit beMTPL97, from this file")
    parser.add_argument("--json", type=Path, default=Path("benchmark-results.json"), help="where to save the figures")
    options = parser.parse_args()

    chosen = workloads.PRESETS[options.preset]((50 if options.preset == "standard" else 500) if options.quick else 1)
    chosen += [workloads.real_tariff(options.policies.resolve())] if options.policies else []
    names = ["closed-forms", *(workload.name for workload in chosen)]
    if unknown := set(options.only or ()) - set(names):
        parser.error(f"unknown: {', '.join(unknown)}. Choose from {', '.join(names)}")
    sample = [
        "closed-forms",
        "one-model",
        "logistic",
        "logistic-jit",
        "shared",
        "lasso-tall",
        "policies",
        "monotone",
        "drop1",
        "genes",
        "scan",
        "groups",
        "tall-float32",
    ]
    wanted = options.only or (sample if options.quick else names)

    results, passed = {"environment": speed.in_process(report.environment)}, True
    print(", ".join(f"{key}: {value}" for key, value in results["environment"].items()), "\n", flush=True)
    if "closed-forms" in wanted:
        results["closed forms"], passed = speed.in_process(speed.check_closed_forms, options.quick)
    if chosen := [workload for workload in chosen if workload.name in wanted]:
        results["speed"], accurate = speed.run(chosen, 0.1 if options.quick else 2)
        passed &= accurate
        if options.chart:
            report.chart(results, options.chart)
    options.json.write_text(json.dumps(results, indent=1, ensure_ascii=False), encoding="utf-8")
    return 0 if passed else "jaxglm was outside its limits of accuracy."


if __name__ == "__main__":
    sys.exit(main())
