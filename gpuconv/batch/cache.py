"""Keeps bundles under a hash of all that decides their bytes: the model's files, the options, and gpuconv itself."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import gpuconv
from gpuconv.bundle.store import load, remove, saved_files
from gpuconv.errors import BundleError, ModelError, UsageError
from gpuconv.importers.companions import locate, named_files
from gpuconv.inputs.pictures import picture_files

_KEPT_SECONDS = 14 * 24 * 3600
_ENTRY = re.compile("[0-9a-f]{32}")


class Cache:
    def __init__(self, folder: Path, is_in_use: Callable[[Iterable[Path]], bool] = lambda _: False) -> None:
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
                if time.time() - entry.stat().st_mtime > _KEPT_SECONDS and not is_in_use(saved_files(entry)):
                    remove(entry)

    def place(self, model: Path, arguments: Sequence[str]) -> Path | None:
        """Where this conversion belongs. Nowhere, if the model is not a plain file: reading a pipe may never end."""
        model = model / "model.json" if model.is_dir() else model
        if not model.is_file():
            return None
        try:
            weights = [locate(name, model.parent, "the file") for name in named_files(model)]
            parts = [_compiler(), *map(_digest, [model, *weights]), *map(_portable, arguments)]
        except (OSError, ValueError, ModelError):
            return None  # the conversion will say what is wrong
        return self.folder / hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

    @staticmethod
    def holds(place: Path) -> bool:
        """Whether a whole bundle is there. One that is found is kept for longer."""
        try:
            load(place)
        except BundleError:
            with suppress(OSError):  # its name shows that it is ours, even if its manifest no longer does
                if (place / "manifest.json").exists():  # without one, another job may be saving it
                    remove(place, is_ours=True)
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
    """An option that names a file, or a folder of pictures, counts by the content."""
    for equals in re.finditer("=", argument):
        path = Path(argument[equals.end() :])
        if path.is_absolute() and path.is_file():
            return argument[: equals.end()] + _digest(path)
        if path.is_absolute() and path.is_dir() and (pictures := picture_files(path)):
            return argument[: equals.end()] + "".join(map(_digest, pictures))
    return argument
