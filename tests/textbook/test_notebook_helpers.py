"""The studies' checks, stamp, baseline and stopwatch, and their stored outputs."""

import json
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import bo_experiment_tools
from gp_notebook import check, show

ROOT = Path(__file__).parents[2]


def test_a_failed_check_stops_only_a_strict_run(monkeypatch, capsys):
    monkeypatch.delenv("GPBO_STRICT", raising=False)
    check("true", True)
    check("false", False)
    assert capsys.readouterr().out == "✓ true\n✗ DOES NOT HOLD: false\n"
    monkeypatch.setenv("GPBO_STRICT", "1")
    with pytest.raises(AssertionError, match="no longer holds: false"):
        check("false", False)


@pytest.mark.parametrize("holds", [True, False])
def test_a_claim_about_the_real_file_is_not_judged_on_simulated_data(holds, monkeypatch, capsys):
    monkeypatch.setenv("GPBO_STRICT", "1")
    check("CO leads", holds, simulated=True)
    assert capsys.readouterr().out == "– not applicable to simulated data: CO leads\n"


@pytest.mark.parametrize(("simulated", "stamps"), [(True, ["simulated"]), (False, [])])
def test_only_simulated_figures_are_stamped(monkeypatch, simulated, stamps):
    figure = plt.figure()
    monkeypatch.setattr(plt, "show", lambda: plt.close(figure))
    show(figure, simulated=simulated)
    assert [text.get_text() for text in figure.texts] == stamps


def test_random_search_starts_where_a_seeded_warm_up_does():
    y_best, x_best, Ys, Xs = bo_experiment_tools.random_search(np.sum, 3, 10, seed=4)
    rng = np.random.default_rng(4)
    np.testing.assert_array_equal(Xs.T, [rng.random(3) for _ in range(10)])
    assert y_best == x_best.sum() == Ys.min()


def test_the_stopwatch_separates_objective_optimizer_and_compilation(monkeypatch):
    clock, compilations = [0], [0, 100]

    def objective(x):
        clock[0] += 7
        return 0.0

    def optimize(objective):
        clock[0] += compilations.pop() + 3
        objective(0), objective(1)

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(bo_experiment_tools.jax, "clear_caches", lambda: None)
    seconds = bo_experiment_tools.time_run(optimize, objective)
    assert seconds == {"objective": 14, "optimizer": 3, "compilation": 100}


@pytest.mark.parametrize("name", ["exps.ipynb", "bo_experiments.ipynb"])
def test_a_study_is_stored_small_and_with_clean_outputs_from_real_data(name):
    content = (ROOT / name).read_bytes()
    code = [cell for cell in json.loads(content)["cells"] if cell["cell_type"] == "code"]
    outputs = json.dumps([cell["outputs"] for cell in code])
    assert len(content) < 3_000_000
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    for litter in ["SIMULATED", "not applicable", "DOES NOT HOLD", '"stderr"', '"traceback"', "%|"]:
        assert litter not in outputs
