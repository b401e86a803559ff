"""Tables of any library as candidates, results and questions, and sheets that are added again."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from tuning_tools import Study, statuses

import bo_study
from bo_space import Candidates, Choice, Integer, Mixture, Real

STOCK = {"name": ["THF", "DMF", "DMSO"], "boils": [66, 153, 189], "price": [1.5, 2.25, 4.0]}
LIBRARIES = [
    pl.DataFrame,
    pl.LazyFrame,
    pa.table,
    lambda columns: pl.DataFrame(columns).cast({"name": pl.Categorical, "price": pl.Decimal(9, 2)}),
    lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
    lambda columns: pd.DataFrame(columns).convert_dtypes(),
    lambda columns: pd.DataFrame(columns).to_dict("records"),
    lambda columns: pd.DataFrame(columns).set_index("name"),
    lambda columns: pd.DataFrame(columns).set_index("name", drop=False),
    lambda columns: pd.DataFrame(columns).set_index(["name", "boils"]),
    lambda columns: pd.DataFrame(columns, index=[7, 3, 5]),
]
ROWS = pd.DataFrame(STOCK).to_dict("records")
BENCH = {"heat": Real(20, 80), "salt": Choice(["NaCl", "KCl"])}


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def add(study, *rows, **options):
    text = "\n".join(["run,heat,salt,value", *rows])
    return study.add_frame(read(text, **options), key="run")


@pytest.mark.parametrize("table", LIBRARIES)
def test_any_table_gives_the_same_candidates_results_and_starts(table):
    space = Candidates(table(STOCK))
    assert repr(space.table) == repr(STOCK) and space.is_label.tolist() == [True, False, False]
    trials = Study(space).add_frame(table(STOCK | {"value": [3, 1, 2]}), key="name")
    assert [(t.params, t.value, t.key) for t in trials] == list(
        zip(ROWS, [3, 1, 2], STOCK["name"], strict=True)
    )
    assert [trial.params for trial in Study(space, start=table(STOCK)).trials] == ROWS


def test_any_table_gives_the_same_predictions():
    study = bo_study.Study(Candidates(ROWS), seed=0)
    study.add_frame(pd.DataFrame(STOCK).assign(value=[3, 1, 2]))
    expected = study.predict(pd.DataFrame(STOCK)).to_numpy().tolist()
    for table in LIBRARIES:
        assert study.predict(table(STOCK)).to_numpy().tolist() == expected


@pytest.mark.parametrize("convert", [lambda it: it, pa.Table.from_pandas])
def test_names_in_the_index_keep_isomers_apart(convert):
    isomers = pd.DataFrame({"mass": [106.2, 106.2, 92.1]}, ["o-xylene", "p-xylene", "toluene"])
    assert Candidates(convert(isomers)).table == {
        "index": ["o-xylene", "p-xylene", "toluene"],
        "mass": [106.2, 106.2, 92.1],
    }


@pytest.mark.parametrize("dtype", [int, float, str])
def test_a_serial_number_in_the_index_is_a_name_and_no_quantity(dtype):
    frame = pd.DataFrame({"x": [1.5, 1.5, 2.5]}, pd.Index([101, 7, 55], name="id").astype(dtype))
    study = Study(space := Candidates(frame), start=frame.iloc[[1]])
    assert space.is_label.tolist() == [True, False]
    assert study.ask().params == {"id": "7", "x": 1.5}
    assert study.add_frame(frame.assign(value=1))[0].params == {"id": "101", "x": 1.5}
    assert Candidates(frame.reset_index().set_index("id", drop=False))["id"].high == 101
    assert Candidates(frame.set_axis(pd.Index([20, 20, 80], name="heat")))["heat"].high == 80


def test_a_study_stored_without_the_index_says_how_to_go_on(tmp_path):
    frame = pd.DataFrame(STOCK).set_index("name")
    Study(Candidates(frame.reset_index(drop=True)), path=tmp_path / "study.db")
    with pytest.raises(ValueError, match=r"reset_index\(drop=True\)"):
        Study(Candidates(frame), path=tmp_path / "study.db")


def test_labels_with_a_number_and_a_word_are_options_if_they_repeat():
    frame = pd.DataFrame({"plate": ["96 well", "384 well"] * 2, "x": range(4)})
    assert Candidates(frame)["plate"] == Choice(["96 well", "384 well"])
    with pytest.raises(ValueError, match="numbers written as text"):
        Candidates(frame.assign(plate=["0,5", "1,25"] * 2))


@pytest.mark.parametrize("name", [None, "day"])
@pytest.mark.parametrize("convert", [lambda it: it, pd.DatetimeIndex.to_period, lambda it: it.date])
def test_dates_in_the_index_are_names(name, convert):
    index = pd.Index(convert(pd.date_range("2024-01-01", periods=2)), name=name)
    table = Candidates(pd.DataFrame({"x": 1}, index)).table
    assert table[name or "index"] == ["2024-01-01", "2024-01-02"]


@pytest.mark.parametrize(
    "cells",
    [["0,5", "1,25", "3"], ["$1.5", "$400", "$7"], ["5 mg", "1 g", "2 g"], ["5%", "9%", "?"]],
)
def test_numbers_in_disguise_are_refused_unless_they_are_categories(cells):
    frame = pd.DataFrame({"a": cells, "b": cells, "x": [Decimal(1), Decimal(2), Decimal(3)]})
    with pytest.raises(ValueError, match=r"(?s)2 columns.*'a' holds numbers written as text"):
        Candidates(frame)
    space = Candidates(frame.astype({"a": "category", "b": "category"}))
    assert (space["a"], space["x"]) == (Choice(cells), Integer(1, 3))


@pytest.mark.parametrize("use", [Candidates, Study(BENCH).add_frame])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("salt;heat;value\nKCl;30;1\nNaCl;40;2", "sep=';'"),
        ("salt;heat;value\nKCl;30,5;1\nNaCl;40,5;2", "sep=';'"),
        ("salt,heat,value\nKCl,30,1\nNaCl,40,2\nTotal,70,3", "Row 2, labelled 'Total'"),
    ],
)
def test_a_table_that_is_not_a_row_for_each_case_is_refused(use, text, cause):
    with pytest.raises(ValueError, match=cause):
        use(read(text))


@pytest.mark.parametrize("row", ["1,35,KCl,5", "1,30,NaCl,5", "1,35,KCl,6"])
def test_a_known_key_with_other_settings_is_refused_until_the_trial_is_corrected(row):
    study = Study(BENCH)
    before = add(study, "1,30,KCl,5")
    with pytest.raises(ValueError, match=r"Row 1: Key '1' is trial 0, which has \w+=.*, not "):
        add(study, "2,50,KCl,7", row)
    assert study.trials == before
    study.correct(0, params={"heat": int(row[2:4]), "salt": row.split(",")[2]})
    add(study, "2,50,KCl,7", row)
    assert add(study, "1,30,KCl,5") == study.trials[:1] and len(study.trials) == 2


def test_add_says_that_a_known_key_had_other_settings(capsys):
    study = Study(BENCH)
    first = study.add({"heat": 30, "salt": "KCl"}, 5, key="1.1")
    assert study.add({"heat": 35, "salt": "KCl"}, 5, key="1.1") == first
    assert "Nothing was added. Key '1.1' is trial 0" in capsys.readouterr().err
    assert study.add({"heat": 35, "salt": "KCl"}, 5, key="1.10").number == 1


def test_a_sheet_is_the_same_after_a_workbook_and_a_change_of_space(capsys):
    space = BENCH | {"blend": Mixture(["a", "b"])}
    sheet = pd.DataFrame({"run": [1], "heat": 100 / 3, "salt": "kcl", "a": 1 / 3, "b": 2 / 3})
    study = Study(space)
    study.add_frame(sheet := sheet.assign(value=1 / 7), key="run")
    study.update_space(
        {
            "heat": Real(70, 80),
            "salt": Choice(["NaCl"]),
            "blend": space["blend"],
            "n": Integer(1, 1),
        },
        fill={"n": 1},
    )
    capsys.readouterr()
    assert study.add_frame(read(sheet.to_csv(float_format="%.15g")), key="run") == study.trials
    assert (len(study.trials), capsys.readouterr().err) == (1, "")


@pytest.mark.parametrize("keys", [("001", "002"), ("1.10", "1.20"), ("1E3", "2E3")])
def test_keys_are_the_same_whether_their_column_is_numbers_or_text(keys):
    rows = [f"{keys[0]},30,KCl,5", f"{keys[1]},40,KCl,6", "002b,40,KCl,7"]
    for sheets in (rows[:2], rows), (rows, rows[:2]):
        study = Study(BENCH)
        for sheet in sheets:
            add(study, *sheet)
        assert [trial.value for trial in study.trials] == [5, 6, 7]


def test_keys_are_the_same_whether_their_column_is_dates_or_text():
    study = Study(BENCH)
    assert add(study, "2024-05-01,30,KCl,5", parse_dates=["run"]) == add(
        study, "2024-05-01,30,KCl,5"
    )


def test_keys_that_a_sheet_tells_apart_stay_apart():
    study = Study(BENCH)
    add(study, "1.1,30,KCl,5")
    trials = add(study, "1.10,40,KCl,6", "1.1,30,KCl,5", dtype=str)
    assert [(trial.number, trial.key) for trial in trials] == [(1, "1.10"), (0, "1.1")]


@pytest.mark.filterwarnings("ignore:'value' is blank")
@pytest.mark.parametrize("cancelled", [False, True])
def test_a_blank_that_is_filled_in_later_becomes_the_result(cancelled, tmp_path):
    study = Study(BENCH, path=tmp_path / "study.db")
    add(study, "1,30,KCl,")
    if cancelled:
        study.cancel(0)
    for value in "", 5, 5, "", 6:
        add(study, f"1,30,KCl,{value}")
    (trial,) = Study.load(tmp_path / "study.db").trials
    assert (trial.status, trial.value, trial.error) == ("done", 5, None)
    assert [version["status"] for version in trial.history] == ["failed"] + [
        "cancelled"
    ] * cancelled


@pytest.mark.filterwarnings("ignore:'ms' is blank")
def test_outcomes_are_filled_in_one_by_one():
    study = Study(BENCH, limits={"ms": (None, 9)})
    for cells, status in [("5,,", "failed"), ("5,2,", "done"), ("5,2,3", "done")]:
        sheet = read(f"run,heat,salt,value,ms,watts\n1,30,KCl,{cells}")
        assert study.add_frame(sheet, {"watts": "watts"}, key="run")[0].status == status
    assert study.trials[0].outcomes == {"value": 5, "ms": 2, "watts": 3}


def test_a_sheet_never_undoes_what_was_set_aside_by_hand():
    study = Study(BENCH)
    add(study, "1,30,KCl,5", "2,40,KCl,6")
    study.cancel(0)
    study.correct(1, value=float("nan"))
    add(study, "1,30,KCl,5", "2,40,KCl,6")
    add(study, "1,30,KCl,7", "2,40,KCl,8")
    assert statuses(study) == ["cancelled", "failed"]


def test_the_start_does_not_prefer_a_tables_outliers():
    cloud = np.random.default_rng(0).standard_t(2, (300, 3))
    batch = bo_study.Study(Candidates(pd.DataFrame(cloud, columns=[*"abc"])), seed=0).ask_batch(7)
    radii = [np.linalg.norm([*trial.params.values()]) for trial in batch]
    assert np.median(radii) < np.quantile(np.linalg.norm(cloud, axis=1), 0.75)
