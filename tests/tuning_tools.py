"""Shared by the tuner's tests.

Tests of storage and processes replace the model with seeded random points. That keeps JAX's
compile time out of the many processes that they start; a few tests of each kind keep the model.
"""

import os
import subprocess
import sys
import textwrap
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import bo_study
from bo_space import Real

PATIENCE = 180  # seconds; only a broken test waits this long
LINE = {"x": Real(0, 1)}
SQUARE = LINE | {"y": Real(0, 1)}
TESTS = Path(__file__).parent
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS.parent), str(TESTS)])}


class RandomSuggester:
    def __init__(self, space, seed, acquisition, goal=None, allowed=None):
        self.space, self.seed, self.allowed = space, seed, allowed or (lambda params: True)

    def suggest(self, X, y, pending, number):
        taken = {tuple(row) for row in [*X, *pending]}
        random = np.random.default_rng([self.seed, number])
        while len(taken) < self.space.size:
            row = self.space.from_unit(random.random(self.space.width))
            if tuple(row) not in taken and self.allowed(self.space.decode(row)):
                return row
        return None


def suggesting(function):
    """A `suggester=` that answers with `function(X, y, pending, number)`."""
    return lambda space, **settings: SimpleNamespace(suggest=function)


class Study(bo_study.Study):
    def __init__(self, *arguments, suggester=RandomSuggester, **options):
        super().__init__(*arguments, suggester=suggester, **options)


minimize = partial(bo_study.minimize, suggester=RandomSuggester)


def statuses(study):
    return [trial.status for trial in study.trials]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def log(path, value):
    with open(path, "a") as file:
        file.write(f"{value!r}\n")


def logged(path):
    return [float(line) for line in Path(path).read_text().split()] if Path(path).exists() else []


PREAMBLE = """
import os, signal, sys, time
from pathlib import Path
from bo_study import Study, minimize
from tuning_tools import LINE, log, logged, wait_until
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
"""


class Scripts:
    """Starts Python scripts in one folder, and kills those that outlive the block."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.processes:
            process.kill()
            process.wait()

    def start(self, code, *arguments, model=False):
        random_points = "" if model else "from tuning_tools import Study, minimize\n"
        source = PREAMBLE + random_points + textwrap.dedent(code)
        command = [sys.executable, "-c", source, *map(str, arguments)]
        process = subprocess.Popen(command, cwd=self.folder, env=ENVIRONMENT, process_group=0)
        self.processes.append(process)
        return process

    def run(self, code, *arguments, model=False):
        return self.start(code, *arguments, model=model).wait(PATIENCE)
