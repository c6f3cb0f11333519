"""The CPU back end: LLVM text, the JIT, the thread pool and the native call."""
