"""The CPU to compile for: what it can execute, and how wide and how many its vector registers are."""

import ctypes
import os
import sys
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from tapedge.errors import UnsupportedError

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
"""The code calls no library, so these serve every system with the same calling convention."""

_AT_HWCAP = 16
_HWCAP_ASIMDDP = 1 << 20


@dataclass(frozen=True)
class Target:
    """`features` are LLVM's, each with its + or -. Only they, never the CPU's name, unlock an instruction."""

    triple: str
    cpu: str
    features: tuple[str, ...]

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features

    @property
    def arm(self) -> bool:
        return self.triple == ARM

    @property
    def in_order(self) -> bool:
        return self.cpu in ("cortex-a35", "cortex-a53", "cortex-a55")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @property
    def registers(self) -> int:
        return 32 if self.arm or self.has("avx512bw") else 16


def arm_core(cpu: str, dot_product: bool) -> Target:
    """Plain ARMv8.0 NEON, with `sdot` if the core has it, whatever else LLVM assumes of the name."""
    # Some systems keep the register x18 for themselves.
    return Target(
        ARM, cpu, ("+neon", "+dotprod" if dot_product else "-dotprod", "-sve", "-i8mm", "+reserve-x18")
    )


PI_CORES = {
    "cortex-a53": arm_core("cortex-a53", dot_product=False),
    "cortex-a72": arm_core("cortex-a72", dot_product=False),
    "cortex-a76": arm_core("cortex-a76", dot_product=True),
}


@cache
def host() -> Target:
    """This machine's CPU."""
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    if os.name != "posix" or not triple.startswith(("x86_64", "aarch64", "arm64")):
        raise UnsupportedError(f"the compiler needs Linux on x86-64 or 64-bit ARM, and this is {triple}")
    if triple.startswith("x86_64"):
        target = Target(X86, cpu, tuple(llvm.get_host_cpu_features().flatten().split(",")))
        if not target.has("ssse3"):
            raise UnsupportedError("the compiler needs a CPU with SSSE3")
        return target
    # Linux tells through the auxiliary vector; every ARM Mac has `sdot`.
    dot_product = sys.platform == "darwin" or ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_ASIMDDP
    return arm_core(cpu, bool(dot_product))
