"""The folder where a mismatch leaves its files. Users' own files have the same names, so ours are known by hash."""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from gpuconv.bundle.disk import write_file
from gpuconv.footprint import head

NAMES = ("model.onnx", "inputs.npz", "expected.npz", "keep-fp32.txt")
_RECORD, _FORMAT = ".gpuconv-evidence", "gpuconv-evidence"
_USUAL_PLACE = re.compile(r"(\.repro|/jobs/[^/]+/repro)(/(webgpu|webgl|wasm))?(/again)?$")


def leave(files: Mapping[str, bytes], folder: Path, is_in_use: Callable[[Iterable[Path]], bool]) -> Path:
    """Write the files into `folder`, or into a folder within it if that would replace an input or a user's file."""
    for name in itertools.chain(["", "again"], (f"again-{number}" for number in itertools.count(2))):
        place = folder / name
        ours = evidence_in(place)
        is_taken = any(os.path.lexists(place / name) and place / name not in ours for name in [*files, _RECORD])
        if not is_taken and not is_in_use(place / name for name in NAMES):
            break
    hashes = {
        *map(_hash, set(ours) - {place / _RECORD}),
        *(hashlib.sha256(data).hexdigest() for data in files.values()),
    }
    record = json.dumps({"format": _FORMAT, "version": 1, "sha256": sorted(hashes)}).encode()
    for name, data in {_RECORD: record, **files}.items():  # the record first, so that an interruption disowns nothing
        write_file(place / name, data)
    return place


def evidence_in(folder: Path) -> list[Path]:
    """The files there that `verify` wrote, and that are still as it left them."""
    present = [folder / name for name in NAMES if os.path.isfile(folder / name) and not os.path.islink(folder / name)]
    if (record := head(folder / _RECORD, 1 << 16)) and _FORMAT.encode() in record:
        return [*(path for path in present if _hash(path).encode() in record), folder / _RECORD]
    # Release 0.1.0 kept no record. It wrote both archives, with or without a model, or else the list of nodes.
    if not _USUAL_PLACE.search(folder.absolute().as_posix()):
        return []
    has_archives = all(head(folder / name, 2) == b"PK" for name in NAMES if name.endswith(".npz"))
    return [path for path in present if has_archives or path.suffix == ".txt"]


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
