"""The native entry from Python: find the plan that fits a call, make its results, and run its program.

It is one `METH_FASTCALL` function for all programs. Its `self` is a list: first the Python function
that takes any call that no plan fits, and then a tuple for each plan, which starts with its table.
"""

from __future__ import annotations

from passlab.backends.cpu.abi import Context, Failure
from passlab.backends.cpu.runtime import copying, layout, memory, pool, system
from passlab.backends.cpu.runtime.layout import Array, ArrayType, Input, Object, Plan
from passlab.backends.cpu.runtime.matching import drop, forgive, match
from passlab.backends.cpu.runtime.words import WORD, Function, Word, define
from passlab.core.ops.effects import GOLDEN_STEP, scramble

POLL_NANOSECONDS = 50_000_000  # a poll takes the GIL, which a busy Python thread keeps for 5 ms
STACK_WORKSPACE_BYTES = 3 << 10
_USABLE = layout.C_CONTIGUOUS | layout.ALIGNED


@define
def entry(f: Function, choices: Word, args: Word, positional: Word, keywords: Word) -> None:
    position = f.variable(1)
    with f.loop():
        # Read the list anew each time: a check may run Python code that changes it.
        f.leave_if(position.value >= choices[Object.LENGTH])
        choice = choices[Object.ITEMS][position.value * WORD]
        position.set(position.value + 1)
        plan = choice[Object.TUPLE_ITEMS] + Object.BYTES
        with f.when((plan[Plan.POSITIONAL] == positional) & (plan[Plan.HAS_KEYWORDS] == (keywords != 0))):
            f.call("Py_IncRef", choice)  # the program's code must outlive this call
            result = attempt(f, plan, args, keywords)
            f.call("Py_DecRef", choice)
            f.give_if(result != -1, result)
    f.give(f.call("PyObject_Vectorcall", choices[Object.ITEMS][0], args, positional, keywords))


@define
def attempt(f: Function, plan: Word, args: Word, keywords: Word) -> None:
    """Give the result, or 0 with an exception set, or -1 if the call does not fit the plan."""
    checks, inputs, outputs = (plan[table + WORD] for table in (Plan.CHECKS, Plan.INPUTS, Plan.OUTPUTS))
    objects = f.stack((checks + inputs + outputs * 2) * WORD)
    with f.when(match(f, plan, objects, args, keywords) == 0):
        f.give(f.select(forgive(f), -1, 0))
    results = objects + checks * WORD
    pointers = results + outputs * WORD
    result = f.variable(0)
    with (
        f.when(find_inputs(f, plan, objects, pointers)),
        f.when(make_outputs(f, plan, results, pointers + inputs * WORD)),
    ):
        succeeded = run(f, plan, pointers)
        with f.when(succeeded):
            result.set(package(f, plan, results))
        with f.when(succeeded == 0):
            drop(f, results, outputs)
    drop(f, objects, checks)
    f.give(result.value)


@define
def find_inputs(f: Function, plan: Word, objects: Word, pointers: Word) -> None:
    """Note where each input's data is, after copying any that is strided or unaligned."""
    with f.range(0, plan[Plan.INPUTS + WORD]) as index:
        row = plan[Plan.INPUTS] + index * Input.SIZE
        held = objects + row[Input.CHECK] * WORD
        pointers[index * WORD] = held[0] + Object.VALUE
        kind = row[Input.ARRAY_TYPE]
        with f.when(kind):
            with f.when((held[0].load32(Array.FLAGS) & _USABLE) != _USABLE):
                copy = new_array(f, kind)
                f.give_if(copy == 0)
                with f.when(kind[ArrayType.RANK] == 0):
                    f.call("memmove", copy[Array.DATA], held[0][Array.DATA], kind[ArrayType.BYTES])
                with f.when((kind[ArrayType.RANK] != 0) & (kind[ArrayType.BYTES] != 0)):
                    copying.copy_array(f, copy, held[0], kind[ArrayType.ITEM_SIZE], plan[Plan.THREADS])
                f.call("Py_DecRef", held[0])
                held[0] = copy
            pointers[index * WORD] = held[0][Array.DATA]
    f.give(1)


@define
def new_array(f: Function, kind: Word) -> None:
    data = memory.allocate(f, kind[ArrayType.BYTES])
    with f.when(data == 0):
        f.give(f.call("PyErr_NoMemory"))
    dtype, rank, shape = kind[ArrayType.DTYPE], kind[ArrayType.RANK], kind + ArrayType.SHAPE
    f.call("Py_IncRef", dtype)
    array = f.call("PyArray_NewFromDescr", f.imported("PyArray_Type"), dtype, rank, shape, 0, data, layout.WRITEABLE, 0)
    with f.when(array == 0):
        memory.release(f, data)
        f.give()
    handler = f.state("handler", WORD)[0]
    f.call("Py_IncRef", handler)
    array[Array.MEMORY_HANDLER] = handler
    array.store32(Array.FLAGS, array.load32(Array.FLAGS) | layout.OWNS_DATA)
    f.give(array)


@define
def make_outputs(f: Function, plan: Word, results: Word, pointers: Word) -> None:
    with f.range(0, plan[Plan.OUTPUTS + WORD]) as index:
        array = results[index * WORD] = new_array(f, plan[Plan.OUTPUTS][index * WORD])
        with f.when(array == 0):
            drop(f, results, index)
            f.give(0)
        pointers[index * WORD] = array[Array.DATA]
    f.give(1)


@define
def package(f: Function, plan: Word, results: Word) -> None:
    """Give the outputs in the form that the caller expects, using up the references in `results`."""
    count, complete = plan[Plan.OUTPUTS + WORD], f.variable(1)
    with f.when(plan[Plan.SCALARS]), f.range(0, count) as index:
        results[index * WORD] = f.call("PyArray_Return", results[index * WORD])
        complete.set(complete.value & (results[index * WORD] != 0))
    f.give_if(plan[Plan.BARE], results[0])
    outputs = f.call("PyTuple_New", count)
    with f.when((outputs == 0) | (complete.value == 0)):
        drop(f, results, count)
        f.call("Py_DecRef", outputs)
        f.give()
    with f.range(0, count) as index:
        outputs[index * WORD + Object.TUPLE_ITEMS] = results[index * WORD]
    f.give_if(plan[Plan.REBUILD] == 0, outputs)
    result = f.call("PyObject_CallOneArg", plan[Plan.REBUILD], outputs)
    f.call("Py_DecRef", outputs)
    f.give(result)


@define
def run(f: Function, plan: Word, pointers: Word) -> None:
    """Run the program in a context of its own. Give 0, with an exception set, if it fails."""
    context, workspace = f.stack(Context.SIZE), f.variable(f.stack(STACK_WORKSPACE_BYTES))
    on_heap = plan[Plan.WORKSPACE_BYTES] > STACK_WORKSPACE_BYTES
    with f.when(on_heap):
        workspace.set(memory.allocate(f, plan[Plan.WORKSPACE_BYTES]))
        with f.when(workspace.value == 0):
            f.give(f.call("PyErr_NoMemory"))
    pool.start_workers(f, plan[Plan.THREADS])
    for field in ("THREADS", "SCRATCH_STRIDE", "FLOAT_MODE", "CALLBACK"):
        context[Context[field]] = plan[Plan[field]]
    context[Context.ERROR] = context[Context.NEXT_POLL] = context[Context.THREAD_STATE] = 0
    context[Context.SCRATCH] = workspace.value + plan[Plan.SCRATCH_OFFSET]
    context[Context.SEED] = f.select(plan[Plan.HAS_FIXED_SEED], plan[Plan.SEED], _next_seed(f, f.state("seed", WORD)))

    leave_python(f, context, plan[Plan.RELEASES_GIL])
    f.call(plan[Plan.PROGRAM], context, pointers, plan[Plan.CONSTANTS], workspace.value)
    enter_python(f, context)

    with f.when(on_heap):
        memory.release(f, workspace.value)
    f.give_if(context[Context.ERROR] == 0, 1)
    with f.when(context[Context.ERROR] != Failure.PYTHON):
        call_python(f, plan[Plan.RAISE], context[Context.ERROR], context[Context.SITE])


def _next_seed(f: Function, state: Word) -> Word:
    state[0] += int(GOLDEN_STEP)
    bits: Word = scramble(state[0])
    return bits


@define
def draw_seed(f: Function, context: Word) -> None:
    f.give(_next_seed(f, context + Context.SEED))


@define
def start_process(f: Function, memory_handler: Word, seed: Word) -> None:
    """Called once in each process, forked children included."""
    f.state("handler", WORD)[0] = memory_handler
    f.state("seed", WORD)[0] = seed
    pool.forget_workers(f)


@define
def leave_python(f: Function, context: Word, release_gil: Word) -> None:
    with f.when(release_gil):
        context[Context.THREAD_STATE] = f.call("PyEval_SaveThread")
    context[Context.CALLER_FLOAT_MODE] = system.use_float_mode(f, context[Context.FLOAT_MODE])


@define
def enter_python(f: Function, context: Word) -> None:
    system.restore_float_mode(f, context[Context.CALLER_FLOAT_MODE])
    with f.when(context[Context.THREAD_STATE]):
        f.call("PyEval_RestoreThread", context[Context.THREAD_STATE])


@define
def call_python(f: Function, function: Word, first: Word, second: Word) -> None:
    """Call a Python function with two integers. Give 0 if it raised."""
    args, result = f.stack(2 * WORD), f.variable(0)
    args[0], args[WORD] = f.call("PyLong_FromSsize_t", first), f.call("PyLong_FromSsize_t", second)
    with f.when((args[0] != 0) & (args[WORD] != 0)):
        result.set(f.call("PyObject_Vectorcall", function, args, 2, 0))
    drop(f, args, 2)
    f.call("Py_DecRef", result.value)
    f.give(result.value != 0)


def _resume(f: Function, context: Word, raised: Word) -> None:
    """Go back to the program after a visit to Python, and give 1 if it must stop."""
    with f.when(raised):
        context.publish(Context.ERROR, Failure.PYTHON)
    # Python code may have forked, and then the pool has no workers.
    pool.start_workers(f, context[Context.THREADS])
    leave_python(f, context, context[Context.THREAD_STATE])
    f.give(raised)


@define
def callback(f: Function, context: Word, number: Word, buffers: Word) -> None:
    """Run one of the program's Python callbacks. Give 1 if the call must stop."""
    enter_python(f, context)
    _resume(f, context, call_python(f, context[Context.CALLBACK], number, buffers) == 0)


@define
def poll(f: Function, context: Word, scratch: Word) -> None:
    """Let Python handle its signals now and then, on the calling thread. Give 1 if the call must stop."""
    f.give_if(context.acquire(Context.ERROR), 1)
    f.give_if(scratch != context[Context.SCRATCH])
    now, due = system.clock(f), context[Context.NEXT_POLL]
    f.give_if(now < due)
    context[Context.NEXT_POLL] = now + POLL_NANOSECONDS
    f.give_if(due == 0)
    enter_python(f, context)
    _resume(f, context, f.call("PyErr_CheckSignals").as_int() != 0)
