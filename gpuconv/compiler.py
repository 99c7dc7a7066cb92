"""The pipeline: `read` a model, `schedule` it for each target, and `emit` the bundle."""

import dataclasses
import gc
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from gpuconv import __version__
from gpuconv.bundle import Bundle, codec, manifest
from gpuconv.bundle.quantization import Coded, Quantization
from gpuconv.dump import Dump
from gpuconv.errors import UsageError, choices
from gpuconv.importers import import_entries
from gpuconv.importers.decoders.names import is_by_token, refusal
from gpuconv.ir.control import changes
from gpuconv.ir.dtypes import storage_type
from gpuconv.ir.graph import Graph
from gpuconv.ir.index import high
from gpuconv.ir.nodes import Node, Quantized
from gpuconv.layout import lay_out
from gpuconv.options import Destination, Interface, matching
from gpuconv.passes import clean
from gpuconv.passes.state import keep_state, simplify_around_state
from gpuconv.passes.state.rooms import Room, match_state, plan_rooms
from gpuconv.progress import Progress, quiet
from gpuconv.quantize import Choice, Quantizer
from gpuconv.quantize.formats import uniform
from gpuconv.quantize.tensors import Tensor, find_tensors, with_codes
from gpuconv.schedule import Schedule, Scheduler
from gpuconv.targets.assets import Assets, encode_size
from gpuconv.targets.variants import gather_variants


@dataclass(frozen=True)
class Entry:
    """One graph, simplified, with its interface in the model's own types."""

    interface: manifest.Entry
    graph: Graph
    rewrites: Counter[str]


@dataclass(frozen=True)
class Model:
    entries: list[Entry]
    sources: frozenset[str]  # the names of the model's own nodes
    dump: Dump
    decoder: manifest.Decoder | None = None
    quantization: Quantization | None = None  # once its weights have been through that

    @property
    def graph(self) -> Graph:
        return self.entries[0].graph

    @property
    def notices(self) -> list[str]:
        return list(dict.fromkeys(notice for entry in self.entries for notice in entry.graph.notices))


@dataclass(frozen=True)
class Scheduled:
    """For each destination, every variant of every entry, by that entry's name. The first is the main one."""

    model: Model
    targets: list[tuple[Destination, list[tuple[str, Schedule]]]]
    notices: list[str]


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """A conversion makes millions of small objects that last, and Python would spend a third of it on those."""
    before = gc.get_threshold()
    gc.set_threshold(max(before[0], 1_000_000) if before[0] else 0, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)


@_seldom_collecting()
def read(source: Any, interface: Interface, dump: Path | None = None, progress: Progress = quiet) -> Model:
    progress("importing", 0, None)
    writer = Dump(dump)
    model = prepare(import_entries(source, interface), interface.images, interface.state, writer, progress)
    return dataclasses.replace(model, decoder=_decoder(model, interface)) if interface.context else model


def _decoder(model: Model, interface: Interface) -> manifest.Decoder:
    main, *others = (entry.interface for entry in model.entries)
    words, written = main.outputs[0].shape[-1], [state for state in main.state if state.output]
    if all(state.grows is None for state in written):
        raise refusal(f"{written[0].output!r} is not {written[0].input!r} with the new tokens added")
    for token in interface.stop_tokens:
        if not 0 <= token < words:
            raise UsageError(f"--stop-token is {token}, and the model's ids are 0..{words - 1}")
    return manifest.Decoder(
        tokens=main.inputs[0].name,
        context=interface.context or 0,
        chunk=high(model.graph.inputs[0].shape[1]),
        vocabulary=words,
        stop=list(interface.stop_tokens),
        rewinds=all(state.grows is not None or is_by_token(state.input) for state in written),
        before=[entry.name for entry in others if any(state.output for state in entry.state)],
    )


def prepare(
    graphs: Mapping[str, Graph],
    images: Collection[str] = (),
    state: Mapping[str, str] | None = None,
    dump: Dump | None = None,
    progress: Progress = quiet,
) -> Model:
    """Simplify imported graphs, and join them by their state."""
    own = {name: output for graph in graphs.values() for name, output in graph.state.items()}
    dump, pairs = dump or Dump(None), match_state(list(graphs.values()), {**own, **(state or {})})
    progress("simplifying", 0, None)
    fired = {name: Counter[str]() for name in graphs}
    simple = {
        name: simplify_around_state(dump.graph("import", graph), pairs, fired[name]) for name, graph in graphs.items()
    }
    rooms = plan_rooms(list(simple.values()), pairs)
    types = {node.name: node for graph in graphs.values() for node in graph.inputs}
    entries = []
    for name, graph in simple.items():
        graph = dump.graph("simplify", clean(keep_state(graph, rooms)) if rooms else graph)
        entries.append(Entry(_describe(name, graphs[name], graph, images, rooms, types), graph, fired[name]))
    sources = frozenset(name for graph in graphs.values() for node in graph.nodes for name in node.sources)
    return Model(entries, sources, dump)


def quantizable(model: Model, destination: Destination) -> list[Tensor]:
    graphs = [entry.graph for entry in model.entries]
    return find_tensors(graphs, kept_nodes(model, destination), short=not destination.weight_bits)


def quantized(model: Model, choice: Choice, samples: str = "none", seen: Sequence[str] = ()) -> Model:
    entries = []
    for entry in model.entries:
        fired = Counter(entry.rewrites)
        entries.append(dataclasses.replace(entry, graph=with_codes(entry.graph, choice.codes, fired), rewrites=fired))
    return dataclasses.replace(model, entries=entries, quantization=Quantization(choice.tensors, samples, list(seen)))


def with_uniform_codes(model: Model, destination: Destination, progress: Progress = quiet) -> Model:
    """`--weights`, unless calibration has seen to it."""
    if not destination.weight_bits or model.quantization:
        return model
    return quantized(
        model, Quantizer(quantizable(model, destination), None, uniform(destination.weight_bits), progress).choose()
    )


@_seldom_collecting()
def schedule(model: Model, destinations: Sequence[Destination], progress: Progress = quiet) -> Scheduled:
    targets, notices = [], []
    model = with_uniform_codes(model, destinations[0], progress)
    for destination in destinations:
        destination = dataclasses.replace(destination, keep_fp32=kept_nodes(model, destination))
        target, schedules = destination.target, list[tuple[str, Schedule]]()
        for entry in model.entries:
            progress(f"laying out for {target}", 0, None)
            fired = Counter(entry.rewrites)
            laid = lay_out(entry.graph, destination, fired, alone=len(model.entries) == 1)
            graph = model.dump.graph(f"layout-{target}", laid)
            scheduler = Scheduler(graph, destination, fired, progress)
            found = scheduler.schedules()
            model.dump.schedule(f"schedule-{target}", found[0])
            schedules += [(entry.interface.name, each) for each in found]
            notices += scheduler.notices
        targets.append((destination, schedules))
    return Scheduled(model, targets, notices)


@_seldom_collecting()
def emit(scheduled: Scheduled, progress: Progress = quiet) -> Bundle:
    model, assets, builds = scheduled.model, Assets(), list[tuple[str, manifest.Build]]()
    for destination, schedules in scheduled.targets:
        target = import_module(f"gpuconv.targets.{destination.target}")
        names, found = zip(*schedules)
        builds += zip(names, target.emit_plans(found, assets, progress))
    kernels, plans, variants = gather_variants(builds, assets)
    model.dump.plans(plans, kernels)
    first, *others = (entry.interface for entry in model.entries)
    gpus = {gpu.name: gpu for each, _ in scheduled.targets if each.traits.workgroups for gpu in each.gpus}
    record = _record(model)
    listed = assets.add_blob("codes", "json", codec.encode_build(record)) if record.tensors else None
    contents = manifest.Manifest(
        format=manifest.FORMAT,
        version=manifest.VERSION,
        generator=f"gpuconv {__version__}",
        symbols=first.symbols,
        inputs=first.inputs,
        outputs=first.outputs,
        blobs=assets.blobs,
        kernels=kernels,
        plans=plans,
        state=first.state,
        notices=[*model.notices, *scheduled.notices],
        entry=first.name,
        entries=others,
        gpus=[manifest.Gpu(gpu.name, gpu.like) for gpu in gpus.values()],
        variants=variants,
        decoder=model.decoder,
        quantization=listed,
    )
    return Bundle(contents, assets.data)


def compile_graph(graph: Graph, destinations: Sequence[Destination]) -> Bundle:
    return emit(schedule(prepare({manifest.MAIN: graph}), destinations))


def emit_alone(graph: Graph, only: Schedule) -> Bundle:
    """A bundle of one plan, for a graph that has been through the earlier stages some other way."""
    entry = Entry(_describe(manifest.MAIN, graph, graph, (), {}, {}), graph, Counter())
    return emit(Scheduled(Model([entry], frozenset(), Dump(None)), [(only.variant, [(manifest.MAIN, only)])], []))


def kept_nodes(model: Model, destination: Destination) -> frozenset[str]:
    """Those that `--keep-fp32` names or matches."""
    kept = set[str]()
    for name in sorted(destination.keep_fp32):
        if not (found := matching(name, model.sources)):
            problem = "matches no node of the model" if "*" in name else "is no node of the model and no file"
            raise UsageError(f"--keep-fp32 names {name!r}, which {problem}; {choices(name, sorted(model.sources))}")
        kept.update(found)
    return frozenset(kept)


def _record(model: Model) -> Quantization:
    """With the tensors that the file had quantised already."""
    readers: dict[Quantized, list[str]] = {}
    for node in (node for entry in model.entries for node in entry.graph.nodes):
        for source in node.inputs:
            if isinstance(source, Quantized) and not source.zeros_in_scales:
                readers.setdefault(source, []).extend(node.sources[-1:])
    own = [Coded(names, list(x.dims), x.bits, math.prod(x.block), x.held_bytes) for x, names in readers.items()]
    record = model.quantization or Quantization([])
    return dataclasses.replace(record, tensors=[*record.tensors, *own])


def _describe(
    name: str,
    original: Graph,
    graph: Graph,
    images: Collection[str],
    rooms: Mapping[str, Room],
    types: Mapping[str, Node],
) -> manifest.Entry:
    """`types` has the inputs of all entries, for state that this one only writes."""
    own = {node.name: node for node in original.inputs}
    inputs, state = [], []
    for node in graph.inputs:
        room = rooms.get(node.name)
        inputs.append(_tensor(node.name, own.get(node.name) or types[node.name], node.name in images))
        if placement := original.placements.get(node.name):
            inputs[-1] = dataclasses.replace(inputs[-1], placement=list(map(encode_size, placement)))
        if room and node.name not in own:
            inputs[-1] = dataclasses.replace(inputs[-1], shape=list(room.shape))
        if room:
            left = original.outputs.get(room.output) or own[node.name]
            source = room.output if room.output in original.outputs else ""
            shape = list(map(encode_size, left.shape))
            state.append(manifest.State(node.name, source, shape, list(room.shape), room.grows, node.name not in own))
    outputs = [_tensor(key, node, False) for key, node in original.outputs.items() if key in graph.outputs]
    inner, values = set(changes(graph.control)), {key: encode_size(size) for key, size in original.derived.items()}
    symbols = [
        manifest.Symbol(s.name, s.minimum, s.maximum, s.step, s in inner, values.get(s.name)) for s in graph.symbols
    ]
    return manifest.Entry(name, symbols, inputs, outputs, state)


def _tensor(name: str, node: Node, image: bool) -> manifest.Tensor:
    return manifest.Tensor(
        name, node.dtype.name, storage_type(node.dtype).name, list(map(encode_size, node.shape)), image
    )
