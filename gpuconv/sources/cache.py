"""Keeps exported models, under a hash of all that decides their bytes."""

import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from gpuconv.bundle.disk import locked
from gpuconv.errors import UsageError

_KEPT_SECONDS = 30 * 24 * 3600
_OURS = re.compile(r".+-[0-9a-f]{24}(\.log|\.lock|\.\w+\.partial)?")


def exports_folder() -> Path:
    usual = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("GPUCONV_CACHE") or Path(usual, "gpuconv")).absolute() / "exports"


def cached(name: str, identity: Sequence[str], make: Callable[[Path, Path], None]) -> Path:
    """The folder that `make(folder, log)` fills, or filled before. It appears whole or not at all."""
    key = hashlib.sha256(json.dumps([_exporter(), *identity]).encode()).hexdigest()[:24]
    place = exports_folder() / f"{re.sub(r'[^A-Za-z0-9.]+', '-', name)[-60:].strip('.-') or 'model'}-{key}"
    if place.is_dir():
        with suppress(OSError):
            place.touch()
        return place
    turn = place.with_name(f"{place.name}.lock")  # the jobs of a batch may all want the same export
    try:
        turn.mkdir(parents=True, exist_ok=True)
        with locked(turn), tempfile.TemporaryDirectory(".partial", f"{place.name}.", place.parent) as scratch:
            if not place.is_dir():
                _drop_unused(place.parent)
                (partial := Path(scratch, "export")).mkdir()
                make(partial, place.with_name(f"{place.name}.log"))
                partial.rename(place)
    except OSError as error:
        if not place.is_dir():  # or else another process has made it
            raise UsageError(
                f"cannot keep exports in {place.parent}: {error.strerror}; set GPUCONV_CACHE to another folder"
            ) from None
    finally:
        with suppress(OSError):
            turn.rmdir()
    return place


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _drop_unused(folder: Path) -> None:
    for path in folder.iterdir():
        with suppress(OSError):
            if _OURS.fullmatch(path.name) and time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


@cache
def _exporter() -> str:
    """The code that writes into the cache. PyTorch's version is left out, so that a hit needs no PyTorch."""
    here = Path(__file__).parent
    files = [*sorted(here.glob("pytorch/*.py")), here / "pooling.py"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
