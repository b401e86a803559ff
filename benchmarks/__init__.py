"""Measurements. Run one from the repository's root: `python -m benchmarks.tuning.regret`."""
