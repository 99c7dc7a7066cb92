"""The file in which `tune` keeps its measured choices."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuconv.errors import UsageError
from gpuconv.schedule.tiling.tiles import (
    AttentionTile,
    Choice,
    ElementTile,
    GemmTile,
    KeysTile,
    ReduceTile,
    StreamedTile,
    Tile,
    VectorTile,
)
from gpuconv.target import GPU_CLASSES

FORMAT, VERSION = "gpuconv-tuning", 2
_KINDS: dict[str, Any] = {"element": ElementTile, "reduce": ReduceTile, "gemm": GemmTile, "attention": AttentionTile}
_KINDS |= {"vector": VectorTile, "keys": KeysTile, "streamed": StreamedTile}


@dataclass
class Tuning:
    """For each kernel signature, the microseconds that each choice took. A choice that gave a wrong result has None."""

    adapter: str
    trials: dict[str, dict[Choice, float | None]] = field(default_factory=dict)
    gpu: str | None = None  # the adapter's class. Version 1 had none, and its choices apply to every class

    @property
    def choices(self) -> dict[str, Choice]:
        timed = {
            key: {choice: us for choice, us in trials.items() if us is not None} for key, trials in self.trials.items()
        }
        return {key: min(trials, key=trials.__getitem__) for key, trials in timed.items() if trials}

    def encode(self) -> bytes:
        kernels = {
            key: [{"tile": _encode_tile(choice.tile), "parts": choice.parts, "us": us} for choice, us in trials.items()]
            for key, trials in sorted(self.trials.items())
        }
        header = {"format": FORMAT, "version": VERSION, "adapter": self.adapter, "gpu": self.gpu}
        return json.dumps({**header, "kernels": kernels}).encode() + b"\n"


def _encode_tile(tile: Tile) -> dict[str, Any]:
    return {"kind": next(name for name, kind in _KINDS.items() if type(tile) is kind), **dataclasses.asdict(tile)}


def read_tuning(path: Path) -> Tuning:
    problem = UsageError(f"{path} is not a whole tuning file; make one with `gpuconv tune`")
    try:
        data = json.loads(path.read_bytes())
        if data["format"] != FORMAT:
            raise problem
        if data["version"] > VERSION:
            raise UsageError(
                f"{path} has format version {data['version']}, and this gpuconv reads up to {VERSION}; upgrade gpuconv"
            )
        trials = {
            key: {
                Choice(_KINDS[t["tile"].pop("kind")](**t["tile"]), int(t["parts"])): t["us"] and float(t["us"])
                for t in entries
            }
            for key, entries in data["kernels"].items()
        }
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}; make it with `gpuconv tune`") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise problem from None
    if any(not 1 <= choice.parts <= 256 for entries in trials.values() for choice in entries):
        raise problem
    if data.get("gpu") not in (None, *GPU_CLASSES):
        raise problem
    return Tuning(str(data.get("adapter")), trials, data.get("gpu"))
