import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("fitting.py --smoke", "x the fastest peer"),
        ("uci.py --smoke", "simulated, scikit-learn, 2 splits: RMSE"),
        ("small_tables.py --smoke", "pinball loss over the best peer"),
        ("classes.py --smoke", "geometric mean"),
        ("forecasting.py --smoke", "smoothing"),
        ("long_series.py --smoke", "noise found"),
        ("large.py --sizes 60", "gpbo, 60"),
        ("parallel.py --smoke", "workers"),
    ],
)
def test_the_script_runs(command, expected):
    script, *options = command.split()
    arguments = [sys.executable, BENCHMARKS / script, *options]
    assert expected in subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
