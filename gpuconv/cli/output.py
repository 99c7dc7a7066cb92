"""Progress bars and report files."""

import errno
import io
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from gpuconv.progress import Progress, quiet

_FAILED_WRITE = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EBADF)


def prepare_streams() -> None:
    """Escape what the output's encoding lacks: on Windows, a pipe has a legacy code page."""
    sys.stderr = sys.stderr or io.StringIO()  # there is none after 2>&-
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors != "backslashreplace":
        sys.stdout.reconfigure(errors="backslashreplace")


def describe_failure(error: OSError) -> str:
    if error.filename:
        return f"cannot use {error.filename}: {error.strerror}"
    return f"cannot write the output: {error.strerror}" if error.errno in _FAILED_WRITE else str(error)


def drop_what_cannot_be_written() -> None:
    """Python would try again as it exits, and then print an exception and change the exit status."""
    for stream in filter(None, [sys.stdout, sys.stderr]):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A line that erases itself on a terminal, and nothing in a pipe."""
    if not sys.stderr.isatty():
        yield quiet
        return
    from rich import progress

    from gpuconv.profile.terminal import console

    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=console(stderr=True), transient=True) as bar:
        tasks: dict[str, progress.TaskID] = {}

        def update(stage: str, done: int, total: int | None) -> None:
            if stage not in tasks:
                while tasks:
                    bar.remove_task(tasks.popitem()[1])
                tasks[stage] = bar.add_task(stage, total=total)
            bar.update(tasks[stage], completed=done)

        yield update


def write_file(path: Path, data: bytes) -> None:
    from gpuconv.bundle import disk

    disk.write_file(path, data)


def deliver(report: Mapping[str, Any], json_path: Path | None, show: Callable[[Mapping[str, Any], Any], None]) -> None:
    """Show a report and write it as JSON. If that goes to standard output, nothing else does."""
    from gpuconv.profile.terminal import console

    text = json.dumps(report, indent=2) + "\n"
    if str(json_path) == "-":
        click.echo(text, nl=False)
        return
    if json_path:  # first, since showing may end in a closed pipe
        write_file(json_path, text.encode())
    show(report, console())
