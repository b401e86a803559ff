"""The simulator and the split."""

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.preprocessing import StandardScaler

from gp_data import (
    DEFAULT_INPUTS,
    SIMULATED_IRRELEVANT_INPUTS,
    load_air_quality,
    simulate_air_quality,
    standardized_split,
)


def test_the_simulator_is_seeded_and_has_the_real_columns():
    X, y = simulate_air_quality()
    assert (tuple(X.columns), y.name, len(y)) == (DEFAULT_INPUTS, "C6H6", 827)
    assert y.equals(simulate_air_quality(inputs=["NO2"])[1])
    assert not y.equals(simulate_air_quality(seed=1)[1])
    assert (y > 0).all()


def test_only_the_irrelevant_simulated_inputs_are_unrelated_to_benzene():
    X, y = simulate_air_quality(n=20_000)
    unrelated = [name for name in X if abs(spearmanr(X[name], y).statistic) < 0.02]
    assert tuple(unrelated) == SIMULATED_IRRELEVANT_INPUTS


@pytest.mark.parametrize("inputs", [["PT08.S2(NMHC)"], ["C6H6"], ["CO", "CO"], []])
def test_bad_inputs_are_refused_with_the_choices(inputs):
    with pytest.raises(ValueError, match="distinct names among hour, CO"):
        load_air_quality(inputs=inputs)


@pytest.mark.parametrize(
    ("shuffle", "order"),
    [(True, np.random.default_rng(0).permutation(827)), (False, np.arange(827))],
)
def test_the_split_is_scaled_by_its_training_rows_alone(shuffle, order):
    X, y = simulate_air_quality()
    X["constant"] = 0.1
    table = X.join(y).to_numpy()[order]
    expected = StandardScaler().fit(table[:660]).transform(table)
    split = standardized_split(X, y, shuffle=shuffle)
    np.testing.assert_allclose(np.c_[split.X_train, split.y_train], expected[:660], atol=1e-12)
    np.testing.assert_allclose(np.c_[split.X_test, split.y_test], expected[660:], atol=1e-12)


def test_a_split_needs_matching_rows_on_both_sides():
    X, y = simulate_air_quality(n=100)
    with pytest.raises(ValueError, match="n_train=660"):
        standardized_split(X, y)
    with pytest.raises(ValueError, match=r"\(7, 100\) and \(100,\)"):
        standardized_split(X.T, y, n_train=5)
