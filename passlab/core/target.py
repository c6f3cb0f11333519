"""What the passes know about the CPU that they compile for."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from pathlib import Path

from passlab.core.errors import Error

CACHE_LINE = 64  # bytes

_AVX2 = frozenset({"sse2", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c", "bmi", "bmi2"})
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_X86 = "x86_64-unknown-linux-gnu"
_NAMED = {
    "x86-64": (_X86, "x86-64", frozenset({"sse2"})),
    "haswell": (_X86, "haswell", _AVX2),
    "skylake-avx512": (_X86, "skylake-avx512", _AVX512),
    "cascadelake": (_X86, "cascadelake", _AVX512 | {"avx512vnni"}),
    "aarch64": ("aarch64-unknown-linux-gnu", "generic", frozenset({"neon", "fp-armv8"})),
}


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    cpu: str
    features: frozenset[str]  # LLVM's names of those that are on
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_avx512(self) -> bool:
        return self.features >= _AVX512

    @property
    def has_vnni(self) -> bool:
        """Whether whole vectors have the dot instruction for bytes."""
        return ("avx512vnni" if self.has_avx512 else "avxvnni") in self.features

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or not self.is_x86

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has_avx512 else 32 if "avx2" in self.features else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and not self.has_avx512 else 32

    @property
    def feature_string(self) -> str:
        """For LLVM. A virtual machine may lack features that its CPU's name implies, so those are switched off."""
        absent = _host_features().keys() - self.features if self.name == "host" else ()
        return ",".join([*(f"-{each}" for each in sorted(absent)), *(f"+{each}" for each in sorted(self.features))])


def cpu_target() -> Target:
    """The CPU that `PASSLAB_CPU` names, or else this machine's."""
    return named_target(os.environ.get("PASSLAB_CPU") or "host")


@functools.cache
def named_target(name: str) -> Target:
    import llvmlite.binding as llvm

    triple = llvm.get_process_triple()
    if name == "host":
        features = frozenset(feature for feature, present in _host_features().items() if present)
        return Target(name, triple, llvm.get_host_cpu_name(), features, **_cache_sizes())
    if name not in _NAMED:
        raise Error(f"there is no CPU target {name!r}: choose from host, {', '.join(_NAMED)}")
    usual_triple, cpu, features = _NAMED[name]
    if triple.split("-")[0].replace("arm64", "aarch64") == usual_triple.split("-")[0]:
        return Target(name, triple, cpu, features, **_cache_sizes())
    return Target(name, usual_triple, cpu, features)


@functools.cache
def _host_features() -> dict[str, bool]:
    import llvmlite.binding as llvm

    return dict(llvm.get_host_cpu_features())


def _cache_sizes() -> dict[str, int]:
    """One core's data caches, where the system says."""
    sizes = {}
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        level, kind = ((cache.parent / name).read_text().strip() for name in ("level", "type"))
        if kind != "Instruction" and level in ("1", "2"):
            sizes[f"l{level}_bytes"] = int(cache.read_text().strip().removesuffix("K")) << 10
    return sizes
