"""`gpuconv profile`."""

import json
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import click

from gpuconv.cli.job import Job, refuse
from gpuconv.cli.kernels import kernel_settings, open_call
from gpuconv.cli.options import (
    PATH,
    convert_options,
    input_options,
    json_option,
    kernel_options,
    pixels_option,
    source_argument,
    variant_options,
)
from gpuconv.cli.output import deliver, progress_bar, write_file
from gpuconv.cli.remote import remote_options
from gpuconv.errors import DeviceError, UsageError, choices
from gpuconv.target import TARGETS

_ANY: Sequence[str | None] = (None,)


@click.command()
@source_argument
@click.option(
    "--adapter",
    "adapters",
    multiple=True,
    metavar="A",
    help="An index, a kind or part of a name. Repeat it to see several side by side.  [default: the fastest]",
)
@remote_options
@json_option
@click.option("--html", type=PATH, metavar="FILE", help="Write a page with the timeline, roofline and memory map.")
@click.option("--trace", type=PATH, metavar="FILE", help="Write the timeline as a file that Perfetto opens.")
@input_options
@pixels_option
@click.option("--runs", type=click.IntRange(min=1), help="How many runs to time.  [default: as many as fit --seconds]")
@click.option(
    "--seconds", type=click.FloatRange(0, 3600, min_open=True), help="For how long to time runs.  [default: 1]"
)
@click.option("--roofline/--no-roofline", default=True, help="Measure the adapter's ceilings.  [default: on]")
@click.option("--all", "every_kernel", is_flag=True, help="List every kernel, in order, with all its source nodes.")
@variant_options
@kernel_options
@convert_options
@click.pass_obj
def profile(
    job: Job,
    source: Path | None,
    adapters: tuple[str, ...],
    json_path: Path | None,
    html: Path | None,
    trace: Path | None,
    archive: Path | None,
    files: dict[str, str],
    pixels: str | None,
    runs: int | None,
    seconds: float | None,
    roofline: bool,
    every_kernel: bool,
    **options: Any,
) -> None:
    """Time a model or a bundle kernel by kernel, or a .wgsl file.

    Inputs may be .npy or .npz files, or pictures. Those that are not given are made up, at the largest sizes.
    For a bundle, --shape and --dim pick other sizes, and --target picks among its plans.
    """
    from gpuconv.bundle.store import is_bundle
    from gpuconv.profile import measure, terminal
    from gpuconv.profile.samples import read_inputs
    from gpuconv.profile.trace import trace as trace_events
    from gpuconv.profile.webpage import profile_page

    if settings := kernel_settings(source, options):
        from gpuconv.profile.kernels import profile_call

        refuse({"html": html, "trace": trace}, "applies to a model")
        refuse({"adapter": adapters[1:]}, "is given once for a .wgsl file")
        with open_call(settings, read_inputs(archive, files), job.adapter) as call:
            report = profile_call(call, runs, seconds or 1.0)
        deliver(report, json_path, lambda _, out: out.print(terminal.facts(terminal.profile_facts(report))))
        return
    targets = options["targets"]
    for target in set(targets).difference(TARGETS):
        raise UsageError(f"target cannot be {target!r}; {choices(target, TARGETS)}")
    places = choose_places(targets, adapters or job.adapters[:1])  # fails before converting
    if job.scheduled or job.bundle or (source and is_bundle(source)):
        options["targets"] = ()  # they pick among the plans that exist
    inputs = read_inputs(archive, files, pixels)
    whole, picks, sizes = job.open_at_sizes(source, options, inputs)
    bundle = whole.narrowed(**picks)
    inputs = job.still_inputs(bundle, inputs)
    with progress_bar() as progress:
        reports = [
            measure.profile(
                bundle,
                target=target,
                adapter=adapter,
                inputs=inputs,
                interface=sizes,
                runs=runs,
                seconds=seconds or 1.0,
                roofline=roofline,
                progress=progress,
                whole=whole,
                picks=picks,
            )
            for target, adapter in places
        ]
    if html:
        assert job.source
        write_file(html, profile_page(job.source.resolve().name, reports).encode())
    if trace:
        write_file(trace, json.dumps(trace_events(reports)).encode())
    several = {"format": "gpuconv-profiles", "version": measure.REPORT_VERSION, "profiles": reports}
    deliver(
        reports[0] if len(reports) == 1 else several,
        json_path,
        lambda _, out: terminal.show_profiles(reports, out, every_kernel=every_kernel),
    )


def choose_places(targets: Sequence[str], adapters: Sequence[str]) -> list[tuple[str | None, str | None]]:
    """Each target with each adapter that runs it. None leaves the choice to the session."""
    from gpuconv.runtime.adapters import find_adapter

    places, refusals = [], {}
    for target, adapter in dict.fromkeys(product([*targets] or _ANY, [*adapters] or _ANY)):
        try:
            find_adapter(adapter, target)
            places.append((target, adapter))
        except DeviceError as error:
            refusals[target, adapter] = error
    for (target, adapter), refusal in refusals.items():
        if all(target != other for other, _ in places) or all(adapter != other for _, other in places):
            raise refusal
    return places
