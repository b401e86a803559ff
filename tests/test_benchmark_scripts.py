import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("tables.everyday --set twelve --tables stackloss --peers 'Bayesian ridge'", "best peer"),
        ("tables.fitting --smoke", "x the fastest peer"),
        ("tables.uci --smoke", "simulated, scikit-learn, 2 splits: RMSE"),
        ("tables.small --smoke", "pinball loss over the best peer"),
        ("classes.log_loss --smoke", "geometric mean"),
        ("series.forecasting --smoke", "smoothing"),
        ("series.foundation --smoke", "M3 yearly"),
        ("series.many --tables smoke", "one by one"),
        ("tables.counts --smoke", "ordinal::wine"),
        ("tables.questions --smoke", "partial_fit"),
        ("series.long --smoke", "noise found"),
        ("tables.large --sizes 60", "gpbo, 60"),
        ("first_answer --smoke", "s filled"),
        ("rules --rules restarts --kinds tables --limit 2", "restarts"),
        ("tuning.parallel --smoke", "workers"),
    ],
)
def test_the_script_runs(command, expected):
    script, *options = shlex.split(command)
    arguments = [sys.executable, "-m", f"benchmarks.{script}", *options]
    assert expected in subprocess.check_output(arguments, cwd=ROOT, text=True)
