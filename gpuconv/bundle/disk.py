"""Writes files whole, and locks folders, on every system."""

import errno
import hashlib
import os
import re
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpuconv.errors import UsageError
from gpuconv.footprint import is_stream

PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")
_TRIES, _PAUSE_SECONDS = 20, 0.05

Bytes = bytes | bytearray


def write_file(path: Path, data: Bytes) -> None:
    """Write where a path leads, making its folder."""
    try:
        if is_stream(path):
            with path.open("ab") as stream:
                stream.write(data)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}; choose another path") from None


def write_whole(path: Path, data: Bytes) -> None:
    """Leave either the old file or the new one, never a part."""
    partial = write_partial(path, data)
    try:
        replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_partial(path: Path, data: Bytes) -> Path:
    partial = path.with_name(f".{path.name[:48]}.{uuid.uuid4().hex[:8]}.partial")  # a name has at most 255 bytes
    try:
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    return partial


def replace(partial: Path, path: Path) -> None:
    """Windows refuses while another program, such as a virus scanner or a web server, has either file open."""
    for _ in range(_TRIES if sys.platform == "win32" else 0):
        try:
            partial.replace(path)
            return
        except PermissionError:
            time.sleep(_PAUSE_SECONDS)
    partial.replace(path)


@contextmanager
def locked(folder: Path, *, shared: bool = False) -> Iterator[None]:
    """Make those who use one folder take turns, so that no save removes files that another process needs."""
    with ExitStack() as stack:
        with suppress(OSError):  # some network file systems have no locks
            if sys.platform == "win32":  # a folder cannot be opened there, so a file elsewhere stands for it
                import msvcrt

                key = hashlib.sha256(os.fsencode(os.path.normcase(folder.resolve()))).hexdigest()[:32]
                file = stack.enter_context(Path(tempfile.gettempdir(), f"gpuconv-{key}.lock").open("ab"))
                while True:
                    try:
                        msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
                        break
                    except OSError as error:
                        if error.errno != errno.EDEADLOCK:  # which only means that ten seconds have passed
                            raise
                stack.callback(msvcrt.locking, file.fileno(), msvcrt.LK_UNLCK, 1)
            else:
                import fcntl

                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
