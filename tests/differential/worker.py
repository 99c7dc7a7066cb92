"""Checks seeds in another process, since a driver can crash or hang."""

import multiprocessing

from gpuconv.target import GPU_CLASSES, TARGETS
from tests.differential.cases import generate


def serve(pipe, adapter, strained):
    """Answers each (seed, target) with what went wrong, or None, and the processor time that converting took."""
    made, case = None, None
    for seed, target in iter(pipe.recv, None):
        problem = None
        try:
            made, case = seed, case if seed == made else generate(seed, strained)
            gpu = GPU_CLASSES[seed // len(TARGETS) % len(GPU_CLASSES)]
            case.check(target, adapter if target != "wasm" or adapter == "chromium" else None, gpu)
        except Exception as error:
            problem = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        pipe.send((problem, case.seconds if case else 0))


class Worker:
    """A process that is replaced when it crashes or hangs."""

    def __init__(self, adapter, timeout, strained=False):
        self.settings, self.timeout, self.process = (adapter, strained), timeout, None

    def check(self, seed, target):
        if not self.process:
            context = multiprocessing.get_context("spawn")
            self.pipe, other_end = context.Pipe()
            self.process = context.Process(target=serve, args=(other_end, *self.settings), daemon=True)
            self.process.start()
            other_end.close()
        try:
            self.pipe.send((seed, target))
            if self.pipe.poll(self.timeout):
                return self.pipe.recv()
        except (EOFError, OSError):
            return f"the process ended with status {self.stop()}", 0
        self.stop()
        return f"no answer in {self.timeout:g} s", 0

    def stop(self):
        process, self.process = self.process, None
        if process:
            process.kill()
            process.join()
            return process.exitcode
