"""The tuning benchmark's scripts run, and its problems have the minima that it scores against."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture
def tuning(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    import tuning

    return tuning


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("tuning.py", "| Noisy camel"),
        ("tuning_speed.py", "long study"),
        ("tuning_outcomes.py", "Gardner"),
        ("tuning_tasks.py", "yield without noise, holds at 3 runs"),
        ("tuning_basins.py", "the global basin in 1 seeds"),
    ],
)
def test_the_script_runs(script, expected, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(BENCHMARKS.parent))
    command = [sys.executable, BENCHMARKS / script, "--smoke"]
    assert expected in subprocess.check_output(command, text=True)


@pytest.mark.parametrize(
    ("name", "minimizer"),
    [
        ("branin", [np.pi, 2.275]),
        ("hartmann6", [0.20169, 0.150011, 0.476874, 0.275332, 0.311652, 0.6573]),
        ("rosenbrock4", [1] * 4),
        ("levy10", [1] * 10),
        ("ackley4", [0] * 4),
        ("noisy", [-0.0898, 0.7126]),
        ("sparse30", [0.114614] * 10 + [0.555649] * 10 + [0.852547] * 10),
        ("failing", [-2.903534] * 3),
    ],
)
def test_regret_is_zero_at_the_published_minimizer(tuning, name, minimizer):
    problem = tuning.PROBLEMS[name]
    value = problem.function(dict(zip(problem.space, minimizer, strict=True)))
    assert problem.regret(value) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "minimizer"),
    [
        ("gramacy", [0.195123, 0.404666]),
        ("gardner", [np.pi / 4, np.arcsin(0.95 + 1e-9) / 6]),
        ("g24", [2.3295202 / 3, 3.17849 / 4]),
    ],
)
def test_a_constrained_minimizer_is_feasible_and_has_no_regret(tuning, name, minimizer):
    from tuning_outcome_problems import PROBLEMS

    problem = PROBLEMS[name]
    outcomes = np.array([problem.function(x) for x in np.array([minimizer, [0.01, 0.01]])])
    assert problem.score(outcomes) == 1e-4
    assert outcomes[0, 0] == pytest.approx(problem.ideal, abs=1e-5)


@pytest.mark.parametrize("name", ["branin-currin", "dtlz2", "c2-dtlz2"])
def test_a_dense_front_all_but_closes_the_hypervolume_gap(tuning, name):
    from tuning_outcome_problems import PROBLEMS

    problem, line = PROBLEMS[name], np.linspace(0, 1, 120)
    points = [np.r_[a, b, 0.5, 0.5][: problem.d] for a in line for b in [*line, 0.5]]
    gap = problem.score(np.array([problem.function(x) for x in points]))
    assert 0 < gap < 0.05 * problem.ideal


def test_a_rugged_problem_has_no_regret_at_its_centre_which_each_seed_moves(tuning):
    for name, (_, function, d, _, _) in tuning.RUGGED.items():
        assert function(np.zeros(d)) == pytest.approx(0, abs=1e-12)
        first, second = (tuning.problem_of(name, seed) for seed in (0, 1))
        middle = dict.fromkeys(first.space, 0.0)
        assert 0 < first.function(middle) != second.function(middle)


def test_a_lucky_draw_is_scored_by_its_true_value(tuning):
    problem = tuning.replace(tuning.PROBLEMS["ackley4"], n_trials=4)
    record = {"true": [2.0, np.nan, 3.0, 0.0], "seen": [2.0, np.nan, 1.0, 0.5]}
    np.testing.assert_array_equal(tuning.regret_curve(problem, record), [2, 2, 3, 1e-3])
