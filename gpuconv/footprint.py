"""The files that a piece of work reads and writes, so that it can refuse before it changes any."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuconv.errors import UsageError


@dataclass(frozen=True)
class _Write:
    path: Path
    who: str
    content: Hashable
    kind: str | None
    stage: int


@dataclass(frozen=True)
class _Read:
    paths: Callable[[], Iterable[Path]]
    who: str
    kinds: tuple[str, ...]
    stage: int


class Footprint:
    """Declare the reads and writes of each `stage`, and then `check`.

    A `kind` says what a file holds. A stage may read what an earlier one writes if it expects that kind, as when
    one command of a chain hands a report to the next. Any other write to a file that is read is refused.
    """

    def __init__(self) -> None:
        self.stage = 0
        self._reads: list[_Read] = []
        self._writes: list[_Write] = []

    def reads(self, paths: Callable[[], Iterable[Path]], who: str, *kinds: str) -> None:
        """The paths are asked for only if something would be replaced, since a large model takes time to search."""
        self._reads.append(_Read(paths, who, kinds, self.stage))

    def writes(self, paths: Iterable[Path], who: str, kind: str | None = None, content: Hashable = None) -> None:
        """Files that will be written or removed. Two writes may share one only if they name the same `content`."""
        content = content or object()
        self._writes += (_Write(path, who, content, kind, self.stage) for path in paths if not is_stream(path))

    def check(self) -> None:
        written: dict[Hashable, _Write] = {}
        for write in self._writes:
            _require_room(write)
            if (first := written.setdefault(_identity(write.path), write)).content != write.content:
                raise UsageError(f"{first.who} and {write.who} would both write {write.path}; give each its own path")
        folders = {folder: write for write in self._writes for folder in write.path.parents}
        for folder, write in folders.items():
            if other := written.get(_identity(folder)):
                raise UsageError(
                    f"{other.who} would write a file at {folder}, where {write.who} needs a folder; "
                    "give each its own path"
                )
        if any(os.path.exists(write.path) for write in self._writes):
            for read, path in self._read_paths():
                if (other := written.get(_identity(path))) and not (
                    other.stage < read.stage and other.kind in read.kinds
                ):
                    raise UsageError(
                        f"{other.who} would write over {other.path}, which is read as {read.who}; "
                        "write somewhere else, or read a copy"
                    )

    def uses(self, paths: Iterable[Path]) -> bool:
        used = [*(write.path for write in self._writes), *(path for _, path in self._read_paths())]
        return not {*map(_identity, paths)}.isdisjoint(map(_identity, used))

    def _read_paths(self) -> Iterator[tuple[_Read, Path]]:
        return ((read, path) for read in self._reads for path in read.paths())


def is_stream(path: Path) -> bool:
    """A pipe, a device, or a name such as /dev/stdout for a file that is open already. None can be replaced."""
    is_special = os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    return is_special or path.as_posix().startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))


def _identity(path: Path) -> Hashable:
    """The same for all names of a file: links of both kinds, and other letter case where that is ignored."""
    try:
        real = os.path.realpath(path)
    except ValueError:  # no file can have this name
        return path
    with suppress(OSError):
        if (status := os.stat(real)).st_ino:  # some network drives number no files
            return status.st_dev, status.st_ino
    return os.path.normcase(real)


def _require_room(write: _Write) -> None:
    if "\0" in str(write.path):
        raise UsageError(f"cannot write {str(write.path)!r}: no file can have that name; choose another path")
    if os.path.isdir(write.path):
        raise UsageError(f"cannot write {write.path}: it is a folder; choose another path")
    nearest = next((folder for folder in write.path.parents if os.path.exists(folder)), None)
    if nearest and not os.path.isdir(nearest):
        raise UsageError(f"cannot write to {nearest}: it is a file; choose another folder")


def head(path: Path, size: int = 1024) -> bytes | None:
    """The start of a plain file, by which to tell who wrote it. Git may have changed its line ends."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(min(size, path.stat().st_size)).replace(b"\r\n", b"\n")
    return None


def not_ours(path: Path) -> str:
    return f"{path} exists and is not gpuconv's; choose another folder, or move that file"
