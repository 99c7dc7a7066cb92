"""The part of a module that shares each step's items among threads.

A thread claims chunks of a step until none are left, then waits until all are done. So no thread is ever
waited for unless it holds work, and a run needs no worker at all. Waiting within a run is by spinning,
because a browser's main thread may not block.
"""

from collections.abc import Sequence

from gpuconv.targets.wasm.wat import COUNTERS

MAX_THREADS = 16
COUNTER_BYTES = 128  # a cache line for a step's claimed items, and one for its finished items
_RUN, _OPEN, _INSIDE, _THREADS, _STOP = (f"(i32.const {address})" for address in (64, 68, 128, 72, 76))


def step_call(number: int, kernel: str, slots: Sequence[int]) -> str:
    """The slots hold the addresses of the step's views."""
    operands = " ".join(f"(i32.load (i32.const {slot}))" for slot in slots)
    return f"(func $step_{number} (type $chunk) (call ${kernel} (local.get 0) (local.get 1) (local.get 2) {operands}))"


def driver(firsts: Sequence[int], workspace: int, stride: int) -> str:
    """Exports `run(threads, start, stop)` for the caller, `work(thread)` for each worker, and `stop()` to end those.

    `firsts` has the first step of each plan.
    """
    plans = "\n".join(
        f"  (if (i32.ge_u (local.get 1) (i32.const {first})) (then "
        f"(return (call $plan_{number} (local.get 0) (local.get 1) (local.get 2)))))"
        for number, first in reversed(list(enumerate(firsts)))
    )
    return f"""
(type $chunk (func (param i32 i32 i32)))

(func $steps (type $chunk)
{plans})

(func $step (param $number i32) (param $count i32) (param $least i32) (param $work i32)
  (param $start i32) (param $stop i32)
  (local $counters i32) (local $chunk i32) (local $first i32) (local $last i32)
  (br_if 0 (i32.or (i32.lt_u (local.get $number) (local.get $start)) (i32.ge_u (local.get $number) (local.get $stop))))
  (local.set $counters (i32.add (i32.const {COUNTERS}) (i32.mul (local.get $number) (i32.const {COUNTER_BYTES}))))
  (local.set $chunk (i32.div_u (local.get $count) (i32.mul (i32.load {_THREADS}) (i32.const 8))))
  (if (i32.lt_u (local.get $chunk) (local.get $least)) (then (local.set $chunk (local.get $least))))
  (loop $claim
    (local.set $first (i32.atomic.rmw.add (local.get $counters) (local.get $chunk)))
    (if (i32.lt_u (local.get $first) (local.get $count)) (then
      (local.set $last (i32.add (local.get $first) (local.get $chunk)))
      (if (i32.gt_u (local.get $last) (local.get $count)) (then (local.set $last (local.get $count))))
      (call_indirect (type $chunk) (local.get $first) (local.get $last) (local.get $work) (local.get $number))
      (drop (i32.atomic.rmw.add offset=64 (local.get $counters) (i32.sub (local.get $last) (local.get $first))))
      (br $claim))))
  (loop $wait (br_if $wait (i32.lt_u (i32.atomic.load offset=64 (local.get $counters)) (local.get $count)))))

(func $wake
  (drop (i32.atomic.rmw.add {_RUN} (i32.const 1)))
  (drop (memory.atomic.notify {_RUN} (i32.const {MAX_THREADS}))))

(func (export "run") (param $threads i32) (param $start i32) (param $stop i32)
  (memory.fill (i32.add (i32.const {COUNTERS}) (i32.mul (local.get $start) (i32.const {COUNTER_BYTES}))) (i32.const 0)
    (i32.mul (i32.sub (local.get $stop) (local.get $start)) (i32.const {COUNTER_BYTES})))
  (i32.store {_THREADS} (local.get $threads))
  (i32.store offset=16 {_RUN} (local.get $start))
  (i32.store offset=20 {_RUN} (local.get $stop))
  (i32.atomic.store {_OPEN} (i32.const 1))
  (call $wake)
  (call $steps (i32.const {workspace}) (local.get $start) (local.get $stop))
  ;; A worker that comes late must be out again before the next run clears the counters.
  (i32.atomic.store {_OPEN} (i32.const 0))
  (loop $wait (br_if $wait (i32.atomic.load {_INSIDE}))))

(func (export "work") (param $thread i32) (local $seen i32)
  (loop $again
    (drop (memory.atomic.wait32 {_RUN} (local.get $seen) (i64.const -1)))
    (local.set $seen (i32.atomic.load {_RUN}))
    (drop (i32.atomic.rmw.add {_INSIDE} (i32.const 1)))
    (if (i32.atomic.load {_OPEN}) (then
      (call $steps
        (i32.add (i32.const {workspace}) (i32.mul (local.get $thread) (i32.const {stride})))
        (i32.load offset=16 {_RUN}) (i32.load offset=20 {_RUN}))))
    (drop (i32.atomic.rmw.sub {_INSIDE} (i32.const 1)))
    (br_if $again (i32.eqz (i32.atomic.load {_STOP})))))

(func (export "stop") (i32.atomic.store {_STOP} (i32.const 1)) (call $wake))
"""
