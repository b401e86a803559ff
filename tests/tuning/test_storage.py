"""A study's file when it is replaced, lost, full, read-only, or of another version."""

import os
import shutil
import sqlite3
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from pathlib import Path, PureWindowsPath

import pytest
from tuning_tools import LINE, TESTS, Scripts, Study, minimize, statuses, wait_until

from bo_space import Real
from bo_study import StudyFileError
from gpbo.tuning.storage import format as layout
from gpbo.tuning.storage.database import address

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX limits and permissions")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lab" / "study.db"


def values(study):
    return [trial.value for trial in study.trials]


def execute(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


@pytest.mark.parametrize("added_to_the_copy", [0, 1, 3])
@pytest.mark.parametrize(
    "change",
    [
        lambda study: study.add({"x": 0.2}, 2),
        lambda study: study.correct(0, value=2),
        lambda study: study.tell(1, 2),
        lambda study: study.cancel(1),
        lambda study: study.update_space({"x": Real(0, 2)}),
    ],
)
def test_an_older_copy_is_noticed_and_left_alone(path, change, added_to_the_copy):
    study = Study(LINE, path=path)
    study.add({"x": 0.1}, 1)
    study.ask()
    older = path.read_bytes()
    change(study)
    before = values(study)
    path.write_bytes(older)
    for _ in range(added_to_the_copy):
        Study.load(path).add({"x": 0.9}, 9)
    contents = path.read_bytes()
    with pytest.raises(StudyFileError, match=r"older copy.*the value 3\.0") as caught:
        study.add({"x": 0.3}, 3)
    assert (values(caught.value.study), path.read_bytes()) == ([*before, 3], contents)


def test_a_copy_that_was_told_another_value_is_noticed(path):
    study = Study(LINE, path=path)
    study.ask()
    older = path.read_bytes()
    study.tell(0, 1)
    path.write_bytes(older)
    Study.load(path).tell(0, 2)
    with pytest.raises(StudyFileError, match="older copy"):
        _ = study.best_value


def test_a_file_with_a_gap_in_its_numbers_loses_no_trial(path):
    minimize(lambda params: 1, LINE, 3, path=path)
    execute(path, "DELETE FROM trials WHERE number = 1")
    study = Study(LINE, path=path)
    study.add({"x": 0.5}, 3)
    study.tell(study.ask(), 4)
    study.correct(2, value=2)
    study.optimize(lambda params: 5, 5)
    with pytest.raises(ValueError, match="Trial 1 is unknown"):
        study.cancel(1)
    assert {t.number: t.value for t in Study.load(path).trials} == {0: 1, 2: 2, 3: 3, 4: 4, 5: 5}


LOSSES = {
    "deleted or moved": lambda path: shutil.rmtree(path.parent),
    "not a study": lambda path: path.write_text("notes"),
    "damaged": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "format version 9": lambda path: execute(path, "PRAGMA user_version = 9"),
}


@pytest.mark.parametrize("cause", LOSSES)
def test_a_file_lost_during_a_run_costs_no_result(path, tmp_path, cause):
    calls = count(1)

    def objective(params):
        if (call := next(calls)) == 3:
            LOSSES[cause](path)
        return call

    with pytest.raises(StudyFileError, match=rf"{cause}.*the value 3\.0 of trial 2") as caught:
        minimize(objective, LINE, 5, path=path)
    assert not list(tmp_path.rglob("*.lock"))
    assert values(caught.value.study) == [1, 2, 3]
    caught.value.study.save(tmp_path / "new.db").optimize(objective, 5)
    assert values(Study.load(tmp_path / "new.db")) == [1, 2, 3, 4, 5]


def test_a_moved_file_charges_the_running_trial_no_death(path):
    moved = path.with_name("moved.db")
    with pytest.raises(StudyFileError, match="deleted or moved"):
        minimize(lambda params: path.rename(moved) and 1, LINE, 1, path=path)
    (trial,) = minimize(lambda params: 2, LINE, 1, path=moved).trials
    assert (trial.value, trial.deaths) == (2, 0)


def test_the_trials_that_are_running_when_the_file_is_lost_are_waited_for(path):
    started, ended = [], []

    def objective(params):
        started.append(params)
        place = started.index(params)
        wait_until(lambda: len(started) == 3 and len(ended) == place)
        path.unlink(missing_ok=True)
        ended.append(params)
        return place

    with ThreadPoolExecutor(3) as pool, pytest.raises(StudyFileError) as caught:
        minimize(objective, LINE, 9, path=path, n_parallel=3, executor=pool)
    assert sorted(values(caught.value.study)) == [0, 1, 2]


def test_results_by_hand_are_kept_through_several_errors_and_can_be_given_again(path, tmp_path):
    study = Study(LINE, path=path)
    study.ask()
    path.rename(tmp_path / "away.db")
    for x in (0.1, 0.1, 0.2):
        with pytest.raises(StudyFileError, match=f"the value {x}"):
            study.add({"x": x}, x)
    with pytest.raises(StudyFileError) as caught:
        study.tell(0, 7)
    assert values(caught.value.study) == values(study.save(tmp_path / "new.db")) == [7, 0.1, 0.2]
    (tmp_path / "away.db").rename(path)
    study.tell(0, 7)
    assert values(study) == [7]


def test_save_copies_everything_and_overwrites_nothing(path):
    study = Study(LINE, seed=3, direction="maximize")
    study.correct(study.add({"x": 0.5}, 1, key="a", info=[1]), value=2)
    study.update_space({"x": Real(0, 2)})
    study.save(path).ask()
    with pytest.raises(FileExistsError, match="holds a study already"):
        study.save(path)
    loaded = Study(LINE, path=path, direction="maximize")
    assert (loaded.trials[:1], loaded.space, loaded.seed) == (study.trials, study.space, 3)
    assert statuses(loaded) == ["done", "pending"]


@posix_only
def test_a_full_disk_costs_no_result_and_charges_no_death(tmp_path):
    script = """
        import pytest, resource
        room = resource.getrlimit(resource.RLIMIT_FSIZE)

        def objective(params):
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, room[1]))
            return 0.25

        with pytest.raises(OSError, match="is full.*the value 0.25") as caught:
            minimize(objective, LINE, 2, path="study.db", progress=False)
        resource.setrlimit(resource.RLIMIT_FSIZE, room)
        assert caught.value.study.best_value == 0.25
    """
    with Scripts(tmp_path) as scripts:
        assert scripts.run(script) == 0
    study = minimize(lambda params: 1, LINE, 1, path=tmp_path / "study.db")
    assert [(trial.attempts, trial.deaths) for trial in study.trials] == [(2, 0)]


@posix_only
def test_a_read_only_study_of_any_version_can_be_read_and_a_write_names_the_cause():
    script = """
        import pytest
        from gpbo.tuning.storage.format import MIGRATIONS

        if os.getuid() == 0:
            os.setuid(65534)
        for _ in range(2):
            study = Study.load("study.db")
            assert study.best_value == 0.39
            MIGRATIONS.append(("ALTER TABLE trials ADD COLUMN unit TEXT",))
        for write in (
            lambda: study.tell(3, 1),
            lambda: study.optimize(len, 9),
            lambda: study.save("new.db"),
            lambda: Study(LINE, path="new/study.db"),
        ):
            with pytest.raises(OSError, match="the folder .* is read-only"):
                write()
    """
    with tempfile.TemporaryDirectory() as folder, Scripts(folder) as scripts:
        shutil.copy(TESTS / "fixtures" / "study_v1.db", Path(folder, "study.db"))
        os.chmod(Path(folder, "study.db"), 0o444)
        os.chmod(folder, 0o555)
        assert scripts.run(script) == 0


def test_an_older_version_is_migrated_by_the_first_write_in_one_transaction(path, monkeypatch):
    Study(LINE, path=path).add({"x": 0.5}, 1)
    contents, version = path.read_bytes(), len(layout.MIGRATIONS)
    steps = [("ALTER TABLE trials ADD COLUMN unit TEXT",), ("UPDATE trials SET value = 2 * value",)]
    monkeypatch.setattr(layout, "MIGRATIONS", [*layout.MIGRATIONS, *steps])
    study = Study.load(path)
    assert values(study) == [2]
    with pytest.raises(ValueError, match="outside"):
        study.add({"x": 7}, 1)
    assert path.read_bytes() == contents

    study.add({"x": 0.1}, 3)
    assert execute(path, "PRAGMA user_version") == [(version + 2,)]
    assert execute(path, "SELECT value, unit FROM trials") == [(2, None), (3, None)]


def test_a_migration_that_fails_half_way_leaves_the_file_as_it_was(path, monkeypatch):
    study = Study(LINE, path=path)
    contents = path.read_bytes()
    steps = [("DROP TABLE spaces",), ("DROP TABLE absent",)]
    monkeypatch.setattr(layout, "MIGRATIONS", [*layout.MIGRATIONS, *steps])
    with pytest.raises(StudyFileError, match="no such table"):
        study.add({"x": 0.5}, 1)
    assert path.read_bytes() == contents


@pytest.mark.parametrize("name", [":memory:", Path(":memory:")])
def test_sqlites_name_for_memory_makes_no_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert values(minimize(lambda params: 1, LINE, 1, path=name)) == [1]
    assert os.listdir() == []


def test_a_windows_path_has_no_host_in_its_address():
    assert address(PureWindowsPath(r"\\server\share\a b.db")) == "file:////server/share/a%20b.db"
    assert address(PureWindowsPath(r"C:\lab\a.db")) == "file:///C%3A/lab/a.db"


@posix_only
def test_sqlite_opens_the_address_of_a_share(tmp_path):
    share = PureWindowsPath(f"/{tmp_path}/a.db")  # POSIX reads the two slashes as one
    sqlite3.connect(address(share), uri=True).close()
    assert share.drive.startswith("\\\\") and os.listdir(tmp_path) == ["a.db"]
