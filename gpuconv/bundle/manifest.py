"""The manifest's types. Their fields are the JSON's keys."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

FORMAT = "gpuconv"
VERSION = 1

# A whole number, the name of a symbol, or [operator, size, size, ...] with one of + * // % min max.
Size: TypeAlias = Any


def evaluate(size: Size, symbols: Mapping[str, int]) -> int:
    if isinstance(size, int):
        return size
    if isinstance(size, str):
        return symbols[size]
    op = size[0]
    total = evaluate(size[1], symbols)
    for part in size[2:]:
        value = evaluate(part, symbols)
        if op in ("+", "*"):
            total = total + value if op == "+" else total * value
        elif op in ("//", "%"):
            total = total // max(value, 1) if op == "//" else total % max(value, 1)
        else:
            total = min(total, value) if op == "min" else max(total, value)
    return total


def spell(size: Size) -> str:
    if not isinstance(size, list):
        return str(size)
    parts = [f"({spell(part)})" if isinstance(part, list) and part[0] != "*" else spell(part) for part in size[1:]]
    return f"{size[0]}({', '.join(parts)})" if size[0].isalpha() else size[0].join(parts).replace("+-", "-")


@dataclass(frozen=True)
class Symbol:
    name: str
    min: int
    max: int
    step: int
    inner: bool = False  # set by the plan's statements, not by an input's shape

    def __str__(self) -> str:
        return f"{self.min}..{self.max}" + (f":{self.step}" if self.step > 1 else "")


@dataclass(frozen=True)
class Tensor:
    """An input or an output, as the model has it. `storage` is the type that the device holds it in."""

    name: str
    dtype: str
    storage: str
    shape: list[Size]
    image: bool = False  # the elements are RGBA pixels


@dataclass(frozen=True)
class Blob:
    file: str
    bytes: int
    sha256: str


@dataclass(frozen=True)
class Kernel:
    """A range of a blob, and how each of its bindings is used: read, write or uniform."""

    name: str
    blob: int
    offset: int
    bytes: int
    bindings: list[str]


@dataclass(frozen=True)
class Guard:
    zero: Size
    message: str


@dataclass(frozen=True)
class Pool:
    """A buffer or a texture. Its role is weights (filled from a blob), scratch, inputs, outputs, state or sizes."""

    role: str
    bytes: int
    blob: int | None = None
    widen: bool = False  # the blob holds float16, and the pool float32
    channels: int = 4  # of a texel
    address: int | None = None  # in linear memory


@dataclass(frozen=True)
class View:
    pool: int
    offset: int
    bytes: int


@dataclass(frozen=True)
class Piece:
    """A box of an input or an output, stored row-major in a view."""

    view: int
    start: list[int]
    shape: list[Size]


@dataclass(frozen=True)
class Io:
    """The pieces of each input and output, and the views of the status word and of the symbols' values."""

    inputs: list[list[Piece]]
    outputs: list[list[Piece]]
    status: int | None
    sizes: int | None


@dataclass(frozen=True)
class Step:
    op: str
    kernel: int
    views: list[int]
    grid: list[Size]
    sources: list[str]
    flops: Size
    bytes: Size


@dataclass(frozen=True)
class Statement:
    """What `op` does:

    run    the steps from `steps[0]` up to `steps[1]`
    read   the int32 in `view` into the symbol, failing with `message` outside its range; with no symbol, a status
    set    the `symbols` to the `sizes`, all at once
    check  that the size is 0, or fail with `message`
    if     the size is not 0, the first of the `blocks`, else the second
    loop   the block, while the size is not 0
    """

    op: str
    symbols: list[str] = field(default_factory=list)
    sizes: list[Size] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)
    view: int | None = None
    message: str = ""
    blocks: "list[list[Statement]]" = field(default_factory=list)


@dataclass(frozen=True)
class State:
    """An input that keeps the model's `output` from the last run, which had this `shape`. It is stored at `room`."""

    input: str
    output: str
    shape: list[Size]
    room: list[int]


@dataclass(frozen=True)
class Requirements:
    features: list[str]
    limits: dict[str, int]


@dataclass(frozen=True)
class Memory:
    """Of the intermediate tensors alone."""

    planned_bytes: int
    lower_bound_bytes: int
    unshared_bytes: int


@dataclass(frozen=True)
class Module:
    """A WASM plan's code: blobs with and without relaxed SIMD, and the 64 KiB pages of memory that they import."""

    relaxed: int
    plain: int
    pages: int
    max_threads: int


@dataclass(frozen=True)
class Plan:
    target: str
    requires: Requirements
    bounds_checks: bool
    guards: list[Guard]
    pools: list[Pool]
    views: list[View]
    io: Io
    steps: list[Step]
    messages: list[str]  # a status of 2³² − 1 − n means message n
    memory: Memory
    notes: int  # the blob that explains the plan to `inspect`
    texture_width: int | None = None
    module: Module | None = None
    control: list[Statement] | None = None  # without it, every step runs once, in order


@dataclass(frozen=True)
class Manifest:
    format: str
    version: int
    generator: str
    symbols: list[Symbol]
    inputs: list[Tensor]
    outputs: list[Tensor]
    blobs: list[Blob]
    kernels: list[Kernel]
    plans: list[Plan]
    state: list[State] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # what conversion had to say, such as the bounds that it chose
