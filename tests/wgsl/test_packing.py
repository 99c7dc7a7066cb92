import re
from collections import namedtuple

import numpy as np
import pytest

from gpuconv.errors import InputError
from gpuconv.wgsl import is_plain, pack, packed_bytes, reflect, unpack

STRUCTS = """
    struct P { at: vec3f, id: u32 }
    struct Outer { gain: f32, inner: array<P, 2> }
    struct Wrapped { items: array<P> }
    struct Floats { values: array<f32> }
    struct Half { h: f16, k: f16 }
"""
P = np.dtype([("at", "f4", 3), ("id", "u4")])
ONE = {"at": (1, 2, 3), "id": 4}


def type_of(text):
    source = f"@group(0) @binding(0) var<storage> x: {text}; @compute @workgroup_size(1) fn main() {{ _ = x; }}"
    return reflect(source + STRUCTS).bindings[0].type


@pytest.mark.parametrize(
    "value",
    [
        ONE,
        {"id": np.int64(4), "at": np.arange(1, 4)},
        {"at": range(1, 4), "id": np.array([4], ">i2")},
        ([1.0, 2.0, 3.0], 4),
        namedtuple("Swapped", "id at")(4, (1, 2, 3)),
        np.array([(4, (1, 2, 3))], [("id", ">i8"), ("at", "f8", 3)])[0],
    ],
)
def test_ways_to_give_a_struct(value):
    expected = np.array(((1, 2, 3), 4), P).tobytes()
    assert pack(type_of("P"), value, "x").tobytes() == expected
    assert pack(type_of("Wrapped"), [value, value], "x").tobytes() == expected * 2


def test_leading_axes_flatten_and_columns_are_padded():
    host = np.asfortranarray(np.arange(1.0, 37).reshape(2, 3, 2, 3))
    data = pack(type_of("array<mat2x3f>"), host, "x")
    np.testing.assert_array_equal(data.view("f4").reshape(12, 4), np.pad(host.reshape(12, 3), [(0, 0), (0, 1)]))
    back = unpack(type_of("array<mat2x3f>"), data, host.shape, host.dtype)
    np.testing.assert_array_equal(back, host, strict=True)


def test_booleans_travel_as_integers():
    data = pack(type_of("array<u32>"), np.array([True, False, True]), "x")
    assert data.view("u4").tolist() == [1, 0, 1]
    assert unpack(type_of("array<u32>"), np.array([0, 256], "u4").view("u1"), (2,), np.dtype(bool)).tolist() == [0, 1]


@pytest.mark.parametrize("value", [[], np.zeros((0, 3), "f4")])
def test_an_empty_array_still_has_enough_bytes_to_bind(value):
    assert pack(type_of("array<vec3f>"), value, "x").tobytes() == bytes(16)


def test_the_bytes_are_a_copy():
    host = np.ones(4, "f4")
    assert not np.shares_memory(pack(type_of("array<f32>"), host, "x"), host)


@pytest.mark.parametrize(
    ("text", "value", "message"),
    [
        ("P", {"at": (1, 2, 3)}, "x lacks 'id'"),
        ("P", {**ONE, "idd": 1}, "x has an unknown field 'idd'; choose from 'at', 'id'"),
        ("P", {**ONE, "at": (1, 2)}, "x.at has shape (2,), but vec3<f32> needs shape (3,)"),
        ("P", {**ONE, "at": {1, 2, 3}}, "x.at is a set"),
        ("P", {**ONE, "at": "123"}, "x.at is a str"),
        ("P", {**ONE, "at": (1, (2, 3), 4)}, "x.at is ragged"),
        ("P", {**ONE, "id": None}, "x.id is a NoneType"),
        ("P", {**ONE, "id": 1.0}, "x.id is float64, but the kernel declares u32"),
        ("P", {**ONE, "id": -1}, "x.id holds -1, which does not fit u32"),
        ("P", {**ONE, "id": 1 << 80}, "x.id holds an integer of more than 64 bits"),
        ("P", 3.0, "x is float64, but struct {at, id} needs a dict"),
        ("P", (1, 2, 3), "x has 3 values"),
        ("Half", {"h": 1e6, "k": 0}, "x.h holds 1000000.0, which does not fit f16"),
        ("Outer", {"gain": 1, "inner": [ONE]}, "x.inner has 1 elements"),
        ("Outer", {"gain": 1, "inner": [ONE, {**ONE, "id": 1 << 32}]}, "x.inner[1].id holds 4294967296"),
        ("Outer", {"gain": (1, 2), "inner": [ONE, ONE]}, "x.gain has shape (2,), but f32 needs one value"),
        ("Outer", {"gain": np.complex64(1j), "inner": [ONE, ONE]}, "x.gain is complex64"),
        ("array<P>", np.zeros(2, [("at", "f4", 4), ("id", "u4")]), "x.at has shape (4,)"),
        ("array<P>", np.zeros(2, [("at", "f4", 3)]), "x lacks 'id'"),
        ("array<vec3f>", np.zeros((3, 4)), "x has shape (3, 4), but array<vec3<f32>> needs shape (..., 3)"),
        ("array<f32, 5>", np.zeros((2, 2)), "needs shape (5,)"),
        ("array<f32>", np.zeros(2, P), "x is a structured array"),
        ("array<f32>", {"a": 1}, "x is a dict"),
        ("array<i32>", np.array([1 << 31], "u4"), "x holds 2147483648, which does not fit i32"),
    ],
)
def test_errors_name_the_path(text, value, message):
    with pytest.raises(InputError, match=re.escape(message)):
        pack(type_of(text), value, "x")


@pytest.mark.parametrize(
    ("text", "shape", "dtype", "plain", "size"),
    [
        ("array<f32>", (2, 3), "f4", True, 24),
        ("Floats", (2, 3), "f4", True, 24),
        ("array<vec4f>", (5, 4), "f4", True, 80),
        ("array<f16>", (3,), "f2", True, 8),
        ("atomic<u32>", (1,), "u4", True, 4),
        ("vec3f", (3,), "f4", True, 12),
        ("Wrapped", (7,), P, True, 112),
        ("array<P>", (7,), [("id", "u4"), ("at", "f4", 3)], False, 112),
        ("array<vec3f>", (1, 3), "f4", False, 16),
        ("array<f32>", (2,), ">f4", False, 8),
        ("array<f32>", (2,), "f2", False, 8),
        ("array<u32>", (4,), "?", False, 16),
        ("array<f32>", (0,), "f4", False, 4),
    ],
)
def test_plain_arrays(text, shape, dtype, plain, size):
    assert is_plain(type_of(text), shape, np.dtype(dtype)) == plain
    assert packed_bytes(type_of(text), shape, np.dtype(dtype)) == size


@pytest.mark.parametrize(("text", "dtype"), [("array<u32>", "f4"), ("array<f32>", "i4"), ("array<vec2f>", "f4")])
def test_an_array_that_cannot_go_both_ways_is_refused(text, dtype):
    with pytest.raises(InputError, match=r"^data "):
        is_plain(type_of(text), (4,), np.dtype(dtype), "data")


def test_unpacking_checks_length_and_range():
    with pytest.raises(InputError, match="has 8 bytes"):
        unpack(type_of("array<f32>"), np.zeros(8, "u1"), (3,), np.dtype("f4"))
    with pytest.raises(InputError, match="holds -1, which does not fit uint32"):
        unpack(type_of("array<i32>"), np.full(4, 255, "u1"), (1,), np.dtype("u4"))
