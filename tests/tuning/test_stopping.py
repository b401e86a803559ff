"""Objectives that yield: what is stopped, what that teaches, and what is kept of it."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import optuna
import pytest
from scipy.optimize import brentq
from scipy.stats import norm
from tuning_tools import SQUARE, RandomSuggester, Scripts, statuses

from bo_optuna import Sampler
from bo_study import Study, minimize
from gpbo.tuning.curves import Boundary, checkpoints, readings
from gpbo.tuning.search.stopping import Prospect

STEPS = 16


def bowl(params):
    return (params["x"] - 0.3) ** 2 + (params["y"] - 0.8) ** 2


def train(params):
    for step in range(1, STEPS + 1):
        yield bowl(params) + 1 / step - 1 / STEPS


def tuned(objective, n_trials=30, seed=0, **options):
    return minimize(objective, SQUARE, n_trials, seed=seed, progress=False, **options)


def steps_taken(study):
    return sum(len(trial.curve) for trial in study.trials)


class AboveOne(RandomSuggester):
    """Stops any trial whose second step is above 1, without a model."""

    def boundary(self, X, y, row):
        line = np.array([[-9.0, 9.0]] * 2)
        return Boundary(np.array([2]), STEPS, line, np.ones((1, 1)), np.array([[-np.inf, 1]]))


def test_bad_trials_are_stopped_and_closed_and_the_optimum_is_still_found(tmp_path):
    closed = []

    def tidy(params):
        try:
            yield from train(params)
        finally:
            closed.append(params)

    study = tuned(tidy, path=tmp_path / "a.db")
    bad = [len(trial.curve) for trial in study.trials[1:] if bowl(trial.params) > 0.05]
    assert study.best_value < 1e-3 and len(bad) > 3 and np.mean(bad) < STEPS / 4
    assert closed == [trial.params for trial in study.trials] and len(closed) == 30
    for trial in Study.load(tmp_path / "a.db").trials:
        assert trial.curve == list(train(trial.params))[: len(trial.curve)]
        is_whole = len(trial.curve) == STEPS
        assert (trial.status, trial.value) == (
            ("done", trial.curve[-1]) if is_whole else ("stopped", None)
        )
    frame = study.to_frame()
    assert frame["steps"].sum() == steps_taken(study) and "stopped" in repr(study)
    assert study.recommend().number in frame["number"][frame["status"] == "done"].tolist()
    assert len(Study(SQUARE).add_frame(frame)) == statuses(study).count("done")


def test_stopped_trials_teach_the_model_their_ends():
    study = tuned(train)
    stopped = [trial.params for trial in study.trials if trial.status == "stopped"]
    ends, truth = study.predict(stopped), np.array([*map(bowl, stopped)])
    assert np.median(abs(ends["mean"] - truth)) < 0.02  # their last steps are up to 0.94 off
    assert ((ends["low"] < truth) & (truth < ends["high"])).mean() > 0.8


def test_curves_that_span_orders_of_magnitude_are_forecast_too():
    def scaled(params):
        return (10 ** (3 * params["x"]) * (1 + 3 / step) for step in range(1, STEPS + 1))

    are_held = []
    for study in (tuned(scaled, 20, seed) for seed in range(3)):
        stopped = [trial.params for trial in study.trials if trial.status == "stopped"]
        ends, truth = study.predict(stopped), np.array([[*scaled(it)][-1] for it in stopped])
        assert np.abs(np.log2(ends["mean"] / truth)).max() < 1
        are_held += list((ends["low"] < truth) & (truth < ends["high"]))
    assert np.mean(are_held) > 0.8


def test_a_rising_score_is_stopped_as_a_falling_loss_is():
    study = tuned(lambda params: (-loss for loss in train(params)), 15, direction="maximize")
    assert statuses(study) == statuses(tuned(train, 15)) and "stopped" in statuses(study)


def slow_starter(params):
    """The better a trial ends, the worse it begins."""
    for step in range(1, STEPS + 1):
        share = (step - 1) / (STEPS - 1)
        yield share * bowl(params) + (1 - share) * (2 - bowl(params))


def silent_at_first(params):
    for step, loss in enumerate(train(params)):
        yield 2.0 if step < 5 else loss


def noise_at_first(params):
    noise = np.random.default_rng(int(1e9 * params["x"]))
    for step, loss in enumerate(train(params)):
        yield noise.normal(2, 0.3) if step < 5 else loss


def noisy(params):
    noise = np.random.default_rng(int(1e9 * params["x"]))
    for step, loss in enumerate(train(params), 1):
        yield loss + noise.normal(0, 0.15) * (step < STEPS)


def diverging(params):
    """Beyond x = 0.6 it learns fastest, and then blows up."""
    for step, loss in enumerate(train(params)):
        yield loss if params["x"] < 0.6 else loss / 4 if step < 9 else math.nan


@pytest.mark.parametrize(
    "objective", [slow_starter, silent_at_first, noise_at_first, noisy, diverging]
)
def test_misleading_curves_do_not_hide_the_optimum(objective):
    found = [bowl(tuned(objective, 40, seed).best_params) for seed in range(3)]
    assert np.median(found) < 0.005  # 40 random points get to 0.005


def test_divergence_fails_a_trial_at_once_but_a_start_without_numbers_does_not():
    curves = iter([[1.0, math.inf, 0.0], [math.nan, math.nan, 3.0]])
    first, second = tuned(lambda params: iter(next(curves)), 2).trials
    assert (first.status, first.curve, second.value) == ("failed", [1, math.inf], 3)


@pytest.mark.parametrize("blank", [math.nan, math.inf])
def test_curves_that_all_begin_without_numbers_are_judged_once_they_have_some(blank):
    study = tuned(lambda p: (blank if k < 3 else loss for k, loss in enumerate(train(p))), 20)
    assert set(statuses(study)) == {"done", "stopped"} and study.best_value < 0.01


def test_a_hint_of_too_many_steps_does_no_harm():
    assert statuses(tuned(train, 12, max_steps=1000)) == statuses(tuned(train, 12))


def test_trials_that_will_miss_a_target_on_either_side_are_stopped():
    def growth(params):
        final = 60 + 100 * params["x"] ** 2 + 30 * params["y"]
        return (final * step / (step + 2) * (STEPS + 2) / STEPS for step in range(1, STEPS + 1))

    study = tuned(growth, 20, direction=120, start=[{"x": 0.7, "y": 0.5}])
    ends = [[*growth(t.params)][-1] for t in study.trials if t.status == "stopped"]
    assert min(ends) < 120 < max(ends) and study.best_value == pytest.approx(120, abs=0.5)


def test_with_several_objectives_no_trial_is_stopped():
    def both(params):
        return ({"loss": loss, "size": params["x"]} for loss in train(params))

    study = tuned(both, 8, direction={"loss": "minimize", "size": "minimize"})
    assert steps_taken(study) == 8 * STEPS


def test_by_hand_a_trial_ends_with_all_the_outcomes_of_its_last_step(tmp_path):
    options = {"direction": {"loss": "minimize"}, "limits": {"ms": (None, 5)}}
    study = Study(SQUARE, path=tmp_path / "a.db", **options)
    study.report(study.ask(), {"loss": 0.5, "ms": 2})
    assert Study(SQUARE, **options).add_frame(study.to_frame()) == []  # a step is no result
    assert Study.load(tmp_path / "a.db").tell(0).outcomes == {"loss": 0.5, "ms": 2}


def test_an_exception_fails_the_trial_and_keeps_its_steps():
    def breaking(params):
        yield 1.0
        yield 1 / (params["x"] < 0.5)

    failed = next(t for t in tuned(breaking, 4, suggester=RandomSuggester).trials if t.error)
    assert (failed.status, failed.error_type, failed.curve) == ("failed", "ZeroDivisionError", [1])


@pytest.mark.parametrize(
    ("steps", "message"), [([], "yielded nothing"), ([None], "one number"), ([{"a": 1}], "lacks")]
)
def test_a_step_that_is_no_result_stops_the_run_and_costs_no_trial(steps, message):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        tuned(lambda params: (step for step in steps))
    assert statuses(caught.value.study) == ["pending"]


def test_steps_may_hold_limited_outcomes():
    def timed(params):
        return ({"value": loss, "ms": 10 * params["y"]} for loss in train(params))

    study = tuned(timed, limits={"ms": (None, 6)})
    assert "stopped" in statuses(study) and study.best_value == pytest.approx(0.04, abs=0.02)


@pytest.mark.parametrize("where", ["processes", "threads", "dask"])
def test_the_boundary_travels_with_the_trial(where):
    def run(executor=None):
        def steps(params):
            yield from [2 * params["x"]] * 16

        return tuned(steps, 12, n_parallel=2, executor=executor, suggester=AboveOne)

    if where == "dask":
        distributed = pytest.importorskip("dask.distributed")
        loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with distributed.Client(processes=False, n_workers=1, **loopback) as client:
            study = run(client.get_executor())
    else:
        with ThreadPoolExecutor(2) as pool:
            study = run(pool if where == "threads" else None)
    late = study.trials[2:]  # the first two start before any curve is known
    assert [len(t.curve) for t in late] == [2 if t.params["x"] > 0.5 else 16 for t in late]
    assert {"stopped", "done"} == set(statuses(study))


def test_by_hand_the_advice_is_that_of_a_run():
    study = Study(SQUARE, seed=0, max_steps=STEPS)
    for _ in range(12):
        trial = study.ask()
        for loss in train(trial.params):
            if study.report(trial, loss):
                break
        study.tell(trial, loss)
    run = tuned(train, 12)
    assert [(t.status, t.curve) for t in study.trials] == [(t.status, t.curve) for t in run.trials]


def test_advice_can_be_overruled_and_survives_a_kill(tmp_path):
    study = Study(SQUARE, path=tmp_path / "a.db", suggester=AboveOne)
    study.optimize(lambda params: iter([0.0] * STEPS), 1, progress=False, max_steps=STEPS)
    script = """
        from tuning.test_stopping import AboveOne
        study = Study.load("a.db", suggester=AboveOne)
        trial = study.ask()
        assert [study.report(trial, 5), study.report(trial, 4)] == [False, True]
        os.kill(os.getpid(), signal.SIGKILL)
    """
    with Scripts(tmp_path) as scripts:
        assert scripts.run(script) == -9
    assert (study.tell(1).status, study.trials[1].curve) == ("stopped", [5, 4])

    whole, cut = study.ask_batch(2)
    with pytest.raises(TypeError, match="reported no step"):
        study.tell(whole)
    assert [study.report(whole, 5) for _ in range(STEPS)] == [False, *[True] * 14, False]
    assert study.tell(whole).value == 5 and not study.report(cut, -1)
    cut = study.tell(cut, -2, stopped=True)
    assert (cut.status, cut.outcomes, study.best_value) == ("stopped", {"value": -2}, 0)
    with pytest.raises(ValueError, match="already stopped"):
        study.report(cut, 1)


def test_the_optuna_sampler_learns_from_pruned_trials():
    def objective(trial):
        params = {name: trial.suggest_float(name, 0, 1) for name in "xy"}
        for step, loss in enumerate(train(params)):
            trial.report(loss, 100 * step)
            if 0 < trial.number < 19 and step == 1:
                raise optuna.TrialPruned
        return loss

    study = optuna.create_study(sampler=Sampler(seed=0))
    study.optimize(objective, 22)
    assert study.best_value < 0.01  # from four whole trials


def test_curves_are_read_at_doubling_steps_by_a_median_that_passes_over_a_spike():
    assert [checkpoints(n).tolist() for n in (1, 2, 16)] == [[], [1], [1, 2, 4, 8]]
    assert len(checkpoints(10**6)) == 7
    found = readings([*range(1, 16), 1e9], np.array([1, 16, 32]))
    np.testing.assert_array_equal(found, [1, 14.5, math.nan])


def test_the_gittins_index_of_a_trial_that_one_step_reveals_matches_the_closed_form():
    """Pay 2 to see a standard normal end z, and 50 more to gain −z. That is Weitzman's box."""
    grid = np.linspace(-6, 6, 97)
    chances = np.diff(norm.cdf(np.r_[-np.inf, grid[1:] - 1 / 16, np.inf]))
    moves, gains = np.tile(chances, (1, 97, 1)), (-grid).clip(0)
    prospect = Prospect(0.0, np.zeros(1), np.ones((1, 1)), grid, moves, gains, np.array([2, 50]))
    exact = brentq(lambda p: norm.pdf(50 * p) - 50 * p * norm.sf(50 * p) - 2 * p, 0, 1)
    assert prospect.gittins_index() == pytest.approx(exact, rel=0.02)
