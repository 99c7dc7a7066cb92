"""Options that a source implies. Each yields to what the user gave."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuconv.errors import as_typed
from gpuconv.options import Interface, Range, ShapeSpec


@dataclass(frozen=True)
class Defaults:
    declared: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)  # each input's shape in the file
    shapes: Mapping[str, ShapeSpec] = field(default_factory=dict)
    dims: Mapping[str, Range] = field(default_factory=dict)
    images: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # as `convert` takes them
    entries: Mapping[str, Path] = field(default_factory=dict)
    context: int | None = None
    stop_tokens: tuple[int, ...] = ()
    suppressed: Mapping[int, int] = field(default_factory=dict)

    def pictures(self, given: Any) -> Any:
        """`image_inputs`, with the settings that it leaves out filled in. None stands for all that there are."""
        if given is None:
            return self.images
        if not isinstance(given, Mapping):
            return given  # for the parser to refuse
        return {name: _overlay(self.images.get(name, {}), settings) for name, settings in given.items()}

    def complete(self, given: Interface, context: Any = None, stop_tokens: Any = ()) -> Interface:
        """With --state or --output, a decoder is an ordinary model."""
        shapes = {**self.shapes, **given.shapes}
        resized = {  # --shape has given these a size, or another name
            old
            for name, shape in given.shapes.items()
            for old, new in zip(self.shapes.get(name) or self.declared.get(name, ()), shape)
            if old != new
        }
        dims = {name: sizes for name, sizes in self.dims.items() if name not in resized}
        entries = {**({} if given.outputs else self.entries), **given.entries}
        dims = dims if entries or not self.entries else {}  # they are the encoder's
        dims |= given.dims
        whole = dataclasses.replace(given, shapes=shapes, dims=dims, entries=entries, suppressed=self.suppressed)
        if context is None and not given.state and not given.outputs:
            context = self.context
        return whole.as_decoder(context, stop_tokens or (() if context is None else self.stop_tokens))

    def flags(self, given: Interface, pictures: Mapping[str, Mapping[str, Any]], context: Any, stops: Any) -> str:
        """What was chosen, as the flags that would change it. `pictures` is the result of that method."""
        whole = self.complete(given, context, stops)
        words = [f"--context {whole.context}"] if whole.context and context is None else []
        words += [f"--stop-token {token}" for token in whole.stop_tokens if not stops]
        for flag, own, others in ("shape", whole.shapes, given.shapes), ("dim", whole.dims, given.dims):
            words += [f"--{flag} {as_typed(f'{name}={_spell(own[name])}')}" for name in own if name not in others]
        for name in filter(self.images.__contains__, pictures):
            kept = {key: value for key, value in self.images[name].items() if pictures[name].get(key) is value}
            words.append(f"--image-input {as_typed(name)}")
            words += [f"--image-{key}" + ("" if value is True else f" {value}") for key, value in kept.items()]
        return " ".join(words)


def _overlay(under: Mapping[str, Any], over: Any) -> Any:
    if not isinstance(over, Mapping):
        return over
    given = {key: value for key, value in over.items() if value is not None}
    dropped = ("fit", "crop") if "fit" in given or "crop" in given else ()
    return {key: value for key, value in under.items() if key not in dropped} | given


def _spell(value: Range | ShapeSpec) -> str:
    if not isinstance(value, Range):
        return ",".join(map(str, value))
    return str(value.minimum) + f"..{value.maximum}" * (value.maximum > value.minimum)
