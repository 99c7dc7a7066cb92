"""Options that several commands share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from gpuconv.options import FILTERS, FITS
from gpuconv.target import TARGETS

PATH = click.Path(path_type=Path)
Decorator = Callable[[Any], Any]


def _together(*decorators: Decorator) -> Decorator:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _pairs(flag: str, name: str, metavar: str, text: str, *, split_last: bool = True) -> Decorator:
    """A repeatable NAME=VALUE option, as a dict."""

    def parse(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> dict[str, str]:
        pairs: dict[str, str] = {}
        for value in values:
            key, equals, rest = value.rpartition("=") if split_last else value.partition("=")
            if not key or not equals:
                raise click.BadParameter(f"write it as {metavar}, not {value!r}")
            if pairs.setdefault(key, rest) != rest:
                raise click.BadParameter(f"{key!r} is given twice")
        return pairs

    return click.option(flag, name, multiple=True, metavar=metavar, callback=parse, help=text)


model_options = _together(
    _pairs("--shape", "shapes", "NAME=SHAPE", "An input's shape: 1x3x224x224, or 1,3,H,W to name axes for --dim."),
    _pairs("--dim", "dims", "SYMBOL=MIN..MAX[:STEP]", "The sizes that a named axis may take, or one size."),
    click.option("--output", "outputs", multiple=True, metavar="NAME", help="Cut the model at this tensor."),
    _pairs("--fix", "fix", "NAME=VALUE", "Turn an input into a constant: a number, a list or a .npy file."),
    _pairs("--bound", "bounds", "NAME=N", "The most that a size may be which the data decides in this node."),
    _pairs("--state", "state", "INPUT=OUTPUT", "Feed an input from the last run's output, on the device; * matches."),
    click.option("--context", type=int, metavar="N", help="The model is a decoder, with a cache of N tokens."),
    click.option("--stop-token", "stop_tokens", multiple=True, type=int, metavar="ID", help="Where generate ends."),
    _pairs(
        "--add-entry",
        "entries",
        "NAME=FILE",
        "Another model for the bundle, sharing weights and state.",
        split_last=False,
    ),
    click.option(
        "--keep-variables", is_flag=True, help="Carry the state of TFLite's recurrent layers from run to run."
    ),
    click.option(
        "--image-input",
        "image_inputs",
        multiple=True,
        metavar="NAME",
        help="Let this input take a picture of any size.",
    ),
    click.option("--image-mean", metavar="R,G,B", help="Subtracted from its pixels, which are 0..255.  [default: 0]"),
    click.option("--image-scale", metavar="R,G,B", help="What they are then multiplied by.  [default: 1/255]"),
    click.option("--image-fit", metavar="|".join(FITS), help="How it gets the input's shape.  [default: stretch]"),
    click.option("--image-crop", metavar="FRACTION", help="The centre share that is kept, as in 224/256."),
    click.option("--image-pad", metavar="R,G,B", help="The pixels of a letterbox's bars.  [default: 0]"),
    click.option("--image-filter", metavar="|".join(FILTERS), help="How it is resized.  [default: bilinear]"),
    click.option("--image-antialias", is_flag=True, default=None, help="Smooth it as it shrinks, as Pillow does."),
    click.option("--plugin", "plugins", multiple=True, type=PATH, metavar="FILE.py", help="Load custom operators."),
    click.option("--dump", type=PATH, metavar="DIR", help="Write the graph as text after each stage."),
)
target_options = _together(
    click.option(
        "--target", "targets", multiple=True, metavar="|".join(TARGETS), help="What to compile for.  [default: webgpu]"
    ),
    click.option("--limits", metavar="web|mobile|adapter|FILE.yaml", help="The device limits to fit.  [default: web]"),
    _pairs("--limit", "limit", "KEY=VALUE", "Override one limit, as in max_binding_bytes=64MiB."),
    click.option(
        "--gpu",
        multiple=True,
        metavar="mobile|integrated|discrete|FILE.yaml",
        help="A GPU to make plans for; for a bundle, whose plans to use.  [default: all three, or the adapter's]",
    ),
    click.option("--favor", metavar="speed|memory", help="What the memory plan puts first.  [default: speed]"),
    click.option("--precision", metavar="fp32|fp16", help="How floats are stored.  [default: fp32]"),
    click.option("--arithmetic", metavar="fp32|fp16|int8", help="What products may multiply in.  [default: fp32]"),
    click.option("--weights", metavar="int8|int4", help="Quantise the large weights of a float model."),
    click.option("--max-size", metavar="SIZE", help="The most that a page may download, as in 90MB; quantises to fit."),
    click.option(
        "--calibrate",
        metavar="FILE|FOLDER|self|none",
        help="Samples that guide quantising: an .npz, text or pictures; self lets a decoder write them.",
    ),
    click.option("--calibrate-on", metavar="A", help="The adapter that runs them.  [default: cpu]"),
    click.option(
        "--keep-fp32",
        multiple=True,
        metavar="NAME|FILE",
        help="A node to exempt from fp16 and quantising, or a file of them; * matches.",
    ),
    click.option("--tuning", type=PATH, metavar="FILE", help="Use the choices that `tune` measured."),
)
convert_options = _together(model_options, target_options)
input_options = _together(
    click.option("--inputs", "archive", type=PATH, metavar="FILE.npz", help="Inputs by name."),
    _pairs("--input", "files", "NAME=FILE", "One input: a .npy file or a picture.", split_last=False),
)
variant_options = _together(
    click.option("--entry", metavar="NAME", help="Which of a bundle's entries, or of a .wgsl file's entry points."),
    click.option("--features", metavar="NAME,...", help="The only optional features to use, or none.  [default: all]"),
)
kernel_options = _together(
    click.option(
        "--threads", metavar="X,Y,Z", help="For a .wgsl file: its invocations.  [default: one for each element written]"
    ),
    _pairs("--param", "param", "NAME=VALUE", "A uniform of it, a member of one, or an override: a number or a list."),
)
adapter_option = click.option(
    "--adapter",
    metavar="A",
    help="An index, part of a name, or a kind such as discrete, cpu, chromium or remote.  [default: the fastest]",
)
json_option = click.option(
    "--json", "json_path", type=PATH, metavar="FILE", help="Write the report as JSON; - for standard output."
)
folder_option = click.option(
    "-o", "--out", "folder", type=PATH, metavar="DIR", help="The bundle's folder.  [default: MODEL.gpuconv]"
)
source_argument = click.argument("source", type=PATH, required=False, metavar="MODEL|BUNDLE")
pixels_option = click.option(
    "--pixels",
    metavar="LOW..HIGH|imagenet",
    help="What black and white become when --input gives a picture to a float input.  [default: 0..1]",
)
samples_option = click.option(
    "--samples",
    type=PATH,
    metavar="FILE|FOLDER",
    help="What to measure quantising on: an .npz, text or pictures.  [default: what --calibrate held out]",
)
gate_option = _pairs(
    "--gate", "gates", "NAME=LIMIT", "Judge quantising by max_kl, min_top1, max_perplexity_ratio or min_cosine."
)
