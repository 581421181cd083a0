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
