"""The solver along time, against the exact one and the dense formulas of its approximation."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pytest
from scipy.stats import multivariate_normal

from gpbo.core.hyperparameters import Hyperparameter, flat
from gpbo.core.inference import maximize
from gpbo.core.kernel import Kernel
from gpbo.core.likelihoods.gaussian import Gaussian, Heteroscedasticity
from gpbo.core.objective import Objective
from gpbo.core.process import GP, Rows
from gpbo.core.solvers.along_time import AlongTime
from gpbo.core.solvers.conditioned import covariances
from gpbo.core.solvers.exact import Exact
from gpbo.core.solvers.state_space import Timeline, carried_by_points, state_size, timeline_of
from gpbo.core.units import Column, sized
from gpbo.core.warp import Warp
from kernels import Additive, Constant, Cycle, Linear, Matern, Periodic, Same

N, DAY, EPOCH = 400, 86400.0, 1.7e9
COLUMNS = [Column("x"), Column("t", EPOCH + 50 * DAY, 30 * DAY), Column("store", n_levels=5)]
rng = np.random.default_rng(0)


def table(days, stores):
    return np.c_[rng.normal(size=len(days)), EPOCH + DAY * days, rng.choice(stores, len(days))]


# Unsorted Unix times, many of them repeated, around a long gap. Store 1 is never seen.
DAYS = rng.choice(np.r_[rng.uniform(0, 40, 150), rng.uniform(90, 100, 100)], N)
X = table(DAYS, [0, 2, 2, 2, 2, 2, 2, 2, 3, 4])
Y = np.exp(np.sin(2 * np.pi * DAYS / 7) + 0.3 * X[:, 0] + 0.2 * rng.normal(size=N))
OWN = rng.uniform(0, 0.05, N)
ROWS = Rows.of(X, Y, OWN)
NEW = np.r_[X[:30], table(np.r_[rng.uniform(-20, 100, 90), rng.uniform(100, 130, 150)], range(6))]

t, x, store = {"inputs": ["t"]}, {"inputs": ["x"]}, Same(inputs=["store"])
WEEK = Cycle(period=7 * DAY, harmonics=3, **t)
KERNELS = {
    "one decay": Matern(nu=1.5, length_scale=3 * DAY, **t),
    "a drifting cycle": Linear(inputs=["t", "x"])
    + Matern(nu=2.5, straighten=[(EPOCH, 20 * DAY)], **t)
    + WEEK * (Constant() + Matern(nu=0.5, **t)),
    "several series": Additive(**x) + store * (Matern(nu=1.5, **t) + Linear(**x)),
}


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def model(kernel):
    weights = Hyperparameter(np.array([0.5]), -9, 9, unit="location")
    uneven = Heteroscedasticity(np.eye(1, 3), -np.ones(1), np.ones(1), *np.zeros((2, 1)), weights)
    return GP(
        Gaussian(sized("noise", 0.05), uneven),
        kernel.learnable(COLUMNS),
        Warp(shifts=(Hyperparameter(0.5), np.inf)),
        Hyperparameter(0.2, -9, 9, unit="location"),
    )


def solvers(gp):
    return AlongTime(timeline_of(gp.kernel), X[:0]), Exact()


@functools.cache
def posteriors(name):
    gp = model(KERNELS[name])
    return [solver.condition(gp, ROWS) for solver in solvers(gp)]


def assert_close(actual, expected, tolerance=1e-8):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def assert_exact_objective(gp, ours, exact):
    """The exact gradient comes from differences, which need no program of their own."""
    objective, steps = Objective(gp, ours, ROWS), 1e-4 * np.eye(flat(gp).free.sum())
    value, gradient = objective(0 * steps[0])
    above, below = (
        [exact.condition(objective.gp_at(step), ROWS)[1] for step in side]
        for side in (steps, -steps)
    )
    assert_close(value, exact.condition(gp, ROWS)[1])
    assert_close(gradient, np.subtract(above, below) / 2e-4, 1e-4)


@pytest.mark.parametrize("name", ["a drifting cycle", "several series"])
def test_the_likelihood_and_its_gradient_are_the_exact_ones(name):
    gp = model(KERNELS[name])
    assert_exact_objective(gp, *solvers(gp))


@pytest.mark.parametrize("name", KERNELS)
def test_the_posterior_is_the_exact_one_before_among_and_after_the_rows(name):
    (ours, value), (exact, expected) = posteriors(name)
    assert_close(value, expected)
    assert_close(ours.mean_and_variance(NEW), exact.mean_and_variance(NEW))
    assert_close(ours.mean(NEW), exact.mean(NEW))
    assert_close(ours.covariance(NEW), exact.covariance(NEW))
    assert_close(solvers(ours.gp)[0].leave_one_out(ours, ROWS), Exact().leave_one_out(exact, ROWS))
    assert ours.support.shape == (0, 3)


def test_a_term_has_its_exact_posterior():
    (ours, _), (exact, _) = posteriors("a drifting cycle")
    for term in exact.gp.kernel.terms()[1:]:
        assert_close(*(whole.of_term(term).mean_and_variance(NEW) for whole in (ours, exact)))


def test_chunks_come_back_in_the_order_given_and_no_rows_give_no_results():
    (ours, _), (exact, _) = posteriors("one decay")
    rows = table(rng.uniform(-10, 110, 20000), [0])
    mean, labels = ours.in_chunks(lambda X, k: (ours.mean(X), k), rows, np.arange(20000))
    assert_close(mean, exact.mean(rows))
    np.testing.assert_array_equal(labels, np.arange(20000))
    assert np.shape(ours.in_chunks(ours.mean_and_variance, rows[:0])) == (2, 0)
    assert ours.covariance(rows[:0]).shape == (0, 0)


@pytest.mark.parametrize("name", KERNELS)
def test_noise_free_rows_are_interpolated(name):
    gp = model(KERNELS[name]).settled()
    gp = gp._replace(likelihood=Gaussian(np.array(0.0)), warp=Warp(), mean=0.0)
    y = np.asarray(covariances(gp.kernel, X, X)[0]) @ rng.normal(size=N) / N
    (ours, value), (exact, expected) = (it.condition(gp, Rows.of(X, y)) for it in solvers(gp))
    assert value == pytest.approx(expected, rel=1e-4)
    assert_close(ours.mean(X), y, 1e-6)
    assert_close(ours.mean_and_variance(NEW), exact.mean_and_variance(NEW), 1e-5)


@pytest.mark.parametrize("n", [1, 128, 129])
def test_any_number_of_rows_will_do(n):
    gp = model(KERNELS["one decay"])
    ours, value = AlongTime(Timeline(1), X[:0]).condition(gp, Rows.of(X[:n], Y[:n]))
    exact, expected = Exact(N).condition(gp, Rows.of(X[:n], Y[:n]))
    assert_close(value, expected)
    assert_close(ours.mean_and_variance(NEW), exact.mean_and_variance(NEW))


def test_terms_without_a_state_follow_the_dense_formulas_of_their_approximation():
    gp = model(Matern(nu=0.5, **t) + Matern(inputs=["x", "store"]) + Periodic(period=2, **x))
    solver, Z = AlongTime(Timeline(1), X[:12]), X[:12]
    ours, value = solver.condition(gp, ROWS)
    level, shared, _ = terms = ours.gp.kernel.terms()
    new = NEW[30:]
    rows = np.r_[X, new]
    in_order = np.argsort(X[:, 1], kind="stable")
    boundaries = X[in_order[128::128], 1]
    block = np.r_[np.argsort(in_order) // 128, np.searchsorted(boundaries, new[:, 1])]
    own = [np.asarray(covariances(term, rows, rows)[0]) for term in terms]
    joint, whole = own[1], own[1] + own[2]

    def approximate(K, left, right):
        Q = left[:, : len(Z)] @ np.linalg.solve(whole[: len(Z), : len(Z)], right[: len(Z)])
        return np.where(block[:, None] == block, K, Q)

    K, z = own[0] + approximate(whole, whole, whole), np.log(Y + 0.5) - 0.2
    C = K[:N, :N] + np.diag(ours.gp.noise.at(X) + OWN)
    expected = multivariate_normal(cov=C).logpdf(z) - np.log(Y + 0.5).sum()
    assert_close(
        [value, jax.jit(AlongTime.log_likelihood)(solver, ours.gp, solver.laid_out(ROWS))], expected
    )
    for posterior, cross, prior in [
        (ours, K, K),
        (ours.of_term(level), own[0], own[0]),
        (ours.of_term(shared), approximate(joint, joint, whole), approximate(*[joint] * 3)),
    ]:
        gain = np.linalg.solve(C, cross[N:, :N].T).T
        covariance = prior[N:, N:] - gain @ cross[N:, :N].T
        assert_close(posterior.mean_and_variance(new), [gain @ z, np.diag(covariance)])
        assert_close(posterior.covariance(new), covariance)
    np.testing.assert_array_equal(ours.support, Z)


def test_points_that_suffice_give_the_exact_gradient():
    gp = model(Matern(nu=0.5, **t) + Matern(inputs=["store"]))
    one_of_each = X[np.unique(X[:, 2], return_index=True)[1]]
    without_points, exact = solvers(gp)
    ours = AlongTime(Timeline(1), one_of_each)
    assert_exact_objective(gp, ours, exact)
    with pytest.raises(ValueError, match="give inducing points"):
        without_points.condition(gp, ROWS)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tied(Kernel):
    scale: Any
    template: Any

    def expanded(self):
        return self.template.changed(variance=self.scale**2, length_scale=self.scale * DAY)

    def matrix(self, X1, X2):
        return self.expanded().matrix(X1, X2)

    def diagonal(self, X):
        return self.expanded().diagonal(X)


def test_the_optimization_of_a_tied_kernel_ends_where_the_exact_one_does():
    template = Matern(nu=0.5, **t).learnable(COLUMNS).frozen()
    gp = GP(Gaussian(sized("noise", 0.05)), Tied(sized("number", 1.0), template))
    ours, exact = (
        maximize(gp, solver, ROWS, tolerance=1e-9, max_iter=50) for solver in solvers(gp)
    )
    assert ours.converged
    assert_close(flat(ours.gp).value, flat(exact.gp).value, 1e-5)


class Rougher(Matern):
    def correlation(self, squared_distance):
        return super().correlation(squared_distance) ** 2


@pytest.mark.parametrize(
    ("kernel", "timeline", "size", "carried"),
    [
        (KERNELS["a drifting cycle"], Timeline(1), 17, []),
        (KERNELS["several series"], Timeline(1, (2,)), 15, []),
        (Matern(**x) + Matern(**t) + WEEK * Matern(nu=0.5, **t), Timeline(1), 9, [Matern]),
        (Matern(**t) * store + WEEK * (Constant() + Matern(**t)), (1, (2,)), 9, [Cycle, Matern]),
        (Matern(**t) + Linear(**x) * store + Additive(), (1, ()), 3, [Linear, Same, Additive]),
        (Matern(**t) + Rougher(**t), Timeline(1), 3, [Rougher]),
    ],
)
def test_a_kernel_is_split_into_a_state_and_the_rest(kernel, timeline, size, carried):
    kernel = kernel.learnable(COLUMNS)
    assert timeline_of(kernel) == timeline
    assert state_size(kernel, timeline_of(kernel)) == size
    rest = carried_by_points(kernel, timeline_of(kernel))
    assert [type(leaf) for leaf in (rest.leaves() if rest else [])] == carried


@pytest.mark.parametrize("kernel", [Matern(), WEEK, Matern(**t) * Periodic(**t), Rougher(**t)])
def test_a_kernel_with_no_markov_term_has_no_timeline(kernel):
    assert timeline_of(kernel.learnable(COLUMNS)) is None
