"""The manifest as JSON. It carries a hash of itself, so that a damaged one is never handed to a device."""

import dataclasses
import hashlib
import json
import types
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

from gpuconv.bundle.manifest import FORMAT, VERSION, Build, Manifest
from gpuconv.bundle.quantization import Quantization
from gpuconv.errors import BundleError


def encode(manifest: Manifest) -> bytes:
    data = _given_fields(manifest)
    return _canonical({**data, "sha256": hashlib.sha256(_canonical(data)).hexdigest()}) + b"\n"


def encode_build(build: Build | Quantization) -> bytes:
    return _canonical(build)


def decode_build(text: bytes | bytearray) -> Build:
    return _decode_part(Build, text, "the file of a variant")


def decode_quantization(text: bytes | bytearray) -> Quantization:
    return _decode_part(Quantization, text, "the list of quantised tensors")


def _decode_part(kind: type, text: bytes | bytearray, name: str) -> Any:
    try:
        return _build(kind, json.loads(text))
    except (ValueError, TypeError, KeyError, RecursionError):
        raise BundleError(f"{name} is damaged; convert the model again") from None


def _given_fields(value: Any) -> dict[str, Any]:
    omitted = _optional(type(value))  # type: ignore[arg-type]
    return {name: item for name, item in vars(value).items() if name not in omitted or item != omitted[name]}


@cache
def _optional(kind: type) -> dict[str, Any]:
    fields: Any = dataclasses.fields(kind)
    return {field.name: field.default_factory() for field in fields if field.metadata.get("optional")}


def decode(text: bytes, name: str) -> Manifest:
    damaged = BundleError(f"{name} is damaged; convert the model again")
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        raise damaged from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise BundleError(f"{name} is not the manifest of a gpuconv bundle")
    if isinstance(version := data.get("version"), int) and version > VERSION:
        raise BundleError(
            f"{name} has format version {version}, and this gpuconv reads up to {VERSION}; upgrade gpuconv"
        )
    try:
        if data.pop("sha256", None) != hashlib.sha256(_canonical(data)).hexdigest():
            raise damaged
        return _migrated(_build(Manifest, data))
    except (TypeError, KeyError, RecursionError):
        raise damaged from None


def _migrated(manifest: Manifest) -> Manifest:
    """Version 1 gave a kernel's kind only as the start of its name."""
    kernels = [dataclasses.replace(k, kind=k.kind or k.name.rpartition("_")[0]) for k in manifest.kernels]
    return dataclasses.replace(manifest, kernels=kernels, version=VERSION) if manifest.version == 1 else manifest


def _canonical(data: Any) -> bytes:
    """What JavaScript's JSON.stringify gives too, so that the JS runtime can check the hash."""
    text = json.dumps(data, separators=(",", ":"), sort_keys=True, ensure_ascii=False, default=_given_fields)
    return text.encode(errors="backslashreplace")


_fields = cache(get_type_hints)


def _build(kind: Any, data: Any) -> Any:
    if kind is Any:
        return data
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin is types.UnionType:
        return None if data is None else _build(arguments[0], data)
    if type(data) is not (dict if dataclasses.is_dataclass(kind) else origin):
        raise TypeError
    if origin is list:
        return [_build(arguments[0], item) for item in data]
    if dataclasses.is_dataclass(kind):
        return origin(**{name: _build(_fields(origin)[name], value) for name, value in data.items()})
    return data
