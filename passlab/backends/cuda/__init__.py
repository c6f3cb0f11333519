"""The CUDA back end: each grid becomes a numba kernel, which runs on a GPU or on passlab's simulator."""

from passlab.backends.cuda.arrays import DeviceArray
from passlab.backends.cuda.executable import build
from passlab.backends.cuda.toolchain import has_gpu

__all__ = ["DeviceArray", "build", "has_gpu"]
