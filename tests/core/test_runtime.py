"""Our calls under the user's own settings and limits."""

import pickle
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from bo_space import Choice, Real
from bo_study import minimize
from gp_model import GPClassifier, GPRegressor
from gpbo.core import compilation, memory, runtime
from gpbo.tuning.model.surrogate import tuner_settings
from kernels import Linear, Matern

GIB = 2**30


def threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_small_jobs_get_one_thread_and_the_objective_gets_the_users(monkeypatch):
    ours, theirs, call = set(), set(), compilation.quick_jit.__call__
    monkeypatch.setattr(
        compilation.quick_jit, "__call__", lambda *args: ours.update(threads()) or call(*args)
    )
    with threadpool_limits(2, "blas"):
        GPRegressor().fit(np.arange(20.0)[:, None], np.sin(np.arange(20)))
        minimize(lambda p: theirs.update(threads()) or p["x"] ** 2, {"x": Real(0, 1)}, 7)
        assert (ours, theirs, threads()) == ({1}, {2}, {2})


@pytest.mark.parametrize(("idle", "users", "expected"), [(8, 2, 2), (1, 2, 1), (8, 1, 1)])
def test_a_large_job_gets_the_idle_cores_within_the_users_limit(monkeypatch, idle, users, expected):
    monkeypatch.setattr(runtime.psutil, "cpu_count", lambda: 8)
    monkeypatch.setattr(runtime.psutil, "cpu_percent", lambda *_, **__: [100] * (8 - idle))
    monkeypatch.setattr(runtime, "_idle_cores", runtime._idle_cores.__wrapped__)
    with threadpool_limits(users, "blas"), runtime.blas_threads(100):
        with runtime.blas_threads(5000):
            assert threads() == {expected}
        assert threads() == {1}


def test_strict_rules_are_the_users_own_affair():
    frame = pd.DataFrame({"x": np.arange(20.0), "kind": list("ab") * 10})
    space, y = {"x": Real(0, 1), "kind": Choice(["a", "b"])}, np.sin(frame["x"] / 3)
    with (
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
        jax.transfer_guard("disallow"),
        jax.debug_nans(True),
    ):
        assert GPClassifier().fit(frame, y > 0).score(frame, y > 0) >= 0.9
        for options in (
            {},
            {"kernel": Linear() + Matern(), "method": "sparse"},
            {"kernel": Matern(inputs=["x"]), "method": "along time"},
        ):
            model = GPRegressor(**options).fit(frame, y)
            assert model.sample_y(frame)[:, 0] == pytest.approx(y, abs=0.2)
            assert pickle.loads(pickle.dumps(model)).predict(frame) == pytest.approx(y, abs=0.2)
            assert model.relevance_.idxmax() == "x"
        study = minimize(lambda p: (p["x"] - 0.3) ** 2, space, 12, seed=0)
        assert study.recommend().params["x"] == pytest.approx(0.3, abs=0.1)


def test_the_tuner_takes_the_default_device_where_jax_has_no_cpu(monkeypatch):
    only = jax.devices()

    def devices(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return only

    monkeypatch.setattr(jax, "devices", devices)
    with tuner_settings():
        assert jax.numpy.ones(1).devices() == {only[0]}


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [
        ("0::/jobs/7", "jobs", ("memory.max", "memory.current", "inactive_file")),
        ("0::/", "", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/docker/abc",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_containers_limit_is_seen_less_its_cache(tmp_path, monkeypatch, line, folder, files):
    (tmp_path / "jobs/7").mkdir(parents=True)
    (tmp_path / "jobs/7/memory.max").write_text("max\n")
    (tmp_path / folder).mkdir(exist_ok=True)
    (tmp_path / folder / files[0]).write_text(f"{GIB}\n")
    (tmp_path / folder / files[1]).write_text(f"{GIB - 1000}\n")
    (tmp_path / folder / "memory.stat").write_text(f"anon 5\n{files[2]} 234\n")
    (tmp_path / "cgroup").write_text(f"3:cpu,cpuacct:/\n{line}\n")
    monkeypatch.setattr(memory, "CGROUP_OF_PROCESS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    assert memory.available_bytes() == 1234


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_a_fit_beyond_the_address_space_limit_is_refused_before_it_starts():
    program = """
import resource, jax, numpy as np, psutil, pytest
from gp_model import GPRegressor
jax.numpy.ones(1).block_until_ready()
limit = psutil.Process().memory_info().vms + 2**30
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
X = np.random.default_rng(0).random((8000, 2))
with pytest.raises(MemoryError, match='8,000 rows needs about.*"sparse"'):
    GPRegressor(method="subset").fit(X, X[:, 0])
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.skipif(sys.platform == "win32", reason="it cannot fork")
def test_a_process_forked_before_jax_ran_works_and_one_forked_after_is_refused():
    program = """
import multiprocessing, pytest
from gp_model import GPRegressor
from kernels import Linear
def fit(model):
    return model.fit([[0], [1], [2], [3]], [0, 1, 2, 3]).predict([[1.5]])[0]
def forked(job, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(job, arguments).get(120)
model = GPRegressor(Linear())
assert forked(fit, model) == pytest.approx(fit(model)) == pytest.approx(1.5, abs=0.01)
for task in (fit, GPRegressor()), (fit, model), (model.predict, [[1.5]]):
    with pytest.raises(RuntimeError, match="forked after JAX had run.*spawn"):
        forked(*task)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
