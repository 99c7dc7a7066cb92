"""A model's own TypeScript types, with which a wrong name or array type does not compile."""

import json
from collections.abc import Iterable

from gpuconv.bundle.manifest import Entry, Manifest, Tensor, spell

HEAD = "// Written by gpuconv. Use it as in `load<Signature>(url)`.\n"
_ARRAYS = {
    "bool": "Uint8Array",
    "bfloat16": "Float32Array",
    "float16": "Float32Array",
    "int64": "BigInt64Array",
    "uint64": "BigUint64Array",
}


def declarations(manifest: Manifest) -> bytes:
    lines = ['import type { DeviceBuffer, Picture, Tensor } from "./gpuconv.js";', "", "export interface Signature {"]
    entries = (line for entry in manifest.all_entries for line in _block(json.dumps(entry.name), _entry(entry)))
    lines += _indented([f"entry: {json.dumps(manifest.entry)};", *_block("entries", entries)])
    return (HEAD + "\n".join([*lines, "}", ""])).encode()


def _entry(entry: Entry) -> list[str]:
    kept = {state.input for state in entry.state}
    inputs = (line for tensor in entry.inputs for line in _input(tensor, tensor.name in kept))
    outputs = (line for tensor in entry.outputs for line in _member(tensor, f"Tensor<{_array(tensor.dtype)}>"))
    return [*_block("inputs", inputs), *_block("outputs", outputs)]


def _input(tensor: Tensor, is_state: bool) -> list[str]:
    """A 64-bit input may also be given in the 32 bits that the device holds."""
    kinds = [_array(tensor.dtype), *[_array(tensor.storage)] * tensor.dtype.endswith("64")]
    data = " | ".join(kinds if is_state else [*kinds, "DeviceBuffer"])
    return _member(tensor, "Picture | " * tensor.image + f"Tensor<{data}>", "?" * is_state)


def _member(tensor: Tensor, kind: str, mark: str = "") -> list[str]:
    shape = json.dumps(", ".join(map(spell, tensor.shape)))[1:-1].replace("*/", "*\\/")
    return [f"/** {tensor.dtype} [{shape}] */", f"{json.dumps(tensor.name)}{mark}: {kind};"]


def _array(dtype: str) -> str:
    return _ARRAYS.get(dtype) or f"{dtype.capitalize()}Array"


def _block(name: str, lines: Iterable[str]) -> list[str]:
    return [f"{name}: {{", *_indented(lines), "};"]


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]
