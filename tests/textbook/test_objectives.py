"""The synthetic objective, MNIST's files and split, and SGD against a NumPy loop."""

import gzip
import hashlib
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.special import softmax

from bo_objectives import (
    classification_error,
    load_MNIST_dataset_with_validation_split,
    mnist_sgd_mss_with_momentum,
    sgd_mss_with_momentum,
    test_objective,  # pytest would fail if it collected this
)

DATA = Path(__file__).parents[2] / "data"


@pytest.fixture(scope="module")
def mnist():
    return load_MNIST_dataset_with_validation_split()


def numpy_sgd(Xs, Ys, gamma, W, alpha, beta, B, num_epochs):
    V = np.zeros_like(W)
    for start in list(range(0, Xs.shape[1], B)) * num_epochs:
        X, Y = Xs[:, start : start + B].astype(float), Ys[:, start : start + B]
        V = beta * V - alpha * ((softmax(W @ X, axis=0) - Y) @ X.T / X.shape[1] + gamma * W)
        W = W + V
    return W


def small_problem():
    rng = np.random.default_rng(0)
    return rng.random((6, 23)), np.eye(3)[:, rng.integers(3, size=23)], rng.normal(size=(3, 6))


@pytest.mark.parametrize("x", [0.25, np.array([0.25])])
def test_the_synthetic_objective_is_a_scalar(x):
    assert test_objective(x).shape == ()
    assert test_objective(x) == pytest.approx(np.cos(2) - 0.3 + 0.0625)


def test_the_files_have_their_documented_checksums():
    listed = re.findall(r"`(\S+\.gz)` \| `(\w+)`", (DATA / "README.md").read_text("utf-8"))
    assert len(listed) == 4
    for name, checksum in listed:
        assert hashlib.sha256(gzip.decompress((DATA / name).read_bytes())).hexdigest() == checksum


def test_the_split_follows_the_fixed_permutation(mnist):
    assert [array.shape for array in mnist] == [
        (rows, n) for n in (50_000, 10_000, 10_000) for rows in (784, 10)
    ]
    assert (mnist.Xs_tr.min(), mnist.Xs_tr.max()) == (0, 1)
    labels = np.hstack([mnist.Ys_tr, mnist.Ys_va]).argmax(axis=0)
    in_file_order = labels[np.argsort(np.random.RandomState(8675309).permutation(60_000))]
    assert list(in_file_order[:10]) == [5, 0, 4, 1, 9, 2, 1, 3, 1, 4]
    assert list(mnist.Ys_te.argmax(axis=0)[:5]) == [7, 2, 1, 0, 4]


@pytest.mark.parametrize("B", [1, 5, 23, 100])
def test_sgd_matches_numpy_with_any_last_minibatch(B):
    Xs, Ys, W0 = small_problem()
    arguments = (Xs, Ys, 0.01, W0, 0.2, 0.8, B, 3)
    np.testing.assert_allclose(sgd_mss_with_momentum(*arguments), numpy_sgd(*arguments), atol=1e-4)


def test_new_hyperparameters_compile_nothing(caplog):
    Xs, Ys, W0 = small_problem()
    sgd_mss_with_momentum(Xs, Ys, 0.01, W0, 0.2, 0.8, 5, 3)
    with jax.log_compiles():
        sgd_mss_with_momentum(Xs, Ys, 0, W0, np.float64(0.1), 0.5, 5, 4)
    assert "_train" not in caplog.text


def test_sgd_names_the_cause_of_bad_input():
    Xs, Ys, W0 = small_problem()
    for (X, W, B), cause in [
        ((Xs.T, W0, 5), "transposed"),
        ((Xs, W0.T, 5), r"W0 must have shape \(3, 6\)"),
        ((Xs, W0, 0), "B must be"),
        ((np.where(Xs > 0.9, np.nan, Xs), W0, 5), "Xs"),
    ]:
        with pytest.raises(ValueError, match=cause):
            sgd_mss_with_momentum(X, Ys, 0.01, W, 0.2, 0.8, B, 1)


def test_the_mnist_objective_is_the_shifted_validation_error(mnist):
    W = numpy_sgd(mnist.Xs_tr, mnist.Ys_tr, 1e-4, np.zeros((10, 784)), 0.1, 0.9, 600, 1)
    error = np.mean((W @ mnist.Xs_va).argmax(axis=0) != mnist.Ys_va.argmax(axis=0))
    objective = mnist_sgd_mss_with_momentum(tuple(mnist), num_epochs=1, B=600)
    assert objective(np.array([0.5, 0.2, 0.9])) == pytest.approx(error - 0.9, abs=3e-4)
    assert classification_error(mnist.Xs_va, mnist.Ys_va, W) == pytest.approx(error, abs=3e-4)
    assert error < 0.11
    assert objective([-1, 1, 1]) == 0.1
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        objective([0.5])
