import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gp_model import GPRegressor
from gpbo.regression import saved_file as gp_store
from kernels import Linear, Matern, Stationary, parameter

FIXTURES = Path(__file__).parents[1] / "fixtures"
STEP = np.arange(30)
FRAME = pd.DataFrame(
    {
        "dose": np.sin(STEP) + 1,
        "site": np.where(STEP % 3, "north", "south"),
        "day": pd.date_range("2024-01-01", periods=30),
    }
)
Y = np.exp(FRAME["dose"] + (FRAME["site"] == "north") + 0.02 * np.cos(STEP**2)).rename("price")


class Cauchy(Stationary):
    power = parameter()

    def correlation(self, squared_distance):
        return (1 + squared_distance) ** -self.power


@pytest.fixture(scope="module")
def model():
    return GPRegressor(Linear(inputs=["dose"]) + Matern(nu=1.5)).fit(FRAME, Y)


def test_a_loaded_model_is_the_same_model(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = GPRegressor.load(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert loaded.get_params() == model.get_params() and loaded.kernel_ == model.kernel_
    new = FRAME.assign(site="east")
    np.testing.assert_array_equal(loaded.predict(new, True), model.predict(new, True))
    np.testing.assert_array_equal(loaded.loo(), model.loo())
    pd.testing.assert_frame_equal(loaded.summary(), model.summary())
    pd.testing.assert_series_equal(loaded.relevance_, model.relevance_)


def test_the_search_ranking_is_kept(tmp_path):
    searched = GPRegressor("auto", search_budget=np.int64(2)).fit(FRAME, Y)
    searched.save(tmp_path / "model")
    pd.testing.assert_frame_equal(GPRegressor.load(tmp_path / "model").search_, searched.search_)


@pytest.mark.parametrize("method", ["exact", "sparse"])
def test_files_of_format_1_still_open(method):
    loaded = GPRegressor.load(FIXTURES / f"model_v1_{method}.npz")
    assert (loaded.method_, loaded.target_transform_) == (method, "log")
    np.testing.assert_allclose(loaded.predict(FRAME), Y, rtol=0.04)  # the table it was fitted to
    assert loaded.relevance_.idxmax() == "dose"


def test_a_users_kernel_is_saved_by_name_alone(tmp_path):
    fitted = GPRegressor(Cauchy()).fit(FRAME, Y)
    fitted.save(tmp_path / "model")
    with np.load(tmp_path / "model", allow_pickle=False) as archive:
        assert __name__ not in archive["header"].tobytes().decode()
    with pytest.raises(ValueError, match=r"kernels=\[Cauchy\]"):
        GPRegressor.load(tmp_path / "model")
    loaded = GPRegressor.load(tmp_path / "model", kernels=[Cauchy])
    np.testing.assert_array_equal(loaded.predict(FRAME), fitted.predict(FRAME))


def test_a_truncated_damaged_or_foreign_file_is_refused(model, tmp_path):
    path = tmp_path / "model"
    model.save(path)
    whole = path.read_bytes()
    for content in b"", b"a,b\n1,2\n", whole[:-30], whole[:500], whole[:200] + b"??" + whole[202:]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated or damaged"):
            GPRegressor.load(path)


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    header = json.dumps({"format": gp_store.FORMAT, "version": gp_store.VERSION + 1}).encode()
    np.savez(tmp_path / "model.npz", header=np.frombuffer(header, np.uint8))
    with pytest.raises(ValueError, match="newer gpbo"):
        GPRegressor.load(tmp_path / "model.npz")


def test_a_failed_save_leaves_the_earlier_file(model, tmp_path, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    (tmp_path / "model").write_text("earlier")
    monkeypatch.setattr(np, "savez_compressed", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
