"""`gpuconv batch` and `gpuconv merge`."""

import json
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from gpuconv.cli.config import config_keys
from gpuconv.cli.files import declare_jobs
from gpuconv.cli.job import Job
from gpuconv.cli.options import PATH
from gpuconv.cli.output import write_file
from gpuconv.errors import UsageError

_ACTIVITIES = {"convert": "converting", "verify": "verifying", "profile": "timing"}

_folder_option = click.option(
    "-o",
    "--out",
    "folder",
    type=PATH,
    metavar="DIR",
    default="gpuconv-report",
    show_default=True,
    help="Where the reports go.",
)


def _shard(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[int, int] | None:
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text or "")
    if text is not None and not (match and 1 <= int(match[1]) <= int(match[2])):
        raise click.BadParameter(f"write it as I/N with I from 1 to N, such as 1/4, not {text!r}")
    return (int(match[1]), int(match[2])) if match else None


def _print_schema(context: click.Context, parameter: click.Parameter, wanted: bool) -> None:
    if wanted:
        from gpuconv.batch.schema import schema

        click.echo(json.dumps(schema(config_keys()), indent=1))
        context.exit()


@click.command()
@click.argument("config", type=PATH, metavar="CONFIG.yaml")
@_folder_option
@click.option("--baseline", type=PATH, metavar="FILE", help="An earlier report.json, for max_regression.")
@click.option("--shard", metavar="I/N", callback=_shard, help="Run every Nth job, from the Ith on.")
@click.option("-j", "--jobs", "workers", type=click.IntRange(min=1), help="Conversions at once.  [default: up to 4]")
@click.option(
    "--cache", type=PATH, metavar="DIR", default=".gpuconv-cache", show_default=True, help="Where conversions are kept."
)
@click.option("--no-cache", is_flag=True, help="Convert everything again, and keep nothing.")
@click.option("--list", "only_list", is_flag=True, help="Check the config, list its jobs, and stop.")
@click.option(
    "--schema", is_flag=True, is_eager=True, expose_value=False, callback=_print_schema, help="Print the JSON Schema."
)
@click.pass_obj
def batch(
    chain: Job,
    config: Path,
    folder: Path,
    baseline: Path | None,
    shard: tuple[int, int] | None,
    workers: int | None,
    cache: Path,
    no_cache: bool,
    only_list: bool,
) -> None:
    """Convert, verify, time and gate the models of a YAML config.

    This writes report.json, junit.xml, summary.md and index.html. The exit status is 1 if a job or a gate fails.
    """
    from gpuconv.batch.config import Config

    everything = Config(config, config_keys()).jobs()
    jobs = everything[shard[0] - 1 :: shard[1]] if shard else everything
    if any(name.strip().lower() == "remote" for job in jobs for name in job.settings.get("adapter", ())):
        raise UsageError("a batch runs unattended, so its adapter cannot be remote; use `profile --config` for that")
    if only_list:
        for job in jobs:
            click.echo(_describe(job))
        return

    from gpuconv.batch.cache import Cache
    from gpuconv.batch.folder import Folder
    from gpuconv.batch.reports import make_report
    from gpuconv.batch.runner import Runner

    earlier = _read_baseline(baseline) if baseline else {}
    out = Folder(folder)
    out.claim_reports(chain.footprint)
    for job in jobs:
        out.claim_job(f"jobs/{job.folder}", chain.footprint)
    declare_jobs(jobs, everything, config_keys(), chain.footprint)
    chain.footprint.check()
    _make_folder(folder)
    kept = None if no_cache else Cache(cache.absolute(), chain.footprint.uses)
    with _stopping_politely(), _live_progress(len(jobs)) as announce:
        runner = Runner(config_keys(), folder, kept, earlier, announce)
        records = runner.run(jobs, workers or min(os.cpu_count() or 1, 4))
    _publish(make_report(records, [job.name for job in everything], shard), folder)


@click.command()
@click.argument("shards", type=PATH, nargs=-1, required=True, metavar="DIR...")
@_folder_option
@click.pass_obj
def merge(chain: Job, shards: tuple[Path, ...], folder: Path) -> None:
    """Join the reports of a batch's shards into one.

    The exit status is 1 if a job or a gate failed, and 2 if a shard is missing.
    """
    from gpuconv.batch import reports

    _publish(reports.merge(shards, folder, chain.footprint), folder)


def _describe(job: Any) -> str:
    from gpuconv.batch.gates import GATES
    from gpuconv.profile.terminal import plain

    keys = config_keys()
    options = [word for name, key in keys.items() if name in job.settings for word in key.arguments(job.settings[name])]
    gates = [f"{name} {gate.spell(job.gates[name])}" for name, gate in GATES.items() if name in job.gates]
    return plain("\n  ".join(filter(None, [job.name, " ".join([str(job.model), *options]), ", ".join(gates)])))


def _read_baseline(path: Path) -> Mapping[str, Any]:
    from gpuconv.profile.compare import profiles_in, read_report

    report = read_report(path)
    if report["format"] != "gpuconv-batch":
        raise UsageError(f"{path} is a profile; --baseline takes the report.json of an earlier batch")
    return profiles_in(report)


def _make_folder(folder: Path) -> None:
    try:
        (folder / "jobs").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}; choose another folder") from None


def _publish(report: Mapping[str, Any], folder: Path) -> None:
    from gpuconv.batch.reports import render
    from gpuconv.batch.summary import show_batch
    from gpuconv.profile.terminal import console

    for name, text in render(report, folder).items():
        write_file(folder / name, text.encode())
    show_batch(report, console())
    click.echo(f"wrote {folder / 'index.html'}, report.json, junit.xml and summary.md")
    if not report["passed"]:
        raise click.exceptions.Exit(1)


@contextmanager
def _stopping_politely() -> Iterator[None]:
    """CI cancels with SIGTERM or SIGBREAK, and a closed terminal sends SIGHUP. Each would leave the jobs running."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGBREAK", "SIGHUP") if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def _live_progress(total: int) -> Iterator[Callable[[str, str], None]]:
    """On a terminal, a line for each running job under the count. In a log, a line for each event."""
    from rich import progress

    from gpuconv.profile.terminal import console, plain

    is_live = sys.stderr.isatty()
    columns = progress.SpinnerColumn(), progress.TextColumn("{task.description}", markup=False)
    with progress.Progress(
        *columns, progress.TimeElapsedColumn(), console=console(stderr=True), transient=True, disable=not is_live
    ) as lines:
        overall = lines.add_task(f"0 of {total} jobs done", total=None)
        running: dict[str, progress.TaskID] = {}
        done: list[str] = []

        def announce(name: str, event: str) -> None:
            if name in running:
                lines.remove_task(running.pop(name))
            if event in _ACTIVITIES:
                running[name] = lines.add_task(f"{_ACTIVITIES[event]} {plain(name)}", total=None)
            elif event != "waiting":
                done.append(name)
                lines.update(overall, description=f"{len(done)} of {total} jobs done")
            if not is_live and event != "waiting":
                click.echo(f"[{len(done)}/{total}] {plain(name)}: {_ACTIVITIES.get(event, event)}", err=True)

        yield announce
