import math
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from tuning_tools import suggesting

optuna = pytest.importorskip("optuna")

from bo_optuna import Sampler  # noqa: E402


def bowl(trial):
    return (trial.suggest_float("x", -5, 5) - 1) ** 2 + (trial.suggest_float("y", -5, 5) + 2) ** 2


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_it_finds_the_optimum_in_both_directions(direction, sign):
    study = optuna.create_study(sampler=Sampler(seed=0), direction=direction)
    study.optimize(lambda trial: sign * bowl(trial), n_trials=25)
    assert abs(study.best_value) < 0.05  # 25 random points come this close once in 25 runs


def test_conditional_parameters_and_every_distribution_work_and_repeat_by_seed():
    def objective(trial):
        loss = math.log10(trial.suggest_float("rate", 1e-5, 1, log=True)) ** 2
        loss += trial.suggest_float("drop", 0, 0.5, step=0.1) + trial.suggest_int("fixed", 2, 2)
        loss += trial.suggest_int("batch", 8, 64, step=8) / 64
        if trial.suggest_categorical("kind", [None, "deep"]) == "deep":
            loss += trial.suggest_int("layers", 1, 100, log=True) / 100
        return loss

    def run():
        study = optuna.create_study(sampler=Sampler(seed=1))
        study.optimize(objective, n_trials=16)
        return study

    study = run()
    assert [t.params for t in study.trials] == [t.params for t in run().trials]
    for trial in study.trials[-6:]:
        assert trial.system_attrs["gpbo:suggestion"].keys() == trial.params.keys()


def test_the_model_sees_failed_pruned_and_running_trials():
    seen = {}

    def suggest(X, y, pending, number):
        seen.update(X=X.ravel().tolist(), y=y, pending=pending.ravel().tolist())
        return np.array([0.95])

    def start(x):
        study.enqueue_trial({"x": x})
        trial = study.ask()
        trial.suggest_float("x", 0, 1)
        return trial

    sampler = Sampler(seed=0, suggester=suggesting(suggest))
    study = optuna.create_study(sampler=sampler, direction="maximize")
    for x, value in [(0.1, 1), (0.2, 3), (0.3, -math.inf)]:
        study.tell(start(x), value)
    study.tell(start(0.4), state=optuna.trial.TrialState.FAIL)
    for x, value in [(0.5, 9), (0.6, 0), (0.7, None)]:
        trial = start(x)
        if value is not None:
            trial.report(value, step=0)
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    with pytest.warns(UserWarning, match="out of range"):
        study.tell(start(1.5), 2)
    start(0.8)

    assert study.ask().suggest_float("x", 0, 1) == 0.95
    assert (seen["X"], seen["pending"]) == ([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 1.5], [0.8])
    np.testing.assert_array_equal(seen["y"], [-1, -3, math.nan, math.nan, -2, 0, math.nan, -2])


def test_a_sampler_used_for_a_new_study_of_the_same_name_forgets_the_old_points():
    seen = []
    sampler = Sampler(suggester=suggesting(lambda X, *rest: seen.append(X.item())))
    for x in (0.1, 0.9):
        study = optuna.create_study(sampler=sampler, study_name="again")
        study.enqueue_trial({"x": x})
        study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=2)
    assert seen == [0.1, 0.9]


def test_a_finite_space_is_covered_and_optuna_can_then_go_on():
    study = optuna.create_study(sampler=Sampler(seed=0))
    study.optimize(lambda trial: trial.suggest_int("n", 1, 6), n_trials=8)
    assert sorted(trial.value for trial in study.trials[:6]) == [1, 2, 3, 4, 5, 6]
    assert len(study.trials) == 8


def test_threads_and_a_pickled_sampler_resume_a_stored_study(tmp_path):
    storage = optuna.storages.RDBStorage(f"sqlite:///{tmp_path}/optuna.db")
    study = optuna.create_study(storage=storage, study_name="bowl", sampler=Sampler(seed=0))
    study.optimize(bowl, n_trials=4)
    sampler = pickle.loads(pickle.dumps(study.sampler))
    study = optuna.load_study(storage=storage, study_name="bowl", sampler=sampler)
    study.optimize(bowl, n_trials=10, n_jobs=2)
    assert len({trial.value for trial in study.trials}) == 14
    storage.engine.dispose()


@pytest.mark.skipif(not hasattr(optuna.Trial, "set_constraint"), reason="needs Optuna 5")
def test_a_constraint_is_honoured():
    def objective(trial):
        a, b = trial.suggest_float("a", -2, 2), trial.suggest_float("b", -2, 2)
        trial.set_constraint("gap", a + 1 - b)
        return a**2 + b**2

    study = optuna.create_study(sampler=Sampler(seed=0))
    study.optimize(objective, n_trials=40)
    assert study.best_value == pytest.approx(0.5, rel=0.01)


def test_the_model_goes_on_after_a_range_changes():
    study = optuna.create_study(sampler=Sampler(seed=0))
    for high, n_trials in (1, 10), (5, 20):

        def objective(trial, high=high):
            x, y = trial.suggest_float("x", 0, high), trial.suggest_float("y", 0, high)
            return (x - 3) ** 2 + (y - 2) ** 2

        study.optimize(objective, n_trials=n_trials)
    assert study.best_value < 1e-3
    assert all(trial.params == trial.system_attrs["gpbo:suggestion"] for trial in study.trials[1:])


def highest(objective, n_trials):
    """The trials of a sampler that draws depth and model, and puts the rest at their highest."""
    random = np.random.default_rng(0)

    def suggester(space, **settings):
        ends = [name not in ("depth", "model") for name in space.free_names]
        return SimpleNamespace(
            suggest=lambda *_: space.from_unit(np.maximum(random.random(space.width), ends))
        )

    study = optuna.create_study(sampler=Sampler(seed=0, suggester=suggester))
    study.optimize(objective, n_trials=n_trials)
    return study.trials


def test_an_edited_range_is_not_put_down_to_an_integer_whose_values_never_recur():
    def objective(trial):
        depth = trial.suggest_int("depth", 1, 60)
        return depth + trial.suggest_float("x", 0, 1 if trial.number < 5 else 5)

    assert [trial.params["x"] for trial in highest(objective, 12)[6:]] == [5] * 6


def test_a_condition_outlasts_a_widening_of_its_parent():
    def objective(trial):
        depth = trial.suggest_int("depth", 1, 2 if trial.number < 8 else 3)
        return sum(trial.suggest_float(f"width {k}", 0, 1) for k in range(depth))

    for trial in highest(objective, 30)[20:]:
        assert trial.system_attrs["gpbo:suggestion"] == trial.params


def test_a_parameter_may_need_two_others_at_once():
    def objective(trial):
        a, b = (trial.suggest_int(name, 0, 2) for name in "ab")
        return a + b + (trial.suggest_int("heads", 1, 3) if a == b == 0 else 0)

    study = optuna.create_study(sampler=Sampler(seed=0), direction="maximize")
    for a, b in [(0, 0), (0, 1), (1, 0), (2, 2)]:
        study.enqueue_trial({"a": a, "b": b})
    study.optimize(objective, n_trials=11)
    assert len({repr(trial.params) for trial in study.trials}) == 11


def test_a_range_that_differs_by_branch_can_be_edited_too():
    def objective(trial):
        if trial.suggest_categorical("model", ["a", "b"]) == "a":
            return trial.suggest_float("x", 10, 11)
        return trial.suggest_float("x", 0, 1 if trial.number < 12 else 5)

    assert {trial.params["x"] for trial in highest(objective, 40)[20:]} == {5, 11}


@pytest.mark.skipif(not hasattr(optuna.Trial, "set_constraint"), reason="needs Optuna 5")
def test_a_constraint_that_a_later_trial_leaves_out_is_met():
    def objective(trial):
        if trial.number == 1:
            trial.set_constraint("gap", 2)
        return trial.suggest_float("x", 0, 1)

    seen = []
    sampler = Sampler(suggester=suggesting(lambda X, y, *rest: seen.append(y)))
    optuna.create_study(sampler=sampler).optimize(objective, n_trials=4)
    np.testing.assert_array_equal(seen[-1][:, 1], [math.nan, 2, 0])


def test_a_choice_of_model_is_covered_without_a_repeat():
    def objective(trial):
        model = trial.suggest_categorical("model", ["tree", "knn", "mean"])
        if model == "mean":
            return 9
        size = trial.suggest_int("size", *((1, 3) if model == "tree" else (11, 14)))
        return size + (model == "knn" and trial.suggest_categorical("weighted", [False, True]))

    study = optuna.create_study(sampler=Sampler(seed=0))
    study.optimize(objective, n_trials=12)
    assert len({repr(trial.params) for trial in study.trials}) == 1 + 3 + 4 * 2


def test_two_objectives_are_traded_off_and_five_are_refused():
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", -1, 1)
        return x**2 + y**2, -((x - 1) ** 2) - y**2

    study = optuna.create_study(sampler=Sampler(seed=0), directions=["minimize", "maximize"])
    study.optimize(objective, n_trials=24)
    on_front = [trial.params["x"] for trial in study.trials if abs(trial.params["y"]) < 0.05]
    assert len(on_front) >= 12 and np.diff(sorted([0, *on_front, 1])).max() < 0.2

    study = optuna.create_study(sampler=Sampler(), directions=["minimize"] * 5)
    with pytest.raises(ValueError, match="1 to 4 objectives"):
        study.ask().suggest_float("x", 0, 1)


def valley(trial):
    x, y = trial.suggest_float("x", -5, 5), trial.suggest_float("y", -5, 5)
    return (x - y) ** 2 + 0.3 * (y + 2) ** 2


@pytest.mark.filterwarnings("ignore:PartialFixedSampler is experimental")
@pytest.mark.parametrize("enqueued", [False, True])
def test_the_search_is_conditioned_on_a_fixed_parameter(enqueued):
    study = optuna.create_study(sampler=Sampler(seed=0))
    study.optimize(valley, n_trials=12)
    if enqueued:
        for _ in range(10):
            study.enqueue_trial({"y": 3})
    else:
        study.sampler = optuna.samplers.PartialFixedSampler({"y": 3}, study.sampler)
    study.optimize(valley, n_trials=10)
    best = min(study.trials[12:], key=lambda trial: trial.value)
    assert best.params == {"x": pytest.approx(3, abs=0.05), "y": 3}


@pytest.mark.filterwarnings("ignore:Fixed parameter")
def test_a_factor_that_is_given_anew_each_time_is_followed():
    study = optuna.create_study(sampler=Sampler(seed=0))
    for y in [*np.random.default_rng(0).uniform(-4, 4, 22), 2.5, -3.5, 5.5]:
        study.enqueue_trial({"y": y})
    study.optimize(valley, n_trials=25)
    assert [t.params["x"] for t in study.trials[-3:]] == pytest.approx([2.5, -3.5, 5], abs=0.3)


@pytest.mark.filterwarnings("ignore:PartialFixedSampler is experimental")
def test_a_fixed_choice_has_its_own_branch_covered_without_a_repeat():
    def objective(trial):
        if trial.suggest_categorical("model", ["svm", "tree"]) == "svm":
            return trial.suggest_float("C", 0, 1)
        return 1 + trial.suggest_int("depth", 1, 12)

    study = optuna.create_study(sampler=Sampler(seed=0))
    study.enqueue_trial({"model": "svm"})
    study.enqueue_trial({"model": "tree"})
    study.optimize(objective, n_trials=2)
    study.sampler = optuna.samplers.PartialFixedSampler({"model": "tree"}, study.sampler)
    study.optimize(objective, n_trials=11)
    assert sorted(t.params["depth"] for t in study.trials[1:]) == list(range(1, 13))


def test_under_hyperband_the_trials_of_every_bracket_count():
    def objective(trial):
        n = trial.suggest_int("n", 1, 20)
        trial.report(n, step=1)
        trial.should_prune()  # which makes the brackets
        return n

    pruner = optuna.pruners.HyperbandPruner(min_resource=1, max_resource=27)
    study = optuna.create_study(study_name="brackets", sampler=Sampler(seed=0), pruner=pruner)
    study.optimize(objective, n_trials=20)
    assert sorted(trial.value for trial in study.trials) == list(range(1, 21))


@pytest.mark.skipif(not hasattr(optuna.Trial, "set_constraint"), reason="needs Optuna 5")
def test_a_constraint_is_honoured_at_a_fixed_parameter():
    def objective(trial):
        value = valley(trial)
        trial.set_constraint("gap", trial.params["x"] + 1 - trial.params["y"])
        return value

    study = optuna.create_study(sampler=Sampler(seed=0))
    study.optimize(objective, n_trials=12)
    for _ in range(8):
        study.enqueue_trial({"y": 3})
    study.optimize(objective, n_trials=8)
    within = [t.params["x"] for t in study.trials[12:] if t.params["x"] <= 2]
    assert max(within) == pytest.approx(2, abs=0.05)
