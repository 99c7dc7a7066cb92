"""`gpuconv inspect`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from gpuconv.cli.job import Job
from gpuconv.cli.options import adapter_option, convert_options, json_option, source_argument
from gpuconv.cli.output import deliver


@click.command()
@source_argument
@json_option
@click.option("--tensors", is_flag=True, help="List each tensor's shape, layout, pieces and lifetime.")
@convert_options
@adapter_option
@click.pass_obj
def inspect(
    job: Job, source: Path | None, json_path: Path | None, tensors: bool, adapter: str | None, **options: Any
) -> None:
    """Show the interface, kernels and memory of a model or a bundle."""
    from gpuconv.profile import inspection

    deliver(
        inspection.inspect(job.open(source, options)), json_path, partial(inspection.show_inspection, tensors=tensors)
    )
