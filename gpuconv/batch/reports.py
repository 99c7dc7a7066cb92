"""A batch's report as JSON, JUnit XML, Markdown and HTML, and the merging of shards."""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from gpuconv import __version__
from gpuconv.batch.config import folder_name
from gpuconv.batch.folder import Folder
from gpuconv.batch.gates import is_failure
from gpuconv.batch.summary import FIGURES, adapters, figures, headline, remarks
from gpuconv.errors import UsageError
from gpuconv.footprint import Footprint
from gpuconv.profile.compare import read_report, whole
from gpuconv.profile.markup import Markup, grid, page, printable, tag

Record = Mapping[str, Any]

REPORT_VERSION = 1
_LINKS = {"profile": "profile.html", "trace": "trace.json", "verify": "verify.log", "convert": "convert.log"}


def make_report(records: Sequence[Record], names: Sequence[str], shard: tuple[int, int] | None) -> dict[str, Any]:
    """`names` are those of all the config's jobs, so that a merge can tell when some are missing."""
    return {
        "format": "gpuconv-batch",
        "version": REPORT_VERSION,
        "generator": f"gpuconv {__version__}",
        "passed": all(record["status"] == "passed" for record in records),
        "shard": shard and {"index": shard[0], "count": shard[1]},
        "all_jobs": list(names),
        "jobs": list(records),
    }


def render(report: Record, folder: Path) -> dict[str, str]:
    """The text of each file, by its name."""
    return {
        "junit.xml": junit(report),
        "summary.md": markdown(report),
        "index.html": index(report, folder),
        "report.json": json.dumps(report, indent=1) + "\n",
    }


def junit(report: Record) -> str:
    """A test case for each job."""
    statuses = [job["status"] for job in report["jobs"]]
    totals = {
        "name": "gpuconv",
        "tests": str(len(statuses)),
        "failures": str(statuses.count("failed")),
        "errors": str(statuses.count("error")),
        "time": f"{sum(job['seconds'] for job in report['jobs']):.2f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals)
    for job in report["jobs"]:
        identity = {"classname": "gpuconv", "name": printable(job["name"]), "time": f"{job['seconds']:.2f}"}
        case = ElementTree.SubElement(suite, "testcase", identity)
        if job["status"] != "passed":
            failures = ((gate["gate"], gate["message"]) for gate in job["gates"] if is_failure(gate))
            kind, message = remarks(job)[0] if job["error"] else next(failures)
            problem = ElementTree.SubElement(case, "error" if job["error"] else "failure")
            problem.attrib.update(type=kind, message=printable(f"{kind}: {message}"))
            problem.text = printable("\n".join(f"{what}: {text}" for what, text in remarks(job)))
        lines = (f"{gate['gate']} {gate['status']}: {gate['message']}" for gate in job["gates"])
        ElementTree.SubElement(case, "system-out").text = printable("\n".join(lines))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def markdown(report: Record) -> str:
    lines = [f"## gpuconv: {headline(report)}", "", _row(["job", "result", *FIGURES])]
    lines.append(_row(["---", "---", *["--:"] * len(FIGURES)]))
    for job in report["jobs"]:
        status = job["status"] if job["status"] == "passed" else f"**{job['status']}**"
        lines.append(_row([_code(job["name"]).replace("|", "\\|"), status, *figures(job)]))
    for job in report["jobs"]:
        if remarks(job):
            lines += ["", f"### {_code(job['name'])}", ""]
            lines += (f"- {_code(what)}: {_code(text)}" for what, text in remarks(job))
    lines += (f"\nTimed with {_code(adapter)}." for adapter in adapters(report))
    return "\n".join(lines) + "\n"


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _code(text: str) -> str:
    """Only in a code span does a host such as GitHub leave alone @names, #numbers and addresses."""
    text = " ".join(printable(text).split())
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def index(report: Record, folder: Path) -> str:
    def links(job: Record) -> Markup:
        found = {title: f"{job['folder']}/{name}" for title, name in _LINKS.items()}
        return Markup(" ".join(tag("a", title, href=path) for title, path in found.items() if (folder / path).exists()))

    rows = [
        [job["name"], tag("span", job["status"], class_=_style(job["status"])), *figures(job), links(job)]
        for job in report["jobs"]
    ]
    parts = [tag("p", headline(report)), grid(["job", "result", *FIGURES, "files"], rows, FIGURES)]
    parts += (tag("p", f"Timed with {adapter}.", class_="note") for adapter in adapters(report))
    for job in report["jobs"]:
        checks = [[job["error"]["stage"], "error", job["error"]["message"]]] if job["error"] else []
        checks += ([gate["gate"], gate["status"], gate["message"]] for gate in job["gates"])
        cells = ([what, tag("span", status, class_=_style(status)), text] for what, status, text in checks)
        parts += (tag("h2", job["name"]), grid(["", "", ""], cells)) if checks else ()
    return page("gpuconv batch", *parts)


def _style(status: str) -> str:
    return {"passed": "passed", "skipped": "note", "unsure": "note"}.get(status, "failed")


def merge(paths: Sequence[Path], folder: Path, footprint: Footprint) -> dict[str, Any]:
    """One report from those of all the shards. Each job's files are copied into `folder`."""
    jobs: dict[str, tuple[Record, Folder]] = {}
    names = None
    for path in paths:
        report = read_report(path)
        if report["format"] != "gpuconv-batch":
            raise UsageError(f"{path} is a profile; give the folders that `gpuconv batch --shard` wrote")
        with whole(path):
            render(report, folder)  # reads every field that will be needed
            if (names := names or report["all_jobs"]) != report["all_jobs"]:
                raise UsageError(f"{path} and {paths[0]} come from different configs; merge the shards of one batch")
            shard = Folder(path if path.is_dir() else path.parent)
            for job in report["jobs"]:
                if job["name"] in jobs:
                    raise UsageError(f"two reports hold the job {job['name']!r}; give each shard once")
                own = f"jobs/{folder_name(job['name'])}"
                jobs[job["name"]] = {**job, "folder": own}, shard
    if missing := [name for name in names or () if name not in jobs]:
        raise UsageError(f"no report holds {', '.join(map(repr, missing[:5]))}; give the folder of every shard")
    _copy_jobs({record["folder"]: shard for record, shard in jobs.values()}, Folder(folder), footprint)
    return make_report([jobs[name][0] for name in names or ()], names or (), None)


def _copy_jobs(shards: Mapping[str, Folder], out: Folder, footprint: Footprint) -> None:
    out.claim_reports(footprint)
    copies: dict[str, dict[Path, Path]] = {}
    for job, shard in shards.items():
        if (files := shard.job_files(job)) and (shard.path / job).resolve() != (out.path / job).resolve():
            copies[job] = {path: out.path / path.relative_to(shard.path) for path in files}
            footprint.reads(files.copy, f"part of {shard.path}", "report", "bundle")
    for job, pairs in copies.items():
        out.claim_job(job, footprint, list(pairs.values()))
    footprint.check()
    for job, pairs in copies.items():
        try:
            out.clear_job(job)
            for source, copy in reversed(pairs.items()):  # first the files by which the others are known
                if not copy.exists():  # a user's .gitattributes stays
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(source, copy)
        except OSError as error:
            raise UsageError(f"cannot copy {job} to {out.path}: {error.strerror}; choose another folder") from None
