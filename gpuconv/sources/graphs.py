"""Gets a repository's ONNX files: its own if it has them, or else an export."""

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from gpuconv.errors import ModelError, UnsupportedError, choices
from gpuconv.importers.companions import locate, named_files
from gpuconv.importers.decoders.names import is_past
from gpuconv.importers.onnx.reader import declared_input, read_model
from gpuconv.sources import pooling
from gpuconv.sources.cache import cached
from gpuconv.sources.names import CONFIG
from gpuconv.sources.repository import Repository, read_json
from gpuconv.sources.worker import require_packages, run_worker

MODEL, ENCODER = "model.onnx", "encode.onnx"
_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
# Configs, and what a tokenizer is built from. A trainer's logs and gpuconv's own reports may lie beside them.
_SMALL = re.compile(r"[^/]*(config|token|vocab|merges|\.index)[^/]*\.(json|txt)|[^/]+\.(jinja|model|spm|codes)")


@dataclass(frozen=True)
class Graphs:
    """An export also holds the repository's configs, with what transformers fills in."""

    repository: Repository
    model: Path
    export: Path | None = None
    beside: str = "."  # the folder of the repository's own graph, which may have the only tokenizer.json

    @property
    def encoder(self) -> Path | None:
        return self.export / ENCODER if self.export and (self.export / ENCODER).exists() else None

    def path(self, name: str) -> Path | None:
        if self.export and (self.export / name).exists():
            return self.export / name
        places = name, PurePosixPath(self.beside, name).as_posix()
        return next((self.repository.path(place) for place in places if place in self.repository.files), None)

    def config(self, name: str) -> dict[str, Any]:
        if not isinstance(found := read_json(path) if (path := self.path(name)) else {}, dict):
            raise ModelError(f"{path} holds no settings; mend it, or download it again")
        return found


def is_read(name: str) -> bool:
    """Whether a repository's file may be part of its model."""
    last = name.rpartition("/")[2]
    return bool(_WEIGHTS.fullmatch(last) or _SMALL.fullmatch(last)) or ".onnx" in last or last == "modules.json"


def find_graphs(repository: Repository, file: str | None, say: Callable[[str], None]) -> Graphs:
    if file and file not in repository.files:
        raise ModelError(f"{repository.label} has no file {file!r}; {choices(file, repository.files)}")
    if own := file or _own_graph(repository):
        model = _fetch_graph(repository, own)
        if file or not _lacks_its_cache(repository, model):
            return Graphs(repository, model, beside=str(PurePosixPath(own).parent))
    folder = _export(repository, say)
    return Graphs(repository, folder / MODEL, folder)


def declared_shapes(model: Path) -> dict[str, tuple[int | str | None, ...]]:
    return {info.name: declared_input(info).shape or () for info in read_model(model).graph.input}


def _lacks_its_cache(repository: Repository, model: Path) -> bool:
    """Whether the graph of a model that generates can make only one pass, where an export would keep a cache."""
    can_export = "generation_config.json" in repository.files and any(map(_WEIGHTS.fullmatch, repository.files))
    return can_export and model.suffix == ".onnx" and not any(map(is_past, declared_shapes(model)))


def _own_graph(repository: Repository) -> str | None:
    """The file that holds the whole model. Others beside it are halves of it, or quantised."""
    graphs = [name for name in repository.files if name.endswith((".onnx", ".tflite"))]
    usual = [name for name in (MODEL, f"onnx/{MODEL}", "model.json") if name in repository.files]
    if any(map(_WEIGHTS.fullmatch, repository.files)):
        return next(iter(usual), None)
    if usual or len(graphs) == 1:
        return [*usual, *graphs][0]
    if graphs:
        raise ModelError(
            f"{repository.label} has several models; name one, as in {repository.label}"
            f"{':' if repository.revision else '/'}FILE: {choices('', graphs)}"
        )
    if any(name.endswith((".bin", ".pt", ".pth", ".ckpt")) for name in repository.files):
        raise UnsupportedError(
            f"{repository.label} has its weights only in a pickle, which can run code. If you trust it, load it with "
            "transformers, call save_pretrained(FOLDER), and give that folder"
        )
    raise ModelError(f"{repository.label} has neither an ONNX file nor model.safetensors; give a model that has one")


def _fetch_graph(repository: Repository, file: str) -> Path:
    path = repository.path(file)
    weights = named_files(path) if path.stat().st_size else []
    beside = [(PurePosixPath(file).parent / name).as_posix() for name in weights]
    repository.fetch([name for name in beside if name in repository.files])
    if not file.endswith(".onnx") or not pooling.layers(repository):
        return path

    def make(folder: Path, _: Path) -> None:
        for name, source in [(MODEL, path), *((name, locate(name, path.parent, "the file")) for name in weights)]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / name)
        pooling.add_pooling(folder / MODEL, repository)

    identity = repository.identity([file, *beside, *pooling.layer_files(repository)])
    return cached(repository.name, [file, *identity], make) / MODEL


def _export(repository: Repository, say: Callable[[str], None]) -> Path:
    files = [name for name in repository.files if _WEIGHTS.fullmatch(name) or _SMALL.fullmatch(name)]
    pools = bool(pooling.layers(repository))

    def make(folder: Path, log: Path) -> None:
        require_packages(f"exporting {repository.label}", ["torch", "transformers", "onnxscript", "onnxruntime"])
        _refuse_remote_code(repository)
        repository.fetch(files)
        say(f"exporting {repository.label} with PyTorch; the result is kept for the next time")
        task = "embed" if pools else "transformers"
        run_worker([task, repository.folder, folder], log, f"cannot export {repository.label}")
        if pools:
            pooling.add_pooling(folder / MODEL, repository)

    return cached(repository.name, repository.identity({*files, *pooling.layer_files(repository)}), make)


def _refuse_remote_code(repository: Repository) -> None:
    """Before the weights are downloaded. The export would refuse it too."""
    if "auto_map" in (config := repository.read(CONFIG)):
        from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

        if config.get("model_type") not in CONFIG_MAPPING_NAMES:
            raise UnsupportedError(
                f"{repository.label} needs code from its repository, which gpuconv never runs. If you trust it, load "
                "it yourself and pass the module to gpuconv.convert, or export it to ONNX"
            )
