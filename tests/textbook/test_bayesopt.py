"""The textbook loop against scikit-learn, SciPy, closed forms and a dense grid."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

from bayesopt import (
    bayes_opt,
    ei_acquisition,
    gp_prediction,
    gradient_descent,
    lcb_acquisition,
    pi_acquisition,
    rbf_kernel_matrix,
)
from gpbo.textbook import loop
from kernels import Matern, distance, squared_distance

EXPLORATION = 0.0  # a global that a user's acquisition reads


def curve(x):
    return np.cos(8 * x[0]) - 0.3 + (x[0] - 0.5) ** 2


def uniform(low, high, d=1):
    rng = np.random.default_rng(0)
    return lambda: rng.uniform(low, high, d)


def run(**changes):
    arguments = dict(
        objective=curve,
        d=1,
        gamma=10.0,
        sigma2_noise=0.001,
        acquisition=lcb_acquisition(2.0),
        random_x=uniform(0, 1, changes.get("d", 1)),
        gd_nruns=20,
        gd_alpha=0.01,
        gd_niters=100,
        n_warmup=3,
        num_iters=12,
        bounds=(0, 1),
    )
    return bayes_opt(**arguments | changes)


def points(**changes):
    return run(**changes)[3]


def test_prediction_matches_scikit_learn_with_noise_included():
    rng = np.random.default_rng(0)
    Xs, Ys, queries = rng.random((3, 12)), rng.normal(size=12), rng.random((5, 3))
    peer = GaussianProcessRegressor(RBF(20**-0.5) + WhiteKernel(0.01), alpha=0, optimizer=None)
    mean, std = peer.fit(Xs.T, Ys).predict(queries, return_std=True)
    for targets in (Ys, Ys[:, None]):
        predict = gp_prediction(Xs, targets, 10, 0.01)
        np.testing.assert_allclose(jax.jit(jax.vmap(predict))(queries), [mean, std**2], rtol=1e-9)


def test_prediction_uses_the_prior_variance_of_a_users_kernel():
    predict = gp_prediction([[0.0]], [1.0], 10, 0.5, kernel=lambda *a: 3 * rbf_kernel_matrix(*a))
    assert predict(0.0) == pytest.approx((3 / 3.5, 3 - 9 / 3.5 + 0.5))
    assert predict([9.0]) == pytest.approx((0, 3.5))


@pytest.mark.parametrize(
    ("Xs", "Ys", "noise", "x", "cause"),
    [
        (np.eye(3)[:, :2], np.ones(3), 0.1, None, "transposed"),
        (np.eye(2), [1, np.nan], 0.1, None, "Ys"),
        (np.eye(2), [1, 2], -1, None, "sigma2_noise must be"),
        (np.ones((2, 2)), [1, 2], 0, None, "not positive definite"),
        (np.eye(2), [1, 2], 0.1, np.ones(3), r"shape \(2,\)"),
    ],
)
def test_prediction_names_the_cause_of_bad_input(Xs, Ys, noise, x, cause):
    with pytest.raises(ValueError, match=cause):
        gp_prediction(Xs, Ys, 1.0, noise)(x)


@given(best=st.floats(-2, 2), mean=st.floats(-2, 2), stdev=st.floats(0.3, 3))
def test_acquisitions_match_their_definitions(best, mean, stdev):
    belief = stats.norm(mean, stdev)
    improvement = belief.expect(lambda y: best - y, ub=best)
    assert pi_acquisition(best, mean, stdev) == pytest.approx(-belief.cdf(best))
    assert ei_acquisition(best, mean, stdev) == pytest.approx(-improvement, abs=1e-7)
    assert lcb_acquisition(2)(best, mean, stdev) == pytest.approx(mean - 2 * stdev)


@pytest.mark.parametrize(("mean", "pi", "ei"), [(-2.0, -1, -2), (0.0, -0.5, 0), (2.0, 0, 0)])
def test_acquisitions_have_their_limits_where_the_surrogate_is_certain(mean, pi, ei):
    for acquisition, limit in [(pi_acquisition, pi), (ei_acquisition, ei)]:
        value, slopes = jax.value_and_grad(acquisition, (1, 2))(0.0, mean, 0.0)
        assert value == pytest.approx(limit) and np.isfinite(slopes).all()


def test_descent_on_a_quadratic_follows_the_closed_form():
    value, x = gradient_descent(lambda x: jnp.sum(x**2), np.array([1, -2]), 0.1, 7)
    np.testing.assert_allclose(x, 0.8**7 * np.array([1, -2]))
    assert value == pytest.approx(5 * 0.8**14)


def test_the_loop_calls_an_untraceable_objective_exactly_as_recorded():
    calls = []

    def objective(x):
        calls.append(float(x[0]))
        value = curve(x)
        x[:] = 99  # must not reach the record
        return value

    y_best, x_best, Ys, Xs = run(objective=objective)
    assert Xs.tolist() == [calls] and len(calls) == 12
    assert calls[:3] == list(np.random.default_rng(0).random(3))
    assert list(Ys) == [curve([x]) for x in calls]
    assert y_best == Ys.min() == curve(x_best)


@pytest.mark.parametrize(
    ("acquisition", "step"),
    [(pi_acquisition, 0.001), (ei_acquisition, 0.01), (lcb_acquisition(2.0), 0.01)],
)
def test_the_next_point_minimizes_the_acquisition_on_a_dense_grid(acquisition, step):
    _, _, Ys, Xs = run(acquisition=acquisition, gd_alpha=step, gd_niters=2000, num_iters=4)
    candidates = np.append(np.linspace(0, 1, 2001), Xs[0, 3])
    mean, variance = jax.vmap(gp_prediction(Xs[:, :3], Ys[:3], 10.0, 0.001))(candidates)
    values = acquisition(Ys[:3].min(), mean, np.sqrt(variance))
    assert values[-1] <= values.min() + 1e-6


def test_the_loop_finds_the_minimum():
    assert run(num_iters=20)[0] == pytest.approx(curve([np.linspace(0, 1, 10**4)]).min(), abs=1e-3)


def test_vector_bounds_hold_exactly_and_the_corner_is_found():
    low, high = np.array([0.1, 0.2]), np.array([0.9, 0.6])
    box = {"bounds": (low, high), "random_x": uniform(low, high, 2)}
    _, x_best, _, Xs = run(objective=lambda x: x[0] - x[1], d=2, gamma=1, **box)
    assert np.all((low <= Xs.T) & (high >= Xs.T))
    assert list(x_best) == [0.1, 0.6]
    assert run(objective=lambda x: x[0] - x[1], d=2, gamma=1, bounds=None)[1][0] < 0


@pytest.mark.parametrize("failure", [np.nan, np.inf, -np.inf])
def test_a_failing_region_is_recorded_avoided_and_never_best(failure):
    def objective(x):
        return failure if x[0] > 0.6 else curve(x)

    y_best, _, Ys, Xs = run(objective=objective, num_iters=20)
    np.testing.assert_equal(Ys[0], failure)
    assert np.isfinite(Xs).all() and np.isfinite(Ys[-8:]).all()
    assert y_best == pytest.approx(-1.289, abs=0.01)


def test_a_run_without_a_finite_value_warns_and_returns_its_record():
    with pytest.warns(RuntimeWarning, match="never returned a finite value"):
        y_best, _, _, Xs = run(objective=lambda x: np.nan)
    assert np.isnan(y_best) and len(np.unique(Xs)) == 12


def test_a_broken_acquisition_warns_and_loses_no_evaluation():
    with pytest.warns(RuntimeWarning, match="No descent ended"):
        Xs = points(acquisition=lambda Ybest, mean, stdev: jnp.log(-stdev))
    assert np.isfinite(Xs).all()


def test_new_settings_and_observations_compile_nothing(caplog):
    run()
    with jax.log_compiles():
        run(gamma=3, sigma2_noise=0.01, acquisition=lcb_acquisition(5), gd_niters=7, num_iters=30)
    assert "Finished XLA compilation" not in caplog.text
    with jax.log_compiles():
        run(gd_nruns=19)
    assert caplog.text.count("Finished XLA compilation of jit(run)") == 1


def test_an_edited_global_takes_effect(monkeypatch):
    def acquisition(Ybest, mean, stdev):
        return mean - EXPLORATION * stdev

    for kappa in (2.0, 0.25):
        monkeypatch.setitem(globals(), "EXPLORATION", kappa)
        expected = points(acquisition=lcb_acquisition(kappa), num_iters=5)
        np.testing.assert_allclose(points(acquisition=acquisition, num_iters=5), expected)


def test_an_array_edited_in_place_takes_effect():
    weights = np.ones(2000)

    def kernel(Xs, Zs, gamma):
        return rbf_kernel_matrix(Xs, Zs, gamma * jnp.max(weights))

    for factor in (1.0, 2.0):
        weights[1000] = factor
        expected = points(gamma=10 * factor, num_iters=5)
        np.testing.assert_allclose(points(kernel=kernel, num_iters=5), expected)


def test_a_redefined_compiled_function_takes_effect():
    for kappa in (2.0, 0.25):
        weights = np.array([1, -kappa])
        acquisition = jax.jit(lambda _, mean, stdev, w=weights: jnp.stack([mean, stdev]) @ w)
        expected = points(acquisition=lcb_acquisition(kappa), num_iters=5)
        np.testing.assert_allclose(points(acquisition=acquisition, num_iters=5), expected)


def test_a_kernel_that_is_undefined_at_zero_works_and_old_programs_are_dropped(monkeypatch):
    def log_kernel(Xs, Zs, gamma):
        return rbf_kernel_matrix(jnp.log(Xs), jnp.log(Zs), gamma)

    monkeypatch.setattr(loop, "compiled_searches", {"old": None})
    monkeypatch.setattr(loop, "_MAX_COMPILED", 1)
    y_best = run(
        kernel=log_kernel, gamma=2, bounds=(0.2, 1), random_x=uniform(0.2, 1), num_iters=20
    )[0]
    assert y_best == pytest.approx(-1.289, abs=0.01)
    assert "old" not in loop.compiled_searches


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"gamma": -1}, "gamma must be positive"),
        ({"gd_alpha": 0}, "gd_alpha must be positive"),
        ({"gd_nruns": 0}, "gd_nruns must be an integer"),
        ({"num_iters": 2.5}, "num_iters must be an integer"),
        ({"n_warmup": 13}, "includes the warm-up"),
        ({"bounds": (1, 0)}, "low <= high"),
        ({"bounds": [(0, 1)]}, r"bounds must be \(low, high\)"),
        ({"random_x": lambda: np.zeros(2)}, r"random_x\(\) must be one point"),
        ({"kernel": lambda Xs, Zs, gamma: Zs.T @ Xs}, "Points are columns"),
        ({"acquisition": lambda *a: jnp.stack(a)}, "must return a scalar"),
        ({"d": 2, "bounds": [(0, 1), (0, 1)]}, "not SciPy's pair"),
        ({"d": 2, "bounds": np.array([(0, 1), (0, 1)])}, "outside the box.*not SciPy's pair"),
        ({"d": 2, "bounds": [(0, 1), (5, 9)], "random_x": lambda: [0.5, 7]}, "not SciPy's pair"),
        ({"d": 3, "bounds": [[0, 1]] * 3}, "not SciPy's pair"),
        ({"bounds": (0, None)}, "np.inf for an open side"),
        ({"bounds": (2, 3)}, r"random_x\(\) is .* outside the box"),
        ({"acquisition": lcb_acquisition}, r"such as .*lcb_acquisition\(2.0\), but lcb_acq"),
        ({"acquisition": "ei"}, "such as ei_acquisition"),
        ({"acquisition": lambda y, m, s: stats.norm.cdf(m)}, "^acquisition calls NumPy"),
        ({"acquisition": lambda y, m, s: m - math.sqrt(s)}, "^acquisition calls NumPy"),
        ({"acquisition": lambda y, m, s: m if s > 0 else y}, "^acquisition branches.*jnp.where"),
        ({"kernel": lambda X, Z, g: np.exp(X.T @ Z)}, "^kernel calls NumPy.*jax.numpy"),
        ({"kernel": lambda X, Z, g: X.T @ Z * max(g, 1)}, "^kernel branches"),
        ({"kernel": Matern()}, "kernel objects are for GPRegressor"),
        ({"kernel": Matern}, "kernel objects are for GPRegressor"),
    ],
)
def test_bad_settings_are_refused_before_any_evaluation(changes, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        run(objective=lambda x: pytest.fail("evaluated"), **changes)


@pytest.mark.parametrize("value", [None, "0.5", [1.0, 2.0]])
def test_an_objective_must_return_one_number(value):
    with pytest.raises(TypeError, match="one real number"):
        run(objective=lambda x: value)


def test_a_masked_value_is_never_the_best():
    y_best, _, Ys, _ = run(objective=lambda x: np.ma.masked if x[0] > 0.5 else 1 + x[0])
    assert y_best >= 1 and np.isnan(Ys).any()


def test_an_interrupted_run_keeps_its_evaluations():
    values = []

    def objective(x):
        if len(values) == 5:
            raise KeyboardInterrupt
        values.append(curve(x))
        return values[-1]

    with pytest.raises(KeyboardInterrupt) as stop:
        run(objective=objective)
    assert stop.value.Ys.tolist() == values == curve(stop.value.Xs).tolist()


def test_bounds_that_exclude_a_later_random_point_lose_no_evaluation():
    with pytest.raises(ValueError, match="outside the box") as stop:
        run(bounds=(0, 0.7))
    assert len(stop.value.Ys) == 3


def test_a_random_point_that_rounding_put_outside_is_moved_in():
    assert points(bounds=(0, 0.3), random_x=lambda: 0.1 * 3, num_iters=3).tolist() == [[0.3] * 3]


@pytest.mark.parametrize(("shift", "factor"), [(1000, 100), (-50, 1), (0, 100), (0, 1e-3)])
def test_values_far_from_the_surrogates_scale_warn_once(shift, factor):
    with pytest.warns(RuntimeWarning, match="scale of 0 ± 1,.*rescale") as caught:
        run(objective=lambda x: shift + factor * curve(x))
    assert [warning.filename for warning in caught] == [__file__]


def test_the_scale_is_that_of_the_users_kernel():
    def kernel(Xs, Zs, gamma):
        return 100**2 * rbf_kernel_matrix(Xs, Zs, gamma)

    scaled = {"kernel": kernel, "sigma2_noise": 10, "gd_alpha": 1e-4}
    assert run(objective=lambda x: 100 * curve(x), **scaled)[0] == pytest.approx(-129, abs=1)


def test_a_flat_start_is_no_reason_to_warn():
    _, _, Ys, _ = run(objective=lambda x: -max(0, 10 * (x[0] - 0.9)))
    assert not Ys[:3].any() and Ys.min() == pytest.approx(-1)


def test_a_kernel_with_no_slope_at_zero_distance_is_told_the_fix():
    with pytest.warns(RuntimeWarning, match=r"kernels\.distance"):
        run(kernel=lambda X, Z, g: jnp.exp(-jnp.sqrt(squared_distance(X.T, Z.T))), num_iters=4)
    assert run(kernel=lambda X, Z, g: jnp.exp(-distance(X.T, Z.T)))[0] < -1


def test_prediction_refuses_a_kernel_object():
    with pytest.raises(TypeError, match="kernel objects are for GPRegressor"):
        gp_prediction(np.eye(2), [1, 2], 1.0, 0.1, kernel=Matern())


def test_the_search_limits_blas_threads_but_the_objective_keeps_them(blas_thread_count):
    in_search, in_objective = set(), set()

    def kernel(Xs, Zs, gamma):
        jax.debug.callback(lambda: in_search.add(blas_thread_count()))
        return rbf_kernel_matrix(Xs, Zs, gamma)

    def objective(x):
        in_objective.add(blas_thread_count())
        return curve(x)

    run(objective=objective, kernel=kernel, num_iters=5, gd_niters=1)
    assert (in_search, in_objective) == ({1}, {2})


@pytest.mark.parametrize("acquisition", [pi_acquisition, ei_acquisition, lcb_acquisition(2)])
def test_the_loop_works_under_strict_dtype_promotion(acquisition):
    expected = points(acquisition=acquisition, gamma=10, num_iters=5)
    with jax.numpy_dtype_promotion("strict"):
        Xs = points(acquisition=acquisition, gamma=10, num_iters=5)
    np.testing.assert_allclose(Xs, expected)


def test_prediction_and_descent_take_integers_under_strict_dtype_promotion():
    one = np.int64(1)
    with jax.numpy_dtype_promotion("strict"):
        assert gp_prediction([[0]], [2], 1, one)([0]) == pytest.approx((1, 1.5))
        assert gradient_descent(lambda x: x, 3, one, 5, bounds=(one, 4)) == (1, 1)


@pytest.mark.parametrize(
    ("objective", "x0", "alpha", "bounds", "cause"),
    [
        (jnp.square, 0.5, 0.1, (1, -1), "low <= high"),
        (jnp.square, 0.5, 10, None, "Lower alpha=10"),
        (jnp.sum, [0.5, 0.5], 0.1, [(0, 1), (0, 1)], "not SciPy's pair"),
        (jnp.sum, [0.5, 0.5], 0.1, ((0, 1), (0, 1)), "x0 is .* outside the box"),
        (lambda x: jnp.sqrt(x @ x), [0, 0], 1e-12, None, "NaN or infinite at the start"),
        (np.sin, 0.5, 0.1, None, "^objective calls NumPy"),
    ],
)
def test_a_descent_names_the_cause_of_its_failure(objective, x0, alpha, bounds, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        gradient_descent(objective, x0, alpha, 500, bounds=bounds)
