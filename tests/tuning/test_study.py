"""A study driven by hand, and the file that it keeps."""

import math
import pickle
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import pandas as pd
import pytest
from tuning_tools import LINE, TESTS, Study, statuses, suggesting

from bo_space import Choice, Integer, Mixture, Real
from bo_study import SpaceExhausted, StudyFileError, Trial

LAB = {"heat": Real(20, 80), "salt": Choice(["none", "NaCl"])}
WIDER = {"heat": Real(20, 120), "salt": Choice(["KCl", "none", "NaCl"])}
WIDEST = WIDER | {"heat": Real(0, 200)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lab ?#%é [1].db"


def test_a_trial_asked_for_by_hand_waits_through_restarts_and_runs(path):
    asked = Study(LINE, path=path).ask()
    Study(LINE, path=path).optimize(lambda params: params["x"], 3)
    study = Study.load(path)
    assert study.pending == [asked]
    study.tell(asked.number, -1, info={"who": "'; DROP TABLE trials", "curve": np.arange(2)})
    assert Study.load(path).best_trial.info == {"who": "'; DROP TABLE trials", "curve": [0, 1]}
    assert [file.name for file in path.parent.iterdir()] == [path.name]


def test_maximizing_gives_the_model_negated_values_without_cancelled_trials():
    seen = {}

    def suggest(X, y, pending, number):
        seen.update(X=X.tolist(), y=y, pending=pending.tolist(), number=number)
        return np.array([0.5])

    study = Study(LINE, direction="maximize", suggester=suggesting(suggest))
    for x, value in [(0.1, 1.0), (0.2, math.inf), (0.3, 9.0), (0.4, 4.0)]:
        study.add({"x": x}, value)
    study.ask()
    study.cancel(2)
    study.correct(0, value=2.0, params={"x": 0.15})
    study.ask()
    np.testing.assert_array_equal(seen.pop("y"), [-2.0, math.nan, -4.0])
    assert seen == {"X": [[0.15], [0.2], [0.4]], "pending": [[0.5]], "number": 5}
    assert (study.best_value, study.best_params) == (4.0, {"x": 0.4})


def test_corrections_and_missed_settings_stay_on_record(path):
    study = Study(LAB, path=path)
    asked = study.ask()
    study.tell(asked, 93, params={"heat": 61.5})
    study.correct(asked, value=0.93)
    study.correct(asked, value=0.93)
    trial = Study.load(path).trials[0]
    assert (trial.value, trial.params) == (0.93, asked.params | {"heat": 61.5})
    assert [(old["value"], old["params"]) for old in trial.history] == [
        (None, asked.params),
        (93, trial.params),
    ]


def test_a_cancelled_result_can_be_brought_back():
    study = Study(LINE)
    trial = study.add({"x": 0.5}, 7)
    cancelled = study.cancel(trial)
    assert (cancelled.value, cancelled.history[0]["value"]) == (None, 7)
    with pytest.raises(ValueError, match="No trial is done"):
        _ = study.best_value
    assert study.correct(trial, value=7).status == "done"


def test_a_notebook_run_again_from_the_top_changes_nothing(path):
    def notebook():
        study = Study(LAB, seed=0, path=path)
        first = study.add({"heat": 30, "salt": "none"}, 50, key="run 1")
        study.correct(first, value=0.5)
        study.cancel(study.add({"heat": 31, "salt": "none"}, 0.1, key=2))
        study.update_space(WIDER)
        study.add({"heat": 110, "salt": "KCl"}, 0.7, key="run 3")
        study.update_space(WIDEST)
        study.add({"heat": 5, "salt": "KCl"}, 0.2, key="run 4")
        assert study.pending or study.ask()
        return study.trials, study.space

    assert notebook() == notebook()
    assert len(Study.load(path).trials) == 5
    assert Study(LAB, path=path).space == WIDEST


@pytest.mark.parametrize("loaded", [False, True])
def test_a_return_to_an_earlier_space_takes_effect(path, loaded):
    Study(LAB, path=path).enqueue({"heat": 33, "salt": "none"})
    for salt in ["none", "NaCl", "none", "none", "NaCl", "none"]:
        study = Study.load(path) if loaded else Study(LAB, path=path)
        study.update_space(today := LAB | {"salt": Choice([salt])})
        assert Study.load(path).space == today
        assert study.tell(study.ask(), 1).params["salt"] == study.best_params["salt"] == salt


@pytest.mark.filterwarnings("ignore:heat=120.4")
def test_repeated_updates_cost_no_result_and_no_queued_point(path):
    def notebook():
        study = Study(LAB, seed=0, path=path)
        study.update_space(narrow := LAB | {"heat": Real(20, 50)})
        study.optimize(lambda params: 1, 2)
        study.update_space(WIDER)
        study.add({"heat": 120.4, "salt": "KCl"}, 0, key="overshot")
        study.optimize(lambda params: 1, 3, start=[{"heat": 100, "salt": "KCl"}])
        return narrow, study.trials, study.best_value

    narrow, *_ = first = notebook()
    assert notebook() == first
    study = Study.load(path)
    study.update_space(narrow)
    assert study.ask().params["heat"] <= 50
    study.update_space(WIDER)
    assert study.ask().params["heat"] == 100


@pytest.mark.parametrize("stir", [{}, {"stir": Integer(0, 9, when={"salt": "KCl"})}])
def test_a_repeated_update_takes_no_later_parameter_from_the_trials(path, stir, capsys):
    def notebook():
        study = Study(LAB, seed=0, path=path)
        study.update_space(WIDER | stir)
        study.add({"heat": 30, "salt": "none"}, 1, key=1)
        study.update_space(WIDER | {"stir": Integer(0, 9)}, fill={"stir": 0})
        study.add({"heat": 30, "salt": "none", "stir": 5}, 2, key=2)
        return study.trials, study.space

    assert notebook() == notebook()
    assert "other parameters by now" in "".join(capsys.readouterr())


def test_a_clock_that_is_set_back_gives_no_negative_time_and_no_repeat(monkeypatch):
    avoided = []

    def suggest(X, y, pending, number):
        avoided[:] = pending.ravel()
        return np.array([number / 10])

    study, earlier = Study(LINE, suggester=suggesting(suggest)), time.time() - 3600
    trial = study.ask()
    monkeypatch.setattr(time, "time", lambda: earlier)
    told = study.tell(trial, 1)
    assert (told.seconds, told.finished) == (0, told.started)
    monkeypatch.setattr("gpbo.tuning.proposer.Trial", partial(Trial, started=earlier))
    study.cancel(study.ask())
    study.ask()
    assert avoided == [0.1]


def test_an_open_study_follows_an_update_made_elsewhere(path):
    study = Study(LAB, seed=0, path=path)
    study.tell(study.ask(), 1)
    Study.load(path).update_space(WIDER)
    assert max(study.ask().params["heat"] for _ in range(20)) > 80


def test_a_new_parameter_needs_its_value_so_far():
    study = Study({"n": Integer(1, 3)})
    study.add({"n": 2}, 1)
    space = {"n": Real(1, 3), "stir": Choice([False, True])}
    with pytest.raises(ValueError, match="fill="):
        study.update_space(space)
    study.update_space(space, fill={"stir": False})
    assert repr(study.best_params) == "{'n': 2.0, 'stir': False}"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda study: study.tell(1, "0.9"), "one number, not '0.9'"),
        (lambda study: study.tell(1, None), "one number"),
        (lambda study: study.tell(1, True), "one number"),
        (lambda study: study.tell(1, np.ones(2)), "one number"),
        (lambda study: study.tell(1, 1, info={1, 2}), "info must be JSON"),
        (
            lambda study: study.tell(1, 1, params={"heat": 900}),
            "heat=900.0 is outside.*update_space",
        ),
        (lambda study: study.tell(0, 1), "already told 0.5.*correct"),
        (lambda study: study.tell(7, 1), "Trial 7 is unknown"),
        (lambda study: study.cancel(-1), "Trial -1 is unknown"),
        (lambda study: study.tell({"heat": 30}, 1), "use add"),
        (lambda study: study.cancel(Study(LAB).ask()), "another study"),
        (lambda study: study.correct(1, value=1), "pending.*tell"),
        (lambda study: study.correct(0), "Nothing to correct"),
        (lambda study: study.add({"heat": 30}, 1), r"no value for \['salt'\]"),
        (lambda study: study.add({"heat": 30, "salt": "KCl"}, 1), "not an option"),
        (lambda study: study.add({"heat": 30, "salt": "none"}, 1, key=math.nan), "key must be"),
        (lambda study: study.update_space(LAB | {"salt": Real(0, 1)}), "Trial 0 does not fit"),
        (lambda study: study.tell(1, {"yield": 1}), r"lacks \['value'\]"),
        (lambda study: study.tell(1, {"value": 1, "note": "ok"}), "outcome 'note' must be one"),
        (lambda study: study.enqueue({"heat": 30}), "no value for"),
        (lambda study: study.ask_batch(0), "size must be"),
        (lambda study: study.ask_batch(None), "size must be"),
        (lambda study: study.recommend(level=95), "between 0 and 1"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(path, mistake, message):
    study = Study(LAB, path=path)
    study.add({"heat": 30, "salt": "none"}, 0.5)
    study.ask()
    trials, contents = study.trials, path.read_bytes()
    with pytest.raises((TypeError, ValueError), match=message):
        mistake(study)
    assert (study.trials, study.space, path.read_bytes()) == (trials, LAB, contents)


def test_changing_what_a_study_hands_out_does_not_change_the_study():
    study = Study(LINE)
    study.add({"x": 0.5}, 1, info=[1]).params.clear()
    study.best_params.clear()
    study.trials[0].info.clear()
    assert (study.best_params, study.best_trial.info) == ({"x": 0.5}, [1])


def test_options_come_back_with_their_types(path):
    options = [True, 1, 1.0, None, "1", (1, (True, "a")), (), math.inf, 2**70]
    study = Study({"option": Choice(options)}, path=path)
    for _ in options:
        study.ask()
    with pytest.raises(SpaceExhausted, match="update_space"):
        study.ask()
    loaded = Study.load(path)
    assert repr(loaded.space["option"].options) == repr(tuple(options))
    assert sorted(map(repr, loaded.to_frame()["option"])) == sorted(map(repr, options))


def test_a_drawn_seed_is_stored_so_that_a_resumed_study_goes_on_alike(path):
    first = Study(LINE, path=path)
    twin = Study(LINE, seed=first.seed)
    assert first.ask().params == twin.ask().params
    assert Study(LINE, path=path).ask().params == twin.ask().params


def test_another_space_or_direction_is_refused_with_the_difference(path):
    Study(LAB, path=path, direction="maximize")
    with pytest.raises(
        ValueError, match=r"'heat' was Real\(20.0, 80.0\) and is now Real\(20.0, 12"
    ):
        Study(WIDER, path=path, direction="maximize")
    with pytest.raises(ValueError, match="direction='maximize', not 'minimize'"):
        Study(LAB, path=path)
    reordered = {"salt": Choice(["NaCl", "none"]), "heat": Real(20, 80)}
    assert list(Study(reordered, path=path, direction="maximize").space) == ["heat", "salt"]


@pytest.mark.parametrize("kind", ["text", "one byte", "database", "write-ahead database"])
def test_a_file_that_is_not_a_study_is_left_untouched(path, kind):
    if "database" in kind:
        with closing(sqlite3.connect(path)) as database:
            database.execute(f"PRAGMA journal_mode = {'WAL' if 'ahead' in kind else 'DELETE'}")
            database.execute("CREATE TABLE trials (x)")
    else:
        path.write_text("x,y\n1,2\n" * 50 if kind == "text" else "\n")
    contents = path.read_bytes()
    for open_it in (Study.load, lambda path: Study(LINE, path=path)):
        with pytest.raises(ValueError, match="is not a study"):
            open_it(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [contents]


def test_missing_newer_damaged_and_replaced_files_are_named(path):
    with pytest.raises(FileNotFoundError, match="no study at"):
        Study.load(path)
    assert not path.exists()

    old = Study(LINE, path=path)
    path.unlink()
    Study(LINE, path=path)
    with pytest.raises(StudyFileError, match="has been replaced"):
        old.add({"x": 0}, 1)

    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 4")
    with pytest.raises(ValueError, match="format version 4"):
        Study.load(path)

    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match="damaged"):
        Study.load(path)


def test_a_file_of_format_version_1_opens_and_resumes(path):
    shutil.copy(TESTS / "fixtures" / "study_v1.db", path)
    study = Study.load(path)
    assert (study.direction, study.seed) == ("maximize", 7)
    assert study.space == {
        "rate": Real(1e-5, 10, log=True),
        "depth": Integer(2, 8, step=2),
        "shape": Choice([None, True, 1, 1.0, "a", (2, 3)]),
    }
    assert statuses(study) == ["done", "failed", "cancelled", "pending", "pending"]
    best = study.best_trial
    assert best.params == {"rate": 0.01, "depth": 4, "shape": (2, 3)}
    assert (best.value, best.history[0]["value"], best.key, best.info) == (0.39, 0.93, "a", [1])
    assert study.trials[1].error == "ValueError: diverged"
    study.optimize(lambda params: 0.0, 3)
    assert statuses(study)[3:] == ["pending", "done"]
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (3,)
    assert Study.load(path).trials == study.trials and study.trials[0] == best


def test_a_file_of_format_version_3_keeps_curves_blocks_and_earlier_results(path):
    shutil.copy(TESTS / "fixtures" / "study_3" / "context.db", path)
    study = Study.load(path)
    assert (study.direction, study.goal.outcome_range) == (0.5, {"value": (0, None)})
    assert study.space["gas"].descriptors == ((29.0, 0.0), (40.0, 1.0))
    assert study._storage.settings.max_steps == 4
    assert [len(earlier.losses) for earlier in study._storage.settings.earlier] == [9]
    frame = study.to_frame()
    assert frame["block"].tolist()[8:] == ["Monday", 2, None]
    assert frame["curve"].tolist()[9:] == [[9, 8], [3, math.inf]]
    assert frame["status"].tolist()[9:] == ["stopped", "pending"] and study.trials[10].stop_advised


def test_a_file_of_format_version_2_opens_and_resumes(path):
    shutil.copy(TESTS / "fixtures" / "study_v2.db", path)
    study = Study.load(path)
    assert (study.direction, study.seed) == ({"yield": "maximize", "cost": "minimize"}, 7)
    assert (study.goal.limits, study.goal.noise_std) == ({"ppm": (None, 5)}, {"yield": 2})
    assert study.space == {
        "stir": Choice([False, (1, 2)]),
        "speed": Choice([1, 5, 20], ordered=True, when={"stir": (1, 2)}),
        "blend": Mixture(["a", "b"], total=10, step=1),
        "heat": Real(20, 60),
    }
    frame = study.to_frame()
    assert frame["status"].tolist() == ["done"] * 4 + ["failed", "pending"]
    assert frame["in_space"].tolist() == [True, False, True, True, True, True]
    assert frame["allowed"].tolist() == [True, True, False, True, True, True]
    assert frame["within_limits"].tolist() == [True, True, True, False, False, False]
    (best,) = study.pareto()
    assert best.params == {"stir": (1, 2), "speed": 5, "blend": {"a": 3, "b": 7}, "heat": 41.3}
    assert (best.outcomes["yield"], best.history[0]["outcomes"]["yield"]) == (63, 36)
    assert study.ask().number == 5
    with pytest.raises(ValueError, match="allowed="):
        study.ask()
    assert Study.load(path, allowed=lambda params: True).ask().number == 6


def test_threads_can_share_a_study():
    study = Study(LINE)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: study.tell(study.ask(), 1), range(60)))
    assert len({trial.params["x"] for trial in study.trials}) == len(study.trials) == 60


def test_a_study_in_memory_can_be_pickled_and_goes_on_alike():
    study = Study(LINE)
    study.tell(study.ask(), 1)
    copy = pickle.loads(pickle.dumps(study))
    assert copy.trials == study.trials
    assert copy.ask().params == study.ask().params


def test_the_table_keeps_parameters_named_like_its_columns_and_its_rows_can_be_added():
    space = {"value": Real(0, 1), "n": Integer(1, 5)}
    study = Study(space)
    assert study.to_frame().empty
    study.add(pd.Series({"value": 0.25, "n": 3}), np.float32(2))
    study.ask()
    frame = study.to_frame()
    assert frame.loc[0, ["value", "param_value", "n", "status"]].tolist() == [2, 0.25, 3, "done"]
    assert frame["finished"].isna().tolist() == [False, True]
    assert frame["tuner_seconds"][1] > 0
