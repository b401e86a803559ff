"""Switch off each hand-made rule of the estimators' fit in turn, on development data.

The figure is the change in the loss on held-out rows (pinball, or log loss for classes), with its
standard error over cases. Positive means that the rule helps. With `--tests`, a rule that is there
for a pitfall also has that pitfall's test run without it.
"""

import argparse
import warnings
from collections.abc import Iterator
from contextlib import nullcontext, redirect_stdout
from io import StringIO
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from benchmarks.classes import sets as classes
from benchmarks.series import sets as series
from benchmarks.tables import sets as tables
from benchmarks.tables.small import EDGES
from gp_model import GPClassifier, GPRegressor
from gpbo.core.warp import Warp

KINDS = ["tables", "gaps", "larger", "series", "classes"]
LARGER = ["ISLR::Carseats Sales", "AER::CPS1985 wage", "AER::HousePrices price"]
LARGER += ["modeldata::concrete compressive_strength", "modeldata::car_prices Price"]


class Rule(NamedTuple):
    target: str  # within gpbo.estimators
    off: Any  # what stands there without the rule
    kinds: str  # of cases that it can affect
    test: str = ""


def same(first: Any, *_: Any) -> Any:
    return first


def nothing(*_: Any) -> Any:
    return []


def as_given(_: Any) -> tuple[float, float]:
    return 0.0, 0.0


RULES = {
    "restarts": Rule("fitting.starts._RESTARTS", (), "tables series classes", "reference_optimum"),
    "rivals of the best start": Rule(
        "fitting.restarts._rivals",
        lambda *_, limit: [],
        "tables series larger",
        "local_optimum",
    ),
    "reviving what was switched off": Rule("fitting.fit.Fit.revived", same, "larger"),
    "starts within clusters": Rule(
        "fitting.starts._clustering", lambda _: 1.0, "tables", "distant_clusters"
    ),
    "starts on inputs that stand out": Rule(
        "fitting.starts._MANY_INPUTS", np.inf, "", "more_inputs_than_rows or five_hundred"
    ),
    "samples in clusters": Rule(
        "problem._CLUSTER_ROWS",
        10**6,
        "larger",
        "finer_than_a_sample or many_categories or count_of_hours",
    ),
    "copies count once": Rule("problem.Problem.without_copies", same, "larger", "copied_rows"),
    "inputs on a log scale": Rule(
        "structure.default_kernel._logarithmic", as_given, "tables classes"
    ),
    "scales more alike on few rows": Rule(
        "structure.priors._ROWS_FOR_A_SCALE",
        1e-9,
        "tables",
        "more_inputs_than_rows or five_hundred",
    ),
    "second joint term": Rule("fitting.refinement.with_second_joint_term", same, "larger"),
    "curved scales of the target": Rule(
        "fitting.first_fit.candidate_warps", lambda *_: [Warp()], "tables series", "in_every_decile"
    ),
    "growth only as far as it is sure": Rule(
        "fitting.calibration._near_the_data", same, "tables series", "has_a_sane_mean or far_input"
    ),
    "scales judged by held-out errors too": Rule(
        "fitting.restarts._CLOSE", 1e-9, "tables series", "of_rock"
    ),
    "inferred limits": Rule("training.with_limits", same, "tables", "within_what_is_possible"),
    "counts": Rule("fitting.censoring._MOST_NOISE", 0.0, "tables", "are_counts"),
    "tails and outliers": Rule("training.with_tails", same, "tables series larger", "on_loans"),
    "a start without gross values": Rule(
        "fitting.robust_start._GROSS", np.inf, "tables series", "wild_target or typo or hide_each"
    ),
    "neighbours bear a row out": Rule(
        "fitting.outliers._WITNESSES", 99, "tables series", "narrow_peak"
    ),
    "no outliers at a series' end": Rule(
        "fitting.outliers.agreeing_ends", nothing, "series", "level_shift_lasts"
    ),
    "skew for the mean": Rule("fitting.tails._SECANT_STEPS", 0, "tables", "flight_delays"),
    "a sceptical prior": Rule(
        "fitting.refinement.with_sceptical_prior", same, "tables series", "are_counts"
    ),
    "change points": Rule(
        "fitting.refinement.with_change_points", same, "series", "level_shift_lasts"
    ),
    "heteroscedastic noise": Rule(
        "fitting.refinement.with_heteroscedastic_noise", same, "tables series larger", "motorcycle"
    ),
    "weighing the gaps": Rule(
        "fitting.first_fit.with_gaps_weighed", lambda _, problem: problem, "gaps", "rows_with_gaps"
    ),
    "averaging over draws": Rule(
        "fitting.averaging.with_draws", same, "tables series", "averaging_repairs"
    ),
    "widening for the choices": Rule("fitting.calibration._CHOICE_WIDTH", 0.0, "tables series"),
    "later changes": Rule("fitting.calibration._LATER_CHANGES", 1.0, "series"),
    "special days": Rule("series.special_days.MAX_DAYS", 0, "series", "every_december"),
    "every input returns on more rows": Rule(
        "fitting.more_rows._with_every_input", same, "", "first_sample_misses"
    ),
    "sharper classes": Rule("fitting.calibration._sharpness", lambda _: 1.0, "classes", "timidly"),
}

Case = tuple[pd.DataFrame, np.ndarray, np.ndarray]  # X, y, and a mask of the rows to fit


def cases(kind: str) -> Iterator[Case]:
    """A series is forecast over its own horizon. Of a table, every third row is held out."""
    if kind == "series":
        for name, count in ("M3 monthly", 16), ("M3 quarterly", 12), ("M3 yearly", 12):
            for it in series.load(name, held_out=False)[:count]:
                yield series.dates(it), np.r_[it.x, it.xx], np.arange(it.n + it.h) < it.n
        return
    small = [it for it in tables.SETS["twelve"] + tables.SETS["development"] if it not in LARGER]
    names = {"larger": LARGER, "classes": classes.SETS["development"], "gaps": small[:16]}
    for name in names.get(kind, small):
        X, y = (classes if kind == "classes" else tables).load(name)
        rng = np.random.default_rng(0)
        fitted = rng.permutation(len(y)) % 3 > 0
        if kind == "gaps":  # in a tenth of the cells that are fitted
            X = X.mask((rng.random(X.shape) < 0.1) & fitted[:, None])
        if kind in ("larger", "classes") or len(y) <= 250:
            yield X, y.to_numpy(), fitted


def scored(kind: str, rule: Rule | None, X: Any, y: Any, fitted: Any) -> dict[str, float]:
    """The loss on the other rows, and the 95% coverage there."""
    model = (GPClassifier if kind == "classes" else GPRegressor)(progress=False)
    with switched_off(rule), warnings.catch_warnings(action="ignore"):
        model.fit(X[fitted], y[fitted])
    X, y = X[~fitted], y[~fitted]
    if isinstance(model, GPClassifier):
        loss, covered = log_loss(y, model.predict_proba(X), labels=model.classes_), np.nan
    else:
        above = y[:, None] - model.predict_quantiles(X, EDGES)
        loss = np.mean(np.maximum(EDGES * above, (EDGES - 1) * above))
        covered = np.mean((above[:, 0] >= 0) & (above[:, -1] <= 0))
    return {"loss": 100 * np.log(loss), "coverage": 100 * covered}


def switched_off(rule: Rule | None) -> Any:
    return patch(f"gpbo.estimators.{rule.target}", rule.off) if rule else nullcontext()


def changes(kind: str, rules: dict[str, Rule], limit: int | None) -> pd.DataFrame:
    """In percent, or percentage points of coverage. Each case keeps its compiled code."""
    found: dict[str, list[pd.Series]] = {name: [] for name in rules}
    for case in list(cases(kind))[:limit]:
        with_all = pd.Series(scored(kind, None, *case))
        for name, rule in rules.items():
            found[name].append(pd.Series(scored(kind, rule, *case)) - with_all)
    frames = {name: pd.DataFrame(rows).agg(["mean", "sem"]) for name, rows in found.items()}
    return pd.DataFrame({name: it.unstack() for name, it in frames.items()}).T


def is_needed_by_its_test(rule: Rule) -> bool:
    with switched_off(rule), redirect_stdout(StringIO()):
        return (
            pytest.main(["-qx", "tests/estimators", "-k", rule.test])
            == pytest.ExitCode.TESTS_FAILED
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rules", nargs="+", choices=RULES, default=list(RULES), metavar="RULE")
    parser.add_argument("--kinds", nargs="*", choices=KINDS, default=KINDS)
    parser.add_argument("--limit", type=int, help="the most cases of each kind")
    parser.add_argument("--tests", action="store_true")
    options = parser.parse_args()
    rules = {name: RULES[name] for name in options.rules}
    for rule in RULES.values():
        with switched_off(rule):  # fails if a rule has moved
            pass
    for kind in options.kinds:
        if chosen := {name: rule for name, rule in rules.items() if kind in rule.kinds}:
            table = changes(kind, chosen, options.limit)
            print(f"\n{kind}\n{table.round(2).to_string()}", flush=True)
    for name, rule in rules.items():
        if options.tests and rule.test:
            verdict = "fails" if is_needed_by_its_test(rule) else "still passes"
            print(f"without {name}, its test {verdict}", flush=True)


if __name__ == "__main__":
    main()
