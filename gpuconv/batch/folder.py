"""Which files in a batch's folder gpuconv wrote, and so may replace or remove. Each is known by how it starts."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from gpuconv.bundle import store
from gpuconv.errors import UsageError
from gpuconv.footprint import Footprint, head, not_ours
from gpuconv.profile.verify.evidence import evidence_in

_JSON = rb'\{\s*"format":\s*"gpuconv-'
_PAGE = rb"""<!doctype html>\n<html lang="en"><head>.*"default-src 'none'; style-src 'unsafe-inline'"><title>"""
_REPORTS = {
    "report.json": _JSON + b'batch"',
    "index.html": _PAGE + b"gpuconv batch<",
    "junit.xml": rb'<\?xml .*\n<testsuites name="gpuconv"',
    "summary.md": rb"## gpuconv: \d",
}
_RESULTS = {
    "verify.json": _JSON + b"verif",
    "profile.json": _JSON + b"profile",
    "profile.html": _PAGE + b"bundle<",
    "trace.json": rb'\{"traceEvents": \[\{"ph": "M", "name": "process_name", "pid": 1, "args": \{"name": "\w+ on ',
}
_LOGS = ("convert.log", "verify.log", "profile.log")
_UNFINISHED_LOG = rb"\Z|(error|note): |wrote |using the cpu adapter|Usage: gpuconv|Traceback "


class Folder:
    """Files of any other name are left alone."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def claim_reports(self, footprint: Footprint) -> None:
        paths = [self.path / name for name in _REPORTS]
        _require_ours(paths, [path for path in paths if _starts(path, _REPORTS[path.name])])
        footprint.writes(paths, "--out", "report")

    def claim_job(self, job: str, footprint: Footprint, copies: Sequence[Path] = ()) -> None:
        """`job` is a folder within this one, as a record has it. `copies` are where a merge will put files."""
        folder, ours = self.path / job, self.job_files(job)
        paths = [folder / name for name in (*_LOGS, *_RESULTS)]
        paths += (path for path in copies if path.is_relative_to(folder / "repro"))
        _require_ours(paths, ours)
        bundle = store.claimed_files(folder / "bundle")
        for path in dict.fromkeys([*paths, *bundle, *ours]):
            kind, content = ("bundle", "bundle") if path in bundle else ("report", path.name)
            footprint.writes([path], "--out", kind, (job, content))

    def job_files(self, job: str) -> list[Path]:
        folder = self.path / job
        bundle = store.saved_files(folder / "bundle")
        results = [folder / name for name, start in _RESULTS.items() if _starts(folder / name, start)]
        # A log may hold anything, so it is ours if the job is. Only a conversion that stopped leaves nothing else.
        is_a_job = bundle or job in self._reported or _starts(folder / _LOGS[0], _UNFINISHED_LOG)
        logs = [folder / name for name in _LOGS if is_a_job and os.path.isfile(folder / name)]
        evidence = [path for inner, _, _ in os.walk(folder / "repro") for path in evidence_in(Path(inner))]
        return [*evidence, *results, *logs, *bundle]

    def clear_job(self, job: str) -> None:
        folder = self.path / job
        for path in self.job_files(job):
            path.unlink()
            for parent in path.parents[: len(path.parents) - len(folder.parents) - 1]:
                with suppress(OSError):  # it holds more
                    parent.rmdir()
        folder.mkdir(parents=True, exist_ok=True)

    @cached_property
    def _reported(self) -> set[str]:
        with suppress(OSError, ValueError, LookupError, TypeError):
            if _starts(path := self.path / "report.json", _REPORTS["report.json"]):
                return {job["folder"] for job in json.loads(path.read_bytes())["jobs"]}
        return set()


def _starts(path: Path, pattern: bytes) -> bool:
    start = head(path)
    return start is not None and bool(re.match(pattern, start))


def _require_ours(paths: list[Path], ours: list[Path]) -> None:
    for path in paths:
        if os.path.lexists(path) and path not in ours:
            raise UsageError(not_ours(path))
