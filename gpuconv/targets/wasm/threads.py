"""The part of a module that shares each step's items among threads.

The caller walks through the plan, and offers each step that is worth sharing. Whoever is awake claims chunks of it,
which shrink toward its end. So no thread is waited for unless it holds work, and a run needs no worker at all.
Threads spin briefly while they wait, and then sleep.

On a busy machine, a thread that has lost its core keeps the others waiting for milliseconds. Whoever notices that, the
caller or a worker, makes the caller work alone for a while, and for longer each time. That bounds what it can cost.
"""

from collections.abc import Sequence

MAX_THREADS = 16
CHUNK_FLOPS = 40_000  # less work than this is not worth handing to another thread
TURN = 64  # the address of 64 bits whose upper half counts steps, so that a kernel can tell one from the next
SLEEPERS = 140  # the address of the number of workers that are asleep
_SPINS = 1 << 18  # about 0.1 ms
_SPINS_A_CHUNK = 1 << 15  # more than the least chunk takes
_LEAST_REST, _MOST_REST = 1 << 10, 1 << 17  # least chunks that the caller does alone: from 3 ms to a third of a second

# Each group has a cache line. An offer is 64 bits: the items that are left, and above them the step.
# While a step is shared, `_SHARING` has its weight: what its least chunk is worth, in CHUNK_FLOPS.
_THREADS, _LEAST, _MAY_SLEEP, _STOP, _ALONE, _REST = (f"(i32.const {address})" for address in range(72, 96, 4))
_OFFER, _BELL, _SLEEPERS = (f"(i32.const {address})" for address in (128, 136, SLEEPERS))
_PENDING, _WAITING, _SHARING = (f"(i32.const {address})" for address in (192, 196, 200))


def step_call(number: int, kernel: str, slots: Sequence[int]) -> str:
    """The slots hold the addresses of the step's views."""
    operands = " ".join(f"(i32.load (i32.const {slot}))" for slot in slots)
    return f"(func $step_{number} (type $chunk) (call ${kernel} (local.get 0) (local.get 1) (local.get 2) {operands}))"


def driver(firsts: Sequence[int], workspace: int, stride: int) -> str:
    """Exports `run(threads, start, stop)` for the caller, `work(thread)` for each worker, and `stop()` to end those.

    A caller that may block says so with `may_sleep()`. `firsts` has the first step of each plan.
    """
    plans = "\n".join(
        f"  (if (i32.ge_u (local.get 1) (i32.const {first})) (then "
        f"(call $plan_{number} (local.get 1) (local.get 2)) (br $done)))"
        for number, first in reversed(list(enumerate(firsts)))
    )
    return f"""
(type $chunk (func (param i32 i32 i32)))

(func (export "run") (param i32 i32 i32)
  (i32.store {_THREADS} (local.get 0))
  (block $done
{plans})
  (i32.atomic.store {_SHARING} (i32.const 0)))

(func $step (param $number i32) (param $count i32) (param $least i32) (param $weight i32)
  (param $start i32) (param $stop i32)
  (local $chunks i32)
  (br_if 0 (i32.or (i32.lt_u (local.get $number) (local.get $start)) (i32.ge_u (local.get $number) (local.get $stop))))
  (i64.store (i32.const {TURN}) (i64.add (i64.load (i32.const {TURN})) (i64.const {1 << 32})))
  (local.set $chunks (i32.div_u (local.get $count) (local.get $least)))
  (block $share
    (br_if $share (i32.and
      (i32.and (i32.gt_u (i32.load {_THREADS}) (i32.const 1)) (i32.gt_u (local.get $chunks) (i32.const 1)))
      (i32.le_s (i32.load {_ALONE}) (i32.const 0))))
    (if (i32.gt_s (i32.load {_ALONE}) (i32.const 0)) (then
      (i32.store {_ALONE} (i32.sub (i32.load {_ALONE}) (i32.mul (local.get $chunks) (local.get $weight))))))
    (i32.atomic.store {_SHARING} (i32.const 0))
    (call_indirect (type $chunk) (i32.const 0) (local.get $count) (i32.const {workspace}) (local.get $number))
    (return))
  (i32.store {_LEAST} (local.get $least))
  (i32.store {_REST} (i32.sub (i32.load {_REST}) (i32.shr_u (i32.load {_REST}) (i32.const 9))))
  (i32.atomic.store {_PENDING} (local.get $count))
  (i32.atomic.store {_SHARING} (local.get $weight))
  (i64.atomic.store {_OFFER}
    (i64.or (i64.shl (i64.extend_i32_u (local.get $number)) (i64.const 32)) (i64.extend_i32_u (local.get $count))))
  (if (i32.atomic.load {_SLEEPERS}) (then (call $wake)))
  (call $claim (i32.const {workspace}))
  (call $join (local.get $least) (local.get $weight)))

;; Items are claimed from the end, so that the offer alone says which they are.
(func $claim (param $work i32) (local $offer i64) (local $left i32) (local $chunk i32)
  (loop $again
    (br_if 1 (i32.eqz (local.tee $left (i32.wrap_i64 (local.tee $offer (i64.atomic.load {_OFFER}))))))
    (local.set $chunk (i32.div_u (local.get $left) (i32.shl (i32.load {_THREADS}) (i32.const 1))))
    (if (i32.lt_u (local.get $chunk) (i32.load {_LEAST})) (then (local.set $chunk (i32.load {_LEAST}))))
    (if (i32.gt_u (local.get $chunk) (local.get $left)) (then (local.set $chunk (local.get $left))))
    (br_if $again (i64.ne (local.get $offer) (i64.atomic.rmw.cmpxchg {_OFFER}
      (local.get $offer) (i64.sub (local.get $offer) (i64.extend_i32_u (local.get $chunk))))))
    (call_indirect (type $chunk) (i32.sub (local.get $left) (local.get $chunk)) (local.get $left) (local.get $work)
      (i32.wrap_i64 (i64.shr_u (local.get $offer) (i64.const 32))))
    (br_if $again (i32.ne (i32.atomic.rmw.sub {_PENDING} (local.get $chunk)) (local.get $chunk)))
    (if (i32.atomic.load {_WAITING}) (then (drop (memory.atomic.notify {_PENDING} (i32.const 1)))))))

;; A wait is fair as long as the work that is pending could explain it.
(func $join (param $least i32) (param $weight i32) (local $pending i32) (local $spins i64) (local $fair i64)
  (local.set $fair (i64.add (i64.const {_SPINS}) (i64.mul
    (i64.mul (i64.const {_SPINS_A_CHUNK}) (i64.extend_i32_u (local.get $weight)))
    (i64.extend_i32_u (i32.div_u (i32.atomic.load {_PENDING}) (local.get $least))))))
  (loop $wait
    (if (local.tee $pending (i32.atomic.load {_PENDING})) (then
      (br_if $wait (i64.lt_u (local.tee $spins (i64.add (local.get $spins) (i64.const 1))) (local.get $fair)))
      (if (i64.eq (local.get $spins) (local.get $fair)) (then (call $rest)))
      (br_if $wait (i32.eqz (i32.load {_MAY_SLEEP})))
      (i32.atomic.store {_WAITING} (i32.const 1))
      (drop (memory.atomic.wait32 {_PENDING} (local.get $pending) (i64.const -1)))
      (i32.atomic.store {_WAITING} (i32.const 0))
      (br $wait)))))

(func $rest (local $chunks i32)
  (local.set $chunks (i32.add (i32.shl (i32.load {_REST}) (i32.const 1)) (i32.const {_LEAST_REST})))
  (if (i32.gt_u (local.get $chunks) (i32.const {_MOST_REST})) (then (local.set $chunks (i32.const {_MOST_REST}))))
  (i32.store {_REST} (local.get $chunks))
  (i32.store {_ALONE} (local.get $chunks)))

(func $wake
  (drop (i32.atomic.rmw.add {_BELL} (i32.const 1)))
  (drop (memory.atomic.notify {_BELL} (i32.const {MAX_THREADS}))))

(func (export "work") (param $thread i32) (local $spins i32) (local $bell i32)
  (loop $again
    (if (i32.wrap_i64 (i64.atomic.load {_OFFER})) (then
      (call $claim (i32.add (i32.const {workspace}) (i32.mul (local.get $thread) (i32.const {stride}))))
      (local.set $spins (i32.const 0))))
    (br_if $again (i32.lt_u (local.tee $spins (i32.add (local.get $spins) (i32.const 1))) (i32.const {_SPINS})))
    (local.set $spins (i32.const 0))
    ;; With next to nothing pending, a caller that still has its core would have made another offer by now.
    (if (i32.atomic.load {_SHARING}) (then
      (if (i32.le_u (i32.mul (i32.atomic.load {_PENDING}) (i32.atomic.load {_SHARING})) (i32.load {_LEAST}))
        (then (call $rest)))))
    (local.set $bell (i32.atomic.load {_BELL}))
    (br_if 1 (i32.atomic.load {_STOP}))
    (drop (i32.atomic.rmw.add {_SLEEPERS} (i32.const 1)))
    (if (i32.eqz (i32.wrap_i64 (i64.atomic.load {_OFFER}))) (then
      (drop (memory.atomic.wait32 {_BELL} (local.get $bell) (i64.const -1)))))
    (drop (i32.atomic.rmw.sub {_SLEEPERS} (i32.const 1)))
    (br $again)))

(func (export "may_sleep") (i32.store {_MAY_SLEEP} (i32.const 1)))

(func (export "stop") (i32.atomic.store {_STOP} (i32.const 1)) (call $wake))
"""
