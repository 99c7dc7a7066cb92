"""Measures candidate tiles for each kernel of a model on an adapter, within a budget of time."""

import dataclasses
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from gpuconv import compiler
from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import evaluate
from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import Encoding, is_float
from gpuconv.ir.graph import Graph, with_inputs
from gpuconv.ir.nodes import Foreign, Input, Map, MatMul, Node, Stored, Weights
from gpuconv.layout import lay_out
from gpuconv.options import Destination
from gpuconv.progress import Progress
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.browser.link import PageError
from gpuconv.runtime.session import Session
from gpuconv.schedule import Scheduler
from gpuconv.schedule.classes import whole_range
from gpuconv.schedule.few_rows import as_matvec
from gpuconv.schedule.tiling.choose import choose_tile, possible_tiles
from gpuconv.schedule.tiling.few_tiles import has_few_rows
from gpuconv.schedule.tiling.gemm_tiles import ranked_gemms
from gpuconv.schedule.tiling.signature import signature
from gpuconv.schedule.tiling.tiles import Choice
from gpuconv.schedule.tiling.tuning import Tuning
from gpuconv.schedule.variant import Variant

_BATCH = 8
_TOLERANCE = 1e-4
_CLEAR_WIN = 0.98  # a choice that is not this much quicker than the model's own may be noise


@dataclass
class _Subject:
    """One kind of kernel, alone in a graph whose inputs stand in for whatever it read."""

    key: str
    graph: Graph
    sizes: Mapping[str, int]
    count: int
    waiting: Iterator[Choice]
    usual: Choice


class _Forced(dict[str, Choice]):
    """A tuning with one choice for every kernel."""

    def get(self, key: str, default: Any = None) -> Choice:
        return self[""]


def tune(
    graphs: Sequence[Graph],
    destination: Destination,
    adapter: Adapter,
    tuning: Tuning,
    seconds: float,
    save: Callable[[], None],
    progress: Progress,
) -> tuple[float, float]:
    """Add trials to `tuning`, saving as it goes. Returns the microseconds of the measured kernels before and after."""
    deadline = time.monotonic() + seconds
    destination = dataclasses.replace(destination, tuning={}, tuned_on=None, gpus=destination.gpus[:1])
    subjects = active = _subjects(graphs, destination, tuning)

    def promise(subject: _Subject) -> float:
        """Time in the model, over how much has been tried already. What is unmeasured comes first."""
        trials = tuning.trials.get(subject.key, {})
        return subject.count * min((us for us in trials.values() if us is not None), default=np.inf) / (1 + len(trials))

    while active and (left := deadline - time.monotonic()) > 0:
        progress("tuning", round(seconds - left), round(seconds))
        subject = max(active, key=promise)
        if choices := list(islice(subject.waiting, _BATCH)):
            _try(subject, choices, destination, adapter, tuning.trials.setdefault(subject.key, {}))
            save()
        else:
            active = [other for other in active if other is not subject]
    best = tuning.choices
    measured = [(s.count, tuning.trials[s.key], s.usual, best[s.key]) for s in subjects if s.key in best]
    before = sum(count * (trials.get(usual) or 0) for count, trials, usual, _ in measured)
    return before, sum(count * (trials[chosen] or 0) for count, trials, _, chosen in measured)


def _subjects(graphs: Sequence[Graph], destination: Destination, tuning: Tuning) -> list[_Subject]:
    """Of every class of sizes."""
    subjects: dict[str, _Subject] = {}
    for graph in graphs:
        scheduler = Scheduler(lay_out(graph, destination, Counter(), alone=len(graphs) == 1), destination, Counter())
        for schedule in (each for each in scheduler.schedules() if not each.variant.features):
            sized, variant = scheduler.graph_for(schedule.sizes), schedule.variant
            for node in filter(_can_be_tuned, sized.nodes):
                scheduled = as_matvec(node) if has_few_rows(node, variant) else node
                if (key := signature(scheduled, variant)) not in subjects:
                    usual, *others = _candidates(scheduled, variant)
                    fresh = [choice for choice in [usual, *others] if choice not in tuning.trials.get(key, {})]
                    sizes = variant.samples[len(variant.samples) // 2]
                    subjects[key] = _Subject(key, _alone(node, sized), sizes, 0, iter(fresh), usual)
                subjects[key].count += 1
    return list(subjects.values())


def _can_be_tuned(node: Node) -> bool:
    heavy = bool(node.operands) and not isinstance(node, Map | Foreign) and is_float(node.dtype)
    return heavy and 0 not in node.shape and not any(operand.body.lookups for operand in node.operands)


def _alone(node: Node, graph: Graph) -> Graph:
    """Over its own weights, and inputs in place of what is computed."""
    computed = [source for source in node.inputs if not isinstance(source, Weights)]
    inputs = {
        source: Input(name=f"in{n}", dims=source.shape, element=source.dtype) for n, source in enumerate(computed)
    }
    stand_ins = {
        source: given
        if source.encoding is Encoding.WORD
        else Stored(operands=(given.read(),), encoding=source.encoding)
        for source, given in inputs.items()
    }
    result = dataclasses.replace(with_inputs(node, stand_ins), encoding=Encoding.WORD)
    return Graph(tuple(inputs.values()), {"out": result}, graph.symbols)


def _candidates(node: Node, variant: Variant) -> list[Choice]:
    """The untuned choice first, then the others from the most promising down."""
    if isinstance(node, MatMul):
        return ranked_gemms(node, variant)
    return list(map(Choice, dict.fromkeys([choose_tile(node, variant), *possible_tiles(node, variant)])))


def _try(
    subject: _Subject,
    choices: list[Choice],
    destination: Destination,
    adapter: Adapter,
    trials: dict[Choice, float | None],
) -> None:
    """The untuned choice runs beside each batch. It gives the result to check against, and a scale against drift."""
    choices = list(dict.fromkeys([subject.usual, *choices]))
    bundles = [_compile(subject, choice, destination) for choice in choices]
    if adapter.in_browser:
        bundles = [_at_sizes(bundle, subject.sizes) for bundle in bundles]
    sizes, random = subject.sizes, np.random.default_rng(0)
    shapes = [[ix.evaluate(dim, sizes) for dim in node.shape] for node in subject.graph.inputs]
    arrays = [
        (random.random(shape, np.float32) - 0.25).astype(x.dtype) for shape, x in zip(shapes, subject.graph.inputs)
    ]

    results: list[Any] = [np.inf] * len(choices)
    programs = {}
    with ExitStack() as stack:
        with ThreadPoolExecutor(os.cpu_count()) as pool:  # drivers compile outside Python's lock
            sessions = [pool.submit(lambda b: stack.enter_context(Session(b, adapter=adapter)), b) for b in bundles]
        for number, session in enumerate(sessions):
            try:
                results[number] = session.result().program.run(arrays, sizes)["out"]
                programs[number] = session.result().program
            except PageError:  # a browser's compiler may refuse a tile that its limits allow
                if not number:
                    raise
        times = [1e3 * programs[n].time_steady(sizes) if n in programs else np.inf for n in range(len(choices))]
    scale = (trials.setdefault(subject.usual, round(times[0], 3)) or 0) / max(times[0], 1e-9)
    for choice, result, us in list(zip(choices, results, times))[1:]:
        right = np.allclose(result, results[0], rtol=0, atol=_TOLERANCE * np.nanmax(np.abs(results[0])), equal_nan=True)
        unclear = _CLEAR_WIN < us / max(times[0], 1e-9) <= 1
        trials[choice] = round((times[0] * 1.001 if unclear else us) * scale, 3) if right else None


def _at_sizes(bundle: Bundle, sizes: Mapping[str, int]) -> Bundle:
    """A page works sizes out from the inputs' shapes, which here may be any formula of them."""
    symbols = [dataclasses.replace(s, inner=False, value=sizes[s.name]) for s in bundle.manifest.symbols]
    inputs = [dataclasses.replace(x, shape=[evaluate(dim, sizes) for dim in x.shape]) for x in bundle.manifest.inputs]
    return Bundle(dataclasses.replace(bundle.manifest, symbols=symbols, inputs=inputs), bundle.blobs)


def _compile(subject: _Subject, choice: Choice, destination: Destination) -> Bundle:
    forced = dataclasses.replace(destination, tuning=_Forced({"": choice}))
    [schedule, *_] = Scheduler(subject.graph, forced, Counter()).for_class(whole_range(subject.graph))
    return compiler.emit_alone(subject.graph, schedule)
