"""The manifest as JSON. It carries a hash of itself, so that a damaged one is never handed to a device."""

import dataclasses
import hashlib
import json
import types
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

from gpuconv.bundle.manifest import FORMAT, VERSION, Manifest
from gpuconv.errors import BundleError


def encode(manifest: Manifest) -> bytes:
    data = dataclasses.asdict(manifest)
    return _canonical({**data, "sha256": hashlib.sha256(_canonical(data)).hexdigest()}) + b"\n"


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
        return _build(Manifest, data)
    except (TypeError, KeyError, RecursionError):
        raise damaged from None


def _canonical(data: Any) -> bytes:
    """What JavaScript's JSON.stringify gives too, so that the JS runtime can check the hash."""
    return json.dumps(data, separators=(",", ":"), sort_keys=True, ensure_ascii=False).encode(errors="backslashreplace")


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
