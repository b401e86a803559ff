"""Suggestions in the situations that trouble tuners. Most share one compiled, 2-D shape."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import norm

from bo_space import Choice, Integer, Real, Space
from gpbo.tuning.model import surrogate
from gpbo.tuning.search import modeller
from gpbo.tuning.search.suggester import Suggester

SQUARE = Space({"x": Real(0, 1), "y": Real(0, 1)})
OPTIMUM = np.array([0.3, 0.8])


def bowl(row):
    return float(np.sum((row - OPTIMUM) ** 2))


def run(objective, n_trials, space=SQUARE, seed=0, suggester=None):
    """The rows and values of a sequential study of a function of encoded rows."""
    suggester = suggester or Suggester(space, seed)
    X, y = np.empty((0, len(space.free_names))), np.empty(0)
    for number in range(n_trials):
        row = suggester.suggest(X, y, X[:0], number)
        if row is None:
            break
        X, y = np.vstack([X, row]), np.append(y, objective(row))
    return X, y


def miss(X, y):
    return np.linalg.norm(X[np.nanargmin(y)] - OPTIMUM)


def test_start_fills_the_space():
    X, _ = run(bowl, 4)
    for column in X.T:
        assert sorted((4 * column).astype(int)) == [0, 1, 2, 3]


def test_added_results_count_toward_the_start():
    X = np.random.default_rng(0).random((20, 2))
    row = Suggester(SQUARE, 0).suggest(X, np.array([bowl(x) for x in X]), X[:0], 20)
    assert np.linalg.norm(row - OPTIMUM) < 0.02


@pytest.mark.parametrize(
    ("scale", "shift"), [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e6), (1e308, -1e308)]
)
def test_shift_and_scale_do_not_matter(scale, shift):
    assert miss(*run(lambda row: scale * bowl(row) + shift, 20)) < 2e-3


def test_values_that_span_ten_orders_of_magnitude():
    assert miss(*run(lambda row: 10 ** (10 * bowl(row)), 25)) < 5e-3


@pytest.mark.parametrize("outlier", [1e4, 1e12, 1e300])
def test_one_huge_outlier_leaves_the_rest_resolved(outlier):
    values = iter([None, None, outlier])
    assert miss(*run(lambda row: next(values, None) or bowl(row), 25)) < 0.02


def test_a_penalty_over_a_region_leaves_the_rest_resolved():
    assert miss(*run(lambda row: 1e10 if row[0] > 0.6 else bowl(row), 30)) < 0.02


def test_a_constant_objective_keeps_exploring():
    X, _ = run(lambda row: 7.0, 32)
    assert pdist(X).min() > 0.02


def test_ties_keep_exploring_and_reach_the_lowest_step():
    runs = [run(lambda row: np.floor(20 * bowl(row)), 30, seed=seed) for seed in range(5)]
    assert [y.min() for _, y in runs] == [0] * 5
    assert min(np.median(pdist(X[-15:])) for X, _ in runs) > 0.1


def test_an_optimum_on_the_boundary_is_hit_exactly():
    space = Space({"x": Real(1e-3, 7, log=True), "y": Real(-1, 1)})
    X, y = run(lambda row: row[0] - row[1], 60, space)
    assert X.min() >= 0 and X.max() <= 1
    assert space.decode(X[y.argmin()]) == {"x": 1e-3, "y": 1}
    assert len(np.unique(X, axis=0)) == 60


@pytest.mark.parametrize("seed", range(3))
def test_a_failing_half_is_learned_and_avoided(seed):
    X, y = run(lambda row: np.nan if row[0] > 0.5 else bowl(row), 40, seed=seed)
    assert miss(X, y) < 5e-3
    assert np.isnan(y[10:]).sum() <= 5  # chance would give 15


def test_a_slope_that_leads_into_failures_is_followed_to_their_edge():
    _, y = run(lambda row: np.nan if row[0] > 0.7 else (row[1] - 0.4) ** 2 - row[0], 50)
    assert np.nanmin(y) < -0.69
    assert np.isnan(y[10:]).mean() < 0.25


def test_a_first_success_is_followed_up():
    space = Space({name: Integer(10, 200, step=10) for name in "abcde"})
    target = space.encode(dict(zip("abcde", [160, 120, 80, 50, 20], strict=True)))
    suggester, X, y = Suggester(space, 0), np.empty((0, 5)), np.empty(0)
    for number in range(45):
        lucky = space.encode(dict(zip("abcde", [200, 190, 190, 60, 50], strict=True)))
        row = lucky if number == 15 else suggester.suggest(X, y, X[:0], number)
        value = np.nan if (np.diff(row) > 0).any() else np.sum((row - target) ** 2)
        X, y = np.vstack([X, row]), np.append(y, value)
    assert np.isfinite(y[16:]).mean() > 0.6  # chance would give 0.013
    assert np.nanmin(y) < y[15] / 2


@pytest.mark.parametrize("seed", [0, 3, 5])
def test_failures_by_chance_do_not_hide_the_optimum(seed):
    rng = np.random.default_rng(seed)
    X, y = run(lambda row: np.nan if rng.random() < 0.25 else bowl(row), 40, seed=seed)
    assert miss(X, y) < 0.01


def test_nothing_but_failures_keeps_exploring():
    X, _ = run(lambda row: np.nan, 16)
    assert pdist(X).min() > 0.05


def test_noise_is_averaged_out():
    rng = np.random.default_rng(0)
    X, _ = run(lambda row: bowl(row) + 0.02 * rng.standard_normal(), 40)
    assert np.linalg.norm(np.median(X[20:], axis=0) - OPTIMUM) < 0.1


@pytest.mark.parametrize("n_finished", [0, 8, 25])
def test_pending_points_are_well_apart(n_finished):
    suggester = Suggester(SQUARE, 0)
    X, y = run(lambda row: np.sin(7 * row[0]) * np.cos(5 * row[1]), n_finished, suggester=suggester)
    pending = X[:0]
    for number in range(n_finished, n_finished + 6):
        pending = np.vstack([pending, suggester.suggest(X, y, pending, number)])
    assert pdist(pending).min() > 0.02


def test_the_seed_alone_decides_the_trials():
    def meddling(row):
        np.random.seed(None)
        return bowl(row)

    np.testing.assert_array_equal(run(bowl, 15, seed=3)[0], run(meddling, 15, seed=3)[0])
    assert not np.array_equal(run(bowl, 3, seed=3)[0], run(bowl, 3, seed=4)[0])


def test_a_corrected_value_leaves_no_trace():
    X, y = run(bowl, 12)
    misled = Suggester(SQUARE, 0)
    misled.suggest(X, np.r_[-50.0, y[1:]], X[:0], 12)
    np.testing.assert_array_equal(
        misled.suggest(X, y, X[:0], 13), Suggester(SQUARE, 0).suggest(X, y, X[:0], 13)
    )


@pytest.mark.parametrize("objective", [bowl, lambda row: 1.0])
def test_a_finite_space_is_used_up_without_a_repeat(objective):
    space = Space({"x": Integer(1, 5), "y": Integer(1, 4, log=True), "fixed": Real(2, 2)})
    X, _ = run(objective, 30, space)
    assert len(X) == len({tuple(space.decode(row).values()) for row in X}) == 20


def test_pending_points_use_up_a_finite_space_too():
    space = Space({"x": Choice(["a", "b", "c"])})
    suggester, none = Suggester(space, 0), np.empty((0, 1))
    assert suggester.suggest(none, np.empty(0), np.array([[0.0], [2.0]]), 2) == [1.0]
    assert suggester.suggest(none, np.empty(0), space.all_rows(), 3) is None


def test_a_space_of_fixed_parameters_has_one_point():
    assert run(lambda row: 0.0, 3, Space({"x": Real(1, 1), "y": Choice(["a"])}))[0].shape == (1, 0)


def test_a_mixed_space_gets_valid_rows_and_its_optimum():
    space = Space({"x": Real(0, 1), "n": Integer(1, 200), "kind": Choice(list("abcde"))})

    def objective(row):
        p = space.decode(row)
        return (p["x"] - 0.3) ** 2 + ((p["n"] - 137) / 200) ** 2 + 0.2 * (p["kind"] != "c")

    X, y = run(objective, 40, space)
    np.testing.assert_array_equal(space.snap(X), X)
    assert space.decode(X[y.argmin()]) == {"x": pytest.approx(0.3, abs=5e-3), "n": 137, "kind": "c"}


def test_a_long_study_compiles_only_when_it_doubles_and_then_never(monkeypatch, compilations):
    monkeypatch.setattr(surrogate, "MAX_FITTED", 64)
    monkeypatch.setattr(surrogate, "MAX_CONDITIONED", 128)
    monkeypatch.setattr(modeller, "MAX_CONDITIONED", 128)
    X = np.random.default_rng(0).random((400, 2))
    y = np.array([bowl(row) for row in X])
    suggester, compiled_at = Suggester(SQUARE, 0), set()
    for n in range(10, 400, 11):
        compilations.clear()
        row = suggester.suggest(X[:n], y[:n], X[:0], n)
        compiled_at |= {n} if compilations else set()
    assert compiled_at == {10, 65}
    assert np.linalg.norm(row - OPTIMUM) < 0.02


def test_a_users_acquisition_is_minimized_and_never_stale():
    sign = 1.0

    def lowest_mean(Ybest, mean, stdev):
        return sign * mean

    X = np.random.default_rng(0).random((20, 2))
    y = np.array([bowl(row) for row in X])
    suggester = Suggester(SQUARE, 0, lowest_mean)
    assert np.linalg.norm(suggester.suggest(X, y, X[:0], 20) - OPTIMUM) < 0.02
    sign = -1.0
    np.testing.assert_allclose(suggester.suggest(X, y, X[:0], 21), [1, 0])  # the farthest corner


def test_the_textbook_expected_improvement_finds_the_optimum():
    def expected_improvement(Ybest, mean, stdev):
        z = (Ybest - mean) / stdev
        return -stdev * (jax.scipy.stats.norm.pdf(z) + z * jax.scipy.stats.norm.cdf(z))

    assert miss(*run(bowl, 20, suggester=Suggester(SQUARE, 0, expected_improvement))) < 0.01


@pytest.mark.parametrize(
    ("acquisition", "advice"),
    [
        (lambda Ybest, mean, stdev: -norm.cdf((Ybest - mean) / stdev), "jax.scipy"),
        (lambda mean, stdev: mean, r"\(Ybest, mean, stdev\)"),
        (lambda Ybest, mean, stdev: jnp.stack([mean, stdev]), "one number"),
    ],
)
def test_a_faulty_acquisition_is_refused_before_the_first_trial(acquisition, advice):
    with pytest.raises(TypeError, match=advice):
        run(bowl, 1, suggester=Suggester(SQUARE, 0, acquisition))


def test_importing_leaves_float32_alone_and_loads_no_heavy_library():
    code = (
        "import sys, jax, gpbo.tuning.search.suggester, gpbo.tuning.model.surrogate;"
        "print(jax.config.jax_enable_x64, {'gp', 'bayesopt', 'pandas', 'sklearn'} & {*sys.modules})"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    assert output.split() == [b"False", b"set()"]
