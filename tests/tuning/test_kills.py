"""Real processes that share a study's file, and real signals."""

import os
import random
import signal
import time
from collections import Counter

import pytest
from tuning_tools import LINE, PATIENCE, Scripts, logged, minimize, statuses, wait_until

from bo_study import Study

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture
def scripts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Scripts(tmp_path) as scripts:
        yield scripts


def test_the_same_call_finishes_a_killed_study_with_the_real_model(scripts):
    script = """
        def objective(params):
            log("calls", params["x"])
            if len(logged("calls")) == 4:
                os.kill(os.getpid(), signal.SIGKILL)
            return (params["x"] - 0.3) ** 2

        minimize(objective, LINE, 13, path="study.db", progress=False)
    """
    assert scripts.run(script, model=True) == -signal.SIGKILL
    before = Study.load("study.db").trials
    assert scripts.run(script, model=True) == 0
    after = Study.load("study.db").trials
    assert after[:3] == before[:3]
    points = [trial.params["x"] for trial in after if trial.status == "done"]
    assert len(points) == 13
    assert logged("calls") == points[:4] + points[3:]
    assert sorted(os.listdir()) == ["calls", "study.db"]


def test_a_trial_runs_only_while_its_process_lives_and_looking_hides_no_death(scripts):
    process = scripts.start("""
        minimize(lambda params: [log("calls", 1), time.sleep(999)], LINE, 1, path="study.db")
    """)
    wait_until(lambda: logged("calls"))
    study = Study.load("study.db")
    assert study.trials[0].is_running and "1 running" in repr(study)
    process.kill()
    process.wait()
    assert study.pending[0].is_waiting and not study.trials[0].is_running
    assert "running" not in repr(study) and "running" not in study.to_frame()
    assert minimize(lambda params: 0, LINE, 1, path="study.db").trials[0].deaths == 1


def test_a_killed_study_keeps_its_queue_outcomes_and_limits(scripts):
    script = """
        def objective(params):
            log("calls", params["x"])
            if len(logged("calls")) == 2:
                os.kill(os.getpid(), signal.SIGKILL)
            return {"value": params["x"], "ms": 1 - params["x"]}

        minimize(objective, LINE, 3, path="study.db", limits={"ms": (None, 0.6)}, progress=False,
                 start=[{"x": 0.25}, {"x": 0.5}, {"x": 0.75}], allowed=lambda p: p["x"] != 0.5)
    """
    assert (scripts.run(script), scripts.run(script)) == (-signal.SIGKILL, 0)
    assert logged("calls") == [0.25, 0.5, 0.5, 0.75]
    assert Study.load("study.db").best_trial.outcomes == {"value": 0.75, "ms": 0.25}


def test_kills_at_random_moments_lose_and_repeat_no_finished_trial(scripts):
    script = """
        def objective(params):
            log("calls", params["x"])
            return params["x"]

        minimize(objective, LINE, int(sys.argv[1]), path="study.db", progress=False,
                 callback=lambda study, trial: log("stored", trial.params["x"]))
    """
    moments = random.Random(0)
    kills = 8
    for _ in range(kills):
        target = len(logged("stored")) + 2
        process = scripts.start(script, 10**6)
        wait_until(lambda target=target: len(logged("stored")) >= target)
        time.sleep(moments.uniform(0, 0.02))
        process.kill()  # and restart at once, without waiting for it to die
    total = len(logged("calls")) + 3
    assert scripts.run(script, total) == 0

    trials = Study.load("study.db").trials
    assert [trial.value for trial in trials] == [trial.params["x"] for trial in trials]
    assert len(trials) == total
    assert set(logged("stored")) <= {trial.value for trial in trials}
    assert max(Counter(logged("stored")).values()) == 1
    assert len(logged("calls")) <= sum(trial.attempts for trial in trials) <= total + kills
    assert sorted(os.listdir()) == ["calls", "stored", "study.db"]


@pytest.mark.parametrize(
    "statement", ["BEGIN", "CREATE TABLE trials", "INSERT INTO spaces", "COMMIT"]
)
def test_a_kill_while_the_file_is_created_does_no_harm(scripts, statement):
    script = """
        import sqlite3
        from bo_space import Choice

        def die_at(statement):
            is_written = statement != "COMMIT" or os.path.getsize("study.db")
            if statement.startswith(sys.argv[1]) and is_written:
                os.kill(os.getpid(), signal.SIGKILL)

        def connect(*args, real=sqlite3.connect, **kwargs):
            database = real(*args, **kwargs)
            database.set_trace_callback(die_at)
            return database

        sqlite3.connect = connect
        # Larger than SQLite's cache, so that pages reach the file before its header does.
        Study({"x": Choice(["a", "b" * 3_000_000])}, path="study.db")
    """
    assert scripts.run(script, statement) == -signal.SIGKILL
    Study(LINE, path="study.db").add({"x": 0.5}, 1)
    assert Study.load("study.db").best_value == 1
    assert os.listdir() == ["study.db"]


def test_a_point_that_kills_its_process_twice_fails(scripts):
    script = """
        def objective(params):
            log("calls", params["x"])
            if [params["x"]] == logged("calls")[1:2]:
                os.kill(os.getpid(), signal.SIGKILL)
            return 1

        minimize(objective, LINE, 4, path="study.db", progress=False)
    """
    assert [scripts.run(script) for _ in range(3)] == [-signal.SIGKILL, -signal.SIGKILL, 0]
    study = Study.load("study.db")
    assert statuses(study) == ["done", "failed", "done", "done"]
    assert "died twice" in study.trials[1].error


def test_a_suspended_process_keeps_its_trial(scripts):
    held = scripts.start("""
        def objective(params):
            log("held", params["x"])
            wait_until(Path("go").exists)
            return -1

        minimize(objective, LINE, 4, path="study.db", progress=False)
    """)
    wait_until(lambda: logged("held"))
    held.send_signal(signal.SIGSTOP)  # no thread of it runs, as when the objective keeps the GIL
    assert scripts.run('minimize(lambda params: 1, LINE, 4, path="study.db")') == 0
    assert statuses(Study.load("study.db")) == ["pending", "done", "done", "done"]

    (scripts.folder / "go").touch()
    held.send_signal(signal.SIGCONT)
    assert held.wait(PATIENCE) == 0
    trials = Study.load("study.db").trials
    assert [(trial.value, trial.attempts) for trial in trials] == [(-1, 1), *[(1, 1)] * 3]


def test_a_forked_child_that_lives_on_does_not_keep_a_dead_run_alive(scripts):
    script = """
        def objective(params):
            if os.fork() == 0:
                wait_until(Path("go").exists)
            os._exit(9)

        minimize(objective, LINE, 1, path="study.db", progress=False)
    """
    try:
        assert scripts.run(script) == 9
        assert scripts.run('minimize(lambda params: 1, LINE, 1, path="study.db")') == 0
    finally:
        (scripts.folder / "go").touch()
    assert [(t.status, t.attempts) for t in Study.load("study.db").trials] == [("done", 2)]


def test_a_backup_of_the_folder_by_the_objective_does_not_give_its_trial_away(scripts):
    held = scripts.start("""
        import shutil

        def objective(params):
            shutil.copytree("lab", "backup")
            log("held", params["x"])
            wait_until(Path("go").exists)
            return -1

        minimize(objective, LINE, 2, path="lab/study.db", progress=False)
    """)
    wait_until(lambda: logged("held"))
    study = minimize(lambda params: 1, LINE, 2, path="lab/study.db")
    (scripts.folder / "go").touch()
    assert held.wait(PATIENCE) == 0
    assert [(trial.value, trial.attempts) for trial in study.trials] == [(-1, 1), (1, 1)]


def test_ctrl_c_while_jax_is_imported_stops_the_run_cleanly(scripts):
    script = """
        def press(event, arguments):
            if event == "import" and arguments[0] == "jaxlib":
                signal.raise_signal(signal.SIGINT)

        sys.addaudithook(press)
        study = minimize(lambda params: 1, LINE, 5, path="study.db")
        assert study.stop_reason == "interrupted" and "jax" in sys.modules
        assert len(study.optimize(lambda params: 1, 2).trials) == 2
    """
    assert scripts.run(script, model=True) == 0
    assert os.listdir() == ["study.db"]


def test_processes_that_create_and_share_one_file_meet_n_trials_exactly(scripts):
    script = """
        def objective(params):
            log("calls", params["x"])
            log("workers", os.getpid())
            wait_until(lambda: len(set(logged("workers"))) == 3)
            return params["x"]

        log("ready", 0)
        wait_until(lambda: len(logged("ready")) == 3)
        minimize(objective, LINE, 40, seed=0, path="study.db", progress=False)
    """
    processes = [scripts.start(script) for _ in range(3)]
    assert [process.wait(PATIENCE) for process in processes] == [0, 0, 0]
    assert statuses(Study.load("study.db")) == ["done"] * 40
    assert len(logged("calls")) == len(set(logged("calls"))) == 40


PARALLEL_SCRIPT = """
    def objective(params):
        log("calls", params["x"])
        if len(logged("calls")) > 2 and not Path("go").exists():
            log("stuck", os.getpid())
            wait_until(Path("never").exists)
        return params["x"]

    study = minimize(objective, LINE, 6, path="study.db", n_parallel=2, progress=False)
    sys.exit(3 if study.stop_reason == "interrupted" else 0)
"""


def is_running(pid):
    psutil = pytest.importorskip("psutil")
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("ctrl_c", [True, False])
def test_stopping_a_parallel_run_twice_ends_its_workers_and_blames_no_point(scripts, ctrl_c):
    for stuck in (2, 4):
        process = scripts.start(PARALLEL_SCRIPT)
        wait_until(lambda stuck=stuck: len(logged("stuck")) == stuck)
        if ctrl_c:
            os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        else:
            process.kill()
        assert process.wait(PATIENCE) == (3 if ctrl_c else -signal.SIGKILL)
        wait_until(lambda: not any(map(is_running, logged("stuck"))))

    (scripts.folder / "go").touch()
    assert scripts.run(PARALLEL_SCRIPT) == 0
    trials = Study.load("study.db").trials
    assert [(trial.status, trial.deaths) for trial in trials] == [("done", 0)] * 6
    assert sorted(trial.attempts for trial in trials) == [1, 1, 1, 1, 3, 3]
