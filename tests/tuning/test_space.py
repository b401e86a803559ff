import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bo_space import Candidates, Choice, Integer, Mixture, Real, Space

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
        "size": Choice(["S", "M", "L"], ordered=True, when={"kind": [None, "a", 1]}),
        "fit": Real(0, 5, when={"size": ["M", "L"]}),
        "blend": Mixture(["a", "b", "c"], total=100, step=2.5),
        "free": Mixture(["a", "b"], total=0.7, when={"batch": [0, 16, 96]}),
    }
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.floats(-0.5, 1.5), min_size=14, max_size=14))
def test_any_row_decodes_to_a_valid_point_that_encodes_to_the_snapped_row(row):
    params = MIXED.decode(MIXED.snap(np.array(row)))
    assert sum(params["blend"].values()) == 100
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
        (lambda: Choice(["a"], "yes"), "ordered must be"),
        (lambda: Mixture("ab"), "list of names"),
        (lambda: Mixture(["a", "a"]), "two or more different"),
        (lambda: Mixture(["a", "b"], total=0), "total must be positive"),
        (lambda: Mixture(["a", "b"], step=0.3), "multiple of the step"),
        (lambda: Real(0, 1, when="svm"), "when takes a dict"),
        (lambda: Real(0, 1, when={"model": []}), "never hold"),
        (lambda: Space({"x": Real(0, 1, when={"modle": "a"})}), "depends on 'modle'"),
        (lambda: Space({"x": Real(0, 1), "y": Real(0, 1, when={"x": 0})}), "a Choice or an Int"),
        (lambda: Space({"m": Choice(["a"]), "y": Real(0, 1, when={"m": "A"})}), "m='A'.*never is"),
        (lambda: Space({"n": Integer(0, 4, step=2), "y": Real(0, 1, when={"n": 1})}), "never is"),
        (lambda: Space({"n": Integer(0, 4, when={"n": 1})}), "depend on each other"),
        (lambda: Candidates("stock.csv"), "Pass a DataFrame"),
        (lambda: Candidates(pd.DataFrame({"x": [None]})), "empty"),
        (lambda: Candidates(pd.DataFrame({"x": [1, None], "y": 2})), "'x'.*a blank in row 1"),
        (lambda: Candidates(pd.DataFrame({"x": ["1", "2", "3", "4,5"]})), "'4,5' in row 3"),
        (lambda: Candidates(pd.DataFrame({"x": [1, math.inf]})), "'x' holds infinity"),
        (lambda: Candidates(pd.DataFrame({"x": pd.to_datetime([0, 1])})), "'x' holds neither"),
        (lambda: Candidates(pd.DataFrame([[1, 2]], columns=["x", "x "])), "several columns"),
        (lambda: Candidates(pd.DataFrame({"x": np.zeros(1_000_001)})), "up to 1,000,000 rows"),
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
        ({"dose": 1.71}, "dose=1.71 is outside .* by more than its width"),
        ({"rate": 1e-10}, "more than its width"),
        ({"rate": 0}, "cannot lie on the log scale"),
        ({"rate": math.nan}, "rate must be finite"),
        ({"blend": {"a": 0.5, "b": 0.5}}, "adds up to 1 "),
        ({"blend": {"a": 105, "b": -5}}, "negative share"),
        ({"blend": {"d": 100}}, "dict of shares"),
        ({"kind": None}, r"no value for \['size'\]"),
        ({"width": True}, "width must be a number"),
        ({"kind": "b"}, "not an option"),
        ({"fixed": 3}, "outside"),
        ({"typo": 1}, "Unknown parameters"),
    ],
)
def test_a_bad_point_is_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MIXED.validate(MIXED.decode(MIXED.snap(np.zeros(14))) | change)


def test_a_result_off_the_grid_or_out_of_bounds_has_its_own_coordinate():
    space = Space({"n": Integer(10, 100, step=10), "x": Real(20, 80)})
    point = space.validate({"n": 41.3, "x": 86})
    assert repr(point) == "{'n': 41.3, 'x': 86.0}"
    assert space.encode(point) == pytest.approx([(41.3 - 5) / 100, 1.1])


def test_conditions_nest_and_each_distinct_point_is_listed_once():
    space = Space(
        {
            "degree": Integer(2, 3, when={"kernel": "poly"}),
            "kernel": Choice(["rbf", "poly"], when={"model": "svm"}),
            "model": Choice(["svm", "tree", "mean"]),
            "seed": Integer(0, 0, when={"model": ["tree"]}),
        }
    )
    assert sorted(map(repr, space.decode_all(space.all_rows()))) == [
        "{'degree': 2, 'kernel': 'poly', 'model': 'svm'}",
        "{'degree': 3, 'kernel': 'poly', 'model': 'svm'}",
        "{'kernel': 'rbf', 'model': 'svm'}",
        "{'model': 'mean'}",
        "{'model': 'tree', 'seed': 0}",
    ]
    assert len(np.unique(space.from_unit(np.random.default_rng(0).random((200, 3))), axis=0)) == 5
    assert space.validate({"model": "mean", "kernel": "poly", "degree": 2}) == {"model": "mean"}
    assert space.all_rows(limit=4) is None


def test_ordered_options_lie_in_their_order():
    sizes = Choice(["S", "M", "L", "XL"], ordered=True)
    assert np.diff([sizes.encode(size) for size in sizes.options]) == pytest.approx([0.25] * 3)
    assert sizes != Choice(["M", "S", "L", "XL"], ordered=True)
    assert sizes != Choice(["S", "M", "L", "XL"])


def test_a_mixture_on_a_grid_has_every_composition_once():
    shares = [tuple(blend.values()) for blend in values_of(Mixture(list("abc"), step=0.1))]
    tenths = [(a, b, 10 - a - b) for a in range(11) for b in range(11 - a)]
    assert sorted(shares) == [tuple(count / 10 for count in counts) for counts in tenths]
    assert Mixture(list("abc"), step=0.1).size == 66


def test_draws_of_a_mixture_are_uniform_on_the_simplex():
    rows = Space({"m": Mixture(list("abc"))}).from_unit(np.random.default_rng(0).random((4000, 3)))
    assert np.mean(rows > 0.5, axis=0) == pytest.approx([0.25] * 3, abs=0.02)  # (1 − ½)²


def test_candidates_as_people_save_them_are_the_clean_ones():
    clean = pd.DataFrame({"id": ["007", "8a", "9"], "mM": [0.001, 0.03, 1.0], "n": [1, 2, 2]})
    saved = pd.DataFrame(
        {
            " id": ["007 ", None, "8a", "9", "9"],
            "mM": ["1e-3", " ", ".03", " 1", "1.0"],
            "n ": ["1", None, "2", "2", "2"],
            "Unnamed: 3": None,
        }
    )
    candidates = Candidates(saved)
    assert candidates == Candidates(clean) != Candidates(clean[:2])
    assert candidates.decode_all(candidates.all_rows()) == clean.to_dict("records")
    assert (candidates["mM"], candidates["n"]) == (Real(0.001, 1, log=True), Integer(1, 2))
    assert candidates.is_label.tolist() == [True, False, False]


def test_labels_of_candidates_that_differ_only_in_case_are_pointed_out():
    with pytest.warns(UserWarning, match="both 'CO' and 'Co'"):
        assert Candidates(pd.DataFrame({"what": ["CO", "Co"]})).size == 2
