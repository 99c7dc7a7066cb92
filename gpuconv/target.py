"""Targets, and the device limits that a plan must fit."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuconv.caps import MAX_YAML_BYTES
from gpuconv.errors import UsageError, choices
from gpuconv.text import decode

TARGETS = ("webgpu", "webgl", "wasm")

KIB, MIB = 1 << 10, 1 << 20
BYTE_UNITS = {
    **{"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9},
    **{f"{prefix}i{b}": KIB**power for power, prefix in enumerate("kmg", 1) for b in ("b", "")},
}


@dataclass(frozen=True)
class Limits:
    """The defaults are what every WebGPU browser grants. The last two apply to WebGL, and the others to WebGPU."""

    max_binding_bytes: int = 128 * MIB
    max_buffer_bytes: int = 256 * MIB
    max_storage_buffers: int = 8
    max_workgroup_bytes: int = 16 * KIB
    max_workgroup_invocations: int = 256
    max_workgroups: int = 65535
    max_texture_size: int = 8192
    max_texture_units: int = 16

    def override(self, values: Mapping[str, int | str]) -> "Limits":
        keys = [field.name for field in dataclasses.fields(self)]
        for key in values:
            if key not in keys:
                raise UsageError(f"there is no limit called {key!r}; {choices(key, keys)}")
        return dataclasses.replace(self, **{key: parse_size(value, key) for key, value in values.items()})


# "mobile" is the floor of WebGPU's compatibility mode, and the texture size of nearly every phone.
PROFILES = {"web": Limits(), "mobile": Limits(max_workgroup_invocations=128, max_texture_size=4096)}


def read_limits(path: Path) -> Limits:
    """A YAML mapping of limits, laid over `web`."""
    import yaml

    try:
        with path.open("rb") as file:
            if len(data := file.read(MAX_YAML_BYTES + 1)) > MAX_YAML_BYTES:
                raise UsageError(f"{path} is larger than a file of limits may be, {MAX_YAML_BYTES:,} bytes")
        root = yaml.compose(decode(data).replace("\t", " "), yaml.SafeLoader)
    except OSError as error:
        raise UsageError(
            f"cannot read the limits in {path}: {error.strerror}; give {', '.join(PROFILES)}, adapter or a YAML file"
        ) from None
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    if not pairs or not all(isinstance(part, yaml.ScalarNode) for pair in pairs for part in pair):
        raise UsageError(f"{path} must hold one limit a line, such as `max_texture_size: 4096`")
    limits, seen = Limits(), set()
    for key, value in pairs:
        try:
            if key.value in seen:
                raise UsageError(f"{key.value} is given twice")
            seen.add(key.value)
            limits = limits.override({key.value: value.value})
        except UsageError as error:
            raise UsageError(f"{path}, line {key.start_mark.line + 1}: {error}") from None
    return limits


def format_limits(limits: Limits) -> str:
    return "".join(f"{key}: {value}\n" for key, value in dataclasses.asdict(limits).items())


def parse_size(value: int | str, what: str) -> int:
    """A positive count, or a size such as `32 MiB` or `5MB`."""
    match = re.fullmatch(r"(\d[\d_]{0,30}(?:\.\d+)?)\s*([a-z]*)", str(value).strip().lower())
    size = int(float(match[1].replace("_", "")) * BYTE_UNITS[match[2]]) if match and match[2] in BYTE_UNITS else 0
    if size <= 0:
        raise UsageError(f"{what} must be a positive number such as 4096 or 64MiB, not {value!r}")
    return size


def format_size(size: float) -> str:
    for unit, scale in ("GiB", 1 << 30), ("MiB", MIB), ("KiB", KIB):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"
