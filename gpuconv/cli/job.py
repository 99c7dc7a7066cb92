"""What the stages of one command line hand on to each other."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuconv.cli.output import progress_bar
from gpuconv.errors import UsageError
from gpuconv.footprint import Footprint
from gpuconv.options import Interface, Preprocessing
from gpuconv.text import decode

if TYPE_CHECKING:
    import numpy as np

    from gpuconv.bundle import Bundle
    from gpuconv.calibrate import Calibrator
    from gpuconv.compiler import Model, Scheduled
    from gpuconv.options import Destination
    from gpuconv.sources import Source

_PICTURE_KEYS = [each.name for each in dataclasses.fields(Preprocessing)]
_MODEL_KEYS = (
    "shapes",
    "dims",
    "outputs",
    "fix",
    "bounds",
    "state",
    "context",
    "stop_tokens",
    "entries",
    "keep_variables",
    "plugins",
    "image_inputs",
    *(f"image_{key}" for key in _PICTURE_KEYS),
    "dump",
)
_FLAGS = {
    "bounds": "bound",
    "entries": "add-entry",
    "plugins": "plugin",
    "stop_tokens": "stop-token",
    "shapes": "shape",
    "dims": "dim",
    "outputs": "output",
    "targets": "target",
    "image_inputs": "image-input",
}


class Job:
    """Each method runs the stages before it, unless an earlier command has."""

    def __init__(self) -> None:
        self.adapters: list[str] = []  # all that the command line names
        self.only_runs = False  # no bundle is kept, so it may as well suit this machine
        self.verifies = False  # then it has the plans of every GPU, as one that ships would
        self.json_on_stdout = False  # then all else goes to standard error
        self.footprint = Footprint()
        self.source: Path | None = None
        self.found: Source | None = None  # what `source` stands for, if it is a model
        self.interface = Interface()
        self.model: Model | None = None
        self.scheduled: Scheduled | None = None
        self.bundle: Bundle | None = None
        self._input_shapes: Mapping[str, tuple[int, ...]] = {}
        self._calibrator: Calibrator | None = None

    @property
    def adapter(self) -> str | None:
        return next(iter(self.adapters), None)

    def implied_targets(self, *, runs: bool = False) -> list[str]:
        from gpuconv.runtime.adapters import find_adapter, missing

        wanted: list[str | None] = [*self.adapters] or [None] * (runs or self.only_runs)
        chosen = [find_adapter(adapter) for adapter in wanted]
        if wanted == [None] and chosen[0].kind == "cpu":
            reason = missing().get(
                "webgpu", "WebGPU has only a software adapter, which is slower; --adapter software picks it"
            )
            click.echo(f"using the cpu adapter (WASM), since there is no GPU: {reason}", err=True)
        return [adapter.target for adapter in chosen]

    def _implied_gpus(self) -> list[str]:
        """A bundle that is not kept needs plans only for the adapters that will run it."""
        from gpuconv.runtime.adapters import find_adapter
        from gpuconv.runtime.variants import class_of

        wanted: list[str | None] = [*self.adapters] or [None]
        chosen = [find_adapter(adapter) for adapter in wanted] if self.only_runs and not self.verifies else []
        return list(map(class_of, chosen))

    def destinations(self, options: Mapping[str, Any]) -> list[Destination]:
        from gpuconv.api import choose_destinations, require_quantizing

        words = {
            key: options[key]
            for key in ("limits", "favor", "precision", "arithmetic", "weights", "tuning")
            if options.get(key)
        }
        destinations = choose_destinations(
            options.get("targets") or self.implied_targets(),
            overrides=options.get("limit", {}),
            keep_fp32=[name for item in options.get("keep_fp32", ()) for name in _names(item)],
            adapter=self.adapter,
            gpu=options.get("gpu") or self._implied_gpus(),
            max_size=options.get("max_size"),
            **words,
        )
        require_quantizing(destinations[0], options.get("calibrate"), options.get("calibrate_on"))
        return destinations

    def calibrator(self, options: Mapping[str, Any]) -> Calibrator:
        """One for the whole command line, once the model has been read."""
        from gpuconv.calibrate import Calibrator

        assert self.found
        self._calibrator = self._calibrator or Calibrator(
            self.found,
            dataclasses.replace(self.interface, samples=self._input_shapes),
            options.get("calibrate"),
            options.get("calibrate_on"),
            _note,
        )
        return self._calibrator

    def read(
        self, source: Path | None, options: Mapping[str, Any], inputs: Mapping[str, np.ndarray] | None = None
    ) -> Model:
        if self.source:
            refuse(
                {"MODEL": source, **{key: options.get(key) for key in _MODEL_KEYS}},
                "comes too late; give it to the first command",
            )
            if not self.model:
                raise UsageError(f"{self.source} is already a bundle; give the model itself")
            return self.model
        if not source:
            raise UsageError("no model was given; put its path after the first command")
        from gpuconv import compiler, plugins
        from gpuconv.inputs.pictures import input_shapes
        from gpuconv.sources import find_source

        for path in options.get("plugins") or ():
            plugins.load(path)
        found = find_source(source, _note)
        fix = {name: constant(name, text) for name, text in options["fix"].items()}
        pixels = {key: options.get(f"image_{key}") for key in _PICTURE_KEYS}
        named = options.get("image_inputs") or found.defaults.images
        images = found.defaults.pictures({name: pixels for name in named if name != "none"})
        if not images:
            refuse({f"image_{key}": value for key, value in pixels.items()}, "needs an --image-input NAME to apply to")
        self.interface = Interface.parse(
            options["shapes"],
            options["dims"],
            options["outputs"],
            fix,
            images,
            options.get("bounds"),
            options.get("state"),
            {name: find_source(path, _note).model for name, path in (options.get("entries") or {}).items()},
        )
        self.interface = dataclasses.replace(self.interface, keep_variables=bool(options.get("keep_variables")))
        decoding = options.get("context"), options.get("stop_tokens")
        if chosen := found.defaults.flags(self.interface, images, *decoding):
            _note(f"chose {chosen}")
        self.interface = found.defaults.complete(self.interface, *decoding)
        samples = self._input_shapes = input_shapes(found.model, self.interface, inputs or {})
        with progress_bar() as progress:
            model = compiler.read(
                found.model, dataclasses.replace(self.interface, samples=samples), options["dump"], progress
            )
        self.source, self.found, self.model = source, found, model
        for notice in model.notices:
            _note(notice)
        return model

    def lay_out(
        self, source: Path | None, options: Mapping[str, Any], inputs: Mapping[str, np.ndarray] | None = None
    ) -> Scheduled:
        from gpuconv import compiler

        if self.scheduled:
            refuse(
                {key: options[key] for key in options if key not in _MODEL_KEYS},
                "comes too late; give it to an earlier command",
            )
            self.read(source, options)
            return self.scheduled
        destinations = self.destinations(options)
        model = self.read(source, options, inputs)
        with progress_bar() as progress:
            if destinations[0].max_size or options.get("calibrate") is not None:
                from gpuconv.calibrate.fitting import Fitter

                fitted = Fitter(model, destinations, self.calibrator(options), progress).converted()
                self.scheduled, self.bundle = fitted.scheduled, fitted.bundle
            else:
                self.scheduled = compiler.schedule(model, destinations, progress)
        for notice in self.scheduled.notices:
            _note(notice)
        return self.scheduled

    def emit(
        self, source: Path | None, options: Mapping[str, Any], inputs: Mapping[str, np.ndarray] | None = None
    ) -> Bundle:
        from gpuconv import compiler

        scheduled = self.lay_out(source, options, inputs)
        if not self.bundle:
            assert self.found
            with progress_bar() as progress:
                self.bundle = self.found.finish(compiler.emit(scheduled, progress))
        return self.bundle

    def open(
        self, source: Path | None, options: Mapping[str, Any], inputs: Mapping[str, np.ndarray] | None = None
    ) -> Bundle:
        """The bundle at `source`, or the one that the model there converts to, with only the plans that were picked."""
        bundle, picks = self.open_whole(source, options, inputs)
        return bundle.narrowed(**picks)

    def open_whole(
        self, source: Path | None, options: Mapping[str, Any], inputs: Mapping[str, np.ndarray] | None = None
    ) -> tuple[Bundle, dict[str, Any]]:
        """With all its entries and plans, and the options that pick among them."""
        from gpuconv.bundle.store import is_bundle, load

        picks, rest = self.picks(
            options, converts=not self.scheduled and not self.bundle and not (source and is_bundle(source))
        )
        if source and not self.source and is_bundle(source):
            self.source, self.bundle = source, load(source)
        elif self.model or not self.bundle:
            return self.emit(source, rest, inputs), picks
        else:
            refuse({"MODEL": source}, "comes too late; give it to the first command")
        refuse(rest, f"applies to a model, and {self.source} is a bundle; drop it, or give the model")
        return self.bundle, picks

    @staticmethod
    def picks(options: Mapping[str, Any], *, converts: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        """The options that pick among plans, and the others. --gpu says what to convert for, or else it picks."""
        from gpuconv.gpus import find_gpu
        from gpuconv.runtime.variants import parse_features

        rest = dict(options)
        features = rest.pop("features", None)
        picks = {"entry": rest.pop("entry", None), "features": None if features is None else parse_features(features)}
        if not converts and (gpus := rest.pop("gpu", ())):
            refuse({"gpu": gpus[1:]}, "picks one GPU's plans here, so give it once")
            picks["gpu"] = find_gpu(gpus[0]).name if os.path.isfile(gpus[0]) else gpus[0]
        return picks, rest

    def open_at_sizes(
        self, source: Path | None, options: Mapping[str, Any], inputs: Mapping[str, np.ndarray]
    ) -> tuple[Bundle, dict[str, Any], Interface]:
        """As `open_whole`. If the bundle already exists, --shape and --dim pick among the sizes that it serves."""
        from gpuconv.bundle.store import is_bundle

        if not self.source and not (source and is_bundle(source)):
            return *self.open_whole(source, options, inputs), Interface()
        sizes = Interface.parse(options["shapes"], options["dims"])
        return *self.open_whole(source, {**options, "shapes": {}, "dims": {}}, inputs), sizes

    def still_inputs(self, bundle: Bundle, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Without the inputs that --fix or --output took out of the model, and with pictures fitted to it."""
        from gpuconv.inputs.pictures import fit_pictures

        inputs = fit_pictures(bundle.manifest, inputs)
        kept = {tensor.name for tensor in bundle.manifest.inputs}
        cut = self.model and self.interface.outputs
        return {
            name: array for name, array in inputs.items() if name in kept or not (cut or name in self.interface.fix)
        }

    def save(self, bundle: Bundle, folder: Path | None) -> Path:
        assert self.source
        folder = folder or default_folder(self.source)
        bundle.save(folder)
        return folder


def default_folder(model: Path, suffix: str = ".gpuconv") -> Path:
    from gpuconv.sources.names import is_name, is_repository, parse_name

    real = Path(os.path.realpath(model))
    return Path(
        (parse_name(model).stem if is_name(model) else real.name if is_repository(real) else real.stem) + suffix
    )


def _note(text: str) -> None:
    click.echo(f"note: {text}", err=True)


def refuse(options: Mapping[str, Any], reason: str) -> None:
    for key, value in options.items():
        if value:
            raise UsageError(f"{value if key == 'MODEL' else '--' + _FLAGS.get(key, key.replace('_', '-'))} {reason}")


def _names(item: str) -> list[str]:
    """A node's name, or a file with one on each line."""
    if not os.path.isfile(item):
        return [item]
    try:
        lines = decode(Path(item).read_bytes()).splitlines()
    except OSError as error:
        raise UsageError(f"cannot read {item}: {error.strerror}; check the path") from None
    return [line.strip() for line in lines if line.strip()]


def constant(name: str, text: str, flag: str = "--fix") -> Any:
    if text.endswith((".npy", ".npz")):
        from gpuconv.profile.samples import read_inputs

        return read_inputs(None, {name: text})[name]
    for attempt in text, text.lower(), f"[{text}]":
        try:
            return json.loads(attempt)
        except ValueError:
            continue
    try:
        return float(text)
    except ValueError:
        raise UsageError(f"{flag} {name} needs a number, a list such as 1,2,3 or a .npy file, not {text!r}") from None
