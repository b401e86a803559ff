"""Store a small model of every kind in today's formats, with what each predicts.

    python tests/write_fixtures.py tests/fixtures/model_7_classifier_5_study_4

After a change of format, write a new folder. Never write an old one again.
"""

import json
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from own_kernels import Cauchy

from bo_optuna import Sampler
from bo_space import Candidates, Choice, Integer, Real
from bo_study import Study
from gp_model import GPClassifier, GPRegressor

ASKED_ROWS = 8


def regressors():
    """Each name, with its estimator, X, y, y_std and any weights."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": rng.uniform(0, 6, 70), "site": rng.choice(["north", "south"], 70)})
    signal, noise = np.sin(X["dose"]) + (X["site"] == "north"), rng.normal(size=70)
    gapped = X.assign(dose=X["dose"].mask(np.arange(70) % 9 == 0))
    typo = (signal + 0.1 * noise).mask(np.arange(70) == 4, 50.0)
    floor = (signal + 0.2 * noise).clip(0)
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=90)})
    steps, scatter = np.arange(90), np.random.default_rng(0).normal(0, 0.2, 90)
    shifted = np.sin(2 * np.pi * steps / 7) + 2 * (steps >= 54) + scatter
    months = pd.DataFrame({"day": pd.date_range("2020", periods=40, freq="MS")})
    stores = days[:45].merge(pd.DataFrame({"store": ["small", "large"]}), how="cross")
    return {
        "outlier": (GPRegressor(), X, typo, None),
        "floor": (GPRegressor(), X, floor, None),
        "plain_floor": (GPRegressor(target_transform=None, target_range=(0, None)), X, floor, None),
        "log_scale": (GPRegressor(), X, np.exp(2 * signal + 0.2 * noise), None),
        "share": (GPRegressor(target_transform="logit"), X, (floor / 1.8).clip(0, 1), None),
        "uneven_noise": (GPRegressor(), X, signal + 0.02 * X["dose"] ** 2 * noise, None),
        "gaps_and_error_bars": (GPRegressor(), gapped, signal + 0.2 * noise, 0.1),
        "level_shift": (GPRegressor(), days, shifted, None),
        "level_shift_along_time": (GPRegressor(method="along time"), days, shifted, None),
        "sparse_floor": (GPRegressor(n_inducing=12), X, floor, None),
        "subset": (GPRegressor(method="subset", noise="constant"), X, signal + 0.1 * noise, None),
        "searched": (GPRegressor("auto", search_budget=3), X, signal + 0.1 * noise, None),
        "counts": (GPRegressor(), X, np.random.default_rng(1).poisson(np.exp(signal)), None),
        "rare_events": (
            GPRegressor(),
            X,
            signal + 0.1 * noise - 20 * (np.arange(70) % 12 == 0),
            None,
        ),
        "special_days": (GPRegressor(), days, scatter + 3 * days["day"].dt.is_month_start, None),
        "months_with_a_blank": (GPRegressor(), months, np.r_[np.nan, shifted[1:40]], None),
        "many_series": (GPRegressor(), stores, np.tile([1, 30], 45) * (5 + scatter), None),
        "own_kernel": (GPRegressor(Cauchy()), X, typo, None),
        "weights": (GPRegressor(), X, signal + 0.1 * noise, None, np.arange(70) % 4 / 2),
        "several_targets": (
            GPRegressor(),
            X,
            np.c_[signal + noise / 4, gapped["dose"] + noise],
            None,
        ),
    }


def classifiers():
    """The same, without y_std."""
    rng = np.random.default_rng(1)
    X = pd.DataFrame({"dose": rng.uniform(0, 6, 60), "site": rng.choice(["north", "south"], 60)})
    score = np.sin(X["dose"]) + (X["site"] == "north") + rng.normal(0, 0.3, 60)
    grades = np.array(["low", "middle", "top"])[np.digitize(score, [0, 1])]
    gapped = X.assign(dose=X["dose"].mask(np.arange(60) % 9 == 0))
    return {
        "two_classes": (GPClassifier(), gapped, score > 0.5),
        "three_classes": (GPClassifier(), X, grades),
        "ordered_classes": (GPClassifier(), X, pd.Categorical(grades, ordered=True)),
        "weighted_classes": (GPClassifier(), X, grades, np.arange(60) % 4 / 2),
        "sparse_classes": (GPClassifier(n_inducing=10), X, grades),
    }


def answers(model, rows):
    """What a stored estimator must go on saying of these rows."""
    if isinstance(model, GPClassifier):
        return {"probabilities": model.predict_proba(rows)}
    mean, std = model.predict(rows, return_std=True)
    return {
        "mean": mean,
        "std": std,
        "interval": model.predict_interval(rows),
        "latent_interval": model.predict_interval(rows, latent=True),
        "outliers": np.hstack([[], *model.outliers_]),
        "log_marginal_likelihood": model.log_marginal_likelihood_,
    }


def write_estimators(folder):
    expected = {}
    for name, (model, X, *targets) in (regressors() | classifiers()).items():
        model.fit(X, *targets).save(folder / f"{name}.npz")
        if name in ("floor", "sparse_floor", "own_kernel", "three_classes", "sparse_classes"):
            (folder / f"{name}.pkl").write_bytes(pickle.dumps(model))
        rows = X.iloc[:: len(X) // ASKED_ROWS]
        rows = rows.astype({"day": str}) if "day" in rows else rows
        said = {what: np.asarray(it).tolist() for what, it in answers(model, rows).items()}
        expected[name] = {"rows": rows.to_dict("list"), "answers": said}
    return expected


def write_studies(folder):
    box = {"heat": Real(20, 80), "turns": Integer(1, 5), "gas": Choice(["air", "argon"])}
    table = pd.DataFrame({"heat": np.arange(20.0, 80, 5), "gas": ["air", "argon"] * 6})

    def objective(params):
        return (params["heat"] - 50) ** 2 / 100 + (params["gas"] == "air")

    expected = {}
    gases = pd.DataFrame({"mass": [29, 40], "is_noble": [False, True]}, ["air", "argon"])
    spaces = {"box": box, "candidates": Candidates(table), "context": box | {"gas": Choice(gases)}}
    for name, space in spaces.items():
        options = {"direction": 0.5, "outcome_range": (0, None), "max_steps": 4}
        options = options | {"earlier": [folder / "box.db"]} if name == "context" else {}
        study = Study(space, seed=0, **options).optimize(objective, 8, progress=False)
        study.add(study.trials[0].params, 0.25, key="001", block="Monday" if options else None)
        if options:
            for trial, curve in zip(study.ask_batch(2), [[9, 8], [3, np.inf]], strict=True):
                for step in curve:
                    study.report(trial, step)
            study.tell(9, stopped=True, block=2)
            (folder / "context.pkl").write_bytes(pickle.dumps(study))
        if name == "box":
            study.update_space(box | {"heat": Real(20, 90)})
            (folder / "box.pkl").write_bytes(pickle.dumps(study))
        study.save(folder / f"{name}.db")
        points = [trial.params for trial in study.trials]
        expected[name] = {
            "points": points,
            "values": [trial.value for trial in study.trials],
            "predicted": study.predict(points).to_dict("list"),
        }
    sampler = Sampler(seed=0, independent_sampler=optuna.samplers.RandomSampler(0))
    (folder / "sampler.pkl").write_bytes(pickle.dumps(sampler))
    return expected


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[1])
    folder.mkdir()
    expected = {"estimators": write_estimators(folder), "studies": write_studies(folder)}
    (folder / "expected.json").write_text(json.dumps(expected))
