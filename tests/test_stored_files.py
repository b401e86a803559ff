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

from bo_study import Study
from gp_model import GPClassifier, GPRegressor

FIXTURES = Path(__file__).parent / "fixtures"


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
        np.testing.assert_allclose(found[what], values, rtol=1e-5, atol=1e-8, err_msg=what)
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


@pytest.mark.parametrize("file", sorted(FIXTURES.glob("*/sampler.pkl")))
def test_a_pickled_optuna_sampler_goes_on(file):
    study = optuna.create_study(sampler=pickle.loads(file.read_bytes()))
    study.optimize(lambda trial: (trial.suggest_float("x", 0, 1) - 0.3) ** 2, 12)
    assert study.best_params["x"] == pytest.approx(0.3, abs=0.02)
