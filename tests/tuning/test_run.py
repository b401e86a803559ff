"""`optimize` in one process: budgets, failures, bugs and the ways to stop."""

import gc
import io
import math
import os
import pickle
import signal
import sys
import time
import weakref
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from decimal import Decimal
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from tqdm import tqdm
from tuning_tools import LINE, Study, minimize, statuses, suggesting, wait_until

from bo_space import Integer, Real, Space


@pytest.fixture(autouse=True)
def python_handles_ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job lacks it
    yield
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


def identity(params):
    return params["x"]


def typo(params):
    return params["y"]


def scripted(*steps):
    """An objective that returns or raises each step in turn, and then the last for ever."""
    calls = count()

    def objective(params):
        step = steps[min(next(calls), len(steps) - 1)]
        if isinstance(step, BaseException):
            raise step
        return step

    return objective


def test_n_trials_is_the_total_and_the_call_says_what_it_resumed(tmp_path, capsys):
    path = tmp_path / "study.db"
    Study(LINE, path=path).add({"x": 0}, -1)
    minimize(scripted(math.nan, 1), LINE, 4, path=path)
    capsys.readouterr()
    study = minimize(identity, LINE, 6, path=path)
    assert "Resuming study.db: 3 done, 1 failed, best -1; 2 left" in capsys.readouterr().err
    assert len(study.trials) == len(minimize(typo, LINE, 5, path=path).trials) == 6


def test_a_finite_space_ends_the_run_early():
    study = minimize(identity, {"x": Integer(1, 4)}, 10)
    assert (len(study.trials), study.stop_reason) == (4, "exhausted")


def test_failures_keep_their_message():
    study = minimize(scripted(1, ValueError("bad \udc80"), math.nan, -math.inf, 2), LINE, 5)
    assert [trial.error for trial in study.trials[1:4]] == [
        "ValueError: bad \\udc80",
        "The value was nan.",
        "The value was -inf.",
    ]
    assert study.best_value == 1


def test_what_a_failed_trial_allocated_is_freed_before_the_next():
    models = []

    def objective(params):
        if models:
            return float(models[0]() is not None)
        model = np.zeros(1)
        models.append(weakref.ref(model))
        raise MemoryError

    assert minimize(objective, LINE, 2).best_value == 0


@pytest.mark.parametrize("value", [2, np.float32(2), np.array(2), np.array([[2.0]]), Decimal(2)])
def test_any_single_number_is_a_value(value):
    assert repr(minimize(lambda params: value, LINE, 1).best_value) == "2.0"


def test_the_mean_of_values_that_are_all_masked_fails_the_trial():
    study = minimize(scripted(np.ma.masked_invalid([math.nan]).mean(), 1), LINE, 2)
    assert (statuses(study), study.best_value) == (["failed", "done"], 1)


@pytest.mark.parametrize("value", [None, "0.5", (1, 2), 1j])
def test_a_value_that_is_no_number_stops_the_run_and_costs_no_trial(value):
    study = Study(LINE)
    with pytest.raises(TypeError, match="must be one number"):
        study.optimize(lambda params: value, 3)
    assert statuses(study.optimize(identity, 3)) == ["done"] * 3


def test_an_objective_may_change_its_params_and_the_working_directory(tmp_path, monkeypatch):
    def objective(params):
        os.chdir(tmp_path.parent)
        return params.pop("x")

    monkeypatch.chdir(tmp_path)
    minimize(objective, LINE, 2, path="new/study.db")
    trials = Study.load(tmp_path / "new/study.db").trials
    assert [trial.params["x"] == trial.value for trial in trials] == [True, True]


@pytest.mark.parametrize(("n_trials", "calls"), [(50, 8), (2, 2)])
def test_a_bug_shows_its_own_traceback_and_spends_no_budget(tmp_path, n_trials, calls):
    path = tmp_path / "study.db"
    with pytest.raises(KeyError, match="looks like a bug") as caught:
        minimize(typo, LINE, n_trials, path=path)
    assert caught.traceback[-1].name == "typo"
    study = minimize(identity, LINE, n_trials, path=path)
    assert statuses(study) == ["cancelled"] * calls + ["done"] * n_trials
    assert study.trials[0].error == "KeyError: 'y'"


def test_a_late_bug_keeps_the_earlier_results_of_a_study_in_memory():
    with pytest.raises(OSError, match="disk full") as caught:
        minimize(scripted(1, ValueError(), 2, OSError("disk full")), LINE, 50)
    assert statuses(caught.value.study) == ["done", "failed", "done"] + ["cancelled"] * 15


def test_a_bug_made_between_two_runs_does_not_use_up_the_last_trials():
    study = minimize(identity, LINE, 10)
    with pytest.raises(KeyError):
        study.optimize(typo, 14)
    assert statuses(study)[10:] == ["cancelled"] * 4


def test_a_running_trial_is_told_from_a_waiting_one():
    study, seen = Study(LINE, start=[{"x": 0.1}, {"x": 0.2}]), []

    def looking(params):
        seen.extend([*map(repr, study.trials), repr(study), study.to_frame()["running"].tolist()])
        return 0

    study.optimize(looking, 1)
    assert seen[0].endswith("running)") and seen[1].endswith("waiting)")
    assert seen[2:] == ["<Study to minimize: 2 pending (1 running)>", [True, False]]


def test_a_late_bug_does_not_use_up_the_last_trials():
    with pytest.raises(KeyError) as caught:
        minimize(scripted(1, KeyError()), LINE, 9)
    assert statuses(caught.value.study) == ["done"] + ["cancelled"] * 8


def test_a_slow_bug_that_uses_up_the_timeout_is_shown(monkeypatch):
    study = Study(LINE)
    monkeypatch.setattr(
        "gpbo.tuning.running.run.time", SimpleNamespace(monotonic=lambda: len(study.trials))
    )
    with pytest.raises(KeyError, match="looks like a bug"):
        study.optimize(typo, timeout=3)
    assert statuses(study) == ["cancelled"] * 3


def test_a_bug_that_the_user_interrupts_leaves_no_failed_trials():
    study = minimize(scripted(KeyError(), KeyError(), KeyboardInterrupt()), LINE, 50)
    assert statuses(study) == ["cancelled", "cancelled", "pending"]


def test_raising_in_a_large_region_is_no_bug():
    region = [ValueError()] * 7
    study = minimize(scripted(*region, 1, *region, *region, 1, *region), LINE, 30)
    assert statuses(study).count("failed") == 28


def test_the_last_points_of_a_finite_space_may_all_raise():
    study = minimize(scripted(ValueError(), 1, ValueError()), {"x": Integer(1, 30)}, 30)
    assert statuses(study).count("failed") == 29


def test_a_familiar_error_that_never_ends_is_a_bug_in_a_large_finite_space():
    objective = scripted(RuntimeError("out of memory"), 1, RuntimeError("device lost"))
    with pytest.raises(RuntimeError, match="device lost") as caught:
        minimize(objective, {"x": Integer(1, 10_000)}, 50)
    assert statuses(caught.value.study) == ["failed", "done"] + ["cancelled"] * 15


def test_quick_errors_that_overtake_a_slow_success_are_no_bug():
    study, calls = Study(LINE), count()

    def objective(params):
        call = next(calls)
        if call == 0:
            wait_until(lambda: statuses(study).count("failed") >= 8)
        elif call <= 8:
            raise ValueError
        return 1

    with ThreadPoolExecutor(2) as pool:
        study.optimize(objective, 12, n_parallel=2, executor=pool)
    assert sorted(statuses(study)) == ["done"] * 4 + ["failed"] * 8


def test_ctrl_c_returns_the_study_and_never_blames_the_point():
    study = minimize(scripted(1, 2, KeyboardInterrupt()), LINE, 5)
    for _ in range(2):
        study.optimize(scripted(KeyboardInterrupt()), 5)
    assert (study.stop_reason, statuses(study)) == ("interrupted", ["done", "done", "pending"])
    (interrupted,) = study.pending
    assert study.optimize(identity, 3).trials[2].value == interrupted.params["x"]


@pytest.mark.parametrize("instead", [RuntimeError("clean-up failed"), SystemExit(1)])
def test_ctrl_c_that_the_objective_turns_into_another_exception_still_stops_cleanly(instead):
    def objective(params):
        try:
            signal.raise_signal(signal.SIGINT)
        finally:
            raise instead

    study = Study(LINE)
    study.add({"x": 0}, 1)
    study.optimize(objective, 3)
    assert (study.stop_reason, statuses(study)) == ("interrupted", ["done", "pending"])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_that_python_drops_in_a_garbage_collection_still_stops_the_run():
    def objective(params):
        gc.callbacks.append(lambda *_: signal.raise_signal(signal.SIGINT))
        gc.collect(0)
        gc.callbacks.pop()
        return 1

    study = minimize(objective, LINE, 3)
    assert (study.stop_reason, statuses(study)) == ("interrupted", ["done"])


def test_ctrl_c_waits_for_a_suggestion_to_end_and_leaves_no_lock_file(tmp_path):
    ended = []

    def suggest(*history):
        signal.raise_signal(signal.SIGINT)
        ended.append(True)
        return [0.5]

    study = minimize(identity, LINE, 3, path=tmp_path / "a.db", suggester=suggesting(suggest))
    with pytest.raises(KeyboardInterrupt):
        study.ask()
    assert (study.stop_reason, study.trials, ended) == ("interrupted", [], [True, True])
    assert os.listdir(tmp_path) == ["a.db"]


def test_a_users_own_handler_decides_what_ctrl_c_does():
    presses = []
    signal.signal(signal.SIGINT, lambda *_: presses.append(1))
    study = minimize(lambda params: signal.raise_signal(signal.SIGINT) or 1, LINE, 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    assert (study.stop_reason, presses) == ("n_trials", [1, 1])


def test_a_ctrl_c_that_the_caller_is_handling_does_not_stop_a_new_run():
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        study = minimize(scripted(ValueError(), 1), LINE, 2)
    assert statuses(study) == ["failed", "done"]


def test_ctrl_c_keeps_a_value_that_had_arrived_but_not_a_failure_that_it_may_have_caused():
    class Pool(Executor):
        """Both trials end, and Ctrl-C comes, while a third is being started."""

        def __init__(self):
            self.jobs = []

        def submit(self, function, *job):
            if len(self.jobs) < 2:
                self.jobs.append((Future(), job))
                return self.jobs[-1][0]
            for future, earlier in self.jobs:
                future.set_result(function(*earlier))
            raise KeyboardInterrupt

    objective = scripted(1, OSError("the training program died of SIGINT"))
    study = minimize(objective, LINE, 5, n_parallel=3, executor=Pool())
    assert statuses(study) == ["done", "pending", "pending"]


def exit_at_zero(params):
    return params["x"] or sys.exit(1)


def test_a_point_that_exits_twice_fails_and_the_study_can_be_finished():
    study = Study({"x": Integer(0, 2)})
    for _ in range(2):
        with pytest.raises(SystemExit):
            study.optimize(exit_at_zero, 3)
    study.optimize(exit_at_zero, 3)
    assert {t.params["x"]: t.value for t in study.trials} == {0: None, 1: 1, 2: 2}


def test_an_exit_in_a_worker_does_not_end_the_tuner():
    with ThreadPoolExecutor(2) as pool:
        study = minimize(exit_at_zero, {"x": Integer(0, 2)}, 3, n_parallel=2, executor=pool)
    assert {t.params["x"]: t.value for t in study.trials} == {0: None, 1: 1, 2: 2}


def test_a_callback_sees_each_stored_trial_and_can_stop_the_run():
    def callback(study, trial):
        assert study.trials[-1] == trial
        return trial.number == 2

    study = minimize(identity, LINE, 50, callback=callback)
    assert (len(study.trials), study.stop_reason) == (3, "callback")


def test_only_true_from_a_callback_stops_the_run():
    answers = iter([io.StringIO().write("logged"), [1], np.ones(2), np.False_, np.array(True)])
    study = minimize(identity, LINE, 50, callback=lambda study, trial: next(answers))
    assert (len(study.trials), study.stop_reason) == (5, "callback")


def test_a_copy_of_a_study_in_memory_made_during_a_trial_can_be_finished():
    study, copies = Study(LINE), []
    study.optimize(lambda params: copies.append(pickle.dumps(study)) or 1, 1)
    assert statuses(pickle.loads(copies[0]).optimize(identity, 2)) == ["done", "done"]


def test_a_timeout_lets_the_running_trial_finish():
    study = minimize(lambda params: time.sleep(0.05) or 1, LINE, timeout=0.2)
    assert study.stop_reason == "timeout"
    assert statuses(study) == ["done"] * len(study.trials)
    assert len(study.trials) <= 4


def test_the_tuners_share_agrees_with_the_timings_in_the_table():
    study = minimize(lambda params: time.sleep(0.01) or 1, LINE, 3)
    frame = study.to_frame()
    assert frame["seconds"].min() >= 0.01
    tuner = frame["tuner_seconds"].sum()
    assert study.tuner_share == pytest.approx(tuner / (tuner + frame["seconds"].sum()))


def test_the_bar_starts_from_the_stored_trials_and_shows_the_best_value(monkeypatch):
    screen = io.StringIO()
    monkeypatch.setattr(
        "gpbo.tuning.running.progress.progress_bar",
        lambda total, **_: tqdm(total=total, file=screen, mininterval=0),
    )
    study = Study(LINE, direction="maximize")
    study.add({"x": 0}, 2.5)
    study.optimize(scripted(1, 7), 3)
    frames = screen.getvalue().split("\r")
    assert any("2/3" in frame and "best 2.5," in frame for frame in frames)
    assert "3/3" in frames[-1] and "best 7," in frames[-1]


def test_each_trial_is_encoded_once(monkeypatch):
    calls, encode = count(), Space.encode
    monkeypatch.setattr(Space, "encode", lambda *args: (next(calls), encode(*args))[1])
    minimize(identity, LINE, 100)
    assert next(calls) == 99


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_trials": -1}, "n_trials must be"),
        ({"n_trials": 2.5}, "n_trials must be"),
        ({"n_trials": None}, "Nothing would end"),
        ({"n_parallel": 0}, "n_parallel must be"),
        ({"timeout": "1h"}, "number of seconds"),
        ({"seed": -1}, "seed must be"),
        ({"direction": "max"}, "'minimize' or 'maximize'"),
        ({"acquisition": "ei"}, "acquisition must be a function"),
        ({"callback": [print]}, "callback must be a function"),
        ({"objective": 0.5}, "objective must be a function"),
        ({"space": [Real(0, 1)]}, "A space is a dict"),
        ({"executor": ThreadPoolExecutor()}, "requires n_parallel"),
        ({"executor": "dask", "n_parallel": 2}, "get_executor"),
    ],
)
def test_a_bad_argument_is_named_before_a_file_is_made(tmp_path, arguments, message):
    call = {"objective": identity, "space": LINE, "n_trials": 3, "path": tmp_path / "study.db"}
    with pytest.raises((TypeError, ValueError), match=message):
        minimize(**call | arguments)
    assert not list(tmp_path.iterdir())
