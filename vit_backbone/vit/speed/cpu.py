"""What this machine's processor can do. Kernels are chosen from this alone, never by timing them."""

import platform
import re
from contextlib import suppress
from pathlib import Path

import torch


def _field(name: str) -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as file:
        if found := re.search(rf"^{name}\s*: (.*)", file.read(8192), re.MULTILINE):
            return found[1]
    return ""


NAME = _field("model name") or platform.processor() or platform.machine()
FLAGS = frozenset(_field("flags").split())  # Linux lists them; elsewhere bfloat16 goes unused
X86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
INTEL = "Intel" in (_field("vendor_id") or NAME)
BFLOAT16 = X86 and "avx512_bf16" in FLAGS
AMX = "amx_bf16" in FLAGS


def describe() -> str:
    """Such as "AMD EPYC (AVX-512, VNNI, bf16)"."""
    words = {"avx512f": "AVX-512", "avx512_vnni": "VNNI", "avx512_bf16": "bf16", "amx_bf16": "AMX"}
    found = [word for flag, word in words.items() if flag in FLAGS]
    return f"{NAME} ({', '.join(found) or torch.backends.cpu.get_cpu_capability()})"
