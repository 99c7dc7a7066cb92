"""Reads the weight shards that a model's manifest lists."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.bounds import check_shape
from gpuconv.importers.companions import locate, read_bytes
from gpuconv.ir.dtypes import FLOAT32, INT32

_PLAIN = ("float32", "int32", "bool")
_STORED = (*_PLAIN, "complex64", "float16", "uint8", "uint16")


class Weights(dict[str, np.ndarray | str]):
    """The arrays by name. One of a type that cannot be used is only the name of that type."""

    def array(self, name: str) -> np.ndarray:
        if name not in self:
            raise ModelError(f"the weight {name!r} is not in the weightsManifest; export the model again")
        if isinstance(found := self[name], str):
            raise UnsupportedError(f"tensors of type {found} are not supported")
        return found


def read_weights(manifest: Sequence[Mapping[str, Any]], folder: Path) -> Weights:
    weights, seen = Weights(), set[Path]()
    for group in manifest:
        shards = [(name, _read_shard(name, folder, seen)) for name in group["paths"]]
        data = shards[0][1] if len(shards) == 1 else b"".join(content for _, content in shards)
        spans, offset = [], 0
        for entry in group["weights"]:
            spans.append((entry, offset, offset := _end(entry, data, offset)))
        if offset != len(data):
            raise ModelError(_mismatch(shards, offset))
        weights.update((entry["name"], _decode(entry, memoryview(data)[start:end])) for entry, start, end in spans)
    return weights


def _read_shard(name: str, folder: Path, seen: set[Path]) -> memoryview:
    """A shard counts once, so that a model's weights are never larger than its files."""
    path = locate(name, folder, "the weight shard")
    if path in seen:
        raise ModelError(f"the weightsManifest lists the shard {name!r} twice; export the model again")
    seen.add(path)
    return read_bytes(path).data


def _mismatch(shards: Sequence[tuple[str, memoryview]], needed: int) -> str:
    """The manifest gives no sizes, but all shards except the last are written alike, which shows the odd one."""
    sizes = [len(content) for _, content in shards]
    gap = needed - sum(sizes)
    if not shards:
        return "the weightsManifest lists weights but no shards; export the model again"
    suspects = [name for (name, _), size in zip(shards[:-1], sizes) if size < max(sizes)] if gap > 0 else []
    if not suspects:  # one full shard before the last shows nothing about its own size, unless that is round
        odd = len(shards) == 2 and sizes[0] % 1024 and not (sizes[0] + gap) % 1024
        suspects = [shards[0 if odd else -1][0]]
    problem = f"{gap:,} bytes short" if gap > 0 else f"{-gap:,} bytes too long"
    return f"the weight shard {' or '.join(map(repr, suspects))} is {problem}; export or download it again"


def _stored_type(entry: Mapping[str, Any]) -> np.dtype[Any]:
    name = (entry.get("quantization") or entry)["dtype"]
    if name not in _STORED:
        raise UnsupportedError(f"the weight {entry['name']!r} is stored as {name}, which is not supported")
    return np.dtype(name)


def _end(entry: Mapping[str, Any], data: bytes | memoryview, offset: int) -> int:
    check_shape(f"the weight {entry['name']!r}", entry["shape"])
    count = math.prod(entry["shape"])
    if entry["dtype"] != "string":
        return offset + count * _stored_type(entry).itemsize
    while count and offset <= len(data):  # each string follows its length
        count -= 1
        offset += 4 + int.from_bytes(data[offset : offset + 4], "little")
    return offset


def _decode(entry: Mapping[str, Any], data: memoryview) -> np.ndarray | str:
    if entry["dtype"] not in _PLAIN:
        return entry["dtype"]
    stored = np.frombuffer(data, _stored_type(entry)).reshape(entry["shape"])
    if stored.dtype.kind == "u":
        real = stored * float(entry["quantization"]["scale"]) + entry["quantization"]["min"]
        return np.asarray(np.floor(real + 0.5), INT32) if entry["dtype"] == "int32" else np.asarray(real, FLOAT32)
    return stored.astype(entry["dtype"], copy=False)
