"""Reads and writes a bundle's folder."""

import dataclasses
import hashlib
import os
import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from gpuconv.bundle import codec
from gpuconv.bundle.declarations import HEAD, declarations
from gpuconv.bundle.disk import PARTIAL, Bytes, locked, replace, write_partial, write_whole
from gpuconv.bundle.manifest import Blob, Build, Entry, Kernel, Manifest, Plan, Variant, find_gpu, joined, widest
from gpuconv.bundle.quantization import Quantization
from gpuconv.bundle.validate import InvalidError, check_files, check_manifest, check_variant
from gpuconv.errors import BundleError, UsageError, choices
from gpuconv.footprint import head, not_ours

MANIFEST = "manifest.json"
_JS_RUNTIME = Path(__file__).parent.parent / "runtime" / "js"
_TYPES = "gpuconv-model.d.ts"
_FOR_TEXT = {
    f"gpuconv-{name}" for name in ("tokenizer.js", "text.js", "text.d.ts", "chat.js", "chat.d.ts", "licenses.txt")
}
_RETIRED = {"gpuconv-files.js", "gpuconv-tensors.js"}  # scripts of earlier releases
_BLOB_NAME = re.compile(r"[a-z]+-[0-9a-f]{16}\.[a-z]+")
_JOURNAL = ".gpuconv-saving"  # lists the files that a save may leave unused, until it has tidied up
_ATTRIBUTES = ".gitattributes"
_ATTRIBUTES_TEXT = f"""# gpuconv checks a bundle's files against their hashes, so git must not change their line ends.
/{MANIFEST} -text
/gpuconv*.js -text
/gpuconv*.ts -text
/*-{"[0-9a-f]" * 16}.* -text
""".encode()


class Bundle:
    """A converted model, in memory. `convert` and `load` make one."""

    def __init__(self, manifest: Manifest, blobs: Sequence[Bytes]) -> None:
        self.manifest, self.blobs = manifest, list(blobs)

    def view(self, variant: Variant) -> "Bundle":
        """The bundle as if it had only this plan, and only its entry."""
        manifest = self.manifest
        if variant.blob is None:
            build = Build(manifest.kernels, self.plan(variant.target))
        else:
            build = codec.decode_build(self.blobs[variant.blob])
        interface = vars(self.entry(variant.entry)).copy()
        parts = {"entry": interface.pop("name"), "kernels": build.kernels, "plans": [build.plan], **interface}
        return Bundle(dataclasses.replace(manifest, **parts, entries=[], variants=[], decoder=None), self.blobs)

    def narrowed(
        self, entry: str | None = None, gpu: str | None = None, features: Collection[str] | None = None
    ) -> "Bundle":
        """With one entry's plans, and only those for this GPU and within these features."""
        manifest, name = self.manifest, self.entry(entry).name
        gpus = [find_gpu(manifest, gpu)] if gpu and manifest.gpus else manifest.gpus
        variants = [
            variant
            for variant in manifest.all_variants
            if variant.entry == name
            and (not variant.gpus or any(each.name in variant.gpus for each in gpus))
            and (features is None or set(features).issuperset(variant.requires.features))
        ]
        mains = [widest([each for each in variants if each.target == plan.target]) for plan in manifest.plans]
        views = [self.view(variant).manifest for variant in mains]
        kernels, plans = joined([Build(view.kernels, view.plans[0]) for view in views])
        others = [variant for variant in variants if variant not in mains]
        return Bundle(
            dataclasses.replace(views[0], kernels=kernels, plans=plans, variants=others, gpus=gpus), self.blobs
        )

    def entry(self, name: str | None = None) -> Entry:
        entries = self.manifest.all_entries
        for entry in entries:
            if name in (None, entry.name):
                return entry
        raise UsageError(f"the bundle has no entry {name!r}; {choices(str(name), [entry.name for entry in entries])}")

    def plan(self, target: str | None = None) -> Plan:
        for plan in self.manifest.plans:
            if target in (None, plan.target):
                return plan
        raise BundleError(
            f"the bundle has no target {target!r}; {choices('', (p.target for p in self.manifest.plans))}"
        )

    def quantization(self) -> Quantization:
        number = self.manifest.quantization
        return Quantization([]) if number is None else codec.decode_quantization(self.blobs[number])

    def source(self, kernel: Kernel) -> str:
        return self.blobs[kernel.blob][kernel.offset : kernel.offset + kernel.bytes].decode()

    def files(self) -> dict[str, Bytes]:
        """All that a server must offer, with the manifest last."""
        unused = () if self.manifest.text else _FOR_TEXT
        scripts = {path.name: path.read_bytes() for path in _scripts() if path.name not in unused}
        blobs = {blob.file: data for blob, data in zip(self.manifest.blobs, self.blobs)}
        return {**blobs, **scripts, _TYPES: declarations(self.manifest), MANIFEST: codec.encode(self.manifest)}

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the bundle. The folder holds the old one, whole, until the new one is.

        Files are named by their hash, so new ones never overwrite old ones, and replacing the manifest
        switches over at once. Only files that the old manifest listed, or a killed save left, are removed,
        and a file that gpuconv did not write is never replaced.
        """
        folder = Path(folder)
        created = not os.path.exists(folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with locked(folder):
                claimed_files(folder)
                _tidy(folder)
                try:
                    _switch(folder, self.files())
                    with suppress(OSError):  # the bundle is whole without it
                        if not os.path.lexists(folder / _ATTRIBUTES):
                            write_whole(folder / _ATTRIBUTES, _ATTRIBUTES_TEXT)
                finally:
                    _tidy(folder)
        except OSError as error:
            if created:
                with suppress(OSError):
                    folder.rmdir()
            reason = "it is a file" if os.path.isfile(folder) else error.strerror
            raise BundleError(f"cannot write the bundle to {folder}: {reason}; choose another folder") from None


def _script_names() -> list[str]:
    return [*(path.name for path in _scripts()), _TYPES, *sorted(_RETIRED)]


def _scripts() -> list[Path]:
    return sorted(_JS_RUNTIME.glob("gpuconv*"))


def saved_files(folder: Path) -> list[Path]:
    """The files there that belong to a bundle, with the manifest last."""
    if (blobs := _blobs_of(folder)) is None:
        return []
    attributes = [_ATTRIBUTES] if head(folder / _ATTRIBUTES) == _ATTRIBUTES_TEXT else []
    names = [*sorted(blobs), *_script_names(), *attributes, MANIFEST]
    return [folder / name for name in names if os.path.isfile(folder / name)]


def claimed_files(folder: Path) -> list[Path]:
    """The files that a save would replace or remove. It refuses a folder where one of them is not gpuconv's."""
    if not (saved := saved_files(folder)):
        left = _journal(folder)
        for path in [folder / MANIFEST, *_scripts()]:
            there = folder / path.name
            is_a_copy = path != there and head(there, 1 << 20) == head(path, 1 << 20)
            if os.path.lexists(there) and not is_a_copy and (path.name == MANIFEST or path.name not in left):
                raise BundleError(not_ours(there))
    if os.path.lexists(folder / _TYPES) and not (head(folder / _TYPES) or b"").startswith(HEAD.rstrip().encode()):
        raise BundleError(not_ours(folder / _TYPES))
    return list(
        dict.fromkeys([folder / MANIFEST, folder / _TYPES, *(folder / path.name for path in _scripts()), *saved])
    )


def remove(folder: Path, *, is_ours: bool = False) -> None:
    """Remove a bundle's files, and its folder if that empties it. With `is_ours`, their names alone decide."""
    names = {MANIFEST, *_script_names()}
    named = [path for path in folder.iterdir() if is_ours and (path.name in names or _BLOB_NAME.fullmatch(path.name))]
    if paths := saved_files(folder) + named:
        for path in paths:
            path.unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()


def _journal(folder: Path) -> set[str]:
    return set((head(folder / _JOURNAL, 1 << 24) or b"").decode("ascii", "replace").split())


def _switch(folder: Path, files: Mapping[str, Bytes]) -> None:
    """Write everything before renaming anything, so that a full disk cannot mix two versions of the scripts."""
    doubtful = {path.name for path in saved_files(folder)} | {
        name for name in files if not os.path.lexists(folder / name)
    }
    write_whole(folder / _JOURNAL, "\n".join(sorted(doubtful)).encode())
    for name, partial in {name: write_partial(folder / name, data) for name, data in files.items()}.items():
        replace(partial, folder / name)


def _tidy(folder: Path) -> None:
    """Remove what a save wrote or replaced and the bundle does not use, however that save ended."""
    used, scripts = {path.name for path in saved_files(folder)}, _script_names()
    used -= _RETIRED if (head(folder / "gpuconv.js") == head(_JS_RUNTIME / "gpuconv.js")) else set()
    used -= set() if any(name.startswith("tokenizer-") for name in used) else _FOR_TEXT
    listed = _journal(folder)

    def is_ours(name: str) -> bool:
        return name in scripts or bool(_BLOB_NAME.fullmatch(name))

    for name in os.listdir(folder):
        if match := PARTIAL.fullmatch(name):
            is_left = is_ours(match[1]) or match[1] in (MANIFEST, _JOURNAL, _ATTRIBUTES)
        else:
            is_left = is_ours(name) and name in listed and name not in used
        if is_left:
            with suppress(PermissionError):  # on Windows, while it is being served; the bundle is whole without this
                (folder / name).unlink(missing_ok=True)
    (folder / _JOURNAL).unlink(missing_ok=True)


def describe_blob(stem: str, extension: str, data: Bytes) -> Blob:
    digest = hashlib.sha256(data).hexdigest()
    return Blob(f"{stem}-{digest[:16]}.{extension}", len(data), digest)


def is_bundle(path: Path) -> bool:
    return path.name == MANIFEST or os.path.isfile(path / MANIFEST)


def load(folder: str | os.PathLike[str]) -> Bundle:
    """Read a bundle from its folder, checking every file against its hash, and the manifest against itself."""
    folder = Path(folder)
    folder = folder.parent if folder.name == MANIFEST else folder
    if not os.path.isfile(folder / MANIFEST):
        raise BundleError(
            f"{folder} is not a bundle: it has no {MANIFEST}; make one with `gpuconv convert MODEL -o DIR`"
        )
    with locked(folder, shared=True), ThreadPoolExecutor(os.cpu_count()) as pool:  # hashing frees Python's lock
        manifest = codec.decode(_read(folder / MANIFEST), str(folder / MANIFEST))
        try:
            check_manifest(manifest)
            blobs = list(pool.map(lambda blob: _read_blob(folder, blob), manifest.blobs))
            check_contents(bundle := Bundle(manifest, blobs))
        except InvalidError as error:
            raise BundleError(f"{folder / MANIFEST} is damaged: {error} is wrong; convert the model again") from None
    return bundle


def check_contents(bundle: Bundle) -> None:
    """All that can be told only with the files, which hold the variants."""
    check_files(bundle.manifest, bundle.blobs)
    for variant in bundle.manifest.variants:
        view = bundle.view(variant)
        check_variant(variant, view.manifest, bundle.manifest)
        check_files(view.manifest, view.blobs)


def _read_blob(folder: Path, blob: Blob) -> bytes:
    path = folder / blob.file
    damaged = BundleError(f"{path} is damaged; copy the bundle or convert the model again")
    if not _BLOB_NAME.fullmatch(blob.file):
        raise damaged
    if os.path.exists(path) and not (path.is_file() and path.stat().st_size <= 2 * blob.bytes):  # a pipe never ends
        raise damaged
    if len(data := _read(path)) > blob.bytes:  # git's autocrlf does this to whatever looks like text
        data = data.replace(b"\r\n", b"\n")
    if len(data) != blob.bytes or hashlib.sha256(data).hexdigest() != blob.sha256:
        raise damaged
    return data


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BundleError(f"cannot read {path}: {error.strerror}; copy the bundle or convert the model again") from None


def _blobs_of(folder: Path) -> set[str] | None:
    """Those that the folder's manifest lists, even if it is cut short. None if gpuconv wrote no manifest there."""
    text = (head(folder / MANIFEST, 1 << 30) or b"").decode(errors="replace")
    if not re.search(r'"format":\s*"gpuconv"', text) and not re.match(r'\{"blobs":\[\{"bytes":\d+,"file":', text):
        return None
    return set(re.findall(rf'"file":\s*"({_BLOB_NAME.pattern})"', text))
