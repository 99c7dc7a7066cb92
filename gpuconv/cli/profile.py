"""`gpuconv profile`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from gpuconv.cli.job import Job
from gpuconv.cli.options import adapter_option, convert_options, input_options, json_option, source_argument
from gpuconv.cli.output import deliver, progress_bar


@click.command()
@source_argument
@adapter_option
@json_option
@input_options
@click.option("--runs", type=click.IntRange(min=1), help="How many runs to time.  [default: about a second's worth]")
@click.option("--all", "every_kernel", is_flag=True, help="List every kernel, in order, with all its source nodes.")
@convert_options
@click.pass_obj
def profile(
    job: Job,
    source: Path | None,
    adapter: str | None,
    json_path: Path | None,
    archive: Path | None,
    files: dict[str, str],
    runs: int | None,
    every_kernel: bool,
    **options: Any,
) -> None:
    """Time a model or a bundle, kernel by kernel.

    Inputs that are not given are made up, at the largest sizes. For a bundle, --shape and --dim pick other sizes.
    """
    from gpuconv.profile import measure, terminal
    from gpuconv.profile.samples import read_inputs
    from gpuconv.runtime.adapters import find_adapter

    adapter = adapter or job.adapter
    find_adapter(adapter)  # fail before converting
    inputs = read_inputs(archive, {name: Path(file) for name, file in files.items()})
    bundle, sizes = job.open_at_sizes(source, options, inputs)
    with progress_bar() as progress:
        report = measure.profile(
            bundle, adapter=adapter, inputs=job.still_inputs(inputs), interface=sizes, runs=runs, progress=progress
        )
    deliver(report, json_path, partial(terminal.show_profile, every_kernel=every_kernel))
