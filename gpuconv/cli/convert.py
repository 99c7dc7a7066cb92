"""`gpuconv convert`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuconv.cli.job import Job
from gpuconv.cli.options import PATH, adapter_option, convert_options, folder_option
from gpuconv.target import format_size

if TYPE_CHECKING:
    from gpuconv.bundle import Bundle


@click.command()
@click.argument("model", type=PATH)
@folder_option
@convert_options
@adapter_option
@click.pass_obj
def convert(job: Job, model: Path, folder: Path | None, adapter: str | None, **options: Any) -> None:
    """Compile a model into a bundle.

    This needs no GPU, except to ask --adapter for its limits under --limits adapter.
    """
    save(job, job.emit(model, options), folder)


def save(job: Job, bundle: "Bundle", folder: Path | None) -> None:
    folder = job.save(bundle, folder)
    plans = ", ".join(f"{plan.target} in {len(plan.steps)} dispatches" for plan in bundle.manifest.plans)
    click.echo(
        f"wrote {folder}: {plans}, {format_size(sum(blob.bytes for blob in bundle.manifest.blobs))}",
        err=job.json_on_stdout,
    )
