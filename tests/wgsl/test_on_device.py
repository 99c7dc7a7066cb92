"""Random types, checked against what a shader really reads and writes."""

from dataclasses import dataclass, field
from itertools import count

import numpy as np
import pytest

from gpuconv.errors import UsageError
from gpuconv.runtime.adapters import find_adapter
from gpuconv.wgsl import is_plain, pack, packed_bytes, reflect, unpack

DTYPES = {"f32": "f4", "i32": "i4", "u32": "u4", "f16": "f2"}


@dataclass
class Made:
    """A type as WGSL spells it, and as the host holds it. The generator knows no offsets."""

    text: str
    dtype: np.dtype
    shape: tuple = ()
    leaves: list = field(default_factory=list)  # each is a scalar type, and the names and indices that lead to it

    def repeated(self, text, length):
        leaves = [(scalar, (i, *path)) for i in range(length) for scalar, path in self.leaves]
        return Made(text, self.dtype, (length, *self.shape), leaves)


class Maker:
    def __init__(self, random, uniform):
        self.random, self.uniform, self.structs, self.names = random, uniform, [], count()

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def scalar(self, *names):
        name = str(self.random.choice(names or list(DTYPES)))
        return Made(name, np.dtype(DTYPES[name]), (), [(name, ())])

    def shaped(self, name, scalar):
        short = name + ("h" if scalar == "f16" else scalar[0])
        return short if self.number(0, 1) else f"{name}<{scalar}>"

    def vector(self, lengths=(2, 4), scalars=()):
        element, n = self.scalar(*scalars), self.number(*lengths)
        return element.repeated(self.shaped(f"vec{n}", element.text), n)

    def matrix(self, depth):
        fewest = 3 if self.uniform and depth < 2 and self.number(0, 5) else 2  # or too many would be refused
        element, columns, rows = self.scalar("f32", "f16"), self.number(2, 4), self.number(fewest, 4)
        return element.repeated("", rows).repeated(self.shaped(f"mat{columns}x{rows}", element.text), columns)

    def array(self, depth, runtime=False):
        if self.uniform:  # elements must lie a multiple of 16 bytes apart
            element = self.struct(depth - 1) if self.number(0, 1) else self.vector((3, 4), ("f32", "i32", "u32"))
        else:
            element = self.any(depth - 1)
        n = self.number(1, 3)
        return element.repeated(f"array<{element.text}>" if runtime else f"array<{element.text}, {n}>", n)

    def struct(self, depth, runtime=False):
        members = [self.any(depth - 1) for _ in range(self.number(1, 4))]
        members += [self.array(depth - 1, runtime=True)] if runtime else []
        lines, fields, leaves = [], [], []
        for index, member in enumerate(members):
            name, attributes = f"m{next(self.names)}", ""
            nested = member.text.startswith(("S", "array"))
            if (self.uniform and (nested or not index)) or not self.number(0, 5):
                attributes += f"@align({64 if nested else 16 << self.number(0, 2)}) "
            if not nested and not self.number(0, 5):
                attributes += f"@size({64 + 4 * self.number(0, 5)}) "
            lines.append(f"{attributes}{name}: {member.text},")
            fields.append((name, member.dtype, member.shape))
            leaves += [(scalar, (name, *path)) for scalar, path in member.leaves]
        text = f"S{next(self.names)}"
        self.structs.append(f"struct {text} {{ {' '.join(lines)} }}")
        shuffled = [fields[i] for i in self.random.permutation(len(fields))]
        return Made(text, np.dtype(shuffled, align=bool(self.number(0, 1))), (), leaves)

    def any(self, depth):
        kind = self.number(0, 4 if depth > 0 else 2)
        return (
            (self.scalar, self.vector)[kind]() if kind < 2 else (self.matrix, self.array, self.struct)[kind - 2](depth)
        )

    def outermost(self):
        while True:
            runtime = not self.uniform and bool(self.number(0, 1))
            made = (self.struct if self.number(0, 2) else self.array)(3, runtime)
            if len(made.leaves) <= 120:
                return made


def filled(made, numbers):
    array = np.zeros(made.shape, made.dtype)
    for (_, (*path, last)), number in zip(made.leaves, numbers):
        place = array
        for step in path:
            place = place[step]
        place[last] = number
    return array


def as_python(array):
    if array.dtype.names is None:
        return array.tolist()
    return [as_python(item) for item in array] if array.ndim else {n: as_python(array[n]) for n in array.dtype.names}


@pytest.fixture(scope="module")
def device():
    return find_adapter(target="webgpu").handle.request_device_sync(required_features=["shader-f16"])


def run(device, source, contents):
    """The bytes of each binding after one invocation."""
    buffers = [device.create_buffer_with_data(data=data, usage="STORAGE|UNIFORM|COPY_SRC") for data in contents]
    module = device.create_shader_module(code=source)
    pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module, "entry_point": "main"})
    entries = [{"binding": n, "resource": {"buffer": buffer}} for n, buffer in enumerate(buffers)]
    encoder = device.create_command_encoder()
    commands = encoder.begin_compute_pass()
    commands.set_pipeline(pipeline)
    commands.set_bind_group(0, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries))
    commands.dispatch_workgroups(1)
    commands.end()
    device.queue.submit([encoder.finish()])
    return [np.frombuffer(device.queue.read_buffer(buffer), np.uint8) for buffer in buffers]


@pytest.mark.parametrize("space", ["storage", "uniform"])
@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 600), marks=pytest.mark.sweep)])
def test_a_shader_reads_what_was_packed_and_writes_what_is_unpacked(device, space, seeds):
    refused = []
    for seed in seeds:
        random = np.random.default_rng(seed)
        maker = Maker(random, space == "uniform")
        made = maker.outermost()
        given, written = (random.permutation(1000)[: len(made.leaves)] + 1 for _ in range(2))
        body = []
        for n, (scalar, path) in enumerate(made.leaves):
            access = "".join(f".{step}" if isinstance(step, str) else f"[{step}]" for step in path)
            body.append(f"seen[{n}] = f32(given{access}); written{access} = {scalar}({written[n]});")
        source = f"""enable f16;
            @group(0) @binding(0) var<{space}> given: {made.text};
            @group(0) @binding(1) var<storage, read_write> seen: array<f32>;
            @group(0) @binding(2) var<storage, read_write> written: {made.text};
            @compute @workgroup_size(1) fn main() {{ {" ".join(body)} }}
        """ + "\n".join(maker.structs)
        try:
            held = reflect(source).bindings[0].type
        except UsageError as error:
            refused.append(str(error))
            continue
        host = filled(made, given)
        data = pack(held, host, "given")

        _, seen, back = run(device, source, [data, np.zeros(len(given), np.float32), np.zeros_like(data)])

        assert seen.view(np.float32).tolist() == given.tolist(), source
        assert as_python(unpack(held, back, host.shape, host.dtype)) == as_python(filled(made, written)), source
        assert pack(held, as_python(host), "given").tobytes() == data.tobytes(), source
        assert packed_bytes(held, host.shape, host.dtype) == len(data), source
        alike = data.tobytes() == host.tobytes() + bytes(-host.nbytes % 4)
        assert is_plain(held, host.shape, host.dtype) == alike, source
    assert len(refused) < len(seeds) / 4
    assert all("wgpu" in reason for reason in refused)


@pytest.mark.parametrize("length", [4, 5, 7])
def test_padding_is_not_counted_as_elements(device, length):
    source = """
        struct List { head: vec4u, items: array<u32> }
        @group(0) @binding(0) var<storage, read_write> list: List;
        @compute @workgroup_size(1) fn main() { list.head.x = arrayLength(&list.items); }
    """
    data = pack(reflect(source).bindings[0].type, {"head": (0, 0, 0, 0), "items": range(length)}, "list")
    assert run(device, source, [data])[0].view(np.uint32)[0] == length


@pytest.mark.parametrize(("attribute", "offset"), [("", 4), ("@align(16)", 16)])
def test_wgpu_still_drops_a_nested_align_and_the_remedy_works(device, attribute, offset):
    """WGSL says 16 for both. Once wgpu agrees, that part of wgsl/naga.py can go."""
    source = f"""
        struct Inner {{ @align(16) c: u32 }}
        struct Outer {{ a: u32, {attribute} b: Inner }}
        @group(0) @binding(0) var<storage, read_write> x: Outer;
        @compute @workgroup_size(1) fn main() {{ x.b.c = 1; }}
    """
    assert np.flatnonzero(run(device, source, [np.zeros(32, np.uint8)])[0]).tolist() == [offset]


def test_a_nested_two_row_matrix_is_read_rightly_from_storage(device):
    """That is the remedy for a uniform, which wgpu misreads on some drivers, and which loses the device on others."""
    source = """
        struct Inner { m: mat2x2f }
        struct Outer { inner: Inner }
        @group(0) @binding(0) var<storage> x: Outer;
        @group(0) @binding(1) var<storage, read_write> y: f32;
        @compute @workgroup_size(1) fn main() { y = x.inner.m[1][1]; }
    """
    assert run(device, source, [np.arange(4, dtype="f4"), np.zeros(1, "f4")])[1].view("f4").tolist() == [3]
