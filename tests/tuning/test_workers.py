"""Trials in real worker processes: loky's, Python's, a notebook's and Dask's."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import nbformat
import psutil
import pytest
from nbclient import NotebookClient
from tuning_tools import (
    ENVIRONMENT,
    LINE,
    PATIENCE,
    Study,
    log,
    logged,
    minimize,
    statuses,
    suggesting,
    wait_until,
)

from bo_space import Choice, Mixture

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def test_n_parallel_trials_are_in_flight_and_the_next_starts_as_each_ends():
    study, in_flight = Study(LINE, seed=0), []

    def objective(params):
        in_flight.append(len(study.pending))
        if params == study.trials[0].params:  # a slow trial holds up no other
            wait_until(lambda: statuses(study).count("done") == 11)
        wait_until(lambda: len(in_flight) >= 3)
        return 1

    with ThreadPoolExecutor(8) as pool:
        study.optimize(objective, 12, n_parallel=3, executor=pool)
        assert pool.submit(int).result() == 0  # still the caller's to use
    assert (max(in_flight), statuses(study)) == (3, ["done"] * 12)


def test_local_workers_are_other_processes_with_capped_threads(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    parent = os.getpid()

    def objective(params):
        assert os.getpid() != parent
        return int(os.environ["OPENBLAS_NUM_THREADS"])

    study = minimize(objective, LINE, 4, n_parallel=2)
    assert all(1 <= trial.value <= max(1, os.cpu_count() // 2) for trial in study.trials)
    assert not multiprocessing.active_children()


class SlowToLoad:
    """An objective with heavy imports, which hangs in a program of its own at x = 0."""

    def __init__(self, programs):
        self.programs = programs

    def __call__(self, params):
        raise AssertionError("It must run in a worker.")

    def __reduce__(self):
        def load(programs):
            def objective(params):
                if params["x"] == 0:
                    program = subprocess.Popen([sys.executable, "-c", "while True: pass"])
                    Path(programs).write_text(str(program.pid))
                    program.wait()
                return params["x"]

            time.sleep(2.5)
            return objective

        return load, (self.programs,)


@pytest.mark.parametrize("n_parallel", [None, 2])
def test_a_hung_trial_is_ended_and_fails_and_start_up_is_not_counted(tmp_path, n_parallel):
    objective, space = SlowToLoad(tmp_path / "programs"), {"x": Choice([0, 1, 2])}
    study = minimize(objective, space, 3, start=[{"x": 0}], trial_timeout=2, n_parallel=n_parallel)
    hung = study.trials[0]
    assert statuses(study) == ["failed", "done", "done"] and "trial_timeout" in hung.error
    assert hung.seconds >= 2 and (hung.attempts, hung.deaths) == (1, 0)
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(int(objective.programs.read_text())).status() == "zombie"
    assert not multiprocessing.active_children()


def test_an_executor_cannot_end_a_trial_so_the_option_is_refused(tmp_path):
    with ThreadPoolExecutor() as pool, pytest.raises(ValueError, match="needs local workers"):
        minimize(len, LINE, 1, path=tmp_path / "a", n_parallel=1, executor=pool, trial_timeout=9)
    assert not list(tmp_path.iterdir())


def deadly_study(calls, **workers):
    """One option kills its worker, the first time while an innocent trial is running."""

    def objective(params):
        log(calls, params["x"])
        if params["x"] == 0:
            wait_until(lambda: len(logged(calls)) >= 2)
            os.kill(os.getpid(), signal.SIGKILL)
        wait_until(lambda: 0 in logged(calls))
        time.sleep(0.5)
        return 1

    study = minimize(objective, {"x": Choice([0, 1])}, 2, n_parallel=2, **workers)
    return sorted(study.trials, key=lambda trial: trial.params["x"])


def test_a_point_that_kills_a_local_worker_fails_and_disturbs_no_other(tmp_path):
    guilty, innocent = deadly_study(tmp_path / "calls")
    assert (guilty.status, guilty.attempts) == ("failed", 2)
    assert (innocent.status, innocent.attempts) == ("done", 1)


def test_a_death_that_breaks_the_users_whole_pool_fails_only_the_guilty_point(tmp_path):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        guilty, innocent = deadly_study(tmp_path / "calls", executor=pool)
    assert (guilty.status, guilty.attempts, innocent.status) == ("failed", 2, "done")


def test_the_copy_of_a_broken_pool_keeps_its_limit_on_tasks_per_worker(tmp_path):
    def objective(params):
        log(tmp_path / "calls", 0)
        return os.getpid() if len(logged(tmp_path / "calls")) > 1 else os._exit(1)

    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        study = minimize(objective, LINE, 2, n_parallel=1, executor=pool)
    assert len({trial.value for trial in study.trials} - {None}) == 2


def test_a_program_that_a_worker_launches_can_be_interrupted():
    def objective(params):
        check = "import signal as s; raise SystemExit(s.getsignal(s.SIGINT) == s.SIG_IGN)"
        return subprocess.run([sys.executable, "-c", check]).returncode

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert minimize(objective, LINE, 1, n_parallel=2).best_value == 0
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_timeout_withdraws_trials_that_wait_behind_other_work():
    free = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(free.wait, PATIENCE)
        study = minimize(lambda params: 1, LINE, timeout=0.1, n_parallel=2, executor=pool)
        free.set()
    assert study.stop_reason == "timeout"
    assert all((t.status, t.owner, t.deaths) == ("pending", None, 0) for t in study.trials)


def test_a_bug_in_a_worker_shows_its_traceback_even_if_the_exception_does_not_pickle():
    class Awkward(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")

    def buggy_line(params):
        raise Awkward("this", "that")

    study = Study(LINE)
    with pytest.raises(RuntimeError, match=r"(?s)Awkward: this and that.*in buggy_line"):
        study.optimize(buggy_line, 50, n_parallel=2)
    assert statuses(study) in (["cancelled"] * 8, ["cancelled"] * 9)


def test_an_objective_that_cannot_be_sent_is_refused_and_costs_no_trial():
    lock, study = threading.Lock(), Study(LINE)
    with pytest.raises(TypeError, match="cannot be sent to a worker"):
        study.optimize(lambda params: float(lock.locked()), 2, n_parallel=2)
    assert statuses(study.optimize(lambda params: 1, 2)) == ["done", "done"]


def test_a_pool_that_forks_is_refused_with_the_fix():
    with (
        ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool,
        pytest.raises(ValueError, match=r"forks.*get_context\('spawn'\)"),
    ):
        minimize(abs, LINE, 2, n_parallel=2, executor=pool)


def test_workers_run_a_notebook_cells_objective_after_jax_has_run(tmp_path):
    cell = """
import jax.numpy as jnp
from bo_space import Real
from bo_study import minimize

target = float(jnp.ones(3).sum()) / 10

def objective(params):
    return abs(params["x"] - target)

study = minimize(objective, {"x": Real(0, 1)}, 12, seed=0, n_parallel=2, path="study.db")
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)])
    NotebookClient(notebook, timeout=PATIENCE, startup_timeout=PATIENCE).execute(
        cwd=tmp_path, env=ENVIRONMENT
    )
    trials = Study.load(tmp_path / "study.db").trials
    assert [trial.value for trial in trials] == [abs(t.params["x"] - 0.3) for t in trials]
    assert len(trials) == 12


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    import dask

    # With no retries of its own, Dask reports every death, and the tuner has to deal with it.
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        distributed.Client(cluster, timeout=PATIENCE) as client,
    ):
        yield client
        client.wait_for_workers(2, timeout=PATIENCE)  # closing during a restart is slow


def test_dask_never_reuses_the_result_of_an_equal_point(client, tmp_path):
    study = Study(LINE, suggester=suggesting(lambda *history: [0.5]))
    calls = tmp_path / "calls"
    executor = client.get_executor(pure=True)
    study.optimize(lambda params: log(calls, 0) or 1, 6, n_parallel=3, executor=executor)
    assert len(logged(calls)) == 6


def test_outcomes_rules_and_starting_points_work_on_dask(client):
    study = minimize(
        lambda params: params["blend"],
        {"blend": Mixture(["a", "b"], total=9, step=1)},
        5,
        direction={"a": "maximize", "b": "maximize"},
        allowed=lambda params: params["blend"]["a"] > 2,
        start=[{"blend": {"a": 9}}],
        n_parallel=3,
        executor=client.get_executor(),
    )
    assert [trial.outcomes for trial in study.trials] == [t.params["blend"] for t in study.trials]
    assert len(study.pareto()) == 5 and study.trials[0].outcomes == {"a": 9, "b": 0}


def test_a_timeout_lets_dasks_running_trials_finish_and_starts_no_queued_one(client, tmp_path):
    def objective(params):
        log(tmp_path / "calls", 0)
        time.sleep(1.1)
        return 1

    study = minimize(objective, LINE, timeout=1, n_parallel=5, executor=client.get_executor())
    assert statuses(study).count("done") == len(logged(tmp_path / "calls")) <= 2
    assert study.stop_reason == "timeout"


def test_a_dask_worker_killed_during_a_trial_costs_nothing(client, tmp_path):
    fuse = tmp_path / "fuse"
    fuse.touch()

    def objective(params):
        try:
            fuse.unlink()
        except FileNotFoundError:
            return params["x"]
        os.kill(os.getpid(), signal.SIGKILL)

    study = minimize(objective, LINE, 6, n_parallel=2, executor=client.get_executor())
    assert statuses(study) == ["done"] * 6
    assert max(trial.attempts for trial in study.trials) == 2


def test_a_point_that_always_kills_its_dask_worker_fails(client):
    def objective(params):
        return params["x"] or os.kill(os.getpid(), signal.SIGKILL)

    space = {"x": Choice([0, 1, 2, 3])}
    study = minimize(objective, space, 4, n_parallel=2, executor=client.get_executor())
    assert {t.params["x"]: t.value for t in study.trials} == {0: None, 1: 1, 2: 2, 3: 3}
