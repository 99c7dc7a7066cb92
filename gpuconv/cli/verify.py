"""`gpuconv verify`."""

from itertools import product
from pathlib import Path
from typing import Any

import click

from gpuconv.cli.job import Job, default_folder
from gpuconv.cli.measuring import Measuring
from gpuconv.cli.options import (
    PATH,
    adapter_option,
    convert_options,
    gate_option,
    input_options,
    json_option,
    pixels_option,
    samples_option,
    variant_options,
)
from gpuconv.cli.output import deliver, progress_bar
from gpuconv.cli.remote import remote_options
from gpuconv.errors import InputError, UsageError, as_typed

_PART_KEEPS = (
    "limits",
    "limit",
    "favor",
    "gpu",
    "features",
    "precision",
    "weights",
    "arithmetic",
    "adapter",
    "tolerance",
)
_PART_DROPS = (
    "targets",
    "outputs",
    "archive",
    "files",
    "pixels",
    "expected",
    "bundle_path",
    "repro",
    "json_path",
    "dump",
    "samples",
    "gates",
    "max_size",
    "calibrate",
    "calibrate_on",
)


@click.command()
@click.argument("source", type=PATH, required=False, metavar="MODEL")
@adapter_option
@remote_options
@json_option
@input_options
@pixels_option
@click.option("--expected", type=PATH, metavar="FILE.npz", help="Compare with these saved outputs of the given inputs.")
@click.option(
    "--reference",
    type=click.Choice(["auto", "runtime", "interpreter"], case_sensitive=False),
    help="The format's own runtime, or numpy.  [default: auto, the runtime if it is installed]",
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1e9),
    help="The largest error that passes, over an output's largest value.  [default: 1e-4, or 1e-2 for fp16]",
)
@samples_option
@gate_option
@click.option("--bundle", "bundle_path", type=PATH, metavar="DIR", help="Check this bundle, made with these options.")
@click.option("--repro", type=PATH, metavar="DIR", help="Where a mismatch leaves its files.  [default: MODEL.repro]")
@variant_options
@convert_options
@click.pass_obj
def verify(
    job: Job,
    source: Path | None,
    adapter: str | None,
    json_path: Path | None,
    archive: Path | None,
    files: dict[str, str],
    pixels: str | None,
    expected: Path | None,
    reference: str | None,
    tolerance: float | None,
    samples: Path | None,
    gates: dict[str, str],
    bundle_path: Path | None,
    repro: Path | None,
    **options: Any,
) -> None:
    """Check a conversion against a reference, and find where a mismatch starts.

    Each --target is checked, unless --adapter picks one. Inputs that are not given are made up.
    A quantised bundle is also measured against float32. The exit status is 1 on a mismatch.
    """
    from gpuconv.bundle.store import is_bundle, load
    from gpuconv.profile import verify as verification
    from gpuconv.profile.samples import read_inputs
    from gpuconv.profile.verify.evidence import leave
    from gpuconv.profile.verify.terminal import show_verifications
    from gpuconv.runtime.adapters import choose_adapter, missing

    if source and is_bundle(source):
        raise UsageError(
            f"{source} is a bundle, and the reference needs the model; use: verify MODEL --bundle {source}"
        )
    inputs = read_inputs(archive, files, pixels)
    saved = _read_saved(expected) if expected else None
    measuring = Measuring(job, options, samples, gates, pixels)
    if bundle_path:
        job.bundle = load(bundle_path)
    picks, options = job.picks(options, converts=not job.scheduled and not bundle_path)
    if job.bundle and bundle_path and not job.scheduled:  # only a mismatch needs the model converted again
        whole = job.bundle
        targets = options["targets"] or [plan.target for plan in whole.manifest.plans]
        like = [gpu.like for gpu in whole.manifest.gpus]
        destinations = job.destinations({**options, "targets": targets, "gpu": like})
        job.read(source, options, inputs)
    else:
        if not job.scheduled and not job.adapters and not options["targets"] and options["precision"] == "fp16":
            options["targets"] = ("webgpu",) * ("webgpu" not in missing())  # only it has float16 activations
        whole = job.emit(source, options, inputs)
        assert job.scheduled
        destinations = [destination for destination, _ in job.scheduled.targets]
    assert job.source and job.found and job.model
    asked = [whole.manifest.entry, *job.interface.entries]  # a file's other signatures are checked with --entry
    interfaces = [
        [(entry.name, entry.inputs, entry.outputs) for entry in entries if entry.name in asked]
        for entries in (whole.manifest.all_entries, [entry.interface for entry in job.model.entries])
    ]
    if bundle_path and interfaces[0] != interfaces[1]:
        raise UsageError(f"{bundle_path} has other inputs or outputs than the model; give the options that made it")
    if adapter := adapter or job.adapter:
        runnable = choose_adapter(adapter, {destination.target: {} for destination in destinations}).target
        destinations = [destination for destination in destinations if destination.target == runnable]
    entries = [picks["entry"]] if picks["entry"] or inputs else asked
    reports = []
    checked, destinations = measuring.start(whole, destinations, tolerance)
    for entry, destination in product(entries, destinations):
        bundle = checked.narrowed(**{**picks, "entry": entry})
        with progress_bar() as progress:
            report, evidence = verification.verify(
                bundle,
                job.found.model,
                job.interface,
                destination,
                adapter=adapter,
                inputs=job.still_inputs(bundle, inputs),
                expected=saved,
                reference=reference or "auto",
                tolerance=tolerance,
                pytorch=job.found.pytorch,
                progress=progress,
                features=picks["features"],
            )
        if evidence:
            folder = repro or default_folder(job.source, ".repro")
            folder = leave(
                evidence, folder / destination.target if len(destinations) > 1 else folder, job.footprint.uses
            )
            _say_how_to_use(evidence, folder, job.source, report)
        if entry in (None, whole.manifest.entry):
            measuring.add_to(report, whole, adapter, picks, job.still_inputs(bundle, inputs))
        reports.append(report | {"unquantized": checked is not whole})
    several = {"format": "gpuconv-verifications", "version": verification.REPORT_VERSION, "verifications": reports}
    deliver(reports[0] if len(reports) == 1 else several, json_path, lambda _, out: show_verifications(reports, out))
    if not all(report["passed"] for report in reports):
        raise click.exceptions.Exit(1)


def _read_saved(path: Path) -> dict[str, Any]:
    from gpuconv.profile.samples import read_inputs

    if path.suffix.lower() != ".npz":
        raise InputError(f"--expected takes an .npz file of outputs by name, not {path}; write one with numpy.savez")
    return read_inputs(path, {})


def _say_how_to_use(evidence: dict[str, bytes], folder: Path, model: Path, report: dict[str, Any]) -> None:
    if report["keep_fp32"]:
        report["keep_fp32"]["option"] = as_typed("--keep-fp32", str(folder / "keep-fp32.txt"))
    if part := report["reproduction"]:
        if "model.onnx" in evidence:
            words = [str(folder / "model.onnx"), *_flags(keep=_PART_KEEPS)]
        else:
            words = [str(model), *_flags(drop=_PART_DROPS), *(f"--output={name}" for name in part["outputs"])]
        words.append(f"--target={report['target']}")
        part["command"] = as_typed("gpuconv", "verify", *words, "--inputs", str(folder / "inputs.npz"))


def _flags(keep: tuple[str, ...] = (), drop: tuple[str, ...] = ()) -> list[str]:
    """This command's options, spelt out again."""
    context = click.get_current_context()
    words = []
    for option in context.command.params:
        value: Any = context.params.get(option.name or "")
        is_given = bool(value) or isinstance(value, float)  # a tolerance may be 0
        if is_given and isinstance(option, click.Option) and (option.name in keep if keep else option.name not in drop):
            values = [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else value
            words += [
                option.opts[-1] + ("" if option.is_flag else f"={each}")
                for each in (values if option.multiple else [values])
            ]
    return words
