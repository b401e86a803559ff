import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bo_space import Choice, Integer, Real, Space

MIXED = Space(
    {
        "rate": Real(1e-5, 0.3, log=True),
        "dose": Real(0.1, 0.9, step=0.1),
        "coarse": Real(0.001, 10, log=True, step=0.5),
        "width": Integer(1, 10**6, log=True),
        "seed": Integer(0, 2**63 - 1),
        "batch": Integer(-16, 100, step=16),
        "kind": Choice([True, 1, 1.0, None, "a", (1, ("b", 2.0))]),
        "fixed": Real(2, 2),
    }
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.floats(-0.5, 1.5), min_size=7, max_size=7))
def test_any_row_decodes_to_a_valid_point_that_encodes_to_the_snapped_row(row):
    params = MIXED.decode(np.array(row))
    assert repr(MIXED.validate(params)) == repr(params)
    encoded, snapped = MIXED.encode(params), MIXED.snap(np.array([row] * 9))[4]
    discrete = ~MIXED.is_continuous
    np.testing.assert_array_equal(encoded[discrete], snapped[discrete])
    np.testing.assert_allclose(encoded, snapped, atol=1e-14)


@pytest.mark.parametrize("parameter", [Real(1e-5, 0.3, log=True), Real(0.1, 0.7), Integer(3, 9)])
def test_the_ends_decode_to_the_bounds_exactly(parameter):
    assert (parameter.decode(0.0), parameter.decode(1.0)) == (parameter.low, parameter.high)


def values_of(parameter):
    space = Space({"x": parameter})
    return [space.decode(row)["x"] for row in space.all_rows()]


def test_steps_land_on_the_numbers_that_a_person_would_write():
    assert values_of(Real(0, 0.5, step=0.1)) == [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]
    assert values_of(Real(0, 1, step=1 / 3))[-1] == 1.0
    assert values_of(Real(1e9, 1e9 + 0.002, step=0.001)) == [1e9, 1e9 + 0.001, 1e9 + 0.002]
    assert Real(1e9, 2e9, step=0.001).validate(1e9 + 0.007, "x") == 1000000000.007
    assert values_of(Integer(1, 10, step=4)) == [1, 5, 9]
    assert Real(0, 1, step=0.1).validate(0.1 + 0.2, "x") == 0.3


def test_uniform_draws_give_the_end_values_their_full_share():
    space = Space({"n": Integer(1, 4), "c": Choice(["a", "b", "c", "d"])})
    draws = (np.arange(400) + 0.5) / 400
    for column in space.from_unit(np.column_stack([draws, draws])).T:
        assert np.unique(column, return_counts=True)[1].tolist() == [100] * 4


def test_a_log_scale_puts_the_geometric_mean_in_the_middle():
    assert Real(1e-4, 1, log=True).decode(0.5) == pytest.approx(1e-2)


def test_equal_options_of_different_types_stay_apart():
    assert repr(values_of(Choice([True, 1, 1.0, (1,), (1.0,)]))) == "[True, 1, 1.0, (1,), (1.0,)]"
    assert Choice([1, 2]) != Choice([True, 2])
    assert Choice([1, 2]) == Choice([2, 1])


def test_numpy_values_become_plain_ones():
    space = Space({"n": Integer(np.int64(1), 8.0), "c": Choice(np.array([16, 32]))})
    assert repr(space.validate({"n": np.float64(3), "c": 32.0})) == "{'n': 3, 'c': 32}"


def test_fixed_parameters_have_no_coordinate():
    space = Space({"a": Real(3, 3, log=True), "b": Choice(["x"]), "c": Integer(2, 2)})
    assert (space.free_names, space.size, space.all_rows().shape) == ([], 1, (1, 0))
    assert repr(space.decode(np.empty(0))) == "{'a': 3.0, 'b': 'x', 'c': 2}"
    assert MIXED.size == math.inf


def test_neighbours_differ_in_one_discrete_parameter():
    space = Space({"x": Real(0, 1), "n": Integer(0, 9), "c": Choice(["a", "b", "c"])})
    rows = space.neighbours(space.encode({"x": 0.5, "n": 1, "c": "b"}))
    assert [tuple(space.decode(row).values()) for row in rows] == [
        *[(0.5, n, "b") for n in (0, 2, 3, 5, 9)],
        (0.5, 1, "a"),
        (0.5, 1, "c"),
    ]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Real(2, 1), "low is above high"),
        (lambda: Real(0, 1, log=True), "log scale cannot reach zero"),
        (lambda: Real(0, math.inf), "high must be finite"),
        (lambda: Real("0", 1), "low must be a number"),
        (lambda: Real(0, 1, step=0), "step must be positive"),
        (lambda: Real(0, 1, step=1e-20), "too fine"),
        (lambda: Real(1, 2, 0.1), "step="),
        (lambda: Integer(0.5, 3), "whole number"),
        (lambda: Choice([]), "at least one"),
        (lambda: Choice("abc"), "list of options"),
        (lambda: Choice({"a", "b"}), "list of options"),
        (lambda: Choice(["a", "a"]), "repeats"),
        (lambda: Choice([[1], [2]]), "as a tuple"),
        (lambda: Choice([math.nan]), "NaN"),
        (lambda: Choice([len, max]), "Use a name"),
        (lambda: Space({}), "empty"),
        (lambda: Space({"x": (0, 1)}), r"'x' is \(0, 1\). Use Real"),
    ],
)
def test_a_bad_space_is_named(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rate": 0.31}, "rate=0.31 is outside"),
        ({"rate": math.nan}, "rate must be finite"),
        ({"dose": 0.25}, "between the steps"),
        ({"batch": 17}, "between the steps"),
        ({"width": True}, "width must be a number"),
        ({"kind": "b"}, "not an option"),
        ({"fixed": 3}, "outside"),
        ({"typo": 1}, "Unknown parameters"),
    ],
)
def test_a_bad_point_is_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MIXED.validate(MIXED.decode(np.zeros(7)) | change)
