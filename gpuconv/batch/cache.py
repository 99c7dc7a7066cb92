"""Keeps bundles under a hash of all that decides their bytes: the model's files, the options, and gpuconv itself."""

import hashlib
import json
import mmap
import re
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import gpuconv
from gpuconv.bundle import load
from gpuconv.errors import BundleError, ModelError, UsageError
from gpuconv.importers.companions import locate

_KEPT_SECONDS = 14 * 24 * 3600
_ENTRY = re.compile("[0-9a-f]{32}")
# Where an ONNX tensor names its external file: the key "location", then a length, then the path.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            if not folder.exists():
                folder.mkdir(parents=True, exist_ok=True)
                (folder / ".gitignore").write_text("*\n")
            entries = [entry for entry in folder.iterdir() if _ENTRY.fullmatch(entry.name)]
        except OSError as error:
            raise UsageError(f"cannot use {folder} as a cache: {error.strerror}; choose another with --cache") from None
        for entry in entries:
            with suppress(OSError):
                if time.time() - entry.stat().st_mtime > _KEPT_SECONDS and (entry / "manifest.json").exists():
                    shutil.rmtree(entry)

    def place(self, model: Path, arguments: Sequence[str]) -> Path | None:
        """Where this conversion belongs. Nowhere, if the model is not a plain file: reading a pipe may never end."""
        model = model / "model.json" if model.is_dir() else model
        if not model.is_file():
            return None
        try:
            parts = [_compiler(), *map(_digest, [model, *_companions(model)]), *map(_portable, arguments)]
        except (OSError, ValueError, ModelError):
            return None  # the conversion will say what is wrong
        return self.folder / hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

    @staticmethod
    def holds(place: Path) -> bool:
        """Whether a whole bundle is there. One that is found is kept for longer."""
        try:
            load(place)
        except BundleError:
            if (place / "manifest.json").exists():  # damaged, and so not one that convert would replace
                shutil.rmtree(place, ignore_errors=True)
            return False
        with suppress(OSError):
            place.touch()
        return True


def _digest(path: Path) -> str:
    if not path.is_file():
        raise FileNotFoundError(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _compiler() -> str:
    """A checkout changes without its version changing."""
    root = Path(gpuconv.__file__).parent
    files = sorted(path for path in root.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return hashlib.sha256("".join(map(_digest, files)).encode()).hexdigest()


def _portable(argument: str) -> str:
    """An option that names a file counts by that file's content."""
    for equals in re.finditer("=", argument):
        path = Path(argument[equals.end() :])
        if path.is_absolute() and path.is_file():
            return argument[: equals.end()] + _digest(path)
    return argument


def _companions(model: Path) -> list[Path]:
    """The files of weights that a model names. It is not parsed here, where a crash would end the whole batch."""
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[:256].removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
            lists = re.findall(rb'"paths"\s*:\s*(\[(?:\s*"(?:[^"\\]|\\.)*"\s*,?)*\])', data)
            names = [name for paths in lists for name in json.loads(paths)]
        else:
            spans = [(match.end(), match[1]) for match in _LOCATION.finditer(data)]
            sizes = [(start, sum((byte & 127) << 7 * n for n, byte in enumerate(size))) for start, size in spans]
            names = [data[start : start + size].decode() for start, size in sizes]
    return [locate(name, model.parent, "the file") for name in dict.fromkeys(names)]
