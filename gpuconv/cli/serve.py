"""`gpuconv serve`."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from gpuconv.cli.job import Job
from gpuconv.cli.options import PATH, convert_options, source_argument
from gpuconv.errors import UsageError
from gpuconv.target import TARGETS


@click.command()
@source_argument
@click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 opens it to a phone on your network.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes any free one.")
@click.option("--page", type=PATH, metavar="DIR", help="Serve your own page, with the bundle under model/.")
@convert_options
@click.pass_obj
def serve(job: Job, source: Path | None, host: str, port: int, page: Path | None, **options: Any) -> None:
    """Serve a bundle, with a page that runs and times it.

    A model is converted for all targets, unless --target says otherwise.
    """
    from gpuconv.bundle.store import is_bundle
    from gpuconv.runtime.browser.server import Server, site

    if not job.scheduled and not job.bundle and not (source and is_bundle(source)):
        options["targets"] = options["targets"] or TARGETS
    own = _read_page(page) if page else None
    if own:
        files = own | {f"model/{name}": data for name, data in job.open_whole(source, options)[0].files().items()}
    else:
        files = site(job.open(source, options))
    with Server(files, host, port) as server, suppress(KeyboardInterrupt):
        click.echo(f"serving {job.source} at {server.url} (Ctrl-C stops)")
        if host not in ("127.0.0.1", "localhost", "::1"):
            click.echo("other devices get WebGPU and threads only over HTTPS, or through `adb reverse`")
        server.serve_forever()


def _read_page(folder: Path) -> dict[str, bytes]:
    """Without hidden files, links and packages, which may hold what was never meant for a visitor."""
    if not os.path.isfile(folder / "index.html"):
        raise UsageError(f"{folder} has no index.html; give --page the folder of a page")
    files: dict[str, bytes] = {}
    for place, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in ("node_modules", "model")]
        paths = (Path(place, name) for name in names if not name.startswith("."))
        files |= {p.relative_to(folder).as_posix(): p.read_bytes() for p in paths if p.is_file() and not p.is_symlink()}
    return files
