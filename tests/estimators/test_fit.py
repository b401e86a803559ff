"""Tables on which an optimization from the typical values ends at a poor optimum."""

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as peer

from gp_model import GPRegressor
from kernels import Matern, Periodic


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("slope", [0.0, 0.6])
def test_heavy_noise_is_not_taken_for_signal(slope, seed):
    rng = np.random.default_rng(seed)
    X, noise = rng.normal(size=(200, 3)), rng.normal(size=200)
    model = GPRegressor().fit(X, slope * X[:, 0] + noise)
    assert np.sqrt(model.noise_variance_) == pytest.approx(noise.std(), rel=0.25)


@pytest.mark.parametrize("seed", range(3))
def test_copied_rows_do_not_hide_the_noise(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 3))
    y, rows = np.sin(X[:, 0]) + 0.3 * rng.normal(size=200), np.r_[:200, :36]
    model = GPRegressor().fit(X[rows], y[rows])
    assert np.sqrt(model.noise_variance_) == pytest.approx(0.3, rel=0.2)


@pytest.mark.parametrize("gap", [1e4, 1e6])
@pytest.mark.parametrize("n_later", [1, 60])
def test_distant_clusters_are_resolved_inside(gap, n_later):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 120)
    y = np.sin(x) + 0.1 * rng.normal(size=120)
    x[:n_later] += gap
    model = GPRegressor().fit(x[:, None], y)
    assert np.sqrt(model.noise_variance_) == pytest.approx(0.1, rel=0.25)


def test_timestamps_in_bursts_have_a_bounded_spectrum():
    days = np.add.outer(18.0 * np.arange(40), 1e-8 * np.arange(3)).ravel()
    y = np.sin(days / 30) + 0.1 * np.random.default_rng(0).normal(size=120)
    assert GPRegressor(Periodic()).fit(days[:, None], y).score(days[:, None], y) > 0.9


def test_a_fitted_kernel_can_start_another_fit_on_the_log_scale():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (120, 1))
    y = np.exp(2 * np.sin(x[:, 0]) + 0.3 * rng.normal(size=120))
    first = GPRegressor(Matern(), inference="max_likelihood").fit(x, y)
    second = GPRegressor(first.kernel_, inference="max_likelihood").fit(x, y)
    assert second.target_transform_ == "log"
    assert second.log_marginal_likelihood_ == pytest.approx(
        first.log_marginal_likelihood_, abs=0.01
    )


def test_a_constant_columns_unit_changes_nothing():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(200, 2)), rng.choice([0.3, 0.1 + 0.2], 200)]
    y, new = np.sin(X[:, 0]) + 0.1 * rng.normal(size=200), np.array([[1, 0, 0.301]])
    for unit in 1, 1e4:
        prediction = GPRegressor().fit(X * unit, y).predict(new * unit)
        assert prediction == pytest.approx(np.sin(1), abs=0.06)


def test_one_real_effect_among_more_inputs_than_rows_is_kept():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(260, 100))
    y = X[:, 0] + 0.3 * rng.normal(size=260)
    assert GPRegressor().fit(X[:60], y[:60]).score(X[60:], y[60:]) > 0.7


def test_weak_inputs_are_not_lost_to_the_local_optimum_that_a_sample_favours():
    """That one lies two nats below the likelihood that scikit-learn gives this point."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(3000, 8))[:700]
    y = np.sin(X[:, 0]) * X[:, 1] + 0.15 * np.sin(2 * X[:, 2:6]).sum(axis=1)
    y += 0.3 * rng.normal(size=700)
    best = 12.9 * peer.Matern([3.41, 9.71, 143.0, 224.0, 116.0, 6.14, 721.0, 1790.0], nu=2.5)
    reference = GaussianProcessRegressor(best, alpha=0.11, optimizer=None).fit(X, y - y.mean())
    model = GPRegressor(
        Matern(), inference="max_likelihood", noise="constant", target_transform=None
    )
    assert model.fit(X, y).log_marginal_likelihood_ > reference.log_marginal_likelihood() - 0.5
