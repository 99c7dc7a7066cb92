"""Follows a plan's statements. Steps are gathered, and go to the device only when the host needs an answer."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from gpuconv.bundle.manifest import Manifest, Plan, Statement, evaluate
from gpuconv.errors import InputError


class Leg(NamedTuple):
    """One trip to the device: the inputs go up, the steps run, and the outputs and some words come back."""

    steps: range
    inputs: bool = True
    outputs: bool = True
    words: tuple[int, ...] = ()  # views of one int32 each


Travel = Callable[[Leg, Mapping[str, int]], Sequence[int]]  # makes a trip at the given sizes, and gives its words


def fault(plan: Plan, status: int) -> InputError:
    """What a status word that is not 0 says, read as an int32."""
    return InputError(plan.messages[-1 - status])


class Replay:
    def __init__(self, manifest: Manifest, plan: Plan, sizes: Mapping[str, int], travel: Travel) -> None:
        self.sizes = dict(sizes)
        self._symbols, self._plan, self._travel = {s.name: s for s in manifest.symbols}, plan, travel
        self._steps, self._first = range(0), True

    def run(self) -> Leg:
        """Make every trip but the last, and give that."""
        self._block(self._plan.control or [])
        return Leg(self._steps, self._first)

    def _flush(self, *words: int) -> Sequence[int]:
        if not self._steps and not words:
            return ()
        leg, self._steps, self._first = Leg(self._steps, self._first, False, words), range(0), False
        return self._travel(leg, self.sizes)

    def _block(self, block: Sequence[Statement]) -> None:
        for statement in block:
            values = [evaluate(size, self.sizes) for size in statement.sizes]
            if statement.op == "run":
                start, stop = statement.steps
                if start != self._steps.stop:
                    self._flush()
                self._steps = range(self._steps.start if self._steps else start, stop)
            elif statement.op == "read":
                self._read(statement)
            elif statement.op == "set":
                self._flush()
                self.sizes.update(zip(statement.symbols, values))
            elif statement.op == "check" and values[0]:
                raise InputError(statement.message)
            elif statement.op == "if":
                self._block(statement.blocks[not values[0]])
            while statement.op == "loop" and evaluate(statement.sizes[0], self.sizes):
                self._block(statement.blocks[0])

    def _read(self, statement: Statement) -> None:
        assert statement.view is not None
        [value] = self._flush(statement.view)
        if value and not statement.symbols:
            raise fault(self._plan, value)
        for name in statement.symbols:
            if not self._symbols[name].min <= value <= self._symbols[name].max:
                raise InputError(f"{statement.message} (it is {value})")
            self.sizes[name] = value
