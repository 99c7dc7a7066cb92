"""Targets, and the device limits that a plan must fit."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuconv.caps import MAX_YAML_BYTES
from gpuconv.errors import UsageError, choices
from gpuconv.text import decode

KIB, MIB = 1 << 10, 1 << 20
BYTE_UNITS = {
    **{"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9},
    **{f"{prefix}i{b}": KIB**power for power, prefix in enumerate("kmg", 1) for b in ("b", "")},
}


@dataclass(frozen=True)
class Traits:
    """What a target can do. Layout and scheduling go by these, and never by its name."""

    weights_order: str  # of a product's right operand: rows, depth or panels
    workgroups: bool = False  # threads cooperate, so there are tiles, and templates for rows and attention
    texels: bool = False  # tensors are textures, of which a kernel writes each texel exactly once
    one_memory: bool = False  # a few cores run loops over one linear memory, which no limit on bindings applies to
    encodings: tuple[str, ...] = ()  # that kernels read and write, besides words


TRAITS = {
    "webgpu": Traits("rows", workgroups=True, encodings=("float16", "uint8")),
    "webgl": Traits("depth", texels=True),
    "wasm": Traits("panels", one_memory=True),
}
TARGETS = tuple(TRAITS)
GPU_CLASSES = ("integrated", "mobile", "discrete")  # the first is taken when a device does not say
# Optional in WebGPU, by the names that browsers give them.
HALF, SUBGROUPS = "shader-f16", "subgroups"
DOTS, MATRIX = "packed_4x8_integer_dot_product", "chromium-experimental-subgroup-matrix"
FEATURES = (HALF, SUBGROUPS, DOTS, MATRIX)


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

    def parse(key: str, text: str) -> int:
        return getattr(Limits().override({key: text}), key)

    return Limits(**read_settings(path, "limits", "max_texture_size: 4096", f"{', '.join(PROFILES)}, adapter", parse))


def read_settings(path: Path, what: str, example: str, names: str, parse: Callable[[str, str], Any]) -> dict[str, Any]:
    """A small file of one setting a line. `names` could have been given in its place, and a list comes as `a, b`."""
    import yaml

    try:
        with path.open("rb") as file:
            if len(data := file.read(MAX_YAML_BYTES + 1)) > MAX_YAML_BYTES:
                raise UsageError(f"{path} is larger than a file of {what} may be, {MAX_YAML_BYTES:,} bytes")
        root = yaml.compose(decode(data).replace("\t", " "), yaml.SafeLoader)
    except OSError as error:
        raise UsageError(f"cannot read the {what} in {path}: {error.strerror}; give {names} or a YAML file") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
    lines = [
        (key, value.value if isinstance(value, yaml.SequenceNode) else [value])
        for key, value in (root.value if isinstance(root, yaml.MappingNode) else [])
    ]
    if not lines or not all(isinstance(part, yaml.ScalarNode) for key, items in lines for part in (key, *items)):
        raise UsageError(f"{path} must hold one setting a line, such as `{example}`")
    settings: dict[str, Any] = {}
    for key, items in lines:
        try:
            if key.value in settings:
                raise UsageError(f"{key.value} is given twice")
            settings[key.value] = parse(key.value, ", ".join(item.value for item in items))
        except UsageError as error:
            raise UsageError(f"{path}, line {key.start_mark.line + 1}: {error}") from None
    return settings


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
