"""Models of GPUs: the figures from which the scheduler chooses tiles."""

import dataclasses
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuconv.errors import UsageError, choices
from gpuconv.target import DOTS, FEATURES, HALF, MATRIX, SUBGROUPS, read_settings


@dataclass(frozen=True)
class Gpu:
    """`like` is the class of the devices on which a runtime picks it."""

    name: str
    like: str
    units: int  # compute units
    gb_per_s: float
    tflops: float  # in float32
    dispatch_us: float  # of the GPU's time, for one that waits for the last
    registers: int  # of 32 bits, that a thread may use before too few threads run side by side
    shared_bytes: int  # of workgroup memory for each thread, likewise
    features: tuple[str, ...] = ()  # the optional ones that are worth a variant
    fitted: bool = False  # products are timed by the model that was fitted to an H100

    @property
    def has_few_registers(self) -> bool:
        return self.registers <= 64

    @property
    def busy_threads(self) -> int:
        """About what it takes to fill the device."""
        return max(1 << (512 * self.units).bit_length() - 1, 1 << 13)


# About an Adreno 740, an Apple M1 and an H100.
GPUS = {
    "mobile": Gpu("mobile", "mobile", 6, 67, 2, 10, 48, 32, (HALF, SUBGROUPS, DOTS)),
    "integrated": Gpu("integrated", "integrated", 8, 68, 2.6, 6, 76, 64, (HALF, SUBGROUPS, DOTS)),
    "discrete": Gpu("discrete", "discrete", 132, 3000, 59.3, 2.4, 255, 1024, (SUBGROUPS, DOTS, MATRIX), fitted=True),
}
_RANGES = {
    "units": (1, 1024),
    "gb_per_s": (0.01, 1e5),
    "tflops": (1e-5, 1e4),
    "dispatch_us": (0.01, 1e5),
    "registers": (32, 255),
    "shared_bytes": (16, 1024),
}


def find_gpu(wanted: str | os.PathLike[str] | Gpu) -> Gpu:
    """A class's name, or a YAML file."""
    if isinstance(wanted, Gpu):
        return wanted
    if isinstance(wanted, str) and wanted.strip().lower() in GPUS:
        return GPUS[wanted.strip().lower()]
    if isinstance(wanted, str | os.PathLike) and (Path(wanted).suffix or Path(wanted).is_file()):
        return read_gpu(Path(wanted))
    raise UsageError(f"gpu cannot be {wanted!r}; {choices(str(wanted), [*GPUS, 'FILE.yaml'])}")


def read_gpu(path: Path) -> Gpu:
    """Figures, laid over the class that `like` names."""
    given = read_settings(path, "GPU's figures", "units: 8", ", ".join(GPUS), _parse)
    base = GPUS[given.get("like", "integrated")]
    return dataclasses.replace(base, **{"name": path.stem, **given}, fitted=base.fitted and not given.keys() & _RANGES)


def _parse(key: str, text: str) -> object:
    if key == "name":
        return text
    if key in ("like", "features"):
        words, known = re.findall(r"[^\s,]+", text.lower()), GPUS if key == "like" else FEATURES
        if not set(words) <= set(known) or (key == "like" and len(words) != 1):
            raise UsageError(f"{key} cannot be {text!r}; {choices(text, known)}")
        return words[0] if key == "like" else tuple(words)
    if key not in _RANGES:
        raise UsageError(f"a GPU has no figure called {key!r}; {choices(key, ['name', 'like', *_RANGES, 'features'])}")
    least, most = _RANGES[key]
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not least <= value <= most or (isinstance(least, int) and not value.is_integer()):
        kind = "a whole number" if isinstance(least, int) else "a number"
        raise UsageError(f"{key} must be {kind} from {least:g} to {most:g}, not {text!r}")
    return type(least)(value)


def clamped(gpu: Gpu) -> Gpu:
    """With each figure in the range that a file may give it."""
    figures: Any = {key: min(max(getattr(gpu, key), least), most) for key, (least, most) in _RANGES.items()}
    return dataclasses.replace(gpu, **figures)


def format_gpu(gpu: Gpu) -> str:
    """As `read_gpu` reads it."""
    figures = "".join(f"{key}: {getattr(gpu, key):g}\n" for key in _RANGES)
    return f"like: {gpu.like}\n{figures}features: [{', '.join(gpu.features)}]\n"
