"""From a graph of primitives to kernels, and the passes on kernels."""
