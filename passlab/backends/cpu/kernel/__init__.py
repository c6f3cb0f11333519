"""The emitter: a launch whose loops are explicit, translated to LLVM text."""

from passlab.backends.cpu.kernel.emitter import emit_kernel

__all__ = ["emit_kernel"]
