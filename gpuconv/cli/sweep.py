"""`gpuconv sweep`."""

from pathlib import Path
from typing import Any

import click

from gpuconv.cli.job import Job, refuse
from gpuconv.cli.options import PATH, adapter_option, convert_options, json_option, pixels_option, samples_option
from gpuconv.cli.output import deliver, progress_bar, write_file
from gpuconv.errors import UsageError
from gpuconv.target import parse_size

_STEPS = 6


@click.command()
@click.argument("source", type=PATH, required=False, metavar="MODEL")
@click.option("--sizes", metavar="SIZE,...", help="The sizes to try, as in 12MB,16MB,20MB.")
@click.option(
    "--steps",
    type=click.IntRange(2, 100),
    help=f"How many to try, from the smallest up to --max-size or to 8 bits.  [default: {_STEPS}]",
)
@samples_option
@pixels_option
@click.option("--html", type=PATH, metavar="FILE", help="Write the plot as one self-contained page.")
@json_option
@adapter_option
@convert_options
@click.pass_obj
def sweep(
    job: Job,
    source: Path | None,
    sizes: str | None,
    steps: int | None,
    samples: Path | None,
    pixels: str | None,
    html: Path | None,
    json_path: Path | None,
    adapter: str | None,
    **options: Any,
) -> None:
    """Quantise a model to several sizes, and plot its error against megabytes.

    It calibrates once. The same options with --max-size then convert the size that you choose.
    """
    from gpuconv.calibrate.fitting import Fitter
    from gpuconv.profile import sweep as sweeping
    from gpuconv.profile.fidelity import Yardstick
    from gpuconv.runtime.adapters import choose_adapter

    refuse({"weights": options["weights"]}, "fixes each tensor's bits, which sweep chooses; drop it")
    if sizes:
        refuse({"steps": steps, "max_size": options["max_size"]}, "does nothing beside --sizes; drop one of the two")
    wanted = [parse_size(size, "each of --sizes") for size in sizes.split(",")] if sizes else []
    most = options["max_size"] and parse_size(options["max_size"], "--max-size")
    job.only_runs = False  # a size counts the plans that `convert` would make
    targets = options["targets"] or job.implied_targets(runs=True)
    destinations = job.destinations({**options, "targets": targets, "max_size": most or 1})
    device = choose_adapter(adapter or job.adapter, {each.target: {} for each in destinations})
    model = job.read(source, options)
    yardstick = Yardstick(job.calibrator(options), samples, pixels)
    with progress_bar() as progress:
        fitter = Fitter(model, destinations, job.calibrator(options), progress)
        if not fitter.elements:
            raise UsageError("the model has no large float weights to quantise; sweep needs it as it was trained")
        wanted = wanted or sweeping.usual_sizes(fitter, steps or _STEPS, most)
        report = sweeping.sweep(fitter, wanted, yardstick, device, progress)
    if html:
        write_file(html, sweeping.sweep_page(f"Sizes of {job.source}", report).encode())
    deliver(report, json_path, sweeping.show_sweep)
