"""Tables, and the record of what the figures were measured on."""

import os
import platform
from importlib import metadata
from pathlib import Path

PACKAGES = "jaxglm", "jax", "numpy", "scikit-learn", "glum", "statsmodels", "glmax"


def table(records):
    """A list of dictionaries as a Markdown table."""
    columns = list(dict.fromkeys(key for record in records for key in record))
    cells = [columns] + [[cell(record.get(key)) for key in columns] for record in records]
    widths = [max(len(row[j]) for row in cells) for j in range(len(columns))]
    lines = ["| " + " | ".join(text.ljust(width) for text, width in zip(row, widths)) + " |" for row in cells]
    return "\n".join([lines[0], "|" + "|".join("-" * (width + 2) for width in widths) + "|", *lines[1:]])


def cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"
    return "" if value is None else str(value)


def environment():
    import jax

    info = Path("/proc/cpuinfo")
    names = (
        [line.split(":")[1].strip() for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    return {
        "device": f"{jax.device_count()} × {jax.devices()[0].device_kind}",
        "processor": f"{names[0] if names else platform.machine()}, {os.cpu_count()} cores",
        "python": platform.python_version(),
        **{name: installed.get(name, "not installed") for name in PACKAGES},
    }


def chart(results, path):
    """For each workload, a bar for the first call's ratio and one for the warm ratio."""
    import matplotlib.pyplot as plt

    records = [record for record in results["speed"].values() if "first call ratio" in record]
    figure, ax = plt.subplots(figsize=(10, 1.4 + 0.42 * len(records)), layout="constrained")
    for kind, shift in ("first call", -0.2), ("warm", 0.2):
        ratios = {i + shift: record[f"{kind} ratio"] for i, record in enumerate(records) if f"{kind} ratio" in record}
        bars = ax.barh(list(ratios), list(ratios.values()), 0.38, label=kind)
        ax.bar_label(bars, [f"{ratio:.2g}×" for ratio in ratios.values()], padding=3, fontsize=8)
    ax.axvline(1, color="black", linewidth=0.8, zorder=0)
    ax.set_yticks(range(len(records)), [record["workload"] for record in records], fontsize=9)
    ax.set(ylim=(len(records) - 0.4, -0.6), xlabel="the fastest peer's time over jaxglm's")
    ax.legend(loc="upper right")
    ax.set_title(", ".join(results["environment"][key] for key in ("device", "processor")), fontsize=10)
    figure.savefig(path)
