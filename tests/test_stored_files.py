"""What a release stored opens whole, and says what it said then. `write_fixtures` wrote these."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from own_kernels import Cauchy
from write_fixtures import answers

from bo_optuna import Sampler
from bo_space import Real
from bo_study import Study, StudyFileError
from gp_model import GPClassifier, GPRegressor

FIXTURES = Path(__file__).parent / "fixtures"
MIGRATED = {"mean": 0.05, "std": 0.3, "interval": 0.2, "latent_interval": 0.2}


def stored(kind):
    return [
        pytest.param(file, expected, id=f"{file.parent.name}/{file.name}")
        for record in sorted(FIXTURES.glob("*/expected.json"))
        for name, expected in json.loads(record.read_text()).get(kind, {}).items()
        for file in sorted(record.parent.glob(f"{name}.*"))
    ]


@pytest.mark.parametrize(("file", "expected"), stored("estimators"))
def test_an_estimator_predicts_as_when_it_was_stored(file, expected):
    kind = GPClassifier if "probabilities" in expected["answers"] else GPRegressor
    model = pickle.loads(file.read_bytes()) if file.suffix == ".pkl" else kind.load(file, [Cauchy])
    found = answers(model, pd.DataFrame(expected["rows"]))
    for what, values in expected["answers"].items():
        # Version 3's tails are carried into today's form, which may move it by these deviations.
        share = MIGRATED.get(what, 0) * file.parent.name.startswith("model_3")
        allowed = (
            1e-8
            + 1e-5 * np.abs(values)
            + (share * np.array(expected["answers"]["std"]) if share else 0)
        )
        assert np.shape(found[what]) == np.shape(values), what
        assert (np.abs(found[what] - np.array(values)) <= allowed).all(), what
    if "level_shift" in file.name:
        assert "a jump at 2024-02-23" in model.description_


@pytest.mark.parametrize(("file", "expected"), stored("studies"))
def test_a_study_keeps_its_results_and_goes_on(file, expected, tmp_path):
    copy = shutil.copy(file, tmp_path)
    study = pickle.loads(file.read_bytes()) if file.suffix == ".pkl" else Study.load(copy)
    assert [trial.params for trial in study.trials] == expected["points"]
    assert [trial.value for trial in study.trials] == expected["values"]
    # A study stores results and no model, so its predictions need only agree within their error.
    then, now = pd.DataFrame(expected["predicted"]), study.predict(expected["points"])
    assert ((then["low"] < now["mean"]) & (now["mean"] < then["high"])).all()
    assert study.ask().number == len(expected["points"])


def test_a_new_pickle_of_a_study_or_a_sampler_names_no_machinery(tmp_path):
    study = Study({"x": Real(0, 1)}, path=tmp_path / "a.db", limits={"ms": (None, 5)})
    study.add({"x": 0.5}, {"value": 1.0, "ms": 2.0})
    for whole in study, study.save(None), Sampler(seed=0):
        assert b"gpbo." not in pickle.dumps(whole)


def test_a_pickled_study_keeps_to_its_file_and_notices_an_older_copy(tmp_path):
    study = Study({"x": Real(0, 1)}, path=(path := tmp_path / "a.db"))
    empty = path.read_bytes()
    study.add({"x": 0.5}, 1.0)
    pickled = pickle.dumps(study)
    pickle.loads(pickled).add({"x": 0.6}, 2.0)
    assert [trial.value for trial in study.trials] == [1, 2]
    path.write_bytes(empty)
    with pytest.raises(StudyFileError, match="older copy") as caught:
        pickle.loads(pickled).ask()
    assert caught.value.study.best_value == 1


@pytest.mark.parametrize("file", sorted(FIXTURES.glob("*/sampler.pkl")))
def test_a_pickled_optuna_sampler_goes_on(file):
    study = optuna.create_study(sampler=pickle.loads(file.read_bytes()))
    study.optimize(lambda trial: (trial.suggest_float("x", 0, 1) - 0.3) ** 2, 12)
    assert study.best_params["x"] == pytest.approx(0.3, abs=0.02)
