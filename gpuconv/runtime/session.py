"""A bundle, loaded onto an adapter."""

import dataclasses
import math
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from importlib import import_module
from typing import Any, Self, cast

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Entry, Plan, Variant, largest_sizes, widest
from gpuconv.bundle.manifest import Tensor as Description
from gpuconv.errors import DeviceError, Error, InputError, UsageError
from gpuconv.progress import Progress, quiet
from gpuconv.runtime.adapters import Adapter, choose_adapter
from gpuconv.runtime.device import Device, Future, Tensor
from gpuconv.runtime.device.futures import Stream, in_order
from gpuconv.runtime.device.tensor import Faults, raise_faults
from gpuconv.runtime.generation import Hook, Sampling, checked_tokens, generate, require_number
from gpuconv.runtime.pictures import Region, find_region
from gpuconv.runtime.process import require_driver
from gpuconv.runtime.program import Program, check_guards
from gpuconv.runtime.state import State
from gpuconv.runtime.variants import allowed_features, candidates, choose_gpu, choose_variant
from gpuconv.runtime.webgpu.program import WebGpuProgram
from gpuconv.runtime.webgpu.recording import record_run
from gpuconv.runtime.webgpu.store import WebGpuStore

Arrays = dict[str, np.ndarray]


class Session:
    """Compiles a bundle's kernels and uploads its weights once, to run it many times. Threads may share one.

    `adapter` is an index, a kind or part of a name; the default is the fastest one that can run the bundle.
    On WebGPU the session's memory belongs to a `device`: the one given, or else one of its own.
    `bounds_checks` overrides the bundle's own setting.
    `entry` is the one that runs unless a call names another. `gpu` names the class whose plans to use, in place of
    the adapter's own, and `features` lists the only optional ones that they may use.
    """

    def __init__(
        self,
        bundle: Bundle,
        target: str | None = None,
        adapter: int | str | Adapter | None = None,
        *,
        device: Device | None = None,
        bounds_checks: bool | None = None,
        progress: Progress = quiet,
        entry: str | None = None,
        gpu: str | None = None,
        features: str | Collection[str] | None = None,
    ) -> None:
        if not isinstance(bundle, Bundle):
            raise UsageError(
                f"a Session takes the result of gpuconv.convert or gpuconv.load, not {type(bundle).__name__}"
            )
        if device is not None:
            if not isinstance(device, Device) or adapter is not None or target not in (None, "webgpu"):
                raise UsageError("device takes a gpuconv.Device, which settles the adapter and the webgpu target")
            target, adapter = "webgpu", device.adapter
        plans = [bundle.plan(target)] if target else bundle.manifest.plans
        self.adapter = choose_adapter(adapter, {plan.target: plan.requires.limits for plan in plans})
        self.manifest, self.target, self.entry = bundle.manifest, self.adapter.target, bundle.entry(entry).name
        self.gpu, allowed = choose_gpu(self.manifest, self.adapter, gpu), allowed_features(self.adapter, features)
        self._bundle, self._bounds_checks, self._progress = bundle, bounds_checks, progress
        self._entries = {each.name: each for each in self.manifest.all_entries}
        if any(t.dtype == "bfloat16" for each in self._entries.values() for t in [*each.inputs, *each.outputs]):
            import_module("ml_dtypes")  # which teaches numpy that name
        self._state, self._lock, self._later = State(), threading.Lock(), Stream("gpuconv-run")
        self._faults: Faults = ()  # of the runs that wrote the state, and have not been waited for
        self.device: Device | None = None
        self._owns_device = device is None
        self._programs: dict[int | None, Program] = {}
        runtime = "browser" if self.adapter.in_browser else self.target
        require_driver(runtime)
        self._store: Any
        self._new_program: Callable[[Bundle, Plan, Any, Progress], Program] = WebGpuProgram
        if runtime == "webgpu":
            self.device = device or Device(self.adapter)
            self._store = WebGpuStore(bundle, self.device._queue)
            self.device._sessions.add(self)
        else:
            module = import_module(f"gpuconv.runtime.{runtime}.program")
            options = (progress, self.gpu, allowed) if runtime == "browser" else ()
            self._store, self._new_program = module.STORE(bundle, self.adapter, *options), module.PROGRAM
        self.variants = candidates(self.manifest, self.adapter, self.gpu, allowed)
        try:
            self._open(self._entries[self.entry])
        except BaseException:
            self.close()
            raise

    def _open(self, entry: Entry) -> None:
        """Where the sizes cannot change the plan, it is made ready now. Others wait for their first run."""
        own = [variant for variant in self.variants if variant.entry == entry.name]
        if not own:
            raise DeviceError(f"{self.adapter} cannot run the entry {entry.name!r}; convert with --limits adapter")
        self.variant = self._choose(entry, largest_sizes(entry.symbols, widest(own).sizes))  # and then the last run's
        if self._choose(entry, least := {symbol.name: symbol.min for symbol in entry.symbols}) is self.variant:
            self._load(self.variant).fit(least)
        else:
            self._store.upload(self.plan)

    def _choose(self, entry: Entry, sizes: Mapping[str, int]) -> Variant:
        return choose_variant(self.variants, entry.name, sizes)

    def _load(self, variant: Variant) -> Program:
        require_driver(self.target)
        if self._store is None:
            raise UsageError("the session is closed; open a new one")
        if variant.blob not in self._programs:
            view = self._bundle.view(variant)
            plan = view.plan()
            if self._bounds_checks is not None:
                plan = dataclasses.replace(plan, bounds_checks=self._bounds_checks)
            self._programs[variant.blob] = self._new_program(view, plan, self._store, self._progress)
        self.variant = variant
        return self._programs[variant.blob]

    def _entry(self, name: str | None) -> Entry:
        return self._entries.get(name or self.entry) or self._bundle.entry(name)

    def _check(self, entry: Entry, inputs: Mapping[str, Any]) -> tuple[Program, list[Any], dict[str, int]]:
        """A run that is refused here leaves the state as it is."""
        values, sizes = self._state.check(entry, inputs)
        program = self._load(self._choose(entry, sizes))
        if entry.state:
            check_guards(program.manifest, program.plan, sizes)
        return program, values, sizes

    @property
    def inputs(self) -> list[Description]:
        """Each has a `name`, a `dtype` and a `shape`, in which a symbol's name stands for a size that may vary."""
        return list(self._entry(None).inputs)

    @property
    def outputs(self) -> list[Description]:
        return list(self._entry(None).outputs)

    def region(self, picture: Any, name: str | None = None, *, entry: str | None = None) -> Region:
        """What the input called `name`, or the first that takes pictures, sees of this one."""
        return find_region(self._entry(entry), picture, name)

    @property
    def program(self) -> Program:
        """For the profiler: the target's side of the last run, or at first of the largest sizes."""
        return self._load(self.variant)

    @property
    def plan(self) -> Plan:
        """That of `program`, as the bundle has it."""
        return self._bundle.view(self.variant).plan()

    def run(
        self, inputs: Mapping[str, Any], *, on_device: bool | None = None, entry: str | None = None
    ) -> dict[str, Any]:
        """The outputs by name, in the model's own types and axis order.

        They are arrays, or with `on_device` tensors, which is the default if any input is one. Such a run is only
        recorded, and a fault in it is raised when a tensor that depends on it is read.
        """
        self._later.finish()
        return self._run(self._entry(entry), inputs, on_device)

    def _run(self, entry: Entry, inputs: Mapping[str, Any], on_device: bool | None) -> dict[str, Any]:
        if on_device or _tensors(inputs):
            outputs, device, faults = self._record(entry, inputs)
            return dict(outputs) if on_device is not False else _fetch(outputs, device, faults).result()
        with self._lock:
            program, arrays, sizes = self._check(entry, inputs)
            if not entry.state:
                return program.run(arrays, sizes)
            earlier, self._faults = self._inherited(entry, inputs), ()
            with self._state.carried(program, arrays, sizes):
                raise_faults(earlier)
                return program.run(arrays, sizes)

    def _record(self, entry: Entry, inputs: Mapping[str, Any]) -> tuple[dict[str, Tensor], Device, Faults]:
        devices = {tensor.device for tensor in _tensors(inputs)}
        device = devices.pop() if devices else self.device
        if devices or device is None or device.adapter != self.adapter:
            raise UsageError(
                f"the session runs on {self.adapter}, and tensors need it on their one device; "
                "open it with Session(bundle, device=device)"
            )
        with self._lock:
            program, values, sizes = self._check(entry, inputs)
            check_guards(program.manifest, program.plan, sizes)
            with self._state.carried(program, values, sizes) if entry.state else nullcontext():
                inherited = self._inherited(entry, inputs)
                outputs, faults = record_run(cast(WebGpuProgram, program), device, values, sizes, inherited)
            self._faults = faults if entry.state else self._faults
        return outputs, device, faults

    def _inherited(self, entry: Entry, inputs: Mapping[str, Any]) -> Faults:
        return () if all(state.input in inputs for state in entry.state) else self._faults

    def run_async(self, inputs: Mapping[str, Any], *, entry: str | None = None) -> Future[Arrays]:
        """Start a run. The future gives its outputs as arrays, or its error. The inputs may be changed at once."""
        try:
            require_driver(self.target)
            chosen = self._entry(entry)
            if self.device and (_tensors(inputs) or not self._waits(chosen)):
                self._later.finish()
                return _fetch(*self._record(chosen, inputs))
            given = (
                {n: v if isinstance(v, Tensor) else _copied(v) for n, v in inputs.items()}
                if isinstance(inputs, Mapping)
                else inputs
            )
            return self._later.add(Future(self._later.finish), lambda: self._run(chosen, given, False))
        except Error as error:
            failed: Future[Arrays] = Future()
            failed.set_exception(error)
            return failed

    @staticmethod
    def _waits(entry: Entry) -> bool:
        """Whether a run may have to wait for the device half way."""
        return any(symbol.inner for symbol in entry.symbols)

    def map(self, inputs: Iterable[Mapping[str, Any]], *, in_flight: int = 3) -> Iterator[Arrays]:
        """The outputs for each set of inputs, in order. One run's transfers overlap the work of the others."""
        if (
            not isinstance(in_flight, int)
            or in_flight < 1
            or isinstance(inputs, Mapping)
            or not isinstance(inputs, Iterable)
        ):
            raise UsageError("map takes an iterable of dicts, and an in_flight of 1 or more")
        return in_order(map(self.run_async, inputs), in_flight)

    @property
    def state(self) -> dict[str, tuple[int, ...]]:
        """The shape of each input that the device keeps from the last run."""
        return dict(self._state.shapes)

    @property
    def length(self) -> int:
        """The rows of the state that grows: for a decoder, the tokens in its cache."""
        return self._state.rows(self.manifest)

    def reset(self) -> None:
        """Forget the state. The next run starts from zeros, with no rows along an axis that grows."""
        self._later.finish()
        with self._lock:
            self._state.reset()
            self._faults = ()

    def rewind(self, length: int) -> None:
        """Keep at most that many rows of the state that grows, as if the later ones had never been added."""
        require_number("the length", length, 0, math.inf, whole=True)
        self._later.finish()
        with self._lock:
            self._state.rewind(self.manifest, length)

    def generate(
        self,
        ids: Iterable[int],
        *,
        max_tokens: int | None = None,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
        stop: Iterable[int] | None = None,
        source: Mapping[str, Any] | None = None,
        process_logits: Hook | None = None,
    ) -> Iterator[int]:
        """The tokens that follow a prompt, up to a `stop` token, which is not given, or a full context.

        The prompt is the whole text so far: what it shares with the last one is not computed again. A temperature of 0
        takes the best token. `source` has the inputs of an encoder. `process_logits` is called with each step's logits
        and all tokens so far, and may change the logits or give others.
        """
        if not (decoder := self.manifest.decoder):
            raise UsageError("generate needs a decoder; convert the model with --context")
        sampling = Sampling(temperature, top_k, top_p, repetition_penalty, seed)
        require_number(
            "max_tokens", most := decoder.context if max_tokens is None else max_tokens, 0, math.inf, whole=True
        )
        prompt = checked_tokens("the prompt", ids, decoder)
        stops = set(checked_tokens("stop", decoder.stop if stop is None else stop, decoder))
        if not 0 < len(prompt) <= decoder.context:
            raise InputError(f"the prompt has {len(prompt)} tokens, and must have from 1 to {decoder.context}")
        if source is not None and not decoder.before:
            raise UsageError("source is for a model with an encoder, and this one has none")
        if source is None and decoder.before and not self._state.shapes:
            raise UsageError("give the encoder's inputs as source")
        return generate(self, self._state, decoder, sampling, process_logits, prompt, most, stops, source)

    def _chained(self, entry: str | None, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """A run whose outputs stay on the device, where they can."""
        self._later.finish()
        return self._run(self._entries[entry or self.manifest.entry], inputs, bool(self.device))

    @staticmethod
    def _awaited(value: Any) -> Callable[[], np.ndarray]:
        if not isinstance(value, Tensor):
            return lambda: value
        future = _fetch({"": value}, value.device, value._faults)
        return lambda: future.result()[""]

    def close(self) -> None:
        """Finish the runs that were started, and free the model's memory."""
        self._later.finish()
        with self._lock:
            store, self._store = self._store, None
            if store:
                while self._programs:
                    self._programs.popitem()[1].close()
                store.close()
                if self.device and self._owns_device:
                    with suppress(Error):  # tensors from the session may outlive it, so the device stays open
                        self.device.trim()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _tensors(inputs: Mapping[str, Any]) -> list[Tensor]:
    return [value for value in inputs.values() if isinstance(value, Tensor)] if isinstance(inputs, Mapping) else []


def _copied(value: Any) -> Any:
    with suppress(ValueError, TypeError):  # the run says what is wrong with it
        return np.array(value)
    return value


def _fetch(outputs: dict[str, Tensor], device: Device, faults: Faults) -> Future[Arrays]:
    with device._queue:
        fetches = {name: tensor._fetch() for name, tensor in outputs.items()}

        def finish() -> Arrays:
            raise_faults(faults)
            return {name: fetch() for name, fetch in fetches.items()}

        return device._queue.then(finish)
