"""What a study keeps and counts: outcomes, limits, rules, the queue, narrowing and spreadsheets."""

import io
import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from tuning_tools import LINE, Study, minimize, statuses

from bo_space import Candidates, Choice, Integer, Mixture, Real

FAST = {"ms": (None, 5)}
BOTH = {"error": "minimize", "speed": "maximize"}
LAB = {
    "heat": Real(20, 80, step=10),
    "salt": Choice([None, "NaCl", "KCl"]),
    "grams": Integer(1, 9, when={"salt": ["NaCl", "KCl"]}),
    "blend": Mixture(["water", "oil"], total=100),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.db"


def numbers(trials):
    return [trial.number for trial in trials]


def test_a_trial_outside_the_limits_is_done_but_never_the_best(path):
    study = Study(LINE, path=path, limits=FAST)
    study.add({"x": 0.1}, {"value": 1, "ms": 9})
    study.add({"x": 0.2}, {"value": 2, "ms": 6, "watts": np.float32(3)})
    with pytest.raises(ValueError, match=r"closest is trial 1, with \{'ms': 6.0\}"):
        _ = study.best_params
    assert study.pareto() == [] and "none within the limits" in repr(study)

    study.add({"x": 0.3}, {"value": 3, "ms": 5, "watts": math.nan})
    study.add({"x": 0.4}, {"value": 0, "ms": math.nan})
    study.add({"x": 0.5}, math.nan)
    loaded = Study.load(path)
    assert statuses(loaded) == ["done"] * 3 + ["failed"] * 2
    assert (loaded.best_value, loaded.trials[3].error) == (3, "The ms was nan.")
    frame = loaded.to_frame()
    assert frame.loc[1, ["value", "ms", "watts", "x"]].tolist() == [2, 6, 3, 0.2]
    assert frame["within_limits"].tolist() == [False, False, True, False, False]


def test_options_left_out_are_the_stored_ones_and_others_replace_them(path, capsys):
    first = Study(LINE, seed=1, path=path, limits=FAST, noise_std=2)
    first.add({"x": 0.1}, {"value": 1, "ms": 9})
    contents = path.read_bytes()
    assert Study(LINE, path=path).goal == Study(LINE, path=path, limits=FAST).goal == first.goal
    assert (path.read_bytes(), capsys.readouterr().err) == (contents, "")

    Study.load(path, limits={"ms": (0, 10)}, noise_std={"ms": 1})
    assert "now has limits={'ms': (0.0, 10.0)}, in place of {'ms'" in capsys.readouterr().err
    assert (first.best_value, first.goal.noise_std, Study.load(path).seed) == (1, {"ms": 1}, 1)
    with pytest.raises(ValueError, match="within the limits"):
        _ = Study.load(path, limits={"watts": (None, 1)}).best_value  # which was never measured
    assert Study.load(path, limits={}).goal.is_plain


def test_several_objectives_have_a_front_and_no_best():
    study = Study(LINE, direction=BOTH, limits={"error": (None, 8)})
    for error, speed in [(5, 5), (1, 1), (3, 1), (9, 9), (5, 5), (2, 4)]:
        study.add({"x": 0.5}, {"error": error, "speed": speed})
    assert numbers(study.pareto()) == [1, 5, 0, 4]
    assert study.trials[0].value is None
    for question in (lambda: study.best_value, study.recommend, study.expected_gain):
        with pytest.raises(ValueError, match="pareto"):
            question()
    assert study.correct(2, {"speed": 7}).outcomes == {"error": 3, "speed": 7}
    assert numbers(study.pareto()) == [1, 5, 2]


def test_one_named_objective_is_the_value():
    study = Study(LINE, direction={"yield": "maximize"})
    study.add({"x": 0.1}, 3)
    study.add({"x": 0.2}, {"yield": 4, "value": 0, "x": 7})
    assert study.best_value == 4
    columns = study.to_frame()[["value", "yield", "outcome_value", "outcome_x", "x"]]
    assert columns.iloc[1].tolist() == [4, 4, 0, 7, 0.2] and columns["yield"][0] == 3


@pytest.mark.parametrize("result", [1.0, {"value": 1.0, "msec": 2.0}])
@pytest.mark.parametrize("threads", [False, True])
def test_a_missing_outcome_stops_the_run_and_costs_no_trial(result, threads):
    study = Study(LINE, limits=FAST)
    with ThreadPoolExecutor(2) as pool, pytest.raises(ValueError, match=r"lacks \['ms'\]"):
        study.optimize(lambda params: result, 3, n_parallel=1, executor=pool if threads else None)
    assert statuses(study.optimize(lambda params: {"value": 1, "ms": 2}, 3)) == ["done"] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"direction": {"a": "min"}}, "direction must be"),
        ({"direction": ["minimize", "maximize"]}, "direction must be"),
        ({"direction": dict.fromkeys("abcde", "minimize")}, "1 to 4 objectives"),
        ({"direction": BOTH, "noise_std": 1}, "noise_std is a dict"),
        ({"direction": BOTH, "acquisition": min}, "judges one objective"),
        ({"limits": {"ms": 5}}, r"Give \(low, high\)"),
        ({"limits": {"ms": (5, 1)}}, "low below high"),
        ({"limits": {"ms": (None, math.nan)}}, "need a number"),
        ({"noise_std": -1}, "cannot be negative"),
        ({"noise_std": {"ms": 1}}, r"names \['ms'\]"),
        ({"allowed": "x < 1"}, "allowed must be a function"),
        ({"start": [{"y": 1}]}, "Unknown parameters"),
        ({"trial_timeout": 0}, "positive number of seconds"),
    ],
)
def test_a_bad_option_is_named_before_a_file_is_made(path, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        minimize(len, LINE, 1, path=path, **options)
    assert not path.exists()


def test_a_rules_verdicts_are_stored_and_a_new_rule_judges_anew(path):
    study = Study(LINE, path=path, allowed=lambda params: params["x"] > 0.5)
    study.add({"x": 0.1}, 1)
    study.add({"x": 0.9}, 2)
    study.enqueue({"x": 0.8})
    assert Study.load(path).best_value == 2
    assert Study.load(path, allowed=lambda params: params["x"] < 0.5).best_value == 1
    assert study.to_frame()["allowed"].tolist() == [True, False, False]
    assert statuses(study) == ["done", "done", "cancelled"]
    with pytest.raises(ValueError, match=r"Study.load\(path, allowed="):
        minimize(len, LINE, 9, path=path)


def test_starting_points_come_first_and_are_never_queued_twice(path):
    start = [{"x": 0.25}, {"x": 0.75}, {"x": 0.25}]
    with pytest.raises(KeyError):
        minimize(lambda params: params["typo"], LINE, 1, path=path, start=start)
    for n_trials in (1, 3, 4):
        study = minimize(lambda params: params["x"], LINE, n_trials, path=path, start=start)
    values = [trial.value for trial in study.trials]
    assert values[:3] == [None, 0.75, 0.25] and len(set(values)) == len(values) == 5


def test_queued_points_are_handed_out_in_order_by_any_process(path):
    study = Study(LINE, path=path)
    queued = [study.enqueue({"x": 0.5}), study.enqueue({"x": 0.5})]
    assert study.to_frame()["queued"].all()
    batch = Study.load(path).ask_batch(2) + study.ask_batch(1)
    assert numbers(batch) == numbers(study.pending) == [0, 1, 2]
    study.tell(queued[1], 1)
    assert statuses(study.optimize(lambda params: 2, 2)) == ["pending", "done", "pending", "done"]


def test_a_batch_is_short_where_the_space_runs_out():
    assert len(Study({"n": Integer(1, 3)}).ask_batch(5)) == 3


def test_results_off_the_grid_or_out_of_range_count_until_a_narrowing_passes_them(path):
    study = Study({"heat": Real(20, 80, step=10), "salt": Choice(["a", "b"])}, path=path)
    study.add({"heat": 41.3, "salt": "a"}, 3)
    study.add({"heat": 30, "salt": "b"}, 2)
    with pytest.warns(UserWarning, match=r"heat=80\.4 of trial 2 is outside"):
        study.tell(study.ask(), 1, params={"heat": 80.4, "salt": "a"})
    for heat, salts, best in [
        (Real(0, 80), ["a", "b"], 80.4),
        (Real(20, 50), ["a", "b"], 30),
        (Real(20, 50), ["a"], 41.3),
        (Real(20, 90), ["a"], 80.4),
    ]:
        study.update_space({"heat": heat, "salt": Choice(salts)})
        assert Study.load(path).best_params["heat"] == best
        assert not study.space.beyond(study.cancel(study.ask()).params)
    assert statuses(study)[:3] == ["done"] * 3
    study.update_space({"heat": Real(0, 1), "salt": Choice(["a"])})
    assert study.correct(0, value=4).params["heat"] == 41.3
    with pytest.raises(ValueError, match="excludes every result"):
        _ = study.best_value


MODELS = {
    "model": Choice(["svm", "tree", "forest"]),
    "C": Real(1, 9, when={"model": "svm"}),
    "depth": Integer(1, 8, when={"model": ["tree", "forest"]}),
}


@pytest.mark.parametrize(
    ("narrowed", "best"),
    [
        ({"model": Choice(["tree", "forest"]), "depth": MODELS["depth"]}, 2),
        ({"model": Choice(["tree", "forest"]), "depth": Integer(1, 8)}, 2),
        ({"model": Choice(["tree"]), "depth": Integer(1, 8, when={"model": "tree"})}, 3),
    ],
)
def test_a_branch_can_be_dropped_and_brought_back_with_its_results(path, narrowed, best):
    points = [{"model": "svm", "C": 2}, {"model": "forest", "depth": 3}]
    points += [{"model": "tree", "depth": depth} for depth in (4, 5)]
    study = Study(MODELS, path=path)
    for value, point in enumerate(points, 1):
        study.add(point, value)
    study.update_space(narrowed)
    study = Study.load(path, allowed=lambda params: params["depth"] > 0)
    assert study.best_value == best and study.recommend().params["model"] != "svm"
    assert study.cancel(study.ask()).params.keys() == {"model", "depth"}
    assert study.correct(0, value=0).params == points[0] and study.to_frame()["C"][0] == 2

    Study.load(path).update_space(MODELS)
    assert study.best_value == 0 and [trial.params for trial in study.trials[:4]] == points


def test_a_wrong_start_leaves_the_stored_options_alone(path):
    study = Study(LINE, path=path, limits=FAST, start=[{"x": 0.5}])
    with pytest.raises(ValueError, match="Unknown parameters"):
        Study.load(path, limits={}, start=[{"y": 0.5}])
    assert (study.goal.limits, repr(study)) == (FAST, "<Study to minimize: 1 pending>")


def test_candidates_are_stored_and_can_be_narrowed(path, tmp_path):
    table = pd.DataFrame({"name": ["a", "b", "c"], "mass": [0.1, 0.7, 1 / 3], "n": [1, 2, 2]})
    study = Study(Candidates(table), path=path)
    for value, row in enumerate(table.to_dict("records")):
        study.add(row, value)
    shutil.copy(path, tmp_path / "copy.db")
    assert Study(Candidates(table[::-1]), path=tmp_path / "copy.db").space == Candidates(table)
    with pytest.raises(ValueError, match=r"another space.*Candidates\(2 rows"):
        Study(Candidates(table[1:]), path=path)
    study.update_space(Candidates(table[1:]))
    assert Study.load(path).best_params == {"name": "b", "mass": 0.7, "n": 2}


CLEAN = """run,heat,salt,grams,water,oil,yield
1,41.3,NaCl,2,60,40,71.5
2,30,,,100,0,12
3,80,KCl,9,50,50,failed
"""
AS_SAVED = """Run, HEAT ,Salt,grams,Water,blend.oil,Yield,notes
1, 41.3 ,nacl ,2.0,60,40, 71.5,=1+1
,,,,,,,
2,30,none,5,100,,12,
3,80, KCL,9,50,50,Failed,boiled over
"""


def sheet(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


@pytest.mark.parametrize("frame", [sheet(CLEAN), sheet(AS_SAVED), sheet(AS_SAVED, dtype=str)])
def test_a_spreadsheet_is_read_as_people_save_it_and_only_once(frame, capsys):
    study = Study(LAB)
    assert study.add_frame(frame, value="yield", key="run") == study.trials
    assert [(trial.key, trial.value, trial.params) for trial in study.trials] == [
        ("1", 71.5, {"heat": 41.3, "salt": "NaCl", "grams": 2, "blend": {"water": 60, "oil": 40}}),
        ("2", 12, {"heat": 30, "salt": None, "blend": {"water": 100, "oil": 0}}),
        ("3", None, {"heat": 80, "salt": "KCl", "grams": 9, "blend": {"water": 50, "oil": 50}}),
    ]
    study.add_frame(sheet(CLEAN + "4,20,,,0,100,5"), value="yield", key="run")
    assert (len(study.trials), capsys.readouterr().err) == (4, "")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("80,KCl", "800,KCl", "Row 2: heat=800.0 is outside.*update_space"),
        ("KCl", "KI", "Row 2: salt='KI' is not an option.*update_space"),
        ("KCl,9", "KCl,", r"Row 2: The point has no value for \['grams'\]"),
        ("41.3", "41.3 C", "Row 0: heat must be a number, not '41.3 C'"),
        ("71.5", '"71,5"', "Row 0: yield='71,5' is no number"),
        ("\n3,", "\n1,", "Row 2: run is '1', as in row 0"),
        ("\n3,", "\n,", "Row 2: run is blank"),
        ("heat", "temp", "no column 'heat': it has.*'temp'"),
        ("yield", "result", "no column 'yield'"),
    ],
)
def test_one_wrong_row_is_named_and_none_is_added(path, old, new, message):
    study = Study(LAB, path=path)
    with pytest.raises((TypeError, ValueError), match=message):
        study.add_frame(sheet(CLEAN.replace(old, new)), value="yield", key="run")
    assert study.trials == Study.load(path).trials == []


def test_a_blank_result_is_a_failure_with_a_warning():
    with pytest.warns(UserWarning, match=r"'yield' is blank in row\(s\) \[2\]"):
        trials = Study(LAB).add_frame(sheet(CLEAN.replace("failed", "")), "yield")
    assert [trial.status for trial in trials] == ["done", "done", "failed"]


@pytest.mark.parametrize(
    "direction", [BOTH, {"value": "minimize", "speed": "maximize"}, {"error": "minimize"}]
)
def test_a_studys_own_table_can_be_added_to_another(direction):
    space, limits = LAB | {"value": Real(0, 1)}, {"value": (0, 1)}
    first = Study(space, seed=0, direction=direction, limits=limits)
    first.optimize(lambda params: dict.fromkeys(direction, params["heat"]) | {"value": 0.5}, 8)
    first.tell(first.ask(), math.nan)
    first.cancel(first.ask_batch(2)[0])
    second = Study(space, direction=direction, limits=limits)
    second.add_frame(first.to_frame(), key="number")
    assert first.to_frame()["value"][:8].notna().all() == (direction != BOTH)
    assert statuses(second) == ["done"] * 8 + ["failed"]
    assert [(t.params, t.outcomes) for t in second.trials[:8]] == [
        (t.params, t.outcomes) for t in first.trials[:8]
    ]


def through_a_workbook(frame):
    frame.to_excel(file := io.BytesIO(), index=False)
    return pd.read_excel(file)


def test_options_survive_a_workbook_with_an_empty_row():
    space = {"stir": Choice([True, False]), "salt": Choice(["None", "KCl"])}
    space["dose"] = Choice([0.1 + 0.2, 1 / 7])
    first, last = (
        dict(zip(space, p, strict=True))
        for p in zip(*(c.options for c in space.values()), strict=True)
    )
    frame = pd.DataFrame([first | {"value": 1}, {}, last | {"value": 2}])
    trials = Study(space).add_frame(through_a_workbook(frame))
    assert repr([trial.params for trial in trials]) == repr([first, last])


def test_candidates_that_come_back_from_a_workbook_are_the_same_rows():
    table = pd.DataFrame(np.random.default_rng(0).random((20, 2)), columns=["a", "b"])
    trials = Study(Candidates(table)).add_frame(through_a_workbook(table.assign(value=1)))
    assert [trial.params for trial in trials] == table.to_dict("records")
