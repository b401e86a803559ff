"""Settings shared by all tests: no network, no windows, repeatable property tests."""

import os
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import ThreadpoolController

# Set in the environment, so that the processes which tests start inherit them.
os.environ["GPBO_OFFLINE"] = "1"
os.environ["GPBO_COMPILED"] = str(Path(__file__).parents[1] / ".pytest_cache" / "compiled")
os.environ["MPLBACKEND"] = "Agg"
# Test processes share the cores, where the reference libraries' BLAS threads would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets. A test that asks for it is skipped without one."""
    folder = os.environ.get("GPBO_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set GPBO_DATA to the folder of real data sets")
    return Path(folder).resolve()


@pytest.fixture
def blas_thread_count():
    """Allows BLAS two threads, and is a function that tells how many it has just now."""
    blas = ThreadpoolController().select(user_api="blas")
    if not blas.lib_controllers:
        pytest.skip("this BLAS has no thread count to set")
    with blas.limit(limits=2):
        yield lambda: max(library["num_threads"] for library in blas.info())


@pytest.fixture
def compilations(monkeypatch):
    """A list that grows with every program that JAX compiles, from none of ours being kept."""
    import jax  # only now, so that its BLAS sees the setting above

    from gpbo.core.compilation import programs

    def listen(event, _seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            compiled.append(fun_name)

    compiled = []
    programs.clear()
    monkeypatch.setenv("GPBO_COMPILED", "")
    jax.monitoring.register_event_duration_secs_listener(listen)
    yield compiled
    jax.monitoring.unregister_event_duration_listener(listen)
