"""`gpuconv serve`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from gpuconv.cli.job import Job
from gpuconv.cli.options import convert_options, source_argument
from gpuconv.target import TARGETS


@click.command()
@source_argument
@click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 opens it to a phone on your network.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes any free one.")
@convert_options
@click.pass_obj
def serve(job: Job, source: Path | None, host: str, port: int, **options: Any) -> None:
    """Serve a bundle, with a page that runs and times it.

    A model is converted for all targets, unless --target says otherwise.
    """
    from gpuconv.bundle.store import is_bundle
    from gpuconv.runtime.browser.server import Server, site

    if not job.scheduled and not job.bundle and not (source and is_bundle(source)):
        options["targets"] = options["targets"] or TARGETS
    with Server(site(job.open(source, options)), host, port) as server, suppress(KeyboardInterrupt):
        click.echo(f"serving {job.source} at {server.url} (Ctrl-C stops)")
        if host not in ("127.0.0.1", "localhost", "::1"):
            click.echo("other devices get WebGPU and threads only over HTTPS, or through `adb reverse`")
        server.serve_forever()
