"""Measures candidate tiles for each kernel of a model on the local adapter, within a budget of time."""

import dataclasses
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.compiler import Compilation
from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import is_float
from gpuconv.ir.graph import Graph, with_inputs
from gpuconv.ir.nodes import Foreign, Input, Map, MatMul, Node
from gpuconv.layout import lay_out
from gpuconv.options import Destination
from gpuconv.progress import Progress
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.session import Session
from gpuconv.schedule import schedule
from gpuconv.schedule.choose import choose_tile, must_expand, possible_tiles, signature
from gpuconv.schedule.gemm_tiles import ranked_gemms
from gpuconv.schedule.sizes import typical
from gpuconv.schedule.tiles import Choice
from gpuconv.schedule.tuning import Tuning

_BATCH = 8
_TOLERANCE = 1e-4
_CLEAR_WIN = 0.98  # a choice that is not this much quicker than the model's own may be noise


@dataclass
class _Subject:
    """One kind of kernel, alone in a graph whose inputs stand in for whatever it read."""

    key: str
    graph: Graph
    count: int
    waiting: Iterator[Choice]
    usual: Choice


def tune(
    graph: Graph,
    destination: Destination,
    adapter: Adapter,
    tuning: Tuning,
    seconds: float,
    save: Callable[[], None],
    progress: Progress,
) -> tuple[float, float]:
    """Add trials to `tuning`, saving as it goes. Returns the microseconds of the measured kernels before and after."""
    deadline = time.monotonic() + seconds
    destination = dataclasses.replace(destination, tuning={}, half=False)
    subjects = active = _subjects(graph, destination, tuning)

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


def _subjects(graph: Graph, destination: Destination, tuning: Tuning) -> list[_Subject]:
    nodes = [
        node
        for node in lay_out(graph, destination, must_expand).nodes
        if node.operands and not isinstance(node, Map | Foreign)
    ]
    nodes = [
        node
        for node in nodes
        if is_float(node.dtype) and 0 not in node.shape and not any(o.body.lookups for o in node.operands)
    ]
    counts = Counter(signature(node, destination) for node in nodes)
    subjects = []
    for key, node in {signature(node, destination): node for node in nodes}.items():
        stand_ins = [
            Input(name=f"in{n}", dims=source.shape, element=source.dtype) for n, source in enumerate(node.inputs)
        ]
        alone = Graph(tuple(stand_ins), {"out": with_inputs(node, dict(zip(node.inputs, stand_ins)))}, graph.symbols)
        usual, *others = _candidates(node, destination)
        fresh = [choice for choice in [usual, *others] if choice not in tuning.trials.get(key, {})]
        subjects.append(_Subject(key, alone, counts[key], iter(fresh), usual))
    return subjects


def _candidates(node: Node, destination: Destination) -> list[Choice]:
    """The untuned choice first, then the others from the most promising down."""
    if isinstance(node, MatMul):
        return ranked_gemms(node, destination)
    return list(map(Choice, dict.fromkeys([choose_tile(node, destination), *possible_tiles(node, destination)])))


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
    sizes = {symbol.name: typical(symbol.size) for symbol in subject.graph.symbols}
    random = np.random.default_rng(0)
    shapes = [[ix.evaluate(dim, sizes) for dim in node.shape] for node in subject.graph.inputs]
    arrays = [random.random(shape, np.float32) - 0.25 for shape in shapes]
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # drivers compile outside Python's lock
        sessions = list(pool.map(lambda bundle: Session(bundle, adapter=adapter), bundles))
    results, times = [], []
    for session in sessions:
        results.append(session.program.run(arrays, sizes)["out"])
    for session in sessions:
        with session:
            times.append(1e3 * session.program.time_steady(sizes))
    scale = (trials.setdefault(subject.usual, round(times[0], 3)) or 0) / max(times[0], 1e-9)
    for choice, result, us in list(zip(choices, results, times))[1:]:
        right = np.allclose(result, results[0], rtol=0, atol=_TOLERANCE * np.nanmax(np.abs(results[0])), equal_nan=True)
        unclear = _CLEAR_WIN < us / max(times[0], 1e-9) <= 1
        trials[choice] = round((times[0] * 1.001 if unclear else us) * scale, 3) if right else None


def _compile(subject: _Subject, choice: Choice, destination: Destination) -> Bundle:
    forced = dataclasses.replace(destination, tuning={subject.key: choice})
    compilation = Compilation()
    compilation.describe(subject.graph)
    compilation.schedules.append((forced, schedule(subject.graph, forced, Counter())))
    return compilation.emit()
