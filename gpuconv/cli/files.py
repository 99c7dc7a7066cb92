"""The files that a command line or a batch reads and writes. A path is an input unless it is listed as an output."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuconv.cli.job import default_folder
from gpuconv.cli.tune import gpu_file
from gpuconv.footprint import Footprint

if TYPE_CHECKING:
    from gpuconv.batch.config import Job
    from gpuconv.batch.keys import Keys

# What a file holds, by the name of its parameter. An output of one kind may feed a later command's input of that kind.
_WRITTEN = {
    "json_path": "report",
    "html": "page",
    "trace": "trace",
    "result": "arrays",
    "write_limits": "limits",
    "path": "tuning",
    "write_gpu": "gpu",
}
_READ = {
    **dict.fromkeys(["before", "after", "baseline", "shards"], "report"),
    **dict.fromkeys(["archive", "files", "expected", "fix", "param", "samples", "calibrate"], "arrays"),
    "limits": "limits",
    "tuning": "tuning",
    "gpu": "gpu",
    **dict.fromkeys(["source", "bundle_path"], "bundle"),
}
_FOLDERS = ("folder", "dump", "repro", "cache")  # the last two never replace a file that is a user's, or in use


def declare_chain(contexts: Sequence[click.Context], footprint: Footprint) -> None:
    source = next(filter(None, (c.params.get(name) for c in contexts for name in ("model", "source"))), None)
    for footprint.stage, context in enumerate(contexts):
        values, command = context.params, context.command
        labels = {p.name: p.opts[-1] if isinstance(p, click.Option) else p.human_readable_name for p in command.params}
        if command.name == "tune":
            values["write_gpu"] = gpu_file(values)
        for parameter in command.params:
            name = parameter.name or ""
            names_files = isinstance(parameter.type, click.Path) or "FILE" in (parameter.metavar or "") or name in _READ
            is_added_to = name == "tuning" and "path" in values and _is_same(values[name], values["path"])  # by tune
            if names_files and name not in (*_WRITTEN, *_FOLDERS) and not is_added_to:
                footprint.reads(partial(_files, values.get(name)), labels[name], _READ.get(name, "model"))
        for name, kind in _WRITTEN.items():
            if values.get(name) and (name, str(values[name])) != ("json_path", "-"):
                footprint.writes([values[name]], f"{command.name}'s {labels[name]}", kind)
        if values.get("dump"):
            _declare_dump(values["dump"], "--dump", footprint)
        if command.name in ("convert", "emit") and source:
            _declare_bundle(values["folder"] or default_folder(source), "the bundle", "bundle", footprint)


def declare_jobs(jobs: Sequence[Job], all_jobs: Sequence[Job], keys: Keys, footprint: Footprint) -> None:
    """The inputs of other shards' jobs count too."""
    from gpuconv.batch.config import DESTINATIONS
    from gpuconv.batch.runner import PROFILE_FILES

    inputs = {job.model: f"the model of {job.name!r}" for job in all_jobs}
    for job in all_jobs:
        for name, value in job.settings.items():
            if name in keys and name not in DESTINATIONS:  # the config has made each path absolute
                inputs |= {path: f"the {name} of {job.name!r}" for path in _paths(value) if path.is_absolute()}
    for path, who in inputs.items():
        footprint.reads(partial(_files, path), who)
    for job in jobs:
        for name in filter(job.settings.__contains__, DESTINATIONS):
            path, who, own = Path(job.settings[name]), f"the {name} of {job.name!r}", f"jobs/{job.folder}"
            if name == "out":
                _declare_bundle(path, who, (own, "bundle"), footprint)
            elif name == "dump":
                _declare_dump(path, who, footprint)
            else:
                footprint.writes([path], who, name.replace("json", "report"), (own, PROFILE_FILES[name]))


def _declare_bundle(folder: Path, who: str, content: Hashable, footprint: Footprint) -> None:
    from gpuconv.bundle.store import claimed_files

    footprint.writes(claimed_files(folder), who, "bundle", content)


def _declare_dump(folder: Path, who: str, footprint: Footprint) -> None:
    from gpuconv.dump import claimed_files

    footprint.writes(claimed_files(folder), who)


def _is_same(one: Path | None, other: Path) -> bool:
    return one is not None and os.path.realpath(one) == os.path.realpath(other)


def _paths(value: Any) -> list[Path]:
    values = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else [value]
    return [Path(each) for each in values if isinstance(each, str | Path)]


def _files(value: Any) -> Iterator[Path]:
    """A path stands for all that is read through it: a bundle's or a repository's files, a report, or weights."""
    for path in filter(os.path.exists, _paths(value)):
        from gpuconv.bundle.store import is_bundle, saved_files
        from gpuconv.importers.companions import model_files
        from gpuconv.inputs.pictures import picture_files
        from gpuconv.sources.graphs import is_read
        from gpuconv.sources.names import is_repository
        from gpuconv.sources.repository import Repository

        if is_repository(path):
            yield from (path / name for name in Repository(path).files if is_read(name))
        elif path.is_dir():
            yield from picture_files(path)
        if is_bundle(path):
            yield from saved_files(path if path.is_dir() else path.parent)
        yield from filter(os.path.isfile, [path / "report.json", *model_files(path)])
