"""The tuning benchmark's scripts run, and its problems have the minima that it scores against."""

import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from scipy.optimize import minimize

from benchmarks.tuning import lcbench, outcome_problems, regret, rules, stopping

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("regret", "| Noisy camel"),
        ("speed", "long study"),
        ("outcomes", "Gardner"),
        ("tasks", "yield without noise, holds at 3 runs"),
        ("rules", "| limit moved off a tie | +"),
        ("basins", "the global basin in 1 seeds"),
        ("search_cv", "SVR, diabetes"),
    ],
)
def test_the_script_runs(script, expected):
    command = [sys.executable, "-m", f"benchmarks.tuning.{script}", "--smoke"]
    assert expected in subprocess.check_output(command, cwd=ROOT, text=True)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("pools", "autoam forest"),
        ("descriptors --tuners choices", "best after 30"),
        ("earlier --problems reaction --tuners reversed", "reaction reversed"),
        ("stopping", "tpe-hyperband"),
    ],
)
@pytest.mark.usefixtures("data_dir")
def test_the_script_runs_on_real_data(call, expected):
    script, *options = call.split()
    if script == "stopping":
        pytest.importorskip("onnxruntime")
    command = [sys.executable, "-m", f"benchmarks.tuning.{script}", "--smoke", "--workers", "1"]
    assert expected in subprocess.check_output([*command, *options], cwd=ROOT, text=True)


def test_the_stopping_benchmark_spends_its_budget_of_epochs_on_simulated_curves(monkeypatch):
    def errors(task, points, epochs=lcbench.EPOCHS):
        return np.array([point["dropout"] + 1 / epochs for point in points])

    monkeypatch.setattr(lcbench, "errors", errors)
    monkeypatch.setattr(lcbench, "regret", lambda task, error: error)
    assert stopping.run_once("gpbo-unstopped", 1, 0, [3])["trials"] == 3
    assert stopping.run_once("gpbo", 1, 0, [3])["trials"] > 3
    assert stopping.run_once("tpe-halving", 1, 0, [3])["trials"] > 3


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
def test_regret_is_zero_at_the_published_minimizer(name, minimizer):
    problem = regret.PROBLEMS[name]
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
def test_a_constrained_minimizer_is_feasible_and_has_no_regret(name, minimizer):
    problem = outcome_problems.PROBLEMS[name]
    outcomes = np.array([problem.function(x) for x in np.array([minimizer, [0.01, 0.01]])])
    assert problem.score(outcomes) == 1e-4
    assert outcomes[0, 0] == pytest.approx(problem.ideal, abs=1e-5)


@pytest.mark.parametrize("name", ["branin-currin", "dtlz2", "c2-dtlz2"])
def test_a_dense_front_all_but_closes_the_hypervolume_gap(name):
    problem, line = outcome_problems.PROBLEMS[name], np.linspace(0, 1, 120)
    points = [np.r_[a, b, 0.5, 0.5][: problem.d] for a in line for b in [*line, 0.5]]
    gap = problem.score(np.array([problem.function(x) for x in points]))
    assert 0 < gap < 0.05 * problem.ideal


def test_a_rugged_problem_has_no_regret_at_its_centre_which_each_seed_moves():
    for name, (_, function, d, _, _) in regret.RUGGED.items():
        assert function(np.zeros(d)) == pytest.approx(0, abs=1e-12)
        first, second = (regret.problem_of(name, seed) for seed in (0, 1))
        middle = dict.fromkeys(first.space, 0.0)
        assert 0 < first.function(middle) != second.function(middle)


@pytest.mark.parametrize("name", regret.HELD_OUT)
def test_a_held_out_problem_has_its_minimum_in_every_seeds_space(name):
    source = regret.HELD_OUT[name]
    polished = minimize(source.function, source.minimizer, method="Nelder-Mead")
    problems = [regret.problem_of(name, seed) for seed in range(20)]
    assert problems[0].space != problems[1].space
    for problem in problems:
        assert problem.minimum == pytest.approx(polished.fun, abs=1e-5)
        for p, x in zip(problem.space.values(), source.minimizer, strict=True):
            assert x in map(float, p.values) if hasattr(p, "values") else p.low <= x <= p.high


@pytest.mark.parametrize("title", rules.RULES)
def test_a_rule_is_switched_off_and_back_on(title):
    target = f"gpbo.tuning.{rules.RULES[title].target}"
    on = resolve_name(target)
    with rules.switched_off(rules.RULES[title]):
        assert resolve_name(target) != on
    assert resolve_name(target) == on


def test_a_lucky_draw_is_scored_by_its_true_value():
    problem = regret.replace(regret.PROBLEMS["ackley4"], n_trials=4)
    record = {"true": [2.0, np.nan, 3.0, 0.0], "seen": [2.0, np.nan, 1.0, 0.5]}
    np.testing.assert_array_equal(regret.regret_curve(problem, record), [2, 2, 3, 1e-3])
