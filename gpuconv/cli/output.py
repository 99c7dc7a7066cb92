"""Progress bars and report files."""

import io
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from gpuconv.errors import UsageError
from gpuconv.progress import Progress, quiet


def tolerate_any_text() -> None:
    """Escape what the output's encoding lacks. On Windows, a pipe has a legacy code page."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors != "backslashreplace":
        sys.stdout.reconfigure(errors="backslashreplace")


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
    from gpuconv.bundle.disk import write_whole

    try:
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            path.write_bytes(data)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path.resolve(), data)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}; choose another path") from None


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
