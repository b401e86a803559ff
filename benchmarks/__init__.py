"""Measurements. Run one from the repository's root: `python -m benchmarks.tuning.regret`."""

import os

os.environ.setdefault("GPBO_COMPILED", "")  # so that a new process's time includes compiling
