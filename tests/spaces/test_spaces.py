import math
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sweepyard.spaces import InputError, Space
from sweepyard.spaces.domains import parse_domain
from sweepyard.spaces.yaml_io import format_yaml_value, parse_yaml

CONDITIONAL_SPACE = {
    "momentum": {"grid": [0.5, 0.9], "when": {"optimizer": "sgd"}},
    "optimizer": {"choice": ["sgd", "adam"]},
    "layers": {"integer": [1, 3]},
}


def sample_values(declaration, count=4000):
    domain = parse_domain("x", declaration)
    rng = random.Random(0)
    return [domain.sample_value(rng) for _ in range(count)]


@pytest.mark.parametrize(
    ("kind", "distribution"), [("uniform", stats.uniform(0.01, 9.99)), ("loguniform", stats.loguniform(0.01, 10))]
)
def test_range_samples_follow_their_distribution(kind, distribution):
    assert stats.kstest(sample_values({kind: [0.01, 10]}), distribution.cdf).pvalue > 0.01


def test_integer_bounds_are_inclusive_and_equally_likely():
    counts = Counter(sample_values({"integer": [1, 4]}))
    assert sorted(counts) == [1, 2, 3, 4]
    assert stats.chisquare(list(counts.values())).pvalue > 0.01


def test_log_integer_has_the_probability_of_its_unit_interval():
    counts = Counter(sample_values({"loginteger": [1, 4]}))
    expected = [4000 * math.log((n + 0.5) / (n - 0.5)) / math.log(9) for n in range(1, 5)]
    assert stats.chisquare([counts[n] for n in range(1, 5)], expected).pvalue > 0.01


@given(
    st.sampled_from(["uniform", "loguniform", "integer", "loginteger"]),
    st.integers(1, 10**9),
    st.integers(1, 10**9),
    st.randoms(),
)
def test_samples_are_in_the_space_and_declarations_round_trip(kind, low, span, rng):
    space = Space.from_declarations({"x": {kind: [low, low + span]}} | CONDITIONAL_SPACE)
    assert space.build_params(lambda _, domain: domain.sample_value(rng)) in space
    assert Space.from_declarations(space.to_declarations()) == space


def test_point_omits_inactive_dimensions():
    points = Space.from_declarations(CONDITIONAL_SPACE).points
    assert len(points) == 2 * 3 + 3
    assert all(("momentum" in point) == (point["optimizer"] == "sgd") for point in points)


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ({"loguniform": [0, 1]}, "positive"),
        ({"uniform": [2, 1]}, "low < high"),
        ({"uniform": [0, math.inf]}, "low < high"),
        ({"uniform": [0, math.nan]}, "low < high"),
        ({"uniform": [1]}, "two numbers"),
        ({"integer": [1, 2.5]}, "integer bounds"),
        ({"choice": []}, "list"),
        ({"logunifrom": [1, 2]}, "did you mean 'loguniform'"),
        ({"choice": [1], "grid": [1]}, "exactly one"),
        ([1, 2], "must be a mapping"),
        ({"choice": [1], "when": {"x": 1}}, "cycle"),
    ],
)
def test_invalid_declaration_raises_an_error_that_names_the_cause(declaration, message):
    with pytest.raises(InputError, match=message):
        Space.from_declarations({"x": declaration})


def test_grid_above_the_size_limit_is_rejected():
    with pytest.raises(InputError, match="limit"):
        _ = Space.from_declarations({name: {"integer": [0, 10**12]} for name in "abc"}).points


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\na: 2", "line 2.*duplicate"),
        ("a: [1", "line 1"),
        ("[" * 100 + "]" * 100, "nested"),
        ("a: " + "x" * 300_000, "larger"),
        ("a: !!python/object/apply:os.getcwd []", "constructor"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 10)),
            "expands",
        ),
    ],
    ids=["repeated", "unclosed", "deep", "large", "code", "aliases"],
)
def test_invalid_yaml_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        parse_yaml(text, "file")


@pytest.mark.parametrize(
    "value",
    [None, True, 1e-5, "", "null", "1e-3", "2020-01-01", "a: b", "a #b", "two\nlines", "é" * 200, {"choice": [{}]}],
    ids=range(12),
)
def test_formatted_value_is_one_line_and_round_trips(value):
    text = format_yaml_value(value)
    assert len(text.splitlines()) == 1
    assert parse_yaml(f"key: {text}  # comment", "file") == {"key": value}


def test_formatted_mapping_retains_its_order_and_has_no_aliases():
    bounds = [0, 1]
    assert format_yaml_value({"z": bounds, "a": bounds}) == "{z: [0, 1], a: [0, 1]}"
