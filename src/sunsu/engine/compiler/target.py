"""The processor that code is generated for."""

from typing import NamedTuple


class Target(NamedTuple):
    """An LLVM triple, CPU name and feature list, and what the compiler derives from them."""

    triple: str
    cpu: str
    features: frozenset[str]  # The enabled ones, such as "avx2", without LLVM's plus sign.

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx2" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and "avx512f" not in self.features else 32

    @property
    def l1_bytes(self) -> int:
        return self._caches[0] << 10

    @property
    def l2_bytes(self) -> int:
        return self._caches[1] << 10

    @property
    def _caches(self) -> tuple[int, int]:
        """By model and never by asking the system, as block sizes decide how sums are rounded."""
        known = (sizes for sizes, names in _CACHES.items() if self.cpu in names.split())
        return next(known, (32, 1024 if self.vector_bytes == 64 else 256 if self.is_x86 else 512))

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or not self.is_x86

    @property
    def has_cheap_masks(self) -> bool:
        return "avx512bw" in self.features

    @property
    def multiplies_bfloat16(self) -> bool:
        """Whether `vdpbf16ps` beats widening. On Intel's cores it does no more than an FMA."""
        return "avx512bf16" in self.features and self.cpu.startswith("znver")

    @property
    def multiplies_bytes(self) -> bool:
        """Whether it has `sdot` and `udot`. LLVM may leave them out of a host's features."""
        return "dotprod" in self.features or self.cpu.startswith(("neoverse", "apple-m"))

    def has_masked_loads(self, itemsize: int) -> bool:
        return self.has_cheap_masks or (self.vector_bytes >= 32 and itemsize >= 4)

    @property
    def has_fast_gathers(self) -> bool:
        """Whether a gather instruction is no slower than a load for each lane."""
        return "avx512f" in self.features and self.cpu not in _PATCHED


# KB in a core's first data cache, and in its second cache or its share of that.
_CACHES = {
    (32, 512): "znver1 znver2 znver3",
    (48, 512): "icelake-client rocketlake",
    (48, 1024): "znver5",
    (48, 1280): "icelake-server tigerlake alderlake raptorlake meteorlake",
    (48, 2048): "sapphirerapids emeraldrapids graniterapids arrowlake",
    (64, 1024): "neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2",
    (128, 2048): "apple-m1 apple-m2 apple-m3 apple-m4",
}

# Intel's microcode against Gather Data Sampling makes gathers several times slower on these.
_PATCHED = frozenset({
    "skylake-avx512", "cascadelake", "cooperlake", "icelake-client", "icelake-server", "tigerlake",
    "rocketlake",
})  # fmt: skip

_V1 = frozenset(["64bit", "cmov", "cx8", "fxsr", "mmx", "sse", "sse2"])
_V2 = _V1 | {"crc32", "cx16", "popcnt", "sahf", "sse3", "ssse3", "sse4.1", "sse4.2"}
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_VNNI = _V4 | {"avx512vnni"}
_BF16 = _VNNI | {"avx512bf16"}
_NEON = frozenset(["fp-armv8", "neon"])

# LLVM's names for CPUs, by the level of the instruction set that Sunsu uses on them.
_CPUS = {
    _V1: "x86-64 core2",
    _V2: "x86-64-v2 nehalem westmere sandybridge ivybridge",
    _V3: "x86-64-v3 haswell broadwell skylake alderlake raptorlake znver1 znver2 znver3",
    _V4: "x86-64-v4 skylake-avx512",
    _VNNI: "cascadelake icelake-server",
    _BF16: "sapphirerapids znver4 znver5",
    _NEON: "generic cortex-a72 cortex-a76 neoverse-n1 apple-m1 apple-m2 apple-m3",
}


def named_target(cpu: str, host: Target) -> Target:
    """The target for one of LLVM's CPU names, or for "aarch64", on the system of `host`."""
    if cpu == host.cpu:
        return host
    cpu = "generic" if cpu == "aarch64" else cpu
    for features, names in _CPUS.items():
        if cpu in names.split():
            is_x86 = features is not _NEON
            foreign = f"{'x86_64' if is_x86 else 'aarch64'}-unknown-linux-gnu"
            return Target(host.triple if is_x86 == host.is_x86 else foreign, cpu, features)
    known = " ".join(_CPUS.values()).replace("generic", "aarch64").replace(" ", ", ")
    raise ValueError(f"SUNSU_CPU cannot be {cpu!r}. Use native, or one of {known}.")
