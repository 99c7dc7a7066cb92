"""How faithful a quantised bundle is to its model in float32, by the field's measures."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Entry
from gpuconv.calibrate import Calibrator, writing
from gpuconv.calibrate.outputs import as_logits, as_vectors, could_be_logits, log_softmax
from gpuconv.calibrate.player import Player, Run, Sample
from gpuconv.calibrate.running import running
from gpuconv.calibrate.samples import spread
from gpuconv.errors import InputError
from gpuconv.importers.decoders import names
from gpuconv.inputs.arrays import Arrays
from gpuconv.profile.verify.difference import finite_or_none
from gpuconv.progress import Progress
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.session import Session

_MOST_SAMPLES, _MOST_TOKENS, _MOST_BYTES = 200, 1024, 1 << 29
_WRITTEN_TOKENS, _MADE_UP = 512, 16
_SEED = 1  # calibration's own samples have another
_ROWS = 32  # at a time, since a row of logits may be very long

Pair = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # float32's output, the bundle's, and each row's next token


class Yardstick:
    """Samples that calibration has not `seen`, with what the model gives for them in float32.

    `given` is what `--samples` names. It is read at once, so that a mistake in it wastes no work.
    """

    def __init__(self, calibrator: Calibrator, given: Any = None, pixels: str | None = None) -> None:
        self._calibrator, self._player = calibrator, calibrator.player
        self.samples = calibrator.reader("--samples", pixels).read(given, few=True) if given else calibrator.held_out
        self.origin = "given" if given else "held out"
        self._exact: list[list[Arrays]] = []

    def prepare(
        self, adapter: Adapter, progress: Progress, seen: Collection[str] = (), inputs: Arrays | None = None
    ) -> None:
        """Float32 runs where calibration does, or else on `adapter` if that is a real GPU."""
        player, where = self._player, self._calibrator.adapter
        place = adapter if where is None and adapter.kind in ("discrete", "integrated") else where
        known = {*seen, *(sample.digest for sample in self._calibrator.used)}
        fresh = [sample for sample in self.samples if sample.digest not in known]
        if not fresh and self.origin == "given":
            raise InputError("calibration has seen all of --samples; give others, or drop it")
        if not fresh:
            fresh, self.origin = _stand_ins(player, inputs or {})
        count = _MOST_TOKENS // max(len(fresh[0].tokens), writing.ANSWER) if player.tokens else _MOST_SAMPLES
        fresh = spread(fresh, max(count, 1))
        self.samples = writing.written(player, fresh, self._calibrator.source.text, _SEED, place, progress)
        with running(player.model, place, progress, exact=True) as run:
            held: Arrays = {}
            for sample in self.samples:
                progress("running the samples in float32", len(self._exact), len(self.samples))
                self._exact.append(_played(player, sample, run, held, (), not player.gives_every_position))
                if sum(x.nbytes for runs in self._exact for each in runs for x in each.values()) > _MOST_BYTES:
                    break
        self.samples = self.samples[: len(self._exact)]

    def describe(self) -> dict[str, Any]:
        tokens = sum(len(sample.tokens) for sample in self.samples)
        return {"origin": self.origin, "count": len(self.samples), "tokens": tokens}

    def measure(
        self,
        bundle: Bundle,
        adapter: Adapter,
        progress: Progress,
        gpu: str | None = None,
        features: Collection[str] | None = None,
    ) -> list[dict[str, Any]]:
        """For each output of floats. A decoder's bundle runs a token at a time, on its own cache."""
        player, tallies = self._player, dict[str, _Tally]()
        kept = [state.input for entry in bundle.manifest.all_entries for state in entry.state]
        by_steps = bool(bundle.manifest.decoder) or not player.gives_every_position
        with Session(bundle, adapter.target, adapter, progress=progress, gpu=gpu, features=features) as session:

            def run(entry: Entry, feed: Arrays) -> Arrays:
                return session.run(feed, entry=entry.name)

            held: Arrays = {}
            for number, (sample, exact) in enumerate(zip(self.samples, self._exact)):
                progress("running the samples", number, len(self.samples))
                if not player.is_stream:
                    session.reset()
                for name, pair in _pairs(player, sample, exact, _played(player, sample, run, held, kept, by_steps)):
                    tallies.setdefault(name, _Tally(name, pair[0])).add(*pair)
        return [tally.result() for tally in tallies.values()]


def _stand_ins(player: Player, inputs: Arrays) -> tuple[list[Sample], str]:
    ids = np.ravel(inputs.get(player.tokens.name, ())).tolist() if player.tokens else []
    if all(tensor.name in inputs for tensor in player.inputs) and (player.inputs or len(ids) > 1):
        return [Sample.of({tensor.name: inputs[tensor.name] for tensor in player.inputs}, ids)], "inputs"
    if writing.can_write(player) and not player.inputs:
        return writing.blank(player, _WRITTEN_TOKENS), "written"
    return writing.made_up(player, _MADE_UP, _SEED), "made up"


def _played(
    player: Player, sample: Sample, run: Run, held: Arrays, kept: Sequence[str], by_steps: bool
) -> list[Arrays]:
    """The main entry's outputs in each of its runs."""
    if not player.is_stream:
        held.clear()
    carried, chunk = player.carried(run, held, kept), player.chunk[0] if by_steps and player.tokens else None
    results = [(entry, carried(entry, feed)) for entry, feed in player.runs(sample, chunk)]
    return [{name: np.array(x) for name, x in outputs.items()} for entry, outputs in results if entry is player.main]


def _pairs(player: Player, sample: Sample, exact: list[Arrays], actual: list[Arrays]) -> Iterator[tuple[str, Pair]]:
    if not player.tokens:
        ids = next((sample.inputs[name] for name in names.TOKENS if name in sample.inputs), None)
        for wanted, got in zip(exact, actual):
            for name, array in wanted.items():
                if array.dtype.kind not in "biu" and array.size and name in got:
                    yield name, (array, got[name], None if "token_type_ids" in sample.inputs else _next(ids, array))
    elif exact and actual:
        a, b = (np.concatenate([x[names.LOGITS].reshape(-1, player.words) for x in runs]) for runs in (exact, actual))
        step, following = player.chunk[0], np.array([*sample.tokens[1:], -1])
        if len(b) < len(following) // step * step:  # it gives only the last position of each run
            following = following[step - 1 :: step]
            a = a[step - 1 :: step] if player.gives_every_position else a
        count = min(len(a), len(b))
        yield names.LOGITS, (a[:count], b[:count], following[:count])


def _next(ids: np.ndarray | None, logits: np.ndarray) -> np.ndarray | None:
    """For a language model that keeps no cache. A text's last token has none, which is -1."""
    if ids is None or not ids.ndim or ids.shape != logits.shape[:-1] or ids.max() >= logits.shape[-1]:
        return None
    return np.concatenate([ids[..., 1:], np.full_like(ids[..., :1], -1, np.int64)], -1).ravel()


class _Tally:
    """An output is of the kind `logits` or `embedding`, or `unknown` if it could be either, and then gets both."""

    def __init__(self, name: str, first: np.ndarray) -> None:
        is_logits = as_logits(name, first) is not None
        self.name, self.rows = name, dict[str, list[np.ndarray]]()
        self.kind = "logits" if is_logits else "unknown" if could_be_logits(name, first) else "embedding"

    def add(self, exact: np.ndarray, actual: np.ndarray, following: np.ndarray | None) -> None:
        if actual.shape != exact.shape:  # the data decides it, as the number of boxes that a detector finds
            actual = np.zeros_like(exact)
        with np.errstate(all="ignore"):
            if self.kind != "logits":
                a, b = as_vectors(exact), as_vectors(actual)
                lengths = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
                self._note(cosine=np.where(lengths == 0, (a == b).all(1), (a * b).sum(1) / lengths))
            if self.kind != "embedding":
                exact, actual = (x.reshape(-1, x.shape[-1]) for x in (exact, actual))
                for at in (slice(start, start + _ROWS) for start in range(0, len(exact), _ROWS)):
                    self._add_logits(exact[at], actual[at], None if following is None else following[at])

    def _add_logits(self, exact: np.ndarray, actual: np.ndarray, following: np.ndarray | None) -> None:
        p, q = (log_softmax(self._logits(x)) for x in (exact, actual))
        self._note(kl=np.sum(np.exp(p) * (p - q), 1), top1=p.argmax(1) == q.argmax(1))
        if following is not None and self.kind == "logits":
            rows = np.flatnonzero(following >= 0)
            self._note(loss=(p - q)[rows, following[rows]])

    def _logits(self, array: np.ndarray) -> np.ndarray:
        found = as_logits(self.name, array) if self.kind == "logits" else None
        return array.astype(np.float64) if found is None else found

    def _note(self, **rows: np.ndarray) -> None:
        for key, values in rows.items():
            self.rows.setdefault(key, []).append(values)

    def result(self) -> dict[str, Any]:
        rows: Mapping[str, np.ndarray] = {key: np.concatenate(parts) for key, parts in self.rows.items()}
        found: dict[str, float] = {}
        if "kl" in rows:
            found |= {"kl": float(np.maximum(rows["kl"].mean(), 0)), "top1": float(rows["top1"].mean())}
        if len(rows.get("loss", ())):
            found["perplexity_ratio"] = math.exp(np.minimum(rows["loss"].mean(), 700))
        if "cosine" in rows:
            found |= {"least_cosine": float(rows["cosine"].min()), "mean_cosine": float(rows["cosine"].mean())}
        return {"name": self.name, "kind": self.kind, **{key: finite_or_none(x) for key, x in found.items()}}
