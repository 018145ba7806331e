"""The speed contest: `python -m conformance.benchmarks --help`."""
