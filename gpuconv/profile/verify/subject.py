"""A model with its settings and its inputs, to be converted and run again with more of it in view."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gpuconv import compiler
from gpuconv.bundle import Bundle
from gpuconv.errors import InputError
from gpuconv.importers import detect_format, import_model
from gpuconv.ir import interpreter
from gpuconv.ir.graph import Graph
from gpuconv.options import Destination, Interface, matching
from gpuconv.profile.samples import Arrays
from gpuconv.profile.verify.difference import worst_error
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.session import Session


@dataclass(frozen=True)
class Subject:
    path: Path
    interface: Interface
    destination: Destination
    adapter: Adapter
    feed: Arrays
    outputs: tuple[str, ...]
    runs: int = 1  # a reference gives the last, and carries the model's own variables from each to the next
    pytorch: Callable[[Arrays], Arrays] | None = None  # runs what the file was exported from
    features: tuple[str, ...] | None = None  # of the variant that was checked

    @cached_property
    def format(self) -> str:
        return "tfjs" if self.path.is_dir() else detect_format(self.path)

    @cached_property
    def variables(self) -> Mapping[str, str]:
        """The state that is the model's own, and that its runtime keeps out of sight."""
        return self.graph().state if self.format == "tflite" else {}

    @property
    def is_half(self) -> bool:
        return self.destination.half

    def showing(self, tensors: Sequence[str]) -> Interface:
        """The interface in which these tensors are outputs too."""
        outputs = tuple(dict.fromkeys([*self.outputs, *tensors])) if tensors else self.interface.outputs
        samples = {name: array.shape for name, array in self.feed.items()}
        return dataclasses.replace(
            self.interface, outputs=outputs, samples=samples, state={} if tensors else self.interface.state
        )

    def graph(self, tensors: Sequence[str] = ()) -> Graph:
        """The model as it was imported, before any rewrite."""
        return import_model(self.path, self.showing(tensors))

    def interpret(self, tensors: Sequence[str] = ()) -> Arrays:
        graph, feed = self.graph(tensors), self.feed
        for _ in range(self.runs):
            results = interpreter.run(graph, feed)  # with the state, which a run does not return
            feed = feed | {name: results[output] for name, output in graph.state.items()}
        return {name: results[name] for name in (*self.outputs, *tensors)}

    def convert(self, tensors: Sequence[str] = (), **settings: Any) -> Bundle:
        return compile_model(self.path, self.showing(tensors), dataclasses.replace(self.destination, **settings))

    def run(self, bundle: Bundle, feed: Arrays | None = None) -> Arrays:
        feed = self.feed if feed is None else feed
        with Session(bundle, adapter=self.adapter, features=self.features) as session:
            return session.run({tensor.name: feed[tensor.name] for tensor in bundle.manifest.inputs})

    def error(self, bundle: Bundle, expected: Arrays, feed: Arrays | None = None) -> float:
        """Infinite if the run stops, as it does when float16 overflows."""
        try:
            return worst_error(self.run(bundle, feed), expected)
        except InputError:
            return math.inf

    @cached_property
    def full_feed(self) -> Arrays:
        """The inputs as the model declares them: with those that --fix made constants, and pictures prepared."""
        if not (changed := (*self.interface.fix, *self.interface.images)):
            return self.feed
        graph = import_model(self.path, dataclasses.replace(self.showing(()), outputs=changed))
        return {**self.feed, **interpreter.run(graph, self.feed)}


def compile_model(model: Any, interface: Interface, destination: Destination) -> Bundle:
    read = compiler.read(model, interface)
    # A part of a model lacks some of its nodes.
    kept = frozenset(name for name in destination.keep_fp32 if matching(name, read.sources))
    return compiler.emit(compiler.schedule(read, [dataclasses.replace(destination, keep_fp32=kept)]))


def one_entry(
    bundle: Bundle, model: Path, interface: Interface, destination: Destination
) -> tuple[Bundle, Path, Interface]:
    """The bundle's entry as a model of its own. What it writes for other entries can be seen only in a fresh bundle."""
    manifest = bundle.manifest
    own = {state.input: state.output for state in manifest.state if state.output and not state.unread}
    alone = dataclasses.replace(interface, entries={}, seen=set(), state=own, context=None, longest=interface.context)
    if manifest.entry in interface.entries:
        model, alone = Path(interface.entries[manifest.entry]), dataclasses.replace(alone, outputs=())
    if len(own) < len(manifest.state):
        fresh = compile_model(model, alone, destination)
        bundle = Bundle(
            dataclasses.replace(
                fresh.manifest,
                entry=manifest.entry,
                text=manifest.text,  # for the range of made-up tokens
                variants=[dataclasses.replace(variant, entry=manifest.entry) for variant in fresh.manifest.variants],
            ),
            fresh.blobs,
        )
    return bundle, model, alone
