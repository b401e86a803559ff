"""The numerical parts behind the suggestions: log EI, the warp, the kernel, the surrogate."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm
from sklearn.gaussian_process.kernels import RBF, Matern

from bo_space import Choice, Real, Space
from gpbo.core.hyperparameters import flat, with_values
from gpbo.tuning.acquisition import log_ei_acquisition
from gpbo.tuning.prior import prior_gp, with_curves
from gpbo.tuning.surrogate import Fitter, fit_surrogate, tuner_settings
from gpbo.tuning.values import StandardizingWarp, cap_outliers, to_unit

SQUARE = Space({"x": Real(0, 1), "y": Real(0, 1)})
X, X_NEW = np.random.default_rng(0).random((2, 60, 2))


@pytest.fixture(autouse=True)
def float64():
    with tuner_settings():
        yield


def wave(rows):
    return np.sin(5 * rows[:, 0]) + np.cos(4 * rows[:, 1] + rows[:, 0])


@pytest.mark.parametrize("z", [5.0, 0.0, -1.0, -10.0, -24.9, -25.1, -40.0, -1e3])
def test_log_ei_and_its_slope_match_quadrature(z):
    # EI = σ φ(z) ∫ t exp(zt − t²/2) dt over t > 0, and Φ(z) is the same without σ and t.
    def moment(power):
        end = 50 / max(1, -z)
        return quad(lambda t: t**power * np.exp(z * t - t**2 / 2), 0, end, epsabs=0)[0]

    stdev = 0.3
    value, slope = jax.value_and_grad(log_ei_acquisition, 1)(1.0, 1.0 - z * stdev, stdev)
    assert -value == pytest.approx(np.log(stdev * moment(1)) + norm.logpdf(z), abs=1e-7)
    assert slope == pytest.approx(moment(0) / (stdev * moment(1)), rel=1e-6)


@pytest.mark.parametrize("shifts", [(5.0, 5.0), (1e-8, 5.0), (5.0, 1e-3)])
def test_the_warp_standardizes_inverts_and_knows_its_slope(shifts):
    u = np.linspace(0, 1, 12)
    warp = StandardizingWarp((0.0, 1.0), shifts).calibrated(u, np.arange(12) < 10)
    z = np.asarray(warp.apply(u))
    np.testing.assert_allclose([z[:10].mean(), z[:10].std()], [0, 1], atol=1e-12)
    np.testing.assert_allclose(warp.invert(z), u, atol=1e-12)
    np.testing.assert_allclose(warp.slope(u), jax.vmap(jax.grad(warp.apply))(u))


def test_only_values_beyond_a_cliff_are_capped():
    np.testing.assert_array_equal(
        cap_outliers(np.array([1, 2, 1e9, 3, 5, 1e9])), [1, 2, 7, 3, 5, 7]
    )
    decades = 10.0 ** np.arange(12)
    np.testing.assert_array_equal(cap_outliers(decades), decades)


def warped(y):
    return Fitter(SQUARE).fit(X, y).conditioned.gp.warp.apply(to_unit(y))


@pytest.mark.parametrize("y", [np.exp(4 * wave(X)), -np.exp(-3 * wave(X))])
def test_the_fitted_warp_undoes_a_distortion(y):
    assert np.corrcoef(y, wave(X))[0, 1] < 0.75
    assert np.corrcoef(warped(y), wave(X))[0, 1] > 0.97


def test_values_that_need_no_warp_get_none():
    assert np.corrcoef(warped(wave(X)), wave(X))[0, 1] > 0.999


def random_kernel(is_choice):
    gp = prior_gp(np.linspace(0, 1, 9), is_choice)
    values = np.random.default_rng(1).lognormal(size=len(flat(gp).value))
    return with_values(gp, values).settled().kernel


def test_the_kernel_matches_scikit_learn_and_its_own_diagonal():
    kernel, points = random_kernel((False, False)), with_curves(X)
    K = kernel.matrix(points, points)
    np.testing.assert_allclose(np.diag(K), kernel.diagonal(points))
    assert np.linalg.eigvalsh(K).min() > -1e-10

    scales, odds = kernel.scales[1:], kernel.smoothness
    blend = (Matern(scales, nu=2.5)(X) + odds * RBF(scales)(X)) / (1 + odds)
    joint = replace(kernel, parabolas=0.0, waves=0.0).matrix(points, points)
    np.testing.assert_allclose(joint, kernel.joint * blend, atol=1e-12)


def test_options_are_all_equally_far_apart():
    kernel = random_kernel((True,))
    points = with_curves(Space({"kind": Choice(list("abcd"))}).all_rows())
    K = kernel.matrix(points, points)
    np.testing.assert_allclose(K, np.where(np.eye(4), kernel.diagonal(points), K[0, 1]))
    assert K[0, 1] < K[0, 0]


def test_an_idle_parameter_gets_a_long_length_scale():
    short, long = Fitter(SQUARE).fit(X, np.sin(9 * X[:, 0])).kernel.scales[1:]
    assert long > 10 * short


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 0), (1e9, -3e12)])
def test_the_surrogate_answers_in_the_objectives_units(scale, shift):
    y = scale * wave(X) + shift
    y[:3] = np.nan
    rows = np.random.default_rng(2).uniform(0.1, 0.9, (1200, 2))
    mean, std = fit_surrogate(SQUARE, X, y).predict(rows)
    np.testing.assert_allclose((mean - shift) / scale, wave(rows), atol=0.02)
    assert 0 < std.min() <= std.max() < 0.02 * scale


def test_intervals_cover_the_noise_free_objective():
    covered = []
    for seed in range(8):
        y = wave(X) + 0.2 * np.random.default_rng(seed).standard_normal(len(X))
        low, high = fit_surrogate(SQUARE, X, y).interval(X_NEW, level=0.9)
        covered.append((low < wave(X_NEW)) & (wave(X_NEW) < high))
        assert np.median(high - low) < 2 * 1.645 * 0.2  # narrower than the noise
    assert 0.8 < np.mean(covered) < 0.99


@pytest.mark.parametrize("n", [1, 10])
def test_a_constant_comes_back(n):
    mean, std = fit_surrogate(SQUARE, X[:n], np.full(n, 4.5)).predict(X_NEW)
    np.testing.assert_array_equal([mean, std], [np.full(60, 4.5), np.zeros(60)])


def test_the_surrogate_says_what_it_lacks():
    with pytest.raises(ValueError, match="no trial has finished"):
        fit_surrogate(SQUARE, X[:2], np.full(2, np.nan))
    with pytest.raises(ValueError, match="between 0 and 1"):
        fit_surrogate(SQUARE, X, wave(X)).interval(X, level=95)
