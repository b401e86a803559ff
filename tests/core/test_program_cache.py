"""Compiled programs on disk: reused, private, bounded, and harmless whatever happens to them."""

import subprocess
import sys
import zlib

import jax
import numpy as np
import pandas as pd
import pytest
from own_kernels import Cauchy

from bo_space import Real
from bo_study import minimize
from gp_model import GPRegressor
from gpbo.core import program_cache
from gpbo.core.compilation import programs, quick_jit
from kernels import Linear

pytestmark = pytest.mark.skipif(not program_cache.IS_SUPPORTED, reason="it needs a newer JAX")

ONES = np.ones(3, np.float32)
X = pd.DataFrame({"secret column": np.arange(20.0) + 0.123456789})


@pytest.fixture
def folder(tmp_path, monkeypatch, compilations):
    monkeypatch.setenv("GPBO_COMPILED", str(tmp_path / "compiled"))
    return tmp_path / "compiled"


def times(factor):
    def build():
        return jax.jit(lambda x: factor * x).lower(ONES).compile()

    return program_cache.cached(f"times {factor}", (ONES,), build)(ONES).tolist()


def test_a_program_is_compiled_once_and_never_taken_for_another(folder, compilations):
    assert [times(2), times(3), times(2)] == [[2] * 3, [3] * 3, [2] * 3]
    assert len(compilations) == len(list(folder.iterdir())) == 2


def test_closures_which_no_name_tells_apart_are_not_stored(folder):
    found = [quick_jit(lambda *it, k=k: it[k] + 1)(ONES, 5 * ONES)[0] for k in (0, 1, 0)]
    assert found == [2, 6, 2] and not folder.exists()


def test_an_edit_to_the_source_outdates_the_programs(folder, compilations, monkeypatch):
    times(2)
    assert any(name.endswith("kernels.py") for name, *_ in program_cache._SOURCES)
    monkeypatch.setattr(program_cache, "_SOURCES", program_cache._SOURCES[1:])
    assert times(2) == [2] * 3 and len(compilations) == 2


def test_other_column_names_cost_no_compilation(compilations):
    table = X.assign(group=list("ab") * 10)
    GPRegressor().fit(table, np.sin(X.iloc[:, 0] / 3))
    compilations.clear()
    model = GPRegressor().fit(table.add_prefix("my "), np.sin(X.iloc[:, 0] / 3))
    assert not compilations and model.kernel_.leaves()[0].inputs == ("my secret column",)


def test_new_processes_share_one_folder_at_once_and_predict_alike(folder):
    program = """
import jax, numpy as np
from gp_model import GPRegressor
from kernels import Matern
x = np.arange(20.0)[:, None]
print(GPRegressor(Matern()).fit(x, np.sin(x[:, 0] / 3)).predict([[4.5]])[0])
assert jax.config.jax_compilation_cache_dir is None
"""
    command = [sys.executable, "-c", program]
    at_once = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    answers = [process.communicate()[0] for process in at_once]
    files = {file: file.stat().st_ino for file in folder.iterdir()}
    later = subprocess.run(command, capture_output=True, check=True)
    assert {later.stdout} == set(answers) and later.stderr == b""
    assert float(later.stdout) == pytest.approx(np.sin(1.5), abs=0.01)
    assert files and files == {file: file.stat().st_ino for file in folder.iterdir()}


@pytest.mark.parametrize("damage", [lambda it: b"", lambda it: it[:99] + b"?" + it[100:]])
def test_a_damaged_program_is_compiled_and_stored_again(folder, compilations, damage):
    times(2)
    [file] = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert times(2) == times(2) == [2] * 3 and len(compilations) == 2


def test_a_folder_that_cannot_be_made_costs_only_time(folder, compilations):
    folder.write_text("a file in its place")
    assert times(2) == times(2) == [2] * 3 and len(compilations) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="its files have no such modes")
def test_it_is_private_and_is_not_trusted_once_others_can_write_to_it(folder, compilations):
    times(2)
    assert all(it.stat().st_mode & 0o077 == 0 for it in [folder, *folder.iterdir()])
    folder.chmod(0o777)
    assert times(2) == [2] * 3 and len(compilations) == 2


def test_it_is_bounded_and_leaves_other_files_alone(folder, monkeypatch):
    times(2)
    size = next(folder.iterdir()).stat().st_size
    (folder / "notes.txt").write_bytes(b"x" * 10 * size)
    monkeypatch.setattr(program_cache, "MAX_BYTES", 2.5 * size)
    for factor in range(3, 8):
        times(factor)
    assert len(list(folder.iterdir())) == 3 and (folder / "notes.txt").exists()


def test_nothing_of_a_users_data_or_code_is_stored(folder):
    def stored():
        return b"".join(zlib.decompress(file.read_bytes()) for file in folder.iterdir())

    programs.clear()
    GPRegressor(Linear(inputs=["secret column"])).fit(X, np.sin(X.iloc[:, 0]))
    assert stored() and b"secret" not in stored() and X.to_numpy()[1].tobytes() not in stored()
    programs.clear()
    GPRegressor(Cauchy()).fit(X, np.sin(X.iloc[:, 0]))
    minimize(lambda p: p["x"], {"x": Real(0, 1)}, 8, acquisition=lambda _, mean, std: mean - std)
    assert b"own_kernels" not in stored() and b"acquisition.py" not in stored()
    minimize(lambda p: p["x"], {"x": Real(0, 1)}, 8)
    assert b"acquisition.py" in stored()  # so the search above would have shown
