"""Reads a config, and expands its models, patterns and matrices into jobs."""

import glob
import hashlib
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yaml import MappingNode, Node, ScalarNode

from gpuconv.batch.document import ConfigError, Document, Entries, is_null, items
from gpuconv.batch.gates import GATES
from gpuconv.batch.keys import Keys, find_key, read_switch, read_value
from gpuconv.batch.quantities import parse_seconds
from gpuconv.caps import MAX_JOBS
from gpuconv.sources.names import is_name, is_repository, parse_name

DEFAULT_TIMEOUT = 600.0
OWN_KEYS = {
    "gates": "The limits that a job must stay within.",
    "matrix": "Keys with a list of values each. Every combination is a job.",
    "timeout": "The time limit of a job, such as 90 s.  [default: 10 min]",
    "verify": "Whether a job checks accuracy.  [default: true]",
    "profile": "Whether a job is timed.  [default: true]",
}
MODEL_KEYS = {
    "path": "The model: hf:OWNER/NAME, or a path from this file. A pattern such as models/*.onnx gives its matches.",
    "name": "Its name in reports and baselines.  [default: the file's name]",
}
DESTINATIONS = ("out", "json", "html", "trace", "dump")  # keys that name something to write
_ONE_A_JOB = ("targets", "adapter")

Settings = dict[str, Any]


@dataclass(frozen=True)
class Model:
    name: str
    path: Path
    settings: Settings
    node: Node


@dataclass(frozen=True)
class Job:
    """One model, with one value of each key, for one target on one adapter."""

    name: str
    model: Path
    settings: Settings
    gates: Mapping[str, float]

    @property
    def folder(self) -> str:
        return folder_name(self.name)

    def runs(self, stage: str) -> bool:
        return bool(self.settings.get(stage, True))


def folder_name(name: str) -> str:
    """Safe on any file system, and distinct even where letter case is ignored."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,59}", name) and not re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", name):
        return name
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:60]
    return f"{stem or 'job'}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:6]}"


class Config:
    def __init__(self, path: Path, keys: Keys) -> None:
        self.document, self.keys = Document(path), keys
        document = self.document
        # A key that starts with x- or a dot only holds anchors.
        top = {k: v for k, v in document.entries(document.root, "a config").items() if not k.startswith(("x-", "."))}
        top.pop("$schema", None)
        shared, listed = top.pop("defaults", None), top.pop("models", None)
        alone = {} if listed else {name: top.pop(name) for name in MODEL_KEYS if name in top}
        self.defaults = overlay(
            self._settings(document.entries(shared[1], "defaults")) if shared else {},
            self._settings(top, ["defaults", "models", *(() if listed else MODEL_KEYS)]),
        )
        found = (model for node in (items(listed[1]) if listed else []) for model in self._entry(node))
        models = list(itertools.islice(found, MAX_JOBS + 1))
        if len(models) > MAX_JOBS:
            raise self._too_many(models[-1])
        self.models = models + (list(self._models(alone, document.root)) if alone else [])

    def _too_many(self, model: Model) -> ConfigError:
        return self.document.error(model.node, f"this makes more than {MAX_JOBS:,} jobs; split the config")

    def _settings(self, entries: Entries, others: Sequence[str] = ()) -> Settings:
        document = self.document
        settings: Settings = {}
        spelt: dict[str, Node] = {}
        for text, (place, node) in entries.items():
            if key := find_key(self.keys, text):
                # `limits: {...}` and `inputs: {...}` mean what `limit` and `input` do.
                twin = self.keys.get(key.name.removesuffix("s"))
                key = twin if twin and twin.form == "pairs" and isinstance(node, MappingNode) else key
                name, value = key.name, read_value(document, key, node)
            elif text in OWN_KEYS:
                name, value = text, None if is_null(node) else self._own_value(text, node)
            elif text in GATES:
                raise document.error(place, f"unknown key {text!r} here; it is a gate, so put it under 'gates'")
            else:
                raise document.unknown(place, [*self.keys, *OWN_KEYS, *others])
            if spelt.setdefault(name, place) is not place:
                raise document.repeated(place, spelt[name])
            settings[name] = value
        return settings

    def _own_value(self, name: str, node: Node) -> Any:
        document = self.document
        if name == "gates":
            return dict(self._gate(place, value) for place, value in document.entries(node, name).values())
        if name == "matrix":
            return {text: self._axis(place, value) for text, (place, value) in document.entries(node, name).items()}
        if name == "timeout":
            with document.at(node):
                return parse_seconds(document.text(node, name), name)
        return read_switch(document, name, node)

    def _gate(self, place: ScalarNode, node: Node) -> tuple[str, float | None]:
        if (name := place.value) not in GATES:
            raise self.document.unknown(place, GATES, " among the gates")
        with self.document.at(node):
            return name, None if is_null(node) and node.value else GATES[name].parse(
                self.document.text(node, name), name
            )

    def _axis(self, place: ScalarNode, node: Node) -> list[Settings]:
        if not find_key(self.keys, place.value):
            raise self.document.unknown(place, self.keys, " in the matrix")
        if not items(node):
            raise self.document.error(place, f"the matrix gives {place.value} no values; list some, or remove it")
        return [self._settings({place.value: (place, item)}) for item in items(node)]

    def _entry(self, node: Node) -> Iterator[Model]:
        if isinstance(node, ScalarNode):
            return self._models({"path": (node, node)}, node)
        return self._models(self.document.entries(node, "a model"), node)

    def _models(self, entries: Entries, node: Node) -> Iterator[Model]:
        document = self.document
        own = self._settings({k: v for k, v in entries.items() if k not in MODEL_KEYS}, list(MODEL_KEYS))
        settings = overlay(self.defaults, own)
        given = {key: document.text(entries[key][1], key).strip() for key in MODEL_KEYS if key in entries}
        if not given.get("path"):
            raise document.error(node, "this model has no path; add `path: FILE`")
        path, name = document.locate(given["path"]), given.get("name")
        if is_name(given["path"]):
            with document.at(entries["path"][1]):
                stem = parse_name(given["path"]).stem
            yield Model(name or stem, Path(given["path"]), settings, node)
            return
        if os.path.lexists(path) or not re.search(r"[*?[]", given["path"]):
            yield Model(name or _stem(path), path, settings, node)
            return
        pattern = str(path).replace(str(document.folder), glob.escape(str(document.folder)), 1)
        paths = sorted(map(Path, glob.glob(pattern, recursive=True)))
        if not paths:
            raise document.error(entries["path"][1], f"no file matches {given['path']!r}, from {document.folder}")
        stems = Counter(map(_stem, paths))
        for path in paths:
            stem = _stem(path) if stems[_stem(path)] == 1 else _relative(path, document.folder)
            yield Model(f"{name}/{stem}" if name else stem, path, settings, node)

    def jobs(self) -> list[Job]:
        if not self.models:
            raise self.document.error(self.document.root, "there are no models; list them under `models:`")
        jobs: dict[str, Job] = {}
        written: dict[str, str] = {}
        for model in self.models:
            for job in self._expand(model):
                if jobs.setdefault(job.name, job) is not job:
                    raise self.document.error(model.node, f"two jobs are called {job.name!r}; give each a `name`")
                if len(jobs) > MAX_JOBS:
                    raise self._too_many(model)
                for gate in job.gates:
                    if not job.runs(stage := GATES[gate].stage):
                        raise self.document.error(model.node, f"{gate} needs {stage}, which is off; remove one of them")
                for key in DESTINATIONS:
                    if key in job.settings and written.setdefault(job.settings[key], job.name) != job.name:
                        raise self.document.error(
                            model.node, f"two jobs write the same {key}; put {{name}} in its path"
                        )
        return list(jobs.values())

    def _expand(self, model: Model) -> Iterator[Job]:
        for cell in itertools.product(*model.settings.get("matrix", {}).values()):
            chosen = {name: value for part in cell for name, value in part.items()}
            settings = overlay(model.settings, chosen)
            several = [name for name in _ONE_A_JOB if len(settings.get(name, ())) > 1]
            for values in itertools.product(*(settings[name] for name in several)):
                narrowed = {name: [value] for name, value in zip(several, values)}
                labels = ", ".join(self._label(name, value) for name, value in (chosen | narrowed).items())
                name = f"{model.name} ({labels})" if labels else model.name
                final = {key: value for key, value in (settings | narrowed).items() if key not in ("gates", "matrix")}
                yield Job(name, model.path, with_name(final, folder_name(name)), settings.get("gates", {}))

    def _label(self, name: str, value: Any) -> str:
        """It must be the same on every machine, since baselines are found by name."""
        key = self.keys[name]
        if value is None or key.form == "switch":
            return f"{name}={'default' if value is None else str(value).lower()}"
        text = " ".join(key.values(value)).replace(f"{self.document.folder}{os.sep}", "").replace("\\", "/")
        return text if key.only_words or key.form == "pairs" else f"{name}={text}"


def overlay(under: Settings, over: Settings) -> Settings:
    """Mappings merge by name, other values are replaced, and None removes."""
    result = dict(under)
    for name, value in over.items():
        result[name] = overlay(under.get(name, {}), value) if isinstance(value, dict) else value
    return {name: value for name, value in result.items() if value is not None}


def with_name(settings: Settings, name: str) -> Settings:
    return settings | {key: settings[key].replace("{name}", name) for key in DESTINATIONS if key in settings}


def _stem(path: Path) -> str:
    return path.parent.name if path.name == "model.json" else path.name if is_repository(path) else path.stem


def _relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # on another drive
        return path.as_posix()
