"""The manifest's types. Their fields are the JSON's keys."""

import math
from bisect import bisect
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from gpuconv.errors import UsageError, choices

FORMAT = "gpuconv"
VERSION = 2
ALIGNMENTS = {"webgpu": 256, "webgl": 16, "wasm": 64}  # of a view's offset
MAIN = "main"  # the name of an entry that was given none

# A whole number, the name of a symbol, or [operator, size, size, ...] with one of + * // % min max.
Size: TypeAlias = Any


def optional(default: Any) -> Any:
    """A field that the JSON leaves out while it has its default. Version 1 has none of these."""
    return field(default_factory=lambda: copy(default), metadata={"optional": True})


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
    value: Size = optional(None)  # of the other symbols, where it follows from a picture's size

    def __str__(self) -> str:
        return f"{self.min}..{self.max}" + (f":{self.step}" if self.step > 1 else "")


def derived_sizes(symbols: Sequence[Symbol], sizes: Mapping[str, int]) -> dict[str, int]:
    return {symbol.name: evaluate(symbol.value, sizes) for symbol in symbols if symbol.value is not None}


@dataclass(frozen=True)
class Tensor:
    """An input or an output, as the model has it. `storage` is the type that the device holds it in."""

    name: str
    dtype: str
    storage: str
    shape: list[Size]
    image: bool = False  # the elements are RGBA pixels
    # The left, top, width and height of the resized picture in the model's own input, then that one's width and height.
    placement: list[Size] = optional([])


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
    kind: str = optional("")  # such as matmul or softmax
    arithmetic: str = optional("")  # fp16, int8 or matrix, where it does not multiply in float32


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
    address: int | None = None  # in linear memory, unless the runtime chooses it
    name: str = optional("")  # of a piece of state, by which plans share it
    half: bool = optional(False)  # the state is held in float16


@dataclass(frozen=True)
class View:
    """Its place is that for the largest sizes. If a run needs only `used` bytes, a runtime may close up the pool."""

    pool: int
    offset: int
    bytes: int
    used: Size = optional(None)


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
    """An input that keeps the model's `output` from the last run, which had this `shape`. It is stored at `room`.

    Entries share state by the input's name. One that only reads it has no `output`.
    """

    input: str
    output: str
    shape: list[Size]
    room: list[int]
    grows: int | None = optional(None)  # the axis that is stored outermost, since rows are added along it
    unread: bool = optional(False)  # this entry only writes it

    @property
    def order(self) -> list[int]:
        """Its axes as they are stored."""
        return sorted(range(len(self.room)), key=lambda axis: axis != self.grows)

    @property
    def stored(self) -> list[int]:
        return [self.room[axis] for axis in self.order]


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
    first_step: int = optional(0)  # the module holds the steps of all variants
    table: int | None = optional(None)  # where it reads the address of each view
    fixed_bytes: int = optional(0)  # where the pools without an address may begin


@dataclass(frozen=True)
class Bound:
    size: Size
    max: int


def largest_sizes(symbols: Sequence[Symbol], bounds: Sequence[Bound]) -> dict[str, int]:
    """Sizes at the far end of a class: each symbol in turn, from the last, is as large as the bounds allow."""
    sizes = {symbol.name: symbol.min for symbol in symbols}
    for symbol in reversed(symbols):
        steps = range(symbol.min, symbol.max + 1, symbol.step)

        def too_large(size: int, name: str = symbol.name) -> bool:
            return any(evaluate(bound.size, {**sizes, name: size}) > bound.max for bound in bounds)

        sizes[symbol.name] = steps[max(bisect(steps, False, key=too_large) - 1, 0)] if bounds else symbol.max
    return sizes


@dataclass(frozen=True)
class Gpu:
    """A model of a GPU that plans were made for, and the class of devices that it stands for."""

    name: str
    like: str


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
    gpus: list[str] = optional([])  # that it was made for; with none, it is for all
    sizes: list[Bound] = optional([])  # that a run must keep to


@dataclass(frozen=True)
class Build:
    """A plan with the kernels that its steps count. A variant's file holds one."""

    kernels: list[Kernel]
    plan: Plan


@dataclass(frozen=True)
class Variant:
    """What a runtime needs to choose a plan before it fetches the `blob` that holds it."""

    entry: str
    target: str
    requires: Requirements
    gpus: list[str]
    sizes: list[Bound]
    blob: int | None  # none for those in `Manifest.plans`

    @property
    def reach(self) -> float:
        """What orders the classes of sizes. A bound on rows comes first among `sizes`."""
        return self.sizes[0].max if self.sizes else math.inf


@dataclass(frozen=True)
class Entry:
    """A graph's interface."""

    name: str
    symbols: list[Symbol]
    inputs: list[Tensor]
    outputs: list[Tensor]
    state: list[State]


@dataclass(frozen=True)
class Origin:
    """The repository that the model came from. A local folder has no revision, and a card may name no licence."""

    name: str
    revision: str
    license: str


@dataclass(frozen=True)
class Text:
    """The blobs of the tokenizer, and of the chat template and other settings that go with it."""

    tokenizer: int
    settings: int
    vocabulary: int  # how many tokens both it and the model know


@dataclass(frozen=True)
class Decoder:
    """What `generate` needs to know of the first entry."""

    tokens: str  # the input
    context: int
    chunk: int  # the most tokens in one run
    vocabulary: int
    stop: list[int]
    rewinds: bool  # all its state is kept token by token
    before: list[str]  # the entries that turn a source into state, of which the first takes inputs


@dataclass(frozen=True)
class Manifest:
    """The interface is the first entry's, and `plans` has one for each target, for its largest sizes."""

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
    entry: str = optional(MAIN)
    entries: list[Entry] = optional([])  # the others
    gpus: list[Gpu] = optional([])
    variants: list[Variant] = optional([])  # the other plans, in the order of preference
    decoder: Decoder | None = optional(None)
    origin: Origin | None = optional(None)
    text: Text | None = optional(None)
    quantization: int | None = optional(None)  # the blob that lists the quantised tensors

    @property
    def all_entries(self) -> list[Entry]:
        return [Entry(self.entry, self.symbols, self.inputs, self.outputs, self.state), *self.entries]

    @property
    def all_variants(self) -> list[Variant]:
        own = (Variant(self.entry, plan.target, plan.requires, plan.gpus, plan.sizes, None) for plan in self.plans)
        return [*self.variants, *own]


def widest(variants: Sequence[Variant]) -> Variant:
    """Of one entry's variants for one target: the one for the largest sizes that needs no feature."""
    return min(variants, key=lambda v: (len(v.requires.features), v.blob is not None, -v.reach))


def joined(builds: Sequence[Build]) -> tuple[list[Kernel], list[Plan]]:
    """One list of the kernels that the plans use, and the plans as they count in that."""
    kernels: list[Kernel] = []
    plans = []
    for build in builds:
        used = {old: new for new, old in enumerate(dict.fromkeys(s.kernel for s in build.plan.steps), len(kernels))}
        kernels += map(build.kernels.__getitem__, used)
        plans.append(replace(build.plan, steps=[replace(step, kernel=used[step.kernel]) for step in build.plan.steps]))
    return kernels, plans


def find_gpu(manifest: Manifest, wanted: str) -> Gpu:
    """By its name, or else by its class."""
    for gpu in sorted(manifest.gpus, key=lambda gpu: gpu.name != wanted):
        if wanted in (gpu.name, gpu.like):
            return gpu
    names = [gpu.name for gpu in manifest.gpus]
    raise UsageError(f"the bundle has no plans for the GPU {wanted!r}; {choices(str(wanted), names)}")
