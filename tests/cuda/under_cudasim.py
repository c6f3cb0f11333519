"""Drive the real launch path under numba's simulator, and print the calls that it made of `numba.cuda`.

That simulator cannot share a process with the compiler. It has no addresses, external streams or shuffles, so those
few are filled in here. Each thread of a kernel is one of its threads.
"""

import functools
import json
from types import SimpleNamespace

import numpy as np
from cuda_programs import assert_equal, centred, fibonacci, whole
from numba import cuda
from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray

import passlab as pl
from passlab.backends.cuda import DeviceArray, simulator, toolchain
from passlab.backends.cuda.gpu import gpu

CALLS, WAITS = set(), []


class Event(cuda.Event):
    def record(self, stream=0):
        self.stream = stream

    def wait(self, stream=0):
        WAITS.append((self.stream, stream))


def interface(array):
    return {**array._ary.__array_interface__, "stream": vars(array).get("stream") or None}


FakeCUDAArray.__cuda_array_interface__ = property(interface)
MISSING = {
    "from_cuda_array_interface": lambda each: FakeCUDAArray(simulator.memory_at(each["data"][0], *each["shape"])),
    "get_current_device": lambda: SimpleNamespace(id=0),
    "jit": lambda signature, **_: cuda.jit(signature),
    "event": lambda **_: Event(),
    "external_stream": int,
}


class Watched:
    def __getattr__(self, name):
        def call(*args, **kwargs):
            CALLS.add((name, len(args), tuple(kwargs)))
            return (MISSING.get(name) or getattr(cuda, name))(*args, **kwargs)

        return call


def python_function(source):
    board = {}

    def load(count, buffer, at, ok):
        return list(buffer[at : at + count]) if ok else [buffer.dtype.type(0)] * count

    def store(buffer, at, values, ok):
        if ok:
            buffer[at : at + len(values)] = values

    def shuffle_xor(value, distance):
        board[cuda.threadIdx.x] = value
        cuda.syncthreads()
        other = board[cuda.threadIdx.x ^ distance]
        cuda.syncthreads()
        return other

    def shared(size, scalar, alignment):
        return board.setdefault((size, scalar, cuda.blockIdx.x), np.zeros(size, scalar.dtype))

    def kernel(*addresses):
        names = {**simulator.arithmetic(), **simulator.accesses(load, store), "shuffle_xor": shuffle_xor}
        names["report"] = lambda status, ok: store(status, 0, [1], not ok)
        known = {name: getattr(cuda, name) for name in ("blockIdx", "threadIdx", "syncthreads")}
        names["cuda"] = SimpleNamespace(**known, shared=SimpleNamespace(array=shared))
        exec(compiled, names)
        pairs = zip(source.parameters, addresses, strict=True)
        names[source.name](*(simulator.memory_at(at, each.type.nbytes).view(each.type.dtype) for each, at in pairs))

    compiled = compile(source.function, source.name, "exec")
    return kernel, "void()"


def main():
    toolchain.intrinsics, toolchain.python_function = lambda: SimpleNamespace(cuda=Watched()), python_function
    jit, x = functools.partial(pl.jit, target="cuda"), whole(2, 24)
    assert_equal(jit(centred)(x), centred(x))
    assert_equal(jit(fibonacci)(x[0], x[1]), fibonacci(x[0], x[1]))
    try:
        jit(lambda x, rows: x[rows])(x, np.array([2]))
    except IndexError:
        pass
    else:
        raise AssertionError("an index out of range went unnoticed")

    negative = jit(np.negative)
    result = negative(FakeCUDAArray(x[::-1, 1::2], stream=77))
    assert isinstance(result, DeviceArray) and WAITS[-2:] == [(77, 1), (1, 77)]
    assert_equal([result, negative(result), negative(result)], [-x[::-1, 1::2], *[x[::-1, 1::2]] * 2])
    assert len(negative.executable(x).profile(x)) == 1
    gpu().release()
    print(json.dumps(sorted(CALLS)))


if __name__ == "__main__":
    main()
