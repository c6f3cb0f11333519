"""The native runtime that all CPU programs share: the entry from Python, memory and the thread pool.

It is LLVM IR, written through `words`, and compiled once by `library`.
"""
