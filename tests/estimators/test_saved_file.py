import json
import pickle
import pickletools
import shutil
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from own_kernels import Cauchy

from gp_model import GPRegressor, convert_pickle
from gpbo.estimators.storage import archive, migrations
from kernels import Linear, Matern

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

RELEASED = json.loads((FIXTURES / "predictions_v1.json").read_text())
VERSION_2 = json.loads((FIXTURES / "predictions_v2.json").read_text())
VERSION_3 = json.loads((FIXTURES / "predictions_v3.json").read_text())
NEW = pd.DataFrame(RELEASED["new_frame"])


def assert_predicts_as_released(model, name):
    expected = (RELEASED["predictions"] | VERSION_2)[name]
    is_pipeline = hasattr(model, "steps")
    mean, std = model.predict(RELEASED["new_array"] if is_pipeline else NEW, return_std=True)
    regressor = model[-1] if is_pipeline else model
    found = {
        "mean": lambda: mean,
        "std": lambda: std,
        "interval": lambda: model.predict_interval(NEW),
        "latent_interval": lambda: model.predict_interval(NEW, latent=True),
        "loo": lambda: np.array(regressor.loo())[:, :3],
        "log_marginal_likelihood": lambda: regressor.log_marginal_likelihood_,
    }
    for what, values in expected.items():
        # The last row lies beyond the data, where a log scale's knee now follows the row.
        is_moved = name in VERSION_2 and np.shape(values)[-1:] == (3,) and what != "loo"
        within = np.s_[..., :2] if is_moved else ()
        np.testing.assert_allclose(
            np.array(found[what]())[within], np.array(values)[within], rtol=1e-5, err_msg=what
        )
    assert (np.abs(mean - expected["mean"]) < 0.1 * std).all()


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
    assert_predicts_as_released(loaded, f"model_v1_{method}.npz")


@pytest.mark.filterwarnings("ignore:Leave-one-out is approximate")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning")  # joblib, on new NumPy
@pytest.mark.parametrize("name", [n for n in RELEASED["predictions"] if not n.endswith("npz")])
def test_pickles_of_the_first_release_are_converted_whole(name, tmp_path):
    if "searched" in name and pd.__version__ < "3":
        pytest.skip("it holds a DataFrame that pandas 3 pickled")
    shutil.copy(FIXTURES / name, tmp_path / "old")
    convert_pickle(tmp_path / "old", tmp_path / "new")
    assert "gp_state" not in sys.modules
    for model in joblib.load(tmp_path / "new"), pickle.loads((tmp_path / "new").read_bytes()):
        assert_predicts_as_released(model, name)
    assert hasattr(model, "search_") == ("searched" in name)
    with pytest.raises(FileExistsError):
        convert_pickle(tmp_path / "old", tmp_path / "old")
    assert (tmp_path / "old").read_bytes() == (FIXTURES / name).read_bytes()


@pytest.mark.parametrize("name", VERSION_2)
def test_files_of_format_2_still_open(name):
    loaded = GPRegressor.load(FIXTURES / name)
    assert loaded.outliers_.tolist() == [4]  # the row that was multiplied by 100
    assert_predicts_as_released(loaded, name)


@pytest.mark.parametrize("name", VERSION_3)
def test_files_of_format_3_still_open(name):
    """Zoned dates, two series, values on a floor, and heavy tails."""
    loaded, expected = GPRegressor.load(FIXTURES / name), VERSION_3[name]
    new = NEW.assign(day=pd.to_datetime(NEW["day"]).dt.tz_localize("UTC"))
    mean, std = np.array(expected["moments"])  # its tails are carried into today's form
    assert (np.abs(loaded.predict(new) - mean) < 0.1 * std).all()
    assert (np.abs(np.subtract(loaded.predict_interval(new), expected["interval"])) < std / 3).all()


def test_load_never_unpickles():
    with pytest.raises(ValueError, match="not a saved GPRegressor"):
        GPRegressor.load(FIXTURES / "pickle_v1_exact.pkl")


@pytest.mark.filterwarnings("ignore:Leave-one-out is approximate")
def test_a_pickle_loses_nothing_and_names_no_module_of_the_package():
    stamp, random = pd.Timestamp("2024-01-01"), np.random.RandomState(3)
    frame = FRAME.rename(columns={"day": stamp})  # a name that no file could hold
    fitted = GPRegressor(Cauchy() + Linear(inputs=["dose"]), n_inducing=9, random_state=random)
    fitted.fit(frame, Y).set_params(kernel=Matern() * Linear()).note = "mine"
    content = pickle.dumps(fitted)
    words = {word for _, word, _ in pickletools.genops(content) if isinstance(word, str)}
    assert not [word for word in words if word.startswith("gpbo.")]
    again = pickle.loads(content)
    np.testing.assert_array_equal(again.predict(frame, True), fitted.predict(frame, True))
    np.testing.assert_array_equal(again.loo(), fitted.loo())
    assert (again.kernel, again.kernel_, again.note) == (fitted.kernel, fitted.kernel_, "mine")
    assert again.random_state.rand() == random.rand()


def test_an_older_form_goes_through_each_migration_in_order(model, tmp_path, monkeypatch):
    model.save(tmp_path / "model")
    steps = [
        *migrations.MIGRATIONS[archive.REGRESSOR],
        lambda header, arrays: header.update(target_name="cost"),
        lambda header, arrays: header.update(target_name=header["target_name"].upper()),
    ]
    monkeypatch.setitem(migrations.MIGRATIONS, archive.REGRESSOR, steps)
    assert "COST" in GPRegressor.load(tmp_path / "model").summary()["unit"].iloc[0]


def test_a_users_kernel_is_saved_by_name_alone(tmp_path):
    fitted = GPRegressor(Cauchy()).fit(FRAME, Y)
    fitted.save(tmp_path / "model")
    with np.load(tmp_path / "model", allow_pickle=False) as file:
        assert "own_kernels" not in file["header"].tobytes().decode()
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


def test_damage_anywhere_in_an_array_or_its_description_is_refused_or_harmless(tmp_path):
    path, values = tmp_path / "model", np.random.default_rng(0).random(1000)
    archive.write(path, {"format": archive.REGRESSOR}, {"values": values})
    whole = path.read_bytes()
    for k in [*range(500), *range(len(whole) - 200, len(whole))]:
        path.write_bytes(whole[:k] + bytes([whole[k] ^ 1]) + whole[k + 1 :])
        try:
            arrays = archive.read(path, archive.REGRESSOR)[1]
        except ValueError as error:
            assert "truncated or damaged" in str(error)
        else:
            np.testing.assert_array_equal(arrays["values"], values)


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    header = json.dumps(
        {"format": archive.REGRESSOR, "version": migrations.current_version(archive.REGRESSOR) + 1}
    ).encode()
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


@pytest.mark.skipif(sys.platform == "win32", reason="its files have no such modes")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_saving_over_a_file_keeps_who_may_read_it(tmp_path, mode):
    path, other = tmp_path / "model.npz", tmp_path / "other"
    model = GPRegressor.load(FIXTURES / "model_3_classifier_1_study_2" / "outlier.npz")
    model.save(path)
    other.touch()
    assert path.stat().st_mode == other.stat().st_mode
    path.chmod(mode)
    model.save(path)
    assert path.stat().st_mode & 0o777 == mode
