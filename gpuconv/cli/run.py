"""`gpuconv run`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuconv.cli.job import Job, refuse
from gpuconv.cli.kernels import kernel_settings, open_call
from gpuconv.cli.options import (
    PATH,
    adapter_option,
    convert_options,
    input_options,
    kernel_options,
    pixels_option,
    source_argument,
    variant_options,
)
from gpuconv.cli.output import progress_bar, write_file
from gpuconv.cli.remote import remote_options
from gpuconv.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from gpuconv.bundle import Bundle

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@click.command()
@source_argument
@input_options
@pixels_option
@click.option("-o", "--out", "result", type=PATH, metavar="OUT.npz", help="Save the outputs.")
@click.option("--sequence", is_flag=True, help="Run once for each entry along the inputs' first axis, keeping --state.")
@click.option("--prompt", metavar="TEXT", help="Text for the model's tokenizer. A decoder's answer is streamed.")
@click.option("--max-tokens", type=int, metavar="N", help="The longest answer.  [default: until the context is full]")
@click.option("--temperature", type=float, metavar="T", help="0 takes the best token.  [default: the model's own]")
@click.option("--seed", type=int, metavar="N", help="Makes a drawn answer repeatable.")
@adapter_option
@remote_options
@variant_options
@kernel_options
@convert_options
@click.pass_obj
def run(
    job: Job,
    source: Path | None,
    archive: Path | None,
    files: dict[str, str],
    pixels: str | None,
    result: Path | None,
    sequence: bool,
    prompt: str | None,
    adapter: str | None,
    **options: Any,
) -> None:
    """Run a model, a bundle or a .wgsl file.

    A model takes the shapes that it leaves free from the inputs.
    """
    from gpuconv.chat import Chat
    from gpuconv.profile import terminal
    from gpuconv.profile.samples import pack_arrays, read_inputs
    from gpuconv.runtime.session import Session
    from gpuconv.runtime.state import State

    inputs = read_inputs(archive, files, pixels)
    sampling = {key: value for key in ("max_tokens", "temperature", "seed") if (value := options.pop(key)) is not None}
    if prompt is None:
        refuse(dict.fromkeys(sampling, True), "needs a --prompt")
    if settings := kernel_settings(source, options):
        refuse({"sequence": sequence, "prompt": prompt is not None}, "applies to a model")
        with open_call(settings, inputs, adapter or job.adapter) as call:
            outputs, place = call.run(), f"{call.device.adapter}, with {'x'.join(map(str, call.threads))} threads"
    else:
        feeds = _entries(inputs) if sequence else [inputs]
        whole, picks = job.open_whole(source, options, feeds[0] if prompt is None else None)
        if prompt is not None and whole.manifest.decoder:
            refuse({"out": result, "sequence": sequence, "entry": picks.pop("entry")}, "does not apply to an answer")
            _answer(job, whole, prompt, inputs, sampling, adapter=adapter or job.adapter, **picks)
            return
        bundle = whole.narrowed(**picks)
        if prompt is not None:
            refuse(dict.fromkeys(sampling, True), "applies to a decoder, and this model is none")
            feeds = [Chat(bundle).inputs(bundle.entry(), prompt) | feed for feed in feeds]
        feeds = [job.still_inputs(bundle, feed) for feed in feeds]
        State().check(bundle.entry(), feeds[0])  # before the kernels take their time to compile
        with progress_bar() as progress, Session(bundle, adapter=adapter or job.adapter, progress=progress) as session:
            progress("running", 0, None)
            outputs = _stacked(list(session.map(feeds))) if sequence else session.run(feeds[0])
        place = str(session.adapter)
    if result:
        write_file(result, pack_arrays(outputs))
    listing = terminal.table(["output", "type", "shape"], ["min", "max", "mean"])
    for name, array in outputs.items():
        kind = "struct" if array.dtype.names else str(array.dtype)
        listing.add_row(terminal.plain(name), kind, str(list(array.shape)), *_figures(array))
    terminal.console(stderr=job.json_on_stdout).print(
        listing, f"ran on {place}" + (f"; wrote {result}" if result else "")
    )


def _answer(
    job: Job, bundle: Bundle, prompt: str, inputs: Mapping[str, np.ndarray], sampling: Mapping[str, Any], **where: Any
) -> None:
    """The answer alone goes to standard output, without the characters that would steer a terminal."""
    from gpuconv.chat import Chat
    from gpuconv.runtime.session import Session

    chat, decoder = Chat(bundle), bundle.manifest.decoder
    given = job.still_inputs(bundle.narrowed(decoder.before[0]), inputs) if decoder and decoder.before else inputs
    with Session(bundle, **where) as session:
        for text in chat.reply(session, prompt, given, **sampling):
            click.echo(_CONTROL.sub("\ufffd", text), nl=False, err=job.json_on_stdout)
    click.echo(err=job.json_on_stdout)


def _entries(inputs: Mapping[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    lengths = {name: len(array) if array.ndim else 0 for name, array in inputs.items()}
    if len(set(lengths.values())) != 1 or 0 in lengths.values():
        raise InputError(f"--sequence needs inputs whose first axes are equally long, and they are {lengths}")
    return [{name: array[number, ...] for name, array in inputs.items()} for number in range(max(lengths.values()))]


def _stacked(results: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """An output whose shape changes is listed run by run."""
    import numpy as np

    stacked: dict[str, np.ndarray] = {}
    for name in results[0]:
        arrays = [outputs[name] for outputs in results]
        alike = len({array.shape for array in arrays}) == 1
        stacked |= {name: np.stack(arrays)} if alike else {f"{name}.{n}": array for n, array in enumerate(arrays)}
    return stacked


def _figures(array: np.ndarray) -> list[str]:
    if not array.size or array.dtype.names:
        return ["-"] * 3
    values = array.astype(float)
    return [f"{figure:.4g}" for figure in (values.min(), values.max(), values.mean())]
