"""The numerical parts behind the suggestions: log EI, the warp, the kernel, the surrogate."""

from dataclasses import replace

import jax
import moocore
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm, qmc, t, truncnorm
from sklearn.gaussian_process.kernels import RBF, Matern

from bo_space import Choice, Real, Space
from gpbo.core.hyperparameters import flat, resolved, with_values
from gpbo.tuning.model.averaged import Averaged
from gpbo.tuning.model.prior import SEARCHING, prior_gp
from gpbo.tuning.model.success import SuccessFitter, chance_of_success
from gpbo.tuning.model.surrogate import Fitter, Outcome, tuner_settings
from gpbo.tuning.model.values import StandardizingWarp, cap_outliers
from gpbo.tuning.search.acquisition import log_chance_between, log_ei_acquisition
from gpbo.tuning.search.hypervolume import expected_hypervolume_gain, front_of, unbeaten_boxes

OUTCOME = Outcome(is_choice=(False, False))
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


def fitted(y):
    return Fitter(OUTCOME).fit(X, y, ranks=y, size=64)


def warped(y):
    return fitted(y).warped(y)


@pytest.mark.parametrize("y", [np.exp(4 * wave(X)), -np.exp(-3 * wave(X))])
def test_the_fitted_warp_undoes_a_distortion(y):
    assert np.corrcoef(y, wave(X))[0, 1] < 0.75
    assert np.corrcoef(warped(y), wave(X))[0, 1] > 0.97


def test_values_that_need_no_warp_get_none():
    assert np.corrcoef(warped(wave(X)), wave(X))[0, 1] > 0.999


def random_kernel(is_choice):
    gp = prior_gp(is_choice, SEARCHING)
    values = np.random.default_rng(1).lognormal(size=len(flat(gp).value))
    return resolved(with_values(gp, values).kernel)


def test_the_kernel_matches_scikit_learn_and_its_own_diagonal():
    kernel = random_kernel((False, False))
    K = kernel.matrix(X, X)
    np.testing.assert_allclose(np.diag(K), kernel.diagonal(X))
    assert np.linalg.eigvalsh(K).min() > -1e-10

    fine, broad = Matern(kernel.scales / kernel.fineness, nu=2.5)(X), RBF(kernel.scales)(X)
    joint = replace(kernel, plane=0.0, curves=0.0).matrix(X, X) / kernel.gain
    np.testing.assert_allclose(joint, kernel.joint * fine + kernel.broad * broad, atol=1e-12)


def test_the_plane_and_the_parabolas_are_centred_and_equally_large():
    kernel, grid = random_kernel((False,)), (np.arange(400.0)[:, None] + 0.5) / 400
    plane, *_, parabolas = (term.matrix(grid, grid) for term in kernel.expanded().terms())
    for K in plane, parabolas:
        expected = 0, kernel.gain * kernel.plane
        assert (K.mean(), np.diag(K).mean()) == pytest.approx(expected, rel=1e-3, abs=1e-6)


def test_options_are_all_equally_far_apart():
    kernel = random_kernel((True,))
    points = Space({"kind": Choice(list("abcd"))}).all_rows()
    K = kernel.matrix(points, points)
    np.testing.assert_allclose(K, np.where(np.eye(4), kernel.diagonal(points), K[0, 1]))
    assert K[0, 1] < K[0, 0]


@pytest.mark.parametrize(("a", "b", "is_resolved"), [(13, 7, True), (31, 17, False)])
def test_ripples_do_not_hide_the_bowl_that_they_ride_on(a, b, is_resolved):
    """Ripples finer than the spacing of the results can only be taken for noise."""

    def bowl(rows):
        return 8 * (rows @ [1, 1] - 1) ** 2 + 2 * (rows @ [1, -1]) ** 2

    y = bowl(X) + (ripples := 0.3 * np.sin(X @ [a, b]) * np.sin(X @ [-b, a]))
    surrogate = fitted(y)
    if is_resolved:
        assert surrogate.gp.kernel.terms()[2].fineness > 3
    else:
        assert 0.5 < surrogate.gp.noise.variance / (ripples.var() / y.var()) < 2
    assert np.corrcoef(surrogate.mean_at(X_NEW), bowl(X_NEW))[0, 1] > 0.97


def test_an_idle_parameter_gets_a_long_length_scale():
    short, long = fitted(np.sin(9 * X[:, 0])).scales
    assert long > 10 * short


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, -3e12)])
def test_the_surrogate_answers_in_the_objectives_units(scale, shift):
    y = scale * wave(X) + shift
    rows = np.random.default_rng(2).uniform(0.1, 0.9, (600, 2))
    mean, std, _, _ = Averaged(OUTCOME, X, y).describe(rows, 0.9)
    np.testing.assert_allclose((mean - shift) / scale, wave(rows), atol=0.02)
    assert 0 < std.min() <= std.max() < 0.02 * scale


def test_intervals_cover_the_noise_free_objective():
    covered = []
    for seed in range(5):
        y = wave(X) + 0.2 * np.random.default_rng(seed).standard_normal(len(X))
        _, _, low, high = Averaged(OUTCOME, X, y).describe(X_NEW, 0.9)
        covered.append((low < wave(X_NEW)) & (wave(X_NEW) < high))
        assert np.median(high - low) < 2 * 1.645 * 0.2  # narrower than the noise
    assert 0.8 < np.mean(covered) < 0.99


def test_a_constant_comes_back_with_some_doubt():
    averaged = Averaged(OUTCOME, X[:10], np.full(10, 4.5))
    mean, std, _, _ = averaged.describe(X_NEW, 0.9)
    np.testing.assert_array_equal(mean, np.full(60, 4.5))
    assert std.min() > 0


@pytest.mark.parametrize(("low", "high"), [(-1, 2), (-1e9, -40), (40, 1e9), (30, 30.01), (-9, 1e9)])
def test_the_chance_between_limits_is_accurate_in_both_tails(low, high):
    inside = np.clip(0, low, high)
    expected = norm.logpdf(inside) - truncnorm.logpdf(inside, low, high)
    value, slopes = jax.value_and_grad(log_chance_between, (0, 1))(float(low), float(high))
    assert value == pytest.approx(expected, abs=1e-6)
    assert np.isfinite(slopes).all()


def chances(succeeded):
    fitter = SuccessFitter(Space({"x": Real(0, 1), "y": Real(0, 1)}))
    return chance_of_success(fitter.fit(X, succeeded), X_NEW)


def test_the_chance_of_success_is_steep_at_an_edge_and_level_for_failures_by_chance():
    margin = X_NEW.sum(axis=1) - 1
    at_edge = chances(X.sum(axis=1) < 1)
    assert at_edge[margin < -0.2].min() > 0.9 and at_edge[margin > 0.2].max() < 0.1
    by_chance = chances(np.arange(60) % 4 > 0)
    assert by_chance.mean() == pytest.approx(0.75, abs=0.1) and by_chance.std() < 0.2


def sphere_front(n, count):
    front = np.abs(np.random.default_rng(count).standard_normal((n, count)))
    return front / np.linalg.norm(front, axis=1, keepdims=True)


@pytest.mark.parametrize("count", [2, 3, 4])
def test_the_boxes_fill_what_the_front_does_not_beat(count):
    ranks = 1 + np.argsort(np.argsort(sphere_front(40, count), axis=0), axis=0)
    lower, upper = unbeaten_boxes(ranks)
    beaten = moocore.hypervolume(ranks, ref=[41] * count)
    assert np.prod(upper - lower, axis=1).sum() == 41**count - beaten


@pytest.mark.parametrize(
    ("count", "shift", "floor"), [(2, 5.0, -4.9), (2, 0.3, -0.299), (3, 5.0, -4.9), (2, 5.0, 0.3)]
)
def test_the_expected_hypervolume_gain_matches_sampling_in_own_units(count, shift, floor):
    warp, u = StandardizingWarp((0.0, 1.0), (shift, 5.0)), sphere_front(12, count)
    floors, worst = (warp.apply(np.full(count, it)) for it in (floor, 1.0))
    front = front_of(warp.apply(u), floors, worst, [warp] * count)
    reference, u = warp.invert(front.edges.max(axis=1)), u.clip(floor)
    mean, stdev = warp.apply(np.full(count, 0.6)), warp.slope(np.full(count, 0.6)) * 0.1
    draws = warp.invert(mean + stdev * t.ppf(qmc.Sobol(count, rng=0).random(4096), 4))
    after = [moocore.hypervolume(np.vstack([u, draw.clip(floor)]), ref=reference) for draw in draws]
    expected = np.mean(after) - moocore.hypervolume(u, ref=reference)
    gain = expected_hypervolume_gain(front, mean[:, None], stdev[:, None])
    assert gain.item() == pytest.approx(expected, rel=0.06)
