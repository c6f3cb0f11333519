"""A large float32 matmul beside this machine's FMA peak.

    python benchmarks/peak.py
    PASSLAB_CPU=haswell python benchmarks/peak.py

The peak is that of a loop of nothing but independent FMAs on registers, written in LLVM IR, on the same threads.
"""

from __future__ import annotations

import ctypes
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from peers import cores

import passlab as pl
from passlab.backends.cpu import jit
from passlab.core.target import cpu_target

CHAINS, TURNS = 12, 10_000_000
SIZES = (1024, 2048)


def fma_loop(lanes):
    vector, chains = f"<{lanes} x float>", range(CHAINS)
    lines = [
        "define void @spin(ptr %data) {\nentry:",
        *(f"%start{k} = load volatile {vector}, ptr %data, align 4" for k in range(CHAINS + 1)),
        "br label %loop\nloop:\n%turn = phi i64 [0, %entry], [%next, %loop]",
        *(f"%old{k} = phi {vector} [%start{k}, %entry], [%new{k}, %loop]" for k in chains),
        *(
            f"%new{k} = call {vector} @llvm.fma({vector} %start{CHAINS}, {vector} %start{CHAINS}, {vector} %old{k})"
            for k in chains
        ),
        f"%next = add i64 %turn, 1\n%more = icmp ult i64 %next, {TURNS}\nbr i1 %more, label %loop, label %end\nend:",
        *(f"store volatile {vector} %new{k}, ptr %data, align 4" for k in chains),
        "ret void\n}",
    ]
    return "\n".join(lines)


def main():
    target, threads = cpu_target(), cores()
    lanes = target.vector_bytes // 4
    code = jit.link(fma_loop(lanes), target, ["spin"])
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code["spin"])
    data = np.full((threads, 64), 1e-3, np.float32)
    with ThreadPoolExecutor(threads) as pool:
        times = timeit.repeat(lambda: list(pool.map(spin, (row.ctypes.data for row in data))), number=1, repeat=30)
    peak = 2 * threads * lanes * CHAINS * TURNS / min(times)
    print(f"FMA peak, {lanes} lanes, {threads} threads: {peak / 1e9:.0f} GFLOP/s")
    matmul = pl.jit(np.matmul)
    for size in SIZES:
        a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
        rate = 2 * size**3 / min(timeit.repeat(lambda a=a, b=b: matmul(a, b), number=1, repeat=30))
        print(f"{size} x {size}: {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of the peak")


if __name__ == "__main__":
    main()
