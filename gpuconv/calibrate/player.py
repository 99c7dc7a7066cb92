"""Plays samples through a model's entries, and carries its state between them on the host."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuconv import compiler
from gpuconv.bundle.manifest import Entry, Tensor
from gpuconv.importers import import_entries
from gpuconv.importers.decoders import names
from gpuconv.inputs.arrays import Arrays
from gpuconv.options import Interface
from gpuconv.passes.state.rooms import match_state

Run = Callable[[Entry, Arrays], Arrays]
MASKS = ("attention_mask", "decoder_attention_mask")
POSITIONS = ("position_ids", "decoder_position_ids", "cache_position", "input_pos")
BESIDE_TOKENS = (*MASKS, *POSITIONS, "token_type_ids", names.BRANCH)  # inputs that follow from the tokens


@dataclass(frozen=True)
class Sample:
    """A decoder gets the `tokens`, and its encoder, if it has one, the `inputs`."""

    inputs: Arrays
    tokens: tuple[int, ...] = ()
    digest: str = ""  # of what it was made from

    @staticmethod
    def of(inputs: Arrays, tokens: Sequence[int] = ()) -> "Sample":
        parts = [np.asarray(array, np.float32).tobytes() for array in (tokens, *map(inputs.get, sorted(inputs)))]
        return Sample(inputs, tuple(map(int, tokens)), hashlib.sha256(b"".join(parts)).hexdigest()[:16])


class Player:
    """`model` is a plain import: its state is inputs and outputs, and a decoder gives every position's logits."""

    def __init__(self, source: Any, interface: Interface) -> None:
        graphs = import_entries(source, dataclasses.replace(interface, all_logits=True))
        own = {name: output for graph in graphs.values() for name, output in graph.state.items()}
        self.state = match_state(list(graphs.values()), {**own, **interface.state})
        plain = {name: dataclasses.replace(graph, state={}) for name, graph in graphs.items()}
        self.model = compiler.prepare(plain, interface.images)
        self.main, *others = (entry.interface for entry in self.model.entries)
        feeding = [entry for entry in others if any(tensor.name in self.state.values() for tensor in entry.outputs)]
        self.entries = [*feeding, self.main]  # in the order in which they run
        self.optional = [entry for entry in others if entry not in feeding]  # run if a sample has their inputs
        self.tokens = self._find_decoder()
        self._context = interface.context

    def _find_decoder(self) -> Tensor | None:
        """Its input of tokens. A cache that the user left as inputs and outputs is carried too."""
        outputs = [tensor.name for tensor in self.main.outputs]
        cache = {t.name: names.present_of(t.name, outputs) for t in self.main.inputs if names.is_past(t.name)}
        state = {name: output for name, output in cache.items() if output} | self.state
        given = [t for t in self.main.inputs if t.name not in state and t.name not in BESIDE_TOKENS]
        if not cache or names.LOGITS not in outputs or len(given) != 1 or given[0].name not in names.TOKENS:
            return None
        if len(given[0].shape) != 2 or span(self.main, given[0].shape[0])[0] != 1:
            return None
        self.state = state
        return given[0]

    @property
    def inputs(self) -> list[Tensor]:
        """What a sample must have, beside a decoder's tokens."""
        entries = self.entries[:-1] if self.tokens else self.entries
        return list({t.name: t for entry in entries for t in entry.inputs if t.name not in self.state}.values())

    @property
    def chunk(self) -> range:
        """How many tokens a decoder takes in one run."""
        assert self.tokens
        return span(self.main, self.tokens.shape[1])

    @property
    def words(self) -> int:
        return int(next(tensor for tensor in self.main.outputs if tensor.name == names.LOGITS).shape[-1])

    @property
    def gives_every_position(self) -> bool:
        """Some decoders' files compute only the last position's logits."""
        logits = next((tensor for tensor in self.main.outputs if tensor.name == names.LOGITS), None)
        return not self.tokens or not logits or any(dim != 1 for dim in logits.shape[:-1])

    @property
    def longest(self) -> int:
        """How many tokens a decoder's sample may have."""
        own = (t for t in self.main.inputs if t.name in self.state and not names.is_of_source(t.name))
        room = max((len(span(self.main, dim)) - 1 for tensor in own for dim in tensor.shape[1:]), default=0)
        masks = [span(self.main, t.shape[-1])[-1] for t in self.main.inputs if t.name in MASKS]
        return self._context or min([max(room, self.chunk[-1]), *masks])

    @property
    def is_stream(self) -> bool:
        """Whether state goes on from sample to sample, as a recurrent model's does."""
        shapes = (t.shape for entry in self.entries for t in entry.inputs if t.name in self.state)
        return not self.tokens and all(isinstance(dim, int) for shape in shapes for dim in shape)

    def runs(self, sample: Sample, chunk: int | None = None) -> Iterator[tuple[Entry, Arrays]]:
        """Each run's inputs, but for the state."""
        for entry in [*self.entries, *self.optional]:
            if entry is self.main and self.tokens:
                for seen in range(0, len(sample.tokens), step := chunk or self.chunk[-1]):
                    if len(ids := sample.tokens[seen : seen + step]) in self.chunk:
                        yield entry, self.step(ids, seen)
            elif all(t.name in sample.inputs or t.name in self.state for t in entry.inputs):
                yield entry, {t.name: sample.inputs[t.name] for t in entry.inputs if t.name in sample.inputs}

    def step(self, ids: Sequence[int], seen: int) -> Arrays:
        return token_feed(self.main, [t for t in self.main.inputs if t.name not in self.state], ids, seen)

    def carried(self, run: Run, held: Arrays, kept: Sequence[str] = ()) -> Run:
        """`run`, with the state in `held`, which starts as zeros. What is `kept`, the callee holds itself."""

        def with_state(entry: Entry, feed: Arrays) -> Arrays:
            sizes = {dim: n for t in entry.inputs if t.name in feed for dim, n in zip(t.shape, feed[t.name].shape)}
            state = {
                t.name: held[t.name] if t.name in held else least(entry, t, sizes)
                for t in entry.inputs
                if t.name in self.state and t.name not in kept
            }
            outputs = run(entry, state | feed)
            held.update((name, outputs[output]) for name, output in self.state.items() if output in outputs)
            return {name: array for name, array in outputs.items() if name not in self.state.values()}

        return with_state

    def play(self, sample: Sample, run: Run, held: Arrays) -> list[Arrays]:
        """The outputs of each run."""
        if not self.is_stream:
            held.clear()
        return [self.carried(run, held)(entry, feed) for entry, feed in self.runs(sample)]


def span(entry: Entry, dim: int | str) -> range:
    if isinstance(dim, int):
        return range(dim, dim + 1)
    symbol = next(symbol for symbol in entry.symbols if symbol.name == dim)
    return range(symbol.min, symbol.max + 1, symbol.step)


def least(entry: Entry, tensor: Tensor, sizes: Mapping[Any, int]) -> np.ndarray:
    """Zeros, as few as the sizes that are known allow."""
    shape = [sizes.get(dim, span(entry, dim)[0]) for dim in tensor.shape]
    return np.zeros(shape, tensor.dtype.replace("bfloat16", "float32"))


def token_feed(entry: Entry, inputs: Sequence[Tensor], ids: Sequence[int], seen: int = 0) -> Arrays:
    """The tokens, with their mask and positions. An axis that cannot be so short is padded, and a batch repeats."""
    feed = {}
    for tensor in inputs:
        values: Any = ids
        if tensor.name in MASKS:
            values = np.ones(seen + len(ids))
        elif tensor.name in POSITIONS:
            values = np.arange(seen, seen + len(ids))
        elif tensor.name in BESIDE_TOKENS:
            values = [seen > 0] if tensor.name == names.BRANCH else np.zeros(len(ids))
        *rows, sizes = [span(entry, dim) for dim in tensor.shape] or [range(1, 2)]
        length = next((size for size in sizes if size >= len(values)), len(values))
        row = np.pad(np.asarray(values, tensor.dtype), (0, length - len(values)))
        feed[tensor.name] = np.tile(row, [*(max(each[0], 1) for each in rows), 1]) if tensor.shape else row.reshape(())
    return feed
