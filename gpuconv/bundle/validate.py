"""Checks that a manifest agrees with itself and its files. Anyone can recompute its hash, and a driver may end the
process on an index or a range that is wrong."""

import dataclasses
import json
import math
import operator
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from gpuconv.bundle.manifest import (
    Bound,
    Manifest,
    Piece,
    Plan,
    Size,
    Statement,
    Step,
    Tensor,
    Variant,
    evaluate,
    largest_sizes,
)
from gpuconv.caps import MAX_ELEMENTS, MAX_RANK
from gpuconv.target import FEATURES, TARGETS, Limits

T = TypeVar("T")

_STORAGE = {
    "float32": ("float16", "bfloat16", "float32", "float64"),
    "int32": ("int8", "int16", "int32", "int64", "uint8", "uint16"),
    "uint32": ("uint32", "uint64", "bool"),
}
_ROLES = ("weights", "scratch", "inputs", "outputs", "state", "sizes", "control")
_ALIGNMENTS = {"webgpu": 256, "webgl": 16, "wasm": 16}
_GRID_AXES = {"webgpu": (2, 3), "webgl": (1, 2), "wasm": (1,)}
_STATEMENT_BLOCKS = {"run": 0, "read": 0, "set": 0, "check": 0, "if": 2, "loop": 1}
_PAGE = 1 << 16
_DEEPEST_SIZE = 300  # as deep as `evaluate` and `spell` can go
_MOST_THREADS = 1024


class InvalidError(ValueError):
    """The message names the part that is wrong."""


def check_manifest(manifest: Manifest) -> None:
    """All that can be told without the files."""
    _require(_distinct(blob.file for blob in manifest.blobs), "the list of files")
    _require(_distinct(symbol.name for symbol in manifest.symbols), "the list of symbols")
    _require(manifest.plans and _distinct(plan.target for plan in manifest.plans), "the list of plans")
    for symbol in manifest.symbols:
        _require(0 <= symbol.min <= symbol.max <= MAX_ELEMENTS and symbol.step > 0, "the range of a symbol")
    for kernel in manifest.kernels:
        _require(_within(kernel.offset, kernel.bytes, _at(manifest.blobs, kernel.blob).bytes), "a kernel's range")
        _require({"read", "write", "uniform"}.issuperset(kernel.bindings), "a kernel's bindings")
    _check_interface(manifest, _Sizes(manifest))
    for plan in manifest.plans:
        _PlanCheck(manifest, plan, _Sizes(manifest, plan.sizes)).run()
    if text := manifest.text:
        _require(_at(manifest.blobs, text.tokenizer) != _at(manifest.blobs, text.settings), "the tokenizer")
        _require(0 < text.vocabulary <= MAX_ELEMENTS, "the vocabulary")
    names = [entry.name for entry in manifest.all_entries]
    _require(_distinct(names), "the list of entries")
    if decoder := manifest.decoder:
        _require({"sample.penalize", "sample.filter", "sample.draw", *decoder.before}.issubset(names), "the decoder")
        _require(0 < decoder.chunk <= decoder.context and decoder.vocabulary > 0, "the decoder")
    _at(manifest.blobs, manifest.quantization or 0)
    for variant in manifest.variants:
        _at(manifest.blobs, -1 if variant.blob is None else variant.blob)
        _require(variant.entry in names and any(plan.target == variant.target for plan in manifest.plans), "a variant")


def check_variant(variant: Variant, own: Manifest, whole: Manifest) -> None:
    """`own` is the manifest as the variant sees it. What it shares with the main plan must agree."""
    check_manifest(own)
    [plan], [main] = own.plans, [plan for plan in whole.plans if plan.target == variant.target]
    listed = variant.target, variant.requires, variant.gpus, variant.sizes
    _require(listed == (plan.target, plan.requires, plan.gpus, plan.sizes), "a variant")

    def common(each: Plan) -> object:
        module = each.module and dataclasses.replace(each.module, first_step=0, table=0)
        return each.texture_width, module

    state = {pool.name: pool for pool in main.pools if pool.name}
    _require(common(plan) == common(main) and all(state.get(p.name, p) == p for p in plan.pools), "what variants share")


def check_files(manifest: Manifest, blobs: Sequence[bytes | bytearray]) -> None:
    """The files that are read as text."""
    try:
        for kernel in manifest.kernels:
            _require(
                "\0" not in blobs[kernel.blob][kernel.offset : kernel.offset + kernel.bytes].decode(), "a kernel's text"
            )
        for plan in manifest.plans:
            _check_notes(json.loads(blobs[plan.notes]), plan)
    except InvalidError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise InvalidError("a file of kernels or notes") from None


def _check_notes(notes: dict[str, Any], plan: Plan) -> None:
    _require(all(type(count) is int for count in notes["rewrites"].values()), "a note on rewrites")
    _require(type(notes["splits"]) is list and all(type(text) is str for text in notes["splits"]), "a note on splits")
    for tensor in notes["tensors"][:]:
        texts = [*(tensor[key] for key in ("name", "role", "dtype", "layout")), tensor["piece"] or ""]
        first, last = tensor["lifetime"] or (0, 0)
        _require(
            all(type(text) is str for text in texts)
            and all(type(number) is int for number in (first, last, tensor["bytes"], tensor["view"]))
            and type(tensor["shape"]) is list
            and -1 <= first <= last < max(len(plan.steps), 1)
            and 0 <= tensor["bytes"] <= _at(plan.views, tensor["view"]).bytes,
            "a note on a tensor",
        )


class _Sizes:
    """Tries sizes at both ends of the symbols' ranges. A bound over the whole range would refuse sound plans."""

    def __init__(self, manifest: Manifest, bounds: Sequence[Bound] = ()) -> None:
        self.ends = [{s.name: s.min for s in manifest.symbols}, {s.name: s.max for s in manifest.symbols}]
        self.check(bound.size for bound in bounds)
        self.ends[1] = largest_sizes(manifest.symbols, bounds)

    def check(self, sizes: Iterable[Size], depth: int = 0) -> None:
        for size in sizes:
            if isinstance(size, list):
                _require(len(size) > 2 and size[0] in ("+", "*", "//", "%", "min", "max"), "the operator of a size")
                _require(depth < _DEEPEST_SIZE, "the depth of a size")
                self.check(size[1:], depth + 1)
            else:
                _require(
                    abs(size) < 2**96 if type(size) is int else type(size) is str and size in self.ends[0], "a size"
                )

    def values(self, sizes: Sequence[Size]) -> list[list[int]]:
        """At an end that the guards rule out, a formula may be negative. A plain number may not."""
        self.check(sizes)
        _require(all(size >= 0 for size in sizes if isinstance(size, int)), "a size")
        return [[max(evaluate(size, end), 0) for size in sizes] for end in self.ends]


def _check_interface(manifest: Manifest, sizes: _Sizes) -> None:
    for side in manifest.inputs, manifest.outputs:
        _require(_distinct(tensor.name for tensor in side), "the name of an input or an output")
        for tensor in side:
            _require(tensor.dtype in _STORAGE.get(tensor.storage, ()), f"the type of {tensor.name!r}")
            counts = (math.prod(filter(None, shape)) for shape in sizes.values(tensor.shape))
            _require(len(tensor.shape) <= MAX_RANK and max(counts) <= MAX_ELEMENTS, f"the shape of {tensor.name!r}")
    dims = [dim for tensor in manifest.inputs for dim in tensor.shape if not isinstance(dim, int)]
    outer = {symbol.name for symbol in manifest.symbols if not symbol.inner}
    derived = {symbol.name: symbol.value for symbol in manifest.symbols if symbol.value is not None}
    _require(all(isinstance(dim, str) for dim in dims) and {*dims, *derived} == outer, "the shape of an input")
    sizes.check(derived.values())
    for tensor in manifest.inputs:
        _require(len(tensor.placement) in (0, 6), "the placement of a picture")
        sizes.check(tensor.placement)
    inputs = {tensor.name: tensor for tensor in manifest.inputs}
    for state in manifest.state:
        _require(state.input in inputs, "a state's input")
        for shape in inputs[state.input].shape, state.shape:
            largest = sizes.values(shape)[1]
            _require(len(largest) == len(state.room) and all(map(operator.le, largest, state.room)), "a state's room")
        _require(state.grows is None or 0 <= state.grows < len(state.room), "a state's axis")


@dataclasses.dataclass
class _PlanCheck:
    manifest: Manifest
    plan: Plan
    sizes: _Sizes

    def run(self) -> None:
        plan, io = self.plan, self.plan.io
        _require(plan.target in TARGETS, "a plan's target")
        _require(all(0 <= size < 2**63 for size in dataclasses.astuple(plan.memory)), "a plan's memory")
        for key, need in plan.requires.limits.items():
            _require(key in vars(Limits()) and type(need) is int and 0 <= need < 2**63, "a plan's limits")
        _at(self.manifest.blobs, plan.notes)
        self.sizes.check(guard.zero for guard in plan.guards)
        self._memory()
        _require(set(plan.requires.features) <= set(FEATURES), "a plan's features")
        rooms = {state.input: state.stored for state in self.manifest.state}
        _require((len(io.inputs), len(io.outputs)) == (len(self.manifest.inputs), len(self.manifest.outputs)), "io")
        for tensor, pieces in zip(self.manifest.inputs, io.inputs):
            stored = dataclasses.replace(tensor, shape=rooms.get(tensor.name, tensor.shape))
            self._pieces(stored, pieces, "state" if tensor.name in rooms else "inputs")
        for tensor, pieces in zip(self.manifest.outputs, io.outputs):
            self._pieces(tensor, pieces, "outputs")
        if io.status is not None:
            self._holds(io.status, 1, "outputs", "control")
        if io.sizes is not None:
            self._holds(io.sizes, len(self.manifest.symbols), "sizes", "control")
        for step in plan.steps:
            self._step(step)
        self._statements(plan.control or [])

    @cached_property
    def _reachable(self) -> list[dict[str, int]]:
        """The ends of the symbols' ranges at which every step is sure to run."""
        ends = self.sizes.ends if self.plan.control is None else []
        return [end for end in ends if not any(evaluate(guard.zero, end) for guard in self.plan.guards)]

    def _need(self, key: str) -> int:
        """What the plan says that it needs, which a session compares with its adapter."""
        return self.plan.requires.limits.get(key, 0)

    def _memory(self) -> None:
        plan, module, width = self.plan, self.plan.module, self.plan.texture_width or 0
        if plan.target == "wasm":
            _require(module and 0 < module.pages <= _PAGE and 0 < module.max_threads <= _MOST_THREADS, "the module")
        if module:
            _at(self.manifest.blobs, module.relaxed), _at(self.manifest.blobs, module.plain)
        for pool in plan.pools:
            _require(
                pool.role in _ROLES and pool.bytes > 0 and pool.bytes % 4 == 0 and pool.channels in (1, 4), "a pool"
            )
            held = None if pool.blob is None else _at(self.manifest.blobs, pool.blob).bytes << pool.widen
            _require(held == (pool.bytes if pool.role == "weights" else None), "the weights of a pool")
            if plan.target == "webgpu":
                fits = pool.role != "control" and pool.bytes <= self._need("max_buffer_bytes")
            elif plan.target == "webgl":
                side = self._need("max_texture_size")
                fits = pool.role != "control" and width <= side and pool.bytes <= 4 * pool.channels * width * side
            else:
                movable = module and module.table is not None and pool.role not in ("weights", "control")
                start = pool.address if pool.address is not None else 0 if movable else -1
                fits = bool(module and _within(start, pool.bytes, module.pages * _PAGE))
            _require(fits, "the size of a pool")
        if plan.target == "wasm":  # the module's counters come first, and it would wait for ever on overwritten ones
            end = 0
            for pool in sorted((p for p in plan.pools if p.address is not None), key=lambda pool: pool.address or 0):
                start = pool.address or 0
                _require(start >= end and start % 16 == 0 and (pool.role == "control") == (start == 0), "an address")
                end = start + pool.bytes
            if module and module.table is not None:
                own = next((pool.bytes for pool in plan.pools if pool.role == "control"), 0)
                _require(module.table % 4 == 0 and _within(module.table, 4 * len(plan.views), own), "the table")
                _require(end <= module.fixed_bytes <= module.pages * _PAGE and module.first_step >= 0, "the module")
        for view in plan.views:
            _require(
                view.bytes and _within(view.offset, view.bytes, _at(plan.pools, view.pool).bytes), "a view's range"
            )
            _require(view.offset % _ALIGNMENTS[plan.target] == 0 and view.bytes % 4 == 0, "a view's alignment")
            if view.used is not None:
                fixed = plan.pools[view.pool].role in ("weights", "sizes", "control")
                _require(not fixed and max(self.sizes.values([view.used]))[0] <= view.bytes, "what a view uses")

    def _role(self, view: int) -> str:
        return self.plan.pools[_at(self.plan.views, view).pool].role

    def _holds(self, view: int, words: int, *roles: str) -> None:
        _require(self._role(view) in roles, "a view that the host uses")
        place = self.plan.views[view]
        _require(4 * words >> self.plan.pools[place.pool].half <= place.bytes, "a view that the host uses")

    def _pieces(self, tensor: Tensor, pieces: Sequence[Piece], role: str) -> None:
        wholes, counts = self.sizes.values(tensor.shape), [0, 0]
        for piece in pieces:
            _require(len(piece.start) == len(piece.shape) == len(tensor.shape), f"a piece of {tensor.name!r}")
            for end, (box, whole) in enumerate(zip(self.sizes.values(piece.shape), wholes)):
                self._holds(piece.view, math.prod(box), role)
                _require(0 in box or all(map(_within, piece.start, box, whole)), f"a piece of {tensor.name!r}")
                counts[end] += math.prod(box)
        _require(counts == list(map(math.prod, wholes)), f"the pieces of {tensor.name!r}")

    def _step(self, step: Step) -> None:
        target, bindings = self.plan.target, _at(self.manifest.kernels, step.kernel).bindings
        _require(step.op == "run" and len(step.views) == len(bindings) and "write" in bindings, "a step's views")
        for view, use in zip(step.views, bindings):
            role = self._role(view)
            _require((role == "sizes") == (use == "uniform"), "a step's views")
        self.sizes.check([step.flops, step.bytes])
        longest = max(max(grid, default=0) for grid in self.sizes.values(step.grid))
        _require(len(step.grid) in _GRID_AXES[target] and longest < 2**32, "a step's grid")
        for end in self._reachable:
            _require(all(evaluate(side, end) >= 0 for side in step.grid), "a step's grid")
        if target == "webgl":
            _require(
                bindings[-1] == "write" and self._role(step.views[-1]) in ("scratch", "outputs", "state"), "a draw"
            )
            _require(4 * longest <= self.plan.views[step.views[-1]].bytes, "a step's grid")

    def _statements(self, block: Sequence[Statement]) -> None:
        inner = {symbol.name for symbol in self.manifest.symbols if symbol.inner}
        pending = list(block)
        while pending:
            statement = pending.pop()
            op, steps, what = statement.op, statement.steps, f"a statement {statement.op!r}"
            _require(len(statement.blocks) == _STATEMENT_BLOCKS.get(op) and inner.issuperset(statement.symbols), what)
            _require(len(statement.sizes) == {"run": 0, "read": 0, "set": len(statement.symbols)}.get(op, 1), what)
            self.sizes.check(statement.sizes)
            if op == "run":
                _require(len(steps) == 2 and 0 <= steps[0] <= steps[1] <= len(self.plan.steps), what)
            elif op == "read":
                self._holds(-1 if statement.view is None else statement.view, 1, "outputs")
            pending += [part for inside in statement.blocks for part in inside]


def _require(condition: object, what: str) -> None:
    if not condition:
        raise InvalidError(what)


def _at(items: Sequence[T], index: int) -> T:
    _require(0 <= index < len(items), f"the index {index}")
    return items[index]


def _within(start: int, length: int, total: int) -> bool:
    return start >= 0 and length >= 0 and start + length <= total


def _distinct(names: Iterable[str]) -> bool:
    return len(listed := list(names)) == len(set(listed))
