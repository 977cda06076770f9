"""Python values as the JSON text that is stored."""

import itertools
import json
import subprocess
import sys
from array import array
from dataclasses import dataclass
from datetime import date, datetime, timezone
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, computed_field, field_serializer

from agentkit.store.values import InvalidValue, encode

NAN = float("nan")
ID = "0198f6a2-7c1e-7000-8000-00000000000a"
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


class Model(BaseModel):
    number: float = 0.5
    anything: Any = None


class Scores(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    values: np.ndarray


class Broken(BaseModel):
    @computed_field
    def value(self) -> int:
        raise KeyError("the secret")


class BadlySerialized(BaseModel):
    value: int = 0

    @field_serializer("value")
    def _write(self, value):
        raise ValueError("the secret")


@dataclass
class Box:
    content: Any


class Colour(Enum):
    RED = "red"


def circular():
    items = []
    items.append(items)
    return items


def nested(depth, wrap):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.slow
@settings(database=None, deadline=None, derandomize=True, max_examples=50)
@given(JSON)
def test_any_json_value_is_one_line_that_reads_back_equal(value):
    text = encode(value, "It")
    assert repr(json.loads(text.encode())) == repr(value)
    assert not set(text) & set("\r\n\0")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Model(anything=Box(UUID(ID))), {"number": 0.5, "anything": {"content": ID}}),
        (Box([Model(), 10**30, "\0\ud800"]), {"content": [{"number": 0.5, "anything": None}, 10**30, "\0\ud800"]}),
        (datetime(2026, 1, 2, 3, 4, 5, tzinfo=timezone.utc), "2026-01-02T03:04:05Z"),
        ((date(2026, 1, 2), Decimal("1.10"), Colour.RED, {1}), ["2026-01-02", "1.10", "red", [1]]),
        ({1: "a"}, {"1": "a"}),
        ({UUID(ID): {date(2026, 1, 2): 1, Colour.RED: 2}}, {ID: {"2026-01-02": 1, "red": 2}}),
    ],
)
def test_common_python_types_take_their_json_form(value, expected):
    assert json.loads(encode(value, "It")) == expected


@pytest.mark.parametrize(
    "wrap", [lambda value: value, Box, lambda value: Model(anything=[value]), lambda value: {UUID(ID): value}]
)
@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (np.int64(-3), -3),
        (np.uint64(2**64 - 1), 2**64 - 1),
        (np.bool_(True), True),
        (np.float16(0.5), 0.5),
        (np.longdouble(0.25), 0.25),
        (np.str_("é"), "é"),
        (np.array(7), 7),
        (np.arange(4).reshape(2, 2).T, [[0, 2], [1, 3]]),
        (np.array([0.5], dtype=np.longdouble), [0.5]),
        (np.array([{"a": np.int8(1)}, UUID(ID)]), [{"a": 1}, ID]),
        (np.array([(1, "a")], dtype="i4,U1"), [[1, "a"]]),
        (np.ma.masked_invalid([1.0, NAN]), [1.0, None]),
        (np.datetime64("2026-01-02"), "2026-01-02"),
        (np.array(["2026-01-02T03:04:05", "NaT"], dtype="datetime64[ns]"), ["2026-01-02T03:04:05", None]),
        (np.timedelta64(90 * 10**9, "ns"), "PT1M30S"),
        ({np.int64(1): np.int32(2), np.bool_(False): 0}, {"1": 2, "false": 0}),
        ({np.int64(1)}, [1]),
        (Scores(values=np.array([1, 2])), {"values": [1, 2]}),
        (array("i", [1, 2]), [1, 2]),
    ],
    ids=repr,
)
def test_numpys_values_are_stored_as_pythons_own_would_be(value, plain, wrap):
    assert encode(wrap(value), "It") == encode(wrap(plain), "It")


def test_a_series_is_a_list_unless_that_would_lose_its_labels():
    series = pytest.importorskip("pandas").Series(["a", "b", "a"])
    assert encode([series, series.value_counts().to_dict()], "It") == '[["a", "b", "a"], {"a": 2, "b": 1}]'
    with pytest.raises(InvalidValue, match="would lose its labels"):
        encode(series.value_counts(), "It")


def test_numpy_is_not_imported():
    program = "import sys; from agentkit.store.values import encode; encode({1}, ''); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.mark.parametrize(
    "value",
    [
        NAN,
        [{"a": float("-inf")}],
        {NAN},
        Box(NAN),
        Box({"a": [NAN]}),
        Model(number=NAN),
        Model(anything=NAN),
        Box(Model(anything={"a": [NAN]})),
        {UUID(ID): NAN},
        np.float32(NAN),
        np.array([[1, np.inf]]),
        Model(anything=np.array([NAN])),
        Box({np.float32(NAN)}),
    ],
    ids=repr,
)
def test_nan_is_refused_wherever_it_hides(value):
    with pytest.raises(InvalidValue, match=r"^It .*NaN and Infinity"):
        encode(value, "It")


@pytest.mark.parametrize(
    "make",
    [
        object,
        circular,
        itertools.count,
        lambda: Box(circular()),
        lambda: b"\xff",
        lambda: 10**5000,
        lambda: {object(): 1},
    ],
)
def test_what_has_no_json_form_is_refused(make):
    with pytest.raises(InvalidValue, match=r"^It "):
        encode(make(), "It")


@pytest.mark.parametrize(("model", "raised"), [(Broken, "KeyError"), (BadlySerialized, "ValueError")])
def test_only_the_type_of_a_serializers_exception_is_passed_on(model, raised):
    with pytest.raises(InvalidValue, match=f"^It cannot be stored: serializing it raised {raised}$"):
        encode(model(), "It")


@pytest.mark.parametrize("wrap", [lambda value: [value], lambda value: {"a": value}])
def test_nesting_stops_at_200_levels(wrap):
    assert json.loads(encode(nested(200, wrap), "It")) == nested(200, wrap)
    for depth in (201, 5000):
        with pytest.raises(InvalidValue, match="200 levels"):
            encode(nested(depth, wrap), "It")


@pytest.mark.parametrize("value", ["[{" * 500, [[]] * 500])
def test_many_brackets_are_not_depth(value):
    assert json.loads(encode(value, "It")) == value


def test_the_size_limit_counts_bytes_of_compact_json():
    assert encode(["é", 1], "It", max_bytes=8) == '["é",1]'
    with pytest.raises(InvalidValue, match=r"8 bytes .* max_payload_bytes \(7\)"):
        encode(["é", 1], "It", max_bytes=7)
