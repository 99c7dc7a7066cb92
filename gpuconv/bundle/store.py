"""Reads and writes a bundle's folder."""

import hashlib
import os
import re
import sys
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuconv.bundle import codec
from gpuconv.bundle.manifest import Blob, Kernel, Manifest, Plan
from gpuconv.errors import BundleError, choices

MANIFEST = "manifest.json"
_JS_RUNTIME = Path(__file__).parent.parent / "runtime" / "js"
_BLOB_NAME = re.compile(r"[a-z]+-[0-9a-f]{16}\.[a-z]+")

Bytes = bytes | bytearray


class Bundle:
    """A converted model, in memory. `convert` and `load` make one."""

    def __init__(self, manifest: Manifest, blobs: Sequence[Bytes]) -> None:
        self.manifest, self.blobs = manifest, list(blobs)

    def plan(self, target: str | None = None) -> Plan:
        for plan in self.manifest.plans:
            if target in (None, plan.target):
                return plan
        raise BundleError(
            f"the bundle has no target {target!r}; {choices('', (p.target for p in self.manifest.plans))}"
        )

    def source(self, kernel: Kernel) -> str:
        return self.blobs[kernel.blob][kernel.offset : kernel.offset + kernel.bytes].decode()

    def files(self) -> dict[str, Bytes]:
        """All that the bundle's folder holds, with the manifest last."""
        scripts = {path.name: path.read_bytes() for path in sorted(_JS_RUNTIME.glob("gpuconv*"))}
        blobs = {blob.file: data for blob, data in zip(self.manifest.blobs, self.blobs)}
        return {**blobs, **scripts, MANIFEST: codec.encode(self.manifest)}

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the bundle. The folder holds the old one, whole, until the new one is.

        Files are named by their hash, so new ones never overwrite old ones, and replacing the manifest
        switches over at once. Only files that the old manifest listed are then removed.
        """
        folder = Path(folder)
        created = not folder.exists()
        written: list[Path] = []
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with _locked(folder):
                previous = _files_of(folder)
                try:
                    for name, data in self.files().items():
                        written += [] if (folder / name).exists() else [folder / name]
                        write_whole(folder / name, data)
                except BaseException:
                    if _files_of(folder) == previous:  # else the switch has happened
                        for path in written:
                            path.unlink(missing_ok=True)
                    raise
                for name in previous - {blob.file for blob in self.manifest.blobs}:
                    (folder / name).unlink(missing_ok=True)
        except OSError as error:
            if created:
                with suppress(OSError):
                    folder.rmdir()
            reason = "it is a file" if folder.is_file() else error.strerror
            raise BundleError(f"cannot write the bundle to {folder}: {reason}; choose another folder") from None


def describe_blob(stem: str, extension: str, data: Bytes) -> Blob:
    digest = hashlib.sha256(data).hexdigest()
    return Blob(f"{stem}-{digest[:16]}.{extension}", len(data), digest)


def is_bundle(path: Path) -> bool:
    return path.name == MANIFEST or (path / MANIFEST).is_file()


def load(folder: str | os.PathLike[str]) -> Bundle:
    """Read a bundle from its folder, checking every file against its hash."""
    folder = Path(folder)
    folder = folder.parent if folder.name == MANIFEST else folder
    if not (folder / MANIFEST).is_file():
        raise BundleError(
            f"{folder} is not a bundle: it has no {MANIFEST}; make one with `gpuconv convert MODEL -o DIR`"
        )
    manifest = codec.decode(_read(folder / MANIFEST), str(folder / MANIFEST))
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # reading and hashing both leave Python's lock free
        return Bundle(manifest, list(pool.map(lambda blob: _read_blob(folder, blob), manifest.blobs)))


def _read_blob(folder: Path, blob: Blob) -> bytes:
    data = _read(folder / blob.file) if _BLOB_NAME.fullmatch(blob.file) else b""
    if hashlib.sha256(data).hexdigest() != blob.sha256:
        raise BundleError(f"{folder / blob.file} is damaged; copy the bundle or convert the model again")
    return data


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BundleError(f"cannot read {path}: {error.strerror}; copy the bundle or convert the model again") from None


def write_whole(path: Path, data: Bytes) -> None:
    """Leave either the old file or the new one, never a part."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _files_of(folder: Path) -> set[str]:
    """The files of the bundle that is there now. Someone else's manifest is not ours to replace."""
    if not (folder / MANIFEST).exists():
        return set()
    text = (folder / MANIFEST).read_text(errors="replace")
    if not re.search(r'"format":\s*"gpuconv"', text) and not text.startswith('{"blobs":'):
        raise BundleError(
            f"{folder / MANIFEST} exists and is not gpuconv's; choose another folder, or remove that file"
        )
    return set(re.findall(rf'"file":\s*"({_BLOB_NAME.pattern})"', text))


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Make conversions into one folder take turns, so that neither removes files that the other needs."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
