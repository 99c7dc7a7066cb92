"""Users' own WGSL."""

import pickle

import numpy as np
import pytest

import gpuconv
from tests.graphs import normal
from tests.runtime.device.shaders import SCALE, each, times

PARTICLE = "struct P { place: vec3<f32>, kind: u32, turn: mat3x3<f32>, mass: f32 }"
HOST = np.dtype([("mass", "f4"), ("kind", "u4"), ("place", "f4", 3), ("turn", "f4", (3, 3))])


def test_structs_are_padded_and_unpadded(device, random):
    particles = np.zeros(70, HOST)
    for name in HOST.names:
        particles[name] = random.integers(0, 9, particles[name].shape)
    kernel = device.kernel(
        each("out[i] = a[i]; out[i].place = a[i].turn * a[i].place * a[i].mass;", "P", "P", PARTICLE)
    )
    out = device.zeros(70, HOST)
    kernel(a=device.tensor(particles), out=out, threads=70)
    particles["place"] = np.einsum("ncr,nc,n->nr", particles["turn"], particles["place"], particles["mass"])
    assert out.numpy().dtype == HOST and np.array_equal(out.numpy(), particles)


def test_a_tensor_changes_its_layout_on_the_device(device, random):
    points = normal(random, 5, 7, 3).astype(np.float16)
    half, single, moved = device.tensor(points), device.zeros(points.shape), device.zeros(points.shape)
    half.upload()
    device.kernel(each("out[i] = a[i];"))(a=half, out=single, threads=105)
    device.kernel(each("out[i] = a[i].zxy;", "vec3f", "vec3f"))(a=single, out=moved, threads=35)
    assert (half.layout, moved.layout) == ("array<f32>", "array<vec3<f32>>")
    device.kernel(each("out[i] = -a[i];"))(a=moved, out=half, threads=105)
    device.kernel(each("out[i] = a[i] * 2.0h;", "f16", "f16", "enable f16;"))(
        a=half, out=(end := half.copy()), threads=105
    )
    assert (device.stats.uploaded_bytes, device.stats.downloaded_bytes, end.layout) == (212, 0, "array<f16>")
    assert np.array_equal(end.numpy(), -2 * points[..., [2, 0, 1]])


def test_reshaping_keeps_the_elements_of_a_padded_tensor(device, random):
    points, out = normal(random, 4, 3), device.zeros((4, 3))
    device.kernel(each("out[i] = a[i];", "vec3f", "vec3f"))(a=points, out=out, threads=4)
    assert np.array_equal(out.reshape(2, -1).numpy(), points.reshape(2, 6))


def test_what_is_only_read_may_be_given_by_value_and_vectors_take_any_shape(device):
    out = device.zeros((2, 8), bool)
    kernel = device.kernel(each("out[i] = vec4<u32>(a[i] > vec4(2));", "vec4i", "vec4u"))
    kernel(a=[(n, 0, 9, n + 1) for n in range(4)], out=out, threads=4)
    assert out.numpy().ravel().tolist() == [bit for n in range(4) for bit in (n > 2, False, True, n > 1)]


def test_threads_counts_invocations_along_three_axes(device):
    source = """@group(0) @binding(0) var<storage, read_write> count: atomic<u32>;
        @compute @workgroup_size(2, 4) fn main() { atomicAdd(&count, 1u); }"""
    count = device.zeros((), np.uint32)
    for threads in (4, 8, 3), 0, (3,):
        device.kernel(source)(count=count, threads=threads)
    assert count.numpy() == 96 + 0 + 16


def test_independent_calls_go_out_together_and_dependent_ones_in_order(device):
    scale, copy = device.kernel(SCALE), device.kernel(each("out[i] = a[i];"))
    a, b, c = (device.tensor(np.float32([n])) for n in (1, 2, 0))
    for tensor in a, b:
        scale(data=tensor, params=times(2, 1), threads=1)
        scale(data=tensor, params=times(10), threads=1)
    copy(a=a, out=c, threads=1)
    scale(data=a, params=times(0), threads=1)
    assert [len(level.dispatches) for level in device._queue.levels] == [2, 2, 1, 1]
    assert [array[0] for array in device.download(a, b, c).result()] == [0, 50, 30]
    assert device.stats.submissions == 1


@pytest.mark.parametrize(
    ("body", "reason"), [("out[i] = nothing;", "nothing"), ("out[i] = a[i] + 1u;", "Add"), ("let 3;", "")]
)
def test_a_compile_error_shows_the_line(device, body, reason):
    with pytest.raises(gpuconv.UsageError, match=f"line 6 of the WGSL: .*{reason}"):
        device.kernel(each(body))


def freed(device):
    (tensor := device.zeros(4)).free()
    return tensor


MISUSES = {
    "was freed": lambda d, k: k(a=freed(d), out=d.zeros(4), threads=4),
    "the tensor was freed": lambda d, k: freed(d).numpy(),
    "is empty": lambda d, k: k(a=d.zeros(0), out=d.zeros(4), threads=4),
    "tensor of int32.*declare its elements as i32": lambda d, k: k(a=d.zeros(4, np.int32), out=d.zeros(4), threads=4),
    "one tensor": lambda d, k: k(a=(same := d.zeros(4)), out=same, threads=4),
    "must be a tensor": lambda d, k: k(a=d.zeros(4), out=np.zeros(4), threads=4),
    "go by the names": lambda d, k: k(d.zeros(4), d.zeros(4), threads=4),
    "cannot be reshaped": lambda d, k: d.zeros(4).reshape(3, -1),
    "needs out": lambda d, k: k(a=d.zeros(4), threads=4),
    "no binding called 'b'": lambda d, k: k(b=d.zeros(4), out=d.zeros(4), threads=4),
    "counts invocations": lambda d, k: k(a=d.zeros(4), out=d.zeros(4), threads=(1, 2, 3, 4)),
    "add threads=N": lambda d, k: k(a=d.zeros(4), out=d.zeros(4)),
    "workgroups along one axis": lambda d, k: k(a=d.zeros(4), out=d.zeros(4), threads=1 << 40),
    "another Device": lambda d, k: k(a=gpuconv.Device().zeros(4), out=d.zeros(4), threads=4),
    "split it": lambda d, k: k(a=d.zeros((1 << 32) - 1), out=d.zeros(4), threads=4),
    "cannot hold complex": lambda d, k: d.tensor(np.zeros(2, complex)),
    "does not fit": lambda d, k: d.tensor(np.array([1 << 40])),
    "-1 does not fit uint32": lambda d, k: d.tensor(np.array([-1]), np.uint32),
    "does not fit float16": lambda d, k: d.zeros(1, np.float16).write([1e6]),
    "the same fields": lambda d, k: d.zeros(1, HOST).write(np.zeros(1, [("mass", "f4")])),
    "a is empty": lambda d, k: k(a=np.zeros(0, np.float32), out=d.zeros(4), threads=4),
    "no override called 'n'": lambda d, k: d.kernel(SCALE, constants={"n": 1}),
    "n is i32, and cannot be 4.5": lambda d, k: d.kernel(SCALE + "override n = 3;", constants={"n": 4.5}),
    "values are on the device": lambda d, k: bool(d.zeros(1)),
    "cannot be pickled": lambda d, k: pickle.dumps(d.zeros(1)),
    "array of numbers": lambda d, k: d.tensor([[1], [2, 3]]),
    "one shape and type": lambda d, k: d.copy(d.zeros(3), d.zeros(4)),
    "cannot take": lambda d, k: d.zeros(3).write(np.zeros(4)),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_is_an_error_that_leaves_the_device_working(device, message):
    kernel, out = device.kernel(each("out[i] = a[i] + 1;")), device.zeros(2)
    kernel(a=[1, 2], out=out, threads=2)
    with pytest.raises(gpuconv.Error, match=message):
        MISUSES[message](device, kernel)
    assert out.numpy().tolist() == [2, 3]


def test_closing_finishes_what_was_started_and_refuses_the_rest(device):
    a, scale = device.zeros(3), device.kernel(SCALE)
    scale(data=a, params=times(1, 4), threads=3)
    future = a.download()
    scale(data=a, params=times(2), threads=3)
    device.close()
    assert future.result().tolist() == [4] * 3 and device.stats.bytes_in_use == 0
    for use in a.numpy, a.copy, lambda: scale(data=a, params=times(1), threads=3), lambda: device.zeros(1):
        with pytest.raises(gpuconv.UsageError, match="closed"):
            use()
    a.free()


def test_a_repeated_call_is_checked_again_when_its_tensors_change(device):
    kernel, a, out = device.kernel(each("out[i] = a[i] + 1;")), device.tensor(np.float32([1, 2])), device.zeros(2)
    kernel(a=a, out=out, threads=2)
    a.free()
    whole = device.tensor(np.int32([1, 2])).upload().result()  # in the same buffer
    for wrong, message in (a, "was freed"), (whole, "tensor of int32"), (out, "one tensor"):
        with pytest.raises(gpuconv.Error, match=message):
            kernel(a=wrong, out=out, threads=2)
    whole.free()
    kernel(a=device.tensor(np.float32([5])), out=out, threads=1)
    assert out.numpy()[0] == 6 and device.stats.allocations == 2


def test_overrides_take_values_and_may_set_the_workgroups_size(device):
    source = """// override gain = 7;
        override wide = 2u; override gain = 1.0; @id(3) override more: i32; override on = false;
        @group(0) @binding(0) var<storage, read_write> threads: array<f32>;
        @compute @workgroup_size(wide) fn main(@builtin(local_invocation_index) i: u32) {
            if (on) { threads[i] = gain / 2 + f32(more); }
        }"""
    kernel, out = (
        device.kernel(source, constants={"wide": 3, "gain": 3, "more": np.int64(-4), "on": 1}),
        device.zeros(4),
    )
    kernel({"threads": out}, threads=1)
    assert kernel.workgroup_size == (3, 1, 1) and out.numpy().tolist() == [-2.5, -2.5, -2.5, 0]


@pytest.mark.parametrize(
    ("parameters", "index"), [("", "0"), ("@builtin(local_invocation_index) i: u32", "i"), ("given: Given,", "given.i")]
)
def test_workgroup_memory_starts_as_zeros(device, parameters, index):
    """Each workgroup leaves values behind, which the next would see."""
    source = f"""struct Given {{ @builtin(local_invocation_index) i: u32 }}
        alias Pair = vec2<i32>; const N = 9;
        struct Shared {{ count: atomic<u32>, rows: array<array<Pair, 2>, N + 1>, seen: bool, turn: mat2x2f }}
        var<workgroup> all: Shared; var<workgroup> bins: array<atomic<i32>, 5>;
        @group(0) @binding(0) var<storage, read_write> total: atomic<i32>;
        fn before() -> i32 {{ return all.rows[N][1].y + i32(all.seen) + i32(all.turn[1][1]) + atomicLoad(&bins[4]); }}
        @compute @workgroup_size(2, 2) fn main({parameters}) {{
            let found = before() + i32({index}) * 0;
            workgroupBarrier();
            all.rows[N][1].y = 100; all.seen = true; all.turn[1][1] = 7; atomicAdd(&bins[4], 3);
            atomicAdd(&total, found + i32(atomicAdd(&all.count, 1u)));
        }}"""
    total = device.zeros((), np.int32)
    device.kernel(source)(total=total, threads=(600, 2))
    assert total.numpy() == 300 * (0 + 1 + 2 + 3)


def test_halves_that_are_on_the_device_can_be_padded_and_come_back(device, random):
    points = normal(random, 5, 3).astype(np.float16)
    a, out = device.upload(device.tensor(points), device.zeros((5, 3), np.float16)).result()
    device.kernel(each("out[i] = a[i].zxy;", "vec3f", "vec3f"))(a=a, out=out, threads=5)
    device.kernel(each("out[i] = -a[i];", "f16", "f16", "enable f16;"))(a=out, out=a, threads=15)
    assert np.array_equal(a.numpy(), -points[:, [2, 0, 1]])


def test_a_flat_array_fills_vectors_and_a_result_must_fit_its_type(device):
    kernel, out = device.kernel(each("out[i] = a[i];", "vec4u", "vec4u")), device.zeros(8, np.uint8)
    kernel(a=np.arange(8), out=out, threads=2)
    assert out.numpy().tolist() == list(range(8))
    kernel(a=np.arange(8) * 50, out=out, threads=2)
    with pytest.raises(gpuconv.InputError, match="350 does not fit uint8"):
        out.numpy()
