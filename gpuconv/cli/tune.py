"""`gpuconv tune`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from gpuconv.cli.job import Job
from gpuconv.cli.options import PATH, adapter_option, convert_options
from gpuconv.cli.output import progress_bar, write_file
from gpuconv.cli.remote import remote_options
from gpuconv.errors import UsageError, as_typed


@click.command()
@click.argument("model", type=PATH)
@click.option(
    "-o", "--out", "path", type=PATH, default="tuning.json", show_default=True, help="The file to write, or to add to."
)
@click.option(
    "--budget", type=click.FloatRange(min=0), default=60, show_default=True, metavar="SECONDS", help="When to stop."
)
@click.option(
    "--write-gpu",
    type=PATH,
    metavar="FILE.yaml",
    help="Measure the GPU's figures too, for `convert --gpu`.  [default: in a browser, beside the tuning file]",
)
@adapter_option
@remote_options
@convert_options
@click.pass_obj
def tune(
    job: Job, model: Path, path: Path, budget: float, write_gpu: Path | None, adapter: str | None, **options: Any
) -> None:
    """Measure tiles for a model's WebGPU kernels, for `convert --tuning`.

    Give it the shapes and limits that you will give `convert`. Running it again goes on where it stopped,
    and kernels that another model shares are not measured twice.
    """
    from gpuconv.compiler import with_uniform_codes
    from gpuconv.profile import tuning
    from gpuconv.profile.gpu_model import describe_gpu
    from gpuconv.runtime.adapters import find_adapter
    from gpuconv.runtime.variants import class_of
    from gpuconv.schedule.tiling.tuning import Tuning, read_tuning

    if set(options["targets"]) - {"webgpu"}:
        raise UsageError("only webgpu has tiles to tune; drop --target")
    device = find_adapter(adapter, "webgpu")
    measured = read_tuning(path) if path.exists() else Tuning(device.name, gpu=class_of(device))
    if measured.adapter != device.name:
        raise UsageError(
            f"{path} was measured on {measured.adapter}, and this is {device.name}; give another file with -o"
        )
    [destination] = job.destinations({**options, "targets": ["webgpu"], "gpu": options["gpu"] or [class_of(device)]})
    measured.gpu = measured.gpu and destination.gpus[0].like
    graphs = [entry.graph for entry in with_uniform_codes(job.read(model, options), destination).entries]
    with progress_bar() as progress:
        if write_gpu:
            progress("measuring the GPU", 0, None)
            write_file(write_gpu, describe_gpu(device).encode())
        before, after = tuning.tune(
            graphs, destination, device, measured, budget, lambda: write_file(path, measured.encode()), progress
        )
    write_file(path, measured.encode())
    trials = [us for entries in measured.trials.values() for us in entries.values()]
    click.echo(
        f"wrote {path}: {len(trials)} trials of {len(measured.trials)} kernels, {trials.count(None)} rejected as wrong"
    )
    click.echo(
        f"on their own, this model's measured kernels take {before / 1e3:.3f} ms untuned and {after / 1e3:.3f} ms tuned"
    )
    if write_gpu:
        click.echo(f"wrote {write_gpu}; convert with {as_typed('--gpu', str(write_gpu), '--tuning', str(path))}")


def gpu_file(options: Mapping[str, Any]) -> Path | None:
    """Where the GPU's figures go. A browser's device is one that may not be at hand again."""
    in_browser = str(options["adapter"]).strip().lower() in ("chromium", "chrome", "remote")
    beside = options["path"].parent / f"{options['path'].stem}.gpu.yaml"
    return options["write_gpu"] or (beside if in_browser else None)
