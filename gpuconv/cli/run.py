"""`gpuconv run`."""

import io
import zipfile
from pathlib import Path
from typing import Any

import click

from gpuconv.cli.job import Job
from gpuconv.cli.options import PATH, adapter_option, convert_options, input_options, pixels_option, source_argument
from gpuconv.cli.output import progress_bar, write_file


@click.command()
@source_argument
@input_options
@pixels_option
@click.option("-o", "--out", "result", type=PATH, metavar="OUT.npz", help="Save the outputs.")
@adapter_option
@convert_options
@click.pass_obj
def run(
    job: Job,
    source: Path | None,
    archive: Path | None,
    files: dict[str, str],
    pixels: str | None,
    result: Path | None,
    adapter: str | None,
    **options: Any,
) -> None:
    """Run a model or a bundle once.

    A model takes the shapes that it leaves free from the inputs.
    """
    import numpy as np

    from gpuconv.profile import terminal
    from gpuconv.profile.samples import read_inputs
    from gpuconv.runtime.session import Session
    from gpuconv.runtime.state import State

    inputs = read_inputs(archive, {name: Path(file) for name, file in files.items()}, pixels)
    bundle = job.open(source, options, inputs)
    inputs = job.still_inputs(inputs)
    State(bundle.manifest).check(inputs)  # before the kernels take their time to compile
    with progress_bar() as progress, Session(bundle, adapter=adapter or job.adapter, progress=progress) as session:
        progress("running", 0, None)
        outputs = session.run(inputs)

    if result:
        data = io.BytesIO()
        with zipfile.ZipFile(data, "w") as npz:  # numpy.savez would choke on an output called "file"
            for name, array in outputs.items():
                with npz.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
        write_file(result, data.getvalue())
    listing = terminal.table(["output", "type", "shape"], ["min", "max", "mean"])
    for name, array in outputs.items():
        figures = [
            f"{float(f(array.astype(np.float64))):.4g}" if array.size else "-" for f in (np.min, np.max, np.mean)
        ]
        listing.add_row(terminal.plain(name), str(array.dtype), str(list(array.shape)), *figures)
    terminal.console(stderr=job.json_on_stdout).print(
        listing, f"ran on {session.adapter}" + (f"; wrote {result}" if result else "")
    )
