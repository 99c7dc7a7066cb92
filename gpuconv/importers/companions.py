"""Which other files a model may name, and how large files are read without a copy."""

import gc
import json
import mmap
import os
import re
import sys
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from weakref import WeakValueDictionary

import numpy as np

from gpuconv.errors import ModelError
from gpuconv.importers.lookalikes import placeholder

_WORTH_MAPPING = 1 << 20
_MOST_MAPS = 128  # each holds a file descriptor, of which macOS grants 256
# Where an ONNX tensor names its external file: the key "location", then a length, then the path.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")

_maps: WeakValueDictionary[tuple[object, ...], mmap.mmap] = WeakValueDictionary()


def locate(name: str, folder: Path, what: str) -> Path:
    """The file that a model in `folder` calls `name`. `what` begins a sentence about it."""
    spelled = PureWindowsPath(name)  # Windows' rules see both kinds of slash, and drives
    path = folder.joinpath(*spelled.parts)
    if spelled.anchor or ".." in spelled.parts or "://" in name or "\0" in name or not _belongs_to(path, folder):
        raise ModelError(f"{what} {name!r} lies outside the model's folder; move it there")
    if any(part.startswith(".") for part in spelled.parts):  # such as .env or .ssh, beside a model at home
        raise ModelError(f"{what} {name!r} is hidden, so it may not be the model's own; export it under another name")
    if not os.path.isfile(path):
        raise ModelError(f"{what} {name!r} is missing; put it in {folder}")
    if os.path.getsize(path) < _WORTH_MAPPING and (reason := placeholder(read_bytes(path, 0, 256).tobytes())):
        raise ModelError(f"{what} {name!r} {reason}")
    return path


def named_files(model: Path) -> list[str]:
    """The files of weights that a model names. It is searched and not parsed, which is quick and cannot crash."""
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[:256].removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
            lists = re.findall(rb'"paths"\s*:\s*(\[(?:\s*"(?:[^"\\]|\\.)*"\s*,?)*\])', data)
            names = [name for paths in lists for name in json.loads(paths)]
        else:
            spans = [(match.end(), match[1]) for match in _LOCATION.finditer(data)]
            sizes = [(start, sum((byte & 127) << 7 * n for n, byte in enumerate(size))) for start, size in spans]
            names = [data[start : start + size].decode(errors="replace") for start, size in sizes]
    return list(dict.fromkeys(names))


def model_files(model: Path) -> list[Path]:
    """A model and the files that it names, whether or not they may be read."""
    files = [model := model / "model.json" if os.path.isdir(model) else model]
    with suppress(OSError, ValueError):
        if model.is_file():  # reading a pipe would use it up
            files += (model.parent.joinpath(*PureWindowsPath(name).parts) for name in named_files(model))
    return files


def _belongs_to(path: Path, folder: Path) -> bool:
    """A link may leave the folder only from a Hugging Face snapshot to its repository's or its cache's blobs."""
    try:
        real, home = Path(os.path.realpath(path)), Path(os.path.realpath(folder))
    except ValueError:  # no file can have this name
        return False
    repositories = [parent.parent for parent in home.parents if parent.name == "snapshots"]
    caches = [repository.parent for repository in repositories if re.fullmatch("[a-z]+s--.+", repository.name)]
    stores = [owner / "blobs" for owner in [*repositories, *caches]]
    return any(real.is_relative_to(root) for root in [home, *stores])


def read_bytes(path: Path, offset: int = 0, count: int | None = None) -> np.ndarray:
    """A range of a file, which is shorter if the file ends first. All ranges of a large file share one mapping."""
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            start = min(offset, status.st_size)
            stop = status.st_size if count is None else min(start + count, status.st_size)
            key = os.path.realpath(path), status.st_ino, status.st_size, status.st_mtime_ns
            mapped = _maps.get(key)
            if mapped is None and status.st_size >= _WORTH_MAPPING and len(_maps) < _MOST_MAPS:
                mapped = _maps[key] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if mapped is not None:
                return np.frombuffer(mapped, np.uint8, stop - start, start)
            file.seek(start)
            return np.frombuffer(file.read(stop - start), np.uint8)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None


def release_files() -> None:
    """Windows cannot replace a file that is mapped, and a dropped graph holds its weights until it is collected."""
    while sys.platform == "win32" and _maps and gc.collect():
        pass
