"""The thread pool: persistent workers that claim a kernel's tasks atomically.

Each thread has a slot, one cache line, that holds its share of the tasks and all it needs to run them.
A thread works through its share from the front, so it meets the same data in its own cache on every
call. Then it steals from the back of the others' shares. The caller is thread 0, and waits only for
tasks that have been claimed: a worker that is asleep or has lost its core delays nobody.

One kernel has the pool at a time. A call that finds it taken runs that kernel's tasks itself.
"""

from __future__ import annotations

from enum import IntEnum

from passlab.backends.cpu.abi import Context
from passlab.backends.cpu.runtime import system
from passlab.backends.cpu.runtime.words import Function, Word, define

MAX_THREADS = 1024
SPINS_BEFORE_YIELD = 1000  # about 20 microseconds
AWAKE_NANOSECONDS = 2_000_000  # waking a worker costs as much as a mid-sized kernel, so it lingers
LINE = 128  # two cache lines, because processors fetch them in pairs

# A share is one word, so that one compare-and-swap claims tasks: threads | end | next. It names the
# number of threads, because a worker may still be looking for work when the next kernel starts.
INDEX_BITS = 26
INDEX_MASK = (1 << INDEX_BITS) - 1


class Pool(IntEnum):
    TAKEN = 0
    WORKERS = 8
    DONE = LINE  # how many tasks of this kernel the workers have finished
    SLOTS = 2 * LINE


class Slot(IntEnum):
    SHARE = 0
    TASK = 8
    CLOSURE = 16
    SCRATCH = 24
    SCRATCH_STRIDE = 32
    FLOAT_MODE = 40
    ASLEEP = 48
    ALARM = 56  # a lock that the worker sleeps on


def _pool(f: Function) -> Word:
    return f.state("pool", Pool.SLOTS + MAX_THREADS * LINE)


def _slot(f: Function, thread: Word) -> Word:
    return _pool(f) + Pool.SLOTS + thread * LINE


def _has_tasks(share: Word) -> Word:
    return (share & INDEX_MASK) < ((share >> INDEX_BITS) & INDEX_MASK)


@define
def drain(f: Function, thread: Word, owner: Word) -> None:
    """Run tasks from the share of `owner` until it is empty. Give how many this thread ran."""
    slot, count = _slot(f, owner), f.variable(0)
    at_home = thread == owner
    with f.loop():
        share = slot.acquire(Slot.SHARE)
        f.give_if((_has_tasks(share) == 0) | (thread >= share >> 2 * INDEX_BITS), count.value)
        # Claim a quarter of what is left: few atomic steps, and small pieces at the end for balance.
        front, back = share & INDEX_MASK, (share >> INDEX_BITS) & INDEX_MASK
        claimed = (back - front + 3) >> 2
        rest = f.select(at_home, share + claimed, share - (claimed << INDEX_BITS))
        with f.when(slot.compare_and_swap(Slot.SHARE, share, rest)):
            # The kernel cannot end before these tasks do, so the slot now stays as it is.
            with f.when((count.value == 0) & (thread != 0)):
                system.use_float_mode(f, slot[Slot.FLOAT_MODE])
            task, closure = slot[Slot.TASK], slot[Slot.CLOSURE]
            scratch = slot[Slot.SCRATCH] + thread * slot[Slot.SCRATCH_STRIDE]
            first = f.select(at_home, front, back - claimed)
            with f.range(first, first + claimed) as index:
                f.call(task, closure, index, scratch)
            count.set(count.value + claimed)


@define
def wait_for_tasks(f: Function, slot: Word) -> None:
    """Spin, then yield, then sleep, until this slot has tasks. Give its share."""
    with f.loop():
        with f.range(0, SPINS_BEFORE_YIELD):
            share = slot.acquire(Slot.SHARE)
            f.give_if(_has_tasks(share), share)
            system.pause(f)
        bedtime = system.clock(f) + AWAKE_NANOSECONDS
        with f.loop():
            system.yield_core(f)
            share = slot.acquire(Slot.SHARE)
            f.give_if(_has_tasks(share), share)
            f.leave_if(system.clock(f) > bedtime)
        # Say so before the last look: then either this thread sees the tasks, or the caller sees it asleep.
        slot.atomic("xchg", Slot.ASLEEP, 1)
        f.line("fence seq_cst")
        share = slot.acquire(Slot.SHARE)
        with f.when(_has_tasks(share)):
            f.give_if(slot.atomic("xchg", Slot.ASLEEP, 0), share)
        f.call("PyThread_acquire_lock", slot[Slot.ALARM], 1)


@define
def worker(f: Function, thread: Word) -> None:
    with f.loop():
        threads = wait_for_tasks(f, _slot(f, thread)) >> 2 * INDEX_BITS
        with f.range(thread, thread + threads) as turn:
            count = drain(f, thread, f.select(turn < threads, turn, turn - threads))
            with f.when(count):
                _pool(f).atomic("add", Pool.DONE, count)


def start_workers(f: Function, threads: Word) -> None:
    """Make sure that `threads - 1` workers exist. The caller holds the GIL."""
    pool = _pool(f)
    with f.range(pool[Pool.WORKERS] + 1, threads) as thread:
        # If the system refuses a worker, its share is stolen like that of any other absent thread.
        pool[Pool.WORKERS] = thread
        alarm = f.call("PyThread_allocate_lock")
        with f.when(alarm):
            f.call("PyThread_acquire_lock", alarm, 1)
            _slot(f, thread)[Slot.ALARM] = alarm
            f.call("PyThread_start_new_thread", worker.address(f), thread)


@define
def forget_workers(f: Function) -> None:
    """Start afresh in a forked child, which inherits the pool's memory but none of its threads."""
    pool = _pool(f)
    f.call("memset", pool, 0, (pool[Pool.WORKERS] + 1) * LINE + Pool.SLOTS)


@define
def parallel(f: Function, context: Word, task: Word, closure: Word, count: Word) -> None:
    """Run `task(closure, index, scratch)` for each index below `count`."""
    pool, threads = _pool(f), f.minimum(context[Context.THREADS], count)
    with f.when((threads > 1) & (count <= INDEX_MASK)), f.when(pool.compare_and_swap(Pool.TAKEN, 0, 1)):
        goal = f.variable(pool.acquire(Pool.DONE) + count)
        with f.range(0, threads) as thread:
            slot = _slot(f, thread)
            slot[Slot.TASK], slot[Slot.CLOSURE] = task, closure
            slot[Slot.SCRATCH], slot[Slot.SCRATCH_STRIDE] = context[Context.SCRATCH], context[Context.SCRATCH_STRIDE]
            slot[Slot.FLOAT_MODE] = context[Context.FLOAT_MODE]
            first, end = count * thread // threads, count * (thread + 1) // threads
            slot.publish(Slot.SHARE, threads << 2 * INDEX_BITS | end << INDEX_BITS | first)
        _wake(f, threads)
        with f.range(0, threads) as owner:
            goal.set(goal.value - drain(f, 0, owner))
        _wait_until_done(f, goal.value)
        pool.publish(Pool.TAKEN, 0)
        f.give()
    with f.range(0, count) as index:
        f.call(task, closure, index, context[Context.SCRATCH])


def _wake(f: Function, threads: Word) -> None:
    f.line("fence seq_cst")
    with f.range(1, threads) as thread:
        slot = _slot(f, thread)
        with f.when(slot.acquire(Slot.ASLEEP)), f.when(slot.atomic("xchg", Slot.ASLEEP, 0)):
            f.call("PyThread_release_lock", slot[Slot.ALARM])


def _wait_until_done(f: Function, goal: Word) -> None:
    spins = f.variable(0)
    with f.loop():
        f.leave_if(_pool(f).acquire(Pool.DONE) == goal)
        system.pause(f)
        spins.set(spins.value + 1)
        with f.when(spins.value > SPINS_BEFORE_YIELD):
            system.yield_core(f)
