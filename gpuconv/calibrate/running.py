"""Compiles a plain import, to run it while a conversion is still being decided."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

from gpuconv import compiler
from gpuconv.calibrate.player import Run
from gpuconv.options import Destination
from gpuconv.progress import Progress
from gpuconv.runtime.adapters import Adapter, find_adapter
from gpuconv.runtime.session import Session


@contextmanager
def running(
    model: compiler.Model, adapter: int | str | Adapter | None, progress: Progress, *, exact: bool
) -> Iterator[Run]:
    """With no adapter, in the WASM module without relaxed SIMD, which gives the same bits on every machine.

    Unless it must be `exact`, its weights are in 8 bits, which moves no statistic and takes a quarter of the memory.
    """
    device = find_adapter("cpu" if adapter is None else adapter)
    destination = Destination(device.target, device.limits, weight_bits=None if exact else 8)
    bundle = compiler.emit(compiler.schedule(dataclasses.replace(model, quantization=None), [destination], progress))
    if module := bundle.plan().module:
        bundle.blobs[module.relaxed] = bundle.blobs[module.plain]
    with Session(bundle, adapter=device) as session:
        yield lambda entry, feed: session.run(feed, entry=entry.name)
