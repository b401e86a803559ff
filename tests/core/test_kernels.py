import dataclasses
import datetime
import operator
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as peer

from gpbo.core.distance import mixed_squared_distance
from gpbo.core.units import Column
from kernels import (
    Additive,
    Constant,
    Cycle,
    Linear,
    Matern,
    Periodic,
    RationalQuadratic,
    Same,
    SquaredExponential,
    Step,
    distance,
    rbf_kernel_matrix,
    sqexp_cov_function,
    sqexp_mahalanobis_cov_function,
    squared_distance,
)

rng = np.random.default_rng(0)
A, B = rng.normal(size=(6, 3)), rng.normal(size=(4, 3))
SCALES = np.array([0.5, 1.0, 3.0])


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def evaluate(kernel, X1, X2):
    return kernel(X1, X2, kernel.initial_hyperparams(X1.shape[1]))


def test_the_plain_functions_follow_their_conventions():
    squares = cdist(A, B, "sqeuclidean")
    np.testing.assert_allclose(sqexp_cov_function(A, B, [9, 2, 3]), 2 * np.exp(-squares / 3))
    np.testing.assert_allclose(rbf_kernel_matrix(A.T, B.T, 0.7), np.exp(-0.7 * squares))
    expected = 2 * np.exp(-(cdist(A, B, "seuclidean", V=SCALES) ** 2))
    np.testing.assert_allclose(sqexp_mahalanobis_cov_function(A, B, [9, 2, *SCALES]), expected)


@pytest.mark.parametrize("d", [1, 16, 37])
def test_distances_match_scipy_in_any_dimension(d):
    X = rng.normal(size=(5, d))
    np.testing.assert_allclose(distance(X, X, 2.0), cdist(X, X) / 2)


def test_distance_derivatives_match_finite_differences():
    check_grads(jax.jit(squared_distance), (A, B, SCALES), order=2)


def test_no_array_with_an_axis_for_the_inputs_is_held():
    X, h = jnp.ones((300, 40)), jnp.ones(42)
    gradient = jax.grad(lambda h, X: sqexp_mahalanobis_cov_function(X, X, h).sum())
    memory = jax.jit(gradient).lower(h, X).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 5 * 8 * 300**2


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (SquaredExponential(variance=2, length_scale=SCALES), 2 * peer.RBF(SCALES)),
        *[
            (Matern(nu=nu, length_scale=SCALES), peer.Matern(SCALES, nu=nu))
            for nu in (0.5, 1.5, 2.5)
        ],
        (RationalQuadratic(length_scale=2, alpha=0.7), peer.RationalQuadratic(2, 0.7)),
        (Linear(variance=3) + Constant(variance=6), 3 * peer.DotProduct(np.sqrt(2))),
        (Matern(length_scale=2) * Constant(variance=5), 5 * peer.Matern(2, nu=2.5)),
    ],
    ids=repr,
)
def test_kernels_match_scikit_learn(kernel, expected):
    np.testing.assert_allclose(evaluate(kernel, A, B), expected(A, B), rtol=1e-10)


def test_periodic_matches_scikit_learn_on_a_chosen_input():
    kernel = Periodic(period=1.3, length_scale=0.8, inputs=[1])
    expected = peer.ExpSineSquared(0.8, 1.3)(A[:, [1]], B[:, [1]])
    np.testing.assert_allclose(evaluate(kernel, A, B), expected)


def test_the_additive_kernel_is_its_cosine_series_on_straightened_inputs():
    kernel = Additive(variance=SCALES, smoothness=0.5, straighten=[(1, 2), (0, 0), (0, 0)])
    k = np.arange(1, 13)
    spectrum = (1 + k**2 / 12) ** -2

    def curves(X):
        X = np.c_[1 + 2 * np.arcsinh((X[:, 0] - 1) / 2), X[:, 1:]]
        return np.cos(np.arctan2(1.5, X)[:, :, None] * k)

    expected = np.einsum("ijk,mjk,j,k", curves(A), curves(B), SCALES, 2 * spectrum / spectrum.sum())
    np.testing.assert_allclose(evaluate(kernel, A, B), expected)


@pytest.mark.parametrize("origin", [0.0, 1.7e9])
def test_a_cycle_is_its_cosine_series_however_far_from_zero(origin):
    X1, X2, j = A + origin, B + origin, np.arange(1, 5)
    angles = 2 * np.pi * j * (X1[:, [1]] - X2[:, 1])[..., None] / 1.3
    kernel = Cycle(variance=2, smoothness=3, period=1.3, harmonics=4, inputs=[1])
    expected = 2 * np.cos(angles) @ j**-3.0 / np.sum(j**-3.0)
    np.testing.assert_allclose(evaluate(kernel, X1, X2), expected, atol=1e-12)


def test_the_gradient_of_a_cycle_matches_finite_differences():
    covariance = jax.jit(lambda h: Cycle(inputs=[0])(A + 20, B + 20, h))
    check_grads(covariance, (np.array([0.1, 2, 1.5, 1.3]),), order=1, eps=1e-6)


def test_same_links_the_rows_that_agree_in_all_its_inputs():
    X = np.array([[0, 1, 0.3], [0, 1, 0.9], [0, 2, 0.3], [1, 1, 0.3]])
    same, expected = Same(inputs=[0, 1]), np.eye(4)
    expected[0, 1] = expected[1, 0] = 1
    assert same.hyperparam_names(3) == ["noise_variance"]
    np.testing.assert_array_equal(evaluate(same, X, X), expected)
    smooth = Matern(length_scale=2, inputs=[2])
    np.testing.assert_allclose(
        evaluate(same * smooth, X, X), expected * peer.Matern(2, nu=2.5)(X[:, 2:])
    )


def test_same_leaves_the_unit_of_a_product_to_the_next_factor():
    assert (Same() * (Linear() + Matern()) * Constant()).variance_shares() == [None, 0.5, 0.5, None]
    assert (Matern() * Same() + Linear()).variance_shares() == [0.5, None, 0.5]


def test_cycles_and_groups_survive_a_pickle():
    kernel = Cycle(period=7, harmonics=3, inputs=[0]) * Same(inputs=[1])
    fitted = kernel.learnable([Column("day"), Column("store", n_levels=3)]).frozen()
    assert pickle.loads(pickle.dumps([kernel, fitted])) == [kernel, fitted]


def test_categories_are_all_equally_far_apart():
    columns, codes = [Column("site", n_levels=3)], jnp.array([[0.0], [1.0], [2.0], [3.0]])
    smooth = SquaredExponential(length_scale=1).learnable(columns).frozen().matrix(codes, codes)
    np.testing.assert_allclose(smooth, np.where(np.eye(4), 1, np.exp(-0.5)))
    np.testing.assert_allclose(Linear().learnable(columns).frozen().matrix(codes, codes), np.eye(4))


LEAVES = st.builds(
    lambda make, inputs, shared: make(inputs=inputs, shared=shared),
    st.sampled_from(
        [SquaredExponential, RationalQuadratic, Periodic, Linear, Constant]
        + [lambda nu=nu, **options: Matern(nu=nu, **options) for nu in (0.5, 1.5, 2.5)]
    ),
    st.sampled_from([None, [0], [2, 1]]),
    st.booleans(),
)
COMPOSITIONS = st.recursive(
    LEAVES,
    lambda parts: st.builds(
        lambda op, a, b: op(a, b), st.sampled_from([operator.add, operator.mul]), parts, parts
    ),
    max_leaves=4,
)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(COMPOSITIONS, st.integers(0, 1000))
def test_every_composition_is_a_differentiable_covariance(kernel, seed):
    draws = np.random.default_rng(seed)
    X = draws.normal(size=(12, 3))
    X[1] = X[0]
    h = kernel.initial_hyperparams(3) * draws.lognormal(size=len(kernel.hyperparam_names(3)))

    def total(X, h):
        K = kernel(X, X, h)
        return jnp.sum(jnp.sin(K)), K

    gradients, K = jax.jit(jax.grad(total, (0, 1), has_aux=True))(X, h)
    np.testing.assert_allclose(K, K.T, atol=1e-12 * np.abs(K).max())
    assert np.linalg.eigvalsh(K).min() > -1e-12 * np.trace(K)
    assert all(np.isfinite(gradient).all() for gradient in gradients)


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_the_matern_gradient_is_right_at_distance_zero(nu):
    X = np.r_[A, A[:1]]
    _, expected = peer.Matern(SCALES, nu=nu)(X, eval_gradient=True)
    slopes = jax.jacfwd(lambda u: Matern(nu=nu)(X, X, jnp.exp(u)))(np.log([1, 1, *SCALES]))
    np.testing.assert_allclose(slopes[..., 2:], expected, atol=1e-10)


def test_the_vector_is_the_noise_then_the_free_parameters_from_left_to_right():
    kernel = Linear(variance=4) + Matern() * Periodic(period=12, fixed=["period"])
    assert kernel.hyperparam_names(2) == [
        "noise_variance",
        "Linear.variance",
        "Matern.variance",
        "Matern.length_scale[x0]",
        "Matern.length_scale[x1]",
        "Periodic.variance",
        "Periodic.length_scale",
    ]
    assert kernel.initial_hyperparams(2)[1] == 4


def test_kernels_are_immutable_values_with_a_repr_that_rebuilds_them():
    kernel = (Linear() + Constant(variance=2)) * Matern(nu=1.5, inputs="dose", length_scale=[3])
    assert repr(kernel) == (
        "(Linear() + Constant(variance=2)) * Matern(length_scale=[3], nu=1.5, inputs=['dose'])"
    )
    assert eval(repr(kernel)) == kernel
    assert (Linear() + Matern()) + Constant() == Linear() + (Matern() + Constant())
    with pytest.raises(dataclasses.FrozenInstanceError):
        Matern().nu = 0.5


def test_a_duration_counts_in_days():
    assert Periodic(period=datetime.timedelta(hours=12)).period == 0.5


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Matern(nu=2), "nu=0.5, 1.5 or 2.5"),
        (lambda: Matern(length_scale=-1), "Matern.length_scale must be a positive"),
        (lambda: Matern(variance=[1, 2]), "single number"),
        (lambda: Matern(fixed=["period"]), "no parameter 'period'"),
        (lambda: Periodic(fixed=["period"]), "give its value"),
        (lambda: Cycle(harmonics=0), "1 to 500 harmonics"),
        (lambda: evaluate(Cycle(), A, B), "follows one input"),
        (lambda: Matern(inputs=[]), "not empty"),
        (lambda: evaluate(Matern(length_scale=[1, 2]), A, B), "2 values for the 3 inputs"),
        (lambda: evaluate(Matern(inputs=["dose"]), A, B), "no input 'dose'"),
        (lambda: Periodic().learnable([Column("site", n_levels=2)]), "needs numeric inputs"),
        (lambda: rbf_kernel_matrix(A, B, 1.0), "transposed"),
    ],
)
def test_a_bad_kernel_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_a_step_ties_the_rows_beyond_it():
    X = np.array([[0.0], [2], [3]])
    np.testing.assert_allclose(Step(at=1.0)(X, X, [0.1, 4]), 4 * np.outer([0, 1, 1], [0, 1, 1]))


@pytest.mark.parametrize("d", [5, 100])
def test_distances_and_their_gradient_over_many_numbers_and_categories(d):
    rng = np.random.default_rng(0)
    X = np.c_[1e9 + rng.normal(size=(30, d)), rng.integers(4, size=(30, 20))]
    scales, weights = rng.uniform(1, 3, d + 20), rng.normal(size=(30, 30))
    squares = (X[:, None] - X[None]) ** 2
    squares[..., d:] = squares[..., d:] > 0

    def weighted(scales):
        return jnp.vdot(weights, mixed_squared_distance(X, X, scales, [0] * d + [4] * 20))

    with jax.enable_x64(True):
        value, gradient = jax.value_and_grad(weighted)(scales)
    sums = np.tensordot(weights, squares)
    assert value == pytest.approx(sums @ scales**-2)
    np.testing.assert_allclose(gradient, -2 * sums / scales**3, rtol=1e-7)
