"""Checks against closed forms, and timings beside other libraries. Run `python -m benchmarks --help`."""
